"""Gridworld-v0: a map with walls, exits, slip, wind and teleports."""

from string import ascii_letters
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import BeforeValidator, Field

from service.core.arrays import Array, BoolArray, FloatArray, IntArray
from service.core.errors import InputError, format_value
from service.core.limits import Limits
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import FLOOR, GOAL, HOLE, START, WALL, Axis, Space
from service.core.validation import CoerceInteger, Number, StrictModel, UnitInterval
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.maps import create_map_field, parse_map
from service.datasets.serializers import GRIDWORLD_MAP
from service.envs.base import DEFAULT_STEP_LIMIT, EnvironmentConfig
from service.envs.grid_env import STEPS_PER_CELL, GridEnv
from service.envs.grid_moves import MOVES, find_neighbors

ASCII_CODE_COUNT = 128
LEGEND = {".": "floor", "#": "a wall", "S": "a start", ascii_letters.replace("S", ""): "a tile"}
DEFAULT_LAYOUT = ["...G", ".#.H", "S..."]
DEFAULT_EXIT_REWARDS = {"G": 1.0, "H": -1.0}
SLIP_DIRECTIONS = np.array([[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]], np.int8)
"""For each action, the indices in `MOVES` of its own direction and the two perpendicular ones."""

WindStrength = Annotated[int, Field(ge=-(10**6), le=10**6), CoerceInteger]
Layout = Annotated[
    ParsedInput[Array], create_map_field(GRIDWORLD_MAP, LEGEND, requires_start=False)
]


class Tile(StrictModel):
    """The effect of entering a cell. Without `reward`, the move pays as any other."""

    reward: Number | None = None
    terminal: bool = False


class Teleport(StrictModel):
    """Any action moves to the cell `to`. Without `reward`, it pays as a move into that cell."""

    to: str
    reward: Number | None = None


class GridworldConfig(EnvironmentConfig):
    """A custom map with walls, exits, slip, wind and teleports."""

    id: Literal["Gridworld-v0"] = "Gridworld-v0"
    layout: Layout | None = None
    tiles: dict[str, Annotated[Tile, BeforeValidator(Tile.parse)]] = {}
    step_reward: Number = 0.0
    wall_reward: Number | None = None
    success_rate: UnitInterval = 1.0
    wind: list[WindStrength] | None = None
    teleports: dict[str, Annotated[Teleport, BeforeValidator(Teleport.parse)]] = {}

    def apply_defaults(self, context: ParseContext) -> None:
        if self.layout is None:
            characters = parse_map(DEFAULT_LAYOUT, context.limits, LEGEND)
            self.layout = ParsedInput(characters, DEFAULT_LAYOUT)
        if self.wall_reward is None:
            self.wall_reward = self.step_reward
        codes, counts = np.unique(self.characters, return_counts=True)
        cell_counts = dict(zip(bytes(codes).decode(), counts.tolist(), strict=True))
        self._validate_letters(cell_counts)
        self._define_remaining_letters(cell_counts)
        if not self._find_nonterminal_cells().any():
            raise InputError("Expected a cell that is neither a wall nor terminal.", "layout")
        column_count = self.characters.shape[1]
        if self.wind is not None and len(self.wind) != column_count:
            raise InputError(
                f"Expected {column_count:,} integers, one per column; got {len(self.wind):,}.",
                "wind",
            )
        outcome_count = self.space.n_pairs * len(self.slip_probabilities)
        context.limits.require("max_outcomes", outcome_count, "outcomes")

    def _validate_letters(self, cell_counts: dict[str, int]) -> None:
        """Check `tiles` and `teleports` against `cell_counts`, the layout's cells per character."""
        for field_name in ("tiles", "teleports"):
            for key in getattr(self, field_name):
                if len(key) != 1 or key not in ascii_letters:
                    raise InputError(
                        f"Expected one letter as the key; got {format_value(key)}.", field_name, key
                    )
        for letter, tile in self.tiles.items():
            if tile.terminal and (letter == "S" or letter in self.teleports):
                raise InputError(
                    "A start or a teleport cannot be terminal.", "tiles", letter, "terminal"
                )
        for letter, teleport in self.teleports.items():
            if not teleport.to.isalpha() or cell_counts.get(teleport.to) != 1:
                raise InputError(
                    "Expected a letter that marks exactly one cell of the layout; "
                    f"got {format_value(teleport.to)}.",
                    *("teleports", letter, "to"),
                )

    def _define_remaining_letters(self, cell_counts: dict[str, int]) -> None:
        """Add the default exits to `tiles`. Reject other letters that have no definition."""
        destinations = [teleport.to for teleport in self.teleports.values()]
        defined_characters = {*".#S", *self.tiles, *self.teleports}
        for letter in sorted(cell_counts.keys() - defined_characters):
            if letter in DEFAULT_EXIT_REWARDS:
                self.tiles[letter] = Tile(reward=DEFAULT_EXIT_REWARDS[letter], terminal=True)
            elif letter not in destinations:
                raise InputError(
                    f"The letter {format_value(letter)} is in neither tiles nor teleports. "
                    'Define it, or use "." for floor.',
                    "layout",
                )

    @property
    def characters(self) -> Array:
        """The ASCII code of each cell of `layout`, with shape (rows, cols)."""
        assert self.layout is not None
        return self.layout.value

    @property
    def slip_probabilities(self) -> list[float]:
        """The probability of each column of `SLIP_DIRECTIONS`, or of the first without slip."""
        sideways = (1 - self.success_rate) / 2
        return [self.success_rate, sideways, sideways] if sideways else [1.0]

    @property
    def space(self) -> Space:
        rows, cols = self.characters.shape
        return Space([Axis("row", rows), Axis("col", cols)], [*MOVES])

    @property
    def never_terminates(self) -> bool:
        return not self._find_terminal_cells().any()

    @property
    def reward_range(self) -> tuple[float, float]:
        optional_rewards = [
            self.step_reward,
            self.wall_reward,
            *(tile.reward for tile in self.tiles.values()),
            *(teleport.reward for teleport in self.teleports.values()),
        ]
        rewards = [reward for reward in optional_rewards if reward is not None]
        return min(rewards), max(rewards)

    def compute_default_step_limit(self) -> int:
        return DEFAULT_STEP_LIMIT if self.never_terminates else STEPS_PER_CELL * self.space.n_states

    def build(self) -> Problem:
        cells = self.characters.ravel()
        is_nonterminal = self._find_nonterminal_cells().ravel()
        states = np.flatnonzero(is_nonterminal).astype(np.int32)
        next_states, rewards = self._compute_moves(states)
        directions = SLIP_DIRECTIONS[:, : len(self.slip_probabilities)]
        next_state = next_states[:, directions].ravel()
        actions = np.repeat(np.arange(len(MOVES), dtype=np.int8), directions.shape[1])
        outcomes = Outcomes(
            state=np.repeat(states, directions.size),
            action=np.tile(actions, len(states)),
            probability=np.tile(self.slip_probabilities, len(MOVES) * len(states)),
            next_state=next_state,
            reward=rewards[:, directions].ravel(),
            terminated=~is_nonterminal[next_state],
        )
        is_start = cells == START if START in cells else is_nonterminal
        model = Mdp.from_outcomes(outcomes, len(MOVES), is_start.astype(float))
        return Problem(Space.from_map(self._build_tile_codes(), [*MOVES]), model)

    def _compute_moves(self, states: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the next state and the reward of each move, both with shape (len(states), 4)."""
        cells, origins = self.characters.ravel(), states[:, None]
        neighbors = find_neighbors(self.characters, states, [*MOVES])
        is_blocked = (neighbors == origins) | (cells[neighbors] == WALL)
        next_states = np.where(is_blocked, origins, neighbors)
        if self.wind:
            next_states = _apply_wind(self.characters == WALL, states, next_states, self.wind)
        destinations = np.full(ASCII_CODE_COUNT, -1, np.int32)
        for letter, teleport in self.teleports.items():
            destinations[ord(letter)] = np.argmax(cells == ord(teleport.to))
        destinations = destinations[cells[origins]]
        is_teleport = destinations >= 0
        next_states = np.where(is_teleport, destinations, next_states)

        teleport_rewards = _tabulate_rewards(self.teleports)[cells[origins]]
        entry_rewards = _tabulate_rewards(self.tiles)[cells[next_states]]
        rewards = np.select(
            [
                ~np.isnan(teleport_rewards),
                ~np.isnan(entry_rewards) & (next_states != origins),
                is_blocked & ~is_teleport,
            ],
            [teleport_rewards, entry_rewards, self.wall_reward or 0.0],
            self.step_reward,
        )
        return next_states, rewards

    def _find_terminal_cells(self) -> BoolArray:
        codes = [ord(letter) for letter, tile in self.tiles.items() if tile.terminal]
        return np.isin(self.characters, codes)

    def _find_nonterminal_cells(self) -> BoolArray:
        is_nonterminal: BoolArray = (self.characters != WALL) & ~self._find_terminal_cells()
        return is_nonterminal

    def _build_tile_codes(self) -> Array:
        """Return `Space.tiles`. An exit that pays less than both 0 and a step is a hole."""
        tile_codes = np.full(ASCII_CODE_COUNT, FLOOR, np.uint8)
        tile_codes[[WALL, START]] = WALL, START
        for letter, tile in self.tiles.items():
            if tile.terminal:
                is_penalty = tile.reward is not None and tile.reward < min(0, self.step_reward)
                tile_codes[ord(letter)] = HOLE if is_penalty else GOAL
        return tile_codes[self.characters]


def _tabulate_rewards(definitions: dict[str, Tile] | dict[str, Teleport]) -> FloatArray:
    """Return the rewards of `definitions` by ASCII code, with NaN where there is none."""
    rewards = np.full(ASCII_CODE_COUNT, np.nan)
    for letter, definition in definitions.items():
        if definition.reward is not None:
            rewards[ord(letter)] = definition.reward
    return rewards


def _apply_wind(
    is_wall: BoolArray, states: IntArray, next_states: IntArray, wind: list[int]
) -> IntArray:
    """Add the wind of the origin's column to each move's vertical offset, up to a wall or edge.

    Args:
        is_wall: The walls, with shape (rows, cols).
        states: The origin of the moves, with shape (n,).
        next_states: The result of each of `MOVES` without wind, with shape (n, 4).
        wind: The upward displacement in each column, in cells.

    Returns:
        The result of each move with wind, with shape (n, 4).
    """
    height, width = is_wall.shape
    row_indices = np.arange(height)[:, None]
    min_rows = np.maximum.accumulate(np.where(is_wall, row_indices + 1, 0))
    max_rows = np.minimum.accumulate(np.where(is_wall, row_indices - 1, height - 1)[::-1])[::-1]
    rows, cols = np.divmod(states[:, None], width)
    row_offsets = np.array([row_offset for row_offset, _ in MOVES.values()])
    next_rows = np.clip(
        rows + row_offsets - np.array(wind)[cols],
        min_rows.ravel()[next_states],
        max_rows.ravel()[next_states],
    )
    displaced_states: IntArray = (next_rows * width + next_states % width).astype(np.int32)
    return displaced_states


class GridworldEnv(GridEnv):
    """`options` are the fields of `GridworldConfig`."""

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        config = GridworldConfig.parse(options, ParseContext(Limits()))
        super().__init__(config, config.characters, render_mode)


gymnasium.register("Gridworld-v0", entry_point=f"{__name__}:GridworldEnv")
