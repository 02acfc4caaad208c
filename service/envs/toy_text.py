"""CliffWalking and Taxi, with models built from Gymnasium's transition tables."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.simulator import make_env_without_time_limit
from service.core.space import FLOOR, GOAL, HOLE, START, Axis, Space
from service.core.validation import Count, UnitInterval
from service.envs.base import EnvironmentConfig

TAXI_LOCATIONS = ["R", "G", "Y", "B"]
Outcome: TypeAlias = tuple[float, int, float, bool]
"""The probability, next state, reward and termination flag."""


def _collect_outcomes(env: Any, get_outcomes: Callable[[int, int], Iterable[Outcome]]) -> Outcomes:
    """Return `get_outcomes(state, action)` for all states reachable from the start of `env`.

    The search stops at termination, because Gymnasium's terminal states are not absorbing.
    """
    queue = np.flatnonzero(env.initial_state_distrib).tolist()
    visited, outcomes = set(queue), []
    for state in queue:
        for action in range(env.action_space.n):
            for probability, next_state, reward, terminated in get_outcomes(state, action):
                outcomes.append((state, action, probability, next_state, reward, terminated))
                if not terminated and next_state not in visited:
                    visited.add(next_state)
                    queue.append(next_state)
    return Outcomes(*map(np.array, zip(*outcomes, strict=True)))


def _build_gymnasium_model(config: EnvironmentConfig) -> Mdp:
    """Build an `Mdp` from the Gymnasium transition table for `config`."""
    env: Any = make_env_without_time_limit(config.id, config.gymnasium_options).unwrapped
    outcomes = _collect_outcomes(env, lambda state, action: env.P[state][action])
    return Mdp.from_outcomes(outcomes, config.space.n_actions, env.initial_state_distrib)


class CliffWalkingConfig(EnvironmentConfig):
    """Walk along a cliff to the goal. A fall has reward -100 and returns to the start."""

    id: Literal["CliffWalking-v1", "CliffWalkingSlippery-v1"] = "CliffWalking-v1"
    is_slippery: bool = False

    @property
    def space(self) -> Space:
        tiles = np.full((4, 12), FLOOR, np.uint8)
        tiles[-1] = [START, *[HOLE] * 10, GOAL]
        return Space.from_map(tiles, ["up", "right", "down", "left"])

    @property
    def reward_range(self) -> tuple[float, float]:
        return -100.0, -1.0

    def build(self) -> Problem:
        return Problem(self.space, _build_gymnasium_model(self))


class SlipperyCliffWalkingConfig(CliffWalkingConfig):
    """CliffWalking in which a move goes sideways with probability 2/3."""

    id: Literal["CliffWalkingSlippery-v1"] = "CliffWalkingSlippery-v1"
    is_slippery: bool = True


class TaxiConfig(EnvironmentConfig):
    """Pick up a passenger and drive them to their destination."""

    id: Literal["Taxi-v4"] = "Taxi-v4"
    max_episode_steps: Count | None = 200
    is_rainy: bool = False
    rainy_probability: UnitInterval = 0.8
    fickle_passenger: bool = False
    fickle_probability: UnitInterval = 0.3

    @property
    def space(self) -> Space:
        passenger, destination = (
            Axis("passenger", 5, [*TAXI_LOCATIONS, "aboard"]),
            Axis("destination", 4, TAXI_LOCATIONS),
        )
        return Space(
            [Axis("row", 5), Axis("col", 5), passenger, destination],
            ["south", "north", "east", "west", "pickup", "dropoff"],
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        return -10.0, 20.0

    def build(self) -> Problem:
        if self.fickle_passenger and self.fickle_probability:
            return Problem(self.space, _build_fickle_taxi_model(self))
        return Problem(self.space, _build_gymnasium_model(self))


def _build_fickle_taxi_model(config: TaxiConfig) -> Mdp:
    """Add the change of destination, which Gymnasium's transition table omits.

    It can happen only on the first move with the passenger aboard, so a state is an observation
    and whether that move is pending. It normally is until the pickup, and no longer after it.
    The other combinations are the hidden states.
    """
    env: Any = make_env_without_time_limit(config.id, config.gymnasium_options).unwrapped
    observed = list(range(config.space.n_states))
    hidden_states: dict[int, int] = {}

    def is_aboard(observation: int) -> bool:
        return bool([*env.decode(observation)][2] == len(TAXI_LOCATIONS))

    def encode_state(observation: int, is_pending: bool) -> int:
        if is_pending != is_aboard(observation):
            return observation
        if observation not in hidden_states:
            hidden_states[observation] = len(observed)
            observed.append(observation)
        return hidden_states[observation]

    def generate_outcomes(state: int, action: int) -> Iterator[Outcome]:
        observation = observed[state]
        is_pending = is_aboard(observation) == (state != observation)
        *position, passenger, destination = env.decode(observation)
        for probability, successor, reward, terminated in env.P[observation][action]:
            next_position = [*env.decode(successor)][:2]
            if terminated:
                yield probability, successor, reward, True
            elif is_pending and is_aboard(observation) and next_position != position:
                change = config.fickle_probability
                for choice in range(len(TAXI_LOCATIONS)):
                    weight = 1 - change if choice == destination else change / 3
                    next_state = env.encode(*next_position, passenger, choice)
                    yield probability * weight, next_state, reward, False
            else:
                yield probability, encode_state(successor, is_pending), reward, False

    outcomes = _collect_outcomes(env, generate_outcomes)
    start = np.pad(env.initial_state_distrib, (0, len(hidden_states)))
    return Mdp.from_outcomes(outcomes, config.space.n_actions, start, np.array(observed))
