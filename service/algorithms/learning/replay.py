"""Converts action sequences to episodes by executing them in the environment."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.core.arrays import NO_INDEX, BoolArray, IntArray, compute_offsets
from service.core.episodes import EpisodeBatch, Episodes
from service.core.errors import JobFailure, format_value
from service.core.space import Space

SEQUENCE_INDEX, ACTION_INDEX = range(2)


@compile_methods
class ActionReplayer(NamedTuple):
    """An `Actor` that follows fixed actions, and the `Learner` that advances it per episode."""

    actions: IntArray
    offsets: IntArray
    action_mask: BoolArray
    cursor: IntArray
    """The current `SEQUENCE_INDEX`, and the next `ACTION_INDEX` into `actions`."""

    def select_action(self, state: int, exploration: float) -> int:
        action: int = self.actions[self.cursor[ACTION_INDEX]]
        self.cursor[ACTION_INDEX] += 1
        # An illegal action has no outcome to sample, so a legal one is substituted here and
        # `_reject_illegal_actions` reports the difference afterward.
        while not self.action_mask[state, action]:
            action = (action + 1) % self.action_mask.shape[1]
        return action

    def update(self, step: Step) -> tuple[int, int]:
        if step.done:
            self.cursor[SEQUENCE_INDEX] += 1
            self.cursor[ACTION_INDEX] = self.offsets[self.cursor[SEQUENCE_INDEX]]
        return NO_INDEX, 0


def replay_actions(trainer: Trainer, lengths: IntArray, actions: IntArray) -> Episodes:
    """Return one episode per action sequence. Actions after an episode's end are ignored.

    Args:
        trainer: Provides the problem, seed and step limits. Its `on_episodes` is not called.
        lengths: The length of each sequence, with shape (n_sequences,).
        actions: The concatenated sequences, with shape (lengths.sum(),).

    Raises:
        JobFailure: With code "illegal_action", if an action is illegal in the state reached.
    """
    batches: list[Episodes] = []

    def copy_episodes(batch: EpisodeBatch) -> None:
        batches.append(batch.episodes.select(np.arange(len(batch.episodes))))

    offsets, step_limits = compute_offsets(lengths), np.minimum(lengths, trainer.config.step_limit)
    config = replace(
        trainer.config,
        max_episodes=len(lengths),
        step_limit=step_limits,
        max_buffered_steps=int(step_limits.max()),
    )
    replayer = ActionReplayer(
        actions.astype(np.int64), offsets, trainer.problem.action_mask, np.zeros(2, np.int64)
    )
    replace(trainer, config=config, on_episodes=copy_episodes).train(replayer, replayer)
    episodes = Episodes.join(batches)

    shifts = np.repeat(offsets[:-1] - episodes.bounds[:-1], episodes.lengths)
    requested_actions = actions[shifts + np.arange(len(episodes.actions))]
    _reject_illegal_actions(episodes, requested_actions, trainer.problem.space)
    return episodes


def _reject_illegal_actions(episodes: Episodes, requested_actions: IntArray, space: Space) -> None:
    """Raise for the first step of `episodes` whose action differs from `requested_actions`."""
    mismatches = np.flatnonzero(requested_actions != episodes.actions)
    if mismatches.size:
        index = mismatches[0]
        episode = int(np.searchsorted(episodes.bounds, index, side="right")) - 1
        raise JobFailure(
            "illegal_action",
            f"Step {index - episodes.bounds[episode]} of trajectory {episode} takes action "
            f"{format_value(space.actions[requested_actions[index]])}, which is not legal in "
            f"state {space.format_state(episodes.states[index])}.",
        )
