"""What truncated episodes contribute to a model: the steps whose successor has a value."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from service.algorithms.offline.outcome_counts import OutcomeCounts
from service.core.arrays import NO_INDEX, BoolArray, IntArray, compute_offsets
from service.core.mdp import Outcomes


class UsableOutcomes(NamedTuple):
    counts: OutcomeCounts
    """Every outcome terminates, or leads to a state that has outcomes."""
    dead_ends: list[int]
    """The states whose value the data leave undefined."""
    excluded_step_count: int


def select_usable_outcomes(
    counts: OutcomeCounts, n_states: int, *, undiscounted: bool
) -> UsableOutcomes:
    """Exclude the outcomes that lead to dead ends, and impute the successors that are unknown.

    Args:
        counts: The statistics of a log.
        n_states: The number of states that `counts` indexes.
        undiscounted: Whether gamma is 1, where a state without a logged path to termination is
            also a dead end.
    """
    outcomes = counts.outcomes
    if undiscounted and outcomes.terminated.any():
        is_usable, dead_ends = _find_outcomes_reaching_termination(outcomes, n_states)
    else:
        is_usable, dead_ends = _find_outcomes_with_known_successors(outcomes, n_states)
    usable = _impute_successors(counts, is_usable).select(is_usable)
    excluded_step_count = round(outcomes.probability.sum() - usable.outcomes.probability.sum())
    return UsableOutcomes(usable, dead_ends, excluded_step_count)


def index_pairs(outcomes: Outcomes) -> IntArray:
    """Number the state-action pairs of the sorted `outcomes` from 0, with shape (n_outcomes,)."""
    is_new_pair = (np.diff(outcomes.state) != 0) | (np.diff(outcomes.action) != 0)
    return compute_offsets(is_new_pair)[: len(outcomes.state)]


def _impute_successors(counts: OutcomeCounts, is_usable: BoolArray) -> OutcomeCounts:
    """Distribute the steps without a successor over their pair's usable, continuing outcomes.

    Such a step is known not to terminate, so dropping it would overestimate termination.
    """
    outcomes, scatter = counts
    is_unknown = outcomes.next_state == NO_INDEX
    if not is_unknown.any():
        return counts
    pairs = index_pairs(outcomes)
    receiving_counts = outcomes.probability * (is_usable & ~outcomes.terminated)
    shares = receiving_counts / np.maximum(np.bincount(pairs, receiving_counts), 1)[pairs]
    # A pair has at most one unknown outcome, so these sums select it.
    unknown_count, unknown_reward, unknown_scatter = (
        np.bincount(pairs, column * is_unknown)[pairs]
        for column in (outcomes.probability, outcomes.reward, scatter)
    )
    added_counts = shares * unknown_count
    totals = outcomes.probability + added_counts
    reward_gaps = unknown_reward - outcomes.reward
    between_scatter = reward_gaps**2 * outcomes.probability * added_counts / totals
    rewards = outcomes.reward + reward_gaps * added_counts / totals
    return OutcomeCounts(
        outcomes._replace(probability=totals, reward=rewards),
        scatter + shares * unknown_scatter + between_scatter,
    )


def _find_outcomes_with_known_successors(
    outcomes: Outcomes, n_states: int
) -> tuple[BoolArray, list[int]]:
    """Return a mask of the usable `outcomes`, and the dead ends: states with no usable outcome.

    Excluding the outcomes into a dead end can turn their source states into dead ends too.
    """
    is_usable = outcomes.next_state != NO_INDEX
    continuing = np.flatnonzero(is_usable & ~outcomes.terminated)
    next_states = outcomes.next_state[continuing]
    out_degree = np.bincount(outcomes.state[is_usable], minlength=n_states)
    in_degree = np.bincount(next_states, minlength=n_states)
    dead_ends: list[int] = np.flatnonzero((out_degree == 0) & (in_degree > 0)).tolist()
    if dead_ends:
        incoming = continuing[np.argsort(next_states)]
        offsets = compute_offsets(in_degree)
        for dead_end in dead_ends:  # The list is also the work queue, and grows in this loop.
            for index in incoming[offsets[dead_end] : offsets[dead_end + 1]].tolist():
                is_usable[index] = False
                state = outcomes.state[index]
                out_degree[state] -= 1
                if not out_degree[state]:
                    dead_ends.append(int(state))
    return is_usable, dead_ends


def _find_outcomes_reaching_termination(
    outcomes: Outcomes, n_states: int
) -> tuple[BoolArray, list[int]]:
    """Return a mask of the usable `outcomes`, and the dead ends: states that cannot terminate."""
    terminal_node, unknown_node, node_count = n_states, n_states + 1, n_states + 2
    next_nodes = np.select(
        [outcomes.terminated, outcomes.next_state == NO_INDEX],
        [terminal_node, unknown_node],
        outcomes.next_state,
    )
    reversed_graph = coo_array(
        (outcomes.probability, (next_nodes, outcomes.state)), shape=(node_count, node_count)
    )
    reached = csgraph.breadth_first_order(reversed_graph, terminal_node, return_predecessors=False)
    can_terminate = np.zeros(node_count, bool)
    can_terminate[reached] = True
    is_usable = can_terminate[next_nodes]
    return is_usable, np.unique(next_nodes[~is_usable & (next_nodes != unknown_node)]).tolist()
