"""Converts the hyperparameters and outputs of a job on costs, whose algorithm maximizes rewards."""

from dataclasses import replace

from service.core.arrays import Json
from service.core.costs import negate, negate_table
from service.results.outputs import (
    DownsampledCurve,
    FinalArrays,
    NamedArray,
    Output,
    ResultMetadata,
    StepBlock,
    SummaryBlock,
)
from service.spec.hyperparameters import Hyperparameters

SIGNED_HYPERPARAMETERS = ("initial_q", "initial_value", "terminal_values", "truncation_penalty")
SIGNED_RESULT_KEYS = frozenset(
    {
        "mean_reward_last_100",
        "gain",
        "evaluation",
        "optimal_value",
        "policy_value",
        "behavior_value",
    }
)
"""`gap` and `improvement` are not listed: they measure better or worse under either sign."""


def convert_hyperparameters_to_rewards(hyperparameters: Hyperparameters) -> Hyperparameters:
    """Return a copy of `hyperparameters` with those that are given as costs negated."""
    return hyperparameters.model_copy(
        update={
            name: _negate_json(value)
            for name, value in hyperparameters
            if name in SIGNED_HYPERPARAMETERS
        }
    )


def convert_output_to_costs(output: Output) -> Output:
    """Return a copy of `output` with its rewards and values negated."""
    match output:
        case ResultMetadata():
            return replace(output, is_cost=True)
        case NamedArray():
            return replace(output, cells=negate_table(output.name, output.cells))
        case FinalArrays():
            return FinalArrays(
                {name: negate_table(name, cells) for name, cells in output.arrays.items()}
            )
        case SummaryBlock():
            return replace(
                output,
                preceding_reward=negate(output.preceding_reward),
                total_rewards=negate(output.total_rewards),
            )
        case StepBlock():
            episodes = replace(output.episodes, rewards=negate(output.episodes.rewards))
            return replace(output, episodes=episodes)
        case DownsampledCurve():
            return replace(output, cumulative_reward=negate(output.cumulative_reward))
    return output


def convert_result_to_costs(result: dict[str, Json]) -> dict[str, Json]:
    """Return a copy of a job's `result` with `SIGNED_RESULT_KEYS` negated at any depth."""
    converted = dict(result)
    for key, value in result.items():
        if key in SIGNED_RESULT_KEYS:
            converted[key] = (
                _negate_interval(value) if isinstance(value, dict) else _negate_json(value)
            )
        elif isinstance(value, dict):
            converted[key] = convert_result_to_costs(value)
    return converted


def _negate_interval(interval: dict[str, Json]) -> dict[str, Json]:
    source_keys = {"mean": "mean", "low": "high", "high": "low"}
    return interval | {key: _negate_json(interval[source]) for key, source in source_keys.items()}


def _negate_json(value: Json) -> Json:
    """Negate every number in `value`, which may be nested."""
    if isinstance(value, list):
        return [_negate_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _negate_json(item) for key, item in value.items()}
    return negate(value) if isinstance(value, int | float) else value
