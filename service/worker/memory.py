"""Returning free memory to the operating system, and detecting out-of-memory kills."""

import contextlib
import ctypes
import gc
from pathlib import Path

VMSTAT_FILE = Path("/proc/vmstat")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""Parameters of glibc's `mallopt`."""
RETAINED_BYTES = 32 * 2**20
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)


def retain_free_memory() -> None:
    """Make glibc reuse up to `RETAINED_BYTES` of freed memory until `release_free_memory`.

    Otherwise each short job spends much of its time on page faults for its temporary arrays.
    """
    if _malloc_trim:
        _libc.mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)
        _libc.mallopt(M_MMAP_THRESHOLD, RETAINED_BYTES)


def release_free_memory() -> None:
    """Return the heap's free pages. glibc retains them, so fragmentation would grow a worker."""
    # The traceback of a failed job references its arrays from a cycle.
    gc.collect()
    if _malloc_trim:
        _malloc_trim(0)


def count_oom_kills() -> int:
    """Return how many processes Linux has killed for lack of memory, in any cgroup; 0 elsewhere."""
    with contextlib.suppress(OSError):
        counters = dict(line.split() for line in VMSTAT_FILE.read_text().splitlines())
        return int(counters.get("oom_kill", 0))
    return 0
