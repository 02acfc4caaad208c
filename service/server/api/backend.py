"""Access to the current application's `Backend`."""

from flask import current_app

from service.jobs.backend import Backend

BACKEND_EXTENSION = "valuegrid"


def get_backend() -> Backend:
    backend: Backend = current_app.extensions[BACKEND_EXTENSION]
    return backend
