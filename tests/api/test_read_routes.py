"""Reading jobs, tables, episodes and curves."""

import csv
import io
import uuid
from datetime import datetime

import numpy as np
import pytest

from tests.support.service import ROOT, load_example

LAKE = load_example("lake-q-learning")


def build_lake_spec(**hyperparameters):
    return {
        "environment": "FrozenLake-v1",
        "algorithm": "q_learning",
        "seed": 1,
        "hyperparameters": hyperparameters,
    }


def list_episodes(api, job, limit=100_000):
    items, cursor = [], "0"
    while cursor:
        page = api.get_json(f"/v1/jobs/{job['id']}/episodes", limit=limit, cursor=cursor)
        items, cursor = items + page["items"], page["next"]
    return items


@pytest.mark.parametrize(
    "file", sorted((ROOT / "examples").glob("*.json")), ids=lambda file: file.stem
)
def test_every_example_runs(api, file):
    spec = load_example(file.stem)
    assert api.run(spec, "sweeps" if "base" in spec else "jobs")["name"] == spec["name"]


def test_submit_waits_and_embeds_tables(each_database_api):
    response = each_database_api.post("/v1/jobs?wait=60&tables=values,policy", json=LAKE)
    job = response.json()
    assert response.headers["Location"] == f"/v1/jobs/{job['id']}"
    assert job["progress"] == {"episodes": 8000, "steps": job["result"]["steps"], "fraction": 1}
    times = [
        datetime.fromisoformat(job[f"{event}_at"]) for event in ("created", "started", "finished")
    ]
    assert times == sorted(times)
    assert job["tables"] == {
        name: each_database_api.get_json(f"/v1/jobs/{job['id']}/tables/{name}")
        for name in ("values", "policy")
    }
    assert each_database_api.get_json(response.headers["Location"], tables="values,policy") == job


def test_jobs_are_listed_newest_first_with_cursor_and_filters(each_database_api):
    name = uuid.uuid4().hex
    algorithms = ["value_iteration", "policy_iteration"] * 3
    ids = [
        each_database_api.run({"environment": "Maze-v0", "algorithm": algorithm, "name": name})[
            "id"
        ]
        for algorithm in algorithms
    ]
    first = each_database_api.get_json("/v1/jobs", name=name, limit=4)
    second = each_database_api.get_json("/v1/jobs", name=name, limit=4, cursor=first["next"])
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    filtered = each_database_api.get_json(
        "/v1/jobs", name=name, algorithm="policy_iteration", status="succeeded"
    )
    assert [job["id"] for job in filtered["items"]] == ids[::-2]
    assert each_database_api.get_json("/v1/jobs", name=name, status="failed")["items"] == []


def test_result_routes_return_409_until_job_succeeds(api):
    path = f"/v1/jobs/{api.submit(build_lake_spec(steps=1e10))['id']}"
    statuses = {
        api.get(f"{path}/{part}").status_code
        for part in ("tables/q", "episodes", "episodes/0", "curve", "lookup?state=0")
    }
    api.delete(path)
    assert statuses == {409}


def test_q_table_has_action_axis_and_null_terminal_states(api):
    table = api.get_json(f"/v1/jobs/{api.run(LAKE)['id']}/tables/q")
    assert table["shape"] == [4, 4, 4]
    assert table["axes"] == [
        {"name": "row"},
        {"name": "col"},
        {"name": "action", "labels": ["left", "down", "right", "up"]},
    ]
    assert table["grid"][1][1] == table["grid"][3][3] == [None] * 4
    assert table["grid"][3][2][2] == pytest.approx(1)


def test_policy_text_shows_arrows_walls_holes_and_goal(api):
    maze = {
        "environment": {"id": "Maze-v0", "layout": ["G..", "##.", "S.."]},
        "algorithm": "value_iteration",
    }
    assert (
        api.get(f"/v1/jobs/{api.run(maze)['id']}/tables/policy.txt").text == "G ← ←\n# # ↑\n→ → ↑\n"
    )
    lake = maze | {
        "environment": {"id": "FrozenLake-v1", "desc": ["SH", "FG"], "is_slippery": False}
    }
    assert api.get(f"/v1/jobs/{api.run(lake)['id']}/tables/policy.txt").text == "↓ H\n→ G\n"


@pytest.mark.parametrize("environment", ["FrozenLake-v1", "Taxi-v4", "Blackjack-v1", "Pendulum-v1"])
def test_all_table_formats_have_equal_cells(api, environment):
    job = api.run(build_lake_spec(steps=2000) | {"environment": environment})
    for name, grid in api.get_grids(job).items():
        cells, path = np.array(grid, float), f"/v1/jobs/{job['id']}/tables/{name}"
        np.testing.assert_array_equal(np.load(io.BytesIO(api.get(f"{path}.npy").content)), cells)
        _, *rows = csv.reader(io.StringIO(api.get(f"{path}.csv").text))
        columns = {"q": slice(-cells.shape[-1], None), "policy": slice(-2, -1)}.get(
            name, slice(-1, None)
        )
        np.testing.assert_array_equal(
            [float(cell or "nan") for row in rows for cell in row[columns]], cells.ravel()
        )
        assert api.get(f"{path}.txt").status_code == 200
    assert api.get(f"/v1/jobs/{job['id']}/tables/values.png").content.startswith(b"\x89PNG")
    assert "Did you mean" in api.get(f"/v1/jobs/{job['id']}/tables/value").json()["detail"]


def test_csv_escapes_formulas(api):
    names = ["=1+1", "+A1", "-2", "@SUM(A1)", " =x", "\tx", "plain, too"]
    rows = [{"state": name, "action": "=cmd", "next_state": -5, "reward": -1} for name in names]
    job = api.run(
        {"environment": {"id": "MDP", "transitions": rows}, "algorithm": "value_iteration"}
    )
    header, *body = csv.reader(io.StringIO(api.get(f"/v1/jobs/{job['id']}/tables/q.csv").text))
    assert header == ["state", "'=cmd"]
    assert dict(body) == {f"'{name}": "-1.0" for name in names[:-1]} | {
        "plain, too": "-1.0",
        "-5": "",
    }
    policy = api.get(f"/v1/jobs/{job['id']}/tables/policy.csv").text.splitlines()
    assert policy[:3] == ["state,action_index,action", "'=1+1,0,'=cmd", "-5,,"]


def test_tables_have_etag_and_gzip(each_database_api):
    job = each_database_api.run({"environment": "Taxi-v4", "algorithm": "value_iteration"})
    path = f"/v1/jobs/{job['id']}/tables/q"
    compressed, plain = (
        each_database_api.get(path),
        each_database_api.get(path, headers={"Accept-Encoding": "identity"}),
    )
    assert (compressed.headers["Content-Encoding"], plain.headers.get("Content-Encoding")) == (
        "gzip",
        None,
    )
    assert compressed.content == plain.content
    conditions = {"If-None-Match": plain.headers["ETag"]}
    assert each_database_api.get(path, headers=conditions).status_code == 304
    assert each_database_api.get(f"{path}.csv", headers=conditions).status_code == 200
    each_database_api.delete(f"/v1/jobs/{job['id']}")
    assert each_database_api.get(path, headers=conditions).status_code == 404


def test_episodes_and_curve_agree_across_storage_blocks(each_database_api):
    job = each_database_api.run(build_lake_spec(episodes=20_000))
    episodes = list_episodes(each_database_api, job, limit=7000)
    totals = np.array([episode["total_reward"] for episode in episodes])
    assert [episode["index"] for episode in episodes] == list(range(20_000))
    assert sum(episode["length"] for episode in episodes) == job["result"]["steps"]
    assert job["result"]["mean_reward_last_100"] == pytest.approx(totals[-100:].mean())
    for window, points in [(100, 500), (1, 10_000), (9000, 7), (10**6, 5)]:
        curve, width = (
            each_database_api.get_json(f"/v1/jobs/{job['id']}/curve", window=window, points=points),
            min(window, 20_000),
        )
        assert len(curve["episodes"]) == min(points, 20_001 - width)
        assert curve["episodes"][-1] == 19_999
        assert curve["mean_reward"] == pytest.approx(
            [totals[last + 1 - width : last + 1].mean() for last in curve["episodes"]]
        )


def test_episodes_are_subsampled_above_a_million_steps(api):
    job = api.run(build_lake_spec(steps=3_000_000) | {"environment": "FrozenLake8x8-v1"})
    episodes = list_episodes(api, job)
    *strided, last = recorded = [episode["index"] for episode in episodes if episode["recorded"]]
    assert (strided[0], last) == (0, len(episodes) - 1)
    assert set(np.diff(strided)) == {4}
    for index in [*recorded[:: len(recorded) // 20], last]:
        episode = api.get_episode(job, index)
        assert len(episode["steps"]) == episodes[index]["length"]
        assert sum(step["reward"] for step in episode["steps"]) == episodes[index]["total_reward"]
    assert api.get_episode(job, 1)["steps"] is None
    assert api.get(f"/v1/jobs/{job['id']}/episodes/{len(episodes)}").status_code == 404


@pytest.mark.parametrize(
    ("record", "steps", "recorded"),
    [("auto", 1_000_000, True), ("all", 2_000_000, True), ("none", 100, False)],
)
def test_record_affects_only_stored_steps(api, record, steps, recorded):
    spec = build_lake_spec(steps=steps) | {"environment": "Taxi-v4"}
    job = api.run(spec | {"record": record})
    episodes = list_episodes(api, job)
    assert {episode["recorded"] for episode in episodes} == {recorded}
    assert (
        len(api.get_episode(job, len(episodes) - 1)["steps"] or [])
        == episodes[-1]["length"] * recorded
    )
    assert api.get_grids(job) == api.get_grids(api.run(spec | {"record": "none"}))


def test_episode_over_buffer_limit_keeps_summary(api):
    loop = [{"state": 0, "action": 0, "next_state": 0, "reward": 1}]
    job = api.run(
        build_lake_spec(steps=3_000_005, exploring_starts=0)
        | {"environment": {"id": "MDP", "transitions": loop, "max_episode_steps": 3_000_000}}
    )
    assert [(e["total_reward"], e["ended"], e["recorded"]) for e in list_episodes(api, job)] == [
        (3_000_000, "truncated", False),
        (5, "truncated", True),
    ]
    assert len(api.get_episode(job, 1)["steps"]) == 5


def test_long_episode_is_paginated(api):
    path = f"/v1/jobs/{api.run(load_example('maze-routes'))['id']}/episodes/3"
    first = api.get_json(path, limit=30)
    second = api.get_json(path, limit=30, cursor=first["next"])
    assert first["steps"] + second["steps"] == api.get_json(path)["steps"]
    assert second["next"] is None


def test_planner_has_no_episodes(api):
    job = api.run(load_example("blackjack"))
    assert api.get_json(f"/v1/jobs/{job['id']}/episodes") == {"items": [], "next": None}
    assert api.get_json(f"/v1/jobs/{job['id']}/curve")["mean_reward"] == []


def test_catalog_defaults_can_be_submitted(api):
    environments = {entry["id"]: entry for entry in api.get_json("/v1/environments")["items"]}
    algorithms = {entry["name"]: entry for entry in api.get_json("/v1/algorithms")["items"]}
    assert (len(environments), len(algorithms)) == (13, 13)
    assert environments["Taxi-v4"]["defaults"]["max_episode_steps"] == 200
    assert "transitions" in environments.pop("MDP")["options"]["properties"]
    for entry in environments.values():
        hyperparameters = algorithms["sarsa"]["hyperparameters"] | {
            "steps": 10,
            "temperature": None,
        }
        job = api.run(
            {
                "environment": entry["defaults"],
                "algorithm": "sarsa",
                "hyperparameters": hyperparameters,
            }
        )
        assert job["result"]["tables"] == algorithms["sarsa"]["tables"]
