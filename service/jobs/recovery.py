"""Recovery from process failures: expired leases and lost queue messages."""

import time

import structlog

from service.jobs.queue import Message, Queue
from service.settings import Settings
from service.storage import leases
from service.storage.database import Database

log = structlog.get_logger()

ENQUEUE_GRACE_SECONDS = 3.0
MAX_CPU_FRACTION = 0.05


def requeue_abandoned(
    database: Database,
    queue: Queue,
    settings: Settings,
    dead_worker: leases.DeadWorker | None = None,
) -> None:
    """Requeue the running jobs whose lease has expired or is held by the worker `dead_worker`.

    A job that has lost `settings.max_attempts` attempts, or whose worker ran out of memory,
    fails instead.
    """
    with database.connect() as connection:
        if dead_worker is None and not leases.has_expired_lease(connection):
            return
        leases.terminate_stalled_writes(connection, settings.lease_seconds)
    with database.open_transaction() as connection:
        rows = leases.recover_jobs(connection, settings.max_attempts, dead_worker)
    for row in rows:
        log.warning("job lease expired", job_id=row.id, lost_attempts=row.lost_attempts)
        if row.has_failed:
            queue.notify_finished(row.id, row.sweep_id)
        else:
            queue.send([Message(row.id, row.priority + 1)])


class MessageResender:
    """Requeues the jobs that have status `queued` in `database` but no message in `queue`."""

    def __init__(self, database: Database, queue: Queue) -> None:
        self._database = database
        self._queue = queue
        self._missing_messages: set[Message] = set()
        self._next_scan_time = 0.0

    def resend(self) -> None:
        """Scan the queue if a scan is due.

        A scan's cost grows with the queue, so scans are spaced to use at most `MAX_CPU_FRACTION`
        of a core.
        """
        if time.monotonic() >= self._next_scan_time:
            start_cpu_time = time.process_time()
            self._requeue_missing_jobs()
            cpu_seconds = time.process_time() - start_cpu_time
            self._next_scan_time = time.monotonic() + cpu_seconds / MAX_CPU_FRACTION

    def _requeue_missing_jobs(self) -> None:
        with self._database.connect() as connection:
            rows = leases.list_queued_jobs(connection, ENQUEUE_GRACE_SECONDS)
        # A sweep needs one message, with the priority of its oldest member.
        expected = {
            message.id: message for message in (Message.for_job(*row) for row in rows[::-1])
        }
        pending_ids = self._queue.get_pending_ids() if expected else set()
        missing = [message for message in expected.values() if message.id not in pending_ids]
        # A message that is missing in one scan only may be in the middle of an enqueue or dequeue.
        if lost := [message for message in missing[::-1] if message in self._missing_messages]:
            log.warning("requeueing jobs without a message", jobs=len(lost))
            self._queue.send(lost)
        self._missing_messages = set(missing) - set(lost)
