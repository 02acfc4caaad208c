"""A run that is interrupted and resumed from a checkpoint emits what an uninterrupted run does."""

import numpy as np
import pytest

from service.core.limits import Limits
from service.results.outputs import StepBlock
from service.runner import training
from service.runner.job_runner import JobRunner
from service.spec.algorithms import REGISTERED
from service.storage.codec import decode_bundle, encode_bundle
from service.storage.serializers import iter_output_rows
from tests.support.in_process import resolve_spec

SAMPLING_ALGORITHMS = [algorithm.name for algorithm in REGISTERED if algorithm.kind != "planning"]


class InterruptedRun(Exception):
    pass


class MemoryStore:
    """Interrupts each attempt at its third checkpoint, which it does not keep."""

    interval_seconds = 0

    def __init__(self, is_interrupting):
        self.outputs, self.data, self.output_count = [], None, 0
        self.is_interrupting, self.save_count = is_interrupting, 0

    def save(self, checkpoint):
        self.save_count += 1
        if self.is_interrupting and self.save_count % 3 == 0:
            raise InterruptedRun
        self.data, self.output_count = encode_bundle(checkpoint), len(self.outputs)

    def resume(self, is_compatible):
        del self.outputs[self.output_count :]
        checkpoint = self.data and decode_bundle(self.data)
        assert not checkpoint or is_compatible(checkpoint)
        return checkpoint

    def add_output(self, output):
        if isinstance(output, StepBlock):  # The boundaries of these blocks are not significant.
            steps = output.episodes
            columns = np.repeat(output.indices, steps.lengths), steps.states, steps.rewards
            self.outputs.append(("steps", np.column_stack(columns).tobytes()))
        else:
            self.outputs += [(row.name, row.data) for row in iter_output_rows(output)]


def run_to_completion(raw_spec, store):
    spec = resolve_spec(raw_spec)
    while True:
        try:
            result = JobRunner(spec, Limits(), lambda: None, store.add_output, store).run()
        except InterruptedRun:
            continue
        outputs = {}
        for name, data in store.outputs:
            outputs[name] = outputs.get(name, b"") + data
        return result | {"seconds": 0}, outputs


@pytest.mark.parametrize(
    ("algorithm", "record"), [*((name, "auto") for name in SAMPLING_ALGORITHMS), ("sarsa", "all")]
)
def test_resumed_run_equals_an_uninterrupted_run(monkeypatch, algorithm, record):
    monkeypatch.setattr(training.get_process_buffers(), "max_chunk_size", 1500)
    spec = {"environment": "FrozenLake-v1", "algorithm": algorithm, "seed": 3, "record": record}
    spec |= {"hyperparameters": {"steps": 6000}, "snapshots": 2}
    interrupted = MemoryStore(is_interrupting=True)
    assert run_to_completion(spec, interrupted) == run_to_completion(spec, MemoryStore(False))
    assert interrupted.save_count > 3
