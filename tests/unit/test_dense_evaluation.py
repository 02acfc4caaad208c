"""Dense policy evaluation, against closed forms and the sparse solver."""

import numpy as np
import pytest

from service.algorithms.planning.dense_evaluation import evaluate_densely
from service.algorithms.planning.policies import build_uniform_policy
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from tests.support.in_process import resolve_spec


def build_mdp(environment):
    spec = resolve_spec({"environment": environment, "algorithm": "value_iteration"})
    return get_sparse_mdp(spec.source.build().model)


def test_values_satisfy_the_bellman_equation():
    mdp = build_mdp("FrozenLake8x8-v1")
    policy = build_uniform_policy(mdp.action_mask)
    values = np.nan_to_num(evaluate_densely(mdp, policy, 0.99))
    q = np.where(mdp.action_mask, mdp.compute_q(values, 0.99), 0)
    assert values.max() > 0
    assert values == pytest.approx((policy * q).sum(axis=1), rel=1e-12, abs=0)


def test_tiny_values_keep_their_relative_accuracy():
    transitions = [
        {"state": state, "action": 0, "next_state": state + 1, "reward": int(state == 98)}
        for state in range(100)
    ]
    mdp = build_mdp({"id": "MDP", "transitions": transitions, "start": 0})
    values = evaluate_densely(mdp, build_uniform_policy(mdp.action_mask), 0.1)
    expected = [*0.1 ** np.arange(98, -1, -1), 0, np.nan]
    assert values == pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True)
    assert evaluate_densely(mdp, build_uniform_policy(mdp.action_mask), 1.0) is None


def build_random_mdp(n_states, successor_count, seed):
    rng = np.random.default_rng(seed)
    transitions = np.zeros((2, n_states, n_states))
    for row in transitions.reshape(-1, n_states):
        successors = rng.choice(n_states, successor_count, replace=False)
        row[successors] = rng.dirichlet(np.ones(successor_count))
    rewards = rng.normal(size=(n_states, 2))
    environment = {"id": "MDP", "P": transitions.tolist(), "R": rewards.tolist()}
    return build_mdp(environment), transitions, rewards


@pytest.mark.parametrize(("n_states", "successor_count"), [(5, 5), (60, 1), (60, 3), (150, 40)])
def test_values_match_a_numpy_solve(n_states, successor_count):
    mdp, transitions, rewards = build_random_mdp(n_states, successor_count, seed=n_states)
    policy = np.random.default_rng(0).dirichlet(np.ones(2), n_states)
    policy[::2] = policy[::2].round()
    matrix = np.eye(n_states) - 0.97 * np.einsum("sa,ast->st", policy, transitions)
    expected = np.linalg.solve(matrix, (policy * rewards).sum(axis=1))
    assert evaluate_densely(mdp, policy, 0.97) == pytest.approx(expected, abs=1e-11)


def test_model_with_much_fill_in_is_left_to_the_sparse_solver():
    mdp, _, _ = build_random_mdp(300, 20, seed=0)
    assert evaluate_densely(mdp, build_uniform_policy(mdp.action_mask), 0.9) is None
