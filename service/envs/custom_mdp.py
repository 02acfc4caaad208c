"""A user-defined Markov decision process."""

from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from service.core.arrays import Array, BoolArray, FloatArray
from service.core.costs import negate
from service.core.errors import InputError, format_value, prefix_error_path
from service.core.labels import MAX_LABEL_LENGTH
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import Space
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.matrices import (
    REWARD_MATRIX_FIELD,
    TRANSITION_MATRIX_FIELD,
    AxisOrder,
    convert_matrices_to_outcomes,
    resolve_axis_order,
)
from service.datasets.start import START_FIELD, build_start_weights
from service.datasets.transitions import TRANSITIONS_FIELD
from service.datasets.types import StartDistribution, TransitionTable
from service.envs.base import DEFAULT_STEP_LIMIT, EnvironmentConfig

AxisName = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH)]


class MdpConfig(EnvironmentConfig):
    """A user-defined MDP, as a table of transitions or as the matrices P and R (or C for costs)."""

    id: Literal["MDP"] = "MDP"
    transitions: Annotated[ParsedInput[TransitionTable], TRANSITIONS_FIELD] | None = None
    P: Annotated[ParsedInput[Array], TRANSITION_MATRIX_FIELD] | None = None
    R: Annotated[ParsedInput[Array], REWARD_MATRIX_FIELD] | None = None
    C: Annotated[ParsedInput[Array], REWARD_MATRIX_FIELD] | None = None
    order: AxisOrder | None = Field(None, description="The order of the first two axes of P.")
    start: Annotated[ParsedInput[StartDistribution], START_FIELD] | None = None
    state_axes: list[AxisName] | None = Field(
        None, description="The name of each component of vector states."
    )

    def apply_defaults(self, context: ParseContext) -> None:
        if self.transitions:
            if self.P or self.R or self.C:
                raise InputError("Set either transitions, or P and R, not both.", "transitions")
            if self.order:
                raise InputError('Remove "order": it applies only to P.', "order")
        elif self.R and self.C:
            raise InputError("Set either R for rewards or C for costs, not both.", "C")
        elif self.P and (self.R or self.C):
            self.order = resolve_axis_order(self.P.value.shape, self.order)
        else:
            missing_key = "R" if self.P else "P" if self.R or self.C else "transitions"
            raise InputError("An MDP requires transitions, or P with R or C.", missing_key)
        with prefix_error_path("state_axes"):
            self._validate_state_axes()
        # `action_mask` allocates an entry per pair.
        context.limits.require("max_state_actions", self.space.n_pairs, "state-action pairs")
        if self.start or self.P:
            self._build_start_distribution()  # Validates `start` and the matrices.

    def _validate_state_axes(self) -> None:
        if self.state_axes is None:
            return
        state = self.space.state_labels[0]
        if not isinstance(state, tuple):
            raise InputError(
                f"state_axes requires vector states; got the state {format_value(state)}. "
                f"Write each state as a list, such as {format_value((state,))}."
            )
        if len(self.state_axes) != len(state):
            raise InputError(
                f"Expected {len(state)} name(s), one per state component; "
                f"got {len(self.state_axes)}."
            )
        for index, name in enumerate(self.state_axes):
            if name in self.state_axes[:index]:
                raise InputError(f"The axis name {format_value(name)} is used twice.", index)

    @cached_property
    def space(self) -> Space:
        if self.transitions:
            table = self.transitions.value
            state_axes = self.state_axes or table.state_axes
            return Space.from_labels(table.state_labels, table.action_labels, state_axes)
        assert self.P
        shape = self.P.value.shape
        action_count = shape[0] if self.order == "action_first" else shape[1]
        return Space.from_labels([*range(shape[2])], [*range(action_count)])

    @property
    def is_cost(self) -> bool:
        return self.transitions.value.is_cost if self.transitions else self.C is not None

    @cached_property
    def outcomes(self) -> Outcomes:
        """The transitions, from either input format. Costs are negated."""
        if self.transitions:
            return self.transitions.value.outcomes
        assert self.P
        assert self.order
        if self.C:
            return convert_matrices_to_outcomes(self.P.value, negate(self.C.value), self.order, "C")
        assert self.R
        return convert_matrices_to_outcomes(self.P.value, self.R.value, self.order, "R")

    @cached_property
    def action_mask(self) -> BoolArray:
        action_mask = np.zeros(self.space.n_pairs, bool)
        action_mask[self.outcomes.compute_rows(self.space.n_states, self.space.n_actions)] = True
        return action_mask.reshape(self.space.n_states, -1)

    @property
    def never_terminates(self) -> bool:
        return not self.outcomes.terminated.any() and bool(self.action_mask.any(axis=1).all())

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.outcomes.reward.min()), float(self.outcomes.reward.max())

    def compute_default_step_limit(self) -> int:
        return max(DEFAULT_STEP_LIMIT, 10 * self.space.n_states)

    def _build_start_distribution(self) -> FloatArray:
        """Return unnormalized start weights, by default uniform over states with actions."""
        has_actions: BoolArray = np.any(self.action_mask, axis=1)
        if self.start is None:
            return has_actions.astype(np.float64)
        with prefix_error_path("start"):
            return build_start_weights(self.start.value, self.space.state_labels, has_actions)

    def build(self) -> Problem:
        model = Mdp.from_outcomes(
            self.outcomes,
            self.space.n_actions,
            self._build_start_distribution(),
            terminates_by_absorption=self.P is not None,
        )
        return Problem(self.space, model)
