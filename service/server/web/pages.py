"""The blueprint, response headers and rendering that all pages share."""

import base64
import hashlib
from importlib.resources import files

from flask import Blueprint, Response, render_template, request

from service.server.api.access import READ_ONLY_ENVIRON_KEY
from service.server.api.backend import get_backend

pages = Blueprint("pages", __name__, static_folder="static", template_folder="templates")

# Inlined in every page, because static files require the API key and the sign-in page must not.
BASE_STYLE = files("service.server.web").joinpath("templates/base.css").read_text(encoding="utf-8")
_BASE_STYLE_HASH = base64.b64encode(hashlib.sha256(BASE_STYLE.encode()).digest()).decode()

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
        f"style-src 'self' 'sha256-{_BASE_STYLE_HASH}'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


def render_page(template: str, status: int = 200, **context: object) -> Response:
    """Return `template`, rendered with the variables `context`, with the HTTP `status`."""
    html = render_template(
        template,
        base_style=BASE_STYLE,
        needs_key=get_backend().settings.api_key is not None,
        is_read_only=request.environ.get(READ_ONLY_ENVIRON_KEY, False),
        **context,
    )
    return Response(html, status, PAGE_HEADERS, mimetype="text/html")


@pages.get("/favicon.ico")
def get_favicon() -> Response:
    return pages.send_static_file("icon.svg")
