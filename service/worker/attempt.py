"""One attempt at a claimed job. Every write is conditional on still holding the lease."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import orjson
import sqlalchemy as sa
import structlog

from service.core.arrays import Json
from service.core.errors import InputError, JobFailure
from service.core.limits import Limits
from service.jobs.queue import Message, Queue
from service.runner.job_runner import JobRunner
from service.settings import Settings
from service.spec.job import Spec
from service.storage import checkpoints, counters, leases
from service.storage.database import Database
from service.storage.errors import (
    DatabaseUnavailableError,
    DiskFullError,
    NotFoundError,
    UnsupportedVersionError,
)
from service.storage.leases import Claim, LeaseLostError
from service.worker.output_writer import OutputWriter, WriteOperation, write_final_outputs

log = structlog.get_logger()

RETRY_INTERVAL_SECONDS = 0.5
LEASE_LOST_EVENT = "lease lost: job cancelled, deleted or reassigned"

T = TypeVar("T")


class ShutdownRequested(Exception):
    """The worker received a stop signal."""


class RunTimeExceeded(JobFailure):
    def __init__(self, limits: Limits) -> None:
        limit = limits.describe("max_run_seconds")
        super().__init__("limit_exceeded", f"The job's run time in seconds exceeded {limit}.")


class AttemptStore:
    """Writes attempts to `database`, and announces their new statuses through `queue`."""

    def __init__(self, database: Database, queue: Queue) -> None:
        self.database, self.queue = database, queue
        self.is_stopping = False

    def commit(
        self, operation: Callable[[sa.Connection], T], *, retry_on_full_disk: bool = False
    ) -> T:
        """Run `operation` in a transaction. Retry during a database outage, until `is_stopping`."""
        while True:
            try:
                with self.database.open_transaction() as connection:
                    return operation(connection)
            except (DatabaseUnavailableError, DiskFullError) as error:
                if isinstance(error, DiskFullError) and not retry_on_full_disk:
                    raise
                if self.is_stopping:
                    raise ShutdownRequested from None
            time.sleep(RETRY_INTERVAL_SECONDS)

    def finish_attempts(self, attempts: Sequence["Attempt"]) -> None:
        """Store the final columns and outputs of those `attempts` that still hold their lease.

        All of `attempts` must have the same final status and the same sweep.
        """
        status = attempts[0].final_columns["status"]

        def write_final_states(connection: sa.Connection) -> set[str]:
            job_ids = leases.finish_jobs(
                connection, {attempt.claim: attempt.final_columns for attempt in attempts}
            )
            finished = [attempt for attempt in attempts if attempt.claim.job_id in job_ids]
            write_final_outputs(connection, [attempt.writer for attempt in finished])
            totals: dict[str, float] = defaultdict(float)
            for attempt in finished:
                step_count = attempt.final_columns.get("steps", 0)
                increments = counters.build_run_increments(status, attempt.run_seconds, step_count)
                for name, amount in increments.items():
                    totals[name] += amount
            counters.increment_counters(connection, totals)
            return job_ids

        job_ids = self.commit(write_final_states, retry_on_full_disk=status == "failed")
        self.queue.notify_finished(*job_ids, attempts[0].claim.sweep_id)
        for attempt in attempts:
            attempt.writer.clear_buffer()
            if attempt.claim.job_id in job_ids:
                seconds, error = round(attempt.run_seconds, 4), attempt.final_columns.get("error")
                log.info(f"job {status}", seconds=seconds, error=error, **attempt.log_fields)
            else:
                log.info(LEASE_LOST_EVENT, **attempt.log_fields)


class Attempt:
    """Runs the job of `claim` under `settings`, and writes through `store`.

    Attributes:
        final_columns: The job's column values once it has ended.
        run_seconds: The time from the start of the attempt to its end.
    """

    def __init__(self, claim: Claim, settings: Settings, store: AttemptStore) -> None:
        self.claim, self.settings, self._store = claim, settings, store
        self.log_fields = {"job_id": claim.job_id, "attempt": claim.attempt}
        self.final_columns: dict[str, Json] = {}
        self.run_seconds = 0.0
        # Set by the heartbeat thread or a signal handler, and raised by `check_cancelled`.
        self.interruption: Exception | None = None
        self.writer = OutputWriter(
            claim.job_id, self._commit_with_lease, settings.checkpoint_seconds
        )
        self._start_time = time.monotonic()
        self._runner: JobRunner | None = None

    def run(self, parse_spec: Callable[[Claim], Spec]) -> bool:
        """Run the job, whose spec `parse_spec` returns.

        Returns:
            True if it succeeded, and the caller must pass it to `AttemptStore.finish_attempts`.
            A failure or an interruption has already been stored.
        """
        try:
            spec = parse_spec(self.claim)
            if self.claim.attempt > 1:
                self.writer.load_checkpoint()
            self._runner = JobRunner(
                spec, self.settings, self.check_cancelled, self.writer.add_output, self.writer
            )
            return self._run_job(self._runner)
        except Exception as error:
            self.handle_failure(error)
            return False
        finally:
            self._runner = None

    def check_cancelled(self) -> None:
        """Raise `interruption` if it is set."""
        if self.interruption:
            raise self.interruption

    def send_heartbeat(self) -> None:
        """Check the run time limit, renew the lease and store progress, on the heartbeat thread."""
        if time.monotonic() - self._start_time > self.settings.max_run_seconds:
            self.interruption = RunTimeExceeded(self.settings)
        try:
            with self._store.database.connect() as connection:
                self._renew_lease(connection)
        except LeaseLostError as error:
            self.interruption = error

    def handle_failure(self, error: Exception) -> None:
        """Requeue, fail or abandon the job, depending on the `error` that ended the attempt."""
        try:
            if isinstance(error, LeaseLostError):
                raise error
            if isinstance(error, ShutdownRequested | DatabaseUnavailableError):
                self._store.commit(self._release_job)
                self._store.queue.send([Message(self.claim.job_id, self.claim.priority + 1)])
                log.info("job requeued")
            else:
                self.writer.mark_outputs_obsolete()
                self._record_failure(_convert_to_job_failure(error))
        except LeaseLostError:
            log.info(LEASE_LOST_EVENT)
        except ShutdownRequested:
            log.warning("job not released before shutdown; its lease will expire")

    def _run_job(self, runner: JobRunner) -> bool:
        try:
            result = runner.run()
        except RunTimeExceeded as failure:
            # The failed job keeps a learner's tables, so that `start_from` can continue from them.
            self.writer.discard_outputs()
            runner.emit_partial_tables()
            self._record_failure(failure)
            return False
        self._set_final_columns(
            {
                "status": "succeeded",
                "result": orjson.dumps(result).decode(),
                "episodes": result["episodes"],
                "steps": result["steps"],
                "fraction": 1.0,
            }
        )
        return True

    def _renew_lease(self, connection: sa.Connection) -> None:
        columns = {}
        if runner := self._runner:
            progress = runner.progress
            columns = {
                "episodes": progress.episodes,
                "steps": progress.steps,
                "fraction": progress.fraction,
            }
        leases.renew_lease(connection, self.claim, self.settings.lease_seconds, columns)

    def _release_job(self, connection: sa.Connection) -> None:
        leases.release_job(connection, self.claim)
        checkpoints.delete_outputs_without_checkpoint(connection, self.claim.job_id)

    def _commit_with_lease(self, operation: WriteOperation) -> None:
        def run_operation(connection: sa.Connection) -> None:
            self._renew_lease(connection)
            operation(connection)

        self._store.commit(run_operation)

    def _record_failure(self, failure: JobFailure) -> None:
        self._set_final_columns(leases.build_failure_columns(failure.code, str(failure)))
        self._store.finish_attempts([self])

    def _set_final_columns(self, columns: dict[str, Json]) -> None:
        self.final_columns, self.run_seconds = columns, time.monotonic() - self._start_time


def _convert_to_job_failure(error: Exception) -> JobFailure:
    match error:
        case JobFailure():
            return error
        case InputError() | NotFoundError():
            return JobFailure(
                "input_unavailable", f"The spec was valid at submission but no longer is. {error}"
            )
        case DiskFullError():
            return JobFailure(
                "disk_full", "The database's disk is full. Free disk space and resubmit the job."
            )
        case UnsupportedVersionError():
            return JobFailure("newer_format", str(error))
        case MemoryError():
            return JobFailure(*leases.OUT_OF_MEMORY_FAILURE)
    log.error("job crashed", exc_info=error)
    return JobFailure(
        "internal_error", "The job raised an internal error. See the worker log for the traceback."
    )
