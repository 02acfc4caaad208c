"""The searchable, sortable table of a job's user-defined states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import Field

from service.core.arrays import FloatArray, IntArray
from service.core.labels import Label, format_label
from service.results.result import Result
from service.results.table import check_time
from service.server.web.tables import Pagination, TableParameters, paginate_rows

MAX_ALTERNATIVES = 5
STATES_PER_READ = 2**13


class StateTableParameters(TableParameters):
    search: str = ""
    sort: str = ""
    """A column's key, with a leading minus sign for descending order."""
    time: int = Field(0, ge=0)


class Column(NamedTuple):
    title: str
    read_cells: Callable[[IntArray], FloatArray]
    """Returns one cell per state index, with NaN for no estimate."""
    is_count: bool = False


class ActionValue(NamedTuple):
    action: Label
    value: float
    logged_step_count: int | None


class StateRow(NamedTuple):
    state: Label
    action: Label | None
    cells: list[float | None]
    """One per entry of `StateTable.columns`."""
    alternatives: list[ActionValue]
    """The best actions other than `action`."""


class StateTable:
    """One page of the states of `result`, selected by `parameters`.

    Attributes:
        columns: The numeric columns by key.
    """

    def __init__(self, result: Result, parameters: StateTableParameters) -> None:
        check_time(parameters.time, result.horizon)
        self.parameters = parameters
        self._space, self._is_cost = result.space, result.metadata.is_cost
        self._tables = {
            name: result.get_table(name, time=parameters.time) for name in result.table_names
        }
        self.has_policy, self.has_q = "policy" in self._tables, "q" in self._tables
        self.columns = self._build_columns()
        states = self._sort_states(self._search_states())
        self.pagination: Pagination = paginate_rows(len(states), parameters.page)
        self.rows = self._build_rows(states[self.pagination.start : self.pagination.stop])

    def _build_columns(self) -> dict[str, Column]:
        def create_reader(name: str) -> Callable[[IntArray], FloatArray]:
            return lambda states: self._tables[name].read_states(states).sum(axis=1)

        value_title = "Cost-to-go" if self._is_cost else "Value"
        if self._tables["values"].is_average:
            value_title = "Relative cost" if self._is_cost else "Relative value"
        titles = {"values": value_title, "stderr": "Standard error", "gain": "Average per step"}
        is_on_log = "action_counts" in self._tables
        titles |= {"action_counts": "Logged steps"} if is_on_log else {"counts": "Visits"}
        columns = {
            name: Column(title, create_reader(name), self._tables[name].schema.is_count)
            for name, title in titles.items()
            if name in self._tables
        }
        if is_on_log and self.has_policy:
            return {"support": Column("Support", self._read_support, is_count=True)} | columns
        return columns

    def _read_actions(self, states: IntArray) -> FloatArray:
        if not self.has_policy:
            return np.full(len(states), np.nan)
        return self._tables["policy"].read_states(states)[:, 0]

    def _read_support(self, states: IntArray) -> FloatArray:
        """Return the number of logged steps that take the policy's action in each of `states`."""
        actions, counts = self._read_actions(states), self._tables["action_counts"]
        indices = np.nan_to_num(actions).astype(np.intp)
        support = counts.read_states(states)[np.arange(len(states)), indices]
        return np.where(np.isnan(actions), np.nan, support)

    def _search_states(self) -> IntArray:
        """Return the indices of the states whose label or action contains the search text."""
        states, text = np.arange(self._space.n_states), self.parameters.search.strip().casefold()
        if not text:
            return states

        def match_labels(labels: list[Label]) -> list[bool]:
            return [text in format_label(label).casefold() for label in labels]

        matching_actions = np.flatnonzero(match_labels(self._space.actions))
        has_matching_action = np.isin(self._read_actions(states), matching_actions)
        return np.flatnonzero(has_matching_action | match_labels(self._space.state_labels))

    def _sort_states(self, states: IntArray) -> IntArray:
        """Sort `states` by `parameters.sort`. Those without a cell come last in both orders."""
        key = self.parameters.sort.removeprefix("-")
        if key == "state":
            cells = _rank_labels(self._space.state_labels)[states]
        elif key == "action":
            ranks = np.append(_rank_labels(self._space.actions), np.nan)
            cells = ranks[np.nan_to_num(self._read_actions(states), nan=-1).astype(np.intp)]
        elif key in self.columns:
            blocks = np.array_split(states, len(states) // STATES_PER_READ + 1)
            cells = np.concatenate([*map(self.columns[key].read_cells, blocks)])
        else:
            return states
        return states[np.argsort(cells if key == self.parameters.sort else -cells, kind="stable")]

    def _build_rows(self, states: IntArray) -> list[StateRow]:
        cells = np.column_stack([column.read_cells(states) for column in self.columns.values()])
        return [
            StateRow(
                self._space.state_labels[state],
                None if np.isnan(action) else self._space.actions[int(action)],
                [None if np.isnan(cell) else cell for cell in row.tolist()],
                self._list_alternatives(state, action) if self.has_q else [],
            )
            for state, action, row in zip(
                states.tolist(), self._read_actions(states), cells, strict=True
            )
        ]

    def _list_alternatives(self, state: int, policy_action: float) -> list[ActionValue]:
        q, counts = np.array(self._tables["q"].read_state(state)), self._tables.get("action_counts")
        step_counts = counts.read_state(state) if counts else None
        order = np.argsort(q if self._is_cost else -q, kind="stable")
        actions = order[~np.isnan(q[order]) & (order != policy_action)][:MAX_ALTERNATIVES]
        return [
            ActionValue(
                self._space.actions[action],
                float(q[action]),
                int(step_counts[action]) if step_counts else None,
            )
            for action in actions.tolist()
        ]


def _rank_labels(labels: list[Label]) -> FloatArray:
    """Return the rank of each of `labels`. Integers precede names, whose case is ignored."""

    def get_sort_key(index: int) -> list[tuple[bool, int | str]]:
        label = labels[index]
        return [
            (True, part.casefold()) if isinstance(part, str) else (False, part)
            for part in (label if isinstance(label, tuple) else [label])
        ]

    return np.argsort(sorted(range(len(labels)), key=get_sort_key)).astype(np.float64)
