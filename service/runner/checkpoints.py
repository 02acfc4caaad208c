"""Saves and restores a learner's run, so that a later attempt continues it exactly."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from service.algorithms.learning.driver import TrainingState
from service.core.arrays import Array, Json
from service.core.bundle import ArrayBundle
from service.core.progress import Progress
from service.runner.context import RunContext, Tables


class CheckpointStore(Protocol):
    """Holds one checkpoint of a job, together with the outputs emitted before it."""

    interval_seconds: float

    def save(self, checkpoint: ArrayBundle) -> None:
        """Replace the stored checkpoint with `checkpoint`."""

    def resume(self, is_compatible: Callable[[ArrayBundle], bool]) -> ArrayBundle | None:
        """Return the stored checkpoint if it `is_compatible`, and discard all later outputs."""


class Recorder(Protocol):
    """A consumer of the run whose state belongs in a checkpoint."""

    def export_state(self) -> ArrayBundle: ...

    def restore_state(self, state: ArrayBundle) -> None: ...


class _Training(NamedTuple):
    state: TrainingState
    build_tables: Callable[[], Tables]


class Checkpointer:
    """Saves the run of `context` and its `recorders` to `store` at the store's interval.

    Attributes:
        resumed_seconds: The training time of earlier attempts, up to the restored checkpoint.
    """

    def __init__(
        self, context: RunContext, recorders: dict[str, Recorder], store: CheckpointStore | None
    ) -> None:
        self._context, self._recorders, self._store = context, recorders, store
        self._training: _Training | None = None
        self._start_time = self._last_save_time = time.monotonic()
        self.resumed_seconds = 0.0

    def start_training(self, state: TrainingState, build_tables: Callable[[], Tables]) -> int:
        """Restore `state` in place from the stored checkpoint, if any.

        Returns:
            The number of snapshots that were taken before the checkpoint.
        """
        self._training = _Training(state, build_tables)
        # A release with another layout of the arrays starts the job again.
        checkpoint = self._store and self._store.resume(
            lambda stored: bool(stored.metadata["layout"] == _describe_layout(state))
        )
        if not checkpoint:
            return 0
        for index, array in enumerate(_list_arrays(state)):
            array[...] = checkpoint.arrays[str(index)].view(array.dtype).reshape(array.shape)
        steps = checkpoint.arrays["steps"].view(state.step_buffer.dtype)
        state.step_buffer[: len(steps)] = steps
        for name, recorder in self._recorders.items():
            recorder.restore_state(_extract_part(checkpoint, name))
        metadata = checkpoint.metadata
        self._context.progress = Progress(*metadata["progress"])
        self.resumed_seconds = metadata["seconds"]
        return int(metadata["snapshots"]["count"])

    def save_if_due(self) -> None:
        """Save a checkpoint if the interval has passed. Call it only between chunks."""
        store, now = self._store, time.monotonic()
        if not store or not self._training or now - self._last_save_time < store.interval_seconds:
            return
        state = self._training.state
        if not len(state.sampler.rng_state):  # The state of a Python environment is inaccessible.
            return
        arrays = {str(index): _to_bytes(array) for index, array in enumerate(_list_arrays(state))}
        arrays["steps"] = _to_bytes(state.step_buffer[: state.loop_states[0]["buffered_count"]])
        metadata: dict[str, Json] = {
            "layout": _describe_layout(state),
            "progress": list(self._context.progress),
            "seconds": self.resumed_seconds + now - self._start_time,
        }
        for name, recorder in self._recorders.items():
            part = recorder.export_state()
            arrays |= {f"{name}.{key}": array for key, array in part.arrays.items()}
            metadata[name] = part.metadata
        store.save(ArrayBundle(arrays, metadata))
        self._last_save_time = time.monotonic()

    def build_tables(self) -> Tables | None:
        """Return the tables that the run has learned so far, or None if it has not started."""
        return self._training.build_tables() if self._training else None


def _extract_part(checkpoint: ArrayBundle, name: str) -> ArrayBundle:
    """Return the state of the recorder `name`."""
    prefix = f"{name}."
    arrays = {
        key.removeprefix(prefix): array
        for key, array in checkpoint.arrays.items()
        if key.startswith(prefix)
    }
    return ArrayBundle(arrays, checkpoint.metadata[name])


def _list_arrays(state: TrainingState) -> list[Array]:
    """Return each array of `state` once, except the model and the step buffer."""
    parts = state.sampler.rng_state, state.starts, state.actor, state.learner, state.loop_states
    return list({id(array): array for array in _find_arrays(parts)}.values())


def _find_arrays(value: object) -> Iterator[Array]:
    if isinstance(value, tuple):
        for item in value:
            yield from _find_arrays(item)
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        yield value


def _describe_layout(state: TrainingState) -> list[Json]:
    arrays = [[str(array.dtype), *array.shape] for array in _list_arrays(state)]
    return [str(state.step_buffer.dtype), *arrays]


def _to_bytes(array: Array) -> Array:
    """Return `array` as uint8, since a bundle cannot hold structured dtypes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
