"""Lookups of a state's value and greedy actions."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from service.core.arrays import NO_INDEX
from service.core.labels import Label
from service.results.responses import LookupResult
from service.results.result import Result
from service.results.table import CELLS_PER_BLOCK, Table
from service.spec.algorithms import LEARNED_VALUE_PRECISION

CELLS_PER_READ = 2**19
"""A batch reads this many cells at a time, fetching each chunk that has any of them once."""
CELLS_PER_ITEM = 16
"""The time to format an item without its `q`, in units of the time for one cell of `q`."""


class Lookup:
    """Reads the rows of single states from the tables of `result`, at the decision `time`."""

    def __init__(self, result: Result, time: int) -> None:
        self._space = result.space
        self._time = time if result.horizon else None
        self._sign = -1 if result.metadata.is_cost else 1
        table_names = result.table_names
        self._tables: dict[str, Table] = {
            name: result.get_table(name, time=self._time)
            for name in ("values", "q", "policy", "gain")
            if name in table_names
        }
        # Each of two tied values may be off by the planner's tolerance.
        self._absolute_tolerance = 2 * (result.hyperparameters.get("tolerance") or 0)
        self._relative_tolerance = 1e-12 if self._absolute_tolerance else LEARNED_VALUE_PRECISION

    @property
    def nbytes(self) -> int:
        """The memory that the open tables retain, for cache accounting."""
        return sum(table.cells.nbytes for table in self._tables.values())

    @property
    def states_per_block(self) -> int:
        return max(CELLS_PER_BLOCK // (CELLS_PER_ITEM + self._space.n_actions), 1)

    def describe_state(self, state: int) -> LookupResult:
        """Return the response body for the state index `state`. orjson writes NaN as null."""
        rows = {name: table.read_state(state) for name, table in self._tables.items()}
        return self._build_item(state, rows)

    def iter_blocks(self, states: Sequence[int]) -> Iterator[list[LookupResult | None]]:
        """Yield the bodies for `states`, `states_per_block` at a time, with None for NO_INDEX."""
        block_size = self.states_per_block
        read_size = max(CELLS_PER_READ // (len(self._tables) + self._space.n_actions), 1)
        for read_start in range(0, len(states), read_size):
            indices = np.array(states[read_start : read_start + read_size])
            cells = [table.read_states(indices.clip(0)) for table in self._tables.values()]
            for start in range(0, len(indices), block_size):
                columns = [
                    array[start : start + block_size].tolist() for array in [indices, *cells]
                ]
                yield [
                    None
                    if state == NO_INDEX
                    else self._build_item(state, dict(zip(self._tables, rows, strict=True)))
                    for state, *rows in zip(*columns, strict=True)
                ]

    def _build_item(self, state: int, rows: dict[str, list[float]]) -> LookupResult:
        """Return the body for `state`, whose row in each table is in `rows`."""
        space = self._space
        policy_action = rows["policy"][0] if "policy" in rows else math.nan
        best_actions = self._find_best_actions(rows.get("q", []), policy_action)
        action = int(policy_action) if best_actions and not math.isnan(policy_action) else None
        item: LookupResult = {
            "state": space.decode_state(state),
            "value": rows["values"][0],
            "q": cast("list[float | None] | None", rows.get("q")),
            "action": None if action is None else space.decode_action(action),
            "action_name": None if action is None else space.actions[action],
            "best_actions": cast("list[Label]", [*map(space.decode_action, best_actions)]),
        }
        if self._time is not None:
            item["time"] = self._time
        if "gain" in rows:
            item["gain"] = rows["gain"][0]
        return item

    def _find_best_actions(self, q: list[float], policy_action: float) -> list[int]:
        """Return `policy_action` and all actions within tolerance of the best value in `q`."""
        rewards = q if self._sign == 1 else [-value for value in q]
        estimates = [value for value in rewards if not math.isnan(value)]
        if not estimates:
            return []
        best = max(estimates)
        threshold = best - self._absolute_tolerance - self._relative_tolerance * abs(best)
        return [
            action
            for action, value in enumerate(rewards)
            if value >= threshold or action == policy_action
        ]
