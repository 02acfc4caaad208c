"""The base class of environment configs."""

from abc import abstractmethod
from typing import ClassVar, Self

from pydantic import ValidationInfo, model_validator

from service.core.arrays import BoolArray, Json
from service.core.problem import Problem
from service.core.space import Space
from service.core.validation import Count, StrictModel
from service.datasets.context import ParseContext

DEFAULT_GAMMA = 0.99
DEFAULT_STEP_LIMIT = 1000


class EnvironmentConfig(StrictModel):
    """An environment's options. Implements `ProblemProperties`.

    The docstring of a subclass is its description in /v1/environments.
    """

    id: str
    max_episode_steps: Count | None = None

    default_gamma: ClassVar[float] = DEFAULT_GAMMA

    @property
    @abstractmethod
    def space(self) -> Space:
        """The states and actions. Read on every request, so `tiles` may be deferred to `build`."""

    @abstractmethod
    def build(self) -> Problem:
        """Build the dynamics. This can be slow, so only workers call it."""

    @property
    def requires_simulator(self) -> bool:
        """Whether `build` returns a `Simulator` and not an `Mdp`."""
        return False

    @property
    def never_terminates(self) -> bool:
        """Whether it is known that only the step limit ends an episode."""
        return False

    @property
    def is_acyclic(self) -> bool:
        """Whether it is known that no episode visits a state twice."""
        return False

    @property
    def reward_range(self) -> tuple[float, float]:
        """The minimum and maximum reward of a step, or (0, 1) if unknown. Costs are negated."""
        return 0.0, 1.0

    @property
    def is_cost(self) -> bool:
        """Whether the user gave costs. The rewards of the dynamics are then the negated costs."""
        return False

    @property
    def action_mask(self) -> BoolArray | None:
        """The legal actions with shape (n_states, n_actions), or None if not user-defined."""
        return None

    @property
    def step_limit(self) -> int:
        """`max_episode_steps`, which is always set after validation."""
        assert self.max_episode_steps is not None
        return self.max_episode_steps

    @property
    def gymnasium_options(self) -> dict[str, Json]:
        """The keyword arguments for `gymnasium.make`."""
        return self.model_dump(exclude={"id", "max_episode_steps", "discretize"})

    def compute_default_step_limit(self) -> int:
        """Return the value of `max_episode_steps` for a request that omits it."""
        return DEFAULT_STEP_LIMIT

    def apply_defaults(self, context: ParseContext) -> None:
        """Validate options against each other and `context.limits`, and fill in derived ones."""

    @model_validator(mode="after")
    def _validate_options(self, info: ValidationInfo) -> Self:
        context = info.context
        assert isinstance(context, ParseContext)
        self.apply_defaults(context)
        context.limits.require("max_state_actions", self.space.n_pairs, "state-action pairs")
        self.max_episode_steps = self.max_episode_steps or self.compute_default_step_limit()
        return self
