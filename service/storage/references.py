"""Queries that keep jobs and datasets from being deleted while something refers to them."""

from collections.abc import Collection

import sqlalchemy as sa

from service.storage.errors import ConflictError
from service.storage.schema import ACTIVE_STATUSES, aliases, datasets, job_references, jobs


def lock_jobs(connection: sa.Connection, job_ids: Collection[str]) -> None:
    """Protect `job_ids` from deletion until the commit. Raise `ConflictError` if one is gone."""
    _lock_rows(connection, jobs, job_ids, "Job")


def lock_datasets(connection: sa.Connection, dataset_ids: Collection[str]) -> None:
    """Like `lock_jobs`, for `dataset_ids`."""
    _lock_rows(connection, datasets, dataset_ids, "Dataset")


def _lock_rows(connection: sa.Connection, table: sa.Table, ids: Collection[str], noun: str) -> None:
    if not ids:
        return
    # Deletions lock rows in primary key order too, which prevents deadlocks.
    query = sa.select(table.c.id).where(table.c.id.in_(ids)).order_by(*table.primary_key)
    if missing_ids := set(ids).difference(connection.scalars(query.with_for_update(read=True))):
        raise ConflictError(f"{noun} {min(missing_ids)} was deleted during this request.")


def insert_references(connection: sa.Connection, references: list[tuple[str, str]]) -> None:
    """Record `references`: pairs of a new job's id and the id of a locked job that it reads."""
    if references:
        rows = [{"job_id": job_id, "source_job_id": source_id} for job_id, source_id in references]
        connection.execute(job_references.insert(), rows)


def check_deletable(connection: sa.Connection, job_filter: sa.ColumnElement[bool]) -> None:
    """Raise `ConflictError` if an alias or an active job needs a job that matches `job_filter`.

    The caller must have locked the matching jobs.
    """
    job_ids = sa.select(jobs.c.id).where(job_filter)
    alias_names = sa.select(aliases.c.name).limit(1)
    if alias := connection.scalar(alias_names.where(aliases.c.job_id.in_(job_ids))):
        raise ConflictError(
            f"Cannot delete the job that alias @{alias} points to. Move or delete the alias first."
        )
    if alias := connection.scalar(alias_names.where(aliases.c.previous_job_id.in_(job_ids))):
        raise ConflictError(
            f"Cannot delete the job that a rollback of alias @{alias} returns to. "
            "Move the alias again or delete it first."
        )
    dependent_jobs = jobs.alias()
    dependent_job = connection.execute(
        sa.select(dependent_jobs.c.id, dependent_jobs.c.status)
        .join(job_references, job_references.c.job_id == dependent_jobs.c.id)
        .where(job_references.c.source_job_id.in_(job_ids))
        .where(dependent_jobs.c.status.in_(ACTIVE_STATUSES))
        .limit(1)
    ).first()
    if dependent_job:
        raise ConflictError(
            f"Cannot delete a job that the {dependent_job.status} job {dependent_job.id} names in "
            "start_from or in a policy. Wait for that job to finish, or cancel it."
        )
