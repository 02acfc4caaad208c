"""A sweep's ranking, jobs and settings."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import (
    click_link,
    get_column,
    load_plot_urls,
    read_svg_labels,
    submit_spec,
    wait_for_success,
)
from tests.support.service import load_example


def test_ranking_names_its_metric_and_can_be_sorted(page):
    sweep = load_example("cliff-sweep") | {"seeds": 3}
    submit_spec(page, json.dumps(sweep))
    wait_for_success(page)
    expect(page.locator("#ranking h2")).to_have_text("Ranked by optimality gap, lowest first")
    labels = page.locator("#ranking b.user-text")
    expect(labels).to_have_text(["q_learning", "sarsa"])
    for order, expected_labels in [
        ("ascending", ["q_learning", "sarsa"]),
        ("descending", ["sarsa", "q_learning"]),
    ]:
        click_link(page, "Mean reward, last 100")
        expect(page.locator(f'[aria-sort="{order}"]')).to_have_text("Mean reward, last 100")
        expect(labels).to_have_text(expected_labels)
    page.get_by_role("link", name="3 of 3 succeeded").first.click()
    expect(get_column(page, "#members", 1)).to_have_text(["sarsa"] * 3)
    expect(get_column(page, "#members", 2)).to_have_text(["1", "2", "3"])
    assert {"q_learning", "sarsa"} <= set(read_svg_labels(page, load_plot_urls(page)[0]))


def test_single_seed_has_no_interval_and_nested_settings_are_distinct(page, api):
    schedule = {"start": 0.5, "min": 0.1}
    hyperparameters = {"episodes": 50, "alpha": schedule, "epsilon": schedule}
    base = {
        "environment": "FrozenLake-v1",
        "algorithm": "sarsa",
        "hyperparameters": hyperparameters,
    }
    vary = {"hyperparameters.alpha.decay": [0.9], "hyperparameters.epsilon.decay": [0.8, 0.7]}
    sweep = api.run({"base": base, "vary": vary, "seeds": 1}, "sweeps")
    page.goto(f"/sweeps/{sweep['id']}")
    assert set(page.locator("#ranking b.user-text").all_inner_texts()) == {
        "alpha.decay=0.9, epsilon.decay=0.8",
        "alpha.decay=0.9, epsilon.decay=0.7",
    }
    assert not re.search("nan| to ", page.inner_text("#ranking tbody"))
    settings = dict(row.split("\t") for row in page.locator("#base-settings tr").all_inner_texts())
    expected = {"environment.id": "FrozenLake-v1", "algorithm": "sarsa", "episodes": "50"}
    assert expected.items() <= settings.items()
    assert "epsilon" not in settings


def test_unranked_sweep_lists_failed_job_with_seed_and_error(page, api):
    transitions = [{"state": "a", "action": "stay", "next_state": "a", "reward": 1}]
    base = {
        "environment": {"id": "MDP", "transitions": transitions},
        "algorithm": "value_iteration",
    }
    request = {"base": base, "vary": {"hyperparameters.gamma": [0.5, 1]}, "seeds": [7]}
    sweep = api.wait_for_completion(api.submit(request, "sweeps"), "sweeps")
    [failed_job] = api.get_json("/v1/jobs", sweep=sweep["id"], status="failed")["items"]
    page.goto(f"/sweeps/{sweep['id']}")
    expect(page.locator("#ranking h2")).to_contain_text("Not ranked")
    expect(page.locator("#members .status")).to_have_text(["succeeded", "failed"])
    click_link(page, "List the others")
    expected_cells = ["gamma=1", "7", "failed", failed_job["error"]["message"]]
    expect(page.locator("#members td")).to_have_text(expected_cells)


def test_prediction_sweep_is_ranked_by_error_and_plots_history(page, api):
    sweep = api.run(load_example("textbook/example-6-2") | {"seeds": 2}, "sweeps")
    page.goto(f"/sweeps/{sweep['id']}")
    expect(page.locator("#ranking h2")).to_have_text("Ranked by RMS error, lowest first")
    errors = [
        float(text) for text in get_column(page, "#ranking", 2).locator("b").all_inner_texts()
    ]
    assert len(errors) == 6
    assert errors == sorted(errors)
    assert load_plot_urls(page)[0].endswith("/history.svg")
