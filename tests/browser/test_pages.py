"""What all pages share: escaping, live updates, layout and errors."""

import json
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.conftest import require_program
from tests.support.browser import (
    LONG_RUNNING_SPEC,
    NAMES_WITH_MARKUP,
    click_button,
    fail_requests,
    focus_with_tab_key,
    load_plot_urls,
    read_svg_labels,
    seek_viewer,
    submit_spec,
    upload_file,
    wait_for_success,
)
from tests.support.log_files import join_lines
from tests.support.logs import build_episode, build_log_spec
from tests.support.service import load_example


@pytest.mark.parametrize("name", NAMES_WITH_MARKUP)
def test_user_names_are_escaped_in_pages_and_plots(page, api, name):
    episode = [
        {"state": name, "action": name, "reward": 1},
        {"state": "b", "action": "go", "reward": 2},
    ]
    spec = {"name": name, "algorithm": "mc_prediction", "trajectories": [episode, episode]}
    job, sweep = api.run(spec), api.run({"name": name, "base": spec, "seeds": 2}, "sweeps")

    page.goto(f"/?copy={job['id']}")
    assert json.loads(page.input_value("#spec")) == spec
    for path in f"/jobs/{job['id']}", f"/sweeps/{sweep['id']}":
        page.goto("/")
        expect(page.locator(f'a[href="{path}"]').last).to_have_text(name)
        page.goto(path)
        expect(page.locator("h1")).to_have_text(name)
        assert page.title() == f"{name} · valuegrid"
        for plot_url in load_plot_urls(page):
            expected_count = 2 if "/tables/" in plot_url else 1
            assert read_svg_labels(page, plot_url).count(name) == expected_count

    page.goto(f"/jobs/{job['id']}/episodes/0")
    seek_viewer(page, 1, f"{name} gives reward 1")
    expect(page.locator(".step-cards .user-text").first).to_have_text(name)
    page.expected_statuses = {422}
    submit_spec(page, json.dumps(spec | {name: 1}))
    expect(page.locator("#highlights mark")).to_have_text(f"{json.dumps(name)}: 1")


def test_curl_command_reproduces_job(page, api):
    require_program(shutil.which("curl"), "curl")
    job = api.run(load_example("lake-q-learning") | {"name": NAMES_WITH_MARKUP[1]})
    page.goto(f"/jobs/{job['id']}")
    command = ["sh", "-c", page.text_content("#curl-command")]
    repeated_job = json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"]}))
    assert repeated_job["spec"] == job["spec"]
    assert api.get_grids(api.wait_for_completion(repeated_job)) == api.get_grids(job)


def test_editor_and_viewer_support_keyboard_navigation(page):
    page.goto("/")
    focus_with_tab_key(page, "lake q learning")
    page.keyboard.press("Enter")
    focus_with_tab_key(page, "Submit")
    page.keyboard.press("Enter")
    wait_for_success(page)
    expect(page.locator("h1")).to_have_text("lake baseline")
    page.wait_for_load_state()
    focus_with_tab_key(page, "View an episode")
    page.keyboard.press("Enter")
    expect(page.locator("#step-summary")).to_contain_text("starts at (0, 0)")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#step-summary")).to_contain_text("Step 1 of")
    page.keyboard.press("w")
    expect(page.locator("#step-summary")).to_have_text("Return of step 1, at (0, 0).")


@pytest.mark.parametrize(
    "body", [LONG_RUNNING_SPEC, {"base": LONG_RUNNING_SPEC, "seeds": 3}], ids=["job", "sweep"]
)
def test_running_job_or_sweep_shows_progress_and_can_be_cancelled(page, api, body):
    submit_spec(page, json.dumps(body))
    expect(page.locator("#progress")).to_contain_text("running")
    path = urlsplit(page.url).path
    try:
        if body is LONG_RUNNING_SPEC:
            expect(page.locator("#progress")).not_to_have_text(page.inner_text("#progress"))
        click_button(page, "Cancel")
        expect(page.locator("main > header .status")).to_have_text("cancelled")
        assert api.get_json(f"/v1{path}")["status"] == "cancelled"
    finally:
        api.post(f"/v1{path}/cancel")


def test_job_list_is_paginated(page, api):
    job_ids = [api.run(load_example("machine-replacement"))["id"] for _ in range(16)]
    page.goto("/")
    expect(page.locator("#jobs li")).to_have_count(15)
    page.get_by_role("link", name="Older jobs").click()
    expect(page.locator("#jobs li a").first).to_have_attribute("href", f"/jobs/{job_ids[0]}")


def test_errors_are_html_for_browsers_and_json_for_api_clients(page, api):
    page.expected_statuses = {404}
    for path in "/nonexistent", "/jobs/<b>", "/sweeps/0":
        response = page.goto(path)
        assert response.status == 404
        assert "script-src 'self';" in response.headers["content-security-policy"]
        expect(page.locator("h1")).to_have_text("Not Found")
    assert page.goto("/v1/jobs/0").json()["status"] == 404
    assert api.get("/nonexistent").json()["status"] == 404


def test_swagger_ui_loads_without_external_requests(page):
    page.goto("/")
    page.get_by_role("link", name="API", exact=True).click()
    expect(page.locator('[data-path="/v1/sweeps"]').first).to_be_visible()


def test_unreachable_service_shows_notice_until_updates_resume(page, api):
    job = api.submit(LONG_RUNNING_SPEC)
    try:
        page.goto(f"/jobs/{job['id']}")
        with fail_requests(page, "**/jobs/*"):
            expect(page.locator("#connection-notice")).to_contain_text("unreachable")
        expect(page.locator("#connection-notice")).to_be_empty()
    finally:
        api.post(f"/v1/jobs/{job['id']}/cancel")
    expect(page.locator(".status")).to_have_text("cancelled")


def test_job_list_updates_while_link_is_focused(page, api):
    job = api.submit(LONG_RUNNING_SPEC)
    try:
        page.goto("/")
        link = page.locator(f'#jobs a[href="/jobs/{job["id"]}"]')
        link.focus()
        api.run(load_example("machine-replacement") | {"name": "newer job"})
        expect(page.locator("#jobs li a").first).to_have_text("newer job")
    finally:
        api.post(f"/v1/jobs/{job['id']}/cancel")
    expect(page.locator("#jobs li .status").nth(1)).to_have_text("cancelled")
    expect(link).to_be_focused()


def test_pages_do_not_overflow_mobile_viewport(page, api, maze_job):
    name = "w" * 150
    log_spec = build_log_spec([build_episode((name, name, 1))], "value_iteration") | {"name": name}
    job = api.run(log_spec)
    sweep = api.run({"base": log_spec, "vary": {"name": [name, "b"]}, "seeds": 1}, "sweeps")
    page.set_viewport_size({"width": 360, "height": 740})
    for path in [
        "/",
        f"/jobs/{job['id']}",
        f"/jobs/{job['id']}/diff?other={job['id']}",
        f"/jobs/{maze_job['id']}",
        f"/jobs/{maze_job['id']}/episodes/3",
        f"/sweeps/{sweep['id']}",
    ]:
        page.goto(path, wait_until="networkidle")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    upload_file(page, join_lines(f"episode,state,reward,{name}", "1,a,1,x"), name)
    expect(page.locator("#analysis")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
