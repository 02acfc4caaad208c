"""Queries with which the API creates, reads, cancels and deletes jobs."""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import orjson
import sqlalchemy as sa

from service.core.arrays import Json
from service.core.errors import format_value
from service.storage import counters, datasets, references
from service.storage.bulk_insert import insert_rows
from service.storage.database import Now
from service.storage.errors import NotFoundError
from service.storage.schema import (
    ACTIVE_STATUSES,
    SPEC_FORMAT,
    TERMINAL_STATUSES,
    aliases,
    jobs,
    outputs,
)

Row: TypeAlias = sa.Row[*tuple[Any, ...]]
Condition: TypeAlias = sa.ColumnElement[bool]

ALIAS_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFERENCE_PATTERN = re.compile(rf"[0-9a-f]{{20}}|@{ALIAS_PATTERN}")

_INITIAL_VALUES: dict[str, Json] = {
    "format": SPEC_FORMAT,
    "status": "queued",
    "attempt": 0,
    "lost_attempts": 0,
    "episodes": 0,
    "steps": 0,
    "fraction": 0.0,
}
_INSERT = jobs.insert().values(created_at=Now(), **_INITIAL_VALUES)
_COUNT_QUEUED = sa.select(sa.func.count()).where(jobs.c.status == "queued")
_MATCHES_ID = jobs.c.id == sa.bindparam("key")
_MATCHES_ALIAS = (
    jobs.c.id
    == sa.select(aliases.c.job_id).where(aliases.c.name == sa.bindparam("key")).scalar_subquery()
)
_JOB_QUERIES = sa.select(jobs).where(_MATCHES_ID), sa.select(jobs).where(_MATCHES_ALIAS)
STATUS_QUERIES = tuple(query.with_only_columns(jobs.c.id, jobs.c.status) for query in _JOB_QUERIES)
"""Select a job's id and status: by id at index 0, and by alias name at index 1."""


def generate_id() -> str:
    """Return a random job or sweep id."""
    return secrets.token_hex(10)


def is_reference(text: str) -> bool:
    """Return whether `text` has the syntax of a job id, a sweep id or an `@alias`."""
    return _REFERENCE_PATTERN.fullmatch(text) is not None


def build_job_row(spec: dict[str, Json], request: Json, **columns: Json) -> dict[str, Json]:
    """Return the row of a job whose `request` resolves to `spec`. `columns` override defaults."""
    spec_columns = {
        "name": spec.get("name"),
        "algorithm": spec["algorithm"],
        "spec": orjson.dumps(spec).decode(),
        "request": orjson.dumps(request).decode(),
    }
    return {"id": generate_id(), "priority": 0} | spec_columns | columns


def insert_jobs(connection: sa.Connection, rows: list[dict[str, Json]]) -> None:
    """Insert `rows` from `build_job_row`, which must have the same keys, as queued jobs."""
    if len(rows) == 1:
        connection.execute(_INSERT, rows)
        return
    common = _INITIAL_VALUES | {"created_at": connection.scalar(sa.select(Now()))}
    values = [(*row.values(), *common.values()) for row in rows]
    insert_rows(connection, jobs, values, [*rows[0], *common])


def count_queued(connection: sa.Connection) -> int:
    return connection.scalar(_COUNT_QUEUED) or 0


def get_job(connection: sa.Connection, reference: str, *, all_columns: bool = True) -> Row:
    """Return the job whose id or `@alias` is `reference`, or raise `NotFoundError`.

    If `all_columns` is false, the row has only `id` and `status`.
    """
    is_alias = reference.startswith("@")
    query = (_JOB_QUERIES if all_columns else STATUS_QUERIES)[is_alias]
    row = (
        connection.execute(query, {"key": reference[is_alias:]}).first()
        if is_reference(reference)
        else None
    )
    if row is None:
        raise NotFoundError(
            f"{'Alias' if is_alias else 'Job'} {format_value(reference)} not found."
        )
    return row


def find_by_idempotency_key(connection: sa.Connection, table: sa.Table, key: str) -> Row | None:
    """Return `id` and `body_digest` of the job or sweep in `table` with the idempotency `key`."""
    return connection.execute(
        sa.select(table.c.id, table.c.body_digest).where(table.c.idempotency_key == key)
    ).first()


def list_page(
    connection: sa.Connection,
    table: sa.Table,
    filters: dict[str, str],
    cursor: int | None,
    limit: int,
    conditions: Sequence[Condition] = (),
) -> tuple[Sequence[Row], int | None]:
    """Return one page of rows, newest first, and the next page's cursor (None on the last page).

    Args:
        table: The jobs table or the sweeps table.
        filters: Required values by column name.
        cursor: The cursor that the previous page returned, or None for the first page.
        limit: The maximum row count.
        conditions: Further conditions that the rows must satisfy.
    """
    query = sa.select(table).filter_by(**filters).where(*conditions)
    query = query.order_by(table.c.seq.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(table.c.seq < sa.literal(cursor, sa.BigInteger))
    rows = connection.execute(query).all()
    return rows[:limit], rows[limit - 1].seq if len(rows) > limit else None


def _lock_jobs(connection: sa.Connection, job_filter: Condition) -> None:
    """Lock the matching jobs in the order that workers do, which prevents deadlocks."""
    connection.execute(
        sa.select(jobs.c.id).where(job_filter).order_by(jobs.c.seq).with_for_update()
    )


def cancel_jobs(connection: sa.Connection, job_filter: Condition) -> None:
    """Cancel the active jobs that match `job_filter`, and delete their partial outputs."""
    _lock_jobs(connection, job_filter)
    update = (
        jobs.update()
        .where(job_filter, jobs.c.status.in_(ACTIVE_STATUSES))
        .values(status="cancelled", finished_at=Now())
    )
    job_ids = connection.scalars(update.returning(jobs.c.id)).all()
    connection.execute(outputs.delete().where(outputs.c.job_id.in_(job_ids)))
    counters.increment_counters(connection, {"ended:cancelled": len(job_ids)})


def delete_jobs(connection: sa.Connection, job_filter: Condition) -> None:
    """Delete the jobs that match `job_filter`, with their outputs and orphaned datasets.

    Raise `ConflictError` if an alias or an active job needs one of them.
    """
    _lock_jobs(connection, job_filter)
    references.check_deletable(connection, job_filter)
    dataset_ids = datasets.list_used_datasets(connection, job_filter)
    rows = connection.execute(jobs.delete().where(job_filter).returning(jobs.c.status)).all()
    datasets.delete_orphans(connection, dataset_ids)
    counters.increment_counters(
        connection,
        Counter(f"deleted:{row.status}" for row in rows if row.status in TERMINAL_STATUSES),
    )
