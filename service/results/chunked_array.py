"""Arrays that are stored in chunks, so that a read loads only the cells that it needs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from service.core.arrays import Array, IntArray

CELLS_PER_CHUNK = 2**13
CHUNKS_PER_READ = 256


@dataclass(frozen=True, eq=False)
class ArrayChunk:
    """Consecutive `cells` of the array `name` with this `shape`, from the flat index `start`."""

    name: str
    shape: tuple[int, ...]
    start: int
    cells: Array


def split_array(name: str, array: Array) -> Iterator[ArrayChunk]:
    """Yield `array` in row-major order, in chunks of up to `CELLS_PER_CHUNK` cells."""
    cells = array.reshape(-1)
    for start in range(0, len(cells), CELLS_PER_CHUNK):
        yield ArrayChunk(name, array.shape, start, cells[start : start + CELLS_PER_CHUNK])


@dataclass(frozen=True, eq=False)
class ChunkedArray:
    """A read-only array whose cells are loaded on demand. All indices are flat and row-major.

    Attributes:
        shape: The array's shape.
        first_chunk: Its leading cells. Every chunk but the last has this length.
        get_chunk: Returns the chunk that starts at a given index, through a cache.
        read_chunks: Returns the chunks that start at the given indices. It bypasses the cache,
            so that a download does not evict what lookups use.
        retained_bytes: The memory that these two functions retain.
    """

    shape: tuple[int, ...]
    first_chunk: Array
    get_chunk: Callable[[int], Array]
    read_chunks: Callable[[range], list[Array]]
    retained_bytes: int = 0

    @property
    def nbytes(self) -> int:
        """The memory in use, for cache accounting."""
        return self.first_chunk.nbytes + self.retained_bytes

    def read_range(self, start: int, stop: int) -> Array:
        """Return the cells [`start`, `stop`). Only a range within one chunk uses the cache."""
        chunk_size = len(self.first_chunk)
        if stop <= chunk_size:
            return self.first_chunk[start:stop]
        offset = start % chunk_size
        if offset + stop - start <= chunk_size:
            cells = self.get_chunk(start - offset)
        else:
            cells = np.concatenate(self.read_chunks(range(start - offset, stop, chunk_size)))
        return cells[offset : offset + stop - start]

    def read_all(self) -> Array:
        """Return a copy of the whole array."""
        cells = np.empty(math.prod(self.shape), self.first_chunk.dtype)
        step = CHUNKS_PER_READ * max(len(self.first_chunk), 1)
        for start in range(0, len(cells), step):
            cells[start : start + step] = self.read_range(start, min(start + step, len(cells)))
        return cells.reshape(self.shape)

    def take(self, indices: IntArray) -> Array:
        """Return the cells at `indices`, in the shape of `indices`. Each chunk is fetched once."""
        chunk_size = len(self.first_chunk)
        if chunk_size == math.prod(self.shape) or not indices.size:
            return self.first_chunk[indices]
        chunk_indices, offsets = np.divmod(indices.reshape(-1), chunk_size)
        order = np.argsort(chunk_indices, kind="stable")
        cells = np.empty(indices.size, self.first_chunk.dtype)
        for group in np.split(order, np.flatnonzero(np.diff(chunk_indices[order])) + 1):
            chunk = self.get_chunk(int(chunk_indices[group[0]]) * chunk_size)
            cells[group] = chunk[offsets[group]]
        return cells.reshape(indices.shape)
