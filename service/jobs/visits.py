"""Per-state totals over the part of a recorded episode that the viewer has not loaded."""

import numpy as np
from typing_extensions import TypedDict

from service.core.arrays import Json
from service.jobs.repository import ResultRepository
from service.results import episodes
from service.results.result import Result
from service.storage import outputs


class OuterVisits(TypedDict):
    """The visits outside a range of steps, with one tuple per state."""

    before: list[tuple[Json, float]]
    """The state, and the reward of its last visit."""
    after: list[tuple[Json, int, float, float]]
    """The state, its visit count, the return of its first visit, and the sum of its returns."""


def summarize_outer_visits(
    repository: ResultRepository, result: Result, episode_index: int, start: int, stop: int
) -> OuterVisits:
    """Summarize the steps outside [`start`, `stop`) of the recorded episode `episode_index`."""
    with repository.database.connect() as connection:
        block = outputs.read_step_block(connection, result.id, episode_index)
    position = int(np.searchsorted(block.indices, episode_index))
    steps = slice(*block.episodes.bounds[position : position + 2])
    states, rewards = block.episodes.states[steps], block.episodes.rewards[steps]

    preceding_states, offsets = np.unique(states[:start][::-1], return_index=True)
    last_rewards = rewards[:start][::-1][offsets]

    ending = episodes.list_steps(result, block, episode_index, len(states), 1)
    final_value = ending.get("truncation_penalty", 0.0)
    returns = np.array(
        episodes.compute_returns(rewards[stop:], result.hyperparameters["gamma"], final_value)
    )
    following_states, offsets, inverse, counts = np.unique(
        states[stop:], return_index=True, return_inverse=True, return_counts=True
    )
    totals = counts.tolist(), returns[offsets].tolist(), np.bincount(inverse, returns).tolist()
    decode_states = result.space.decode_states
    return {
        "before": list(zip(decode_states(preceding_states), last_rewards.tolist(), strict=True)),
        "after": list(zip(decode_states(following_states), *totals, strict=True)),
    }
