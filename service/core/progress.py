"""Progress reporting and cancellation for long computations."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

CancellationCheck: TypeAlias = Callable[[], None]
"""Called every few tens of milliseconds. It raises to stop the computation."""


class Progress(NamedTuple):
    """The work that a job has completed. `fraction` is in [0, 1]."""

    episodes: int = 0
    steps: int = 0
    fraction: float = 0.0
    updates: int = 0
