"""Invalid input gets a problem document that points at the field, and creates no job."""

import json

import pytest

from tests.support.service import Service

LAKE_SPEC = {"environment": "FrozenLake-v1", "algorithm": "q_learning"}
REPLAY_SPEC = {"environment": "Maze-v0", "algorithm": "mc_prediction", "trajectories": [[0]]}


def build_lake_spec(**hyperparameters):
    return LAKE_SPEC | {"hyperparameters": hyperparameters}


def get_problem_document(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    return problem


def list_latest_job_ids(api):
    return [job["id"] for job in api.get_json("/v1/jobs", limit=1)["items"]]


@pytest.mark.parametrize(
    ("spec", "pointer", "message"),
    [
        (
            {"enviroment": "Maze-v0", "algorithm": "sarsa"},
            "/enviroment",
            'Did you mean "environment"?',
        ),
        ({"environment": "Maze-v0", "algoritm": "sarsa"}, "/algoritm", 'Did you mean "algorithm"?'),
        ({"environment": "Maze-v0"}, "/algorithm", "required"),
        ({"algorithm": "sarsa"}, "/environment", "Add an environment"),
        (LAKE_SPEC | {"algorithm": "qlearning"}, "/algorithm", 'Did you mean "q_learning"?'),
        (LAKE_SPEC | {"environment": 7}, "/environment", "Expected an id"),
        (
            LAKE_SPEC | {"environment": {"id": "FrozenLake-v1", "slippery": True}},
            "/environment/slippery",
            '"is_slippery"',
        ),
        (
            LAKE_SPEC | {"environment": {"id": "FrozenLake-v1", "desc": ["SF", "FFG"]}},
            "/environment/desc/1",
            "same length",
        ),
        (
            LAKE_SPEC | {"environment": {"id": "Maze-v0", "size": 100_000}},
            "/environment",
            "VALUEGRID_MAX_STATE_ACTIONS",
        ),
        (
            LAKE_SPEC | {"environment": {"id": "CartPole-v1", "discretize": {"bins": 1000}}},
            "/environment",
            "VALUEGRID_MAX_STATE_ACTIONS",
        ),
        (LAKE_SPEC | {"seed": -1}, "/seed", "at least 0"),
        (LAKE_SPEC | {"seed": True}, "/seed", "an integer"),
        (LAKE_SPEC | {"record": "some"}, "/record", '"all"'),
        (LAKE_SPEC | {"name": "a\0b"}, "/name", "NUL"),
        (LAKE_SPEC | {"policy": "random"}, "/policy", "computes its own"),
        (LAKE_SPEC | {"start_from": "nothing"}, "/start_from", "not found"),
        (LAKE_SPEC | {"trajectories": [[0]]}, "/trajectories", "does not replay"),
        (LAKE_SPEC | {"a/b~": 1}, "/a~1b~0", "Unknown key"),
        (build_lake_spec(gama=0.9), "/hyperparameters/gama", 'Did you mean "gamma"?'),
        (
            build_lake_spec(learning_rate=0.1),
            "/hyperparameters/learning_rate",
            'Did you mean "alpha"?',
        ),
        (build_lake_spec(gamma=1.5), "/hyperparameters/gamma", "at most 1; got 1.5"),
        (build_lake_spec(gamma="0.9"), "/hyperparameters/gamma", 'a number; got "0.9"'),
        (build_lake_spec(gamma=True), "/hyperparameters/gamma", "a number; got true"),
        (build_lake_spec(alpha=0), "/hyperparameters/alpha", "greater than 0"),
        (
            build_lake_spec(alpha={"start": 2, "decay": 0.9}),
            "/hyperparameters/alpha/start",
            "at most 1",
        ),
        (build_lake_spec(alpha={"halves": 3}), "/hyperparameters/alpha/halves", '"halves_after"'),
        (
            build_lake_spec(epsilon={"start": 1, "min": 0}),
            "/hyperparameters/epsilon",
            '"decay" or "over"',
        ),
        (
            build_lake_spec(epsilon={"start": 0.1, "min": 0.5, "over": 1}),
            "/hyperparameters/epsilon/min",
            "at most start",
        ),
        (
            build_lake_spec(epsilon=0.1, temperature=1),
            "/hyperparameters/temperature",
            "epsilon_greedy",
        ),
        (build_lake_spec(visit="first"), "/hyperparameters/visit", "q_learning uses only"),
        (build_lake_spec(episodes=10, steps=10), "/hyperparameters/steps", "either"),
        (build_lake_spec(episodes=2.5), "/hyperparameters/episodes", "an integer"),
        (build_lake_spec(steps=1e11), "/hyperparameters/steps", "VALUEGRID_MAX_TRAINING_STEPS"),
        (build_lake_spec(steps=1e9) | {"record": "all"}, "/record", "VALUEGRID_MAX_RECORDED_STEPS"),
        (REPLAY_SPEC | {"trajectories": [[0, 1], [2, 4]]}, "/trajectories/1/1", "0 to 3"),
        (REPLAY_SPEC | {"trajectories": [["lefft"]]}, "/trajectories/0/0", 'Did you mean "left"?'),
        (REPLAY_SPEC | {"trajectories": [[0, True]]}, "/trajectories/0/1", "not an action"),
        (REPLAY_SPEC | {"trajectories": [2, 2]}, "/trajectories/0", "a list"),
        (
            REPLAY_SPEC | {"trajectories": {"dataset": "none"}},
            "/trajectories/dataset",
            "no dataset",
        ),
        (
            REPLAY_SPEC | {"hyperparameters": {"episodes": 5}},
            "/hyperparameters/episodes",
            "given trajectories",
        ),
        ([], "", "Expected an object"),
    ],
)
def test_invalid_spec_error_points_at_the_field(api, spec, pointer, message):
    ids_before = list_latest_job_ids(api)
    first_error = get_problem_document(api.post("/v1/jobs", json=spec))["errors"][0]
    assert first_error["pointer"] == pointer
    assert message in first_error["detail"]
    assert list_latest_job_ids(api) == ids_before


@pytest.mark.parametrize(
    "body", [b"", b'{"algorithm": ', b"{'a': 1}", b'{"seed": NaN}', b"\xff\xfe{}"]
)
def test_malformed_json_is_a_400_with_the_line_number(api, body):
    assert "line 1" in get_problem_document(api.post("/v1/jobs", content=body), 400)["detail"]


def test_body_is_parsed_as_json_for_any_content_type(api):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.post("/v1/jobs", content=json.dumps(REPLAY_SPEC), headers=headers).status_code == 201


@pytest.mark.parametrize(
    "query", [{"wait": 61}, {"wait": "soon"}, {"wait": "nan"}, {"tables": "q"}]
)
def test_invalid_query_creates_no_job(api, query):
    ids_before = list_latest_job_ids(api)
    [error] = get_problem_document(api.post("/v1/jobs", json=REPLAY_SPEC, params=query))["errors"]
    assert error["pointer"] == f"/{next(iter(query))}"
    assert list_latest_job_ids(api) == ids_before


def test_unknown_paths_and_methods_return_problem_documents(each_database_api):
    for path in [
        "/v1/nothing",
        "/v1/jobs/nothing",
        "/v1/jobs/%00",
        "/v1/jobs/@nothing",
        "/v1/sweeps/%00",
    ]:
        get_problem_document(each_database_api.get(path), 404)
    response = each_database_api.put("/v1/jobs")
    get_problem_document(response, 405)
    assert "POST" in response.headers["Allow"]


def test_each_limit_error_names_its_setting(sqlite_url):
    limits = {
        "max_body_bytes": 5000,
        "max_nesting": 6,
        "max_state_actions": 1000,
        "max_outcomes": 300,
        "max_trajectory_steps": 5,
        "max_training_steps": 1000,
        "max_recorded_steps": 100,
        "max_held_episode_steps": 150,
        "max_sweep_jobs": 3,
        "max_lookup_states": 2,
    }
    rejected_specs = {
        "max_nesting": LAKE_SPEC | {"name": "[[[[[[[[", "policy": [[[[[[1]]]]]]},
        "max_state_actions": LAKE_SPEC | {"environment": "Taxi-v4"},
        "max_outcomes": LAKE_SPEC | {"environment": "FrozenLake8x8-v1"},
        "max_trajectory_steps": REPLAY_SPEC | {"trajectories": [[0, 0, 0], [0, 0, 0]]},
        "max_training_steps": build_lake_spec(steps=1001),
        "max_recorded_steps": build_lake_spec(steps=101) | {"record": "all"},
        "max_held_episode_steps": {
            "environment": "Maze-v0",
            "algorithm": "mc_control",
            "hyperparameters": {"steps": 151},
        },
    }
    # These limits are checked only at run time.
    failing_specs = {
        "max_training_steps": build_lake_spec(episodes=900),
        "max_recorded_steps": build_lake_spec(episodes=50) | {"record": "all"},
    }
    with Service(sqlite_url, workers=1, **limits) as service:
        api = service.api
        for limit, spec in rejected_specs.items():
            assert (
                f"VALUEGRID_{limit.upper()}"
                in get_problem_document(api.post("/v1/jobs", json=spec))["detail"]
            )
        for body in (b" " * 5001, iter([b" " * 3000] * 2)):
            assert (
                "VALUEGRID_MAX_BODY_BYTES"
                in get_problem_document(api.post("/v1/jobs", content=body), 413)["detail"]
            )
        assert (
            "VALUEGRID_MAX_SWEEP_JOBS"
            in get_problem_document(api.post("/v1/sweeps", json={"base": LAKE_SPEC, "seeds": 4}))[
                "detail"
            ]
        )
        assert list_latest_job_ids(api) == []

        for limit, spec in failing_specs.items():
            assert (
                f"VALUEGRID_{limit.upper()}"
                in api.wait_for_completion(api.submit(spec))["error"]["message"]
            )
        job = api.run(LAKE_SPEC | {"name": '"[[[[[[[[\\'})
        assert job["result"]["steps"] == 1000
        too_many = api.post(f"/v1/jobs/{job['id']}/lookup", json={"states": [0, 1, 2]})
        assert "VALUEGRID_MAX_LOOKUP_STATES" in get_problem_document(too_many)["detail"]


def test_overlong_url_returns_a_problem_document(api):
    response = api.get("/v1/jobs", params={"name": "x" * 5000})
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == 414
    assert "4094" in response.json()["detail"]


def test_unsupported_content_encoding_is_rejected(api):
    response = api.post("/v1/jobs", content=b"\x1f\x8b", headers={"Content-Encoding": "br"})
    assert response.status_code == 400
    assert "Content-Encoding" in response.json()["detail"]
