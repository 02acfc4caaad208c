"""Runs jobs in this process, without a service or a database."""

from typing import NamedTuple

from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog
from service.results.outputs import FinalArrays, NamedArray
from service.runner.job_runner import JobRunner
from service.spec.job import parse_spec


class FinishedJob(NamedTuple):
    spec: dict
    result: dict
    outputs: list

    @property
    def arrays(self):
        """The stored arrays by name, with one flat state axis."""
        [final] = (item for item in self.outputs if isinstance(item, FinalArrays))
        named = {item.name: item.cells for item in self.outputs if isinstance(item, NamedArray)}
        return named | final.arrays

    @property
    def warnings(self):
        """The warning messages by code."""
        return {warning["code"]: warning["message"] for warning in self.result["warnings"]}


def resolve_spec(raw_spec):
    return parse_spec(raw_spec, get_catalog(), ParseContext(Limits()), None)


def run_job(raw_spec):
    spec, outputs = resolve_spec(raw_spec), []
    result = JobRunner(spec, Limits(), check_cancelled=lambda: None, emit=outputs.append).run()
    return FinishedJob(spec.to_json(), result, outputs)
