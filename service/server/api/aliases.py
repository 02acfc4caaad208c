"""Alias routes."""

from flask import Response, request
from werkzeug.exceptions import PreconditionFailed

from service.core.errors import InputError
from service.core.validation import StrictModel
from service.jobs.alias_service import validate_alias_name
from service.jobs.records import AliasRecord
from service.server.api.backend import get_backend
from service.server.api.request_body import read_json_body
from service.server.api.responses import TypedResponse, make_empty_response, make_json_response
from service.server.api.routing import route
from service.server.api.schemas import (
    Alias,
    AliasAssignment,
    AliasDetails,
    AliasList,
    format_optional_timestamp,
)
from service.storage.errors import NotFoundError


class AliasRequest(StrictModel):
    job: str


def _check_preconditions(record: AliasRecord | None) -> None:
    """Raise a 412 unless `record` satisfies the request's If-Match and If-None-Match headers."""
    # The comparison is weak, because a proxy that compresses a response weakens its ETag.
    if record is None:
        if "If-Match" in request.headers:
            raise PreconditionFailed("If-Match was sent, but the alias does not exist.")
    elif (
        "If-Match" in request.headers and not request.if_match.contains_weak(str(record.version))
    ) or request.if_none_match.contains_weak(str(record.version)):
        raise PreconditionFailed(
            f"Alias @{record.name} points to job {record.job_id} and has the ETag "
            f'"{record.version}", which fails the If-Match or If-None-Match condition.'
        )


def _make_alias_response(record: AliasRecord) -> TypedResponse[Alias]:
    response = make_json_response(Alias(name=record.name, job=record.job_id))
    response.set_etag(str(record.version))
    return response


@route("PUT", "/v1/aliases/<alias>", body=AliasRequest, extra_statuses=(409, 412))
def put_alias(alias: str) -> TypedResponse[Alias]:
    """Atomically point an alias at a succeeded job."""
    validate_alias_name(alias)
    job_reference = AliasRequest.parse(read_json_body()).job
    try:
        record = get_backend().aliases.set_alias(alias, job_reference, _check_preconditions)
    except NotFoundError as error:
        raise InputError(str(error), "job") from None
    return _make_alias_response(record)


@route("POST", "/v1/aliases/<alias>/rollback", extra_statuses=(409, 412))
def roll_back_alias(alias: str) -> TypedResponse[Alias]:
    """Return an alias to its previous job."""
    return _make_alias_response(get_backend().aliases.roll_back_alias(alias, _check_preconditions))


@route("GET", "/v1/aliases")
def list_aliases() -> TypedResponse[AliasList]:
    """List the aliases."""
    job_ids = get_backend().aliases.list_aliases()
    items = [Alias(name=name, job=job_id) for name, job_id in job_ids.items()]
    return make_json_response(AliasList(items=items))


@route("GET", "/v1/aliases/<alias>", extra_statuses=(304,))
def get_alias(alias: str) -> TypedResponse[AliasDetails]:
    """Get an alias with its history. The ETag changes whenever the alias moves."""
    record = get_backend().aliases.get_alias(alias)
    history = [
        AliasAssignment(
            job=assignment.job_id,
            created_at=format_optional_timestamp(assignment.created_at),
            rollback=assignment.is_rollback,
        )
        for assignment in record.history
    ]
    response = make_json_response(
        AliasDetails(
            name=alias, job=record.job_id, previous=record.previous_job_id, history=history
        )
    )
    response.set_etag(str(record.version))
    response.headers["Cache-Control"] = "private, no-cache"
    if request.if_none_match.contains_weak(str(record.version)):
        response.status_code = 304
    return response


@route("DELETE", "/v1/aliases/<alias>", status=204, extra_statuses=(412,))
def delete_alias(alias: str) -> Response:
    """Delete an alias and its history, but not its jobs."""
    get_backend().aliases.delete_alias(alias, _check_preconditions)
    return make_empty_response()
