"""Builds tables and results in memory, stored in small chunks as a large job's would be."""

import numpy as np

from service.results.chunked_array import ChunkedArray
from service.results.outputs import EpisodeSelection, ResultMetadata
from service.results.result import Result
from service.results.table import Table


def build_chunked_array(array, chunk_size=1000):
    cells = np.asarray(array, float).reshape(-1)

    def get_chunk(start):
        assert start % chunk_size == 0
        return cells[start : start + chunk_size]

    return ChunkedArray(
        np.shape(array), get_chunk(0), get_chunk, lambda starts: [*map(get_chunk, starts)]
    )


def build_table(name, space, cells, **options):
    return None if cells is None else Table(name, space, build_chunked_array(cells), **options)


def build_result(space, arrays, *, is_cost=False, **hyperparameters):
    """Return a `value_iteration` result with `arrays`, by name."""
    metadata = ResultMetadata(
        "Title", "value_iteration", hyperparameters, [*arrays], EpisodeSelection(), space, is_cost
    )
    return Result("job", metadata, lambda name: build_chunked_array(arrays[name]))
