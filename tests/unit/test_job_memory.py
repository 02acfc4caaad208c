"""A finished job's arrays are freed at once, without waiting for the garbage collector."""

import gc
import weakref

import pytest

from service.core.limits import Limits
from service.runner.job_runner import JobRunner
from tests.support.in_process import resolve_spec


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "value_iteration"},
        {"algorithm": "q_learning", "hyperparameters": {"steps": 100}, "snapshots": 2},
    ],
)
def test_finished_job_leaves_no_reference_cycle(fields):
    spec = resolve_spec({"environment": "FrozenLake-v1"} | fields)
    # Loading a kernel leaves tracebacks in cycles, so the first run does not count.
    JobRunner(spec, Limits(), lambda: None, lambda output: None).run()
    gc.disable()
    try:
        runner = JobRunner(spec, Limits(), lambda: None, lambda output: None)
        runner.run()
        context = weakref.ref(runner._context)
        del runner
        assert context() is None
    finally:
        gc.enable()
