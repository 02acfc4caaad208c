"""The number of CPUs available to this process."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def count_usable_cpus() -> int:
    """Return the CPU count, limited by the affinity mask and by cgroup v1 and v2 quotas."""
    cpu_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError):
        return min([cpu_count, *map(math.ceil, _read_quotas())])
    return cpu_count


def _read_quotas() -> Iterator[float]:
    """Yield the quotas, in CPUs, of this process's cgroups and of their ancestors."""
    for line in MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, file_names = CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, file_names = CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        cgroup = Path(path.lstrip("/"))
        # A container may see the host's path although its own cgroup is mounted as the root.
        for directory in (cgroup, *cgroup.parents):
            # An unlimited quota is "max" in v2 and -1 in v1.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((mount / directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
