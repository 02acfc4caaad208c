"""Dictionary encoding of steps. On a tabular problem, a few distinct steps repeat many times."""

import numpy as np

from service.algorithms.kernels.intrinsics import compute_folded_product
from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.kernels.rng import HASH_MULTIPLIER
from service.core.arrays import Array, IntArray
from service.core.episodes import DistinctSteps, Episodes

MAX_DISTINCT_STEPS = 2**13
MIN_MEAN_REPETITIONS = 4
SLOT_COUNT = np.uint64(2**16)
KEY_DTYPE = np.dtype([("pair", np.uint64), ("reward_bits", np.uint64)])


def find_distinct_steps(episodes: Episodes) -> DistinctSteps | None:
    """Return the distinct steps of `episodes`, or None if there are too many to save space."""
    step_count = len(episodes.states)
    first_indices = np.empty(min(MAX_DISTINCT_STEPS, step_count // MIN_MEAN_REPETITIONS), np.uint32)
    codes = np.empty(step_count, np.int16)
    distinct_count = _assign_codes(
        np.require(episodes.states, np.int32, ["C", "W"]),
        np.require(episodes.actions, np.int32, ["C", "W"]),
        np.require(episodes.rewards, np.float64, ["C", "W"]).view(np.uint64),
        np.zeros(SLOT_COUNT, np.uint16),
        np.empty(len(first_indices), KEY_DTYPE),
        first_indices,
        codes,
    )
    return DistinctSteps(first_indices[:distinct_count], codes) if distinct_count else None


@compile_kernel
def _assign_codes(
    states: IntArray,
    actions: IntArray,
    reward_bits: IntArray,
    slots: IntArray,
    keys: Array,
    first_indices: IntArray,
    codes: IntArray,
) -> int:
    """Fill `codes`, and return the number of `first_indices` used, or 0 if they are too few.

    `slots` is a hash table with linear probing. It holds each code plus 1, and 0 where empty.
    `keys` receives each code's step.
    """
    distinct_count = 0
    for index in range(len(codes)):
        pair = (np.uint64(states[index]) << np.uint64(32)) + np.uint64(actions[index])
        reward = reward_bits[index]
        slot = compute_folded_product(pair + reward, HASH_MULTIPLIER) % SLOT_COUNT
        while slots[slot]:
            key = keys[np.uint16(slots[slot] - 1)]
            if key["pair"] == pair and key["reward_bits"] == reward:
                break
            slot = (slot + np.uint64(1)) % SLOT_COUNT
        else:
            if distinct_count == len(first_indices):
                return 0
            key = keys[distinct_count]
            key["pair"], key["reward_bits"], first_indices[distinct_count] = pair, reward, index
            distinct_count += 1
            slots[slot] = distinct_count
        codes[index] = slots[slot] - 1
    return distinct_count
