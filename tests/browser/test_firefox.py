"""One pass through the main flows in Firefox, whose stock build Playwright cannot drive."""

import shutil

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.conftest import require_program
from tests.support.service import ROOT

TIMEOUT_SECONDS = 120


class FirefoxPage:
    """Operates the pages at `base_url`, and collects console errors and external requests."""

    def __init__(self, driver, base_url):
        self.driver, self.base_url, self.violations = driver, base_url, []
        driver.script.add_javascript_error_handler(lambda error: self.violations.append(error.text))
        driver.script.add_console_message_handler(self._record_console_error)

    def _record_console_error(self, message):
        if message.level == "error":
            self.violations.append(message.text)

    def _wait_until(self, predicate):
        errors = NoSuchElementException, StaleElementReferenceException
        return WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.1, errors).until(lambda _: predicate())

    def open_path(self, path):
        self.driver.get(self.base_url + path)

    def find_element(self, selector):
        return self._wait_until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def wait_for_text(self, selector, text):
        self._wait_until(lambda: text in self.find_element(selector).get_property("textContent"))
        self._wait_until(lambda: self.run_script("document.readyState") == "complete")
        urls = self.run_script("performance.getEntriesByType('resource').map(entry => entry.name)")
        self.violations += [url for url in urls if not url.startswith(f"{self.base_url}/")]

    def run_script(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def click_text(self, text):
        path = f'//*[self::a or self::button][normalize-space()="{text}"]'
        element = self._wait_until(lambda: self.driver.find_element(By.XPATH, path))
        self._wait_until(element.is_displayed)
        element.click()

    def select_option(self, selector, text):
        self.wait_for_text(selector, text)
        Select(self.find_element(selector)).select_by_visible_text(text)


@pytest.fixture
def firefox(service):
    options = webdriver.FirefoxOptions()
    executable_path = shutil.which("firefox-esr") or shutil.which("firefox")
    options.binary_location = require_program(executable_path, "Firefox")
    options.enable_bidi = True
    options.add_argument("-headless")
    # With both paths given, Selenium downloads nothing.
    geckodriver = webdriver.FirefoxService(
        require_program(shutil.which("geckodriver"), "geckodriver")
    )
    with webdriver.Firefox(options, geckodriver) as driver:
        page = FirefoxPage(driver, service.url)
        yield page
    assert page.violations == []


@pytest.mark.slow
def test_main_flows_work_in_firefox(firefox, api):
    firefox.open_path("/")
    firefox.click_text("Submit")
    firefox.wait_for_text("#frame-label", "After 4 episodes")
    firefox.find_element("#frame").send_keys(Keys.HOME)
    firefox.wait_for_text("#frame-label", "After 1 episode,")
    firefox.click_text("View an episode")
    firefox.wait_for_text("#step-summary", "starts at (7, 7)")
    firefox.find_element("#position").send_keys(Keys.END)
    firefox.wait_for_text("#step-summary", "Return of step 1,")
    assert firefox.find_element('[data-cell="0,1"] .return').text == "24"

    firefox.open_path("/")
    firefox.select_option("#environment", "FrozenLake-v1")
    firefox.click_text("Submit")
    firefox.wait_for_text("#error-curves", "RMS error of the values")
    firefox.driver.back()
    firefox.wait_for_text("#highlights", "FrozenLake-v1")

    firefox.click_text("Upload a log")
    firefox.wait_for_text("h1", "log")
    firefox.find_element("#log-file").send_keys(str(ROOT / "examples" / "subscriptions.csv"))
    firefox.wait_for_text("#upload-errors", "Select the state")
    roles = {"customer": "episode", "status": "state", "offer": "action", "margin": "reward"}
    for column, role in roles.items():
        firefox.select_option(f'[aria-label="{column}"]', role)
    firefox.select_option("#episode-end", "were cut off")
    firefox.click_text("Apply")
    firefox.click_text("Recommend a policy")
    firefox.wait_for_text("#estimate", "Estimated improvement")
    firefox.find_element('[type="search"]').send_keys("risk")
    firefox.wait_for_text("#state-table", "1–1 of 1 states")
    firefox.find_element("#other").clear()
    firefox.find_element("#other").send_keys(firefox.find_element("header code").text, Keys.ENTER)
    firefox.wait_for_text("#diff", "differs in 0 states")

    base = {"environment": "CliffWalking-v1", "hyperparameters": {"episodes": 100}}
    request = {"base": base, "vary": {"algorithm": ["q_learning", "sarsa"]}, "seeds": 2}
    firefox.open_path(f"/sweeps/{api.run(request, 'sweeps')['id']}")
    firefox.click_text("Optimality gap")
    firefox.wait_for_text('[aria-sort="ascending"]', "Optimality gap")
