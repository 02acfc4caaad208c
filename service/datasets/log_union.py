"""Combining episode logs, whose states and actions are matched by label."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from service.core.arrays import NO_INDEX, IntArray
from service.core.episodes import Episodes
from service.core.errors import InputError, format_list
from service.core.labels import Label, encode_labels, get_match_key, order_labels
from service.datasets.types import EpisodeLog


def combine_logs(logs: list[EpisodeLog]) -> EpisodeLog:
    """Return the episodes of all `logs` in order, with propensities if every log has them.

    Raises:
        InputError: If the logs differ in their state axes, or in having actions or costs.
    """
    first = logs[0]
    if len(logs) == 1:
        return first
    for log in logs:
        if (actual := _describe_columns(log)) != (expected := _describe_columns(first)):
            raise InputError(f"Cannot combine a log of {expected} with a log of {actual}.")
    state_labels, state_indices = merge_labels([log.state_labels for log in logs])
    action_labels, action_indices = merge_labels([log.action_labels for log in logs])
    parts = [
        replace(
            reindex_states(log.episodes, states),
            actions=actions[log.episodes.actions],
            final_actions=actions[log.episodes.final_actions],
        )
        for log, states, actions in zip(logs, state_indices, action_indices, strict=True)
    ]
    propensities = [log.propensities for log in logs if log.propensities is not None]
    return replace(
        first,
        episodes=Episodes.join(parts),
        state_labels=state_labels,
        action_labels=action_labels,
        propensities=np.concatenate(propensities) if len(propensities) == len(logs) else None,
    )


def merge_labels(label_lists: list[list[Label]]) -> tuple[list[Label], list[IntArray]]:
    """Return the union of `label_lists`, and for each list the new index of each of its labels.

    Labels are matched by `get_match_key`. Each index array ends with an extra NO_INDEX, so that it
    maps NO_INDEX to itself.
    """
    labels_by_key: dict[Hashable, Label] = {}
    unified_lists = [
        [labels_by_key.setdefault(get_match_key(label), label) for label in labels]
        for labels in label_lists
    ]
    merged = order_labels(labels_by_key.values())
    return merged, [
        np.append(encode_labels(labels, merged), np.int32(NO_INDEX)) for labels in unified_lists
    ]


def reindex_states(episodes: Episodes, new_indices: IntArray) -> Episodes:
    """Return `episodes` with each state replaced by its entry of `new_indices`."""
    return replace(
        episodes,
        states=new_indices[episodes.states],
        final_states=new_indices[episodes.final_states],
    )


def _describe_columns(log: EpisodeLog) -> str:
    states = f"states ({format_list(log.state_axes)})" if log.state_axes else "states"
    actions = ", actions" if log.action_labels else ""
    return f"{states}{actions} and {'costs' if log.is_cost else 'rewards'}"
