"""Routes that download a job's tables, and the embedding of tables in a job's response."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import orjson
from flask import Response
from pydantic import Field

from service.core.errors import InputError, format_value, suggest_choice
from service.results import formats, responses, text
from service.results.plots import IMAGE_FORMATS, ImageFormat, draw_table
from service.results.result import Result
from service.results.table import Table, check_time
from service.server.api.backend import get_backend
from service.server.api.responses import (
    TypedResponse,
    compute_etag,
    encode_json,
    make_cached_response,
    make_conditional_response,
    make_json_response,
)
from service.server.api.routing import Query, route
from service.server.api.streaming import make_streamed_response
from service.storage.errors import NotFoundError

EXPORTERS: dict[str, Callable[[Table], Iterator[bytes]]] = {
    "json": lambda table: chain(formats.iter_json(table), [b"\n"]),
    "csv": formats.iter_csv,
    "npy": formats.iter_npy,
    "txt": text.iter_text,
}
TABLE_FORMATS = (*EXPORTERS, *IMAGE_FORMATS)
EXPORT_VERSION = 1
"""Part of a streamed export's ETag. Increment it when the content of an export changes."""


class TableQuery(Query):
    snapshot: int | None = Field(
        None, ge=0, description="The index of a snapshot to read instead of the final table."
    )
    time: int | None = Field(
        None, ge=0, description="One decision of a finite horizon, without the time axis."
    )


@route("GET", "/v1/jobs/<job>/tables/<name>", query=TableQuery, extra_statuses=(304, 409))
def get_table(job: str, name: str, query: TableQuery) -> TypedResponse[responses.Table]:
    """Get a table as a JSON grid."""
    return _make_table_response(job, name, "json", query)


@route(
    "GET",
    "/v1/jobs/<job>/tables/<name>.<format>",
    query=TableQuery,
    formats=TABLE_FORMATS,
    extra_statuses=(304, 409),
)
def export_table(job: str, name: str, format: str, query: TableQuery) -> Response:
    """Get a table as a file or an image."""
    return _make_table_response(job, name, format, query)


def make_response_with_tables(
    body: Mapping[str, Any],
    result: Result,
    table_names: list[str],
    status: int = 200,
    location: str | None = None,
) -> TypedResponse[Any]:
    """Return the nonempty `body` as JSON, with the tables `table_names` of `result` in `tables`.

    `status` and `location` are as in `make_json_response`.
    """
    tables = [*map(result.get_table, table_names)]

    def iter_parts() -> Iterator[bytes]:
        yield encode_json(body).removesuffix(b"}\n") + b',"tables":{'
        for index, table in enumerate(tables):
            yield b"," * bool(index) + f'"{table.name}":'.encode()
            yield from formats.iter_json(table)
        yield b"}}"

    if all(table.is_small for table in tables):
        return make_json_response(orjson.Fragment(b"".join(iter_parts())), status, location)
    headers = [("Location", location)] if location else []
    # A submission has created its job by now, so its response must not be refused.
    return make_streamed_response(iter_parts(), "json", status, headers, is_refusable=not location)


def _make_table_response(
    job: str, name: str, file_format: str, query: TableQuery
) -> TypedResponse[Any]:
    repository = get_backend().repository
    result = repository.get_result(job)
    _check_request(result, name, file_format, query)
    snapshot, time = query.snapshot, query.time
    cache_key = (result.id, name, snapshot, time)
    if file_format in IMAGE_FORMATS:
        render = partial(_render_image, result, name, file_format, query)
        response = make_cached_response(cache_key, file_format, render)
    else:
        open_table = partial(result.get_table, name, snapshot=snapshot, time=time)

        def export() -> Iterator[bytes]:
            return EXPORTERS[file_format](open_table())

        # A cached response then needs no open table.
        if repository.cache.get_or_compute(
            (cache_key, "is_small"), lambda: open_table().is_small, lambda _: 0
        ):
            response = make_cached_response(cache_key, file_format, lambda: b"".join(export()))
        else:
            response = make_conditional_response(
                compute_etag(repr((cache_key, file_format, EXPORT_VERSION)).encode()),
                lambda headers: make_streamed_response(export(), file_format, headers=headers),
            )
    stem = f"{result.id}-{name}"
    stem += "" if snapshot is None else f"-snapshot-{snapshot}"
    stem += "" if time is None else f"-time-{time}"
    response.headers.add("Content-Disposition", f'inline; filename="{stem}.{file_format}"')
    return response


def _check_request(result: Result, name: str, file_format: str, query: TableQuery) -> None:
    if name not in result.table_names:
        raise NotFoundError(
            f"This job has no table {format_value(name)}. "
            f"{suggest_choice(name, result.table_names)}"
        )
    if file_format not in TABLE_FORMATS:
        raise NotFoundError(
            f"Unknown table format {format_value(file_format)}. "
            f"{suggest_choice(file_format, TABLE_FORMATS)}"
        )
    check_time(query.time, result.horizon)
    if query.snapshot is None:
        return
    snapshot_count = result.metadata.snapshot_count
    if not snapshot_count:
        raise InputError('This job has no snapshots. Set "snapshots" in its spec.', "snapshot")
    if query.snapshot >= snapshot_count:
        message = f"Expected a snapshot from 0 to {snapshot_count - 1}; got {query.snapshot}."
        raise InputError(message, "snapshot")
    if name not in (snapshot_tables := result.list_snapshot_tables(query.snapshot)):
        message = f"Snapshots have no table {name}; they have {', '.join(snapshot_tables)}."
        raise InputError(message, "snapshot")


def _render_image(result: Result, name: str, image_format: ImageFormat, query: TableQuery) -> bytes:
    snapshot = query.snapshot
    names = result.table_names if snapshot is None else result.list_snapshot_tables(snapshot)
    get_table = partial(result.get_table, snapshot=snapshot, time=query.time)
    return draw_table(
        get_table(name),
        image_format,
        values=get_table("values") if "values" in names else None,
        policy=get_table("policy") if "policy" in names else None,
        title=result.title if snapshot is None else f"{result.title}, snapshot {snapshot}",
    )
