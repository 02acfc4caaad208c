"""A decision problem, and the properties of it that are known before its dynamics are built."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from service.core.arrays import BoolArray
from service.core.mdp import Mdp
from service.core.simulator import Simulator
from service.core.space import Space


@dataclass(frozen=True, eq=False)
class Problem:
    space: Space
    dynamics: Mdp | Simulator | None
    """None for a dataset whose episodes are used directly."""
    warnings: tuple[tuple[str, str], ...] = ()
    """Pairs of warning code and message, raised while building `dynamics`."""

    @property
    def model(self) -> Mdp:
        assert isinstance(self.dynamics, Mdp)
        return self.dynamics

    @property
    def action_mask(self) -> BoolArray:
        """The legal actions of each observable state, with shape (n_states, n_actions)."""
        if isinstance(self.dynamics, Mdp):
            return self.dynamics.action_mask[: self.space.n_states]
        return np.ones((self.space.n_states, self.space.n_actions), bool)


class ProblemProperties(Protocol):
    """What validation and default hyperparameters read from an environment or a dataset."""

    @property
    def space(self) -> Space: ...

    @property
    def step_limit(self) -> int:
        """The maximum number of steps in a sampled episode."""

    @property
    def action_mask(self) -> BoolArray | None:
        """The legal actions with shape (n_states, n_actions), or None if not user-defined."""

    @property
    def reward_range(self) -> tuple[float, float]:
        """The lowest and the highest reward of a step."""

    @property
    def is_cost(self) -> bool:
        """Whether the user gave costs, which the problem holds as negated rewards."""

    @property
    def requires_simulator(self) -> bool:
        """Whether the dynamics are a `Simulator` and not a transition table."""

    @property
    def never_terminates(self) -> bool:
        """Whether only the step limit is known to end an episode."""

    @property
    def is_acyclic(self) -> bool:
        """Whether it is known that no episode visits a state twice."""
