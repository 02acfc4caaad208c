"""Gymnasium environments listed in VALUEGRID_EXTRA_ENVIRONMENTS, all run as simulators."""

from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import create_model

from service.core.problem import Problem
from service.core.simulator import Simulator
from service.core.space import Axis, Space
from service.core.validation import Count
from service.envs.base import EnvironmentConfig
from service.envs.binned import BinnedConfig, ContinuousActionRange, Dimension

DEFAULT_BINS = 10
DEFAULT_ACTION_LEVELS = 5
UNBOUNDED_WIDTH = 1e30
"""A `Box` dimension this wide is unbounded: environments use the float32 maximum for infinity."""


class DiscreteConfig(EnvironmentConfig):
    """An environment whose observations are one or more integers."""

    observation_ranges: ClassVar[list[range]]
    """The values of each observation component."""
    action_range: ClassVar[range]

    @property
    def requires_simulator(self) -> bool:
        return True

    @property
    def space(self) -> Space:
        names = (
            ["state"]
            if len(self.observation_ranges) == 1
            else [f"x{i}" for i in range(len(self.observation_ranges))]
        )
        axes = [
            Axis(name, len(values), list(values) if values.start else None)
            for name, values in zip(names, self.observation_ranges, strict=True)
        ]
        return Space(axes, [*self.action_range])

    def build(self) -> Problem:
        def encode_observation(observation: Any) -> int:
            state, values = 0, np.ravel(observation).tolist()
            try:
                for value, valid_values in zip(values, self.observation_ranges, strict=True):
                    state = state * len(valid_values) + valid_values.index(value)
            except ValueError:
                raise ValueError(f"observation {values} is outside the observation space") from None
            return state

        return Problem(self.space, Simulator(self.id, {}, encode_observation, self.action_range))


def load_external_environment(gymnasium_id: str) -> type[EnvironmentConfig]:
    """Create the config class for `gymnasium_id`: "Id-v0", or "module:Id-v0" to import a module.

    Raises:
        ValueError: If the observation space or the action space cannot be tabulated.
    """
    with gymnasium.make(gymnasium_id) as env:
        assert env.spec is not None
        environment_id, step_limit = env.spec.id, env.spec.max_episode_steps
        observation_space, action_space = env.observation_space, env.action_space
    base_class: type[EnvironmentConfig] = DiscreteConfig
    if isinstance(observation_space, spaces.Box):
        base_class = BinnedConfig
        class_variables: dict[str, Any] = {
            "dimensions": _build_dimensions(observation_space),
            "action_spec": _build_action_spec(action_space),
        }
    elif isinstance(action_space, spaces.Discrete):
        class_variables = {
            "observation_ranges": _get_integer_ranges(observation_space),
            "action_range": _get_integer_ranges(action_space)[0],
        }
    else:
        raise ValueError(f"unsupported action space {action_space}; expected Discrete")
    fields: dict[str, Any] = {
        "id": (Literal[environment_id], environment_id),
        "max_episode_steps": (Count | None, step_limit),
    }
    description = "A Gymnasium environment enabled by this service's operator."
    return create_model(
        environment_id,
        __base__=base_class,
        __doc__=description,
        __namespace__=class_variables,
        **fields,
    )


def _get_integer_ranges(space: gymnasium.Space[Any]) -> list[range]:
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start + space.n))]
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return [*map(range, space.start.tolist(), (space.start + space.nvec).tolist())]
    if isinstance(space, spaces.Tuple) and all(
        isinstance(subspace, spaces.Discrete) for subspace in space
    ):
        return [values for subspace in space for values in _get_integer_ranges(subspace)]
    raise ValueError(
        f"unsupported observation space {space}; expected Discrete, a one-dimensional "
        "MultiDiscrete or Box, or a Tuple of Discrete"
    )


def _build_dimensions(box: spaces.Box) -> list[Dimension]:
    if len(box.shape) != 1:
        raise ValueError(f"observations of shape {box.shape} cannot be binned; expected a vector")
    bounds = zip(box.low.tolist(), box.high.tolist(), strict=True)
    return [
        Dimension(f"x{i}", DEFAULT_BINS, low, high if high - low < UNBOUNDED_WIDTH else np.inf)
        for i, (low, high) in enumerate(bounds)
    ]


def _build_action_spec(space: gymnasium.Space[Any]) -> list[str] | ContinuousActionRange:
    if isinstance(space, spaces.Box) and space.shape == (1,) and space.is_bounded():
        return ContinuousActionRange(
            DEFAULT_ACTION_LEVELS, float(space.low[0]), float(space.high[0])
        )
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return [str(action) for action in range(space.n)]
    raise ValueError(
        f"unsupported action space {space}; expected Discrete starting at 0, "
        "or a bounded Box of shape (1,)"
    )
