"""Determines how episodes ended where a log has no flags that say so."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import NO_INDEX, BoolArray, IntArray
from service.core.errors import format_list, format_value
from service.datasets.tables.errors import RowError
from service.datasets.types import EpisodeLog, UploadWarning

EpisodeEnd: TypeAlias = Literal["terminated", "truncated"]

MIN_EPISODES_AT_TIME_LIMIT = 10


def find_continuing_episodes(log: EpisodeLog) -> BoolArray:
    """Return whether each episode of `log` has a final state in which some step acts."""
    has_steps = np.zeros(len(log.state_labels) + 1, bool)
    has_steps[log.episodes.states] = True
    return has_steps[log.episodes.final_states]


def set_truncated(log: EpisodeLog, truncated: BoolArray) -> EpisodeLog:
    """Return `log` with the flags `truncated`, which have shape (n_episodes,)."""
    return replace(log, episodes=replace(log.episodes, truncated=truncated))


def resolve_episode_ends(
    log: EpisodeLog,
    is_unspecified: BoolArray,
    episode_end: EpisodeEnd | None,
    warnings: list[UploadWarning],
) -> EpisodeLog:
    """Apply `episode_end` to the episodes of `log` that `is_unspecified` marks.

    They are terminated by default. Assumptions are appended to `warnings`.

    Raises:
        RowError: If `episode_end` is None and such an episode stops in a state that has steps.
    """
    episodes = log.episodes
    if episode_end == "terminated" or not is_unspecified.any():
        return log
    is_continuing = np.zeros_like(is_unspecified)
    if episodes.final_states.max() != NO_INDEX:
        is_continuing = find_continuing_episodes(log) & is_unspecified
    if episode_end == "truncated":
        if not is_continuing.any():
            return set_truncated(log, episodes.truncated | is_unspecified)
        warn_terminal_states(log, episodes.final_states[is_unspecified & ~is_continuing], warnings)
        return set_truncated(log, episodes.truncated | is_continuing)
    if is_continuing.any():
        index = int(is_continuing.argmax())
        final_state = format_value(log.state_labels[episodes.final_states[index]])
        raise RowError(
            f"The episode stops in state {final_state}, in which other steps act, and nothing says "
            "whether it terminated or was truncated. Add terminated or truncated flags, or upload "
            "with ?episode_end=terminated or ?episode_end=truncated.",
            int(episodes.bounds[index + 1]) - 1,
        )
    _warn_time_limit(episodes.lengths[is_unspecified & (episodes.final_states < 0)], warnings)
    return log


def warn_terminal_states(log: EpisodeLog, states: IntArray, warnings: list[UploadWarning]) -> None:
    """Append to `warnings` that the indices `states` of `log` are assumed to be terminal."""
    indices = np.unique(states[states != NO_INDEX]).tolist()
    if indices:
        labels = format_list([format_value(log.state_labels[index]) for index in indices])
        message = (
            f"No row acts in these states, so they are read as terminal: {labels}. "
            "If they are not, add a terminated column."
        )
        warnings.append(UploadWarning("assumed_terminal", message))


def _warn_time_limit(lengths: IntArray, warnings: list[UploadWarning]) -> None:
    max_length = int(lengths.max(initial=0))
    count = np.count_nonzero(lengths == max_length)
    if max_length > 1 and count >= max(MIN_EPISODES_AT_TIME_LIMIT, len(lengths) / 2):
        message = (
            f"{count:,} episodes have the maximum length of {max_length:,} steps, and are read as "
            "terminated. If a time limit truncated them, add a truncated column or upload with "
            "?episode_end=truncated."
        )
        warnings.append(UploadWarning("assumed_terminated", message))
