"""Opens the stored arrays of jobs for reading in chunks."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from service.core.arrays import Array
from service.core.cache import SizedLruCache
from service.results.chunked_array import CELLS_PER_CHUNK, ChunkedArray, split_array
from service.storage import outputs
from service.storage.codec import decode_bundle
from service.storage.database import Database
from service.storage.serializers import deserialize_array, serialize_output

BlobReader = Callable[[Sequence[int]], Sequence[bytes]]
"""Returns the encoded chunks that start at the given flat indices."""


class ArrayReader:
    """Reads arrays from `database`, and keeps recently used chunks in `cache`."""

    def __init__(self, database: Database, cache: SizedLruCache) -> None:
        self._database, self._cache = database, cache

    def open_array(self, job_id: str, name: str) -> ChunkedArray:
        """Return the array `name` of the succeeded job `job_id`, with only one chunk decoded."""
        return self._cache.get_or_compute(
            (job_id, name), lambda: self._load_array(job_id, name), lambda array: array.nbytes
        )

    def _load_array(self, job_id: str, name: str) -> ChunkedArray:
        read_blobs: BlobReader = partial(self._read_blobs, job_id, name)
        shape, cells = deserialize_array(decode_bundle(read_blobs([0])[0]), name)
        retained_bytes = 0
        if CELLS_PER_CHUNK < len(cells) == math.prod(shape):
            # An older job has the array in one row. Compressed chunks keep it within the cache.
            chunks = split_array(name, cells.reshape(shape))
            blobs = {chunk.start: serialize_output(chunk).data for chunk in chunks}
            read_blobs, retained_bytes = (
                partial(_select_blobs, blobs),
                sum(map(len, blobs.values())),
            )
            cells = cells[:CELLS_PER_CHUNK].copy()

        def read_chunks(starts: Sequence[int]) -> list[Array]:
            return [deserialize_array(decode_bundle(blob), name)[1] for blob in read_blobs(starts)]

        def get_chunk(start: int) -> Array:
            return self._cache.get_or_compute(
                (job_id, name, start), lambda: read_chunks([start])[0], lambda chunk: chunk.nbytes
            )

        return ChunkedArray(shape, cells, get_chunk, read_chunks, retained_bytes)

    def _read_blobs(self, job_id: str, name: str, starts: Sequence[int]) -> Sequence[bytes]:
        with self._database.connect() as connection:
            return outputs.read_array_blobs(connection, job_id, name, starts)


def _select_blobs(blobs: dict[int, bytes], starts: Sequence[int]) -> list[bytes]:
    return [blobs[start] for start in starts]
