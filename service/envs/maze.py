"""Maze-v0: its config, its model, and a Gymnasium environment with the same dynamics."""

import random
from typing import Annotated, Any, ClassVar, Literal

import gymnasium
import numpy as np
from pydantic import Field

from service.core.arrays import Array
from service.core.errors import InputError
from service.core.limits import Limits
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import FLOOR, GOAL, START, WALL, Axis, Space
from service.core.validation import CoerceInteger, Number, Seed
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.maps import create_map_field
from service.datasets.serializers import MAZE_MAP
from service.envs.base import EnvironmentConfig
from service.envs.grid_env import STEPS_PER_CELL, GridEnv
from service.envs.grid_moves import MOVES, find_neighbors

LEGEND = {".": "floor", "#": "a wall", "S": "the start", "G": "the goal"}


class MazeConfig(EnvironmentConfig):
    """A deterministic maze, by default from the bottom right cell to the top left."""

    id: Literal["Maze-v0"] = "Maze-v0"
    size: Annotated[int, Field(ge=2, le=10**6), CoerceInteger] | None = None
    layout_seed: Seed | None = None
    layout: Annotated[ParsedInput[Array], create_map_field(MAZE_MAP, LEGEND)] | None = None
    reg_r: Number = -1.0
    tar_r: Number = 24.0
    on_wall: Literal["stay", "end"] = "stay"
    wall_r: Number | None = None
    action_order: list[Literal["up", "down", "left", "right"]] = ["up", "down", "left", "right"]

    default_gamma: ClassVar[float] = 1.0

    def apply_defaults(self, context: ParseContext) -> None:
        if sorted(self.action_order) != sorted(MOVES):
            raise InputError(
                "Expected each of up, down, left and right exactly once.", "action_order"
            )
        if self.wall_r is None:
            self.wall_r = self.reg_r
        if self.layout is None:
            self.size = self.size or 8
            self.layout_seed = 1221 if self.layout_seed is None else self.layout_seed
        elif self.size is not None or self.layout_seed is not None:
            raise InputError("Set either layout, or size and layout_seed, not both.", "layout")
        elif (self.build_tiles() == START).sum() > 1 or GOAL not in self.build_tiles():
            raise InputError("Expected exactly one S cell and at least one G cell.", "layout")

    @property
    def space(self) -> Space:
        rows, cols = (self.size, self.size) if self.size else self.build_tiles().shape
        return Space([Axis("row", rows), Axis("col", cols)], [*self.action_order])

    @property
    def reward_range(self) -> tuple[float, float]:
        rewards = self.reg_r, self.tar_r, self.wall_r or 0.0
        return min(rewards), max(rewards)

    def compute_default_step_limit(self) -> int:
        return STEPS_PER_CELL * self.space.n_states

    def build_tiles(self) -> Array:
        """Return tile codes with shape (rows, cols), from `layout` or else `layout_seed`."""
        if self.layout:
            return self.layout.value
        assert self.size is not None
        rng = random.Random(self.layout_seed)
        tiles = np.full((self.size, self.size), FLOOR, np.uint8)
        for row in tiles[::2]:
            row[rng.sample(range(self.size), rng.randint(1, self.size - 1))] = WALL
        tiles[0, 0], tiles[-1, -1] = GOAL, START
        return tiles

    def build(self) -> Problem:
        tiles = self.build_tiles()
        cells = tiles.ravel()
        open_cells = np.flatnonzero((cells == FLOOR) | (cells == START)).astype(np.int32)
        state = np.repeat(open_cells, len(MOVES))
        target = find_neighbors(tiles, open_cells, [*self.action_order]).ravel()
        is_blocked = (target == state) | (cells[target] == WALL)
        is_goal = cells[target] == GOAL
        outcomes = Outcomes(
            state,
            action=np.tile(np.arange(len(MOVES), dtype=np.int8), len(open_cells)),
            probability=np.ones(len(state)),
            next_state=np.where(is_blocked, state, target),
            reward=np.select([is_blocked, is_goal], [self.wall_r or 0.0, self.tar_r], self.reg_r),
            terminated=is_goal | (is_blocked & (self.on_wall == "end")),
        )
        model = Mdp.from_outcomes(outcomes, len(MOVES), start=(cells == START).astype(float))
        return Problem(Space.from_map(tiles, [*self.action_order]), model)


class MazeEnv(GridEnv):
    """`options` are the fields of `MazeConfig`."""

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        config = MazeConfig.parse(options, ParseContext(Limits()))
        super().__init__(config, config.build_tiles(), render_mode)


gymnasium.register("Maze-v0", entry_point=f"{__name__}:MazeEnv")
