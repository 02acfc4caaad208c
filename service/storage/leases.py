"""Queries with which workers claim jobs, renew their leases and finish them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from service.core.arrays import Json
from service.storage import counters
from service.storage.database import Now
from service.storage.errors import UnsupportedVersionError
from service.storage.jobs import Row
from service.storage.schema import SPEC_FORMAT, jobs, outputs

OUT_OF_MEMORY_FAILURE = (
    "out_of_memory",
    "The job needs more memory than its worker has. Reduce the problem's size, or give each "
    "worker more memory.",
)
"""The error code and message."""

_LEASE_EXPIRY = Now() + sa.bindparam("lease_seconds", type_=sa.Double)
_CLAIM = (
    jobs.update()
    .values(
        status="running", attempt=jobs.c.attempt + 1, started_at=Now(), lease_until=_LEASE_EXPIRY
    )
    .returning(
        *jobs.c["id", "attempt", "worker", "format", "spec", "sweep_id", "variant", "priority"]
    )
)
_CLAIM_ONE = _CLAIM.where(jobs.c.id == sa.bindparam("job_id"), jobs.c.status == "queued")
# All transactions lock several jobs in the order of `seq`, which prevents deadlocks.
_LOCK_MANY = (
    sa.select(jobs.c.id, jobs.c.attempt, jobs.c.worker, jobs.c.status)
    .where(jobs.c.id.in_(sa.bindparam("job_ids", expanding=True)))
    .order_by(jobs.c.seq)
    .with_for_update()
)
# The concatenation keeps query planners off the status index, which may cover the whole queue.
_CLAIM_MANY = _CLAIM.where(
    jobs.c.id.in_(_LOCK_MANY.with_only_columns(jobs.c.id).correlate(None)),
    jobs.c.status + "" == "queued",
    jobs.c.attempt == 0,
)
_UPDATE_IF_LEASE_HELD = jobs.update().where(
    jobs.c.id == sa.bindparam("job_id"),
    jobs.c.attempt == sa.bindparam("claimed_attempt"),
    jobs.c.worker == sa.bindparam("claiming_worker"),
    jobs.c.status == "running",
)
_RENEW = _UPDATE_IF_LEASE_HELD.values(lease_until=_LEASE_EXPIRY)
_FINISH = _UPDATE_IF_LEASE_HELD.values(finished_at=Now())
_REQUEUE_VALUES = {"status": "queued", "started_at": None, "episodes": 0, "steps": 0, "fraction": 0}
_TERMINATE_STALLED_BACKENDS = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename = current_user"
    " AND application_name = current_setting('application_name')"
    " AND backend_xid IS NOT NULL AND wait_event = 'ClientRead'"
    " AND state_change < clock_timestamp() - make_interval(secs => :timeout_seconds)"
)


class Claim(NamedTuple):
    """A worker's lease on a job."""

    job_id: str
    attempt: int
    worker_name: str
    """With `attempt`, the fencing token: a write succeeds only while the job's row has both."""
    spec_format: int
    spec_json: str
    sweep_id: str | None
    variant: int | None
    priority: int

    def decode_spec(self) -> Json:
        """Return the stored spec. Raise `UnsupportedVersionError` if a later release wrote it."""
        if self.spec_format > SPEC_FORMAT:
            raise UnsupportedVersionError("Spec format", self.spec_format)
        return orjson.loads(self.spec_json)


class DeadWorker(NamedTuple):
    """A worker process that has exited."""

    name: str
    is_out_of_memory: bool


class LeaseLostError(Exception):
    """The job was cancelled, deleted or reassigned to another worker."""


def claim_jobs(
    connection: sa.Connection, job_ids: Sequence[str], worker_name: str, lease_seconds: float
) -> list[Claim]:
    """Lease `job_ids` to `worker_name` for `lease_seconds`, and return the claims by priority.

    A job that is not queued is skipped, which makes duplicate queue messages harmless. If there
    are several `job_ids`, so is a job with an earlier attempt, which must run alone.
    """
    parameters = {"worker": worker_name, "lease_seconds": lease_seconds}
    if len(job_ids) == 1:
        rows = connection.execute(_CLAIM_ONE, parameters | {"job_id": job_ids[0]})
    else:
        rows = connection.execute(_CLAIM_MANY, parameters | {"job_ids": job_ids})
    return sorted((Claim(*row) for row in rows), key=lambda claim: -claim.priority)


def _build_lease_parameters(claim: Claim) -> dict[str, Json]:
    return {
        "job_id": claim.job_id,
        "claimed_attempt": claim.attempt,
        "claiming_worker": claim.worker_name,
    }


def _update_if_lease_held(
    connection: sa.Connection, update: sa.Update, claim: Claim, values: dict[str, Json]
) -> None:
    if not connection.execute(update, _build_lease_parameters(claim) | values).rowcount:
        raise LeaseLostError


def _update_held_jobs(
    connection: sa.Connection, update: sa.Update, values: dict[Claim, dict[str, Json]]
) -> set[str]:
    """Apply `update` with each claim's `values` where its lease is held; return those job ids."""
    claims: Collection[Claim] = values.keys()
    if len(claims) > 1:
        rows = connection.execute(_LOCK_MANY, {"job_ids": [claim.job_id for claim in claims]})
        held_leases = {tuple(row[:3]) for row in rows if row.status == "running"}
        claims = [claim for claim in claims if claim[:3] in held_leases]
    parameters = [_build_lease_parameters(claim) | values[claim] for claim in claims]
    if not claims or not connection.execute(update, parameters).rowcount:
        return set()
    return {claim.job_id for claim in claims}


def renew_lease(
    connection: sa.Connection, claim: Claim, lease_seconds: float, progress: dict[str, Json]
) -> None:
    """Extend `claim` by `lease_seconds` and set the `progress` columns, or raise `LeaseLostError`.

    In a transaction, the row lock also prevents reassignment of the job until the commit.
    """
    _update_if_lease_held(connection, _RENEW, claim, {"lease_seconds": lease_seconds} | progress)


def finish_jobs(connection: sa.Connection, columns: dict[Claim, dict[str, Json]]) -> set[str]:
    """Set each claim's final `columns`, and return the ids of the jobs whose lease was held."""
    return _update_held_jobs(connection, _FINISH, columns)


def return_claims(connection: sa.Connection, claims: Sequence[Claim]) -> None:
    """Requeue the jobs of `claims`, which have not started, without counting an attempt."""
    values = {claim: _REQUEUE_VALUES | {"attempt": claim.attempt - 1} for claim in claims}
    _update_held_jobs(connection, _UPDATE_IF_LEASE_HELD, values)


def release_job(connection: sa.Connection, claim: Claim) -> None:
    """Requeue the job of `claim` without counting a lost attempt, or raise `LeaseLostError`."""
    _update_if_lease_held(connection, _UPDATE_IF_LEASE_HELD, claim, _REQUEUE_VALUES)


def build_failure_columns(code: str, message: str) -> dict[str, Json]:
    """Return the column values of a job that failed with the error `code` and `message`."""
    return {"status": "failed", "error": orjson.dumps({"code": code, "message": message}).decode()}


def delete_outputs(connection: sa.Connection, job_id: str) -> None:
    """Delete the partial outputs of an unsuccessful attempt at `job_id`."""
    connection.execute(outputs.delete().where(outputs.c.job_id == job_id))


class RecoveredJob(NamedTuple):
    id: str
    priority: int
    sweep_id: str | None
    lost_attempts: int
    has_failed: bool


def recover_jobs(
    connection: sa.Connection, max_attempts: int, dead_worker: DeadWorker | None = None
) -> list[RecoveredJob]:
    """Requeue the running jobs that have lost their worker, and return them.

    If the worker held a batch, the job that caused the loss is unknown, so it counts against none.
    Each then runs alone.

    Args:
        max_attempts: A job that has lost this many attempts fails instead.
        dead_worker: Select the jobs of this worker, instead of those whose lease has expired. If
            it ran out of memory, its job fails without a retry.
    """
    is_abandoned = (
        jobs.c.lease_until < Now() if dead_worker is None else jobs.c.worker == dead_worker.name
    )
    is_out_of_memory = dead_worker is not None and dead_worker.is_out_of_memory
    query = sa.select(*jobs.c["id", "priority", "sweep_id", "lost_attempts", "worker"])
    rows = connection.execute(
        query.where(jobs.c.status == "running", is_abandoned).with_for_update(skip_locked=True)
    ).all()
    batch_sizes, recovered_jobs = Counter(row.worker for row in rows), []
    for row in rows:
        ran_alone = batch_sizes[row.worker] == 1
        lost_attempts = row.lost_attempts + ran_alone
        has_failed = ran_alone and (is_out_of_memory or lost_attempts >= max_attempts)
        message = (
            f"The job's worker exited or stopped renewing its lease in {lost_attempts} attempt(s). "
            "The job may need more memory than a worker has; see the worker logs."
        )
        failure = OUT_OF_MEMORY_FAILURE if is_out_of_memory else ("worker_lost", message)
        new_values = (
            build_failure_columns(*failure) | {"finished_at": Now()}
            if has_failed
            else _REQUEUE_VALUES
        )
        update = jobs.update().where(jobs.c.id == row.id)
        connection.execute(update.values(lost_attempts=lost_attempts, **new_values))
        # A requeued job keeps its outputs, which its next attempt trims to the checkpoint.
        if has_failed:
            delete_outputs(connection, row.id)
        recovered_jobs.append(
            RecoveredJob(row.id, row.priority, row.sweep_id, lost_attempts, has_failed)
        )
    if rows:
        failed_count = sum(job.has_failed for job in recovered_jobs)
        counters.increment_counters(connection, {"lost": len(rows), "ended:failed": failed_count})
    return recovered_jobs


def terminate_stalled_writes(connection: sa.Connection, timeout_seconds: float) -> None:
    """Terminate Postgres write transactions that have waited `timeout_seconds` for their client.

    The idle-in-transaction timeout does not apply to a client that stalls in the middle of a
    statement, so that client would keep its job's row locked.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(_TERMINATE_STALLED_BACKENDS, {"timeout_seconds": timeout_seconds})


def has_expired_lease(connection: sa.Connection) -> bool:
    """Return whether the lease of any running job has expired."""
    return bool(
        connection.scalar(
            sa.select(sa.exists().where(jobs.c.status == "running", jobs.c.lease_until < Now()))
        )
    )


def list_queued_jobs(connection: sa.Connection, min_age_seconds: float) -> Sequence[Row]:
    """Return the queued jobs older than `min_age_seconds`, oldest first.

    Each row has `id`, `sweep_id`, `attempt` and `priority`.
    """
    query = sa.select(*jobs.c["id", "sweep_id", "attempt", "priority"]).where(
        jobs.c.status == "queued", jobs.c.created_at < Now() - min_age_seconds
    )
    return connection.execute(query.order_by(jobs.c.seq)).all()
