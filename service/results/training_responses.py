"""The response bodies of learning curves and of a sweep's variants."""

from typing import Annotated, Any, NotRequired, TypeAlias

from pydantic import Field
from typing_extensions import TypedDict

from service.core.arrays import FloatArray, IntArray
from service.results.responses import override_schema

_IntervalBounds: TypeAlias = Annotated[
    FloatArray,
    override_schema(list[float | None]),
    Field(description="Sweeps only: a bound of the 95% confidence interval over seeds."),
]


class Curve(TypedDict):
    """A moving average of the episodes' total rewards, or of their lengths."""

    window: int
    episodes: Annotated[
        IntArray,
        override_schema(list[int]),
        Field(description="The index of the last episode of each window."),
    ]
    mean_reward: NotRequired[Annotated[FloatArray, override_schema(list[float])]]
    mean_length: NotRequired[Annotated[FloatArray, override_schema(list[float])]]
    low: NotRequired[_IntervalBounds]
    high: NotRequired[_IntervalBounds]


class Interval(TypedDict):
    """A mean over seeds with its 95% confidence interval. The bounds are null for one seed."""

    mean: float
    low: float | None
    high: float | None


class Variant(TypedDict):
    """One combination of a sweep's settings, aggregated over seeds."""

    settings: dict[str, Any]
    jobs: list[str]
    succeeded: int
    mean_reward_last_100: Interval | None
    gap: Annotated[Interval | None, Field(description="Over the seeds that have a finite gap.")]
    unbounded: Annotated[int, Field(description="The number of seeds with an unbounded gap.")]
    rms_error: Interval | None
    difference: Annotated[
        Interval | None,
        Field(description="The ranking metric minus that of the best variant, paired by seed."),
    ]
