"""Signing in and out, with each kind of API key."""

import pytest
from playwright.sync_api import expect

from tests.conftest import create_database
from tests.support.browser import click_button
from tests.support.service import Client, Service, load_example

API_KEY = "browser test key"
READ_ONLY_KEY = "browser test key for reads"


@pytest.fixture(scope="module")
def authenticated_service(request):
    keys = {"api_key": API_KEY, "read_only_api_key": READ_ONLY_KEY}
    with Service(create_database("sqlite", request), workers=0, **keys) as service:
        yield service


def sign_in(page, url, key):
    page.expected_statuses.add(401)
    page.goto(url)
    page.get_by_label("API key").fill(key)
    click_button(page, "Sign in")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()


def test_sign_in_sets_session_cookie_until_sign_out(page, authenticated_service):
    page.expected_statuses = {401}
    job = authenticated_service.api.submit(load_example("taxi"))
    page.goto(f"{authenticated_service.url}/jobs/{job['id']}")
    page.get_by_label("API key").fill("invalid key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Invalid API key.")
    page.get_by_label("API key").fill(API_KEY)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(job["name"])
    expect(page.locator("#curl-command")).to_contain_text(
        '"Authorization: Bearer $VALUEGRID_API_KEY"'
    )
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert API_KEY not in cookie["value"] + page.content() + authenticated_service.log

    page.goto(authenticated_service.url)
    click_button(page, "Submit")
    expect(page.locator("#progress")).to_contain_text("Waiting for a worker")
    click_button(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_pages_require_api_key_and_sign_in_rejects_external_redirects(authenticated_service):
    with Client(authenticated_service.url) as anonymous_client:
        for path in "/", "/static/editor.js", "/docs/":
            assert anonymous_client.get(path).json()["status"] == 401
        for redirect_url in "//a.invalid", "/\\a.invalid", "/\t/a.invalid", "https://a.invalid":
            response = anonymous_client.post(
                "/sign-in", data={"key": API_KEY, "next": redirect_url}
            )
            assert response.headers["Location"] == "/"


def test_back_after_sign_out_shows_nothing_private(page, authenticated_service):
    url = authenticated_service.url
    job = authenticated_service.api.submit(load_example("taxi") | {"name": "private job"})
    sign_in(page, f"{url}/jobs/{job['id']}", API_KEY)
    assert "private job" in page.goto(f"{url}/v1/jobs/{job['id']}").text()
    page.goto(url)
    page.fill("#spec", "private draft")
    click_button(page, "Sign out")
    for _ in range(3):
        expect(page.locator("h1")).to_have_text("Sign in")
        assert "private" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")
        page.go_back()


def test_read_only_session_has_no_controls_that_write(page, authenticated_service):
    url, api = authenticated_service.url, authenticated_service.api
    job = api.submit(load_example("taxi"))
    sweep = api.submit({"base": load_example("taxi"), "seeds": 1}, "sweeps")
    sign_in(page, url, READ_ONLY_KEY)
    for path in "/", "/upload", f"/jobs/{job['id']}", f"/sweeps/{sweep['id']}":
        assert page.goto(url + path).status == 200
        assert set(page.locator("button, .button").all_inner_texts()) <= {"Sign out", "Copy"}
