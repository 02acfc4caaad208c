"""A job's player, state table and diff."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    NAMES_WITH_MARKUP,
    click_button,
    click_link,
    fail_requests,
    get_column,
    seek_player,
    wait_for_success,
)
from tests.support.service import load_example

STATE_PREFIX = "customer segment with a long shared prefix, number "


def build_mdp_spec(transitions):
    return {
        "environment": {"id": "MDP", "transitions": transitions},
        "algorithm": "value_iteration",
    }


def build_choice_spec(rewards_by_state):
    """Return an MDP in which each state has the terminal actions `keep` and `sell`."""
    transitions = [
        {"state": state, "action": action, "next_state": state, "reward": reward, "terminal": True}
        for state, rewards in rewards_by_state.items()
        for action, reward in zip(["keep", "sell"], rewards, strict=True)
    ]
    return build_mdp_spec(transitions)


def list_frame_queries(page):
    return [
        urlsplit(image.get_attribute("src")).query for image in page.locator("#player img").all()
    ]


def test_maze_example_fills_in_route_by_route(page, api):
    page.goto("/")
    click_button(page, "Submit")
    wait_for_success(page)
    page.locator("#frame-label").evaluate(
        """label => {
            window.playedLabels = [];
            const observer = new MutationObserver(() => playedLabels.push(label.textContent));
            observer.observe(label, { childList: true });
        }"""
    )
    click_button(page, "Play")
    expect(page.locator("#play")).to_have_text("Play")
    assert page.evaluate("playedLabels") == [
        "After 1 episode, 18 steps",
        "After 2 episodes, 40 steps",
        "After 3 episodes, 60 steps",
        "After 4 episodes, 98 steps",
    ]
    label_counts = []
    for snapshot in range(4):
        seek_player(page, snapshot, f"After {snapshot + 1} episode")
        assert list_frame_queries(page) == [f"snapshot={snapshot}"]
        label_counts.append(api.get(page.get_attribute("#player img", "src")).text.count("<text"))
    assert label_counts == sorted(set(label_counts))


def test_player_shows_values_policy_and_error_of_snapshot(page, api):
    job = api.run(load_example("lake-q-learning") | {"snapshots": 8})
    history = api.get_json(f"/v1/jobs/{job['id']}/history")["items"]
    page.goto(f"/jobs/{job['id']}?snapshot=5")
    expect(page.locator("#frame-label")).to_contain_text("After 6,000 episodes")
    marker = page.locator(".error-curve circle").first
    later_x = marker.bounding_box()["x"]
    with fail_requests(page, "**/*snapshot=0"):
        page.locator("#frame").fill("0")
        expect(page.locator("#player-error")).to_be_visible()
    seek_player(page, 0, "After 1,000 episodes")
    assert list_frame_queries(page) == ["snapshot=0"] * 2
    assert marker.bounding_box()["x"] < later_x
    rms_error = float(page.inner_text('[data-metric="rms_error"] b'))
    assert rms_error == pytest.approx(history[0]["rms_error"], rel=0.05)


def test_player_steps_plots_and_state_table_through_horizon(page, api):
    transitions = [
        {"state": "a", "action": "keep", "next_state": "a", "reward": 1},
        {"state": "a", "action": "sell", "next_state": "a", "reward": 5, "terminal": True},
    ]
    job = api.run(build_mdp_spec(transitions) | {"hyperparameters": {"horizon": 3}})
    page.goto(f"/jobs/{job['id']}")
    cells = page.locator("#state-table tbody td")
    expect(cells).to_have_text(["a", "keep", "7", "sell (5)"])
    seek_player(page, 2, "Time 2: 1 decision left")
    expect(cells).to_have_text(["a", "sell", "5", "keep (1)"])
    assert list_frame_queries(page) == ["time=2"] * 2


def test_state_table_searches_sorts_and_paginates_full_names(page, api):
    names = [f"{STATE_PREFIX}{index:02}" for index in range(60)]
    rewards_by_state = {name: (index * 7 % 60, 0.5) for index, name in enumerate(names)}
    markup = NAMES_WITH_MARKUP[0]
    page.goto(f"/jobs/{api.run(build_choice_spec(rewards_by_state | {markup: (-2, -1)}))['id']}")
    states = get_column(page, "#state-table", 1)
    expect(page.locator("#state-table .pagination")).to_contain_text("1–25 of 61 states")
    names_by_value = sorted(names, key=rewards_by_state.get)
    click_link(page, "Value")
    expect(states).to_have_text([markup, *names_by_value[:24]])
    click_link(page, "Value")
    expect(states).to_have_text(names_by_value[::-1][:25])
    click_link(page, "Next")
    expect(states).to_have_text(names_by_value[::-1][25:50])

    page.get_by_role("searchbox").fill("NUMBER 4")
    expect(states).to_have_count(10)
    click_link(page, "State")
    expect(states).to_have_text(names[40:50])
    page.wait_for_url(re.compile("sort=state"))
    page.reload()
    expect(states).to_have_text(names[40:50])
    page.get_by_role("searchbox").fill("sell")
    expect(states).to_have_text([markup, names[0]])
    page.get_by_role("searchbox").fill(markup + "?")
    expect(page.locator("#state-table .pagination")).to_have_text("No matching states")


def test_diff_lists_changed_actions_against_alias(page, api, maze_job):
    markup = NAMES_WITH_MARKUP[0]
    deployed = api.run(build_choice_spec({"same": (1, 0), markup: (1, 0)}))
    api.put("/v1/aliases/diff-page", json={"job": deployed["id"]}).raise_for_status()
    job = api.run(build_choice_spec({"same": (2, 0), markup: (1, 3), "new": (4, 0)}))
    page.goto(f"/jobs/{job['id']}")
    assert page.locator('#aliases [value="@diff-page"]').count() == 1
    page.fill("#other", "@diff-page")
    click_button(page, "Compare")
    expect(page.locator("#diff h2")).to_have_text("The action differs in 2 states")
    rows = {text for text in page.locator("#diff tbody tr").all_inner_texts()}
    assert rows == {f"{markup}\tkeep\tsell\t1\t3", "new\t–\tkeep\t–\t4"}

    page.expected_statuses = {422}
    for other, expected_message in ("@unknown", "not found"), (maze_job["id"], "cannot be matched"):
        page.fill("#other", other)
        click_button(page, "Compare")
        expect(page.locator(".alert.error")).to_contain_text(expected_message)
