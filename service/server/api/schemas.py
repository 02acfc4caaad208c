"""The response bodies that the routes build. The OpenAPI schemas are generated from them.

They are TypedDicts, so mypy checks them and orjson serializes them with no run-time validation.
The bodies that `service.results` builds are defined in that package.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, TypeAlias

import orjson
from pydantic import Field, WithJsonSchema
from typing_extensions import TypedDict

from service.core.labels import Label
from service.results.job_result import JobResult, Message
from service.results.responses import (
    EpisodeSteps,
    EpisodeSummary,
    PageBody,
    Status,
    SweepProgress,
    Table,
    override_schema,
)
from service.results.training_responses import Curve, Variant
from service.spec.rank_metric import RankMetric

Timestamp: TypeAlias = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


def format_timestamp(unix_seconds: float) -> Timestamp:
    """Return the time `unix_seconds` in RFC 3339 format, in UTC with milliseconds."""
    timestamp = datetime.fromtimestamp(unix_seconds, UTC)
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_optional_timestamp(unix_seconds: float | None) -> Timestamp | None:
    return None if unix_seconds is None else format_timestamp(unix_seconds)


class FieldError(TypedDict):
    """One invalid value in a request."""

    pointer: Annotated[
        str, Field(description="A JSON Pointer into the body, or a query parameter's name.")
    ]
    detail: str


class Problem(TypedDict):
    """An error, as RFC 9457 problem details."""

    type: str
    title: str
    status: int
    detail: str
    errors: NotRequired[list[FieldError]]


class JobProgress(TypedDict):
    episodes: int
    steps: int
    fraction: float


class Job(TypedDict):
    id: str
    name: str | None
    status: Status
    spec: Annotated[
        orjson.Fragment,
        override_schema(dict[str, Any]),
        Field(description="The spec with all defaults resolved. Posting it repeats the job."),
    ]
    request: Annotated[
        orjson.Fragment | None,
        override_schema(dict[str, Any] | None),
        Field(
            description="The spec as submitted, with large inputs as dataset references. "
            "Null for a job stored by version 0.1."
        ),
    ]
    progress: JobProgress
    attempts: int
    sweep: str | None
    created_at: Timestamp
    started_at: Timestamp | None
    finished_at: Timestamp | None
    error: Annotated[orjson.Fragment | None, override_schema(Message | None)]
    result: Annotated[orjson.Fragment | None, override_schema(JobResult | None)]
    tables: NotRequired[dict[str, Table]]


class JobPage(PageBody):
    items: list[Job]


class EpisodePage(PageBody):
    items: list[EpisodeSummary]


class Episode(EpisodeSummary, EpisodeSteps):
    """One episode with its steps."""

    action_names: list[Label]


class Alias(TypedDict):
    name: str
    job: str


class AliasAssignment(TypedDict):
    job: Annotated[str, Field(description="The job may have been deleted since.")]
    created_at: Annotated[Timestamp | None, Field(description="Null if set by version 0.1.")]
    rollback: bool


class AliasDetails(Alias):
    previous: Annotated[str | None, Field(description="The job that a rollback returns to.")]
    history: Annotated[
        list[AliasAssignment],
        Field(description="The last 100 assignments, starting with the current one."),
    ]


class AliasList(TypedDict):
    items: list[Alias]


class SweepSummary(SweepProgress):
    id: str
    name: str | None
    created_at: Timestamp


class Sweep(SweepSummary):
    seeds: list[int]
    rank_by: Annotated[
        RankMetric | None, Field(description="null if no metric is comparable across the variants.")
    ]
    variants: Annotated[list[Variant], Field(description="Best first, by `rank_by`.")]


class SweepPage(PageBody):
    items: list[SweepSummary]


class MeanCurve(Curve):
    """A variant's learning curve, averaged over seeds."""

    settings: dict[str, Any]


class MeanCurves(TypedDict):
    variants: list[MeanCurve]


class AxisInfo(TypedDict):
    name: str
    size: int


class EnvironmentInfo(TypedDict):
    """An environment. The optional members are absent if it has required options."""

    id: str
    description: str | None
    gamma: float
    defaults: NotRequired[dict[str, Any]]
    axes: NotRequired[list[AxisInfo]]
    actions: NotRequired[list[Label]]
    live: NotRequired[
        Annotated[bool, Field(description="Whether it is simulated and has no transition model.")]
    ]
    options: Annotated[dict[str, Any], Field(description="A JSON Schema of the options.")]


class EnvironmentList(TypedDict):
    items: list[EnvironmentInfo]


class AlgorithmInfo(TypedDict):
    name: str
    kind: str
    description: str
    tables: list[str]
    hyperparameters: Annotated[dict[str, Any], Field(description="The default values.")]


class AlgorithmList(TypedDict):
    items: list[AlgorithmInfo]


class Health(TypedDict):
    status: Literal["ok"]
