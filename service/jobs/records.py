"""The plain values that the services return. Timestamps are Unix times in seconds."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from service.results.responses import Status, SweepProgress
from service.results.training_responses import Variant
from service.spec.rank_metric import RankMetric
from service.storage.schema import ACTIVE_STATUSES

Record = TypeVar("Record")


def is_active(status: str) -> bool:
    """Return whether a job or sweep with `status` has yet to finish."""
    return status in ACTIVE_STATUSES


@dataclass(slots=True)
class Page(Generic[Record]):
    """One page of a listing. `next_cursor` is None on the last page."""

    records: list[Record]
    next_cursor: int | None


@dataclass(slots=True)
class JobRecord:
    """A stored job. The `*_json` fields stay serialized, so that polling need not parse them."""

    id: str
    cursor: int
    """The listing cursor of the jobs that are older than this one."""
    name: str | None
    status: Status
    algorithm: str
    sweep_id: str | None
    attempt_count: int
    episode_count: int
    step_count: int
    completed_fraction: float
    created_at: float
    started_at: float | None
    finished_at: float | None
    spec_json: str
    request_json: str | None
    error_json: str | None
    result_json: str | None

    @property
    def is_finished(self) -> bool:
        return not is_active(self.status)


@dataclass(slots=True)
class AliasAssignment:
    """One entry of an alias's history."""

    job_id: str
    created_at: float | None
    is_rollback: bool


@dataclass(slots=True)
class AliasRecord:
    """A stored alias. `history` is newest first, and starts with the current job."""

    name: str
    job_id: str
    previous_job_id: str | None
    version: int
    """Changes on every move, and is never reused, even if the alias is deleted and recreated."""
    history: list[AliasAssignment]


@dataclass(slots=True)
class SweepRecord:
    """A stored sweep, with the progress of its jobs."""

    id: str
    name: str | None
    created_at: float
    progress: SweepProgress


@dataclass(slots=True)
class RankedSweep(SweepRecord):
    """A sweep with its variants, best first."""

    seeds: list[int]
    rank_by: RankMetric | None
    is_cost: bool
    variants: list[Variant]
    succeeded_job_ids: set[str]
