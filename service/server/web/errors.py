"""HTML error pages for browsers."""

from wsgiref.types import WSGIEnvironment

import orjson
from flask import Flask, Response, request

from service.server.api.problems import ERROR_HEADERS, handle_error
from service.server.web.pages import pages, render_page
from service.server.web.sign_in import render_sign_in_page


def render_error(error: Exception) -> Response:
    """Return `error` as an HTML page for page requests, and as problem details otherwise."""
    problem_response = handle_error(error)
    is_page_request = request.blueprint == pages.name or (
        _is_browser_navigation(request.environ) and not request.path.startswith("/v1/")
    )
    return _render_error_page(problem_response) if is_page_request else problem_response


def render_auth_error(app: Flask, problem_response: Response, environ: WSGIEnvironment) -> Response:
    """Convert the access error `problem_response` to HTML if `environ` is a browser navigation.

    The middleware calls this before `app` has created a request context.
    """
    if not _is_browser_navigation(environ):
        return problem_response
    with app.request_context(environ):
        if problem_response.status_code != 401:
            return _render_error_page(problem_response)
        destination = request.full_path.removesuffix("?") if request.method == "GET" else "/"
        return render_sign_in_page(destination)


def _is_browser_navigation(environ: WSGIEnvironment) -> bool:
    """Browsers start the Accept header with HTML; some other clients also list it, but later."""
    return str(environ.get("HTTP_ACCEPT", "")).startswith("text/html,application/xhtml")


def _render_error_page(problem_response: Response) -> Response:
    problem = orjson.loads(problem_response.get_data())
    page = render_page("error.html", problem_response.status_code, problem=problem)
    page.headers.extend(
        (name, value) for name, value in problem_response.headers if name in ERROR_HEADERS
    )
    return page
