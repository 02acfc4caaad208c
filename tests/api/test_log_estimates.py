"""The conservative estimator, `result.estimate`, truncated episodes and unions of logs."""

import json

import numpy as np
import pytest

from tests.support.logs import build_episode, build_log_spec
from tests.support.problems import (
    LEARNERS,
    OPTIMIZERS,
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_by_state,
    get_job_error,
    get_policy_actions,
    get_validation_error,
    get_warnings,
)

EMAIL, DISCOUNT = ("active", "email", 10), ("active", "discount", 5)
LUCKY_DISCOUNT_LOG = [build_episode(EMAIL, EMAIL)] * 20 + [build_episode(DISCOUNT, EMAIL)]


def upload_log(api, episodes):
    response = api.post("/v1/datasets", content="\n".join(map(json.dumps, episodes)))
    assert response.status_code == 201, response.text
    return response.json()["id"]


def sample_bandit_log(means, episode_count, seed, scale=1):
    """One-step episodes of uniformly random actions, whose rewards have standard deviation 1."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(len(means), size=episode_count).tolist()
    return [build_episode(("s", action, scale * rng.normal(means[action]))) for action in actions]


def assert_covers(interval, value):
    assert interval["low"] <= value <= interval["high"]


@pytest.mark.parametrize("algorithm", OPTIMIZERS + LEARNERS)
def test_action_logged_once_does_not_win_by_luck(api, algorithm):
    job = api.run(build_log_spec(LUCKY_DISCOUNT_LOG, algorithm))
    assert get_policy_actions(api, job) == {"active": "email"}
    assert np.nanmax(get_array(api, job, "q")) == pytest.approx(20, abs=2)
    assert api.get_grid(job, "action_counts") == [[41, 1]]
    assert "exact" not in job["result"]
    assert_covers(job["result"]["estimate"]["policy_value"], 19.9)
    assert "no improvement" in job["result"]["estimate"]["note"]


def test_maximum_likelihood_solves_the_empirical_model_but_does_not_claim_its_value(api):
    spec = build_log_spec(LUCKY_DISCOUNT_LOG, "value_iteration", estimator="maximum_likelihood")
    job = api.run(spec)
    assert get_policy_actions(api, job) == {"active": "discount"}
    assert job["result"]["exact"]["policy_value"] == pytest.approx(5 / (1 - 0.99))
    assert job["result"]["estimate"]["improvement"]["low"] <= 0


def test_estimator_is_rejected_on_an_environment(api):
    spec = build_spec("Maze-v0", estimator="conservative")
    assert get_validation_error(api, spec)[0] == "/hyperparameters/estimator"


def test_clear_improvement_has_intervals_around_the_true_values(api):
    job = api.run(build_log_spec(sample_bandit_log([0, 1, 0.2], 600, seed=1), "value_iteration"))
    estimate = job["result"]["estimate"]
    assert get_policy_actions(api, job) == {"s": 1}
    for name, value in {"policy_value": 1, "behavior_value": 0.4, "improvement": 0.6}.items():
        assert_covers(estimate[name], value)
        assert estimate[name]["high"] - estimate[name]["low"] < 0.5
    assert estimate["support"] == 1
    assert "note" not in estimate


def test_results_scale_with_the_rewards(api):
    small, large = (
        api.run(build_log_spec(sample_bandit_log([0, 0.3, 0.2], 40, 2, scale), "value_iteration"))
        for scale in (1, 1e6)
    )
    assert_close(get_array(api, large, "q") / 1e6, get_array(api, small, "q"))
    assert [*large["result"]["estimate"]["policy_value"].values()] == pytest.approx(
        [1e6 * value for value in small["result"]["estimate"]["policy_value"].values()]
    )


def test_evaluating_a_policy_on_its_training_log_allows_for_selection(api):
    log = {"dataset": upload_log(api, sample_bandit_log([0] * 60, 300, seed=3))}
    trained = api.run(build_log_spec(log, "value_iteration", estimator="maximum_likelihood"))
    assert trained["result"]["exact"]["policy_value"] > 0.9
    job = api.run(build_log_spec(log, "policy_evaluation") | {"policy": {"job": trained["id"]}})
    assert_covers(job["result"]["estimate"]["policy_value"], 0)


@pytest.mark.parametrize("other_action", ["stay", "call"], ids=["on_the_axis", "not_on_the_axis"])
def test_unlogged_action_lowers_support_and_gives_no_value(api, other_action):
    source_log = [build_episode(("a", "stay", 0)), build_episode(("a", "call", 9))] * 5
    source = api.run(build_log_spec(source_log, "value_iteration"))
    log = [build_episode(("a", "stay", 1), ("b", other_action, 1))] * 20
    job = api.run(build_log_spec(log, "policy_evaluation") | {"policy": {"job": source["id"]}})
    estimate = job["result"]["estimate"]
    assert estimate["support"] == pytest.approx(0.99 / 1.99)
    assert (estimate["policy_value"], estimate["improvement"]) == (None, None)
    assert "cannot be estimated" in estimate["note"]
    assert '"a"' in get_warnings(job)["unlogged_actions"]


def test_table_policy_may_take_an_unlogged_action(api):
    log = [build_episode(("a", "x", 1), ("b", "y", 2))] * 20
    spec = build_log_spec(log, "policy_evaluation", gamma=1)
    job = api.run(spec | {"policy": {"table": [[1, 0], [0.02, 0.98]]}})
    estimate = job["result"]["estimate"]
    assert estimate["support"] == pytest.approx(0.99)
    assert estimate["policy_value"]["low"] < 3 < estimate["policy_value"]["high"]


def test_propensities_remove_the_bias_of_a_logger_with_unlogged_context(api):
    # Offers add 1, but mostly go to the customers who pay 0 and not 10: a true value of 6.
    rng = np.random.default_rng(4)
    is_loyal = rng.random(4000) < 0.5
    offer_probabilities = np.where(is_loyal, 0.2, 0.8)
    offers = rng.random(4000) < offer_probabilities
    propensities = np.where(offers, offer_probabilities, 1 - offer_probabilities)
    rows = zip(offers.astype(int), 10 * is_loyal + offers, propensities, strict=True)
    text = "episode,state,action,reward,propensity\n" + "\n".join(
        f"{index},s,{offer},{reward},{propensity:.1f}"
        for index, (offer, reward, propensity) in enumerate(rows)
    )
    log = {"dataset": api.post("/v1/datasets", content=text).json()["id"]}
    job = api.run(build_log_spec(log, "policy_evaluation") | {"policy": {"table": [1]}})
    assert job["result"]["estimate"]["policy_value"]["mean"] == pytest.approx(6, abs=0.5)


def test_small_log_has_no_intervals(api):
    estimate = api.run(build_log_spec([build_episode(EMAIL)], "value_iteration"))["result"][
        "estimate"
    ]
    assert estimate["policy_value"] is None
    assert "too small" in estimate["note"]


@pytest.mark.parametrize("has_final_state", [True, False])
@pytest.mark.parametrize("algorithm", ["mc_prediction", "td_prediction", "value_iteration"])
def test_truncated_episodes_are_used_without_bias(api, algorithm, has_final_state):
    # Exactly 10% of the steps terminate, so the value is 10.
    step = "s", "wait", 1
    truncated = build_episode(step, step, step, truncated_at="s")
    if not has_final_state:
        del truncated["final_state"]
    log = [truncated] * 729
    for length, episode_count in enumerate((100, 90, 81), start=1):
        log += [build_episode(*[step] * length)] * episode_count
    job = api.run(build_log_spec(log, algorithm, gamma=1))
    assert_close(get_array(api, job), [10])
    assert get_warnings(job) == {}


@pytest.mark.parametrize("algorithm", ["td_prediction", "value_iteration", "q_learning"])
def test_union_and_start_from_use_each_log_once(api, algorithm):
    logs = [sample_bandit_log([0, 1], 15, seed) for seed in range(3)]
    first, second, third = (upload_log(api, log) for log in logs)
    expected = api.run(build_log_spec([*logs[0], *logs[1], *logs[2]], algorithm))
    union = api.run(build_log_spec({"datasets": [first, second, first, third]}, algorithm))
    assert api.get_grids(union) == api.get_grids(expected)

    job = {"id": None}
    for log in (logs[0], {"datasets": [second, first]}, {"dataset": third}):
        job = api.run(build_log_spec(log, algorithm) | {"start_from": job["id"]})
    assert job["spec"]["trajectories"] == {"datasets": [first, second, third]}
    assert_close(
        get_array(api, job), get_array(api, expected), 0.1 * (algorithm in LEARNERS) + 1e-6
    )


@pytest.mark.parametrize(
    ("dataset_ids", "pointer"), [([], ""), ("x", ""), ([7], ""), (["missing"], "/0")], ids=str
)
def test_invalid_union_is_rejected(api, dataset_ids, pointer):
    spec = build_log_spec({"datasets": dataset_ids}, "value_iteration")
    assert get_validation_error(api, spec)[0] == f"/trajectories/datasets{pointer}"


def test_union_of_logs_with_and_without_actions_is_rejected(api):
    dataset_ids = [
        upload_log(api, log) for log in ([[{"state": 1, "reward": 1}]], LUCKY_DISCOUNT_LOG)
    ]
    spec = build_log_spec({"datasets": dataset_ids}, "mc_prediction")
    assert "Cannot combine" in get_validation_error(api, spec)[1]


TWO_STEP_MDP = build_mdp(
    [
        build_transition(state, action, state + 1, reward=action * 10**state)
        for state in (0, 1)
        for action in (0, 1)
    ],
    start=0,
)


@pytest.mark.parametrize("method", ["weighted", "ordinary"])
def test_off_policy_monte_carlo_estimates_the_target_policy(api, method):
    spec = build_spec(TWO_STEP_MDP, "mc_prediction", gamma=1, episodes=20_000)
    spec["hyperparameters"]["importance_sampling"] = method
    spec |= {"policy": {"table": [[0.1, 0.9], [0.2, 0.8], None]}, "behavior_policy": "random"}
    job = api.run(spec)
    values, errors = (get_by_state(api, job, name) for name in ("values", "stderr"))
    for state, expected in enumerate((8.9, 8)):
        assert abs(values[state] - expected) < 4 * errors[state] < 0.5
    assert job["result"]["mean_reward_last_100"] < 7.5
    assert api.get_grids(api.run(job["spec"])) == api.get_grids(job)


def test_behavior_policy_must_cover_the_target_policy(api):
    spec = build_spec(TWO_STEP_MDP, "mc_prediction") | {"behavior_policy": {"table": [0, 0, None]}}
    assert get_job_error(api, spec)["code"] == "no_coverage"
    assert get_validation_error(api, spec | {"algorithm": "sarsa"})[0] == "/behavior_policy"
