"""The errors of a job's snapshots, and their means over the seeds of a sweep."""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from service.core.arrays import FloatArray
from service.results.curve import Curve
from service.results.intervals import compute_intervals, estimate_mean
from service.results.result import Result
from service.results.training_responses import Interval

HISTORY_ARRAY_NAME = "history"
"""Shape (snapshot_count, 4), with the columns of `COLUMNS`. An unknown figure is NaN."""
COLUMNS = {"episodes": 0, "steps": 1, "rms_error": 2, "gap": 3}

HistoryMetric: TypeAlias = Literal["rms_error", "gap"]
CAPTIONS = {"rms_error": "RMS error of the values", "gap": "Gap to the optimal value"}


class HistoryItem(TypedDict):
    """One snapshot. The errors are null without an exact answer, or if that is unbounded."""

    snapshot: int
    episodes: int
    steps: int
    rms_error: float | None
    gap: float | None


class History(TypedDict):
    items: list[HistoryItem]


class MeanHistoryItem(TypedDict):
    """One snapshot, averaged over seeds. An error is null unless every seed has it."""

    snapshot: int
    episodes: float
    steps: float
    rms_error: Interval | None
    gap: Interval | None


class MeanHistory(TypedDict):
    settings: dict[str, Any]
    items: list[MeanHistoryItem]


class MeanHistories(TypedDict):
    variants: Annotated[list[MeanHistory], Field(description="Best first.")]


def load_histories(results: list[Result]) -> FloatArray:
    """Stack the histories of `results`, which have one spec: shape (jobs, snapshot_count, 4)."""
    if not results or not results[0].metadata.snapshot_count:
        return np.zeros((1, 0, len(COLUMNS)))
    return np.array([result.get_array(HISTORY_ARRAY_NAME) for result in results])


def list_history_items(result: Result) -> list[HistoryItem]:
    """Return one item per snapshot of `result`."""
    return [
        HistoryItem(
            snapshot=index, episodes=int(episodes), steps=int(steps), rms_error=rms_error, gap=gap
        )
        for index, (episodes, steps, rms_error, gap) in enumerate(
            load_histories([result])[0].tolist()
        )
    ]


def list_mean_history_items(results: list[Result]) -> list[MeanHistoryItem]:
    """Return one item per snapshot, averaged over `results`."""
    return [
        MeanHistoryItem(
            snapshot=index,
            episodes=float(episodes.mean()),
            steps=float(steps.mean()),
            rms_error=None if np.isnan(rms_errors).any() else estimate_mean(rms_errors),
            gap=None if np.isnan(gaps).any() else estimate_mean(gaps),
        )
        for index, (episodes, steps, rms_errors, gaps) in enumerate(
            load_histories(results).transpose(1, 2, 0)
        )
    ]


def select_progress_unit(results: list[Result]) -> Literal["episodes", "steps"]:
    """Return the unit in which the snapshots of all `results` are evenly spaced, or else steps."""
    return "steps" if any("steps" in result.hyperparameters for result in results) else "episodes"


def build_history_curve(
    results: list[Result], metric: HistoryMetric, unit: str, label: str = ""
) -> Curve:
    """Return the mean `metric` of `results` against `unit`, with a band if there are several."""
    histories = load_histories(results)
    mean, low, high = compute_intervals(histories[:, :, COLUMNS[metric]])
    positions = histories[:, :, COLUMNS[unit]].mean(axis=0).round().astype(np.int64)
    return Curve(1, positions, mean, label, (low, high) if len(results) > 1 else None)
