"""A job's steps and final arrays survive a round trip through the rows of the outputs table."""

import numpy as np
import pytest

from service.algorithms.kernels.distinct_steps import MAX_DISTINCT_STEPS, find_distinct_steps
from service.core.episodes import Episodes
from service.results.outputs import FinalArrays, StepBlock
from service.storage import serializers
from service.storage.codec import decode_bundle


def build_episode(distinct_count, step_count):
    """Return one episode whose steps differ in only the state, the action or the reward."""
    rng = np.random.default_rng(distinct_count)
    codes = rng.permutation(np.arange(step_count) % distinct_count)
    states, actions = (codes // 6 * 70_001).astype(np.int32), (codes % 2).astype(np.int32)
    rewards = np.array([0.1, -1e300, np.pi])[codes // 2 % 3]
    zero = np.zeros(1, np.int32)
    return Episodes(np.array([step_count]), zero > 0, zero, zero, states, actions, rewards)


@pytest.mark.parametrize("distinct_count", [1, 129, 257, MAX_DISTINCT_STEPS])
def test_dictionary_encoded_steps_round_trip(distinct_count):
    episodes = build_episode(distinct_count, 40_000)
    distinct = find_distinct_steps(episodes)
    assert len(distinct.first_indices) == distinct_count
    row = serializers.serialize_output(StepBlock(np.array([7]), episodes, distinct))
    decoded = serializers.deserialize_step_block(decode_bundle(row.data)).episodes
    for name in ("lengths", "states", "actions", "rewards"):
        np.testing.assert_array_equal(getattr(decoded, name), getattr(episodes, name), strict=True)


@pytest.mark.parametrize(
    ("distinct_count", "step_count"), [(1, 1), (26, 100), (MAX_DISTINCT_STEPS + 1, 40_000)]
)
def test_steps_that_rarely_repeat_are_not_dictionary_encoded(distinct_count, step_count):
    assert find_distinct_steps(build_episode(distinct_count, step_count)) is None


def test_small_final_arrays_share_a_row_and_large_ones_are_chunked():
    arrays = {"q": np.ones((5000, 2)), "values": np.arange(5000.0), "visit_counts": np.eye(3)}
    rows = list(serializers.iter_output_rows(FinalArrays(arrays)))
    assert [row[:2] for row in rows] == [("q", 0), ("q", 8192), (".arrays", 0)]
    for name in ("values", "visit_counts"):
        shape, cells = serializers.deserialize_array(decode_bundle(rows[-1].data), name)
        np.testing.assert_array_equal(cells.reshape(shape), arrays[name], strict=True)
