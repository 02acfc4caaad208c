"""The response bodies that this package builds. The OpenAPI schemas are generated from them.

Values are serialized with orjson, which accepts numpy arrays and writes NaN as null.
"""

from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from pydantic import Field, GetPydanticSchema
from typing_extensions import TypedDict

from service.core.labels import Label

Status: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]
State: TypeAlias = Label | list[int]
"""A user-defined label, or one coordinate per state axis."""


def override_schema(json_type: Any) -> GetPydanticSchema:
    """Return an annotation that gives a numpy or pre-serialized field the schema of `json_type`."""
    return GetPydanticSchema(lambda _, handler: handler(json_type))


class PageBody(TypedDict):
    next: Annotated[str | None, Field(description="The next page's cursor; null on the last page.")]


class TableAxis(TypedDict):
    """One dimension of a table's grid."""

    name: str
    components: NotRequired[
        Annotated[list[str], Field(description="The component names, if the labels are vectors.")]
    ]
    labels: NotRequired[list[bool | float | str | list[int | str]]]


class Table(TypedDict):
    """A table as a nested array with named axes."""

    name: str
    shape: list[int]
    axes: list[TableAxis]
    cost: NotRequired[Annotated[bool, Field(description="true if the job minimizes costs.")]]
    grid: Annotated[
        list[Any],
        Field(description="Nested arrays with the dimensions in `shape`. null means no estimate."),
    ]


class LookupResult(TypedDict):
    """The value and the greedy actions of one state."""

    state: State
    value: float | None
    q: list[float | None] | None
    action: Label | None
    action_name: Label | None
    best_actions: Annotated[
        list[Label], Field(description="All actions that are tied for the best `q`.")
    ]
    time: NotRequired[Annotated[int, Field(description="Only for a finite horizon.")]]
    gain: NotRequired[Annotated[float | None, Field(description="Only for the average criterion.")]]


class LookupResultList(TypedDict):
    """The results of a batch, in the order of its states."""

    items: Annotated[
        list[LookupResult | None], Field(description="null only with `on_unknown=null`.")
    ]


class EpisodeSummary(TypedDict):
    """The totals of one episode."""

    index: int
    total_reward: float
    length: int
    ended: Literal["terminated", "truncated"]
    recorded: Annotated[bool, Field(description="Whether the episode's steps are stored.")]


# The functional syntax is required because `return` is a keyword.
EpisodeStep = TypedDict(
    "EpisodeStep",
    {
        "state": State,
        "action": Label | None,
        "reward": float,
        "return": Annotated[float, Field(description="The discounted return from this step.")],
    },
)


class EpisodeEnding(TypedDict):
    """What follows an episode's last step."""

    final_state: State | None
    final_action: NotRequired[Label | None]
    truncation_penalty: NotRequired[float]


class EpisodeSteps(EpisodeEnding):
    """One page of an episode's steps."""

    steps: Annotated[
        list[EpisodeStep] | None, Field(description="null unless the episode was recorded.")
    ]
    next: NotRequired[
        Annotated[str | None, Field(description="The cursor of the steps after `limit`.")]
    ]


class JobCounts(TypedDict):
    """The number of a sweep's jobs, in total and per status."""

    jobs: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    fraction: Annotated[float, Field(description="The fraction of jobs that have finished.")]


class SweepProgress(TypedDict):
    """A sweep's status and job counts."""

    status: Status
    progress: JobCounts
