"""Routes for uploaded logs and transition tables."""

from typing import Annotated

from flask import Response, request
from pydantic import Field
from typing_extensions import TypedDict

from service.core.errors import InputError
from service.datasets.logs.episode_ends import EpisodeEnd
from service.datasets.summary import DatasetRecord
from service.datasets.tables import TableKind, TableOptions
from service.datasets.tables.schema import COLUMN_ALIASES
from service.results.job_result import Message
from service.results.responses import PageBody
from service.server.api.backend import get_backend
from service.server.api.request_body import read_body
from service.server.api.responses import (
    TypedResponse,
    format_cursor,
    make_empty_response,
    make_json_response,
    make_page_response,
)
from service.server.api.routing import FILE_UPLOAD, PageQuery, Query, route

ColumnName = Annotated[str | None, Field(description="The file's name for this column.")]
ColumnNames = Annotated[
    str | None,
    Field(description="The file's name for this column, or comma-separated names for a vector."),
]


class UploadQuery(Query):
    kind: TableKind | None = Field(
        None, description="Default: `transitions` for a table with `probability` and no `episode`."
    )
    episode_end: EpisodeEnd | None = Field(
        None, description="How episodes ended, for a log without flag columns."
    )
    ignore: str | None = Field(None, description="Comma-separated columns of the file to skip.")
    episode: ColumnName = None
    state: ColumnNames = None
    action: ColumnName = None
    reward: ColumnName = None
    cost: ColumnName = None
    next_state: ColumnNames = None
    terminated: ColumnName = None
    terminal: Annotated[str | None, Field(description="The same as `terminated`.")] = None
    truncated: ColumnName = None
    done: ColumnName = None
    step: ColumnName = None
    timestamp: ColumnName = None
    propensity: ColumnName = None
    probability: ColumnName = None

    def to_table_options(self) -> TableOptions:
        if self.terminal and self.terminated:
            raise InputError("terminal and terminated are one column. Map only one of them.")
        values = self.model_dump() | {"terminated": self.terminated or self.terminal}
        mapping = {name: str(values[name]) for name in COLUMN_ALIASES if values[name]}
        return TableOptions(mapping, self.kind, (*self.ignore.split(","),) if self.ignore else ())


class Dataset(TypedDict):
    """The size of a dataset, and how the file of its latest upload was read."""

    id: str
    kind: TableKind
    episodes: Annotated[int | None, Field(description="Null for a transition table.")]
    steps: Annotated[int | None, Field(description="Null for a transition table.")]
    transitions: Annotated[int | None, Field(description="Null for a log.")]
    states: int
    actions: int
    columns: Annotated[
        dict[str, list[str]], Field(description="The file's columns by standard name.")
    ]
    ignored_columns: list[str]
    warnings: list[Message]


class DatasetPage(PageBody):
    items: list[Dataset]


def serialize_dataset(record: DatasetRecord) -> Dataset:
    """Return the response body for `record`."""
    is_log = record.kind == "log"
    return {
        "id": record.id,
        "kind": record.kind,
        "episodes": record.episode_count if is_log else None,
        "steps": record.row_count if is_log else None,
        "transitions": None if is_log else record.row_count,
        "states": record.state_count,
        "actions": record.action_count,
        "columns": record.columns,
        "ignored_columns": record.ignored_columns,
        "warnings": [{"code": code, "message": message} for code, message in record.warnings],
    }


@route("POST", "/v1/datasets", status=201, query=UploadQuery, body=FILE_UPLOAD)
def upload_dataset(query: UploadQuery) -> TypedResponse[Dataset]:
    """Upload a log or a transition table as CSV, JSON Lines, Parquet or xlsx.

    The id is a digest of the content, whatever the format.
    """
    if request.mimetype == "multipart/form-data":
        raise InputError(
            "multipart/form-data is not supported. Send the file as the request body: "
            "curl --data-binary @log.csv."
        )
    options = query.to_table_options()
    record = get_backend().datasets.upload_dataset(read_body(), options, query.episode_end)
    return make_json_response(serialize_dataset(record), 201, f"/v1/datasets/{record.id}")


@route("GET", "/v1/datasets", query=PageQuery)
def list_datasets(query: PageQuery) -> TypedResponse[DatasetPage]:
    """List the uploaded datasets, most recently uploaded first."""
    page = get_backend().datasets.list_datasets(query.cursor, query.limit)
    items = list(map(serialize_dataset, page.records))
    return make_page_response(DatasetPage(items=items, next=format_cursor(page.next_cursor)))


@route("GET", "/v1/datasets/<dataset>")
def get_dataset(dataset: str) -> TypedResponse[Dataset]:
    """Get the size of a dataset, and how its file was read."""
    return make_json_response(serialize_dataset(get_backend().datasets.get_dataset(dataset)))


@route("DELETE", "/v1/datasets/<dataset>", status=204, extra_statuses=(409,))
def delete_dataset(dataset: str) -> Response:
    """Delete a dataset that no job uses."""
    get_backend().datasets.delete_dataset(dataset)
    return make_empty_response()
