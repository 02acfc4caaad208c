"""From an uploaded file to a recommended policy."""

import csv
import re
from collections import Counter
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    NAMES_WITH_MARKUP,
    click_button,
    click_link,
    get_column,
    map_columns,
    upload_file,
    wait_for_success,
)
from tests.support.log_files import build_json_lines, build_parquet, build_xlsx, join_lines
from tests.support.service import ROOT

ROWS = [["ticket", "tier", "move", "gain"], [1, "gold", "call", 5], [2, "gold", "wait", 1]]
ROLES = {"ticket": "episode", "tier": "state", "move": "action", "gain": "reward"}


def get_roles(page):
    selects = page.locator("#column-rows select")
    return dict(selects.evaluate_all("selects => selects.map(s => [s.ariaLabel, s.value])"))


def test_log_with_own_column_names_leads_to_recommendation(page, api):
    page.expected_statuses = {422}
    upload_file(page, (ROOT / "examples" / "subscriptions.csv").read_bytes())
    expect(page.locator("#upload-errors")).to_contain_text("Select the state, action and reward")
    expect(page.locator("#column-rows tr").nth(2)).to_contain_text("trial, active, at_risk")
    map_columns(page, customer="episode", status="state", offer="action", margin="reward")
    expect(page.locator("#upload-errors")).to_contain_text("ended or were cut off")
    page.select_option("#episode-end", "truncated")
    click_button(page, "Apply")
    expect(page.locator("#analysis-note")).to_contain_text("Ignored columns: month.")
    assert get_roles(page)["next_status"] == "next_state"
    map_columns(page, month="step")
    expect(page.locator("#analysis-note")).to_be_empty()
    click_button(page, "Recommend a policy")
    wait_for_success(page)

    job = api.get_json(f"/v1{urlsplit(page.url).path}")
    improvement = job["result"]["estimate"]["improvement"]
    mean, low, _, high = page.locator("#estimate dd").first.inner_text().split()
    expected_figures = [improvement[key] for key in ("mean", "low", "high")]
    assert [float(mean), float(low), float(high)] == pytest.approx(expected_figures, rel=1e-3)
    with (ROOT / "examples" / "subscriptions.csv").open() as file:
        step_counts = Counter((row["status"], row["offer"]) for row in csv.DictReader(file))
    rows = [text.split("\t") for text in page.locator("#state-table tbody tr").all_inner_texts()]
    recommendations = {row[0]: (row[1], row[2]) for row in rows if row[1] != "–"}
    assert recommendations.keys() == {"trial", "active", "at_risk"}
    for state, (action, support) in recommendations.items():
        assert action == api.get_json(f"/v1/jobs/{job['id']}/lookup", state=state)["action"]
        assert support == f"{step_counts[state, action]:,}"


@pytest.mark.parametrize(
    ("title", "state_column"), [("subscriptions", "status"), ("support tickets", "state")]
)
def test_example_log_needs_no_mapping_and_opens_in_editor(page, title, state_column):
    page.goto("/")
    click_link(page, "Upload a log")
    page.wait_for_load_state()
    click_button(page, title)
    expect(page.locator("#analysis")).to_be_visible()
    assert get_roles(page)[state_column] == "state"
    click_button(page, "Open in the editor")
    expect(page.locator("#spec")).to_have_value(re.compile("policy_iteration"))


@pytest.mark.parametrize(
    "content",
    [
        join_lines("Export of May;;;", "", *(";".join(map(str, row)) for row in ROWS)),
        build_json_lines(*(dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:])),
        build_parquet({name: cells for name, *cells in zip(*ROWS, strict=True)}),
        build_xlsx([["Notes"]], [["Export of May"], *ROWS]),
    ],
    ids=["csv", "json_lines", "parquet", "xlsx"],
)
def test_columns_of_refused_file_can_be_mapped(page, content):
    page.expected_statuses = {422}
    upload_file(page, content)
    expect(page.locator("#upload-errors")).to_contain_text("Select the state")
    assert list(get_roles(page)) == ROWS[0]
    map_columns(page, **ROLES)
    expect(page.locator("#dataset-counts dd")).to_have_text(["2", "2", "1", "2"])


def test_ambiguous_episode_end_is_resolved_in_form(page):
    page.expected_statuses = {422}
    name = NAMES_WITH_MARKUP[0]
    upload_file(
        page, join_lines(f"episode,state,reward,next_state,{name}", f"1,a,1,a,{name}"), name
    )
    expect(page.locator("#upload-errors")).to_contain_text("ended or were cut off")
    expect(page.locator("#episode-end")).to_be_focused()
    page.select_option("#episode-end", "truncated")
    click_button(page, "Apply")
    expect(page.locator("#analysis-note")).to_contain_text(f"Ignored columns: {name}.")
    page.fill("#gamma", "0.9")
    click_button(page, "Estimate state values")
    wait_for_success(page)
    expect(get_column(page, "#state-table", 2)).to_have_text(["10"])


def test_changed_mapping_withdraws_result_until_applied(page):
    header = "episode,state,tier,action,reward,fee"
    upload_file(page, join_lines(header, "1,a,x,call,9,7", "2,a,x,wait,1,2"))
    expect(page.locator("#analysis-note")).to_contain_text("Ignored columns: tier, fee.")
    page.get_by_label("tier", exact=True).select_option("state")
    expect(page.locator("#analysis")).to_be_hidden()
    map_columns(page, fee="cost")
    click_button(page, "Recommend a policy")
    wait_for_success(page)
    expect(get_column(page, "#state-table", 1)).to_have_text(["a,x"])
    expect(page.locator("#estimate")).to_contain_text("Estimated saving")
    expect(page.locator("#estimate .alert")).to_contain_text("too small")


def test_transition_table_is_solved(page):
    header = "state,action,next_state,probability,reward"
    upload_file(page, join_lines(header, "a,stay,a,1,1", "a,rest,a,1,0"))
    click_button(page, "Recommend a policy")
    wait_for_success(page)
    expect(page.locator("#state-table tbody td")).to_have_text(["a", "stay", "100", "rest (99)"])


def test_invalid_file_shows_cause(page):
    page.expected_statuses = {422}
    upload_file(page, join_lines("episode,state,reward", "1,a,n/a"))
    expect(page.locator("#upload-errors")).to_contain_text("Line 2, reward")
    upload_file(page, b"PAR1 truncated")
    expect(page.locator("#upload-errors")).to_contain_text("not valid Parquet")
