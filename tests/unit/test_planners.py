"""The solvers on plain arrays: literal models, brute force, and a linear program."""

from random import Random
from statistics import mean

import numpy as np
import pytest
from scipy import optimize, sparse

from benchmarks import planning_problems
from service.algorithms.planning.average_reward import (
    compute_relative_q,
    evaluate_average_reward,
    solve_average_reward,
)
from service.algorithms.planning.csr import CsrMatrix, merge_duplicate_rows
from service.algorithms.planning.finite_horizon import run_backward_induction
from service.algorithms.planning.graph import label_recurrent_classes
from service.algorithms.planning.krylov import run_inexact_policy_iteration
from service.algorithms.planning.policies import build_uniform_policy
from service.algorithms.planning.solver import evaluate_policy, solve_mdp
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.mdp import Mdp, Outcomes
from tests.support import brute_force
from tests.support.problems import OPTIMIZERS, assert_close


def build_sparse_mdp(probabilities, rewards):
    """`probabilities` is indexed by state, action and next state. Any remainder terminates."""
    probabilities = np.array(probabilities, float)
    matrix = sparse.csr_array(probabilities.reshape(-1, len(probabilities)))
    return SparseMdp(matrix, np.array(rewards, float), 1 - probabilities.sum(axis=2))


def convert_transitions(transitions):
    outcomes = Outcomes(
        *(
            np.array([row[key] for row in transitions], dtype)
            for key, dtype in (
                ("state", int),
                ("action", int),
                ("probability", float),
                ("next_state", int),
                ("reward", float),
                ("terminal", bool),
            )
        )
    )
    return SparseMdp.from_mdp(Mdp.from_outcomes(outcomes, 3, np.ones(outcomes.state.max() + 2)))


def build_family_mdp(family, scale):
    outcomes = planning_problems.FAMILIES[family][0](scale)
    return SparseMdp.from_mdp(planning_problems.build_model(outcomes))


# In state 0, action 0 stays with reward 1, and action 1 moves to state 1, which stays with 2.
STAY_OR_MOVE = build_sparse_mdp([[[1, 0], [0, 1]], [[0, 1], [0, 0]]], [[1, 0], [2, -np.inf]])


@pytest.mark.parametrize("method", OPTIMIZERS)
@pytest.mark.parametrize(("gamma", "values", "action"), [(0.2, [1.25, 2.5], 0), (0.9, [18, 20], 1)])
def test_discounted_optimum(method, gamma, values, action):
    solution = solve_mdp(STAY_OR_MOVE, gamma, 1e-9, method=method)
    assert_close(solution.values, values, 1e-9)
    assert solution.policy.tolist() == [action, 0]


def test_stochastic_policy_values():
    solution = evaluate_policy(STAY_OR_MOVE, np.array([[0.5, 0.5], [1, 0]]), 0.5, 1e-9)
    assert_close(solution.values, [2, 4], 1e-9)


def test_backward_induction_tables():
    solution = run_backward_induction(STAY_OR_MOVE, 3, 1.0, np.zeros(2))
    assert solution.values.tolist() == [[4, 6], [2, 4], [1, 2]]
    assert solution.policy[:, 0].tolist() == [1, 0, 0]
    assert_close(solution.q[0], [[3, 4], [6, None]])


def test_relative_q_is_undefined_for_an_action_that_loses_gain():
    mdp = build_sparse_mdp([[[1, 0], [0, 1]], [[0, 1], [0, 0]]], [[3, 100], [2, -np.inf]])
    solution = solve_average_reward(mdp)
    assert_close(solution.gain, [3, 2])
    assert_close(compute_relative_q(mdp, solution), [[0, None], [0, None]])


def test_gain_outweighs_any_finite_reward():
    """The discounted initial policy takes the reward of 1e6, so it has to be improved."""
    mdp = build_sparse_mdp([[[1, 0], [0, 1]], [[0, 1], [0, 0]]], [[3, 1e6], [2, -np.inf]])
    assert solve_average_reward(mdp).policy.tolist() == [0, 0]


def test_bias_breaks_ties_in_gain():
    """Every policy has gain 0. Discounting favors staying in state 0, whose bias is lower."""
    probabilities = np.zeros((3, 2, 3))
    probabilities[0, 0, 0] = probabilities[0, 1, 1] = probabilities[1, 0, 2] = 1
    probabilities[2, 0, 2] = 1
    mdp = build_sparse_mdp(probabilities, [[0, -1], [1.0001, -np.inf], [0, -np.inf]])
    assert_close(solve_average_reward(mdp).bias, [0.0001, 1.0001, 0], 1e-12)


def test_recurrent_classes():
    rows = [[0, 1, 0, 0], [1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 0, 0.5]]
    chain = build_sparse_mdp(np.array(rows)[:, None], np.zeros((4, 1)))
    assert label_recurrent_classes(chain).tolist() == [0, 0, -1, -1]


def test_only_identical_rows_are_merged():
    # The third row differs from the first only in entries that the hash does not read.
    rows = [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [1, 4, 3, 2, 5], [0] * 5, [1, 4, 3, 2, 5]]
    matrix, row_indices = merge_duplicate_rows(
        CsrMatrix.from_scipy(sparse.csr_array(rows, dtype=float))
    )
    assert row_indices.tolist() == [0, 0, 1, 2, 1]
    assert matrix.data.tolist() == rows[0] + rows[2]


@pytest.mark.parametrize("seed", range(20))
def test_finite_horizon_matches_tree_search(seed):
    rng = Random(seed)
    transitions = brute_force.generate_transitions(rng, [-3.0, -1.0, 0.0, 2.0])
    mdp, gamma = convert_transitions(transitions), rng.choice([0.5, 1.0])
    terminal_values = np.array([rng.uniform(-5, 5) for _ in range(mdp.n_states)])
    for combine, policy in ((max, None), (mean, build_uniform_policy(mdp.action_mask))):
        solution = run_backward_induction(mdp, 3, gamma, terminal_values, policy)
        expected = [
            brute_force.compute_horizon_value(
                transitions, state, 3, gamma, terminal_values, combine
            )
            for state in range(mdp.n_states - 1)
        ]
        assert_close(solution.values[0], [*expected, None], 1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_average_reward_matches_brute_force(seed):
    """Half of the models are deterministic, so many policies are periodic or multichain."""
    transitions = brute_force.generate_transitions(
        Random(seed), [-1, 0, 0, 1, 2], terminal_rate=0.1 * (seed % 3 == 0)
    )
    if seed % 2:
        rows_by_pair = {(row["state"], row["action"]): row for row in transitions}
        transitions = [row | {"probability": 1} for row in rows_by_pair.values()]
    mdp, gamma = convert_transitions(transitions), brute_force.NEARLY_ONE
    optimum = solve_average_reward(mdp, method=OPTIMIZERS[seed % 2])
    policy = dict(enumerate(optimum.policy[:-1].tolist()))
    for solution, values in (
        (optimum, brute_force.compute_optimal_values(transitions, gamma)),
        (optimum, brute_force.compute_policy_values(transitions, policy, gamma)),
        (
            evaluate_average_reward(mdp, build_uniform_policy(mdp.action_mask)),
            brute_force.compute_random_policy_values(transitions, gamma),
        ),
    ):
        expected = [brute_force.split_gain_and_bias(value) for value in values.values()]
        assert_close(np.column_stack((solution.gain, solution.bias))[:-1], expected, 1e-9)


@pytest.mark.parametrize(
    ("family", "scale"), [("garnet", 0.004), ("inventory", 0.005), ("two queues", 0.003)]
)
def test_gain_matches_linear_program(family, scale):
    mdp = build_family_mdp(family, scale)
    rows = np.flatnonzero(mdp.action_mask)
    outflow = sparse.eye_array(mdp.n_states, format="csr")[rows // mdp.n_actions]
    constraints = sparse.vstack(
        ((outflow - mdp.transition_matrix[rows]).T, np.ones((1, len(rows))))
    )
    program = optimize.linprog(
        -mdp.rewards.ravel()[rows], A_eq=constraints, b_eq=np.append(np.zeros(mdp.n_states), 1)
    )
    assert solve_average_reward(mdp).gain == pytest.approx(-program.fun, rel=1e-5)


@pytest.mark.parametrize(
    ("family", "scale", "status"),
    [
        ("garnet", 0.01, "converged"),
        ("inventory", 0.02, "converged"),
        ("two queues", 0.03, "stalled"),
        ("lake", 0.03, "localized"),
    ],
)
def test_each_large_model_solver_meets_the_tolerance(family, scale, status):
    mdp, gamma = build_family_mdp(family, scale), planning_problems.FAMILIES[family][1]
    initial_values = np.zeros(mdp.n_states)
    assert run_inexact_policy_iteration(mdp, gamma, 1e-8, initial_values, lambda: None)[0] == status
    for tolerance in (1e-1, 1e-6):
        solution = solve_mdp(mdp, gamma, tolerance)
        backup = np.fmax.reduce(mdp.compute_q(solution.values, gamma), axis=1)
        assert np.nanmax(np.abs(backup - solution.values)) <= 1.2 * tolerance * (1 - gamma)


@pytest.mark.parametrize("gamma", [0.5, 1])
def test_start_value_below_the_tolerance_selects_the_better_action(gamma):
    """Each of 30 steps survives with probability 0.1 under action 0, and 0.2 under action 1."""
    probabilities, rewards = np.zeros((31, 2, 31)), np.zeros((31, 2))
    probabilities[np.arange(30), :, np.arange(1, 31)], rewards[30] = [0.1, 0.2], 1
    solution = solve_mdp(build_sparse_mdp(probabilities, rewards), gamma, 1e-6, start=np.eye(31)[0])
    assert solution.values[0] == pytest.approx((0.2 * gamma) ** 30, rel=1e-6, abs=0)
    assert solution.policy[:30].tolist() == [1] * 30


def test_warm_start_from_the_optimal_values_returns_the_optimal_policy():
    # In state 0, action 0 has the higher reward and terminates; action 1 leads to a reward of 10.
    mdp = build_sparse_mdp([[[0, 0], [0, 1]], [[0, 0], [0, 0]]], [[1, 0], [10, 0]])
    solution = solve_mdp(mdp, 0.5, 1e-9, initial_values=np.array([5.0, 10.0]))
    assert (solution.values.tolist(), solution.policy.tolist()) == ([5, 10], [1, 0])
