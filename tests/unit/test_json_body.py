"""Large JSON bodies are decoded in bounded memory, or rejected before they are decoded."""

import tracemalloc

import orjson
import pytest

from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets import chunked_json, json_structure
from service.datasets.json_body import parse_json
from tests.support.in_process import resolve_spec

STEP = {"state": ['],["{\\', 1], "reward": 1}
EPISODES = [
    [STEP] * 3,
    {"steps": [STEP], "truncated": True},
    {"states": [[1, 2]], "costs": [0]},
] * 20


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(chunked_json, "MIN_CHUNKED_LOG_BYTES", 0)
    monkeypatch.setattr(json_structure, "BLOCK_BYTES", 101)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("option", [0, orjson.OPT_INDENT_2])
def test_inline_log_is_decoded_in_chunks(option):
    spec = {"trajectories": EPISODES, "seeds": [1, 2]}
    document = parse_json(orjson.dumps({"base": spec}, option=option), Limits(max_nesting=7))
    episodes = document["base"]["trajectories"]
    assert max(map(len, episodes.iter_chunks())) <= 3
    assert (len(episodes), list(episodes)) == (len(EPISODES), EPISODES)
    assert orjson.dumps(episodes.serialize_sorted()) == orjson.dumps(
        EPISODES, option=orjson.OPT_SORT_KEYS
    )


@pytest.mark.usefixtures("small_blocks")
def test_nesting_depth_is_tracked_across_blocks():
    with pytest.raises(InputError, match="6 levels of nesting"):
        parse_json(orjson.dumps({"trajectories": EPISODES}), Limits(max_nesting=5))


@pytest.mark.usefixtures("small_blocks")
def test_action_lists_are_not_chunked():
    spec = {"trajectories": [[0, 1, 2]] * 100, "environment": "Taxi-v4"}
    assert parse_json(orjson.dumps(spec), Limits()) == spec


@pytest.mark.parametrize("element", [b"[],", b"{},", b"[0],"])
def test_dense_containers_are_rejected_without_decoding(element):
    body = b'{"trajectories":[' + element * 1_500_000 + b"[]]}"
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="lists and objects"):
            parse_json(body, Limits())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(body)


def test_large_body_with_few_steps_becomes_a_dataset():
    episode = {"observations": [0, 1], "rewards": [1], "infos": "x" * 2**16}
    body = orjson.dumps({"algorithm": "mc_prediction", "trajectories": [episode] * 40})
    spec = resolve_spec(parse_json(body, Limits()))
    assert list(spec.to_json()["trajectories"]) == ["dataset"]
    assert len(spec.source.episodes) == 40
