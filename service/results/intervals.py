"""Confidence intervals of means over seeds."""

import numpy as np
from scipy.special import stdtrit

from service.core.arrays import FloatArray
from service.results.training_responses import Interval


def compute_intervals(samples: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean and the lower and upper bound of its 95% Student's t interval.

    `samples` has shape (sample_count, ...), and is reduced over its first axis. The bounds are
    NaN for a single sample.
    """
    sample_count, mean = len(samples), samples.mean(axis=0)
    half_width = (
        stdtrit(sample_count - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(sample_count)
        if sample_count > 1
        else np.nan
    )
    return mean, mean - half_width, mean + half_width


def estimate_mean(samples: FloatArray | list[float]) -> Interval | None:
    """Return the interval of the mean of `samples`, or None if there are none."""
    if not len(samples):
        return None
    mean, low, high = map(float, compute_intervals(np.array(samples)))
    return (
        Interval(mean=mean, low=low, high=high)
        if len(samples) > 1
        else Interval(mean=mean, low=None, high=None)
    )
