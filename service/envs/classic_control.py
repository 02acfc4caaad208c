"""Gymnasium's classic control problems, with default bins that suffice for learning."""

from math import pi
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from service.core.validation import Count
from service.envs.binned import BinnedConfig, ContinuousActionRange, Dimension


class ClassicControlConfig(BinnedConfig):
    """An environment with compiled dynamics."""

    has_compiled_dynamics: ClassVar[bool] = True


class CartPoleConfig(ClassicControlConfig):
    """Balance a pole by pushing its cart."""

    id: Literal["CartPole-v1"] = "CartPole-v1"
    max_episode_steps: Count | None = 500
    sutton_barto_reward: bool = False

    action_spec: ClassVar[list[str]] = ["push left", "push right"]
    dimensions: ClassVar[list[Dimension]] = [
        Dimension("position", 1, -2.4, 2.4),
        Dimension("velocity", 6, -1.5, 1.5),
        Dimension("angle", 12, -0.2095, 0.2095),
        Dimension("angular_velocity", 12, -1.5, 1.5),
    ]


class MountainCarConfig(ClassicControlConfig):
    """Drive an underpowered car up a hill by building momentum."""

    id: Literal["MountainCar-v0"] = "MountainCar-v0"
    max_episode_steps: Count | None = 200
    goal_velocity: Annotated[float, Field(ge=-0.07, le=0.07)] = 0.0

    action_spec: ClassVar[list[str]] = ["push left", "coast", "push right"]
    dimensions: ClassVar[list[Dimension]] = [
        Dimension("position", 64, -1.2, 0.6),
        Dimension("velocity", 64, -0.07, 0.07),
    ]


class AcrobotConfig(ClassicControlConfig):
    """Swing the tip of a two-link pendulum above a target height."""

    id: Literal["Acrobot-v1"] = "Acrobot-v1"
    max_episode_steps: Count | None = 500

    angle_count: ClassVar[int] = 2
    action_spec: ClassVar[list[str]] = ["-1", "0", "1"]
    dimensions: ClassVar[list[Dimension]] = [
        Dimension("angle_1", 4, -pi, pi),
        Dimension("angle_2", 4, -pi, pi),
        Dimension("angular_velocity_1", 6, -6.0, 6.0),
        Dimension("angular_velocity_2", 6, -15.0, 15.0),
    ]


class PendulumConfig(ClassicControlConfig):
    """Swing a pendulum up and balance it upright."""

    id: Literal["Pendulum-v1"] = "Pendulum-v1"
    max_episode_steps: Count | None = 200
    g: Annotated[float, Field(ge=0, le=1000)] = 10.0

    angle_count: ClassVar[int] = 1
    action_spec: ClassVar[ContinuousActionRange] = ContinuousActionRange(3, -2.0, 2.0)
    dimensions: ClassVar[list[Dimension]] = [
        Dimension("angle", 31, -pi, pi),
        Dimension("angular_velocity", 21, -8.0, 8.0),
    ]

    @property
    def never_terminates(self) -> bool:
        return True
