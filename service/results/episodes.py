"""Recorded episodes in the form of API responses."""

from itertools import accumulate

import numpy as np

from service.core.arrays import NO_INDEX, FloatArray
from service.results.outputs import StepBlock, SummaryBlock
from service.results.responses import EpisodeSteps, EpisodeSummary
from service.results.result import Result


def list_summaries(
    result: Result, blocks: list[SummaryBlock], start: int, stop: int
) -> list[EpisodeSummary]:
    """Return the episodes in [`start`, `stop`) from the consecutive `blocks` that hold them."""
    offset = start - blocks[0].first_index
    total_rewards, lengths, truncated = (
        np.concatenate(column)[offset : offset + stop - start]
        for column in zip(
            *((block.total_rewards, block.lengths, block.truncated) for block in blocks),
            strict=True,
        )
    )
    indices = np.arange(start, stop)
    is_recorded = result.selection.contains(indices, lengths)
    columns = indices, total_rewards, lengths, truncated, is_recorded
    return [
        {
            "index": index,
            "total_reward": total_reward,
            "length": length,
            "ended": "truncated" if is_truncated else "terminated",
            "recorded": recorded,
        }
        for index, total_reward, length, is_truncated, recorded in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def compute_returns(rewards: FloatArray, gamma: float, final_value: float) -> list[float]:
    """Return the return of each step of `rewards`, which are followed by `final_value`."""
    returns = accumulate(
        reversed(rewards.tolist()),
        lambda next_return, reward: reward + gamma * next_return,
        initial=final_value,
    )
    return list(returns)[:0:-1]


def list_steps(
    result: Result, block: StepBlock, episode_index: int, start: int, limit: int
) -> EpisodeSteps:
    """Return up to `limit` steps of an episode in `block` from step `start`, with returns."""
    space, episodes, hyperparameters = result.space, block.episodes, result.hyperparameters
    position = int(np.searchsorted(block.indices, episode_index))
    episode_start, episode_stop = episodes.bounds[position : position + 2].tolist()
    page_start = min(episode_start + start, episode_stop)
    page = slice(page_start, min(page_start + limit, episode_stop))
    final_state = int(episodes.final_states[position])

    body: EpisodeSteps = {"final_state": space.decode_state(final_state), "steps": None}
    if (final_action := int(episodes.final_actions[position])) != NO_INDEX:
        body["final_action"] = space.decode_action(final_action)
    gamma, final_value = hyperparameters["gamma"], 0.0
    has_penalty = "truncation_penalty" in hyperparameters
    if has_penalty and episodes.truncated[position] and final_state != NO_INDEX:
        body["truncation_penalty"] = final_value = hyperparameters["truncation_penalty"]

    rewards = episodes.rewards[page_start:episode_stop]
    returns = compute_returns(rewards, gamma, final_value)
    states = space.decode_states(episodes.states[page])
    actions = map(space.decode_action, episodes.actions[page].tolist())
    body["steps"] = [
        {"state": state, "action": action, "reward": reward, "return": step_return}
        for state, action, reward, step_return in zip(
            states, actions, rewards.tolist(), returns, strict=False
        )
    ]
    body["next"] = str(start + limit) if page.stop < episode_stop else None
    return body
