"""Snapshots, their errors over training, and curves of episode length."""

import numpy as np
import pytest
from scipy import stats

from tests.support.problems import LEARNERS, build_spec, get_array, get_validation_error


def get_history(api, job):
    return api.get_json(f"/v1/jobs/{job['id']}/history")["items"]


def get_snapshot(api, job, name, index):
    return api.get_json(f"/v1/jobs/{job['id']}/tables/{name}", snapshot=index)["grid"]


@pytest.mark.parametrize("algorithm", [*LEARNERS, "mc_prediction", "td_prediction"])
def test_snapshots_change_no_result(api, algorithm):
    spec = build_spec("FrozenLake-v1", algorithm, steps=30_000)
    job = api.run(spec | {"snapshots": 3})
    assert api.get_grids(job) == api.get_grids(api.run(spec))
    assert get_snapshot(api, job, "values", 2) == api.get_grid(job, "values")
    history = get_history(api, job)
    assert [item["steps"] for item in history] == [10_000, 20_000, 30_000]
    for name in ("rms_error", "gap"):
        assert history[-1][name] == pytest.approx(job["result"]["exact"][name], abs=1e-8)


def test_snapshot_equals_a_shorter_job_and_is_scored_against_the_exact_values(api):
    spec = build_spec("FrozenLake-v1", "q_learning", episodes=4000, alpha=0.1, epsilon=1)
    job = api.run(spec | {"snapshots": 4})
    shorter = api.run(spec | {"hyperparameters": spec["hyperparameters"] | {"episodes": 2000}})
    assert get_snapshot(api, job, "q", 1) == api.get_grid(shorter, "q")
    exact_values = get_array(api, api.run(build_spec("FrozenLake-v1")))
    errors = np.nan_to_num(get_array(api, shorter)) - exact_values
    item = get_history(api, job)[1]
    assert item["rms_error"] == pytest.approx(np.sqrt(np.nanmean(errors**2)), abs=1e-6)
    assert item["gap"] == pytest.approx(shorter["result"]["exact"]["gap"], abs=1e-8)
    for extension in ("svg", "png"):
        assert api.get(f"/v1/jobs/{job['id']}/history.{extension}?metric=gap").status_code == 200


def test_history_has_no_errors_without_a_transition_table(api):
    job = api.run(build_spec("CartPole-v1", "sarsa", episodes=4) | {"snapshots": 2})
    assert [(item["episodes"], item["rms_error"]) for item in get_history(api, job)] == [
        (2, None),
        (4, None),
    ]
    assert api.get(f"/v1/jobs/{job['id']}/history.svg").status_code == 200


def test_job_without_snapshots_has_an_empty_history(api):
    assert get_history(api, api.run(build_spec("FrozenLake-v1"))) == []


@pytest.mark.parametrize(
    ("spec", "expected_text"),
    [
        (build_spec("FrozenLake-v1"), "horizon"),
        (build_spec({"id": "Maze-v0", "size": 100}, "sarsa"), "VALUEGRID_MAX_STATE_ACTIONS"),
    ],
)
def test_invalid_snapshots_are_rejected(api, spec, expected_text):
    pointer, detail = get_validation_error(api, spec | {"snapshots": 1000})
    assert pointer == "/snapshots"
    assert expected_text in detail


def test_sweep_history_is_the_mean_of_its_jobs(api):
    base = build_spec("FrozenLake-v1", "td_prediction", episodes=200) | {"snapshots": 2}
    sweep = api.run({"base": base, "seeds": 3}, "sweeps")
    [variant] = api.get_json(f"/v1/sweeps/{sweep['id']}/history")["variants"]
    errors = [get_history(api, {"id": job})[0]["rms_error"] for job in sweep["variants"][0]["jobs"]]
    low, high = stats.t.interval(0.95, 2, np.mean(errors), stats.sem(errors))
    assert variant["items"][0]["rms_error"] == pytest.approx(
        {"mean": np.mean(errors), "low": low, "high": high}
    )
    assert "RMS error" in api.get(f"/v1/sweeps/{sweep['id']}/history.svg").text


def test_length_curves_average_the_episode_lengths(api):
    base = build_spec("FrozenLake-v1", "q_learning", episodes=20_000, epsilon=1)
    sweep = api.run({"base": base, "seeds": 2}, "sweeps")
    job_ids = sweep["variants"][0]["jobs"]
    pages = [api.get_json(f"/v1/jobs/{job}/episodes", limit=20_000) for job in job_ids]
    lengths = np.array([[episode["length"] for episode in page["items"]] for page in pages])
    job_curve = api.get_json(f"/v1/jobs/{job_ids[0]}/curve", metric="length", window=9000, points=7)
    [sweep_curve] = api.get_json(f"/v1/sweeps/{sweep['id']}/curve", metric="length")["variants"]
    for curve, rows in ((job_curve, lengths[:1]), (sweep_curve, lengths)):
        stops = np.array(curve["episodes"]) + 1
        expected = [rows[:, stop - curve["window"] : stop].mean() for stop in stops]
        assert curve["mean_length"] == pytest.approx(expected)


@pytest.mark.parametrize("first_final_state", ["b", "a"])
def test_snapshot_of_an_unsolvable_prefix_has_no_estimates(api, first_final_state):
    step = {"state": "a", "reward": 1}
    log = [
        {"steps": [step], "final_state": first_final_state, "truncated": True},
        [step, {"state": "b", "reward": 2}],
    ]
    spec = {"algorithm": "td_prediction", "trajectories": log}
    job = api.run(spec | {"snapshots": 2})
    assert api.get_grid(job, "values") == api.get_grid(api.run(spec), "values")
    first_snapshot = api.get_json(f"/v1/jobs/{job['id']}/tables/values", snapshot=0)
    assert first_snapshot["grid"] == [None, None]
