"""A `PolicyFit` as an ordinary MDP, which every planner and learner can read."""

import numpy as np

from service.algorithms.offline.policy_fit import PolicyFit
from service.core.arrays import Array, BoolArray, FloatArray, compute_offsets
from service.core.mdp import Outcomes

MAX_MIXED_OUTCOMES = 200_000
RELATIVE_MARGIN = 1e-6


def _compute_penalties(fit: PolicyFit) -> FloatArray:
    """Return how much more uncertain each pair's value is than that of the selected action.

    Subtracting this makes `fit.policy` optimal, and leaves the values of its actions unbiased.
    """
    deviations = np.sqrt(fit.posterior.variances)
    selected = fit.model.sum_by_state(fit.policy * deviations)[fit.model.states]
    return np.maximum(deviations - selected, 0)


def build_outcomes(fit: PolicyFit, *, is_optimized: bool, mix_all: bool = False) -> Outcomes:
    """Return the outcomes of an MDP in which `fit.policy` has the values `fit.values`.

    Mixing copies a state's outcomes once per action. If that exceeds MAX_MIXED_OUTCOMES, the
    actions outside the policy keep their logged outcomes and get their values by a reward offset.

    Args:
        fit: The policy and the posterior.
        is_optimized: Whether `fit` is from `optimize_policy`. The other actions are then penalized,
            so that its policy is optimal.
        mix_all: Whether to mix every action regardless of size. An offset is right only for
            the discounted criterion of `fit`.
    """
    model, outcomes = fit.model, fit.model.counts.outcomes
    pooled = _pool_actions(outcomes, model.n_states)
    pooled_counts = np.bincount(pooled.state, minlength=model.n_states)
    is_mixed: BoolArray = fit.posterior.weights < 1
    if not mix_all and pooled_counts[model.states[is_mixed]].sum() > MAX_MIXED_OUTCOMES:
        is_mixed &= fit.policy > 0
    weights = np.where(is_mixed, fit.posterior.weights, 1)
    means = model.rewards + fit.gamma * (model.transition_matrix @ fit.values)
    offsets = np.where(is_mixed, fit.posterior.offsets, fit.q - means)
    if is_optimized:
        offsets -= _compute_penalties(fit)
        # An offset that ties with the selected action could close a cycle of zero mean reward.
        ceilings = fit.values[model.states] - RELATIVE_MARGIN * np.abs(fit.values).max() - means
        np.minimum(offsets, ceilings, out=offsets, where=~is_mixed & (fit.posterior.weights < 1))

    own_pairs = model.outcome_pairs
    own = outcomes._replace(
        probability=outcomes.probability * (weights / model.step_counts)[own_pairs],
        reward=outcomes.reward + offsets[own_pairs],
    )
    copy_counts = pooled_counts[model.states] * is_mixed
    pairs = np.repeat(np.arange(len(weights)), copy_counts)
    shifts = compute_offsets(pooled_counts)[model.states] - compute_offsets(copy_counts)[:-1]
    copies = pooled.select(shifts[pairs] + np.arange(len(pairs)))
    copies = copies._replace(
        action=model.actions[pairs],
        probability=copies.probability * (1 - weights[pairs]) / model.state_counts[copies.state],
        reward=copies.reward + offsets[pairs],
    )
    columns: list[Array] = [np.concatenate(parts) for parts in zip(own, copies, strict=True)]
    return Outcomes(*columns)


def _pool_actions(outcomes: Outcomes, n_states: int) -> Outcomes:
    """Merge the counted `outcomes` that differ only in action and reward, sorted by state."""
    keys = (outcomes.state * n_states + outcomes.next_state) * 2 + outcomes.terminated
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(groups, outcomes.probability).astype(np.float64)
    rewards = np.bincount(groups, outcomes.probability * outcomes.reward) / counts
    return outcomes.select(first_indices)._replace(probability=counts, reward=rewards)
