"""Reading, cancelling and deleting jobs. A `reference` is a job id or `@alias`."""

from datetime import datetime

from service.jobs.long_poll import LongPollRegistry
from service.jobs.queue import Queue
from service.jobs.records import JobRecord, Page
from service.storage import jobs, schema
from service.storage.database import Database
from service.storage.errors import ConflictError


class JobService:
    def __init__(self, database: Database, queue: Queue, long_polls: LongPollRegistry) -> None:
        self._database = database
        self._queue = queue
        self._long_polls = long_polls

    def get_job(self, reference: str) -> JobRecord:
        """Return the job `reference`, or raise `NotFoundError`."""
        with self._database.connect() as connection:
            return _build_record(jobs.get_job(connection, reference))

    def wait_for_job(self, job_id: str, timeout_seconds: float) -> JobRecord:
        """Return the job `job_id` when it finishes, or after at most `timeout_seconds`."""
        latest: JobRecord | None = None

        def is_finished() -> bool:
            nonlocal latest
            latest = self.get_job(job_id)
            return latest.is_finished

        self._long_polls.wait_until(is_finished, job_id, timeout_seconds)
        return latest or self.get_job(job_id)

    def list_jobs(
        self,
        cursor: int | None,
        limit: int,
        *,
        status: str | None = None,
        algorithm: str | None = None,
        name: str | None = None,
        sweep_id: str | None = None,
        created_before: datetime | None = None,
        created_after: datetime | None = None,
    ) -> Page[JobRecord]:
        """Return up to `limit` jobs from `cursor`, newest first, that match the keyword filters."""
        values = {"status": status, "algorithm": algorithm, "name": name, "sweep_id": sweep_id}
        filters = {column: value for column, value in values.items() if value is not None}
        conditions = _build_time_conditions(created_before, created_after)
        with self._database.connect() as connection:
            rows, next_cursor = jobs.list_page(
                connection, schema.jobs, filters, cursor, limit, conditions
            )
        return Page([_build_record(row) for row in rows], next_cursor)

    def cancel_job(self, reference: str) -> str:
        """Cancel the job `reference` and return its id.

        Raises:
            ConflictError: The job has already succeeded or failed.
        """
        with self._database.open_transaction() as connection:
            job = jobs.get_job(connection, reference)
            jobs.cancel_jobs(connection, schema.jobs.c.id == job.id)
            status = jobs.get_job(connection, job.id, all_columns=False).status
            if status != "cancelled":
                raise ConflictError(f"The job has already {status}.")
        self._queue.notify_finished(job.id, job.sweep_id)
        return str(job.id)

    def delete_job(self, reference: str) -> None:
        """Delete the job `reference` and its outputs. Raise `ConflictError` if it is in use."""
        with self._database.open_transaction() as connection:
            job = jobs.get_job(connection, reference)
            jobs.delete_jobs(connection, schema.jobs.c.id == job.id)
        self._queue.notify_finished(job.id, job.sweep_id)


def _build_time_conditions(before: datetime | None, after: datetime | None) -> list[jobs.Condition]:
    """Return exclusive bounds on `created_at` as responses show it: truncated to milliseconds."""
    # Half a microsecond absorbs the rounding error of a float Unix time.
    created_at = schema.jobs.c.created_at + 5e-7
    conditions = []
    if before is not None:
        conditions.append(created_at < before.timestamp() + -before.microsecond % 1000 / 1e6)
    if after is not None:
        conditions.append(created_at >= after.timestamp() + (1000 - after.microsecond % 1000) / 1e6)
    return conditions


def _build_record(row: jobs.Row) -> JobRecord:
    return JobRecord(
        id=row.id,
        cursor=row.seq,
        name=row.name,
        status=row.status,
        algorithm=row.algorithm,
        sweep_id=row.sweep_id,
        attempt_count=row.attempt,
        episode_count=row.episodes,
        step_count=row.steps,
        completed_fraction=row.fraction,
        created_at=row.created_at,
        started_at=row.started_at,
        finished_at=row.finished_at,
        spec_json=row.spec,
        request_json=row.request,
        error_json=row.error,
        result_json=row.result,
    )
