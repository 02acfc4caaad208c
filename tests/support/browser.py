"""Headless browser setup and helpers that operate the web pages."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DISABLED_FEATURES = ["background-networking", "component-update", "sync", "quic"]
MAX_TAB_PRESSES = 60
LONG_RUNNING_SPEC = {
    "environment": "Taxi-v4",
    "algorithm": "sarsa",
    "hyperparameters": {"steps": 10**10},
}
NAMES_WITH_MARKUP = ["<script>alert(1)</script>", '$x$ it\'s "{{7}}" &amp;']


def start_playwright():
    expect.set_options(timeout=60_000)
    return sync_playwright()


def launch_chromium(playwright, executable_path):
    arguments = [f"--disable-{feature}" for feature in DISABLED_FEATURES]
    return playwright.chromium.launch(executable_path=executable_path, args=arguments)


@contextmanager
def open_monitored_page(browser, base_url):
    """Yield a page that fails the test on a dialog, an external request or a console error.

    HTTP errors whose status is in `page.expected_statuses` are allowed, and so are the network
    errors of `fail_requests`.
    """
    context, violations = browser.new_context(base_url=base_url), []
    page = context.new_page()
    page.set_default_timeout(60_000)
    page.expected_statuses = set()

    def record_console_error(message):
        status_match = re.search(r"status of (\d+)", message.text)
        status = int(status_match[1]) if status_match else message.text.rpartition("net::")[2]
        if message.type == "error" and status not in page.expected_statuses:
            violations.append(message.text)

    def reject_external_request(route):
        violations.append(route.request.url)
        route.abort()

    context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), reject_external_request)
    page.on("console", record_console_error)
    page.on("pageerror", violations.append)
    page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
    yield page
    context.close()
    assert not violations, violations


@contextmanager
def fail_requests(page, url_pattern):
    """Within the block, the requests of `page` that match `url_pattern` get a network error."""
    page.expected_statuses.add("ERR_CONNECTION_REFUSED")
    page.route(url_pattern, lambda route: route.abort("connectionrefused"))
    yield
    page.unroute(url_pattern)


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def wait_for_success(page):
    expect(page.locator("main > header .status")).to_have_text("succeeded")
    page.wait_for_load_state()


def get_column(page, container, column_number):
    """Return the locator of the cells of a table's 1-based `column_number`."""
    return page.locator(f"{container} tbody td:nth-child({column_number})")


def upload_file(page, content, name="log.csv"):
    page.goto("/upload")
    buffer = content.encode() if isinstance(content, str) else content
    page.set_input_files("#log-file", {"name": name, "mimeType": "text/plain", "buffer": buffer})


def map_columns(page, **roles_by_column):
    for column, role in roles_by_column.items():
        page.locator("#column-rows").get_by_label(column, exact=True).select_option(role)
    click_button(page, "Apply")


def seek_player(page, frame, expected_label):
    page.locator("#frame").fill(str(frame))
    expect(page.locator("#frame-label")).to_contain_text(expected_label)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_spec(page, spec_text):
    page.goto("/")
    page.fill("#spec", spec_text)
    click_button(page, "Submit")


def focus_with_tab_key(page, element_text):
    for _ in range(MAX_TAB_PRESSES):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText") == element_text:
            return
    pytest.fail(f"{element_text!r} did not receive focus within {MAX_TAB_PRESSES} Tab presses.")


def get_map_returns(page):
    """Return the viewer's return labels, keyed by "row,col"."""
    pairs = page.locator(".map .return").evaluate_all(
        "labels => labels.map(label => [label.parentNode.dataset.cell, label.textContent])"
    )
    return dict(pairs)


def seek_viewer(page, position, expected_summary):
    """Move the slider to `position` and wait until the step summary contains `expected_summary`."""
    page.locator("#position").fill(str(position))
    expect(page.locator("#step-summary")).to_contain_text(expected_summary)


def load_plot_urls(page):
    """Load every image on `page`, including lazy ones, and return their URLs."""
    return page.locator("img").evaluate_all(
        """images => Promise.all(images.map(image => {
            image.loading = "eager";
            return image.decode().then(() => image.src);
        }))"""
    )


def read_svg_labels(page, svg_url):
    """Navigate to `svg_url` and return the contents of its text elements."""
    page.goto(svg_url)
    return page.locator("text").all_text_contents()
