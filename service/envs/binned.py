"""Environments with continuous observations, discretized into bins and simulated."""

from collections import UserList
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import numpy as np
from pydantic import BeforeValidator, Field

from service.core.arrays import Json
from service.core.errors import InputError, prefix_error_path
from service.core.problem import Problem
from service.core.simulator import MAX_ACTION_LEVELS, CompiledDynamics, Simulator
from service.core.space import Axis, Binning, Space, compute_bin_centers
from service.core.validation import CoerceInteger, Number, StrictModel, create_validator
from service.datasets.context import ParseContext
from service.envs.base import EnvironmentConfig

MIN_RANGE_WIDTH = 1e-9
BinCount = Annotated[int, Field(ge=1, le=10_000), CoerceInteger]
_validate_bin_count = create_validator(BinCount)
_validate_bin_counts = create_validator(list[BinCount])


def _parse_bins(value: Json) -> Json:
    return _validate_bin_counts(value) if isinstance(value, list) else _validate_bin_count(value)


class DiscretizationConfig(StrictModel):
    """The bin count and range of each dimension. A single bin count applies to all dimensions."""

    bins: Annotated[BinCount | list[BinCount], BeforeValidator(_parse_bins)] | None = None
    low: list[Number] | None = None
    high: list[Number] | None = None
    actions: Annotated[int, Field(ge=2, le=MAX_ACTION_LEVELS), CoerceInteger] | None = None


class Dimension(NamedTuple):
    """An observation dimension, with `bins` equal-width bins from `low` to `high`."""

    name: str
    bins: int
    low: float
    high: float


class _LazyBinCenters(UserList[Json]):
    """The labels of a dimension, computed on access. Validating a spec rarely needs them."""

    def __init__(self, dimension: Dimension) -> None:
        self._dimension = dimension

    @property
    def data(self) -> list[Json]:  # type: ignore[override]
        return _round_bin_centers(self._dimension)


@lru_cache(maxsize=16)
def _round_bin_centers(dimension: Dimension) -> list[Json]:
    centers = compute_bin_centers(dimension.low, dimension.high, dimension.bins)
    return [float(f"{center:.6g}") for center in centers.tolist()]


class ContinuousActionRange(NamedTuple):
    """A continuous action, discretized into `levels` evenly spaced values."""

    levels: int
    low: float
    high: float


class BinnedConfig(EnvironmentConfig):
    """An environment whose observations are vectors of real numbers."""

    discretize: Annotated[
        DiscretizationConfig, BeforeValidator(lambda value: DiscretizationConfig.parse(value))
    ] = Field(default_factory=DiscretizationConfig)

    dimensions: ClassVar[list[Dimension]]
    """The default discretization of each dimension."""
    action_spec: ClassVar[list[str] | ContinuousActionRange]
    """The names of the actions, or the range of a continuous one."""
    angle_count: ClassVar[int] = 0
    """See `Binning.angle_count`."""
    has_compiled_dynamics: ClassVar[bool] = False
    """Whether `service.algorithms.dynamics` implements the environment."""

    @property
    def requires_simulator(self) -> bool:
        return True

    def apply_defaults(self, context: ParseContext) -> None:
        config = self.discretize
        names, bins, low, high = zip(*self.dimensions, strict=True)
        if isinstance(config.bins, int):
            config.bins = [config.bins] * len(names)
        with prefix_error_path("discretize"):
            for key, default in (("bins", bins), ("low", low), ("high", high)):
                if getattr(config, key) is None:
                    setattr(config, key, list(default))
                if (length := len(getattr(config, key))) != len(names):
                    raise InputError(
                        f"Expected {len(names)} numbers ({', '.join(names)}); got {length}.", key
                    )
            for index, dimension in enumerate(self.resolved_dimensions):
                if not MIN_RANGE_WIDTH <= dimension.high - dimension.low < np.inf:
                    raise InputError(
                        f"Dimension {dimension.name} requires finite bounds with low < high; "
                        f"got low={dimension.low:g}, high={dimension.high:g}.",
                        "high",
                        index,
                    )
            if isinstance(self.action_spec, ContinuousActionRange):
                config.actions = config.actions or self.action_spec.levels
            elif config.actions is not None:
                raise InputError(
                    'Remove "actions": the action space is already discrete.', "actions"
                )

    @property
    def resolved_dimensions(self) -> list[Dimension]:
        """`dimensions` with the options in `discretize` applied."""
        config: Any = self.discretize
        names = [dimension.name for dimension in self.dimensions]
        return [*map(Dimension, names, config.bins, config.low, config.high)]

    @cached_property
    def gymnasium_actions(self) -> dict[str, Any]:
        """The argument of `gymnasium.Env.step` for each action label."""
        if not isinstance(self.action_spec, ContinuousActionRange):
            return {name: index for index, name in enumerate(self.action_spec)}
        _, low, high = self.action_spec
        levels = np.linspace(low, high, self.discretize.actions or 0)
        return {f"{level:g}": np.array([level], np.float32) for level in levels}

    @cached_property
    def space(self) -> Space:
        dimensions = self.resolved_dimensions
        axes = [
            Axis(dimension.name, dimension.bins, cast(list[Json], _LazyBinCenters(dimension)))
            for dimension in dimensions
        ]
        binning = Binning(
            [dimension.low for dimension in dimensions],
            [dimension.high for dimension in dimensions],
            self.angle_count,
        )
        return Space(axes, [*self.gymnasium_actions], binning=binning)

    def build(self) -> Problem:
        axes = [replace(axis, labels=list(axis.labels or ())) for axis in self.space.axes]
        space = replace(self.space, axes=axes)
        gymnasium_actions: Sequence[Any] = [*self.gymnasium_actions.values()]

        def encode_observation(observation: Any) -> int:
            values = np.asarray(observation).tolist()
            try:
                return space.discretize(values)
            except (TypeError, ValueError):
                raise ValueError(f"observation {values} is outside the observation space") from None

        options, compiled = self.gymnasium_options, None
        if self.has_compiled_dynamics:
            [option] = options.values() or [0]
            compiled = CompiledDynamics(float(option), np.ravel(gymnasium_actions).tolist())
        return Problem(
            space, Simulator(self.id, options, encode_observation, gymnasium_actions, compiled)
        )
