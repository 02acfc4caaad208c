import shutil

import pytest

from tests.conftest import require_program
from tests.support.browser import launch_chromium, open_monitored_page, start_playwright
from tests.support.service import load_example


@pytest.fixture(scope="package")
def playwright():
    with start_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    return launch_chromium(playwright, require_program(shutil.which("chromium"), "Chromium"))


@pytest.fixture
def page(browser, service):
    with open_monitored_page(browser, service.url) as page:
        yield page


@pytest.fixture(scope="package")
def maze_job(api):
    return api.run(load_example("maze-routes") | {"snapshots": 4})
