"""Completes truncated episodes for Monte Carlo prediction, with the values that it estimates.

A return that is cut off ends in the discounted value of the final state. Every value is therefore
linear in the others, and the estimates are the fixed point of that system.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from service.algorithms.offline.fixed_point import solve_fixed_point
from service.algorithms.offline.outcome_counts import IndexedLog
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.episodes import Episodes


@dataclass(frozen=True, eq=False)
class Completion:
    """The truncated episodes of a log that can be completed."""

    episode_indices: IntArray
    successors: Any
    """A sparse (len(episode_indices), n_states) array: the distribution of each final state."""
    discounts: Any
    """A sparse (n_states, len(episode_indices)) array: the sum, over a state's returns in an
    episode, of the discount applied to the final state's value."""

    def solve_values(self, known_terms: FloatArray, return_counts: IntArray) -> FloatArray:
        """Return the x with x = `known_terms` + the mean discounted x of the final states.

        Both arguments have shape (n_states,). `return_counts` includes the completed returns.
        """
        averaging = sparse.diags_array(1 / np.maximum(return_counts, 1))
        return solve_fixed_point(averaging @ self.discounts @ self.successors, known_terms)


def plan_completion(
    episodes: Episodes,
    n_actions: int,
    gamma: float,
    has_estimate: BoolArray,
    first_visit_only: bool,
) -> Completion:
    """Find the truncated `episodes` whose final state has a value, directly or through others.

    Args:
        episodes: The logged episodes.
        n_actions: The size of their action axis.
        gamma: The discount factor. At 1, a value requires a path to termination.
        has_estimate: The states with a value from an earlier job, with shape (n_states,).
        first_visit_only: Whether a state has one return per episode.
    """
    n_states = len(has_estimate)
    indices = np.flatnonzero(episodes.truncated)
    truncated = episodes.select(indices)
    step_episodes = np.repeat(np.arange(len(indices)), truncated.lengths)
    discounts = float(gamma) ** (
        truncated.bounds[1:][step_episodes] - np.arange(len(step_episodes))
    )
    steps: IntArray | slice = slice(None)
    if first_visit_only:
        steps = np.unique(step_episodes * n_states + truncated.states, return_index=True)[1]
    discount_sums = sparse.csc_array(
        (discounts[steps], (truncated.states[steps], step_episodes[steps])),
        shape=(n_states, len(indices)),
    )
    visits = discount_sums.copy()
    visits.data[:] = 1
    is_grounded = has_estimate.copy()
    is_grounded[episodes.states[np.repeat(~episodes.truncated, episodes.lengths)]] = True

    successors = _build_successors(episodes, n_states, n_actions)
    dependencies = visits @ successors
    if gamma < 1:
        # With discounting, states that only complete each other's episodes have values too.
        _, components = csgraph.connected_components(dependencies, connection="strong")
        is_grounded |= (np.bincount(components)[components] > 1) | (dependencies.diagonal() > 0)
    has_value = _find_states_reaching(is_grounded, dependencies)
    successors = successors @ sparse.diags_array(has_value.astype(np.float64))
    totals = successors.sum(axis=1)
    kept = np.flatnonzero(totals > 0)
    successors = sparse.diags_array(1 / totals[kept]) @ successors.tocsr()[kept]
    return Completion(indices[kept], successors, discount_sums[:, kept])


def _build_successors(episodes: Episodes, n_states: int, n_actions: int) -> Any:
    """Return weights of each truncated episode's final state, as a sparse (count, n_states) array.

    If that state is unknown, the weights are the logged successors of the last state and action.
    """
    final_states = episodes.final_states[episodes.truncated]
    known, unknown = (np.flatnonzero(mask) for mask in (final_states >= 0, final_states < 0))
    shape = len(final_states), n_states
    successors = sparse.csr_array((np.ones(len(known)), (known, final_states[known])), shape=shape)
    if not unknown.size:
        return successors
    outcomes = IndexedLog.from_episodes(episodes, n_states, n_actions).outcomes
    outcomes = outcomes.select(~outcomes.terminated & (outcomes.next_state != NO_INDEX))
    pair_successors = sparse.csr_array(
        (outcomes.probability, (outcomes.state * n_actions + outcomes.action, outcomes.next_state)),
        shape=(n_states * n_actions, n_states),
    )
    last_steps = episodes.bounds[1:][episodes.truncated] - 1
    rows = episodes.states[last_steps].astype(np.int64) * n_actions
    rows += np.maximum(episodes.actions[last_steps], 0)
    selection = sparse.csr_array(
        (np.ones(len(unknown)), (unknown, rows[unknown])), shape=(shape[0], n_states * n_actions)
    )
    return successors + selection @ pair_successors


def _find_states_reaching(is_target: BoolArray, graph: Any) -> BoolArray:
    """Mask the states with a path in `graph` to a state in `is_target`."""
    if not is_target.any():
        return is_target
    distances = csgraph.dijkstra(
        graph.T, indices=np.flatnonzero(is_target), unweighted=True, min_only=True
    )
    return np.asarray(np.isfinite(distances))
