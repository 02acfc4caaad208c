"""Random sampling inside kernels: Wang Yi's wyrand generator and Walker's alias method."""

from typing import Any

import numpy as np

from service.algorithms.kernels.intrinsics import (
    compute_folded_product,
    expect_false,
    select_branchless,
)
from service.algorithms.kernels.jit import compile_inline, compile_kernel
from service.core.arrays import Array, FloatArray, IntArray

ENVIRONMENT_STREAM, POLICY_STREAM, LEARNER_STREAM, START_STREAM = range(4)
"""Each component of a run samples from an independent stream."""

ALIAS_ENTRY = [("threshold", np.uint32), ("alias", np.uint32)]
"""The dtype fields of an alias table. An entry keeps its own index with probability
`threshold / 2**32`, and otherwise yields the index `alias`."""
_MAX_THRESHOLD = 2**32 - 1
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 divided by the golden ratio, for multiplicative hashing."""


def create_rng_state(seed: int, stream: int) -> Array:
    """Return the initial generator state, a uint64 array of shape (1,), for `seed` and `stream`."""
    # These are the words of `[seed, stream]`, which numpy takes longer to convert than to hash.
    words = [seed >> shift & 0xFFFFFFFF for shift in range(0, seed.bit_length() or 1, 32)]
    sequence = np.random.SeedSequence(np.array([*words, stream], np.uint32))
    return sequence.generate_state(2).view(np.uint64)


@compile_inline
def next_uint64(rng_state: Array) -> np.uint64:
    """Return 64 random bits, advancing `rng_state`."""
    rng_state[0] += np.uint64(0xA0761D6478BD642F)
    bits: np.uint64 = compute_folded_product(
        rng_state[0], rng_state[0] ^ np.uint64(0xE7037ED1A0B428DB)
    )
    return bits


@compile_inline
def sample_uniform(rng_state: Array) -> float:
    """Sample a float in [0, 1), advancing `rng_state`."""
    return float(np.int64(next_uint64(rng_state) >> np.uint64(11))) * 2.0**-53


@compile_inline
def to_bounded_int(bits: np.uint64, bound: int) -> int:
    """Map the high 32 of `bits` to an integer in [0, `bound`)."""
    return np.uint32(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))  # type: ignore[return-value]


@compile_inline
def sample_alias(
    alias_table: Array, start: int, count: int, rng_state: Array, is_uniform: bool
) -> int:
    """Sample an index in [`start`, `start + count`) from `alias_table`, advancing `rng_state`.

    `is_uniform` affects only speed: if aliases are rarely taken, a branch is faster than a select.
    """
    if count == 1:
        return start
    bits = next_uint64(rng_state)
    index: Any = np.uint32(start + to_bounded_int(bits, count))
    entry = alias_table[index]
    is_aliased = np.uint32(bits) >= entry["threshold"]
    if not is_uniform or expect_false(is_aliased):
        index = select_branchless(is_aliased, entry["alias"], index)
    return index  # type: ignore[no-any-return]


def build_alias_table(alias_table: Array, row_offsets: IntArray, probabilities: FloatArray) -> None:
    """Fill in the `ALIAS_ENTRY` fields of `alias_table`, with one distribution per row.

    Args:
        alias_table: Structured array of shape (n_entries,), modified in place.
        row_offsets: The index of each row's first entry, then n_entries. Shape (n_rows + 1,).
        probabilities: Shape (n_entries,). Each row that is ever sampled must sum to 1.
    """
    max_row_length = int(np.diff(row_offsets).max())
    alias_table["threshold"] = _MAX_THRESHOLD
    alias_table["alias"] = np.arange(len(alias_table), dtype=np.uint32)
    if max_row_length > 1:
        weights, aliases = probabilities.astype(np.float64), alias_table["alias"].astype(np.int64)
        stacks = np.empty((2, max_row_length), np.int64)
        _fill_alias_table(row_offsets.astype(np.int64), weights, aliases, stacks)
        alias_table["threshold"] = np.minimum(weights * 2.0**32, _MAX_THRESHOLD)
        alias_table["alias"] = aliases


@compile_kernel
def _fill_alias_table(
    row_offsets: IntArray, weights: FloatArray, aliases: IntArray, stacks: IntArray
) -> None:
    """Scale each row of `weights` to mean 1, and alias each entry below 1 to an entry above 1."""
    small, large = stacks[0], stacks[1]
    for row in range(len(row_offsets) - 1):
        small_count = large_count = 0
        for index in range(row_offsets[row], row_offsets[row + 1]):
            weights[index] *= row_offsets[row + 1] - row_offsets[row]
            if weights[index] < 1:
                small[small_count], small_count = index, small_count + 1
            else:
                large[large_count], large_count = index, large_count + 1
        while small_count and large_count:
            small_index, large_index = small[small_count - 1], large[large_count - 1]
            aliases[small_index] = large_index
            weights[large_index] = max(weights[large_index] - (1 - weights[small_index]), 0.0)
            if weights[large_index] < 1:
                small[small_count - 1], large_count = large_index, large_count - 1
            else:
                small_count -= 1
