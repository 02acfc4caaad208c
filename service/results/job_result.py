"""The `result` document of a succeeded job. The OpenAPI schemas are generated from it."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict


class Message(TypedDict):
    """A warning or an error. `code` is stable; the wording of `message` may change."""

    code: str
    message: str


class ExactScore(TypedDict):
    """A comparison of the job's tables with the exact solution of the model."""

    optimal_value: float | None
    policy_value: float | None
    gap: Annotated[float | None, Field(description="How much worse `policy_value` is.")]
    normalized_gap: NotRequired[
        Annotated[float | None, Field(description="`gap` relative to what a policy can gain.")]
    ]
    max_value_error: float | None
    rms_error: NotRequired[
        Annotated[float | None, Field(description="Over the reachable, nonterminal states.")]
    ]
    note: NotRequired[Annotated[str, Field(description="Why a value is null.")]]


class ValueInterval(TypedDict):
    """An estimate with its 95% confidence interval."""

    mean: float
    low: float
    high: float


class Estimate(TypedDict):
    """Values from the start distribution, in the process that generated a log."""

    policy_value: ValueInterval | None
    behavior_value: ValueInterval | None
    improvement: ValueInterval | None
    support: Annotated[
        float | None,
        Field(description="The share of the policy's visits that fall on logged pairs."),
    ]
    note: NotRequired[
        Annotated[str, Field(description="Why a figure is null, or that there is no improvement.")]
    ]


class JobResult(TypedDict):
    """The summary of a succeeded job."""

    tables: list[str]
    episodes: int
    exploring_episodes: NotRequired[
        Annotated[int, Field(description="Episodes from exploring starts, which are not listed.")]
    ]
    steps: int
    updates: Annotated[int, Field(description="The number of table updates from sampled steps.")]
    seconds: Annotated[float, Field(description="The run time of the algorithm alone.")]
    mean_reward_last_100: float | None
    warnings: list[Message]
    exact: NotRequired[ExactScore]
    estimate: NotRequired[Estimate]
    evaluation: NotRequired[
        Annotated[
            ValueInterval | None,
            Field(description="On a simulator: the greedy policy's total reward per episode."),
        ]
    ]
    gain: NotRequired[
        Annotated[float, Field(description="The reward per step from the start distribution.")]
    ]
