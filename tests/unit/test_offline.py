"""The estimators for logs, on small literal episodes and on sampled logs of a known MDP."""

import numpy as np
import pytest
from scipy import sparse

from service.algorithms.offline import conservative_model
from service.algorithms.offline.completion import plan_completion
from service.algorithms.offline.empirical_model import build_mdp
from service.algorithms.offline.fixed_point import solve_fixed_point
from service.algorithms.offline.outcome_counts import IndexedLog
from service.algorithms.offline.pair_model import PairModel
from service.algorithms.offline.policy_fit import (
    add_shrinkage,
    fit_behavior_policy,
    optimize_policy,
)
from service.algorithms.offline.truncation import select_usable_outcomes
from service.algorithms.offline.value_intervals import estimate_value_intervals
from service.algorithms.planning.solver import solve_mdp
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.core.episodes import Episodes


def build_log(episodes, n_states, n_actions, final_states=None):
    """Index lists of (state, action, reward). A final state marks its episode as truncated."""
    states, actions, rewards = map(np.array, zip(*(s for e in episodes for s in e), strict=True))
    final_states = final_states or [None] * len(episodes)
    columns = Episodes(
        np.array([len(episode) for episode in episodes]),
        np.array([state is not None for state in final_states]),
        np.array([-1 if state is None else state for state in final_states]),
        np.full(len(episodes), -1),
        states,
        actions,
        rewards.astype(float),
    )
    return IndexedLog.from_episodes(columns, n_states, n_actions)


def fit_conservative_policy(behavior_fit):
    return optimize_policy(add_shrinkage(behavior_fit), lambda: None)


def fit_log(log, gamma):
    usable = select_usable_outcomes(log.count_outcomes(), log.n_states, undiscounted=gamma == 1)
    model = PairModel.from_counts(usable.counts, log.n_states, log.n_actions)
    return fit_conservative_policy(fit_behavior_policy(model, gamma))


def sample_noisy_log(rng, mean_rewards, episode_count):
    """Uniform actions and successors, with 30% termination per step and unit reward noise."""
    n_states, n_actions = mean_rewards.shape
    episodes = []
    for length in rng.geometric(0.3, episode_count):
        states, actions = rng.integers([[n_states], [n_actions]], size=(2, length))
        episodes.append(
            [*zip(states, actions, rng.normal(mean_rewards[states, actions]), strict=True)]
        )
    return build_log(episodes, n_states, n_actions)


def test_counts_of_a_subset_match_direct_sums():
    log = build_log([[(0, 0, reward)] for reward in (1e9 + 1, 1e9 + 3, 1e9 + 8)], 1, 1)
    outcomes, scatter = log.count_outcomes(np.array([True, True, False]))
    assert (outcomes.probability, outcomes.reward, scatter) == ([2], [1e9 + 2], [2])


def test_imputing_a_successor_preserves_the_mean_and_the_scatter_of_rewards():
    log = build_log(
        [[(0, 0, 1), (1, 0, 0)], [(0, 0, 3), (1, 0, 0)], [(0, 0, 8)]], 2, 1, [None, None, -1]
    )
    outcomes, scatter = select_usable_outcomes(log.count_outcomes(), 2, undiscounted=True).counts
    assert (outcomes.probability[0], outcomes.reward[0]) == (3, 4)
    assert scatter[0] == pytest.approx(3**2 + 1**2 + 4**2)


def test_deterministic_log_is_not_shrunk():
    repeated = [[(state, 0, 1)] for state in range(10)] * 2
    fit = fit_log(build_log([*repeated, [(0, 1, 5)]], 10, 2), gamma=1)
    assert fit.values.tolist() == [5] + [1] * 9


def test_single_step_does_not_beat_a_frequent_deterministic_action():
    fit = fit_log(build_log([[(0, 0, 1)]] * 1000 + [[(0, 1, 10)]], 1, 2), gamma=1)
    assert fit.policy.tolist() == [1, 0]


def test_policy_tends_to_the_optimum():
    rng = np.random.default_rng(0)
    mean_rewards = rng.permuted(np.tile([0.0, 0.5, 1.0], (5, 1)), axis=1)
    fit = fit_log(sample_noisy_log(rng, mean_rewards, 2000), gamma=1)
    assert fit.policy.reshape(5, 3).tolist() == (mean_rewards == 1).tolist()
    assert fit.values == pytest.approx(1 / 0.3, abs=0.3)


@pytest.mark.parametrize("max_mixed_outcomes", [0, 10**6])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_solving_the_conservative_mdp_gives_the_fitted_policy(
    monkeypatch, gamma, max_mixed_outcomes
):
    monkeypatch.setattr(conservative_model, "MAX_MIXED_OUTCOMES", max_mixed_outcomes)
    rng = np.random.default_rng(1)
    log = sample_noisy_log(rng, rng.normal(size=(6, 4)), 25)
    fit = fit_log(log, gamma)
    mdp = build_mdp(conservative_model.build_outcomes(fit, is_optimized=True), log)
    solution = solve_mdp(get_sparse_mdp(mdp), gamma, 1e-9)
    assert solution.policy.tolist() == fit.model.actions[fit.policy == 1].tolist()
    assert solution.values == pytest.approx(fit.values, abs=1e-6)


def test_intervals_cover_the_true_value_when_no_action_is_better():
    rng = np.random.default_rng(2)
    covered_counts = np.zeros(3)
    for _ in range(20):
        log = sample_noisy_log(rng, np.zeros((4, 4)), 40)
        intervals = estimate_value_intervals(log, fit_log(log, 1), fit_conservative_policy)
        covered_counts += [abs(interval.mean) <= interval.margin for interval in intervals]
    assert (covered_counts >= 18).all()


@pytest.mark.parametrize(("gamma", "expected"), [(1, [1, 2]), (0.5, [1, 2, 3])])
def test_completion_needs_a_final_state_with_a_value(gamma, expected):
    episodes = [[(state, 0, 1)] for state in range(5)]
    log = build_log(episodes, 6, 1, [None, 0, 1, 3, 5])
    completion = plan_completion(log.episodes, 1, gamma, np.zeros(6, bool), first_visit_only=False)
    assert completion.episode_indices.tolist() == expected


def test_fixed_point_of_a_long_chain():
    matrix = sparse.eye_array(5000, k=1, format="csr")
    assert solve_fixed_point(matrix, np.ones(5000)) == pytest.approx(np.arange(5000, 0, -1))
