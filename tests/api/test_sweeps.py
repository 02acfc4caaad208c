"""Sweeps: their variants, ranking, intervals and curves."""

import numpy as np
import pytest
from scipy import stats

from tests.support.service import load_example

BASE = {
    "environment": "FrozenLake-v1",
    "algorithm": "q_learning",
    "hyperparameters": {"episodes": 20},
}


def compute_interval(samples):
    if np.ptp(samples) == 0:
        return dict.fromkeys(("mean", "low", "high"), samples[0])
    low, high = stats.t.interval(0.95, len(samples) - 1, np.mean(samples), stats.sem(samples))
    return {"mean": np.mean(samples), "low": low, "high": high}


def test_on_the_cliff_sarsa_has_more_reward_and_q_learning_a_smaller_gap(each_database_api):
    sweep = each_database_api.run(load_example("cliff-sweep"), "sweeps")
    q_learning, sarsa = sweep["variants"]
    assert [q_learning["settings"], sarsa["settings"]] == [
        {"algorithm": "q_learning"},
        {"algorithm": "sarsa"},
    ]
    assert sarsa["mean_reward_last_100"]["low"] > q_learning["mean_reward_last_100"]["high"]
    assert sarsa["gap"]["low"] > q_learning["gap"]["high"]
    for variant in sweep["variants"]:
        members = [each_database_api.get_json(f"/v1/jobs/{job}") for job in variant["jobs"]]
        assert [job["spec"]["seed"] for job in members] == sweep["seeds"]
        rewards = [job["result"]["mean_reward_last_100"] for job in members]
        assert variant["mean_reward_last_100"] == pytest.approx(compute_interval(rewards))
        assert variant["gap"] == pytest.approx(
            compute_interval([job["result"]["exact"]["gap"] for job in members])
        )


def test_unbounded_seeds_are_counted_and_left_out_of_the_gap(api):
    textbook = load_example("cliff-sweep")
    textbook["base"]["hyperparameters"] |= {"alpha": 0.5, "episodes": 500}
    q_learning, sarsa = api.run(textbook, "sweeps")["variants"]
    assert sarsa["mean_reward_last_100"]["low"] > q_learning["mean_reward_last_100"]["high"]
    assert q_learning["gap"]["high"] == 0
    gaps = [api.get_json(f"/v1/jobs/{job}")["result"]["exact"]["gap"] for job in sarsa["jobs"]]
    assert sarsa["unbounded"] == gaps.count(None) > 0
    assert sarsa["gap"] == pytest.approx(compute_interval([gap for gap in gaps if gap is not None]))


def test_sweep_over_gamma_is_ranked_by_reward(api):
    base = BASE | {"hyperparameters": {"steps": 500_000}}
    vary = {"hyperparameters.gamma": [0, 0.99]}
    sweep = api.run({"base": base, "vary": vary, "seeds": 3}, "sweeps")
    assert sweep["rank_by"] == "reward"
    assert sweep["variants"][0]["settings"] == {"hyperparameters.gamma": 0.99}


def test_planners_with_different_objectives_are_not_ranked(api):
    request = {"base": {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}, "seeds": 1}
    request["vary"] = {"hyperparameters.gamma": [0.5, 0.99]}
    assert api.run(request, "sweeps")["rank_by"] is None
    response = api.post("/v1/sweeps", json=request | {"rank_by": "reward"})
    assert response.json()["errors"][0]["pointer"] == "/rank_by"


def test_prediction_is_ranked_by_rms_error_with_paired_differences(api):
    base = {"environment": "Maze-v0", "algorithm": "td_prediction"}
    vary = {"hyperparameters.alpha": [0.0001, 0.1], "hyperparameters.episodes": [200]}
    sweep = api.run({"base": base, "vary": vary, "seeds": 4}, "sweeps")
    best, other = sweep["variants"]
    assert (sweep["rank_by"], best["settings"]["hyperparameters.alpha"]) == ("rms_error", 0.1)
    best_errors, other_errors = (
        np.array([api.get_json(f"/v1/jobs/{job}")["result"]["exact"]["rms_error"] for job in jobs])
        for jobs in (best["jobs"], other["jobs"])
    )
    assert other["difference"] == pytest.approx(compute_interval(other_errors - best_errors))
    api.delete(f"/v1/jobs/{best['jobs'][0]}")
    _, other = api.get_json(f"/v1/sweeps/{sweep['id']}")["variants"]
    assert other["difference"] == pytest.approx(compute_interval((other_errors - best_errors)[1:]))


def test_lowest_total_ranks_first_on_costs(api):
    row = {"state": 0, "action": 0, "next_state": 1}
    vary = {"environment": [{"id": "MDP", "transitions": [row | {"cost": c}]} for c in (5, 2)]}
    sweep = api.run({"base": BASE, "vary": vary, "seeds": 1}, "sweeps")
    assert [variant["mean_reward_last_100"]["mean"] for variant in sweep["variants"]] == [2, 5]


def test_planners_drop_the_step_limit_and_snapshots_of_the_learners(api):
    base = BASE | {"environment": {"id": "FrozenLake-v1", "max_episode_steps": 12}, "snapshots": 2}
    vary = {"algorithm": ["sarsa", "value_iteration"]}
    sweep = api.run({"base": base, "vary": vary, "seeds": 1}, "sweeps")
    assert [variant["succeeded"] for variant in sweep["variants"]] == [1, 1]


@pytest.mark.parametrize(
    "budget", [{"episodes": 500}, {"episodes": 17_000}, {"steps": 20_000, "epsilon": 0.1}]
)
def test_mean_curves_are_the_means_of_the_members_curves(api, budget):
    base = BASE | {"environment": "CliffWalking-v1", "hyperparameters": budget}
    sweep = api.run({"base": base, "seeds": [4, 8, 15]}, "sweeps")
    [curve] = api.get_json(f"/v1/sweeps/{sweep['id']}/curve", window=50)["variants"]
    pages = [
        api.get_json(f"/v1/jobs/{job}/episodes", limit=100_000)
        for job in sweep["variants"][0]["jobs"]
    ]
    totals = [np.array([episode["total_reward"] for episode in page["items"]]) for page in pages]
    assert len(curve["episodes"]) > 50
    for index, last in enumerate(curve["episodes"]):
        expected = compute_interval(
            [job_totals[last + 1 - curve["window"] : last + 1].mean() for job_totals in totals]
        )
        assert [curve[key][index] for key in ("mean_reward", "low", "high")] == pytest.approx(
            list(expected.values())
        )
    assert "<svg" in api.get(f"/v1/sweeps/{sweep['id']}/curve.svg").text


def test_each_variant_drops_the_hyperparameters_that_it_does_not_use(api):
    vary = {"algorithm": ["sarsa", "n_step_sarsa", "value_iteration"], "hyperparameters.n": [2, 5]}
    sweep = api.run({"base": BASE, "vary": vary, "seeds": 1}, "sweeps")
    assert sweep["variants"][0]["settings"] == {"algorithm": "value_iteration"}
    assert sorted(tuple(variant["settings"].values()) for variant in sweep["variants"]) == [
        ("n_step_sarsa", 2),
        ("n_step_sarsa", 5),
        ("sarsa",),
        ("value_iteration",),
    ]
    assert sweep["variants"][0]["gap"] == {"mean": 0, "low": None, "high": None}
    assert api.get(f"/v1/sweeps/{sweep['id']}/curve.png").status_code == 200


def test_without_gaps_variants_are_ranked_by_reward(api):
    base = {"environment": "CartPole-v1", "algorithm": "sarsa", "hyperparameters": {"episodes": 3}}
    sweep = api.run(
        {"base": base, "vary": {"environment.max_episode_steps": [2, 5, 3]}, "seeds": 2}, "sweeps"
    )
    assert [
        (variant["mean_reward_last_100"]["mean"], variant["gap"]) for variant in sweep["variants"]
    ] == [(5, None), (3, None), (2, None)]


@pytest.mark.parametrize(
    ("sweep", "pointer"),
    [
        ({"vary": {"hyperparameters.alpha": [0.5, 2]}}, "/vary/hyperparameters.alpha/1"),
        ({"vary": {"hyperparameters.alpah": [0.5]}}, "/vary/hyperparameters.alpah/0"),
        ({"vary": {"hyperparameters.n": [2, 3]}}, "/vary/hyperparameters.n/1"),
        ({"vary": {"alpha": [0.5]}}, "/vary/alpha"),
        ({"vary": {"algorithm": []}}, "/vary/algorithm"),
        (
            {"vary": {"algorithm": ["sarsa", "value_iteration"], "environment": ["CartPole-v1"]}},
            "/vary/algorithm/1",
        ),
        ({"base": BASE | {"seed": "x"}}, "/base/seed"),
        ({"seeds": [1, 1]}, "/seeds"),
        ({"seeds": 0}, "/seeds"),
    ],
)
def test_invalid_combination_is_rejected_before_any_job_is_created(api, sweep, pointer):
    before = api.get_json("/v1/jobs", limit=1)["items"][:1]
    response = api.post("/v1/sweeps", json={"base": BASE} | sweep)
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)
    assert [job["id"] for job in api.get_json("/v1/jobs", limit=1)["items"]] == [
        job["id"] for job in before
    ]


def test_a_sweep_can_be_cancelled_and_deleted(each_database_api):
    sweep = each_database_api.submit(
        {"base": BASE | {"hyperparameters": {"steps": 1e10}}, "seeds": 5}, "sweeps"
    )
    path, [variant] = f"/v1/sweeps/{sweep['id']}", sweep["variants"]
    assert each_database_api.get_json("/v1/sweeps")["items"][0]["id"] == sweep["id"]
    cancelled = each_database_api.post(f"{path}/cancel").json()
    assert (cancelled["status"], cancelled["progress"]["cancelled"]) == ("cancelled", 5)
    assert each_database_api.delete(path).status_code == 204
    assert {
        each_database_api.get(deleted_path).status_code
        for deleted_path in (path, *(f"/v1/jobs/{job}" for job in variant["jobs"]))
    } == {404}


def test_varying_the_temperature_overrides_the_base_epsilon(api):
    vary = {"hyperparameters.temperature": [None, 0.5]}
    sweep = api.run({"base": api.run(BASE)["spec"], "vary": vary, "seeds": 1}, "sweeps")
    specs = [
        api.get_json(f"/v1/jobs/{variant['jobs'][0]}")["spec"] for variant in sweep["variants"]
    ]
    assert {spec["hyperparameters"]["exploration"] for spec in specs} == {
        "epsilon_greedy",
        "softmax",
    }


def test_a_large_varied_input_is_shown_by_reference(api):
    chain = [{"state": state, "action": 0, "next_state": state + 1} for state in range(800)]
    vary = {"environment": [{"id": "MDP", "transitions": chain}]}
    [variant] = api.run({"base": BASE, "vary": vary, "seeds": 2}, "sweeps")["variants"]
    assert list(variant["settings"]["environment"]["transitions"]) == ["dataset"]


def test_sweep_jobs_are_listed_and_curves_are_revalidated_by_etag(each_database_api):
    sweep = each_database_api.run(
        {"base": load_example("lake-q-learning"), "vary": None, "seeds": 3}, "sweeps"
    )
    [variant] = sweep["variants"]
    members = each_database_api.get_json("/v1/jobs", sweep=sweep["id"])["items"]
    assert [job["id"] for job in members] == variant["jobs"][::-1]
    for extension, job in zip(("", ".svg"), variant["jobs"], strict=False):
        path = f"/v1/sweeps/{sweep['id']}/curve{extension}"
        first = each_database_api.get(path)
        assert first.headers["Content-Encoding"] == "gzip"
        headers = {"If-None-Match": first.headers["ETag"]}
        assert each_database_api.get(path, headers=headers).status_code == 304
        each_database_api.delete(f"/v1/jobs/{job}")
        assert each_database_api.get(path, headers=headers).status_code == 200


def test_costs_and_rewards_cannot_be_ranked_together(api):
    environments = [{"id": "MDP", "P": [[[1]]], key: [1]} for key in ("R", "C")]
    sweep = {"base": {"algorithm": "sarsa"}, "vary": {"environment": environments}}
    response = api.post("/v1/sweeps", json=sweep | {"rank_by": "reward"})
    assert response.status_code == 422
    assert response.json()["errors"][0]["pointer"] == "/rank_by"
