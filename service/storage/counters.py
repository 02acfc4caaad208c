"""Cumulative counters over all jobs, including deleted ones. Counter names are stored keys."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import sqlalchemy as sa

from service.storage.database import build_upsert
from service.storage.schema import ACTIVE_STATUSES, counters, jobs

DURATION_BOUNDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, float("inf"))
"""The inclusive upper bounds of the job duration histogram's buckets, in seconds."""


@cache
def _build_increment_statement(dialect: str) -> sa.Insert:
    insert = build_upsert(dialect, counters)
    return insert.on_conflict_do_update(
        index_elements=["name"], set_={"amount": counters.c.amount + insert.excluded.amount}
    )


def increment_counters(connection: sa.Connection, increments: Mapping[str, float]) -> None:
    """Add `increments` to the counters of the same names.

    Call this last in a transaction: all workers contend for these rows. They are locked in name
    order, which prevents deadlocks.
    """
    if increments:
        rows = [{"name": name, "amount": increments[name]} for name in sorted(increments)]
        connection.execute(_build_increment_statement(connection.dialect.name), rows)


def build_run_increments(status: str, seconds: float, step_count: int) -> dict[str, float]:
    """Return the increments for a run of `seconds` and `step_count` steps that ends in `status`."""
    bound = next(bound for bound in DURATION_BOUNDS if seconds <= bound)
    return {f"ended:{status}": 1, f"within:{bound}": 1, "seconds": seconds, "steps": step_count}


def read_counters(connection: sa.Connection) -> dict[str, float]:
    """Return the counters and the current "queued" and "running" job counts. Missing keys are 0."""
    active_counts = (
        sa.select(jobs.c.status, sa.func.count())
        .where(jobs.c.status.in_(ACTIVE_STATUSES))
        .group_by(jobs.c.status)
    )
    queries = sa.select(counters), active_counts
    rows = (row for query in queries for row in connection.execute(query))
    return defaultdict(float, {row[0]: row[1] for row in rows})
