"""Caches of immutable values."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache, cached

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

ENTRY_OVERHEAD_BYTES = 2048


def cache_weakly(compute: Callable[[K], T]) -> Callable[[K], T]:
    """Decorate `compute` to keep each result for as long as its argument exists."""
    return cached(WeakKeyDictionary[K, T](), key=lambda argument: argument)(compute)


class SizedLruCache:
    """A thread-safe LRU cache, bounded by the total size of its values in bytes."""

    def __init__(self, capacity_bytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(
            capacity_bytes, lambda entry: entry[1]
        )
        self._pending: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def get_or_compute(
        self, key: Hashable, compute: Callable[[], T], get_size: Callable[[T], int]
    ) -> T:
        """Return the value for `key`, computing it on a miss.

        Args:
            key: The cache key.
            compute: Returns the value. Concurrent misses on `key` share one call, and its
                exception if it raises. Other keys are not blocked.
            get_size: Returns a value's size in bytes. A value over the capacity is not cached.
        """
        value: T
        with self._lock:
            if entry := self._entries.get(key):
                value = entry[0]
                return value
            running = self._pending.get(key)
            if running is None:
                future = self._pending[key] = Future()
        if running is not None:
            value = running.result()
            return value
        try:
            value = compute()
            size = ENTRY_OVERHEAD_BYTES + get_size(value)
            if size <= self._entries.maxsize:
                with self._lock:
                    self._entries[key] = value, size
            future.set_result(value)
            return value
        except BaseException as error:
            future.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._pending[key]
