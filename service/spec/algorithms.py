"""The algorithm registry: the traits, tables and default hyperparameters of each algorithm."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from service.core.arrays import Json
from service.core.errors import InputError, format_value, suggest_choice

Kind = Literal["prediction", "control", "planning"]

LEARNED_VALUE_PRECISION = 1e-6
"""The relative difference below which learned action values count as tied."""

CONTROL_TABLES = ("q", "values", "policy", "counts")
BUDGET_DEFAULTS: dict[str, Json] = {"episodes": None, "steps": None}
MONTE_CARLO_DEFAULTS: dict[str, Json] = {
    "alpha": None,
    "visit": "every",
    "truncation_penalty": None,
}
TRACE_DEFAULTS: dict[str, Json] = {"lambda": 0.0, "traces": "replacing"}
PLANNING_DEFAULTS: dict[str, Json] = {
    "tolerance": 1e-6,
    "criterion": "discounted",
    "horizon": None,
    "terminal_values": None,
}

# `service.spec.defaults` derives the values that are None here from the problem and the budget.
CONTROL_DEFAULTS: dict[str, Json] = BUDGET_DEFAULTS | {
    "alpha": None,
    "exploration": "epsilon_greedy",
    "epsilon": None,
    "temperature": None,
    "ucb_scale": None,
    "exploring_starts": None,
    "exploring_steps": None,
    "initial_q": 0.0,
}


@dataclass(frozen=True)
class Algorithm:
    """A registry entry. Each trait is declared, and is False unless set."""

    name: str
    kind: Kind
    summary: str
    """The description in /v1/algorithms."""
    _: KW_ONLY
    defaults: dict[str, Json]
    """The hyperparameters that it accepts besides gamma. None means derived or unset."""
    on_trajectories: dict[str, Json] = field(default_factory=dict)
    """Replaces `defaults` when the algorithm uses trajectories directly."""
    tables: tuple[str, ...] = CONTROL_TABLES
    """The names of its result tables."""

    evaluates_policy: bool = False
    """It computes the values of a fixed policy and does not search for one."""
    is_on_policy: bool = False
    """It learns the values of the policy that generates its samples."""
    bootstraps: bool = False
    """Its update targets contain its own value estimates."""
    uses_expected_updates: bool = False
    """Its targets are expectations under a learned model, so they need no averaging."""
    is_monte_carlo: bool = False
    """It updates only at the end of an episode, so it buffers all of the episode's steps."""
    accumulates_returns: bool = False
    """It stores sums of returns, which a warm start adds to."""

    def uses_trajectories_directly(self, trajectories: object) -> bool:
        """Return whether it learns from `trajectories` (None if absent) without sampling."""
        return trajectories is not None and self.kind == "prediction"


REGISTERED = (
    Algorithm(
        "mc_prediction",
        "prediction",
        "Estimates each state's value as the mean of the returns observed from it.",
        defaults=BUDGET_DEFAULTS | MONTE_CARLO_DEFAULTS | {"initial_value": None},
        on_trajectories=MONTE_CARLO_DEFAULTS | {"initial_value": None},
        tables=("returns", "counts", "values", "stderr"),
        evaluates_policy=True,
        is_on_policy=True,
        is_monte_carlo=True,
        accumulates_returns=True,
    ),
    Algorithm(
        "td_prediction",
        "prediction",
        "Updates each state's value toward the reward plus the next state's discounted value.",
        defaults=BUDGET_DEFAULTS | {"alpha": None, "initial_value": 0.0, "n": 1} | TRACE_DEFAULTS,
        tables=("values", "counts"),
        evaluates_policy=True,
        is_on_policy=True,
        bootstraps=True,
    ),
    Algorithm(
        "q_learning",
        "control",
        "Updates Q toward the reward plus the discounted maximum Q of the next state.",
        defaults=CONTROL_DEFAULTS | TRACE_DEFAULTS,
        bootstraps=True,
    ),
    Algorithm(
        "sarsa",
        "control",
        "Updates Q toward the reward plus the discounted Q of the next action taken.",
        defaults=CONTROL_DEFAULTS | TRACE_DEFAULTS,
        is_on_policy=True,
        bootstraps=True,
    ),
    Algorithm(
        "expected_sarsa",
        "control",
        "SARSA that uses the next state's expected Q under the behavior policy.",
        defaults=CONTROL_DEFAULTS,
        is_on_policy=True,
        bootstraps=True,
    ),
    Algorithm(
        "double_q_learning",
        "control",
        "Q-learning with two tables: one selects the greedy next action, the other evaluates it.",
        defaults=CONTROL_DEFAULTS,
        bootstraps=True,
    ),
    Algorithm(
        "n_step_sarsa",
        "control",
        "SARSA that bootstraps after n rewards.",
        defaults=CONTROL_DEFAULTS | {"n": 3},
        is_on_policy=True,
        bootstraps=True,
    ),
    Algorithm(
        "dyna_q",
        "control",
        "Q-learning with additional planning updates from a learned model.",
        defaults=CONTROL_DEFAULTS | {"planning_steps": 5},
        bootstraps=True,
    ),
    Algorithm(
        "prioritized_sweeping",
        "control",
        "Plans on a learned model, updating first the Q-values with the largest Bellman errors.",
        defaults=CONTROL_DEFAULTS | {"alpha": 1.0, "planning_steps": 5},
        uses_expected_updates=True,
        bootstraps=True,
    ),
    Algorithm(
        "mc_control",
        "control",
        "Updates Q toward the returns observed from each state-action pair.",
        defaults=CONTROL_DEFAULTS | MONTE_CARLO_DEFAULTS,
        is_on_policy=True,
        is_monte_carlo=True,
    ),
    Algorithm(
        "value_iteration",
        "planning",
        "Computes the optimal values by repeated Bellman backups.",
        defaults=PLANNING_DEFAULTS,
        tables=("q", "values", "policy"),
        bootstraps=True,
    ),
    Algorithm(
        "policy_iteration",
        "planning",
        "Computes the optimal values by alternating policy evaluation and improvement.",
        defaults=PLANNING_DEFAULTS,
        tables=("q", "values", "policy"),
        bootstraps=True,
    ),
    Algorithm(
        "policy_evaluation",
        "planning",
        "Computes the exact values of a fixed policy.",
        defaults=PLANNING_DEFAULTS,
        tables=("q", "values"),
        evaluates_policy=True,
        bootstraps=True,
    ),
)
ALGORITHMS = {algorithm.name: algorithm for algorithm in REGISTERED}


def find_algorithm(name: Json) -> Algorithm:
    """Return the algorithm called `name`, or raise `InputError` at the path "algorithm"."""
    if not isinstance(name, str) or name not in ALGORITHMS:
        suggestion = suggest_choice(name, ALGORITHMS)
        raise InputError(f"Unknown algorithm {format_value(name)}. {suggestion}", "algorithm")
    return ALGORITHMS[name]
