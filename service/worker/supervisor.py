"""Starts and restarts the worker processes and the reaper.

The supervisor never opens the database, because a connection must not be inherited across a fork.
"""

import gc
import secrets
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial

import structlog

from service.settings import Settings
from service.storage.leases import DeadWorker
from service.worker.memory import count_oom_kills
from service.worker.processes import (
    WATCHDOG_INTERVAL_SECONDS,
    ChildProcess,
    set_stop_handler,
    stop_processes,
)
from service.worker.reaper import run_recovery_loop

log = structlog.get_logger()

OOM_KILL_WINDOW_SECONDS = 3.0
"""The maximum time from an out-of-memory kill to the exit of the process."""

ProcessTarget = Callable[[Settings, str, DeadWorker | None], None]
"""A process's main function. It takes the settings, the process's name and its predecessor."""


class ProcessSlot:
    """Keeps one process running `target`, and replaces it when it exits or hangs."""

    def __init__(self, target: ProcessTarget, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self._start_process(predecessor=None)

    def _start_process(self, predecessor: DeadWorker | None) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        target = partial(self.target, self.settings, self.name, predecessor)
        self.child = ChildProcess(target, self.settings.log_level)

    def check_health(self, oom_kill_history: deque[int]) -> None:
        """Replace the process if it has exited; kill it if unresponsive for two lease durations.

        `oom_kill_history` holds the recent values of `count_oom_kills`, oldest first.
        """
        process = self.child.process
        if not process.is_alive():
            is_out_of_memory = (
                process.exitcode == -signal.SIGKILL and count_oom_kills() > oom_kill_history[0]
            )
            log.warning(
                "replacing a process that ended",
                child=process.pid,
                exit_code=process.exitcode,
                out_of_memory=is_out_of_memory,
            )
            process.close()
            self._start_process(DeadWorker(self.name, is_out_of_memory))
        elif self.child.advance_watchdog() > 2 * self.settings.lease_seconds:
            log.warning("killing an unresponsive process", child=process.pid)
            process.kill()


def run_supervisor(
    settings: Settings, worker_count: int, api_process: ChildProcess | None = None
) -> bool:
    """Supervise `worker_count` workers until a stop signal arrives or `api_process` exits.

    Return whether a stop signal arrived. All child processes are stopped in either case.
    """
    slots: list[ProcessSlot] = []
    is_stopping = False

    def request_stop() -> None:
        nonlocal is_stopping
        is_stopping = True

    try:
        # A stop signal must interrupt kernel compilation, which does not poll `is_stopping`.
        set_stop_handler(_raise_keyboard_interrupt)
        if worker_count:
            _load_kernels()
        set_stop_handler(request_stop)
        targets = [*[_run_worker] * worker_count, _run_reaper] if worker_count else []
        slots.extend(ProcessSlot(target, settings) for target in targets)
        history_length = int(OOM_KILL_WINDOW_SECONDS / WATCHDOG_INTERVAL_SECONDS)
        oom_kill_history: deque[int] = deque(maxlen=history_length)
        while not is_stopping and (api_process is None or api_process.process.is_alive()):
            oom_kill_history.append(count_oom_kills())
            for slot in slots:
                slot.check_health(oom_kill_history)
            time.sleep(WATCHDOG_INTERVAL_SECONDS)
    except KeyboardInterrupt:
        return True
    finally:
        set_stop_handler(lambda: None)
        stop_processes([slot.child for slot in slots] + ([api_process] if api_process else []))
    return is_stopping


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


@cache
def _load_kernels() -> None:
    """Load the kernels once. A forked worker inherits them, and a spawned one reads the cache."""
    # Imported after the API process has started, so that it never loads numba.
    import service.worker.worker  # noqa: F401
    from service.runner.warm_up import warm_up_kernels

    warm_up_kernels()
    gc.freeze()


def _run_worker(settings: Settings, name: str, predecessor: DeadWorker | None) -> None:
    from service.worker.worker import Worker

    _load_kernels()
    Worker(settings, name).run(predecessor)


def _run_reaper(settings: Settings, _name: str, _predecessor: DeadWorker | None) -> None:
    run_recovery_loop(settings)
