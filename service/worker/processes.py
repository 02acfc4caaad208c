"""Child processes that report liveness to their parent and exit when it does."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from ctypes import c_longlong
from multiprocessing.process import BaseProcess
from typing import Literal

import structlog

from service.logging_config import configure_logging

log = structlog.get_logger()

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
WATCHDOG_INTERVAL_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 8.0
STARTUP_GRACE_SECONDS = 30.0
START_METHOD: Literal["fork", "spawn"] = "fork" if sys.platform == "linux" else "spawn"
"""Forked workers share the loaded kernels, but macOS's system libraries do not survive a fork.

Thread pools do not survive one either, so the parent must never run a polars query.
"""


def set_stop_handler(handler: Callable[[], None]) -> None:
    """Call `handler` on each of `STOP_SIGNALS`."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: handler())


class ChildProcess:
    """Runs the picklable `target` in a child process that logs from `log_level` up."""

    def __init__(self, target: Callable[[], None], log_level: str) -> None:
        context = multiprocessing.get_context(START_METHOD)
        # A spawned child cannot reset the watchdog until it has imported its modules.
        initial_ticks = -int(STARTUP_GRACE_SECONDS / WATCHDOG_INTERVAL_SECONDS)
        self._watchdog_ticks = context.RawValue(c_longlong, initial_ticks)
        arguments = target, log_level, os.getpid(), self._watchdog_ticks
        self.process: BaseProcess = context.Process(target=_run_child, args=arguments)  # type: ignore[attr-defined]
        self.process.start()

    def advance_watchdog(self) -> float:
        """Return the seconds since the child last reset the watchdog.

        The parent must call this every `WATCHDOG_INTERVAL_SECONDS`.
        """
        self._watchdog_ticks.value += 1
        return float(self._watchdog_ticks.value * WATCHDOG_INTERVAL_SECONDS)


def _run_child(
    target: Callable[[], None], log_level: str, parent_pid: int, watchdog_ticks: c_longlong
) -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
    configure_logging(log_level)
    arguments = parent_pid, watchdog_ticks
    threading.Thread(target=_run_liveness_loop, args=arguments, daemon=True).start()
    try:
        target()
    except Exception:
        log.exception("process crashed")
        raise SystemExit(1) from None


def _run_liveness_loop(parent_pid: int, watchdog_ticks: c_longlong) -> None:
    """Reset `watchdog_ticks` while `parent_pid` is alive, then stop this process."""
    while os.getppid() == parent_pid:
        watchdog_ticks.value = 0
        time.sleep(WATCHDOG_INTERVAL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(1)


def stop_processes(children: list[ChildProcess]) -> None:
    """Send SIGTERM to `children`, and SIGKILL after `SHUTDOWN_TIMEOUT_SECONDS`."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.process.kill()
