"""Per-state statistics of Monte Carlo returns: sums, estimates and standard errors."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.importance import Importance
from service.algorithms.learning.returns import ReturnOptions, ReturnRule, create_return_rule
from service.algorithms.learning.schedule import StepSizeRule
from service.core.arrays import NO_INDEX, Array, FloatArray

# Returns within an episode are correlated, so for the standard error each episode contributes one
# sample per state: the weight of its returns there, and the sum of their deviations from `shift`.
# `shift` is the state's first return, which prevents catastrophic cancellation in the squares.
MOMENT_NAMES = (
    "shift",
    "episode_count",
    "sum_deviation",
    "sum_squared_deviation",
    "sum_deviation_times_count",
    "sum_squared_count",
)
WARM_START_NAMES = ("returns", "counts", "weights", "values", *MOMENT_NAMES)
"""The arrays from which a later run can continue."""
STATISTICS_DTYPE = np.dtype(
    [
        (name, np.float64)
        for name in (
            "returns",
            "counts",
            "weights",
            "values",
            "pending_deviation",
            "pending_count",
            *MOMENT_NAMES,
        )
    ]
)
"""`weights` equals `counts` except under weighted importance sampling. The `pending_*` fields
accumulate the sample of the current episode."""


@compile_methods
class ReturnStatistics(NamedTuple):
    entries: Array
    """`STATISTICS_DTYPE` array of shape (n_states,)."""
    rule: ReturnRule
    use_sample_average: bool
    """Whether a value is `returns / weights`. Otherwise it is `values`, updated by step size."""
    starts_at_first_return: bool
    """Whether a state's first return replaces its initial value."""

    def get_state_value(self, state: int) -> float:
        entry = self.entries[state]
        if self.use_sample_average and entry["weights"] > 0:
            return entry["returns"] / entry["weights"]  # type: ignore[no-any-return]
        return entry["values"]  # type: ignore[no-any-return]

    def add_return(
        self,
        state: int,
        discounted_return: float,
        weight: float,
        step_size_rule: StepSizeRule,
        is_first_visit: bool,
    ) -> None:
        """Add a return for `state`. Returns arrive in reverse order, so the first visit is last."""
        if self.rule.first_visit_only and not is_first_visit:
            return
        entry = self.entries[state]
        if entry["counts"] == 0:
            entry["shift"] = discounted_return
        if not self.use_sample_average:
            step_size = step_size_rule.get_step_size(entry["counts"])
            entry["values"] += step_size * (discounted_return - entry["values"])
            if entry["counts"] == 0 and self.starts_at_first_return:
                entry["values"] = discounted_return
        entry["returns"] += weight * discounted_return
        entry["counts"] += 1
        entry["weights"] += weight
        entry["pending_deviation"] += weight * (discounted_return - entry["shift"])
        entry["pending_count"] += weight
        if is_first_visit:
            deviation, count = entry["pending_deviation"], entry["pending_count"]
            entry["episode_count"] += 1
            entry["sum_deviation"] += deviation
            entry["sum_squared_deviation"] += deviation * deviation
            entry["sum_deviation_times_count"] += deviation * count
            entry["sum_squared_count"] += count * count
            entry["pending_deviation"] = entry["pending_count"] = 0.0

    def add_episode(
        self,
        step_buffer: Array,
        start: int,
        stop: int,
        truncation_state: int,
        final_value: float,
        importance: Importance,
        gamma: float,
        step_size_rule: StepSizeRule,
    ) -> None:
        """Add the returns of the episode `step_buffer[start:stop]`.

        `truncation_state` is the final state if the episode was truncated, otherwise `NO_INDEX`.
        `final_value` completes the returns unless a truncation penalty applies.
        """
        discounted_return, ratio, first_visits = final_value, 1.0, self.rule.first_visits
        if truncation_state != NO_INDEX:
            first_visits[truncation_state, 0] = stop
        self.rule.find_first_visits(step_buffer, start, stop)
        if truncation_state != NO_INDEX and self.rule.has_penalty:
            discounted_return = self.rule.truncation_penalty
            is_first_visit = first_visits[truncation_state, 0] == stop
            self.add_return(
                truncation_state, discounted_return, 1.0, step_size_rule, is_first_visit
            )
        for index in range(stop - 1, start - 1, -1):
            entry = step_buffer[np.uint32(index)]
            discounted_return = entry["reward"] + gamma * discounted_return
            is_first_visit = first_visits[entry["state"], 0] == index
            ratio *= importance.get_ratio(entry["state"], entry["action"])
            sample, weight = importance.weight_return(discounted_return, ratio)
            self.add_return(entry["state"], sample, weight, step_size_rule, is_first_visit)


def create_return_statistics(
    n_states: int,
    options: ReturnOptions,
    *,
    use_sample_average: bool = True,
    initial_value: float | None = None,
    initial: Mapping[str, Array] | None = None,
) -> ReturnStatistics:
    """Return the statistics that Monte Carlo prediction adds to.

    Args:
        n_states: The number of states.
        options: First-visit or every-visit, and the treatment of truncated episodes.
        use_sample_average: Whether to estimate by the mean return and ignore the step size.
        initial_value: The estimate of a state without returns, which a step size starts from.
            If None, it starts from the state's first return.
        initial: Finite arrays of shape (n_states,), keyed by `WARM_START_NAMES`. Default: zeros.
    """
    entries = np.zeros(n_states, STATISTICS_DTYPE)
    for name, array in (initial or {}).items():
        entries[name] = array
    entries["values"][entries["counts"] == 0] = initial_value or 0.0
    rule = create_return_rule(options, (n_states, 1))
    return ReturnStatistics(entries, rule, use_sample_average, initial_value is None)


def summarize_returns(statistics: ReturnStatistics) -> dict[str, Array]:
    """Return "stderr" and the `WARM_START_NAMES` arrays of `statistics`, of shape (n_states,).

    "values" is NaN for unvisited states, and "stderr" for states in fewer than two episodes.
    """
    entries = statistics.entries
    values, has_returns = entries["values"], entries["weights"] > 0
    if statistics.use_sample_average:
        values = entries["returns"] / np.where(has_returns, entries["weights"], 1)
    return {name: entries[name].copy() for name in ("returns", "weights", *MOMENT_NAMES)} | {
        "counts": entries["counts"].astype(np.int64),
        "values": np.where(has_returns, values, np.nan),
        "stderr": _compute_standard_errors(entries),
    }


def _compute_standard_errors(entries: Array) -> FloatArray:
    """Return the standard error of `returns / weights`, a ratio estimator over episodes."""
    episode_count = entries["episode_count"]
    with np.errstate(all="ignore"):
        mean_deviation = entries["sum_deviation"] / entries["weights"]
        residual_sum_of_squares = (
            entries["sum_squared_deviation"]
            - 2 * mean_deviation * entries["sum_deviation_times_count"]
            + mean_deviation * mean_deviation * entries["sum_squared_count"]
        )
        sum_variance = np.maximum(residual_sum_of_squares, 0) * episode_count / (episode_count - 1)
        return np.where(episode_count > 1, np.sqrt(sum_variance) / entries["weights"], np.nan)
