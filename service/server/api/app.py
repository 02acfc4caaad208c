"""The Flask application of the JSON API."""

from flask import Flask, Response
from flask_swagger_ui import get_swaggerui_blueprint

from service.jobs.backend import Backend
from service.server.api import (
    aliases,  # noqa: F401
    datasets,  # noqa: F401
    diff,  # noqa: F401
    episodes,  # noqa: F401
    history,  # noqa: F401
    jobs,  # noqa: F401
    lookups,  # noqa: F401
    sweeps,  # noqa: F401
    system,  # noqa: F401
    tables,  # noqa: F401
)
from service.server.api.access import AccessControl, disable_session_caching
from service.server.api.backend import BACKEND_EXTENSION
from service.server.api.middleware import RequestMiddleware
from service.server.api.openapi import build_document
from service.server.api.problems import handle_error
from service.server.api.responses import make_cached_json_response
from service.server.api.routing import blueprint
from service.settings import Settings


def create_api(settings: Settings) -> tuple[Flask, RequestMiddleware]:
    """Return the application for `settings` and its middleware.

    Importing a route module registers its routes.
    """
    app = Flask("service", static_folder=None)
    app.extensions[BACKEND_EXTENSION] = backend = Backend(settings)
    app.url_map.merge_slashes = False
    app.register_error_handler(Exception, handle_error)
    if settings.api_key is not None:
        app.after_request(disable_session_caching)
    app.register_blueprint(blueprint)
    swagger_config = {"app_name": "valuegrid API", "validatorUrl": None}
    app.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", swagger_config))

    @app.get("/openapi.json")
    def get_openapi_document() -> Response:
        environments, needs_key = backend.repository.environments, settings.api_key is not None
        return make_cached_json_response(
            "openapi", lambda: build_document(environments, needs_key=needs_key)
        )

    middleware = RequestMiddleware(app.wsgi_app, AccessControl(settings), backend)
    app.wsgi_app = middleware  # type: ignore[method-assign]
    return app, middleware
