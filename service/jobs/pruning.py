"""Deleting old jobs, sweeps and datasets that nothing refers to."""

import re
from collections import defaultdict
from dataclasses import dataclass

from service.core.errors import InputError, format_value
from service.storage import jobs, retention, schema, sweeps
from service.storage.database import Database
from service.storage.errors import ConflictError

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(slots=True)
class PruneReport:
    """What was deleted, or would be in a dry run. `job_count` includes the jobs of sweeps."""

    job_count: int = 0
    sweep_count: int = 0
    dataset_count: int = 0


def parse_duration(text: str) -> float:
    """Return the duration `text`, such as "30d" or "1.5h", in seconds, or raise `InputError`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", text)
    if match is None:
        raise InputError(
            "Expected a number followed by s, m (minutes), h, d or w, such as 30d; "
            f"got {format_value(text)}."
        )
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


def prune(database: Database, older_than_seconds: float, *, dry_run: bool = False) -> PruneReport:
    """Delete the jobs that ended, and the unused datasets stored, `older_than_seconds` ago or more.

    A job is retained if an alias points or would roll back to it, or if a retained job names it in
    its spec. A sweep is deleted whole or not at all, because its ranking needs all its jobs. Each
    deletion is a separate transaction, so the service can keep running. With `dry_run`, nothing
    is deleted.
    """
    with database.connect() as connection:
        cutoff = retention.get_current_time(connection) - older_than_seconds
        expired_jobs = retention.list_expired_jobs(connection, cutoff)
        empty_sweep_ids = retention.list_empty_sweeps(connection, cutoff)
        dependent_jobs = retention.list_dependent_jobs(connection)
        expired_datasets = retention.list_expired_datasets(connection, cutoff)

    # The keys are the ids of sweeps and of single jobs.
    groups: dict[str, list[str]] = defaultdict(list, {key: [] for key in empty_sweep_ids})
    for job in expired_jobs:
        groups[job.sweep_id or job.id].append(job.id)

    report = PruneReport()
    deleted_ids: set[str] = set()
    # A job is newer than those that it reads, so newest first decides the dependent jobs first.
    for group_id, job_ids in groups.items():
        is_sweep = job_ids != [group_id]
        is_unreferenced = all(dependent_jobs.get(key, set()) <= deleted_ids for key in job_ids)
        if is_unreferenced and (dry_run or _delete_group(database, group_id, is_sweep)):
            deleted_ids.update(job_ids)
            report.job_count += len(job_ids)
            report.sweep_count += is_sweep
    for dataset_id, user_ids in expired_datasets.items():
        if user_ids <= deleted_ids and (dry_run or _delete_dataset(database, dataset_id, cutoff)):
            report.dataset_count += 1
    return report


def _delete_group(database: Database, group_id: str, is_sweep: bool) -> bool:
    """Delete the sweep or job `group_id`. Return False if it was referenced in the meantime."""
    try:
        with database.open_transaction() as connection:
            if is_sweep:
                jobs.delete_jobs(connection, sweeps.build_member_filter(group_id))
                sweeps.delete_sweep(connection, group_id)
            else:
                jobs.delete_jobs(connection, schema.jobs.c.id == group_id)
    except ConflictError:
        return False
    return True


def _delete_dataset(database: Database, dataset_id: str, cutoff: float) -> bool:
    with database.open_transaction() as connection:
        return retention.delete_expired_dataset(connection, dataset_id, cutoff)
