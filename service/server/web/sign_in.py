"""Browser sign-in: exchanges the API key for a session cookie."""

import re
from datetime import timedelta

import werkzeug
from flask import Response, current_app, redirect, request

from service.server.api.access import SESSION_COOKIE, SIGN_IN_PATH, AccessControl
from service.server.api.backend import get_backend
from service.server.web.pages import pages, render_page

ACCESS_CONTROL_EXTENSION = "valuegrid.access"
COOKIE_MAX_AGE = timedelta(days=30)
MAX_FORM_BYTES = 16_384
# Prevents open redirects. Browsers parse a second slash or a backslash as the start of a host name,
# and they ignore tabs and newlines.
_LOCAL_PATH_PATTERN = re.compile(r"/(?!/)[^\\\x00-\x1f\x7f]*")


def render_sign_in_page(destination: str, *, is_invalid_key: bool = False) -> Response:
    """Return the 401 sign-in form, which redirects to the path `destination` on success."""
    page = render_page("sign_in.html", 401, destination=destination, is_invalid_key=is_invalid_key)
    page.headers["WWW-Authenticate"] = "Bearer"
    return page


@pages.route(SIGN_IN_PATH, methods=["GET", "POST"])
def sign_in() -> werkzeug.Response:
    if request.method != "POST" or get_backend().settings.api_key is None:
        return redirect("/", 303)
    access_control: AccessControl = current_app.extensions[ACCESS_CONTROL_EXTENSION]
    request.max_content_length = MAX_FORM_BYTES
    next_path = request.form.get("next", "")
    destination = next_path if _LOCAL_PATH_PATTERN.fullmatch(next_path) else "/"
    session_token = access_control.find_session_token(request.form.get("key", "").encode())
    if session_token is None:
        return render_sign_in_page(destination, is_invalid_key=True)
    response = redirect(destination, 303)
    response.set_cookie(
        SESSION_COOKIE,
        session_token,
        max_age=COOKIE_MAX_AGE,
        httponly=True,
        samesite="Lax",
        secure=request.is_secure or request.headers.get("Origin", "").startswith("https:"),
    )
    return response


@pages.post("/sign-out")
def sign_out() -> werkzeug.Response:
    response = redirect("/", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response
