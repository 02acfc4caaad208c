"""A colorblind-safe palette, and the mapping from values to colors."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb

from service.core.arrays import FloatArray
from service.results.plots.text import format_ticks

BACKGROUND_COLOR, GRID_COLOR = "#ffffff", "#dde1e7"
TEXT_COLOR, MUTED_TEXT_COLOR = "#1b2330", "#596373"
MISSING_COLOR, WALL_COLOR, HOLE_COLOR, GOAL_COLOR = "#eef0f3", "#262b35", "#8f2d0c", "#f0a000"

# The Okabe-Ito palette.
SERIES_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]

# Viridis without its darkest quarter, which is too similar to WALL_COLOR.
COLOR_RAMP: FloatArray = colormaps["viridis"](np.linspace(0.25, 0.98, 64))[:, :3]

LOG_SCALE_MIN_RATIO = 100
OUTLIER_FENCE_FACTOR = 3
"""Outliers lie below the first quartile by this multiple of its distance from the maximum."""


def to_rgb_array(*colors: str) -> FloatArray:
    """Convert hex `colors` to an array of shape (len(colors), 3)."""
    return np.array([to_rgb(color) for color in colors]).reshape(-1, 3)


def choose_text_color(backgrounds: FloatArray) -> FloatArray:
    """Return dark or white RGB, whichever contrasts more with `backgrounds` of shape (..., 3)."""
    luminance: FloatArray = backgrounds**2.2 @ (0.2126, 0.7152, 0.0722)
    return np.where(luminance[..., None] > 0.21, to_rgb(TEXT_COLOR), to_rgb(BACKGROUND_COLOR))


@dataclass(frozen=True)
class ColorScale:
    """Maps the range [`low`, `high`] onto `COLOR_RAMP`."""

    low: float
    high: float
    is_logarithmic: bool = False
    is_clipped: bool = False
    """Whether there are outliers below `low`."""

    @classmethod
    def from_values(
        cls, values: FloatArray, *, is_count: bool, is_cost: bool = False
    ) -> "ColorScale":
        """Fit a scale to the finite `values`. Only counts can get a logarithmic scale.

        With `is_cost`, low outliers are the best values, and are never clipped.
        """
        finite_values = values[np.isfinite(values)]
        if not finite_values.size:
            return cls(0, 0)
        low, first_quartile, high = np.percentile(finite_values, (0, 25, 100)).tolist()
        if is_count:
            return cls(low, high, is_logarithmic=high > LOG_SCALE_MIN_RATIO * low > 0)
        if np.isclose(low, high, rtol=1e-12, atol=0):
            return cls(high, high)
        # A few large penalties, as on the cliff, would compress all other values into one color.
        fence = first_quartile - OUTLIER_FENCE_FACTOR * (high - first_quartile)
        min_inlier = finite_values[finite_values >= fence].min()
        if low < min_inlier < high and not is_cost:
            return cls(float(min_inlier), high, is_clipped=True)
        return cls(low, high)

    def map_values(self, values: FloatArray) -> FloatArray:
        """Return RGB of shape (*values.shape, 3), with `MISSING_COLOR` for non-finite values."""
        fractions = np.full(values.shape, 0.5)
        if self.low < self.high:
            transform = np.log if self.is_logarithmic else np.asarray
            low, high = transform([self.low, self.high])
            fractions = (transform(values.clip(self.low, self.high)) - low) / (high - low)
        colors: FloatArray = COLOR_RAMP[
            (np.nan_to_num(fractions) * (len(COLOR_RAMP) - 1)).round().astype(int)
        ]
        colors[~np.isfinite(values)] = to_rgb_array(MISSING_COLOR)
        return colors

    @property
    def tick_labels(self) -> list[str]:
        """The labels of the color bar's low end, midpoint and high end."""
        midpoint = (
            np.sqrt(self.low * self.high) if self.is_logarithmic else (self.low + self.high) / 2
        )
        low, middle, high = format_ticks([self.low, midpoint, self.high])
        if self.low == self.high:
            return ["", middle, ""]
        return [f"≤ {low}" if self.is_clipped else low, middle, high]
