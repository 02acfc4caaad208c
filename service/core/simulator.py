"""A Gymnasium environment as a simulator with integer states and actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium

from service.core.arrays import Json

MAX_ACTION_LEVELS = 100
"""The maximum number of values that a continuous action is discretized into."""


@dataclass(frozen=True)
class CompiledDynamics:
    """The parameters of an environment that `service.algorithms.dynamics` implements."""

    option: float
    """The value of the environment's only Gymnasium option, or 0 if it has none."""
    action_values: list[float]
    """The argument of `gymnasium.Env.step` for each action index, as a scalar."""


@dataclass(frozen=True, eq=False)
class Simulator:
    gymnasium_id: str
    options: dict[str, Json]
    encode_observation: Callable[[Any], int]
    """Maps an observation to its state index."""
    gymnasium_actions: Sequence[Any]
    """The argument of `gymnasium.Env.step` for each action index."""
    compiled: CompiledDynamics | None = None
    """If set, kernels run compiled dynamics and do not call Gymnasium."""

    def make(self) -> gymnasium.Env[Any, Any]:
        """Create a new instance of the environment."""
        return make_env_without_time_limit(self.gymnasium_id, self.options)


def make_env_without_time_limit(
    gymnasium_id: str, options: dict[str, Json]
) -> gymnasium.Env[Any, Any]:
    """Create `gymnasium_id` with `options`. The episode loop applies the step limit itself."""
    return gymnasium.make(gymnasium_id, max_episode_steps=-1, disable_env_checker=True, **options)
