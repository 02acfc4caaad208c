"""Formatting, escaping and measuring of text. Font sizes and widths are in points."""

import json
import math
import re
from collections.abc import Sequence
from functools import lru_cache

from matplotlib.font_manager import findfont, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.ticker import MaxNLocator

from service.core.arrays import Json
from service.core.labels import format_label

FONT_FAMILY = "DejaVu Sans"
UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
FALLBACK_GLYPH_WIDTH = 1.15
"""The width in em that is assumed for a character that `FONT_FAMILY` does not contain."""
DIGIT_HALF_HEIGHT = 0.36
"""The distance in em from the baseline to the vertical center of a digit."""
MAX_LINES = 3


def escape_label(label: Json) -> str:
    """Return `label` as text, with JSON escapes for control characters and invalid XML."""
    return UNPRINTABLE_PATTERN.sub(lambda match: json.dumps(match[0])[1:-1], format_label(label))


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` compactly, with about `digits` significant digits."""
    if 10**digits <= abs(value) < 10 ** (digits + 2):
        return f"{value:.0f}".replace("-", "−")
    text = f"{value + 0.0:.{digits}g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")


def format_ticks(values: Sequence[float]) -> list[str]:
    """Format `values` with as many digits as are needed to keep distinct values distinct."""
    for digits in range(3, 18):
        labels = [format_number(value, digits) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def locate_ticks(
    low: float, high: float, max_intervals: int, *, integer: bool = False
) -> list[float]:
    """Return round numbers in [`low`, `high`], with at most `max_intervals` between them."""
    locator = MaxNLocator(max_intervals, steps=[1, 2, 5, 10], integer=integer)
    return [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]


def format_cell_values(values: Sequence[float], digits: int) -> list[str]:
    """Format `values` with `digits` digits, dropping decimals negligible beside the largest."""
    magnitude = min(max(map(abs, values), default=0) or 1, 0.9)
    decimals = digits - 1 - math.floor(math.log10(magnitude))
    return [format_number(round(value, decimals), digits) for value in values]


def measure_text(text: str, font_size: float) -> float:
    """Return the width of `text`, ignoring kerning."""
    return font_size * sum(map(_measure_glyph, text))


def truncate_text(text: str, font_size: float, max_width: float) -> str:
    """Fit `text` into `max_width` by eliding its middle, since labels often differ at the end."""
    affix_length = min(len(text), int(max_width) // 2) // 2
    truncated = text
    while affix_length and measure_text(truncated, font_size) > max_width:
        truncated = f"{text[:affix_length]}…{text[-affix_length:]}"
        affix_length -= 1
    return truncated


def wrap_text(text: str, font_size: float, max_width: float) -> str:
    """Break `text` into at most `MAX_LINES` lines, each truncated to `max_width`.

    Matplotlib's own wrapping neither limits the line count nor shortens an overlong word.
    """
    lines: list[str] = []
    for word in text.split(" "):
        if lines and (
            len(lines) == MAX_LINES or measure_text(f"{lines[-1]} {word}", font_size) <= max_width
        ):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return "\n".join(truncate_text(line, font_size, max_width) for line in lines)


@lru_cache(4096)
def _measure_glyph(character: str) -> float:
    """Return the advance width of `character` in em."""
    font = get_font(findfont(FONT_FAMILY))
    if not font.get_char_index(ord(character)):
        return FALLBACK_GLYPH_WIDTH
    font.set_size(100, 72)
    return font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16 / 100
