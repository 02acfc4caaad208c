"""Routes about the service itself: environments, algorithms, health checks and metrics."""

import contextlib
import inspect

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from werkzeug.exceptions import ServiceUnavailable

from service.core.errors import InputError
from service.envs.base import EnvironmentConfig
from service.server.api.backend import get_backend
from service.server.api.metrics import render_metrics
from service.server.api.problems import SHORT_RETRY_SECONDS
from service.server.api.responses import (
    TypedResponse,
    make_cached_json_response,
    make_json_response,
)
from service.server.api.routing import route
from service.server.api.schemas import (
    AlgorithmInfo,
    AlgorithmList,
    EnvironmentInfo,
    EnvironmentList,
    Health,
)
from service.spec.algorithms import REGISTERED


def _describe_environment(
    environment_id: str, config_class: type[EnvironmentConfig]
) -> EnvironmentInfo:
    options_schema = config_class.model_json_schema()
    options_schema["properties"].pop("id")
    info: EnvironmentInfo = {
        "id": environment_id,
        "description": inspect.getdoc(config_class),
        "gamma": config_class.default_gamma,
        "options": options_schema,
    }
    # An environment with required options has no default configuration.
    with contextlib.suppress(InputError):
        config = config_class.parse({}, get_backend().repository.create_parse_context())
        info["defaults"] = config.to_json()
        info["axes"] = [{"name": axis.name, "size": axis.size} for axis in config.space.axes]
        info["actions"] = config.space.actions
        info["live"] = config.requires_simulator
    return info


@route("GET", "/v1/environments", extra_statuses=(304,))
def list_environments() -> TypedResponse[EnvironmentList]:
    """List the environments, with their defaults and a JSON Schema of their options."""
    catalog = get_backend().repository.environments
    return make_cached_json_response(
        "environments",
        lambda: EnvironmentList(items=list(map(_describe_environment, catalog, catalog.values()))),
    )


@route("GET", "/v1/algorithms")
def list_algorithms() -> TypedResponse[AlgorithmList]:
    """List the algorithms, with their tables and default hyperparameters.

    A null gamma or budget is derived from the problem.
    """
    items = [
        AlgorithmInfo(
            name=algorithm.name,
            kind=algorithm.kind,
            description=algorithm.summary,
            tables=list(algorithm.tables),
            hyperparameters={"gamma": None} | algorithm.defaults,
        )
        for algorithm in REGISTERED
    ]
    return make_json_response(AlgorithmList(items=items))


@route("GET", "/healthz")
def get_health() -> TypedResponse[Health]:
    """Check liveness: responds with 200 while the process is running."""
    return make_json_response(Health(status="ok"))


@route("GET", "/readyz")
def get_readiness() -> TypedResponse[Health]:
    """Check readiness: responds with 200 if the database is available and its schema is current."""
    backend = get_backend()
    is_schema_current = backend.monitoring.is_schema_current()
    backend.outage_logger.record_recovery()
    if not is_schema_current:
        raise ServiceUnavailable(
            "The database schema does not match this version. Run `valuegrid migrate`.",
            retry_after=SHORT_RETRY_SECONDS,
        )
    return make_json_response(Health(status="ok"))


@route("GET", "/metrics", formats=("txt",))
def get_metrics() -> Response:
    """Get the Prometheus metrics."""
    return Response(render_metrics(get_backend().monitoring), content_type=CONTENT_TYPE_PLAIN_0_0_4)
