"""Dictionary-encodes batches of text."""

import numpy as np
import polars as pl

from service.core.arrays import NO_INDEX, IntArray

CACHE_SLOT_COUNT = 2**17


class TextEncoder:
    """Assigns consecutive codes to strings in order of first occurrence, and `NO_INDEX` to null.

    A polars categorical does the encoding. A direct-mapped cache of 64-bit hashes in front of it
    makes repeated strings about three times as fast.
    """

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        self._dtype = pl.Categorical(self._categories)
        # polars clears the categories whenever no series refers to them.
        self._empty_series = pl.Series(dtype=self._dtype)
        # No initial entry belongs in its own slot, so none can match.
        self._cached_hashes = np.arange(1, CACHE_SLOT_COUNT + 1)
        self._cached_codes = np.empty(CACHE_SLOT_COUNT, np.int32)

    def get_values(self) -> pl.Series:
        """Return the distinct strings so far, indexed by code."""
        return self._categories.to_series()

    def encode(self, cells: pl.Series) -> IntArray:
        """Return the int32 code of each of the strings `cells`."""
        hashes = cells.hash().to_numpy().view(np.int64)
        slots = hashes & (CACHE_SLOT_COUNT - 1)
        codes = self._cached_codes.take(slots)
        misses = np.flatnonzero(self._cached_hashes.take(slots) != hashes)
        if len(misses):
            # A new episode id misses on every row of the episode, and is looked up once.
            missed_hashes = hashes[misses]
            run_starts = np.flatnonzero(np.append(True, missed_hashes[1:] != missed_hashes[:-1]))
            rows = misses[run_starts]
            categorical = cells.gather(rows).cast(self._dtype)
            new_codes = categorical.to_physical().cast(pl.Int32).fill_null(NO_INDEX).to_numpy()
            codes[misses] = np.repeat(new_codes, np.diff(run_starts, append=len(misses)))
            self._cached_hashes[slots[rows]] = hashes[rows]
            self._cached_codes[slots[rows]] = new_codes
        return codes
