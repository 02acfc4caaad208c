"""The requests in examples/textbook reproduce the published numbers and orderings."""

import re

import numpy as np
import pytest

from service.core.errors import InputError
from tests.support.in_process import resolve_spec
from tests.support.problems import assert_close, get_array
from tests.support.service import ROOT, load_example

UP, DOWN, LEFT, RIGHT = range(4)
NAN = np.nan
BLACKJACK_STATE_VALUE = -0.277204


def run_example(api, name):
    return api.run(load_example(f"textbook/{name}"))


@pytest.fixture(params=["reduced", pytest.param("full", marks=pytest.mark.slow)])
def run_sweep(api, request):
    """A function that runs a textbook sweep, with its own seed count or a reduced one."""

    def run_example_sweep(name, reduced_seed_count):
        overrides = {"seeds": reduced_seed_count} if request.param == "reduced" else {}
        return api.run(load_example(f"textbook/{name}") | overrides, "sweeps")

    return run_example_sweep


def get_error_curves(api, sweep):
    """Return the mean RMS error at each snapshot, by the tuple of a variant's settings."""
    return {
        tuple(variant["settings"].values()): np.array(
            [item["rms_error"]["mean"] for item in variant["items"]]
        )
        for variant in api.get_json(f"/v1/sweeps/{sweep['id']}/history")["variants"]
    }


def find_best_step_sizes(error_curves):
    """Return the lowest mean error and its alpha, for each value of the other varied setting."""
    best = {}
    for (value, alpha), errors in error_curves.items():
        best[value] = min(best.get(value, (np.inf, None)), (errors.mean(), alpha))
    return best


def test_the_page_links_every_example():
    page = (ROOT / "docs/textbook.md").read_text()
    linked_names = set(re.findall(r"\(\.\./examples/textbook/(.+?)\)", page))
    assert linked_names == {file.name for file in (ROOT / "examples/textbook").iterdir()}


def test_figure_3_2_values_of_the_random_policy(api):
    values = get_array(api, run_example(api, "figure-3-2"))
    assert_close(values[0], [3.3090, 8.7893, 4.4276, 5.3224, 1.4922], 1e-4)


def test_figure_3_5_optimal_values_and_policy(api):
    job = run_example(api, "figure-3-5")
    assert_close(get_array(api, job)[0], [21.9775, 24.4194, 21.9775, 19.4194, 17.4775], 1e-4)
    assert api.get_grid(job, "policy")[0][::2] == [RIGHT, LEFT, LEFT]


def test_figure_4_1_values_by_sweep(api):
    path = f"/v1/jobs/{run_example(api, 'figure-4-1')['id']}/tables/values"
    top_rows = {
        1: ([-1, -1, -1], 1e-9),
        2: ([-1.75, -2, -2], 1e-9),
        3: ([-2.4, -2.9, -3.0], 0.05),
        10: ([-6.1, -8.4, -9.0], 0.05),
        1000: ([-14, -20, -22], 1e-9),
    }
    for sweep_count, (expected, tolerance) in top_rows.items():
        grid = api.get_json(path, time=1000 - sweep_count)["grid"]
        assert_close(grid[0][1:], expected, tolerance)


def test_figure_5_2_blackjack_policy(api):
    job = run_example(api, "figure-5-2")
    # The lowest sum on which to stick, by dealer card (ace first) and usable ace.
    thresholds = np.transpose(
        [[17, 13, 13, 12, 12, 12, 17, 17, 17, 17], [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]]
    )
    should_hit = np.arange(12, 22)[:, None, None] < thresholds
    assert np.count_nonzero(get_array(api, job, "policy")[12:22, 1:] != should_hit) <= 3
    assert job["result"]["exact"]["gap"] < 0.001


def test_figure_5_3_weighted_importance_sampling_has_lower_initial_error(api, run_sweep):
    squared_errors = {}
    for variant in run_sweep("figure-5-3", 20)["variants"]:
        estimates = [
            [
                api.get_json(f"/v1/jobs/{job}/tables/values", snapshot=snapshot)["grid"][13][2][1]
                for snapshot in (0, 49)
            ]
            for job in variant["jobs"]
        ]
        errors = np.nan_to_num(np.array(estimates, float)) - BLACKJACK_STATE_VALUE
        [method] = variant["settings"].values()
        squared_errors[method] = np.mean(errors**2, axis=0)
    assert squared_errors["weighted"][0] < squared_errors["ordinary"][0]
    assert max(squared_errors["weighted"][1], squared_errors["ordinary"][1]) < 0.05


def test_blackjack_start_state_has_the_published_value(api):
    base = load_example("textbook/figure-5-3")["base"]
    spec = {key: base[key] for key in ("environment", "policy")}
    exact = api.run(spec | {"algorithm": "policy_evaluation"})["result"]["exact"]
    assert_close(exact["policy_value"], BLACKJACK_STATE_VALUE)


@pytest.mark.parametrize("start", [[22, 2, False], [11, 2, True], [13, 0, True], [13, 2, 5]])
def test_blackjack_rejects_a_start_state_without_actions(start):
    environment = {"id": "Blackjack-v1", "start": start}
    with pytest.raises(InputError, match="player_sum, dealer_card, usable_ace"):
        resolve_spec({"environment": environment, "algorithm": "value_iteration"})


def test_example_6_2_td_has_lower_error_than_monte_carlo(api, run_sweep):
    sweep = run_sweep("example-6-2", 12)
    curves = get_error_curves(api, sweep)
    assert curves["td_prediction", 0.05][-1] == pytest.approx(0.04, abs=0.015)
    assert curves["mc_prediction", 0.01][-1] == pytest.approx(0.09, abs=0.025)
    assert curves["td_prediction", 0.15][3] < curves["td_prediction", 0.05][3]
    assert tuple(sweep["variants"][0]["settings"].values()) == ("td_prediction", 0.05)


def test_windy_gridworld_episodes_approach_the_15_step_optimum(api):
    job = run_example(api, "windy-gridworld")
    assert_close(job["result"]["exact"]["optimal_value"], -15)
    assert job["result"]["steps"] == pytest.approx(8000, rel=0.15)
    lengths = api.get_json(f"/v1/jobs/{job['id']}/curve", metric="length", window=20)["mean_length"]
    assert lengths[0] > 100
    assert 15 <= lengths[-1] < 25


def test_figure_7_2_an_intermediate_n_is_best(api, run_sweep):
    best = find_best_step_sizes(get_error_curves(api, run_sweep("figure-7-2", 8)))
    errors, alphas = zip(best[1], best[4], best[64], strict=True)
    assert errors[1] == pytest.approx(0.27, abs=0.04)
    assert errors[1] < errors[0] < errors[2]
    assert alphas[0] > alphas[1] > alphas[2]


def test_figure_8_2_planning_shortens_episodes_sooner(api, run_sweep):
    sweep = run_sweep("figure-8-2", 10)
    curves = api.get_json(f"/v1/sweeps/{sweep['id']}/curve", metric="length", window=1)["variants"]
    lengths = {
        curve["settings"]["hyperparameters.planning_steps"]: np.array(curve["mean_length"])
        for curve in curves
    }
    assert lengths[50][1:].sum() < lengths[5][1:].sum() < lengths[0][1:].sum()
    assert lengths[50][3:].mean() < 20 < 100 < lengths[0][3:10].mean()
    assert all(14 <= curve[-10:].mean() < 22 for curve in lengths.values())


def test_figure_12_3_an_intermediate_lambda_is_best(api, run_sweep):
    best = find_best_step_sizes(get_error_curves(api, run_sweep("figure-12-3", 8)))
    errors, alphas = zip(best[0], best[0.8], best[1], strict=True)
    assert errors[1] == pytest.approx(0.26, abs=0.04)
    assert errors[1] < min(errors[0], errors[2])
    assert alphas[0] > alphas[2]


def test_4x3_world_utilities_and_policy(api):
    job = run_example(api, "4x3-world")
    values = get_array(api, job)
    assert_close(values[2, 0], 0.705308)
    assert_close(
        values,
        [[0.812, 0.868, 0.918, NAN], [0.762, NAN, 0.660, NAN], [0.705, 0.655, 0.611, 0.388]],
        5e-4,
    )
    assert api.get_grid(job, "policy") == [
        [RIGHT, RIGHT, RIGHT, None],
        [UP, None, UP, None],
        [UP, LEFT, LEFT, LEFT],
    ]
