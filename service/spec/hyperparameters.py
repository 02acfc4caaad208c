"""All hyperparameters and their valid ranges. The registry lists those of each algorithm."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from service.core.arrays import Json
from service.core.errors import InputError, prefix_error_path
from service.core.validation import (
    CoerceInteger,
    Count,
    Number,
    StrictModel,
    UnitInterval,
    create_validator,
)

StepSize = Annotated[float, Field(gt=0, le=1)]
Temperature = Annotated[float, Field(ge=1e-100, le=1e100)]


class Schedule(StrictModel):
    """Decays from `start` to `min`: by the factor `decay` after each episode, or linearly over
    the fraction `over` of the budget."""

    start: Number
    min: Annotated[float, Field(ge=0)] = 0.0
    decay: StepSize | None = None
    over: Annotated[float, Field(ge=1e-12, le=1)] | None = None

    @model_validator(mode="after")
    def _validate_decay(self) -> Self:
        if (self.decay is None) == (self.over is None):
            raise InputError('A schedule requires either "decay" or "over".')
        if self.min > self.start:
            raise InputError(
                f"Expected min to be at most start ({self.start:g}); got {self.min:g}.", "min"
            )
        return self


class HarmonicStepSize(StrictModel):
    """The step size n / (n + previous visits), where n is `halves_after`."""

    halves_after: Annotated[float, Field(ge=1e-6, le=1e18)]


def _create_schedule_validator(
    annotation: Any, *, allow_harmonic: bool = False, checked_fields: tuple[str, ...] = ("start",)
) -> BeforeValidator:
    """Create a validator for a hyperparameter that is either a constant or a `Schedule`.

    Args:
        annotation: The type of a valid constant.
        allow_harmonic: Whether a `HarmonicStepSize` is also valid.
        checked_fields: The fields of a `Schedule` that must be valid constants.
    """
    validate_constant = create_validator(annotation)

    def parse_value(value: Json) -> Json:
        if not isinstance(value, dict):
            return validate_constant(value)
        if allow_harmonic and not value.keys() & Schedule.model_fields.keys():
            return HarmonicStepSize.parse(value)
        schedule = Schedule.parse(value)
        for name in checked_fields:
            with prefix_error_path(name):
                validate_constant(getattr(schedule, name))
        return schedule

    return BeforeValidator(parse_value)


Alpha = Annotated[
    StepSize | Schedule | HarmonicStepSize,
    _create_schedule_validator(StepSize, allow_harmonic=True),
]
Probability = Annotated[UnitInterval | Schedule, _create_schedule_validator(UnitInterval)]
TemperatureSetting = Annotated[
    Temperature | Schedule, _create_schedule_validator(Temperature, checked_fields=("start", "min"))
]


class Hyperparameters(StrictModel):
    """Setting one that the algorithm does not use is an error. /v1/algorithms lists defaults."""

    episodes: Count | None = Field(None, description="The budget, in episodes.")
    steps: Count | None = Field(None, description="The budget, in steps.")
    gamma: UnitInterval | None = Field(None, description="The discount factor.")
    alpha: Alpha | None = Field(None, description="The step size.")
    exploration: Literal["epsilon_greedy", "softmax", "ucb"] | None = None
    epsilon: Probability | None = Field(None, description="The probability of a random action.")
    temperature: TemperatureSetting | None = Field(
        None, description="The temperature of softmax exploration."
    )
    ucb_scale: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="The scale of the UCB exploration bonus, in the unit of the values."
    )
    exploring_starts: Probability | None = Field(
        None, description="The fraction of episodes that start at a uniformly drawn pair."
    )
    exploring_steps: Count | None = Field(
        None, description="The step limit of an episode with an exploring start."
    )
    visit: Literal["every", "first"] | None = Field(
        None, description="Every-visit or first-visit Monte Carlo."
    )
    truncation_penalty: Number | None = Field(
        None, description="The reward of an extra, terminal step added to a truncated episode."
    )
    trace_decay: UnitInterval | None = Field(
        None, alias="lambda", description="The decay rate of eligibility traces."
    )
    traces: Literal["replacing", "accumulating"] | None = Field(
        None, description="Whether a repeated visit resets its eligibility trace or adds to it."
    )
    n: Annotated[int, Field(ge=1, le=1000), CoerceInteger] | None = Field(
        None, description="The number of rewards before bootstrapping."
    )
    planning_steps: Annotated[int, Field(ge=0, le=10_000), CoerceInteger] | None = Field(
        None, description="The number of planning updates per environment step."
    )
    initial_q: Number | None = Field(None, description="The initial value of every Q entry.")
    tolerance: Annotated[float, Field(ge=1e-12, le=1e6)] | None = Field(
        None, description="The maximum error in a value."
    )
    estimator: Literal["conservative", "maximum_likelihood"] | None = Field(
        None, description="How the model of a log is estimated."
    )
    initial_value: Number | None = Field(None, description="The initial value of every state.")
    importance_sampling: Literal["weighted", "ordinary"] | None = Field(
        None, description="How returns under `behavior_policy` are averaged."
    )
    horizon: Count | None = Field(None, description="The number of decisions to plan for.")
    terminal_values: Json = Field(None, description="The value of each state after `horizon`.")
    criterion: Literal["discounted", "average"] | None = Field(
        None, description="Whether to optimize the discounted return or the reward per step."
    )

    @property
    def discount(self) -> float:
        """`gamma`, which is always set in a resolved spec."""
        assert self.gamma is not None
        return self.gamma
