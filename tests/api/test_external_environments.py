"""Environments that an operator allows through VALUEGRID_EXTRA_ENVIRONMENTS."""

import pytest

from tests.conftest import create_database
from tests.support.problems import (
    assert_close,
    build_spec,
    get_array,
    get_job_error,
    get_validation_error,
)
from tests.support.service import ROOT, Command, Service

MODULE = "tests.support.external_environments"
ENVIRONMENT_NAMES = [
    "Discrete",
    "Shifted",
    "Tuple",
    "Multi",
    "Box",
    "Unbounded",
    "Raises",
    "OutOfRange",
    "NaN",
]


@pytest.fixture(scope="module", autouse=True)
def set_python_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


@pytest.fixture(scope="module")
def api(request, set_python_path):
    allowed = ",".join(
        [*(f"{MODULE}:{name}-v0" for name in ENVIRONMENT_NAMES), "MountainCarContinuous-v0"]
    )
    with Service(
        create_database("sqlite", request), workers=1, extra_environments=allowed
    ) as service:
        yield service.api


def build_learning_spec(environment):
    return build_spec(environment, "q_learning", steps=3000, gamma=1, alpha=1)


@pytest.mark.parametrize(
    ("environment", "values", "start"),
    [
        ("Discrete-v0", [-3, -2, -1, None], "0"),
        ("Shifted-v0", [-3, -2, -1, None], "-2"),
        ("Tuple-v0", [[-3, -2], [-1, None]], "0,0"),
        ("Multi-v0", [[-3, -2], [-1, None]], "0,0"),
        ({"id": "Box-v0", "discretize": {"bins": 4}}, [-3, -2, -1, None], "0.5"),
        (
            {"id": "Unbounded-v0", "discretize": {"bins": 4, "low": [0], "high": [4]}},
            [-3, -2, -1, None],
            "0.5",
        ),
    ],
    ids=str,
)
def test_each_observation_space_is_supported(api, environment, values, start):
    job = api.run(build_learning_spec(environment))
    assert_close(get_array(api, job), values)
    assert api.get_json(f"/v1/jobs/{job['id']}/lookup", state=start)["value"] == -3
    assert job["spec"]["environment"]["max_episode_steps"] == 50
    assert api.get_grids(api.run(job["spec"])) == api.get_grids(job)


def test_continuous_action_is_discretized(api):
    job = api.run(build_spec("MountainCarContinuous-v0", "sarsa", steps=500))
    actions = api.get_json(f"/v1/jobs/{job['id']}/tables/q")["axes"][-1]["labels"]
    assert actions == ["-1", "-0.5", "0", "0.5", "1"]


def test_catalog_lists_external_environments(api):
    listed = {entry["id"] for entry in api.get_json("/v1/environments")["items"]}
    assert listed >= {f"{name}-v0" for name in ENVIRONMENT_NAMES}
    assert api.get("/openapi.json").status_code == 200


def test_an_unbounded_dimension_needs_a_range(api):
    pointer, detail = get_validation_error(api, build_learning_spec("Unbounded-v0"))
    assert pointer.startswith("/environment/discretize")
    assert "finite bounds" in detail


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Raises-v0", "simulated failure"),
        ("OutOfRange-v0", "[7] is outside the observation space"),
        ("NaN-v0", "[nan] is outside the observation space"),
    ],
)
def test_environment_error_fails_only_its_job(api, name, cause):
    error = get_job_error(api, build_learning_spec(name))
    assert error["code"] == "environment_error"
    assert cause in error["message"]
    api.run(build_learning_spec("Discrete-v0"))


def test_a_client_cannot_name_even_an_allowed_module(api):
    assert (
        get_validation_error(api, build_learning_spec(f"{MODULE}:Discrete-v0"))[0] == "/environment"
    )
    assert get_validation_error(api, build_learning_spec("Pixels-v0"))[0] == "/environment"


def test_unsupported_observation_space_fails_startup(sqlite_url):
    allowed = f"{MODULE}:Pixels-v0"
    with Command(sqlite_url, "serve", "--port", 0, extra_environments=allowed) as command:
        assert command.process.wait(120) != 0
        assert "cannot be binned" in command.log
        assert "Traceback" not in command.log
