"""Monte Carlo prediction jobs: on sampled episodes, on action sequences and on logs."""

import numpy as np

from service.algorithms.learning.importance import Importance, ImportanceSampling, OnPolicy
from service.algorithms.learning.mc_prediction import add_fixed_episodes, train_mc_prediction
from service.algorithms.learning.replay import replay_actions
from service.algorithms.learning.return_statistics import (
    WARM_START_NAMES,
    ReturnStatistics,
    create_return_statistics,
    summarize_returns,
)
from service.algorithms.learning.returns import ReturnOptions
from service.algorithms.offline.completion import plan_completion
from service.algorithms.offline.importance_sampling import compute_importance_ratios
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.errors import JobFailure, format_list, format_value
from service.runner.context import RunContext, Tables
from service.runner.training import (
    compile_schedule,
    create_trainer,
    get_halves_after,
    predict_with_snapshots,
)


def run_mc_prediction(context: RunContext) -> Tables:
    """Return the "returns", "counts", "values" and "stderr" tables, and the warm-start arrays."""
    if context.episodes is not None:
        return predict_with_snapshots(context, context.episodes, _predict_from_episodes)
    assert context.policy is not None
    statistics = _create_statistics(context)
    behavior_policy = context.policy if context.behavior_policy is None else context.behavior_policy
    importance = _build_importance(context, context.policy)
    trainer = create_trainer(context, summarize_returns)
    train_mc_prediction(trainer, statistics, behavior_policy, importance)
    return summarize_returns(statistics)


def replay_action_sequences(context: RunContext, lengths: IntArray, actions: IntArray) -> Episodes:
    """Return `replay_actions` for `lengths` and `actions`, with a warning if any are unused."""
    episodes = replay_actions(create_trainer(context), lengths, actions)
    if (indices := np.flatnonzero(episodes.lengths < lengths)).size:
        context.warnings["leftover_actions"] = (
            f"The trajectories at index {format_list(indices)} (0-based) have actions after the "
            "episode terminated or reached max_episode_steps. Those actions were ignored."
        )
    return episodes


def get_return_options(context: RunContext) -> ReturnOptions:
    hyperparameters = context.hyperparameters
    return ReturnOptions(hyperparameters.visit == "first", hyperparameters.truncation_penalty)


def _create_statistics(context: RunContext) -> ReturnStatistics:
    """Return empty statistics, or those of the `start_from` job."""
    initial = {
        name: np.nan_to_num(array) * np.any(context.problem.action_mask, axis=1)
        for name in WARM_START_NAMES
        if (array := context.find_source_array(name)) is not None
    }
    if initial:
        # Storage format 1 has no weights for returns that all have weight 1.
        initial.setdefault("weights", initial["counts"])
    return create_return_statistics(
        context.problem.space.n_states,
        get_return_options(context),
        use_sample_average=context.hyperparameters.alpha is None,
        initial_value=context.hyperparameters.initial_value,
        initial=initial,
    )


def _build_importance(context: RunContext, policy: FloatArray) -> Importance:
    behavior_policy, space = context.behavior_policy, context.problem.space
    if behavior_policy is None:
        return OnPolicy()
    if len(uncovered_pairs := np.argwhere((policy > 0) & (behavior_policy == 0))):
        state, action = uncovered_pairs[0]
        raise JobFailure(
            "no_coverage",
            f"policy takes action {format_value(space.actions[action])} in state "
            f"{space.format_state(state)}, but behavior_policy never does. Give behavior_policy a "
            "positive probability for every action of policy.",
        )
    is_weighted = context.hyperparameters.importance_sampling == "weighted"
    return ImportanceSampling(compute_importance_ratios(policy, behavior_policy), is_weighted)


def _predict_from_episodes(context: RunContext, episodes: Episodes) -> Tables:
    final_values = np.where(episodes.truncated, np.nan, 0.0)
    has_penalty = context.hyperparameters.truncation_penalty is not None
    if has_penalty:
        final_values[episodes.final_states != NO_INDEX] = 0
    # The length of an action sequence is user-defined, so a truncated one is not completed.
    if has_penalty or context.problem.dynamics is not None or not episodes.truncated.any():
        tables = _add_episodes(context, episodes, final_values)
    else:
        tables = _complete_episodes(context, episodes, final_values)
    if (is_excluded := np.isnan(final_values)).any():
        _warn_about_excluded_episodes(context, is_excluded)
    return tables


def _complete_episodes(context: RunContext, episodes: Episodes, final_values: FloatArray) -> Tables:
    """Return the tables of a log with truncated `episodes`, and fill in their `final_values`."""
    space, hyperparameters = context.problem.space, context.hyperparameters
    has_estimate = _create_statistics(context).entries["counts"] > 0
    completion = plan_completion(
        episodes,
        space.n_actions,
        hyperparameters.discount,
        has_estimate,
        first_visit_only=hyperparameters.visit == "first",
    )
    final_values[completion.episode_indices] = 0
    partial = _add_episodes(context, episodes, final_values)
    counts = partial["counts"]
    values = completion.solve_values(partial["returns"] / np.maximum(counts, 1), counts)
    final_values[completion.episode_indices] = completion.successors @ values
    tables = _add_episodes(context, episodes, final_values)
    # An error in a final state's value carries over into every return that it completes.
    errors = tables["stderr"]
    total_errors = completion.solve_values(np.nan_to_num(errors), counts)
    return tables | {"stderr": np.where(np.isnan(errors), np.nan, np.maximum(total_errors, errors))}


def _add_episodes(context: RunContext, episodes: Episodes, final_values: FloatArray) -> Tables:
    statistics, hyperparameters = _create_statistics(context), context.hyperparameters
    assert context.episodes is not None  # The schedule spans all of them, also for a snapshot.
    add_fixed_episodes(
        statistics,
        episodes,
        final_values,
        hyperparameters.discount,
        compile_schedule(hyperparameters.alpha, len(context.episodes), None),
        get_halves_after(hyperparameters.alpha),
    )
    return summarize_returns(statistics)


def _warn_about_excluded_episodes(context: RunContext, is_excluded: BoolArray) -> None:
    if is_excluded.all():
        code, summary = "no_route_finished", "No trajectory reached a terminal state"
    else:
        code, summary = "unfinished_routes", "Some trajectories do not reach a terminal state"
    if context.hyperparameters.truncation_penalty is not None:
        advice = "Give each a final_state"
    elif context.problem.dynamics is None:
        advice = "Add episodes that continue from their final states, or set truncation_penalty,"
    else:
        advice = "Set truncation_penalty"
    context.warnings[code] = (
        f"{summary}: those at index {format_list(np.flatnonzero(is_excluded))} (0-based, as in "
        f"/episodes) have no return and are excluded from the tables. {advice} to include them."
    )
