"""The parsed form of each kind of dataset."""

from dataclasses import dataclass
from typing import NamedTuple

from service.core.arrays import FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.labels import Label
from service.core.mdp import Outcomes


@dataclass(frozen=True, eq=False)
class EpisodeLog:
    """Logged episodes, whose states and actions are indices into the label lists."""

    episodes: Episodes
    state_labels: list[Label]
    action_labels: list[Label]
    """Empty if the log has no actions."""
    state_axes: list[str] | None = None
    """The component names of vector states."""
    is_cost: bool = False
    """Whether the source had costs. `episodes.rewards` are then the negated costs."""
    propensities: FloatArray | None = None
    """The behavior policy's probability of each logged action, with shape (n_steps,)."""


@dataclass(frozen=True, eq=False)
class TransitionTable:
    """The outcomes of an MDP, whose states and actions are indices into the label lists."""

    outcomes: Outcomes
    state_labels: list[Label]
    action_labels: list[Label]
    state_axes: list[str] | None = None
    """The component names of vector states."""
    is_cost: bool = False
    """Whether the source had costs. `outcomes.reward` is then the negated cost."""


@dataclass(frozen=True, eq=False)
class StartDistribution:
    """The initial state distribution of an MDP, with one probability per listed state."""

    state_names: list[str]
    """State labels as strings, because they are the keys of a JSON object."""
    probabilities: FloatArray


@dataclass(frozen=True, eq=False)
class ActionSequences:
    """Action lists to replay in an environment, concatenated in `actions`."""

    lengths: IntArray
    actions: IntArray
    action_labels: list[Label]


class UploadWarning(NamedTuple):
    """An assumption made in reading a file, which the user may need to correct."""

    code: str
    message: str
