"""The worker process: dequeues a message, claims its jobs and runs them as a batch."""

import contextlib
import gc
import math
import os
import threading
import time

import structlog

from service.jobs.queue import Message, Queue
from service.jobs.recovery import requeue_abandoned
from service.jobs.repository import ResultRepository
from service.settings import Settings
from service.storage import leases, sweeps
from service.storage.database import Database
from service.storage.driver_errors import DATABASE_ERRORS
from service.storage.outage import OutageLogger
from service.worker.attempt import Attempt
from service.worker.batch import MAX_BATCH_SIZE, TAIL_DIVISOR, Batch, BatchSizer
from service.worker.memory import release_free_memory, retain_free_memory
from service.worker.processes import set_stop_handler

log = structlog.get_logger()

POLL_INTERVAL_SECONDS = 0.5
HEARTBEAT_INTERVAL_SECONDS = 0.25
INTERRUPT_TIMEOUT_SECONDS = 3.0
LONG_JOB_SECONDS = 1.0
MEMORY_RELEASE_DELAY_SECONDS = 10.0
"""Memory is released at once only after a long job, because page faults slow the next one."""
CACHE_BYTES = 32 * 2**20


class Worker:
    """Runs one job at a time. `name` identifies the worker in the rows of its jobs."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        self.database = Database(settings.database_url.get_secret_value())
        self.repository = ResultRepository(self.database, settings, CACHE_BYTES)
        self.queue = Queue(self.database)
        self.outage_logger = OutageLogger()
        self.batch: Batch | None = None
        self.batch_sizer = BatchSizer()
        self.is_stopping = False
        self._memory_release_time = math.inf

    def run(self, predecessor: leases.DeadWorker | None) -> None:
        """Recover any job of the dead worker `predecessor`; run jobs until a stop signal."""
        set_stop_handler(self._request_stop)
        retain_free_memory()
        # The collections after long jobs would otherwise traverse all of numba's objects.
        gc.freeze()
        job_queued = threading.Event()
        self.queue.job_queued.listen(lambda _: job_queued.set())
        threading.Thread(target=self._run_heartbeat_loop, daemon=True).start()
        log.info("worker ready")
        while not self.is_stopping:
            if time.monotonic() >= self._memory_release_time:
                self._memory_release_time = math.inf
                release_free_memory()
            job_queued.clear()
            try:
                if predecessor:
                    requeue_abandoned(self.database, self.queue, self.settings, predecessor)
                    predecessor = None
                received_message = self.queue.run_next(self._handle_message)
            except DATABASE_ERRORS as error:
                self.outage_logger.record_failure(error)
                time.sleep(POLL_INTERVAL_SECONDS)
                continue
            self.outage_logger.record_recovery()
            if not received_message:
                job_queued.wait(POLL_INTERVAL_SECONDS)

    def _request_stop(self) -> None:
        self.is_stopping = True
        if batch := self.batch:
            batch.request_stop()

    def _handle_message(self, message: Message) -> None:
        # If the claim fails, the jobs are still queued, and the reaper resends their message.
        claims = self._claim_members(message.id) if message.is_sweep else self._claim([message.id])
        if not claims:
            return
        self.batch = batch = Batch(claims, self.repository, self.queue)
        if self.is_stopping:
            batch.request_stop()
        try:
            batch.run()
        finally:
            # Stop the heartbeats even after an exception, so that the leases expire.
            self.batch = None
        run_seconds = time.monotonic() - batch.start_time
        if message.is_sweep:
            self.batch_sizer.record_batch(message.id, batch.started_count, run_seconds)
        delay_seconds = 0 if run_seconds > LONG_JOB_SECONDS else MEMORY_RELEASE_DELAY_SECONDS
        self._memory_release_time = min(self._memory_release_time, time.monotonic() + delay_seconds)

    def _claim(self, job_ids: list[str]) -> list[leases.Claim]:
        with self.database.connect() as connection:
            return leases.claim_jobs(connection, job_ids, self.name, self.settings.lease_seconds)

    def _claim_members(self, sweep_id: str) -> list[leases.Claim]:
        """Claim the next members of `sweep_id`, and resend its message for the remaining ones."""
        with self.database.connect() as connection:
            members = sweeps.list_unstarted_members(
                connection, sweep_id, TAIL_DIVISOR * MAX_BATCH_SIZE
            )
        size = self.batch_sizer.compute_size(sweep_id, len(members))
        claims = self._claim([member.id for member in members[:size]]) if members else []
        if len(members) > size:
            self.queue.send([Message(sweep_id, members[size].priority, is_sweep=True)])
        return claims

    def _run_heartbeat_loop(self) -> None:
        batch, interrupted_seconds = None, 0.0
        while True:
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
            previous_batch, batch = batch, self.batch
            # A batch that started during the last interval needs no heartbeat yet.
            if batch is None or batch is not previous_batch:
                interrupted_seconds = 0.0
                continue
            try:
                batch.send_heartbeat()
            except DATABASE_ERRORS as error:
                self.outage_logger.record_failure(error)
            except Exception:
                log.exception("heartbeat failed")
            if batch.attempt and batch.attempt.interruption:
                interrupted_seconds += HEARTBEAT_INTERVAL_SECONDS
                if interrupted_seconds > INTERRUPT_TIMEOUT_SECONDS:
                    self._terminate_process(batch.attempt, batch.attempt.interruption)

    def _terminate_process(self, attempt: Attempt, reason: Exception) -> None:
        """Exit, which is the only way to stop a matrix factorization or a hung environment."""
        log.warning("job interrupt timed out; terminating worker", job_id=attempt.claim.job_id)
        with contextlib.suppress(Exception):
            attempt.handle_failure(reason)
        os._exit(1)
