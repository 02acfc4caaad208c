"""The files in which the API processes of one host share their request metrics."""

import os
import time
from pathlib import Path

from prometheus_client import values

CHECK_INTERVAL_SECONDS = 1.0


class MetricFiles:
    """This process's files in `directory`. Create it before any metric.

    A cleaner of temporary files may delete them. They are then recreated and the counters restart
    from zero, which Prometheus treats as a counter reset.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._generation = 0
        self._next_check_time = 0.0
        # prometheus_client opens new files whenever the identifier changes.
        values.ValueClass = values.MultiProcessValue(self._get_identifier)  # type: ignore[no-untyped-call]

    def restore_if_due(self) -> None:
        """Call `restore`, at most once per `CHECK_INTERVAL_SECONDS`."""
        if time.monotonic() >= self._next_check_time:
            self.restore()

    def restore(self) -> None:
        """Recreate the directory, and switch to new files if one of this process's is missing."""
        self._next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS
        file_names = (f"{kind}_{self._get_identifier()}.db" for kind in ("counter", "histogram"))
        if not all((self._directory / name).exists() for name in file_names):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._directory.lstat().st_uid != os.geteuid():
                raise PermissionError(f"{self._directory} belongs to another user")
            self._generation += 1

    def _get_identifier(self) -> str:
        return f"{os.getpid()}-{self._generation}"
