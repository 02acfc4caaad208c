"""The Python client against the service."""

import pickle
import secrets

import gymnasium
import httpx
import numpy as np
import polars
import pytest
import scipy.sparse
import valuegrid_client
from valuegrid_client import transport

from tests.support.service import ROOT

SPEC = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}
LONG_SPEC = SPEC | {"algorithm": "sarsa", "hyperparameters": {"steps": 1e10}}
LOG_PATH = ROOT / "examples/support-tickets.csv"


@pytest.fixture
def client(api):
    return api.client


class ResponseDroppingTransport(httpx.HTTPTransport):
    """Delivers every request, but drops the response to each first attempt of a write."""

    has_dropped = False

    def handle_request(self, request):
        response = super().handle_request(request)
        if request.method != "GET":
            self.has_dropped = not self.has_dropped
            if self.has_dropped:
                response.close()
                raise httpx.ReadError("connection reset")
        return response


@pytest.fixture
def delays(monkeypatch):
    """The backoff delays, which are recorded instead of slept."""
    recorded = []
    monkeypatch.setattr(transport, "time", type("Clock", (), {"sleep": recorded.append}))
    return recorded


def test_job_has_tables_lookups_and_a_picture(client):
    job = client.run_job(SPEC, seed=np.int64(3), name=secrets.token_hex(4))
    q = job.get_table("q")
    np.testing.assert_array_equal(q, np.array(job.get_table_json("q")["grid"], float))
    assert job.lookup_state(np.array([3, 2]))["q"] == q[3, 2].tolist()
    assert [item["state"] for item in job.lookup_states(np.arange(2))] == [[0, 0], [0, 1]]
    assert job._repr_png_().startswith(b"\x89PNG")
    warm_job = client.run_job(SPEC, start_from=job, name=job.spec["name"])
    assert warm_job.spec["start_from"] == job.id
    listed_jobs = client.iter_jobs(name=job.spec["name"], limit=1)
    assert [listed.id for listed in listed_jobs] == [warm_job.id, job.id]


def test_data_frame_is_indexed_by_label(client):
    pytest.importorskip("pandas")
    job = client.run_job(SPEC)
    assert job.get_data_frame("q").loc[(3, 2), "down"] == job.get_table("q")[3, 2, 1]
    job = client.run_job(algorithm="value_iteration", trajectories=client.upload_dataset(LOG_PATH))
    assert job.get_data_frame("values").loc["new", "values"] == job.lookup_state("new")["value"]


def test_progress_bar_reaches_the_end(client, capsys):
    pytest.importorskip("tqdm")
    client.run_job(SPEC, progress=True)
    assert "100%" in capsys.readouterr().err


def test_sweep_gives_the_jobs_of_its_best_variant(client):
    sweep = client.run_sweep(base=SPEC, vary={"algorithm": ["value_iteration"]}, seeds=[4, 5])
    assert [job.spec["seed"] for job in sweep.get_jobs()] == [4, 5]
    assert next(client.iter_sweeps()).variants == client.get_sweep(sweep.id).variants


def test_problem_document_becomes_an_exception(client):
    with pytest.raises(valuegrid_client.InvalidRequestError, match="gamma") as caught:
        client.run_job(SPEC, hyperparameters={"gamma": 1.5})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.errors[0]["pointer"]) == (422, "/hyperparameters/gamma")
    with pytest.raises(valuegrid_client.NotFoundError, match="limit=1"):
        client.get_job("?limit=1")


def test_timeout_and_cancellation_raise(client):
    with pytest.raises(valuegrid_client.WaitTimeoutError) as caught:
        client.run_job(LONG_SPEC, timeout=0.1)
    with pytest.raises(valuegrid_client.JobFailedError, match="cancelled"):
        caught.value.job.cancel().wait()


def test_retried_writes_take_effect_once(service, delays):
    http_client = httpx.Client(transport=ResponseDroppingTransport(), timeout=60)
    name = secrets.token_hex(4)
    with valuegrid_client.Client(service.url, http_client=http_client) as client:
        first, second, third = (client.run_job(SPEC, name=name) for _ in range(3))
        assert len(list(client.iter_jobs(name=name))) == len(delays) == 3
        stale_etag = client.set_alias(name, first).etag
        client.set_alias(name, second, if_match=stale_etag)
        with pytest.raises(valuegrid_client.PreconditionFailedError):
            client.set_alias(name, third, if_match=stale_etag)
        client.set_alias(name, third.id)
        assert client.roll_back_alias(name).job_id == second.id
        client.delete_alias(name)
        assert name not in client.list_aliases()


def test_retries_honor_retry_after_and_are_bounded(delays):
    response = httpx.Response(503, headers={"Retry-After": "7"}, text="<h1>Proxy error</h1>")
    http_client = httpx.Client(transport=httpx.MockTransport(lambda request: response))
    with pytest.raises(valuegrid_client.ApiError, match="503"):
        valuegrid_client.Client(max_retries=2, http_client=http_client).list_aliases()
    assert delays == [7, 7]


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_data_frame_uploads_as_the_same_dataset_as_its_file(client, library):
    if library == "polars":
        frame = polars.read_csv(LOG_PATH).rename({"episode": "ticket"})
    else:
        frame = pytest.importorskip("pandas").read_csv(LOG_PATH, index_col=0).rename_axis("ticket")
    assert client.upload_dataset(frame, episode="ticket") == client.upload_dataset(LOG_PATH)


def solve_mdp(client, mdp):
    hyperparameters = {"gamma": 0.9}
    job = client.run_job(
        environment=mdp, algorithm="policy_iteration", hyperparameters=hyperparameters
    )
    return job.get_table("q")


@pytest.mark.parametrize("form", ["dense", "state_first", "sparse", "illegal", "costs"])
def test_uploaded_matrices_give_the_optimal_action_values(client, form):
    rng = np.random.default_rng(0)
    probabilities = rng.random((2, 5, 5)) * (rng.random((2, 5, 5)) < 0.5) + np.eye(5)
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    rewards = rng.integers(-3, 4, (2, 5, 5)).astype(float)
    mean_rewards = (probabilities * rewards).sum(axis=2).T
    if form == "illegal":
        mean_rewards[1, 0] = -np.inf
    expected_q = np.zeros((5, 2))
    for _ in range(300):
        expected_q = mean_rewards + 0.9 * (probabilities @ expected_q.max(axis=1)).T
    expected_q[np.isinf(expected_q)] = np.nan

    if form == "sparse":
        mdp = client.upload_mdp(
            *([*map(scipy.sparse.csr_array, each)] for each in (probabilities, rewards))
        )
    elif form == "state_first":
        mdp = client.upload_mdp(probabilities.swapaxes(0, 1), rewards.swapaxes(0, 1))
    elif form == "costs":
        mdp, expected_q = client.upload_mdp(probabilities, -rewards, is_cost=True), -expected_q
    else:
        mdp = client.upload_mdp(probabilities, mean_rewards)
    np.testing.assert_allclose(solve_mdp(client, mdp), expected_q, atol=1e-6)


def test_gymnasium_model_matches_the_built_in_environment(client):
    mdp = client.upload_mdp(gymnasium.make("FrozenLake-v1", is_slippery=True).unwrapped.P)
    expected_q = solve_mdp(client, {"id": "FrozenLake-v1", "is_slippery": True}).reshape(16, 4)
    np.testing.assert_allclose(solve_mdp(client, mdp), np.nan_to_num(expected_q), atol=1e-6)


@pytest.mark.parametrize(
    ("probabilities", "rewards", "message"),
    [
        (np.eye(2), np.zeros(2), "P has 2 axes"),
        (np.ones((2, 3, 4)), np.zeros(3), "P has shape"),
        ([np.eye(2)], np.zeros(3), "R has shape"),
        ([np.diag([1, 0])], np.zeros(2), "state 1 and action 0 sum to 0"),
        ([np.eye(2)], [[np.nan], [1]], "State 0 has no legal action"),
        ([np.eye(2)], None, "Expected the matrices"),
    ],
)
def test_invalid_matrices_are_rejected(client, probabilities, rewards, message):
    with pytest.raises(ValueError, match=message):
        client.upload_mdp(probabilities, rewards)
