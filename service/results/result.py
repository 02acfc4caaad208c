"""The result of a succeeded job."""

from collections.abc import Callable
from dataclasses import dataclass

from service.core.arrays import Array, Json
from service.core.costs import negate_table
from service.core.space import Space
from service.results.chunked_array import ChunkedArray
from service.results.outputs import EpisodeSelection, ResultMetadata, get_snapshot_array_name
from service.results.table import TABLE_SCHEMAS, Table
from service.spec.algorithms import ALGORITHMS, Algorithm
from service.spec.warm_start import SourceJob

OPTIONAL_TABLES = ("gain", "action_counts")
"""The tables that depend on a job's criterion or source, and not only on its algorithm."""


@dataclass(frozen=True, eq=False)
class Result:
    """A job's metadata, with lazy access to its stored arrays."""

    id: str
    metadata: ResultMetadata
    open_array: Callable[[str], ChunkedArray]
    """Opens one of `metadata.array_names`."""

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.metadata.algorithm_name]

    @property
    def hyperparameters(self) -> dict[str, Json]:
        return self.metadata.hyperparameters

    @property
    def selection(self) -> EpisodeSelection:
        return self.metadata.selection

    @property
    def title(self) -> str:
        return self.metadata.title

    @property
    def space(self) -> Space:
        return self.metadata.space

    @property
    def horizon(self) -> int | None:
        return self.hyperparameters.get("horizon")

    @property
    def table_names(self) -> list[str]:
        stored_names = self.metadata.array_names
        return [*self.algorithm.tables, *(name for name in OPTIONAL_TABLES if name in stored_names)]

    def list_snapshot_tables(self, snapshot: int) -> list[str]:
        """Return the names of the tables that were saved at the index `snapshot`."""
        stored_names = set(self.metadata.array_names)
        return [
            name
            for name in TABLE_SCHEMAS
            if get_snapshot_array_name(name, snapshot) in stored_names
        ]

    def get_table(
        self, name: str, *, snapshot: int | None = None, time: int | None = None
    ) -> Table:
        """Open the table `name`. Its cells are loaded on demand.

        Args:
            name: One of `table_names`.
            snapshot: The index of a snapshot, or None for the final table.
            time: One decision of a finite horizon, or None for all.
        """
        array_name = name if snapshot is None else get_snapshot_array_name(name, snapshot)
        is_average = self.hyperparameters.get("criterion") == "average"
        cells = self.open_array(array_name)
        table = Table(name, self.space, cells, self.metadata.is_cost, is_average)
        return table if time is None else table.select_time(time)

    def get_array(self, name: str) -> Array:
        """Load all of the array `name`. A request handler should use `get_table` instead."""
        return self.open_array(name).read_all()

    def to_source_job(self, spec: dict[str, Json]) -> SourceJob:
        """Return this result, whose resolved spec is `spec`, for `start_from` or `policy`."""

        def get_reward_array(name: str) -> Array:
            array = self.get_array(name)
            return negate_table(name, array) if self.metadata.is_cost else array

        return SourceJob(
            self.id,
            self.algorithm,
            self.hyperparameters,
            self.space,
            self.metadata.array_names,
            get_reward_array,
            spec,
        )
