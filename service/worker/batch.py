"""Runs jobs that were claimed together, and stores their results in one transaction."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import structlog
from cachetools import LRUCache

from service.jobs.queue import Message, Queue
from service.jobs.repository import ResultRepository
from service.spec.job import Spec
from service.storage import leases
from service.storage.leases import Claim
from service.worker.attempt import Attempt, AttemptStore, ShutdownRequested

log = structlog.get_logger()

TARGET_BATCH_SECONDS = 0.15
MIN_BATCH_SECONDS = 0.02
MAX_BATCH_SECONDS = 0.5
"""After this time, a batch is reduced to the job that is running."""
MAX_BATCH_SIZE = 128
"""The ids of a batch must fit in one notification, of at most 4,096 bytes."""
MAX_BATCH_GROWTH = 8
TAIL_DIVISOR = 2
"""A batch takes at most one in this many queued members, so that the workers finish together."""
MAX_TRACKED_SWEEPS = 256


class BatchSizer:
    """Sizes a worker's batches from the measured run time of its last batch of the same sweep."""

    def __init__(self) -> None:
        self._last_batches: LRUCache[str, tuple[int, float]] = LRUCache(MAX_TRACKED_SWEEPS)

    def record_batch(self, sweep_id: str, job_count: int, seconds: float) -> None:
        """Record that `job_count` members of `sweep_id` ran in `seconds`."""
        self._last_batches[sweep_id] = job_count, job_count / seconds

    def compute_size(self, sweep_id: str, queued_count: int) -> int:
        """Return how many of the `queued_count` members of `sweep_id` to claim; at first, 1."""
        last_size, jobs_per_second = self._last_batches.get(sweep_id, (1, 0.0))
        size = min(
            TARGET_BATCH_SECONDS * jobs_per_second,
            max(queued_count / TAIL_DIVISOR, MIN_BATCH_SECONDS * jobs_per_second),
            MAX_BATCH_GROWTH * last_size,
            MAX_BATCH_SIZE,
        )
        return max(math.floor(size), 1)


class Batch:
    """Runs `claims` in order: one job, or several members of one sweep.

    Attributes:
        attempt: The attempt that started last.
        started_count: The number of attempts that have started.
    """

    def __init__(self, claims: Sequence[Claim], repository: ResultRepository, queue: Queue) -> None:
        self.start_time = time.monotonic()
        self.attempt: Attempt | None = None
        self.started_count = 0
        self._repository, self._queue = repository, queue
        self._store = AttemptStore(repository.database, queue)
        self._unstarted = deque(claims)
        self._succeeded: list[Attempt] = []
        self._lock = threading.Lock()
        self._specs_by_variant: dict[int | None, Spec] = {}

    def run(self) -> None:
        """Run the jobs and store their results. After `request_stop`, requeue the remainder."""
        while attempt := self._start_next_attempt():
            with structlog.contextvars.bound_contextvars(**attempt.log_fields):
                log.info("job started")
                has_succeeded = attempt.run(self._parse_spec)
            if has_succeeded:
                with self._lock:
                    self._succeeded.append(attempt)
        self.flush()

    def request_stop(self) -> None:
        """Interrupt the running job and start no other. A signal handler may call this."""
        self._store.is_stopping = True
        if attempt := self.attempt:
            attempt.interruption = ShutdownRequested()

    def send_heartbeat(self) -> None:
        """Renew the running job's lease, on the heartbeat thread.

        The other jobs need no renewal, because they are held for at most `MAX_BATCH_SECONDS`.
        """
        if attempt := self.attempt:
            attempt.send_heartbeat()
        is_overdue = time.monotonic() - self.start_time > MAX_BATCH_SECONDS
        if is_overdue and not self._lock.locked():
            self.flush()

    def flush(self) -> None:
        """Store the results so far, and requeue the jobs that have not started."""
        with self._lock:
            succeeded, self._succeeded = self._succeeded, []
            unstarted, self._unstarted = list(self._unstarted), deque()
            if unstarted:
                self._return_claims(unstarted)
            try:
                if succeeded:
                    self._store.finish_attempts(succeeded)
            except Exception as error:
                for attempt in succeeded:
                    with structlog.contextvars.bound_contextvars(**attempt.log_fields):
                        attempt.handle_failure(error)

    def _start_next_attempt(self) -> Attempt | None:
        with self._lock:
            if self._store.is_stopping or not self._unstarted:
                return None
            self.attempt = Attempt(
                self._unstarted.popleft(), self._repository.settings, self._store
            )
            self.started_count += 1
        if self._store.is_stopping:
            self.request_stop()
        return self.attempt

    def _parse_spec(self, claim: Claim) -> Spec:
        """Parse each variant once: the specs of its members differ only in their seeds."""
        raw_spec = claim.decode_spec()
        if spec := self._specs_by_variant.get(claim.variant):
            return replace(spec, seed=raw_spec["seed"])
        spec = self._repository.parse_spec(raw_spec, self._repository.create_parse_context())
        self._specs_by_variant[claim.variant] = spec
        return spec

    def _return_claims(self, claims: list[Claim]) -> None:
        try:
            self._store.commit(lambda connection: leases.return_claims(connection, claims))
        except Exception as error:
            log.warning("jobs not requeued; their leases will expire", error=repr(error))
            return
        first = claims[0]
        self._queue.send(
            [Message.for_job(first.job_id, first.sweep_id, first.attempt - 1, first.priority)]
        )
