"""Transition tables uploaded as CSV or Parquet."""

import io

import numpy as np
import polars as pl
import pytest
from scipy.stats import poisson

from tests.support.problems import assert_close, build_spec, get_array, get_exact
from tests.support.service import load_example

HEADER = "state,action,next_state,probability,reward\n"


def write_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def upload_mdp(api, content, **query):
    """Upload `content` and return an environment that refers to it."""
    response = api.post("/v1/datasets", content=content, params=query)
    assert response.status_code == 201, response.text
    assert response.json()["kind"] == "transitions"
    return {"id": "MDP", "transitions": {"dataset": response.json()["id"]}}


@pytest.mark.parametrize("serialize", [pl.DataFrame.write_csv, write_parquet])
def test_upload_equals_the_inline_list(api, serialize):
    spec = load_example("machine-replacement")
    rows = [{"probability": 1.0} | row for row in spec["environment"]["transitions"]]
    environment = spec["environment"] | upload_mdp(api, serialize(pl.DataFrame(rows)))
    assert api.get_grids(api.run(spec | {"environment": environment})) == api.get_grids(
        api.run(spec)
    )


def test_mapped_columns_give_vector_states_costs_and_terminal_outcomes(api):
    content = (
        "stock,sky,action,next_stock,next_sky,spend,terminal\n"
        "2,rain,sell,1,sun,3,false\n"
        "1,sun,sell,2,rain,4,true\n"
    )
    environment = upload_mdp(api, content, kind="transitions", state="stock,sky", cost="spend")
    job = api.run(build_spec(environment, gamma=0.5))
    table = api.get_json(f"/v1/jobs/{job['id']}/tables/values")
    axes = [(axis["name"], axis["labels"]) for axis in table["axes"]]
    assert axes == [("stock", [1, 2]), ("sky", ["sun", "rain"])]
    assert_close(table["grid"], [[4, None], [None, 5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,go,b,1,0\n\nb,go,a,0.5,0\n", 'Line 4: The probabilities of state "b"'),
        (HEADER + "a,go,b,1.5,0\n", "Line 2, probability: Expected a probability from 0 to 1"),
        (HEADER + "a,go,b,1,0\nb,go,,1,0\n", "Line 3, next_state"),
        (HEADER + "a,go,b,1,0\nb,go,a,1,\n", "Line 3, reward"),
        (HEADER.replace("reward", "reward,cost") + "a,go,b,1,5,2\n", "both a reward and a cost"),
    ],
)
def test_error_names_the_line_and_the_cause(api, content, message):
    response = api.post("/v1/datasets", content=content)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def build_rental_location(request_rate, return_rate):
    """Return a day's transition matrix and expected rentals, by the morning's number of cars."""
    matrix, rentals = np.zeros((21, 21)), np.zeros(21)
    for cars in range(21):
        for rented in range(cars + 1):
            probability = poisson.pmf(rented, request_rate)
            if rented == cars:
                probability = poisson.sf(rented - 1, request_rate)
            returns = poisson.pmf(np.arange(21 - cars + rented), return_rate)
            returns[-1] = poisson.sf(len(returns) - 2, return_rate)
            matrix[cars, cars - rented :] += probability * returns
            rentals[cars] += probability * rented
    return matrix, rentals


def test_jacks_car_rental_is_a_compact_upload_that_is_scored(api):
    """Sutton and Barto, example 4.2, in which a move is limited to the cars that are present."""
    (matrix_a, rentals_a), (matrix_b, rentals_b) = map(build_rental_location, (3, 4), (3, 2))
    cars_a, cars_b, move = np.meshgrid(range(21), range(21), range(-5, 6), indexing="ij")
    moved = np.clip(move, -cars_b, cars_a)
    morning_a, morning_b = np.minimum(cars_a - moved, 20), np.minimum(cars_b + moved, 20)
    probabilities = matrix_a[morning_a][..., None] * matrix_b[morning_b][..., None, :]
    rewards = 10 * (rentals_a[morning_a] + rentals_b[morning_b]) - 2 * np.abs(move)
    names = ("state_a", "state_b", "action", "next_state_a", "next_state_b")
    columns = dict(zip(names, np.indices(probabilities.shape).reshape(5, -1), strict=True))
    columns["action"] = columns["action"] - 5
    columns |= {"probability": probabilities.ravel(), "reward": rewards.repeat(21 * 21)}
    content = write_parquet(pl.DataFrame(columns))
    assert probabilities.size == 2_139_291
    assert len(content) < 10_000_000

    job = api.run(build_spec(upload_mdp(api, content), "policy_iteration", gamma=0.9))
    values = get_array(api, job)
    assert_close(values, (rewards + 0.9 * np.tensordot(probabilities, values)).max(axis=2))
    assert values[[0, 20], [0, 20]] == pytest.approx([421.4, 637.0], abs=0.05)
    assert get_exact(job)["gap"] == 0
    assert get_exact(job)["optimal_value"] == pytest.approx(values.mean())
