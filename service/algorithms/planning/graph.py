"""Reachability searches on the transition graph of an MDP. They ignore rewards."""

import numpy as np
from scipy.sparse import csgraph

from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.planning.csr import CsrMatrix
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray

_ENQUEUED = NO_INDEX - 1
"""Marks a state that the search has reached at the current depth but not yet given an action."""


def find_shortest_path_policy(
    mdp: SparseMdp, allowed: BoolArray, targets: BoolArray, partial_policy: IntArray | None = None
) -> IntArray:
    """For each state, find an allowed action that starts a shortest path to a target action.

    Args:
        mdp: The model. Every transition with positive probability is an edge.
        allowed: The actions that paths may use, shape (n_states, n_actions).
        targets: The actions that complete a path, broadcastable to the shape of `allowed`.
        partial_policy: Action indices or NO_INDEX, shape (n_states,). A state that has an action
            keeps it and counts as a target.

    Returns:
        Action indices, shape (n_states,), with NO_INDEX where no path exists.
    """
    if partial_policy is None:
        partial_policy = np.full(mdp.n_states, NO_INDEX, np.int64)
    policy = partial_policy.copy()
    _search_backward(
        mdp.predecessor_rows,
        np.ascontiguousarray(allowed),
        np.ascontiguousarray(allowed & targets),
        policy,
        np.empty_like(policy),
        np.zeros(allowed.shape),
    )
    return policy


def find_closed_actions(mdp: SparseMdp, allowed: BoolArray) -> BoolArray:
    """Return the largest subset of `allowed` that leads only to states with an action in it.

    `allowed` and the result have shape (n_states, n_actions).
    """
    closed = allowed.copy()
    action_counts = closed.sum(axis=1)
    _prune_actions(mdp.predecessor_rows, closed, action_counts, np.empty_like(action_counts))
    return closed


def find_proper_policy(mdp: SparseMdp) -> tuple[BoolArray, IntArray]:
    """Find a proper policy of `mdp`: one that terminates with probability 1.

    Returns:
        A mask of shape (n_states, n_actions) of the actions after which termination can still be
        guaranteed, and the policy's action indices, with NO_INDEX where it cannot.
    """
    allowed = mdp.action_mask
    while True:
        policy = find_shortest_path_policy(mdp, allowed, mdp.can_terminate)
        if not allowed[policy == NO_INDEX].any():
            return allowed, policy
        allowed = find_closed_actions(mdp, allowed & (policy != NO_INDEX)[:, None])


def label_recurrent_classes(chain: SparseMdp) -> IntArray:
    """Number the recurrent classes of `chain`, an MDP with one action, from 0.

    Returns:
        The class of each state, shape (n_states,), with NO_INDEX for a transient state.
    """
    count, component = csgraph.connected_components(chain.transition_matrix, connection="strong")
    states, next_states = chain.transition_matrix.nonzero()
    is_closed = np.ones(count, bool)
    is_closed[component[states[component[states] != component[next_states]]]] = False
    is_closed[component[chain.can_terminate[:, 0] | ~chain.has_actions]] = False
    return np.asarray(np.where(is_closed, np.cumsum(is_closed) - 1, NO_INDEX)[component])


@compile_kernel
def _search_backward(
    predecessor_rows: CsrMatrix,
    allowed: BoolArray,
    targets: BoolArray,
    policy: IntArray,
    queue: IntArray,
    progress_probability: FloatArray,
) -> None:
    """Fill `policy` by breadth-first search over reversed edges from `targets`.

    Each state gets the action with the highest probability of reaching the previous depth.
    `queue` and the zeroed `progress_probability` are scratch arrays.
    """
    indptr, rows, probabilities = predecessor_rows
    n_actions, level_start, queue_size = allowed.shape[1], 0, 0
    for state in range(len(policy)):
        for action in range(n_actions):
            if targets[state, action] and policy[state] == NO_INDEX:
                policy[state] = action
        if policy[state] != NO_INDEX:
            queue[queue_size], queue_size = state, queue_size + 1
    while level_start < queue_size:
        level_end = queue_size
        for next_state in queue[level_start:level_end]:
            for entry in range(indptr[next_state], indptr[next_state + 1]):
                state, action = divmod(np.int64(rows[entry]), n_actions)
                if allowed[state, action] and policy[state] < 0:
                    progress_probability[state, action] += probabilities[entry]
                    if policy[state] == NO_INDEX:
                        policy[state], queue[queue_size] = _ENQUEUED, state
                        queue_size += 1
        for state in queue[level_end:queue_size]:
            policy[state] = 0
            for action in range(n_actions):
                if progress_probability[state, action] > progress_probability[state, policy[state]]:
                    policy[state] = action
        level_start = level_end


@compile_kernel
def _prune_actions(
    predecessor_rows: CsrMatrix,
    allowed: BoolArray,
    action_counts: IntArray,
    stack: IntArray,
) -> None:
    """Remove from `allowed` the actions into each state that has, or is left with, none."""
    indptr, rows, _ = predecessor_rows
    stack_size = 0
    for state in range(len(stack)):
        if action_counts[state] == 0:
            stack[stack_size], stack_size = state, stack_size + 1
    while stack_size:
        stack_size -= 1
        next_state = stack[stack_size]
        for entry in range(indptr[next_state], indptr[next_state + 1]):
            state, action = divmod(np.int64(rows[entry]), allowed.shape[1])
            if allowed[state, action]:
                allowed[state, action] = False
                action_counts[state] -= 1
                if action_counts[state] == 0:
                    stack[stack_size] = state
                    stack_size += 1
