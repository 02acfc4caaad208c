"""A log of episodes as the input of a job."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from service.core.arrays import BoolArray, IntArray
from service.core.episodes import Episodes
from service.core.labels import Label
from service.core.space import Space
from service.datasets.log_union import merge_labels, reindex_states
from service.datasets.types import EpisodeLog

PLACEHOLDER_ACTION = "step"
"""The only action label of a log without actions."""
MIN_STEP_LIMIT = 1000


@dataclass(frozen=True, eq=False)
class OfflineDataset:
    """Implements `ProblemProperties` for `log`."""

    log: EpisodeLog
    source_states: list[Label] = field(default_factory=list)
    """The state labels of the `start_from` job, which are added to the state axis."""

    requires_simulator = never_terminates = is_acyclic = False

    @property
    def has_actions(self) -> bool:
        return bool(self.log.action_labels)

    @property
    def is_cost(self) -> bool:
        return self.log.is_cost

    @cached_property
    def space(self) -> Space:
        labels = self._merged_states[0] if self.source_states else self.log.state_labels
        actions = self.log.action_labels or [PLACEHOLDER_ACTION]
        return Space.from_labels(labels, actions, self.log.state_axes)

    @cached_property
    def episodes(self) -> Episodes:
        """The log's episodes, with states as indices into `space`."""
        if not self.source_states:
            return self.log.episodes
        return reindex_states(self.log.episodes, self._merged_states[1][-1])

    @property
    def action_mask(self) -> BoolArray:
        """Whether each state-action pair occurs in `log`, with shape (n_states, n_actions)."""
        is_logged = np.zeros((self.space.n_states, self.space.n_actions), bool)
        is_logged[self.episodes.states, self.episodes.actions] = True
        return is_logged

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        rewards = self.log.episodes.rewards
        return float(rewards.min()), float(rewards.max())

    @cached_property
    def step_limit(self) -> int:
        return max(MIN_STEP_LIMIT, int(self.log.episodes.lengths.max()))

    @cached_property
    def _merged_states(self) -> tuple[list[Label], list[IntArray]]:
        return merge_labels([self.source_states, self.log.state_labels])
