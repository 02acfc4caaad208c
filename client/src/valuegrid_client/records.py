"""The plain values that the client returns."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypeAlias, TypedDict

Document: TypeAlias = dict[str, Any]
"""A parsed JSON object."""
Label: TypeAlias = int | str
State: TypeAlias = Label | list[Label]


@dataclass(frozen=True)
class Dataset:
    """An uploaded log or transition table. `document` is the service's summary of it."""

    id: str
    document: Document = field(repr=False, compare=False)


@dataclass(frozen=True)
class Alias:
    """An alias at one point in time.

    Attributes:
        job_id: The job that it points to.
        etag: Pass it as `if_match` to change the alias only if it has not moved since.
        previous_job_id: The job that a rollback returns to.
        history: `{"job", "created_at", "rollback"}` per assignment, starting with the current one.
    """

    name: str
    job_id: str
    etag: str
    previous_job_id: str | None
    history: list[Document] = field(repr=False)


class LookupResult(TypedDict):
    """The value and the greedy actions of one state. None means no estimate."""

    state: State
    value: float | None
    q: list[float | None] | None
    action: Label | None
    action_name: Label | None
    best_actions: list[Label]
    time: NotRequired[int]
    gain: NotRequired[float | None]


class StateDiff(TypedDict):
    """One state in which two jobs differ."""

    state: State
    action: Label | None
    other_action: Label | None
    value: float | None
    other_value: float | None


@dataclass(frozen=True)
class Diff:
    """The number of states in which two jobs differ, and the first of those states."""

    changed_count: int
    items: list[StateDiff]
