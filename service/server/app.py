"""The complete Flask application: the JSON API and the web pages."""

from functools import partial

from flask import Flask

from service.server.api.app import create_api
from service.server.web import errors, filters, sign_in
from service.server.web.pages import pages
from service.settings import Settings


def create_app(settings: Settings) -> Flask:
    """Return the application for `settings`."""
    app, middleware = create_api(settings)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= filters.FILTERS
    app.extensions[sign_in.ACCESS_CONTROL_EXTENSION] = middleware.access_control
    app.register_blueprint(pages)
    app.register_error_handler(Exception, errors.render_error)
    middleware.render_auth_error = partial(errors.render_auth_error, app)
    return app
