"""The root-mean-square error of a job's values, in `result.exact` and in its history."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from service.core.arrays import BoolArray, FloatArray
from service.core.cache import cache_weakly
from service.core.mdp import Mdp
from service.runner.context import RunContext


def compute_rms_error(
    context: RunContext, values: FloatArray, reference_values: FloatArray
) -> float | None:
    """Return the error over the reachable, nonterminal states; None if one is unbounded.

    A state without an estimate counts at its initial value, so that a job gains nothing by
    visiting few states. Both arrays have shape (n_states,).
    """
    if values is reference_values:
        return 0.0
    model, hyperparameters = context.problem.model, context.hyperparameters
    is_scored = _find_reachable_observations(model)[: len(values)]
    initial_value = hyperparameters.initial_value or hyperparameters.initial_q or 0.0
    errors = (np.where(np.isnan(values), initial_value, values) - reference_values)[is_scored]
    rms_error = math.sqrt(errors @ errors / len(errors))
    return None if math.isnan(rms_error) else rms_error


@cache_weakly
def _find_reachable_observations(model: Mdp) -> BoolArray:
    """Mask the observations in which some policy acts, with shape (model.n_states,)."""
    # Terminating outcomes lead to an extra node, whose successors are the start states.
    root, start_states = model.n_states, np.flatnonzero(model.start)
    indices = np.concatenate((np.where(model.terminated, root, model.next_state), start_states))
    offsets = np.append(model.row_offsets[:: model.n_actions], len(indices))
    graph = sparse.csr_array((np.ones(len(indices)), indices, offsets), shape=(root + 1,) * 2)
    states = csgraph.breadth_first_order(graph, root, return_predecessors=False)[1:]
    states = states[model.action_mask[states].any(axis=1)]
    is_reachable = np.zeros(root, bool)
    is_reachable[states if model.observed is None else model.observed[states]] = True
    return is_reachable
