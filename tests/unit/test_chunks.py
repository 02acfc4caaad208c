"""Where the episode loop pauses, for chunks or for snapshots, does not affect a job's outputs."""

import numpy as np
import pytest

from service.algorithms.learning.driver import LoopBuffers
from service.results.outputs import get_snapshot_array_name
from service.runner import recording, training
from service.spec.algorithms import REGISTERED
from service.storage.serializers import serialize_output
from tests.support.in_process import run_job
from tests.support.problems import build_spec

LEARNERS = [algorithm for algorithm in REGISTERED if "steps" in algorithm.defaults]
each_learner = pytest.mark.parametrize("algorithm", LEARNERS, ids=lambda algorithm: algorithm.name)


def collect_serialized_outputs(raw_spec):
    return sorted(map(serialize_output, run_job(raw_spec).outputs))


@pytest.mark.parametrize("environment", ["FrozenLake8x8-v1", "CartPole-v1"])
@each_learner
def test_small_chunks_produce_identical_outputs(monkeypatch, environment, algorithm):
    monkeypatch.setattr(recording, "MAX_STRIDED_STEPS", 500)
    traces = {"lambda": 0.5} if "lambda" in algorithm.defaults else {}
    raw_spec = build_spec(environment, algorithm.name, steps=3000, **traces) | {"seed": 5}
    expected = collect_serialized_outputs(raw_spec)
    monkeypatch.setattr(training, "get_process_buffers", lambda: LoopBuffers(max_chunk_size=7))
    assert collect_serialized_outputs(raw_spec) == expected


@pytest.mark.parametrize("unit", ["steps", "episodes"])
@each_learner
def test_snapshots_change_no_table_and_the_last_is_the_result(algorithm, unit):
    raw_spec = build_spec("FrozenLake-v1", algorithm.name, **{unit: 1000}) | {"seed": 5}
    expected, actual = run_job(raw_spec).arrays, run_job(raw_spec | {"snapshots": 3}).arrays
    for name in algorithm.tables:
        np.testing.assert_array_equal(actual[name], expected[name])
    np.testing.assert_array_equal(actual[get_snapshot_array_name("values", 2)], expected["values"])


@pytest.mark.parametrize("unit", ["steps", "episodes"])
def test_a_snapshot_equals_the_result_of_a_shorter_budget(unit):
    def run_budget(budget, snapshot_count):
        raw_spec = build_spec("Taxi-v4", "q_learning", alpha=0.5, epsilon=0.2, **{unit: budget})
        return run_job(raw_spec | {"seed": 5, "snapshots": snapshot_count}).arrays

    snapshot = run_budget(100, 3)[get_snapshot_array_name("q", 0)]
    np.testing.assert_array_equal(snapshot, run_budget(34, 0)["q"])


@pytest.mark.parametrize("algorithm", ["mc_prediction", "td_prediction"])
def test_a_snapshot_of_given_trajectories_uses_a_prefix_of_them(algorithm):
    trajectories = [[{"state": "A", "reward": reward}] for reward in (1, 3, 5, 7)]
    job = run_job({"algorithm": algorithm, "trajectories": trajectories, "snapshots": 2})
    values = [job.arrays[get_snapshot_array_name("values", index)][0] for index in range(2)]
    assert values == pytest.approx([2, 4])
