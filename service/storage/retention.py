"""Queries that find expired jobs, sweeps and datasets. A `cutoff` is a Unix time in seconds."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from service.storage.database import Now
from service.storage.jobs import Condition, Row
from service.storage.schema import (
    TERMINAL_STATUSES,
    aliases,
    datasets,
    job_datasets,
    job_references,
    jobs,
    sweeps,
)


def get_current_time(connection: sa.Connection) -> float:
    """Return the Unix time in seconds on the database's clock."""
    return float(connection.execute(sa.select(Now())).scalar_one())


def list_expired_jobs(connection: sa.Connection, cutoff: float) -> Sequence[Row]:
    """Return `id` and `sweep_id` of the jobs that ended by `cutoff`, newest first.

    The jobs that aliases need are omitted, and so is every job of a sweep with an omitted job.
    """
    is_expired = sa.and_(
        jobs.c.status.in_(TERMINAL_STATUSES),
        jobs.c.finished_at <= cutoff,
        ~sa.exists().where(aliases.c.job_id == jobs.c.id),
        ~sa.exists().where(aliases.c.previous_job_id == jobs.c.id),
    )
    retained_sweep_ids = (
        sa.select(jobs.c.sweep_id).where(jobs.c.sweep_id.is_not(None), ~is_expired).correlate(None)
    )
    return connection.execute(
        sa.select(jobs.c.id, jobs.c.sweep_id)
        .where(is_expired, jobs.c.sweep_id.is_(None) | jobs.c.sweep_id.not_in(retained_sweep_ids))
        .order_by(jobs.c.seq.desc())
    ).all()


def list_empty_sweeps(connection: sa.Connection, cutoff: float) -> Sequence[str]:
    """Return the ids of the sweeps created by `cutoff` whose jobs have all been deleted."""
    has_jobs = sa.exists().where(jobs.c.sweep_id == sweeps.c.id)
    return connection.scalars(
        sa.select(sweeps.c.id).where(sweeps.c.created_at <= cutoff, ~has_jobs)
    ).all()


def list_dependent_jobs(connection: sa.Connection) -> dict[str, set[str]]:
    """Return, for each job that others read, the ids of those jobs."""
    query = sa.select(job_references.c.source_job_id, job_references.c.job_id)
    return _group_pairs(connection.execute(query).all())


def list_expired_datasets(connection: sa.Connection, cutoff: float) -> dict[str, set[str]]:
    """Return, for each dataset that was not uploaded after `cutoff`, the jobs that use it."""
    query = sa.select(datasets.c.id, job_datasets.c.job_id).outerjoin(job_datasets)
    return _group_pairs(connection.execute(query.where(_is_dataset_expired(cutoff))).all())


def delete_expired_dataset(connection: sa.Connection, dataset_id: str, cutoff: float) -> bool:
    """Delete `dataset_id` unless it is in use or newer than `cutoff`. Return whether it is gone."""
    is_selected = datasets.c.id == dataset_id
    if not connection.scalar(sa.select(datasets.c.id).where(is_selected).with_for_update()):
        return True
    is_in_use = sa.exists().where(job_datasets.c.dataset_id == dataset_id)
    delete = datasets.delete().where(is_selected, _is_dataset_expired(cutoff), ~is_in_use)
    return bool(connection.execute(delete).rowcount)


def _is_dataset_expired(cutoff: float) -> Condition:
    return ~datasets.c.uploaded | (datasets.c.stored_at <= cutoff)


def _group_pairs(pairs: Sequence[Row]) -> dict[str, set[str]]:
    """Group the (key, job id) `pairs` by key. A null job id only adds the key."""
    groups: dict[str, set[str]] = defaultdict(set)
    for key, job_id in pairs:
        groups[key].update([job_id] if job_id else [])
    return groups
