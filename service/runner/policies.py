"""Conversion of a spec's `policy` to action probabilities."""

import numpy as np

from service.algorithms.planning.greedy import compute_greedy_policy
from service.algorithms.planning.policies import (
    build_epsilon_greedy_policy,
    build_softmax_policy,
    build_uniform_policy,
    normalize_weights,
)
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.core.arrays import NO_INDEX, FloatArray
from service.core.problem import Problem
from service.spec.algorithms import LEARNED_VALUE_PRECISION
from service.spec.policy import Policy
from service.spec.warm_start import match_labels


def resolve_policy(policy: Policy, problem: Problem) -> FloatArray:
    """Return the action probabilities of `policy` on `problem`, shape (n_states, n_actions)."""
    action_mask, source_job = problem.action_mask, policy.job
    if source_job is None:
        if policy.table is None:
            return build_uniform_policy(action_mask)
        return normalize_weights(policy.table, action_mask)

    if "q" in source_job.algorithm.tables:
        q = source_job.get_array("q")
    else:
        values = problem.model.expand_to_hidden_states(source_job.get_array("values"))
        q = get_sparse_mdp(problem.model).compute_q(values, source_job.hyperparameters["gamma"])
        q = q[: problem.space.n_states]
    if policy.temperature:
        return build_softmax_policy(q, policy.temperature, action_mask)

    if "policy" in source_job.algorithm.tables:
        greedy_actions = source_job.get_array("policy")
    else:
        greedy_actions = compute_greedy_policy(
            problem,
            np.where(action_mask, q, np.nan),
            LEARNED_VALUE_PRECISION,
            undiscounted_estimates=source_job.hyperparameters.get("gamma") == 1,
        )
    return build_epsilon_greedy_policy(greedy_actions, policy.epsilon, action_mask)


def compute_unlogged_probabilities(policy: Policy, problem: Problem) -> FloatArray:
    """Return the probability that `policy` takes an action that the model of a log lacks.

    `resolve_policy` is conditional on not doing so. The result has shape (n_states,), and is 0 for
    states without actions.
    """
    job, is_logged = policy.unaligned_job, problem.action_mask
    has_actions = is_logged.any(axis=1)
    if policy.table is not None:
        probabilities = policy.table
    elif job is None or "q" not in job.algorithm.tables:
        return np.zeros(len(is_logged))
    else:
        columns = match_labels(problem.space.actions, job.space.actions, allow_partial_match=True)
        assert columns is not None
        is_logged = is_logged[:, columns] & (columns != NO_INDEX)
        q = job.get_array("q")
        if policy.temperature:
            probabilities = build_softmax_policy(q, policy.temperature, ~np.isnan(q))
        elif "policy" in job.algorithm.tables:
            is_greedy = job.get_array("policy")[:, None] == np.arange(len(columns))
            probabilities = (1 - policy.epsilon) * is_greedy
        else:
            return np.zeros(len(is_logged))
    return np.asarray(np.minimum((probabilities * ~is_logged).sum(axis=1), 1) * has_actions)
