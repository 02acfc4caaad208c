"""The methods for large models, against dense linear algebra and plain NumPy iteration."""

import numpy as np
import pytest
from scipy import sparse

from benchmarks import planning_problems
from service.algorithms.planning import finite_horizon
from service.algorithms.planning.gauss_seidel import GaussSeidelIteration
from service.algorithms.planning.krylov import run_inexact_policy_iteration
from service.algorithms.planning.local_evaluation import LocalPolicyEvaluator
from service.algorithms.planning.solver import solve_mdp
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.mdp import Outcomes
from tests.support.problems import assert_close

ROW_LENGTHS = [(1, 1), (2, 2), (1, 3), (4, 4), (5, 5), (6, 7), (1, 20), (14, 14)]
"""The shortest and longest row: each unrolled width, padded rows, and variable and long rows."""


def build_random_mdp(row_lengths, *, can_terminate, max_distance=40, n_states=80):
    """Three actions on a ring. If `can_terminate`, some actions and all of state 1 are illegal."""
    rng = np.random.default_rng(row_lengths)
    lengths = rng.integers(*row_lengths, 3 * n_states, endpoint=True)
    rows = np.repeat(np.arange(3 * n_states), lengths)
    next_states = (rows // 3 + rng.integers(-max_distance, max_distance + 1, len(rows))) % n_states
    rewards, termination = rng.normal(size=(n_states, 3)), np.zeros((n_states, 3))
    if can_terminate:
        termination += rng.choice([0, 0.05], termination.shape)
        rewards[::7, 0] = rewards[1] = -np.inf
        next_states[next_states == 1] = 0
    weights = rng.random(len(rows))
    probabilities = weights * ((1 - termination.ravel()) / np.bincount(rows, weights))[rows]
    indptr = np.append(0, lengths.cumsum())
    matrix = sparse.csr_array((probabilities, next_states, indptr), (3 * n_states, n_states))
    return SparseMdp(matrix, rewards, termination)


def compute_policy_values(mdp, policy, gamma):
    rows = np.arange(mdp.n_states) * mdp.n_actions + policy
    rewards = mdp.rewards.ravel()[rows]
    is_legal = np.isfinite(rewards)
    matrix = mdp.transition_matrix[rows].toarray() * is_legal[:, None]
    return np.linalg.solve(np.eye(len(rows)) - gamma * matrix, np.where(is_legal, rewards, 0))


def compute_optimal_values(mdp, gamma):
    values = np.zeros(mdp.n_states)
    for _ in range(30):
        q = mdp.rewards + gamma * (mdp.transition_matrix @ values).reshape(mdp.rewards.shape)
        previous_values, values = values, compute_policy_values(mdp, q.argmax(axis=1), gamma)
        if (values == previous_values).all():
            return values
    pytest.fail("Dense policy iteration did not converge in 30 iterations.")


@pytest.mark.parametrize("can_terminate", [False, True])
@pytest.mark.parametrize("row_lengths", ROW_LENGTHS[1:])
def test_inexact_policy_iteration_meets_its_error_bound(row_lengths, can_terminate):
    mdp = build_random_mdp(row_lengths, can_terminate=can_terminate)
    result = run_inexact_policy_iteration(mdp, 0.95, 1e-9, np.zeros(mdp.n_states), lambda: None)
    assert result.status == "converged"
    errors = np.abs(result.values - compute_optimal_values(mdp, 0.95))
    assert errors[mdp.has_actions].max() <= 1e-9 / 0.05


@pytest.mark.parametrize("max_distance", [2, 40])
@pytest.mark.parametrize("row_lengths", ROW_LENGTHS)
def test_modified_sweeps_meet_their_error_bound(row_lengths, max_distance):
    mdp = build_random_mdp(row_lengths, can_terminate=True, max_distance=max_distance)
    zeros = np.zeros(mdp.n_states)
    iteration = GaussSeidelIteration(mdp, 0.99, 1e-9, zeros, zeros, lambda: None)
    assert iteration.run_modified_sweeps(500)
    expected = compute_optimal_values(mdp, 0.99)
    assert np.abs(iteration.values - expected).max() <= 1e-9 / 0.01
    assert_close(compute_policy_values(mdp, iteration.policy, 0.99), expected, 1e-6)


@pytest.mark.parametrize("row_lengths", ROW_LENGTHS)
def test_evaluation_without_extrapolation_never_exceeds_the_policy_values(row_lengths):
    """Policy iteration relies on this: its improvement sweeps never lower a value."""
    mdp = build_random_mdp(row_lengths, can_terminate=False, max_distance=2)
    policy, states = mdp.rewards.argmax(axis=1), np.arange(mdp.n_states, dtype=np.uint32)
    expected = compute_policy_values(mdp, policy, 0.9)
    evaluator = LocalPolicyEvaluator(
        mdp, 0.9, 1e-13, 0.0, max_iterations=10, includes_predecessors=True, extrapolates=False
    )
    values = np.full(mdp.n_states, mdp.compute_value_lower_bound(0.9))
    for _ in range(30):
        evaluator.update_values(states, policy, values, np.empty(mdp.n_states, bool))
        assert (values <= expected + 1e-12).all()
    assert_close(values, expected, 1e-9)


@pytest.mark.parametrize(("seed", "gamma"), [(1, 0.7), (2, 0.9)])
def test_small_lake_values_have_four_significant_digits(seed, gamma):
    model = planning_problems.build_model(planning_problems.build_lake(0.025, seed))
    mdp = SparseMdp.from_mdp(model)
    # With nonnegative rewards, plain value iteration has a small relative error in every state.
    expected = np.zeros(mdp.n_states)
    for _ in range(700):
        q = mdp.rewards + gamma * (mdp.transition_matrix @ expected).reshape(mdp.rewards.shape)
        expected = q.max(axis=1, initial=0)
    values = np.nan_to_num(solve_mdp(mdp, gamma, 1e-6, start=model.start).values)
    is_resolved = expected >= expected[0]
    assert 0 < expected[0] < 1e-12
    assert np.abs(values[is_resolved] / expected[is_resolved] - 1).max() < 1e-4
    assert values.min() >= 0


def test_start_value_that_is_zero_by_avoiding_a_penalty_is_exactly_zero():
    """Action 0 drifts to a penalty in the last state. Action 1 stays, except in the last 100."""
    n_states = 3000
    state, action, step = np.indices((n_states, 2, 3)).reshape(3, -1)
    is_staying = (action == 1) & (state < n_states - 100)
    next_state = np.where(is_staying, state, np.minimum(state + step, n_states - 1))
    reward, terminated = -1.0 * (state == n_states - 1), step == 0
    outcomes = Outcomes(state, action, np.ones(len(state)), next_state, reward, terminated)
    model = planning_problems.build_model(outcomes)
    values = solve_mdp(SparseMdp.from_mdp(model), 0.999, 1e-6, start=model.start).values
    assert not values[:-100].any()
    assert values[-1] == pytest.approx(-1 / (1 - 0.999 * 2 / 3), abs=1e-6)


@pytest.mark.parametrize("row_lengths", ROW_LENGTHS)
def test_backward_induction_is_the_same_in_one_thread_and_in_two(row_lengths, monkeypatch):
    mdp = build_random_mdp(row_lengths, can_terminate=True, n_states=81)
    values = np.linspace(-1, 1, mdp.n_states)
    serial = finite_horizon.run_backward_induction(mdp, 6, 0.9, values)
    monkeypatch.setattr(finite_horizon, "MIN_PARALLEL_ENTRIES", 0)
    parallel = finite_horizon.run_backward_induction(mdp, 6, 0.9, values)
    for serial_table, parallel_table in zip(serial, parallel, strict=True):
        np.testing.assert_array_equal(serial_table, parallel_table)
    for time in reversed(range(6)):
        q = mdp.rewards + 0.9 * (mdp.transition_matrix @ values).reshape(mdp.rewards.shape)
        values = np.where(np.isinf(q).all(axis=1), np.nan, q.max(axis=1))
        assert_close(parallel.q[time], np.where(np.isinf(q), np.nan, q), 1e-12)
        assert_close(parallel.values[time], values, 1e-12)
        assert_close(parallel.policy[time], np.where(np.isnan(values), np.nan, q.argmax(axis=1)))
