"""FrozenLake. The model is built with NumPy, because Gymnasium takes seconds for a large map."""

from typing import Annotated, Literal

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map
from pydantic import Field

from service.core.arrays import Array
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import FLOOR, GOAL, HOLE, START, Space
from service.core.validation import Count, Number, UnitInterval
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.maps import create_map_field, parse_map
from service.datasets.serializers import LAKE_MAP
from service.envs.base import EnvironmentConfig
from service.envs.grid_moves import find_neighbors

ACTIONS = ["left", "down", "right", "up"]
LEGEND = {"S": "a start", "F": "ice", "H": "a hole", "G": "a goal"}


class FrozenLakeConfig(EnvironmentConfig):
    """Cross the ice to the goal without falling into a hole."""

    id: Literal["FrozenLake-v1", "FrozenLake8x8-v1"] = "FrozenLake-v1"
    max_episode_steps: Count | None = 100
    map_name: Literal["4x4", "8x8"] | None = "4x4"
    desc: Annotated[ParsedInput[Array], create_map_field(LAKE_MAP, LEGEND)] | None = None
    is_slippery: bool = True
    success_rate: UnitInterval = 1 / 3
    reward_schedule: Annotated[list[Number], Field(min_length=3, max_length=3)] = [1.0, 0.0, 0.0]

    def apply_defaults(self, context: ParseContext) -> None:
        if self.desc is None and self.map_name is None:
            # Gymnasium would generate this map without a seed.
            rows = generate_random_map(seed=context.seed)
            self.desc = ParsedInput(parse_map(rows, context.limits, LEGEND), rows)
        if self.desc is not None:
            self.map_name = None
        outcome_count = self.space.n_states * len(ACTIONS) * len(self.slip_probabilities)
        context.limits.require("max_outcomes", outcome_count, "outcomes")

    @property
    def slip_probabilities(self) -> dict[int, float]:
        """The probability of each offset from the intended direction, in quarter turns."""
        sideways = (1 - self.success_rate) / 2
        return {-1: sideways, 0: self.success_rate, 1: sideways} if self.is_slippery else {0: 1.0}

    @property
    def space(self) -> Space:
        return Space.from_map(self.build_tiles(), [*ACTIONS])

    @property
    def reward_range(self) -> tuple[float, float]:
        return min(self.reward_schedule), max(self.reward_schedule)

    def build_tiles(self) -> Array:
        """Return the map's tile codes, with shape (rows, cols)."""
        if self.desc:
            letters = self.desc.value
        else:
            letters = np.array([list(row.encode()) for row in MAPS[str(self.map_name)]], np.uint8)
        return np.where(letters == ord("F"), np.uint8(FLOOR), letters)

    def build(self) -> Problem:
        tiles = self.build_tiles()
        cells = tiles.ravel()
        ice_cells = np.flatnonzero((cells == FLOOR) | (cells == START)).astype(np.int32)
        actions = np.arange(len(ACTIONS), dtype=np.int8)
        directions = (actions[:, None] + np.array([*self.slip_probabilities])).ravel() % len(
            ACTIONS
        )
        next_state = find_neighbors(tiles, ice_cells, ACTIONS)[:, directions].ravel()
        is_goal, is_hole = cells[next_state] == GOAL, cells[next_state] == HOLE
        goal_reward, hole_reward, ice_reward = self.reward_schedule
        outcomes = Outcomes(
            state=np.repeat(ice_cells, len(directions)),
            action=np.tile(np.repeat(actions, len(self.slip_probabilities)), len(ice_cells)),
            probability=np.tile([*self.slip_probabilities.values()], len(ACTIONS) * len(ice_cells)),
            next_state=next_state,
            reward=np.select([is_goal, is_hole], [goal_reward, hole_reward], ice_reward),
            terminated=is_goal | is_hole,
        )
        return Problem(
            self.space, Mdp.from_outcomes(outcomes, len(ACTIONS), (cells == START).astype(float))
        )


class FrozenLake8x8Config(FrozenLakeConfig):
    """FrozenLake with the 8×8 map."""

    id: Literal["FrozenLake8x8-v1"] = "FrozenLake8x8-v1"
    max_episode_steps: Count | None = 200
    map_name: Literal["4x4", "8x8"] | None = "8x8"
