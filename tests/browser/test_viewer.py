"""The episode viewer."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    LONG_RUNNING_SPEC,
    click_button,
    click_link,
    fail_requests,
    get_column,
    get_map_returns,
    load_plot_urls,
    seek_viewer,
    wait_for_success,
)
from tests.support.log_files import join_lines
from tests.support.logs import build_log_spec
from tests.support.service import load_example


def test_maze_example_plots_values_and_viewer_computes_returns(page):
    page.goto("/")
    click_button(page, "Submit")
    wait_for_success(page)
    job_url, (values_url, *other_urls) = page.url, load_plot_urls(page)
    assert len(other_urls) == 5

    page.goto(values_url)
    goal_box = page.locator('[style*="#f0a000"]').first.bounding_box()
    label_boxes = [text.bounding_box() for text in page.get_by_text("24", exact=True).all()]
    cell_size = page.locator("svg").bounding_box()["width"] / 9
    offsets_from_goal = {
        (
            round((box["y"] - goal_box["y"]) / cell_size),
            round((box["x"] - goal_box["x"]) / cell_size),
        )
        for box in label_boxes
    }
    assert {(0, 1), (1, 0)} <= offsets_from_goal

    page.goto(job_url)
    page.get_by_role("link", name="View an episode").click()
    seek_viewer(page, 18, "Step 18 of 18: left gives reward 24 and leads to (0, 0).")
    assert get_map_returns(page) == {}
    for _ in range(3):
        click_button(page, "Next step")
    expect(page.locator("#equation b")).to_have_text(["22", "−1", "1", "23"])
    assert get_map_returns(page) == {"0,1": "24", "0,2": "23", "0,3": "22"}
    page.select_option("#speed", "4")
    click_button(page, "Compute returns")
    expect(page.locator("#step-summary")).to_have_text("Return of step 1, at (7, 7).")
    assert sorted(map(int, get_map_returns(page).values())) == [*range(7, 25)]


def test_viewer_shows_return_count_and_mean_for_revisited_cell(page, maze_job):
    page.goto(f"/jobs/{maze_job['id']}/episodes/3")
    seek_viewer(page, 62, "Return of step 15, at (3, 3).")
    expect(page.locator('[data-cell="3,3"] text')).to_have_text(["1", "×2"])
    expect(page.locator("#step-explanation")).to_contain_text("mean 6")


def test_viewer_paginates_long_episode_and_crops_large_map(page, api):
    job = api.run(
        {
            "environment": {"id": "Maze-v0", "size": 200, "max_episode_steps": 9000},
            "algorithm": "mc_prediction",
            "seed": 1,
            "hyperparameters": {"episodes": 1, "truncation_penalty": -10},
        }
    )
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(f"/jobs/{job['id']}/episodes/0")
    expect(page.locator("#step-summary")).to_contain_text("starts at (199, 199)")
    assert sum("cursor=" in url for url in request_urls) == 2
    seek_viewer(page, 9001, "Return of step 9,000")
    expect(page.locator("#equation b")).to_have_text(["−11", "−1", "1", "−10"])
    seek_viewer(page, 12_001, "Return of step 6,000")
    expect(page.locator("#equation b")).to_have_text(["−3011", "−1", "1", "−3010"])
    assert page.locator("[data-cell]").count() == 144
    expect(page.get_by_role("img", name="Minimap")).to_be_visible()


def build_taxi_spec(step_count):
    return LONG_RUNNING_SPEC | {"hyperparameters": {"steps": step_count, "epsilon": 0.1}, "seed": 1}


def test_only_recorded_episodes_are_linked(page, api):
    job = api.run(build_taxi_spec(3_000_000))
    page.goto(f"/jobs/{job['id']}")
    links = page.locator('a[href*="/episodes/"]').evaluate_all("links => links.map(a => a.href)")
    page.fill("#episode-index", "1001")
    click_button(page, "Open")
    expect(page.locator(".step-cards li").first).to_contain_text("passenger")
    links += [page.url, *page.locator("nav a[rel]").evaluate_all("links => links.map(a => a.href)")]
    assert len(links) == 12
    assert all(api.get_episode(job, link.rpartition("/")[2])["recorded"] for link in links)
    assert api.get(f"/jobs/{job['id']}/episodes/1").status_code == 404


def test_default_episode_is_not_cut_short_by_budget(page, api):
    def get_last_episode(job):
        return api.get_episode(job, job["result"]["episodes"] - 1)

    # Of two consecutive budgets, at least one ends within an episode.
    jobs = (api.run(build_taxi_spec(step_count)) for step_count in (200_000, 200_001))
    job = next(job for job in jobs if get_last_episode(job)["ended"] == "truncated")
    page.goto(f"/jobs/{job['id']}")
    click_link(page, "View an episode")
    expect(page.locator("h1")).to_have_text(f"Episode {get_last_episode(job)['index'] - 1:,}")
    expect(page.locator("main > header")).to_contain_text("terminated")


def test_returns_and_visit_counts_cover_all_steps_of_long_episode(page, api):
    # The walk alternates between two cells, and visits a third only at each end.
    corridor = {"id": "Maze-v0", "layout": ["G..S"], "max_episode_steps": 10_000}
    route = ["left", "left", *["right", "left"] * 4500, "right", "right", "left", "left", "left"]
    job = api.run({"environment": corridor, "algorithm": "mc_prediction", "trajectories": [route]})
    steps = api.get_episode(job, 0)["steps"]
    page.add_init_script("delete Map.groupBy; delete Array.prototype.toSorted")
    page.goto(f"/jobs/{job['id']}/episodes/0")
    seek_viewer(page, 8001, "Step 8,001 of")
    expect(page.locator('[data-cell="0,3"]')).to_contain_class("visited")

    for step_index in 8500, 4001, 1:
        seek_viewer(page, 2 * len(route) - step_index, f"Return of step {step_index + 1:,},")
        for column in 1, 2, 3:
            returns = [step["return"] for step in steps[step_index:] if step["state"][1] == column]
            cell = page.locator(f'[data-cell="0,{column}"]')
            assert parse_number(cell.locator(".return").text_content()) == match_rounded_value(
                returns[0]
            )
            expected_counts = [f"×{len(returns)}"] if len(returns) > 1 else []
            assert cell.locator(".count").all_text_contents() == expected_counts
    returns = [step["return"] for step in steps[1:] if step["state"] == steps[1]["state"]]
    mean_text = re.search(r"mean (.*?)\)", page.inner_text("#step-explanation"))[1]
    assert parse_number(mean_text) == match_rounded_value(sum(returns) / len(returns))


def parse_number(text):
    return float(text.replace("−", "-"))


def match_rounded_value(value):
    """Return a match for `value` rounded to three significant digits."""
    return pytest.approx(value, rel=5e-3)


def test_viewer_says_that_truncated_route_is_excluded(page, api):
    spec = load_example("maze-routes")
    job = api.run(spec | {"trajectories": [spec["trajectories"][0], [2, 3, 2]]})
    page.goto(f"/jobs/{job['id']}/episodes/1")
    seek_viewer(page, 6, "Return of step 1,")
    expect(page.locator("#step-explanation")).to_contain_text("excluded from the tables")
    expect(page.locator("#step-explanation")).not_to_contain_text("mean return")


def test_log_episodes_show_their_ids_in_file(page, api):
    header = "episode,state,cost"
    logs = [
        join_lines(header, "<b>T-9</b>,a,1", "T-2,a,2", "<b>T-9</b>,b,3"),
        join_lines(header, "70,a,4", "8,b,5"),
    ]
    dataset_ids = [api.post("/v1/datasets", content=log).json()["id"] for log in logs]
    job = api.run(build_log_spec({"datasets": dataset_ids}, "mc_prediction"))
    page.goto(f"/jobs/{job['id']}")
    expect(get_column(page, "#episodes", 2)).to_have_text(["<b>T-9</b>", "T-2", "8", "70"])
    expect(get_column(page, "#episodes", 4)).to_have_text(["4", "2", "5", "4"])
    click_link(page, "View an episode")
    expect(page.locator("h1")).to_have_text("Episode 0: id <b>T-9</b>")
    seek_viewer(page, 1, "gives cost 1")


@pytest.mark.parametrize("url_pattern", ["**/map.txt", "**/v1/jobs/*/episodes/*"])
def test_viewer_retries_failed_request(page, maze_job, url_pattern):
    with fail_requests(page, url_pattern):
        page.goto(f"/jobs/{maze_job['id']}/episodes/0")
        expect(page.locator("#viewer-error")).to_contain_text("unreachable")
    expect(page.locator("#step-summary")).to_contain_text("starts at (7, 7)")
    expect(page.locator("#viewer-error")).to_be_hidden()


def test_reload_restores_viewer_position(page, maze_job):
    page.goto(f"/jobs/{maze_job['id']}/episodes/0")
    seek_viewer(page, 21, "Return of step 16,")
    page.reload()
    expect(page.locator("#step-summary")).to_contain_text("Return of step 16,")
