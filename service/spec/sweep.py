"""Parsing a sweep: a base spec, a grid of overrides, and the seeds for each variant."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Annotated

import orjson
from pydantic import BeforeValidator, Field

from service.core.arrays import Json
from service.core.errors import FieldError, InputError, format_value, suggest_choice
from service.core.validation import Count, Seed, StrictModel, create_validator
from service.datasets.context import MAX_INLINE_BYTES, ParseContext
from service.spec.algorithms import REGISTERED, find_algorithm
from service.spec.defaults import get_applicable_defaults, get_extra_defaults
from service.spec.hyperparameters import Hyperparameters
from service.spec.job import Spec
from service.spec.rank_metric import RankMetric, select_rank_metric
from service.spec.request import JobRequest, Name, generate_seed

MUTUALLY_EXCLUSIVE = {
    "hyperparameters.episodes": ["steps"],
    "hyperparameters.steps": ["episodes"],
    "hyperparameters.epsilon": ["temperature", "ucb_scale", "exploration"],
    "hyperparameters.temperature": ["epsilon", "ucb_scale", "exploration"],
    "hyperparameters.ucb_scale": ["epsilon", "temperature", "exploration"],
}
"""For a varied path, the hyperparameters that it removes from the base spec."""

LEARNER_NAMES = {algorithm.name for algorithm in REGISTERED if algorithm.kind != "planning"}

SeedList = Annotated[list[Seed], Field(min_length=1)]
_validate_count = create_validator(Count)
_validate_seed = create_validator(Seed)
_validate_seed_list = create_validator(SeedList)


def _parse_seeds(value: Json) -> Json:
    seeds = _validate_seed_list(value) if isinstance(value, list) else _validate_count(value)
    if isinstance(seeds, list) and len(set(seeds)) < len(seeds):
        raise InputError("The list contains duplicate seeds. List each seed once.")
    return seeds


class SweepRequest(StrictModel):
    """A sweep as submitted."""

    base: dict[str, Json] = Field(description="A job's spec. Keys set by `vary` may be omitted.")
    vary: dict[str, Annotated[list[Json], Field(min_length=1)]] | None = Field(
        None, description="The values for each dotted path, such as hyperparameters.alpha."
    )
    seeds: Annotated[Count | SeedList, BeforeValidator(_parse_seeds)] = Field(
        10, description="A list of seeds, or the number of consecutive seeds from the base seed."
    )
    rank_by: RankMetric | None = Field(
        None, description="By default, the first metric that is comparable across the variants."
    )
    name: Name | None = None


@dataclass(frozen=True)
class Variant:
    """One combination of the varied values."""

    settings: dict[str, Json]
    """The value of each varied path that applies to this variant."""
    spec: dict[str, Json]
    """The resolved spec, with the base seed."""
    request: dict[str, Json]
    """The spec before defaults are resolved."""
    datasets: list[str]
    """The ids of the datasets that `spec` references."""


@dataclass(frozen=True)
class Sweep:
    """A validated sweep, which runs one job for each variant and seed."""

    name: str | None
    variants: list[Variant]
    seeds: list[int]
    rank_by: RankMetric | None
    """None if no metric is comparable across the variants."""
    is_cost: bool


def parse_sweep(
    raw_sweep: Json, context: ParseContext, parse_spec: Callable[[Json, ParseContext], Spec]
) -> Sweep:
    """Validate a sweep request and expand it into variants with distinct resolved specs.

    Args:
        raw_sweep: The request body.
        context: Provides limits, and caches the datasets that variants share.
        parse_spec: Parses the spec of one variant.

    Raises:
        InputError: If a variant is invalid, or if no variant uses one of the hyperparameters.
    """
    request = SweepRequest.parse(raw_sweep)
    vary = request.vary or {}
    seed_count = request.seeds if isinstance(request.seeds, int) else len(request.seeds)
    job_count = seed_count * math.prod(map(len, vary.values()))
    context.limits.require("max_sweep_jobs", min(job_count, 10**18), "jobs")
    for path in vary:
        _validate_path(path)

    base_seed = generate_seed() if request.base.get("seed") is None else request.base["seed"]
    specs = _expand_variants(request.base | {"seed": base_seed}, vary, context, parse_spec)
    rank_by = select_rank_metric([spec for _, spec in specs], request.rank_by)
    first_seed = _validate_seed(base_seed)
    if isinstance(request.seeds, list):
        seeds = request.seeds
    else:
        seeds = [(first_seed + offset) % 2**63 for offset in range(seed_count)]
    variants = [variant for variant, _ in specs]
    return Sweep(request.name, variants, seeds, rank_by, specs[0][1].source.is_cost)


def _expand_variants(
    base: dict[str, Json],
    vary: dict[str, list[Json]],
    context: ParseContext,
    parse_spec: Callable[[Json, ParseContext], Spec],
) -> list[tuple[Variant, Spec]]:
    algorithm_names = vary.get("algorithm", [base.get("algorithm")])
    has_learners = any(name in LEARNER_NAMES for name in algorithm_names if isinstance(name, str))
    variants: dict[str, tuple[Variant, Spec]] = {}
    used_names: set[str] = set()
    unused_errors: dict[str, InputError] = {}
    for combination in product(*(range(len(values)) for values in vary.values())):
        value_indices = dict(zip(vary, combination, strict=True))
        settings = {path: vary[path][index] for path, index in value_indices.items()}
        try:
            raw_spec = _apply_settings(base, settings)
            for name in _drop_unused_hyperparameters(raw_spec):
                unused_error = InputError(
                    f"No variant uses {format_value(name)}. Remove it.", "hyperparameters", name
                )
                unused_errors[name] = _remap_error_paths(unused_error, value_indices, {})
            if has_learners:
                _drop_learner_fields(raw_spec)
            spec = parse_spec(raw_spec, context)
        except InputError as error:
            raise _remap_error_paths(error, value_indices, settings) from None
        resolved_spec, hyperparameters = spec.to_json(), raw_spec.get("hyperparameters") or {}
        used_names.update(hyperparameters)
        applied_settings = {
            path: _abbreviate_value(value, path, resolved_spec)
            for path, value in settings.items()
            if not path.startswith("hyperparameters.")
            or path.split(".")[1] in hyperparameters
            or value is None
        }
        variant = Variant(
            applied_settings, resolved_spec, raw_spec, sorted(context.used_dataset_ids)
        )
        variants.setdefault(repr(resolved_spec), (variant, spec))
    for name in unused_errors.keys() - used_names:
        raise unused_errors[name]
    return list(variants.values())


def _abbreviate_value(value: Json, path: str, resolved_spec: dict[str, Json]) -> Json:
    """Replace a large `value` with its dataset reference at `path` in `resolved_spec`."""
    if len(orjson.dumps(value)) <= MAX_INLINE_BYTES:
        return value
    return reduce(lambda node, key: node.get(key, {}), path.split("."), resolved_spec)


def _validate_path(path: str) -> None:
    key, spec_keys = path.split(".")[0], JobRequest.list_field_names()
    if key == "seed":
        raise InputError('"seed" cannot be varied. List the seeds under "seeds".', "vary", path)
    if key not in spec_keys:
        hyperparameter_names = Hyperparameters.list_field_names()
        suggestion = suggest_choice(
            f"hyperparameters.{key}" if key in hyperparameter_names else path,
            [*spec_keys, *(f"hyperparameters.{name}" for name in hyperparameter_names)],
        )
        raise InputError(f"Unknown spec path {format_value(path)}. {suggestion}", "vary", path)


def _apply_settings(base: dict[str, Json], settings: dict[str, Json]) -> dict[str, Json]:
    """Return a copy of `base` with each dotted path in `settings` set, shortest paths first."""
    raw_spec = dict(base)
    for path in sorted(settings, key=lambda path: path.count(".")):
        *parent_keys, key = path.split(".")
        node = raw_spec
        for parent_key in parent_keys:
            child = node.get(parent_key)
            if parent_key == "environment" and isinstance(child, str):
                child = {"id": child}
            node[parent_key] = dict(child) if isinstance(child, dict) else {}
            node = node[parent_key]
        node[key] = settings[path]
        if settings[path] is not None and "hyperparameters.exploration" not in settings:
            for excluded_name in MUTUALLY_EXCLUSIVE.get(path, ()):
                if f"hyperparameters.{excluded_name}" not in settings:
                    node.pop(excluded_name, None)
    return raw_spec


def _drop_unused_hyperparameters(raw_spec: dict[str, Json]) -> list[str]:
    """Remove the hyperparameters that do not apply from `raw_spec`, and return their names."""
    overrides = raw_spec.get("hyperparameters")
    if not isinstance(overrides, dict) or "algorithm" not in raw_spec:
        return []
    overrides = {name: value for name, value in overrides.items() if value is not None}
    algorithm = find_algorithm(raw_spec["algorithm"])
    from_trajectories = algorithm.uses_trajectories_directly(raw_spec.get("trajectories"))
    defaults = get_applicable_defaults(algorithm, overrides, from_trajectories)
    defaults |= get_extra_defaults(
        algorithm,
        is_on_log=raw_spec.get("environment") is None,
        is_off_policy=raw_spec.get("behavior_policy") is not None,
    )
    if overrides.get("criterion") == "average" and "criterion" in defaults:
        for name in ("gamma", "horizon", "terminal_values"):
            defaults.pop(name)
    valid_names = Hyperparameters.list_field_names()
    unused_names = [name for name in overrides if name in valid_names and name not in defaults]
    raw_spec["hyperparameters"] = {
        name: value for name, value in overrides.items() if name not in unused_names
    }
    return unused_names


def _drop_learner_fields(raw_spec: dict[str, Json]) -> None:
    """If `raw_spec` is for a planner, remove the fields that are meant for the sweep's learners."""
    if find_algorithm(raw_spec.get("algorithm")).kind != "planning":
        return
    raw_spec.pop("snapshots", None)
    if isinstance(environment := raw_spec.get("environment"), dict):
        raw_spec["environment"] = environment.copy()
        raw_spec["environment"].pop("max_episode_steps", None)


def _remap_error_paths(
    error: InputError, value_indices: dict[str, int], settings: dict[str, Json]
) -> InputError:
    """Map the paths of `error` from a variant's spec to the request's `vary` or `base`.

    Args:
        error: The error that the variant raised.
        value_indices: For each varied path, the index of the variant's value in `vary`.
        settings: The variant's values, which are appended to the message of an error in `base`.
    """
    field_errors = []
    for path, detail in error.field_errors:
        for varied_path in sorted(value_indices, key=len, reverse=True):
            prefix = tuple(varied_path.split("."))
            if path[: len(prefix)] == prefix:
                value_path = ("vary", varied_path, value_indices[varied_path])
                field_errors.append(FieldError(value_path + path[len(prefix) :], detail))
                break
        else:
            variant = ", ".join(f"{key} = {format_value(value)}" for key, value in settings.items())
            field_errors.append(
                FieldError(("base", *path), f"{detail} (With {variant}.)" if variant else detail)
            )
    return InputError.from_field_errors(field_errors)
