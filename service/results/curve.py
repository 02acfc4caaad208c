"""Learning curves: moving averages of the episodes' total rewards or lengths."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import FloatArray, IntArray, compute_offsets
from service.results import training_responses as responses
from service.results.intervals import compute_intervals
from service.results.outputs import EPISODES_PER_BLOCK, DownsampledCurve, SummaryBlock

CurveMetric: TypeAlias = Literal["reward", "length"]
BlockLoader: TypeAlias = Callable[[list[int]], Iterable[SummaryBlock]]
"""Returns the summary blocks with the listed values of `first_index`."""

MAX_SWEEP_POINTS = 256
BLOCKS_PER_READ = 64


@dataclass(frozen=True, eq=False)
class Curve:
    """The mean of a metric over the `window` episodes that end at each index in `episodes`."""

    window: int
    episodes: IntArray
    mean: FloatArray
    label: str = ""
    band: tuple[FloatArray, FloatArray] | None = None
    """The lower and upper bounds of the 95% confidence interval, for a mean over seeds."""

    def to_json(self, metric: CurveMetric) -> responses.Curve:
        """Return the response body, which has `low` and `high` only if there is a `band`."""
        body = responses.Curve(window=self.window, episodes=self.episodes)
        body["mean_reward" if metric == "reward" else "mean_length"] = self.mean
        if self.band:
            body["low"], body["high"] = self.band
        return body


def compute_moving_average(
    episode_count: int,
    window: int,
    max_points: int,
    load_blocks: BlockLoader,
    metric: CurveMetric = "reward",
) -> Curve:
    """Compute one job's curve from complete windows only.

    Each block stores the cumulative reward before it, so for rewards the cost grows with
    `max_points` and not with `episode_count`. Lengths need every block that a window covers.

    Args:
        episode_count: The number of episodes in the job.
        window: The number of episodes per mean. It is capped at `episode_count`.
        max_points: The maximum number of windows, which are evenly spaced.
        load_blocks: Reads the job's summary blocks.
        metric: What to average.
    """
    window = min(window, episode_count)
    window_stops = _select_window_stops(window, episode_count, max_points)
    if metric == "length":
        sums = _sum_lengths(window_stops - window, window_stops, load_blocks)
        return Curve(window, window_stops - 1, sums / max(window, 1))
    # A window's sum is the cumulative reward at its last episode minus that before its first.
    indices = np.concatenate((window_stops, window_stops - window)) - 1
    block_starts = indices // EPISODES_PER_BLOCK * EPISODES_PER_BLOCK
    before_block, within_block = np.zeros(len(indices)), np.zeros(len(indices))
    for block in load_blocks(np.unique(block_starts[indices >= 0]).tolist()):
        in_block = block_starts == block.first_index
        offsets = indices[in_block] - block.first_index
        before_block[in_block] = block.preceding_reward
        within_block[in_block] = np.cumsum(block.total_rewards)[offsets]
    sums = np.subtract(*np.split(before_block, 2)) + np.subtract(*np.split(within_block, 2))
    return Curve(window, window_stops - 1, sums / max(window, 1))


def compute_mean_curve(job_curves: list[DownsampledCurve], window: int, label: str) -> Curve:
    """Compute the mean curve of several jobs, truncated to the shortest, with its 95% band.

    Args:
        job_curves: One curve per job. Their strides are powers of two.
        window: The number of episodes per mean. It is rounded to a multiple of the largest stride.
        label: The curve's label in a legend.
    """
    if not job_curves:
        return Curve(window, np.zeros(0, np.int64), np.zeros(0), label, (np.zeros(0), np.zeros(0)))
    stride = max(curve.stride for curve in job_curves)
    rows = [curve.cumulative_reward[:: stride // curve.stride] for curve in job_curves]
    point_count = min(map(len, rows))
    cumulative_rewards = np.array([row[:point_count] for row in rows])
    lag = max(min(round(window / stride), point_count - 1), 1)
    window_sums = cumulative_rewards[:, lag:] - cumulative_rewards[:, :-lag]
    mean, low, high = compute_intervals(window_sums / (lag * stride))
    return Curve(lag * stride, np.arange(lag, point_count) * stride - 1, mean, label, (low, high))


def average_curves(curves: list[Curve], label: str) -> Curve:
    """Return the mean of `curves`, which have the same windows, with its 95% band."""
    if not curves:
        return compute_mean_curve([], 1, label)
    mean, low, high = compute_intervals(np.array([curve.mean for curve in curves]))
    return Curve(curves[0].window, curves[0].episodes, mean, label, (low, high))


def describe_curve_metric(metric: CurveMetric, is_cost: bool) -> str:
    """Return the caption of a plot of `metric`."""
    if metric == "length":
        return "Steps per episode"
    return f"Total {'cost' if is_cost else 'reward'} per episode"


def _sum_lengths(starts: IntArray, stops: IntArray, load_blocks: BlockLoader) -> FloatArray:
    """Return the total length of the episodes in each range from `starts` up to `stops`."""
    first_indices: list[int] = []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        unread = first_indices[-1] + EPISODES_PER_BLOCK if first_indices else 0
        first_indices += range(
            max(start - start % EPISODES_PER_BLOCK, unread), stop, EPISODES_PER_BLOCK
        )
    sums = np.zeros(len(starts))
    for offset in range(0, len(first_indices), BLOCKS_PER_READ):
        for block in load_blocks(first_indices[offset : offset + BLOCKS_PER_READ]):
            bounds = np.clip(np.array([starts, stops]) - block.first_index, 0, len(block.lengths))
            sums += np.diff(compute_offsets(block.lengths)[bounds], axis=0)[0]
    return sums


def _select_window_stops(window: int, episode_count: int, max_points: int) -> IntArray:
    """Return evenly spaced exclusive end indices, of which the last is `episode_count`."""
    point_count = min(max_points, episode_count - window + 1) if episode_count else 0
    return np.linspace(episode_count, window, point_count).round().astype(np.int64)[::-1]
