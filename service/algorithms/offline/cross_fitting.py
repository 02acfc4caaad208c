"""Doubly robust estimates of a policy's value from steps that did not influence the policy.

Each fold is scored with the policy, values and occupancy fitted to the other folds (Chernozhukov
et al., 2018). The weights are ratios of occupancies (Kallus and Uehara, 2020), so their variance
does not grow with the length of an episode, and truncated episodes need no special case.
"""

from dataclasses import dataclass

import numpy as np

from service.algorithms.offline.importance_sampling import compute_importance_ratios
from service.algorithms.offline.outcome_counts import IndexedLog
from service.algorithms.offline.policy_fit import PolicyFit
from service.core.arrays import NO_INDEX, FloatArray, IntArray

FOLD_COUNT = 5
MIN_EPISODES = 10
BLOCK_COUNT = 20
"""A log with fewer than MIN_EPISODES episodes is split into this many runs of consecutive steps."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """A partition of a log's steps into groups that are treated as independent."""

    indices: IntArray
    """The cluster of each step, with shape (n_steps,)."""
    folds: IntArray
    """The fold of each cluster."""
    are_episodes: bool

    @classmethod
    def from_log(cls, log: IndexedLog) -> "Clusters":
        episodes, step_count = log.episodes, len(log.outcome_indices)
        are_episodes = len(episodes) >= MIN_EPISODES
        indices: IntArray
        if are_episodes:
            indices = np.repeat(np.arange(len(episodes), dtype=np.int32), episodes.lengths)
        else:
            indices = np.arange(step_count) * min(BLOCK_COUNT, step_count) // step_count
        # Shuffling protects against periodic logs. A fixed seed gives a log one estimate.
        order = np.random.default_rng(0).permutation(int(indices[-1]) + 1)
        return cls(indices, (order % FOLD_COUNT).astype(np.int8), are_episodes)


def score_fold(
    fit: PolicyFit,
    start: FloatArray,
    log: IndexedLog,
    clusters: Clusters,
    fold: int,
    propensities: FloatArray | None = None,
) -> FloatArray:
    """Return one estimate of the value of `fit.policy` for each cluster in `fold`.

    Args:
        fit: The policy and its values, fitted to the other folds.
        start: The start distribution, with shape (n_states,).
        log: The steps of all folds.
        clusters: The partition of `log`.
        fold: The index of the held-out fold.
        propensities: The behavior policy's probability of each step's action. If None, the
            action frequencies of the other folds are used.
    """
    model, outcomes = fit.model, log.outcomes
    is_held_out = clusters.folds == fold
    steps = np.flatnonzero(is_held_out[clusters.indices])
    step_outcomes = log.outcome_indices[steps]

    # The other folds may lack a state, and the log may lack a truncated step's successor.
    mean_value = np.average(fit.values, weights=model.state_counts)
    values = np.where(model.state_counts > 0, fit.values, mean_value)
    continuation = model.transition_matrix @ np.ones(model.n_states)
    mean_next_values = np.divide(
        model.transition_matrix @ values,
        continuation,
        out=np.full_like(continuation, mean_value),
        where=continuation > 0,
    )
    pairs = model.find_pairs(outcomes.state, outcomes.action)
    next_values = np.where(
        outcomes.next_state == NO_INDEX, mean_next_values[pairs], values[outcomes.next_state]
    )
    td_errors = (fit.gamma * next_values * ~outcomes.terminated - fit.q[pairs])[step_outcomes]
    td_errors += log.episodes.rewards[steps]

    step_pairs = pairs[step_outcomes]
    action_ratios = compute_importance_ratios(
        fit.policy[step_pairs] * (step_pairs != NO_INDEX),
        model.behavior_policy[step_pairs] if propensities is None else propensities[steps],
    )
    visits_per_cluster = model.state_counts / np.count_nonzero(~is_held_out)
    state_ratios = compute_importance_ratios(fit.compute_occupancy(start), visits_per_cluster)
    weighted_errors = state_ratios[log.episodes.states[steps]] * action_ratios * td_errors
    corrections = np.bincount(clusters.indices[steps], weighted_errors, len(is_held_out))
    start_values = (
        values[log.start_states[is_held_out]] if clusters.are_episodes else start @ values
    )
    return np.asarray(start_values + corrections[is_held_out])
