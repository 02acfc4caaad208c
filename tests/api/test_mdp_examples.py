"""The inventory and queueing examples, against independent solutions of their definitions."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

from tests.support.problems import assert_close, get_array
from tests.support.service import load_example

DEMAND_PROBABILITIES = [0.1, 0.2, 0.4, 0.2, 0.1]


@cache
def compute_inventory_cost(time, stock):
    if time == 12:
        return 0
    return min(
        12 * (level > stock)
        + 2 * (level - stock)
        + sum(
            probability
            * (
                0.5 * max(level - demand, 0)
                + 10 * max(demand - level, 0)
                + compute_inventory_cost(time + 1, max(level - demand, 0))
            )
            for demand, probability in enumerate(DEMAND_PROBABILITIES)
        )
        for level in range(stock, 11)
    )


def compute_average_queue_cost():
    """Solve the linear program that maximizes g subject to g + h <= cost + P h."""
    constraints, costs = [], []
    for a, b, serves_a in product(range(8), range(8), (True, False)):
        coefficients = np.zeros((8, 8))
        coefficients[a, b] += 1
        coefficients[min(a + 1, 7), b] -= 0.2
        coefficients[a, min(b + 1, 7)] -= 0.2
        coefficients[(max(a - 1, 0), b) if serves_a else (a, max(b - 1, 0))] -= 0.6
        constraints.append([1, *coefficients.ravel()])
        costs.append(3 * a**2 + 2 * b**2)
    return -linprog([-1] + [0] * 64, constraints, costs, bounds=(None, None)).fun


def get_axis_names(api, job):
    return [axis["name"] for axis in api.get_json(f"/v1/jobs/{job['id']}/tables/policy")["axes"]]


def test_inventory_example(api):
    job = api.run(load_example("inventory"))
    expected = [[compute_inventory_cost(time, stock) for stock in range(11)] for time in range(12)]
    assert_close(get_array(api, job), expected)
    assert job["result"]["exact"]["optimal_value"] == pytest.approx(expected[0][0])
    assert get_axis_names(api, job) == ["time", "stock"]
    assert api.get(f"/v1/jobs/{job['id']}/tables/policy.png").content.startswith(b"\x89PNG")


def test_two_queues_example(api):
    job = api.run(load_example("two-queues"))
    assert job["result"]["gain"] == pytest.approx(compute_average_queue_cost(), abs=1e-5)
    assert get_axis_names(api, job) == ["queue_a", "queue_b"]
    lookup = api.get_json(f"/v1/jobs/{job['id']}/lookup", state="1,5")
    assert lookup["action"] == "serve_b"
    assert api.get(f"/v1/jobs/{job['id']}/tables/policy.png").content.startswith(b"\x89PNG")
