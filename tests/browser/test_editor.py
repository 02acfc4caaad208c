"""The spec editor, with its drafts, examples and catalog."""

import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    click_button,
    click_link,
    submit_spec,
    wait_for_success,
)
from tests.support.in_process import resolve_spec
from tests.support.service import ROOT, load_example

DRAFT = '{"environment": "Maze-v0", "algorithm": "value_iteration", "name": "my draft"}'


def read_spec(page):
    return json.loads(page.input_value("#spec"))


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_highlight", "expected_message"),
    [
        ('"gamma": 1', '"gamma": 7', '"gamma": 7', "/hyperparameters/gamma"),
        ('"reg_r"', '"reg/r"', '"reg/r": -1', 'Did you mean "reg_r"?'),
        ("[[2, 2,", '[[2, "lfet",', '"lfet"', "/trajectories/0/1"),
        ('"algorithm": "mc_prediction",', "", "{", "/algorithm"),
        ('"name": "four', '"name": ?"four', "?", "not valid JSON"),
    ],
)
def test_editor_highlights_and_selects_error_range(
    page, valid_text, invalid_text, expected_highlight, expected_message
):
    page.expected_statuses = {400, 422}
    submit_spec(page, json.dumps(load_example("maze-routes")).replace(valid_text, invalid_text))
    expect(page.locator("#errors")).to_contain_text(expected_message)
    expect(page.locator("#highlights mark")).to_have_text(expected_highlight)
    spec_input = page.locator("#spec")
    expect(spec_input).to_be_focused()
    selected_text = spec_input.evaluate(
        "input => input.value.slice(input.selectionStart, input.selectionEnd)"
    )
    assert selected_text == expected_highlight


def test_draft_survives_reload_back_and_examples(page):
    submit_spec(page, DRAFT)
    wait_for_success(page)
    page.go_back()
    expect(page.locator("#spec")).to_have_value(DRAFT)
    expect(page.locator("#submit")).to_be_enabled()
    page.reload()
    expect(page.locator("#spec")).to_have_value(DRAFT)

    click_button(page, "taxi")
    expect(page.locator("#spec")).to_have_value(re.compile("Taxi-v4"))
    page.fill("#spec", "second draft")
    click_button(page, "blackjack")
    expect(page.locator("#spec")).to_have_value(re.compile("Blackjack-v1"))
    page.reload()
    for expected_text in "second draft", DRAFT, "second draft":
        click_button(page, "Restore my draft")
        expect(page.locator("#spec")).to_have_value(expected_text)


def test_repeated_submit_creates_one_job(page, api):
    pending_routes = []
    page.route("**/v1/jobs?*", lambda route: pending_routes.append(route))
    submit_spec(page, DRAFT.replace("my draft", "submitted once"))
    page.click("#submit", force=True)
    page.press("#spec", "Control+Enter")
    expect(page.locator("#submit")).to_be_disabled()
    [route] = pending_routes

    # The job is created but the response is lost, so the user submits again.
    page.expected_statuses.add("ERR_CONNECTION_RESET")
    assert route.fetch().status == 201
    route.abort("connectionreset")
    expect(page.locator("#errors")).to_contain_text("unreachable")
    page.unroute("**/v1/jobs?*")
    click_button(page, "Submit")
    wait_for_success(page)
    assert len(api.get_json("/v1/jobs", name="submitted once")["items"]) == 1


def test_copy_starts_from_submitted_spec_and_derives_defaults_again(page, api):
    spec = {"environment": {"id": "Maze-v0", "reg_r": -1}, "algorithm": "q_learning"}
    page.goto(f"/jobs/{api.run(spec)['id']}")
    click_link(page, "Edit a copy")
    page.wait_for_url("/#editor")
    assert read_spec(page) == spec
    edited_spec = {"environment": {"id": "Maze-v0", "reg_r": 0}, "algorithm": "value_iteration"}
    page.fill("#spec", json.dumps(edited_spec))
    page.reload()
    expect(page.locator("#spec")).to_have_value(json.dumps(edited_spec))
    click_button(page, "Submit")
    wait_for_success(page)
    copy = api.get_json(f"/v1{urlsplit(page.url).path}")
    assert copy["spec"]["environment"] == api.run(edited_spec)["spec"]["environment"]


def test_every_catalog_selection_gives_valid_spec(page, api):
    page.goto("/")
    page.select_option("#environment", "MDP")
    spec_texts = page.evaluate(
        """() => [...environment.options].slice(1).flatMap(({ value }) => {
            const select = (element, value) => {
                element.value = value;
                element.dispatchEvent(new Event("change"));
                return spec.value;
            };
            const firstText = select(environment, value);
            const options = [...algorithm.querySelectorAll("optgroup:enabled option")];
            return [firstText, ...options.map((option) => select(algorithm, option.value))];
        })"""
    )
    specs = [resolve_spec(json.loads(text)).to_json() for text in spec_texts]
    pairs = {(spec["environment"]["id"], spec["algorithm"]) for spec in specs}
    assert pairs == {
        (environment["id"], algorithm["name"])
        for environment in api.get_json("/v1/environments")["items"]
        for algorithm in api.get_json("/v1/algorithms")["items"]
        if not (environment.get("live") and algorithm["kind"] == "planning")
    }


def test_each_textbook_example_loads_with_one_click(page):
    page.goto("/")
    paths = list((ROOT / "examples" / "textbook").glob("*.json"))
    assert page.get_by_role("group", name="Textbook").get_by_role("button").count() == len(paths)
    for path in sorted(paths, reverse=True):
        click_button(page, json.loads(path.read_text())["name"])
        expect(page.locator("#spec")).to_have_value(path.read_text())
    click_button(page, "Submit")
    wait_for_success(page)
    expect(page.locator("dt:text('Optimal value') + dd")).to_have_text("0.7053")
