"""The metric by which a sweep's variants can be compared."""

from typing import Literal, TypeAlias

from service.core.errors import InputError
from service.datasets.offline_dataset import OfflineDataset
from service.spec.job import Spec

RankMetric: TypeAlias = Literal["gap", "reward", "rms_error"]

CRITERION_NAMES = ("gamma", "horizon", "terminal_values", "criterion")
REQUIREMENTS = {
    "gap": "a transition table and a policy",
    "reward": "episodes, which planners do not sample",
    "rms_error": "a transition table and a policy",
}


def select_rank_metric(specs: list[Spec], requested: RankMetric | None) -> RankMetric | None:
    """Return `requested`, or else the first metric that is comparable across `specs`, if any.

    Raises:
        InputError: If some variant cannot report `requested`.
    """
    is_scored = all(map(_has_exact_answer, specs))
    has_rewards = all(spec.algorithm.kind != "planning" for spec in specs)
    has_one_sign = len({spec.source.is_cost for spec in specs}) == 1
    if requested == "reward" and not has_one_sign:
        raise InputError(
            "Cannot rank by reward: some variants have costs and others have rewards.", "rank_by"
        )
    if requested:
        if not (has_rewards if requested == "reward" else is_scored):
            raise InputError(
                f"Cannot rank by {requested}: every variant needs {REQUIREMENTS[requested]}.",
                "rank_by",
            )
        return requested
    if is_scored and all(spec.algorithm.kind == "prediction" for spec in specs):
        return "rms_error"
    if is_scored and len({_describe_objective(spec) for spec in specs}) == 1:
        return "gap"
    return "reward" if has_rewards and has_one_sign else None


def _has_exact_answer(spec: Spec) -> bool:
    return not (
        spec.source.requires_simulator
        or spec.predicts_from_trajectories
        or spec.hyperparameters.estimator == "conservative"
    )


def _describe_objective(spec: Spec) -> str:
    """Return a key that is equal for specs with the same optimal value."""
    resolved = spec.to_json()
    if isinstance(spec.source, OfflineDataset):
        problem = resolved["trajectories"]
    else:
        problem = resolved["environment"] | {"max_episode_steps": None}
    criterion = {"criterion": "discounted"} | resolved["hyperparameters"]
    return repr((problem, [criterion.get(name) for name in CRITERION_NAMES]))
