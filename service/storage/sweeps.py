"""Queries on sweeps. A sweep's status is derived from the statuses of its member jobs."""

from collections.abc import Sequence

import orjson
import sqlalchemy as sa

from service.core.arrays import Json
from service.core.errors import format_value
from service.spec.sweep import Sweep
from service.storage.database import Now
from service.storage.errors import NotFoundError
from service.storage.jobs import Condition, Row, is_reference
from service.storage.schema import ACTIVE_STATUSES, SPEC_FORMAT, jobs, sweeps


def insert_sweep(connection: sa.Connection, sweep: Sweep, columns: dict[str, Json]) -> None:
    """Insert `sweep` without its jobs. `columns` has its id and idempotency columns."""
    settings = orjson.dumps([variant.settings for variant in sweep.variants]).decode()
    sweep_columns = {
        "name": sweep.name,
        "seeds": orjson.dumps(sweep.seeds).decode(),
        "settings": settings,
        "rank_by": sweep.rank_by,
        "is_cost": sweep.is_cost,
    }
    connection.execute(
        sweeps.insert().values(format=SPEC_FORMAT, created_at=Now(), **sweep_columns, **columns)
    )


def get_sweep(connection: sa.Connection, sweep_id: str) -> Row:
    """Return the row of `sweep_id`, or raise `NotFoundError`."""
    query = sa.select(sweeps).where(sweeps.c.id == sweep_id)
    row = connection.execute(query).first() if is_reference(sweep_id) else None
    if row is None:
        raise NotFoundError(f"Sweep {format_value(sweep_id)} not found.")
    return row


def build_member_filter(sweep_id: str) -> Condition:
    """Return the condition that selects the jobs of `sweep_id`."""
    return jobs.c.sweep_id == sweep_id


def list_members(connection: sa.Connection, sweep_id: str) -> Sequence[Row]:
    """Return the ranking columns of the jobs of `sweep_id`, in submission order."""
    query = sa.select(jobs.c.id, jobs.c.variant, jobs.c.priority, jobs.c.status, jobs.c.result)
    return connection.execute(query.where(build_member_filter(sweep_id)).order_by(jobs.c.seq)).all()


_SELECT_UNSTARTED = (
    sa.select(jobs.c.id, jobs.c.priority)
    .where(jobs.c.sweep_id == sa.bindparam("sweep"), jobs.c.status == "queued", jobs.c.attempt == 0)
    .order_by(jobs.c.seq)
    .limit(sa.bindparam("limit"))
)


def list_unstarted_members(connection: sa.Connection, sweep_id: str, limit: int) -> Sequence[Row]:
    """Return the `id` and `priority` of the first `limit` jobs of `sweep_id` without an attempt."""
    return connection.execute(_SELECT_UNSTARTED, {"sweep": sweep_id, "limit": limit}).all()


def count_statuses(connection: sa.Connection, sweep_id: str) -> dict[str, int]:
    """Return the job counts of `sweep_id` by status, omitting zeros."""
    query = (
        sa.select(jobs.c.status, sa.func.count())
        .where(build_member_filter(sweep_id))
        .group_by(jobs.c.status)
    )
    return {status: count for status, count in connection.execute(query)}


_HAS_ACTIVE_JOBS = sa.select(
    sa.exists().where(jobs.c.sweep_id == sa.bindparam("sweep"), jobs.c.status.in_(ACTIVE_STATUSES))
)


def is_finished(connection: sa.Connection, sweep_id: str) -> bool:
    """Return whether `sweep_id` has no queued or running job."""
    return not connection.scalar(_HAS_ACTIVE_JOBS, {"sweep": sweep_id})


def delete_sweep(connection: sa.Connection, sweep_id: str) -> None:
    """Delete the row of `sweep_id`. Its jobs must be deleted first."""
    connection.execute(sweeps.delete().where(sweeps.c.id == sweep_id))
