"""The connection and thread counts of an API process, within its file descriptor limit."""

import contextlib
import resource
from typing import NamedTuple

RESERVED_THREAD_COUNT = 32
"""The threads per process that long polls cannot occupy."""
IDLE_CONNECTION_COUNT = 1000
RESERVED_DESCRIPTOR_COUNT = 96
"""For database connections, notification pipes, metrics files, fonts and imports."""
DESCRIPTORS_PER_CONNECTION = 2
"""The socket, and the selector with which gunicorn waits for its first request."""
MIN_CONNECTION_COUNT = 8


class Capacity(NamedTuple):
    connection_count: int
    thread_count: int
    waiter_count: int


def reserve_capacity(max_waiting_clients: int) -> Capacity:
    """Raise the soft descriptor limit to what `max_waiting_clients` long polls need.

    Return the counts, scaled down if the hard limit is lower.
    """
    thread_count = max_waiting_clients + RESERVED_THREAD_COUNT
    connection_count = thread_count + IDLE_CONNECTION_COUNT
    required_limit = RESERVED_DESCRIPTOR_COUNT + DESCRIPTORS_PER_CONNECTION * connection_count
    limit, hard_limit = (
        required_limit if value == resource.RLIM_INFINITY else min(value, required_limit)
        for value in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if limit < hard_limit:
        # macOS rejects a value above its per-process maximum, even below the hard limit.
        with contextlib.suppress(ValueError, OSError):
            limits = hard_limit, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            limit = hard_limit
    connection_count = max(
        (limit - RESERVED_DESCRIPTOR_COUNT) // DESCRIPTORS_PER_CONNECTION, MIN_CONNECTION_COUNT
    )
    if limit < required_limit:
        thread_count = min(thread_count, connection_count * 3 // 4)
    waiter_count = max(thread_count - RESERVED_THREAD_COUNT, thread_count // 2)
    return Capacity(connection_count, thread_count, min(waiter_count, max_waiting_clients))
