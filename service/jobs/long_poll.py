"""Long polling: requests that block until a job or a sweep finishes."""

import threading
import time
from collections.abc import Callable

from service.jobs.notifications import Notifier

POLL_INTERVAL_SECONDS = 1.0
MIN_POLL_INTERVAL_SECONDS = 0.02


class LongPollRegistry:
    """Registry of long-poll requests.

    At most `max_waiters` block at once, so they cannot exhaust the thread pool. A message from
    `notifier` wakes the waiters whose ids it contains.
    """

    def __init__(self, notifier: Notifier, max_waiters: int) -> None:
        self.is_shutting_down: Callable[[], bool] = lambda: False
        self._max_waiters = max_waiters
        self._waiters: dict[threading.Event, str] = {}
        self._lock = threading.Lock()
        notifier.listen(self._wake_waiters)

    def wait_until(
        self, is_finished: Callable[[], bool], resource_id: str, timeout_seconds: float
    ) -> None:
        """Block until `is_finished` returns true, `timeout_seconds` elapse or shutdown starts.

        `resource_id` is the job or sweep whose notifications trigger a check. Returns immediately,
        without calling `is_finished`, if `max_waiters` requests are already blocked.
        """
        deadline = time.monotonic() + timeout_seconds
        wakeup = threading.Event()
        with self._lock:
            if timeout_seconds <= 0 or len(self._waiters) >= self._max_waiters:
                return
            self._waiters[wakeup] = resource_id
        try:
            was_notified = False
            while not self.is_shutting_down() and not is_finished():
                remaining_seconds = deadline - time.monotonic()
                if remaining_seconds <= 0:
                    return
                # Each job of a sweep sends a notification; a query per job would slow the workers.
                if was_notified:
                    time.sleep(MIN_POLL_INTERVAL_SECONDS)
                was_notified = wakeup.wait(min(remaining_seconds, POLL_INTERVAL_SECONDS))
                wakeup.clear()
        finally:
            with self._lock:
                del self._waiters[wakeup]

    def _wake_waiters(self, message: str) -> None:
        with self._lock:
            for wakeup, resource_id in self._waiters.items():
                if resource_id in message:
                    wakeup.set()
