"""Chunked storage, shared loads and state resolution."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from service.core.cache import SizedLruCache
from service.core.errors import InputError
from service.core.space import Space
from service.jobs.array_reader import ArrayReader
from service.results.lookup import Lookup
from service.results.outputs import NamedArray
from service.results.state_index import UnknownStateError, build_state_index
from service.storage.serializers import iter_output_rows, serialize_output
from tests.support.results import build_result


class RowReader(ArrayReader):
    """Reads from the output `rows` instead of a database, and records the positions it reads."""

    def __init__(self, rows):
        super().__init__(None, SizedLruCache(2**24))
        self.blobs, self.positions = {row.position: row.data for row in rows}, []

    def _read_blobs(self, job_id, name, starts):
        self.positions += starts
        return [self.blobs[start] for start in starts]


@pytest.mark.parametrize("shape", [(3,), (8192,), (8193,), (7, 1001, 5)])
@pytest.mark.parametrize(
    "serialize",
    [iter_output_rows, lambda output: [serialize_output(output)]],
    ids=["chunks", "one row"],
)
def test_stored_array_reads_match_numpy(shape, serialize):
    rng = np.random.default_rng(0)
    array = rng.normal(size=shape)
    array.flat[:9000] = array.flat[:9000].round()  # The codec stores this chunk as integers.
    stored = RowReader(serialize(NamedArray("q", array))).open_array("job", "q")
    np.testing.assert_array_equal(stored.read_all(), array, strict=True)
    indices = rng.integers(array.size, size=(50, 2))
    np.testing.assert_array_equal(stored.take(indices), array.take(indices))
    for start, stop in np.sort(indices).tolist():
        np.testing.assert_array_equal(
            stored.read_range(start, stop + 1), array.flat[start : stop + 1]
        )


def test_reading_one_row_loads_one_chunk_once():
    reader = RowReader(iter_output_rows(NamedArray("q", np.arange(10.0**5))))
    for _ in range(2):
        assert reader.open_array("job", "q").read_range(90_000, 90_002).tolist() == [90_000, 90_001]
    assert reader.positions == [0, 81_920]


def test_concurrent_misses_share_one_computation():
    cache, is_released, calls = SizedLruCache(10**6), threading.Event(), []

    def compute():
        calls.append(None)
        is_released.wait(10)
        return object()

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(cache.get_or_compute, "key", compute, lambda _: 1) for _ in range(8)]
        assert cache.get_or_compute("other key", lambda: "value", len) == "value"
        is_released.set()
        assert len({future.result() for future in futures}) == len(calls) == 1


def test_failed_computation_is_not_cached():
    cache = SizedLruCache(10**6)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("key", lambda: 1 / 0, len)
    assert cache.get_or_compute("key", lambda: "value", len) == "value"


def test_vector_states_resolve_from_text_and_lists():
    index = build_state_index(Space.from_labels([("a,b", "c"), ("a", "b,c"), ("7", "x")], []))
    for text in ("7,x", "(7, x)", '[7, "x"]'):
        assert index.find_state(index.parse_query(text)) == 2
    assert index.find_state([7.0, "x"]) == 2
    assert index.find_state(index.parse_query('["a","b,c"]')) == 1
    with pytest.raises(InputError, match="ambiguous"):
        index.find_state(index.parse_query("a,b,c"))
    with pytest.raises(UnknownStateError):
        index.find_state(["x", 7])


@pytest.mark.parametrize(("is_cost", "expected"), [(False, ["w"]), (True, ["x", "z"])])
def test_best_actions_follow_the_objective(is_cost, expected):
    space = Space.from_labels(["a"], [*"wxyz"])
    arrays = {"q": [[5, 1, np.nan, 1]], "values": [0], "policy": [space.actions.index(expected[0])]}
    lookup = Lookup(build_result(space, arrays, is_cost=is_cost), 0)
    assert lookup.describe_state(0)["best_actions"] == expected
