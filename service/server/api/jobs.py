"""Routes that submit, read, list, cancel and delete jobs."""

from datetime import UTC, datetime
from typing import Annotated

import orjson
from flask import Response
from pydantic import BeforeValidator, Field

from service.core.errors import InputError, format_value, suggest_choice
from service.jobs.records import JobRecord
from service.results.responses import Status
from service.results.result import OPTIONAL_TABLES
from service.server.api.backend import get_backend
from service.server.api.request_body import get_idempotency_key, read_json_body
from service.server.api.responses import (
    TypedResponse,
    format_cursor,
    make_empty_response,
    make_json_response,
    make_page_response,
)
from service.server.api.routing import PageQuery, WaitQuery, route
from service.server.api.schemas import Job, JobPage, format_optional_timestamp, format_timestamp
from service.server.api.tables import make_response_with_tables
from service.spec.algorithms import ALGORITHMS, find_algorithm
from service.spec.request import Name


class JobQuery(WaitQuery):
    tables: str = Field(
        "", description="Comma-separated tables to embed if the job has succeeded: values,policy."
    )

    def parse_table_names(self, algorithm: str) -> list[str]:
        """Return the distinct names in `tables`. Raise `InputError` if `algorithm` lacks one."""
        names = self.tables.replace(",", " ").split()
        available_names = (*ALGORITHMS[algorithm].tables, *OPTIONAL_TABLES)
        for name in names:
            if name not in available_names:
                raise InputError(
                    f"{algorithm} does not produce the table {format_value(name)}. "
                    f"{suggest_choice(name, available_names)}",
                    "tables",
                )
        return list(dict.fromkeys(names))


def _parse_time(text: str) -> datetime:
    """Parse the ISO 8601 date or time `text`. Without an offset, it is in UTC."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            "Expected a date or time such as 2026-01-31 or 2026-01-31T12:00:00Z, with any + "
            f"encoded as %2B; got {format_value(text)}."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Time = Annotated[datetime, BeforeValidator(_parse_time)]


class JobListQuery(PageQuery):
    status: Status | None = None
    algorithm: str | None = None
    name: Name | None = None
    sweep: Name | None = Field(None, description="A sweep id.")
    created_before: Time | None = Field(None, description="An exclusive bound on `created_at`.")
    created_after: Time | None = Field(None, description="An exclusive bound on `created_at`.")


def serialize_job(record: JobRecord) -> Job:
    """Return the response body for `record`, without embedded tables."""
    return {
        "id": record.id,
        "name": record.name,
        "status": record.status,
        "spec": orjson.Fragment(record.spec_json),
        "request": orjson.Fragment(record.request_json) if record.request_json else None,
        "progress": {
            "episodes": record.episode_count,
            "steps": record.step_count,
            "fraction": record.completed_fraction,
        },
        "attempts": record.attempt_count,
        "sweep": record.sweep_id,
        "created_at": format_timestamp(record.created_at),
        "started_at": format_optional_timestamp(record.started_at),
        "finished_at": format_optional_timestamp(record.finished_at),
        "error": orjson.Fragment(record.error_json) if record.error_json else None,
        "result": orjson.Fragment(record.result_json) if record.result_json else None,
    }


def _wait_for_job(
    job_id: str, query: JobQuery, status: int = 200, location: str | None = None
) -> TypedResponse[Job]:
    """Long-poll for `query.wait` seconds, then embed `query.tables` if the job has succeeded."""
    backend = get_backend()
    record = backend.jobs.wait_for_job(job_id, query.wait)
    job = serialize_job(record)
    if record.status != "succeeded" or not query.tables:
        return make_json_response(job, status, location)
    result = backend.repository.load_result(record.id)
    # A submission has created its job by now, so a missing optional table cannot be an error.
    names = [
        name for name in query.parse_table_names(record.algorithm) if name in result.table_names
    ]
    return make_response_with_tables(job, result, names, status, location)


@route(
    "POST",
    "/v1/jobs",
    status=201,
    query=JobQuery,
    body="Spec",
    extra_statuses=(429,),
    accepts_idempotency_key=True,
)
def submit_job(query: JobQuery) -> TypedResponse[Job]:
    """Submit a job."""
    spec = read_json_body()
    if query.tables and isinstance(spec, dict) and "algorithm" in spec:
        # Reject unknown table names before the job is created.
        query.parse_table_names(find_algorithm(spec["algorithm"]).name)
    job_id = get_backend().submitter.submit_job(spec, get_idempotency_key())
    return _wait_for_job(job_id, query, 201, f"/v1/jobs/{job_id}")


@route("GET", "/v1/jobs", query=JobListQuery)
def list_jobs(query: JobListQuery) -> TypedResponse[JobPage]:
    """List jobs, newest first."""
    if query.algorithm is not None:
        find_algorithm(query.algorithm)
    page = get_backend().jobs.list_jobs(
        query.cursor,
        query.limit,
        status=query.status,
        algorithm=query.algorithm,
        name=query.name,
        sweep_id=query.sweep,
        created_before=query.created_before,
        created_after=query.created_after,
    )
    items = [serialize_job(record) for record in page.records]
    return make_page_response(JobPage(items=items, next=format_cursor(page.next_cursor)))


@route("GET", "/v1/jobs/<job>", query=JobQuery)
def get_job(job: str, query: JobQuery) -> TypedResponse[Job]:
    """Get a job."""
    record = get_backend().jobs.get_job(job)
    if not query.wait and not query.tables:
        return make_json_response(serialize_job(record))
    query.parse_table_names(record.algorithm)  # Reject unknown table names before waiting.
    return _wait_for_job(record.id, query)


@route("POST", "/v1/jobs/<job>/cancel", extra_statuses=(409,))
def cancel_job(job: str) -> TypedResponse[Job]:
    """Cancel a queued or running job."""
    job_service = get_backend().jobs
    job_id = job_service.cancel_job(job)
    return make_json_response(serialize_job(job_service.get_job(job_id)))


@route("DELETE", "/v1/jobs/<job>", status=204, extra_statuses=(409,))
def delete_job(job: str) -> Response:
    """Delete a job and all its data, unless an alias or an unfinished job needs it."""
    get_backend().jobs.delete_job(job)
    return make_empty_response()
