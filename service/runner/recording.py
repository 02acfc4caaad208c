"""Converts a run's episodes to output blocks, in memory that is independent of the run's length."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from service.algorithms.kernels.distinct_steps import find_distinct_steps
from service.core.arrays import Array, FloatArray, IntArray
from service.core.bundle import ArrayBundle
from service.core.episodes import EpisodeBatch, Episodes
from service.core.errors import JobFailure
from service.core.limits import Limits
from service.datasets.serializers import deserialize_episodes, serialize_episodes
from service.results.outputs import (
    EPISODES_PER_BLOCK,
    DownsampledCurve,
    EpisodeSelection,
    Output,
    StepBlock,
    SummaryBlock,
)

MAX_STRIDED_STEPS = 1_000_000
"""The step budget of `StridedRecorder`, excluding the first and last episodes."""
MAX_STRIDED_EPISODE_LENGTH = 2_000_000
STEPS_PER_BLOCK = 65_536
MAX_CURVE_POINTS = 256
RECENT_EPISODE_COUNT = 100

OutputSink: TypeAlias = Callable[[Output], None]


class SummaryRecorder:
    """Emits the total reward, length and truncation flag of every episode, and keeps totals."""

    def __init__(self, emit: OutputSink) -> None:
        self.episode_count = self.step_count = self.truncated_count = 0
        self.has_nonzero_reward = False
        self._emit = emit
        self._recent_rewards = np.zeros(0)
        self._pending_columns: list[tuple[Array, ...]] = []
        self._emitted_count, self._emitted_reward = 0, 0.0
        self._curve_stride, self._cumulative_rewards = 1, [0.0]

    @property
    def mean_recent_reward(self) -> float | None:
        """The mean total reward of the last `RECENT_EPISODE_COUNT` episodes, if there are any."""
        recent = self._recent_rewards
        return float(recent.sum()) / len(recent) if len(recent) else None

    def add_batch(self, batch: EpisodeBatch) -> None:
        total_rewards, truncated = batch.total_rewards.copy(), batch.episodes.truncated.copy()
        self._pending_columns.append((total_rewards, batch.lengths.copy(), truncated))
        self.episode_count += len(total_rewards)
        self.step_count += int(batch.lengths.sum())
        self.truncated_count += int(np.count_nonzero(truncated))
        self.has_nonzero_reward = self.has_nonzero_reward or bool(
            total_rewards.any() or batch.episodes.rewards.any()
        )
        recent = slice(-RECENT_EPISODE_COUNT, None)
        self._recent_rewards = np.concatenate((self._recent_rewards, total_rewards[recent]))[recent]
        full_block_count = self.episode_count // EPISODES_PER_BLOCK
        self._emit_blocks(full_block_count * EPISODES_PER_BLOCK - self._emitted_count)

    def close(self) -> None:
        """Emit the last, partial block and the downsampled curve."""
        self._emit_blocks(self.episode_count - self._emitted_count)
        if self.episode_count:
            self._emit(DownsampledCurve(self._curve_stride, np.array(self._cumulative_rewards)))

    def export_state(self) -> ArrayBundle:
        """Return everything that `restore_state` needs to continue from here."""
        arrays = {"recent": self._recent_rewards, "cumulative": np.array(self._cumulative_rewards)}
        for index, parts in enumerate(zip(*self._pending_columns, strict=True)):
            arrays[f"pending_{index}"] = np.concatenate(parts)
        counts = [self.episode_count, self.step_count, self.truncated_count, self._emitted_count]
        metadata = {
            "counts": counts,
            "has_reward": self.has_nonzero_reward,
            "emitted_reward": self._emitted_reward,
            "stride": self._curve_stride,
        }
        return ArrayBundle(arrays, metadata)

    def restore_state(self, state: ArrayBundle) -> None:
        arrays, metadata = state.arrays, state.metadata
        self._recent_rewards = arrays["recent"]
        self._cumulative_rewards = arrays["cumulative"].tolist()
        pending = tuple(array for name, array in arrays.items() if name.startswith("pending_"))
        self._pending_columns = [pending] if pending else []
        counts = metadata["counts"]
        self.episode_count, self.step_count, self.truncated_count, self._emitted_count = counts
        self.has_nonzero_reward = metadata["has_reward"]
        self._emitted_reward, self._curve_stride = metadata["emitted_reward"], metadata["stride"]

    def _emit_blocks(self, episode_count: int) -> None:
        """Emit the first `episode_count` pending summaries."""
        if not episode_count:
            return
        columns = [
            np.concatenate(parts) if len(parts) > 1 else parts[0]
            for parts in zip(*self._pending_columns, strict=True)
        ]
        self._pending_columns = [tuple(column[episode_count:] for column in columns)]
        for start in range(0, episode_count, EPISODES_PER_BLOCK):
            total_rewards, lengths, truncated = (
                column[start : start + EPISODES_PER_BLOCK] for column in columns
            )
            self._emit(
                SummaryBlock(
                    self._emitted_count, self._emitted_reward, total_rewards, lengths, truncated
                )
            )
            self._extend_curve(total_rewards)
            self._emitted_count += len(total_rewards)
            self._emitted_reward += float(total_rewards.sum())

    def _extend_curve(self, total_rewards: FloatArray) -> None:
        """Sample the cumulative reward at evenly spaced episodes, for a sweep's mean curves."""
        while (self._emitted_count + len(total_rewards)) // self._curve_stride > MAX_CURVE_POINTS:
            self._curve_stride *= 2
            self._cumulative_rewards = self._cumulative_rewards[::2]
        first_index = len(self._cumulative_rewards) * self._curve_stride - self._emitted_count - 1
        if first_index < len(total_rewards):
            partial_sums = total_rewards.cumsum()[first_index :: self._curve_stride]
            self._cumulative_rewards += (self._emitted_reward + partial_sums).tolist()


class FullRecorder:
    """Emits the steps of every episode as it arrives."""

    stride = 1

    def __init__(self, emit: OutputSink, limits: Limits) -> None:
        self.max_episode_length = max(limits.max_held_episode_steps, limits.max_trajectory_steps)
        self._emit, self._limits = emit, limits
        self._step_count = 0

    def add_batch(self, batch: EpisodeBatch, first_index: int) -> None:
        """Record `batch`, whose first episode has the index `first_index` in the run."""
        self._step_count += len(batch.episodes.states)
        if self._step_count > self._limits.max_recorded_steps:
            raise JobFailure(
                "limit_exceeded",
                "The number of steps to record exceeds "
                f"{self._limits.describe('max_recorded_steps')}. "
                'Omit "record", or lower the number of episodes.',
            )
        _emit_step_blocks(self._emit, first_index + np.arange(len(batch.lengths)), batch.episodes)

    def close(self) -> None:
        pass

    def export_state(self) -> ArrayBundle:
        return ArrayBundle({}, {"step_count": self._step_count})

    def restore_state(self, state: ArrayBundle) -> None:
        self._step_count = state.metadata["step_count"]


class StridedRecorder:
    """Emits the steps of every `stride`-th episode and of the last episode when it is closed.

    The stride doubles whenever the retained steps would exceed `MAX_STRIDED_STEPS`.
    """

    max_episode_length = MAX_STRIDED_EPISODE_LENGTH

    def __init__(self, emit: OutputSink, min_step_count: int) -> None:
        # Starting near the final stride avoids copying episodes that would be dropped later.
        self.stride = 1 << (max(min_step_count - 1, 0) // MAX_STRIDED_STEPS).bit_length()
        self._emit = emit
        self._retained: list[tuple[IntArray, Episodes]] = []
        self._last_episode: tuple[IntArray, Episodes] | None = None
        self._step_count = 0

    def add_batch(self, batch: EpisodeBatch, first_index: int) -> None:
        """Record `batch`, whose first episode has the index `first_index` in the run."""
        lengths = batch.lengths
        while True:
            selected = np.arange(-first_index % self.stride, len(lengths), self.stride)
            selected = selected[lengths[selected] <= self.max_episode_length]
            added_step_count = _count_budgeted_steps(first_index + selected, lengths[selected])
            if self._step_count + added_step_count <= MAX_STRIDED_STEPS:
                break
            self._double_stride()
        if len(selected):
            self._retained.append((first_index + selected, batch.episodes.select(selected)))
            self._step_count += added_step_count
        self._last_episode = None
        last_index = first_index + len(lengths) - 1
        if last_index % self.stride and lengths[-1] <= self.max_episode_length:
            last = np.array([len(lengths) - 1])
            self._last_episode = first_index + last, batch.episodes.select(last)

    def close(self) -> None:
        if held := self._join_held_episodes():
            _emit_step_blocks(self._emit, *held)

    def export_state(self) -> ArrayBundle:
        """Return the retained episodes, followed by the last one if it is held."""
        has_last = self._last_episode is not None
        metadata = {"stride": self.stride, "step_count": self._step_count, "has_last": has_last}
        if not (held := self._join_held_episodes()):
            return ArrayBundle({}, metadata)
        indices, episodes = held
        return ArrayBundle(serialize_episodes(episodes) | {"indices": indices}, metadata)

    def restore_state(self, state: ArrayBundle) -> None:
        self.stride, self._step_count = state.metadata["stride"], state.metadata["step_count"]
        if not state.arrays:
            return
        indices, episodes = state.arrays["indices"], deserialize_episodes(state.arrays)
        count = len(indices) - state.metadata["has_last"]
        self._retained = [(indices[:count], episodes.slice_range(0, count))] if count else []
        if count < len(indices):
            self._last_episode = indices[count:], episodes.slice_range(count, count + 1)

    def _join_held_episodes(self) -> tuple[IntArray, Episodes] | None:
        parts = [*self._retained, *([self._last_episode] if self._last_episode else [])]
        if not parts:
            return None
        indices, episodes = zip(*parts, strict=True)
        return np.concatenate(indices), Episodes.join([*episodes])

    def _double_stride(self) -> None:
        self.stride *= 2
        self._retained = [
            (indices[selected], episodes.select(selected))
            for indices, episodes in self._retained
            if len(selected := np.flatnonzero(indices % self.stride == 0))
        ]
        self._step_count = sum(
            _count_budgeted_steps(indices, episodes.lengths) for indices, episodes in self._retained
        )


def _count_budgeted_steps(indices: IntArray, lengths: IntArray) -> int:
    """Sum `lengths`, excluding episode 0, which no stride can drop."""
    return int(lengths[indices > 0].sum())


def _emit_step_blocks(emit: OutputSink, indices: IntArray, episodes: Episodes) -> None:
    """Emit `episodes` in blocks of about `STEPS_PER_BLOCK` steps, so that reading one is fast."""
    starts = [0]
    if (step_count := len(episodes.states)) > STEPS_PER_BLOCK:
        starts = episodes.bounds.searchsorted(np.arange(0, step_count, STEPS_PER_BLOCK)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(episodes)], strict=True):
        if start < stop:
            block = episodes.slice_range(start, stop)
            emit(StepBlock(indices[start:stop], block, find_distinct_steps(block)))


class Recorder:
    """Records the summaries of all episodes, and the steps of those that `mode` selects.

    Args:
        mode: The spec's `record` setting: "all", "auto" (strided) or "none".
        emit: Receives each output.
        limits: The limits on recorded steps.
        min_step_count: A lower bound on the run's total steps, which sets the initial stride.
    """

    def __init__(self, mode: str, emit: OutputSink, limits: Limits, min_step_count: int) -> None:
        self.summaries = SummaryRecorder(emit)
        self._step_recorder: FullRecorder | StridedRecorder | None = None
        if mode == "all":
            self._step_recorder = FullRecorder(emit, limits)
        elif mode != "none":
            self._step_recorder = StridedRecorder(emit, min_step_count)

    @property
    def max_episode_length(self) -> int:
        """The maximum length of an episode whose steps can be recorded."""
        return self._step_recorder.max_episode_length if self._step_recorder else 0

    @property
    def parts(self) -> dict[str, SummaryRecorder | FullRecorder | StridedRecorder]:
        """The recorders whose state a checkpoint saves, by name."""
        step_parts = {"episodes": self._step_recorder} if self._step_recorder else {}
        return {"summaries": self.summaries, **step_parts}

    def add_batch(self, batch: EpisodeBatch) -> None:
        if self._step_recorder:
            self._step_recorder.add_batch(batch, self.summaries.episode_count)
        self.summaries.add_batch(batch)

    def close(self) -> EpisodeSelection:
        """Emit all remaining outputs, and return which episodes have their steps recorded."""
        self.summaries.close()
        if self._step_recorder is None:
            return EpisodeSelection(self.summaries.episode_count)
        self._step_recorder.close()
        return EpisodeSelection(
            self.summaries.episode_count, self._step_recorder.stride, self.max_episode_length
        )
