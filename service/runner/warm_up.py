"""Compiles every kernel, or loads it from the cache, before the first job needs it."""

import fcntl
from collections.abc import Iterator
from typing import NoReturn

import structlog

from service.algorithms.dynamics.callbacks import CALLBACKS
from service.algorithms.kernels.jit import CACHE_DIRECTORY
from service.core.arrays import Json
from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog
from service.runner.job_runner import JobRunner
from service.spec.algorithms import REGISTERED
from service.spec.job import parse_spec

log = structlog.get_logger()


def warm_up_kernels() -> None:
    """Run a minimal job for each kernel specialization."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if not any(CACHE_DIRECTORY.rglob("*.nbi")):
        log.info("compiling the kernels; this happens once and takes about half a minute")
    # Concurrent writers can corrupt numba's cache.
    with open(CACHE_DIRECTORY / "lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        for raw_spec in _generate_warm_up_specs():
            parse_context = ParseContext(Limits())
            spec = parse_spec(raw_spec, get_catalog(), parse_context, _reject_job_reference)
            JobRunner(spec, Limits(), check_cancelled=lambda: None, emit=lambda _: None).run()


def _generate_warm_up_specs() -> Iterator[dict[str, Json]]:
    for algorithm in REGISTERED:
        base_spec = {"environment": "FrozenLake-v1", "algorithm": algorithm.name, "seed": 0}
        budget = {"steps": 10} if "steps" in algorithm.defaults else {}
        yield base_spec | {"hyperparameters": budget | {"gamma": 1}}
        if "lambda" in algorithm.defaults:
            yield base_spec | {"hyperparameters": budget | {"lambda": 0.5}}
        if "n" in algorithm.defaults:
            yield base_spec | {"hyperparameters": budget | {"n": 2}}
        if algorithm.accumulates_returns:
            yield base_spec | {"hyperparameters": budget, "behavior_policy": "random"}
        if algorithm.kind == "prediction":
            yield base_spec | {"trajectories": [[0, 1]]}
    for environment_id in CALLBACKS:
        yield {
            "environment": environment_id,
            "algorithm": "sarsa",
            "hyperparameters": {"steps": 10},
        }
    # The planners have separate kernels for horizons, for long rows and for large models.
    dense_mdp = {"id": "MDP", "P": [[[1 / 12] * 12] * 12], "R": [[0]] * 12}
    for environment, hyperparameters in (
        ("FrozenLake-v1", {"horizon": 1}),
        (dense_mdp, {"horizon": 1}),
        ({"id": "Maze-v0", "size": 80}, {"gamma": 0.5}),
    ):
        spec = {"environment": environment, "algorithm": "value_iteration"}
        yield spec | {"hyperparameters": hyperparameters}


def _reject_job_reference(reference: str) -> NoReturn:
    raise LookupError(reference)
