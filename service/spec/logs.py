"""Parsing the episode logs of a job: its own, and those that it inherits through `start_from`."""

from service.core.arrays import Json
from service.core.errors import InputError, format_value, prefix_error_path
from service.datasets.chunked_json import ChunkedJsonArray
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.log_union import combine_logs
from service.datasets.logs import read_inline
from service.datasets.serializers import EPISODE_LOG
from service.datasets.types import EpisodeLog
from service.spec.warm_start import SourceJob


def parse_logs(
    raw_trajectories: Json, source_job: SourceJob | None, context: ParseContext
) -> ParsedInput[EpisodeLog]:
    """Return the union of the logs of `source_job` and of `raw_trajectories`, each once.

    If there are several, the resolved spec lists them all, so it does not depend on other jobs.
    """
    inherited = {}
    if source_job and "environment" not in source_job.spec:
        inherited = _list_logs(source_job.spec["trajectories"], context)
    if not inherited and not _is_union(raw_trajectories):
        return _parse_log(raw_trajectories, context)
    logs: dict[str, EpisodeLog] = inherited | _list_logs(raw_trajectories, context)
    step_count = sum(len(log.episodes.states) for log in logs.values())
    context.limits.require("max_trajectory_steps", step_count, "logged steps")
    return ParsedInput(combine_logs(list(logs.values())), {"datasets": list(logs)})


def find_shared_estimator(
    job: SourceJob, raw_trajectories: Json, context: ParseContext
) -> str | None:
    """Return the estimator of `job` if it chose a policy on any log of `raw_trajectories`."""
    if "environment" in job.spec or job.algorithm.evaluates_policy:
        return None
    job_ids, own_ids = (
        _list_dataset_ids(logs, context) for logs in (job.spec["trajectories"], raw_trajectories)
    )
    return job.hyperparameters.get("estimator", "maximum_likelihood") if job_ids & own_ids else None


def _list_logs(raw_trajectories: Json, context: ParseContext) -> dict[str, EpisodeLog]:
    """Return the logs in `raw_trajectories` by id, and add them to the datasets of `context`."""
    if not _is_union(raw_trajectories):
        log = _parse_log(raw_trajectories, context)
        return {register_log(log, context): log.value}
    dataset_ids = raw_trajectories["datasets"]
    if not isinstance(dataset_ids, list) or {type(value) for value in dataset_ids} != {str}:
        raise InputError(
            f"Expected a nonempty list of dataset ids; got {format_value(dataset_ids)}.", "datasets"
        )
    logs: dict[str, EpisodeLog] = {}
    step_count = 0
    for index, dataset_id in enumerate(dataset_ids):
        if dataset_id not in logs:
            try:
                logs[dataset_id] = _parse_log({"dataset": dataset_id}, context).value
            except InputError as error:
                raise InputError(str(error), "datasets", index) from None
            step_count += len(logs[dataset_id].episodes.states)
            with prefix_error_path("datasets"):
                context.limits.require("max_trajectory_steps", step_count, "logged steps")
    return logs


def register_log(log: ParsedInput[EpisodeLog], context: ParseContext) -> str:
    """Return the dataset id of `log`, adding it to `context` if it is not a dataset yet."""
    if isinstance(log.json_value, dict) and "dataset" in log.json_value:
        return str(log.json_value["dataset"])
    bundle = EPISODE_LOG.serialize(log.value)
    context.datasets[bundle.digest] = bundle
    context.used_dataset_ids.add(bundle.digest)
    return bundle.digest


def _list_dataset_ids(raw_trajectories: Json, context: ParseContext) -> set[str]:
    """Return the ids of the valid logs in `raw_trajectories`, without loading any dataset."""
    if isinstance(raw_trajectories, dict):
        return set(raw_trajectories.get("datasets") or raw_trajectories.values())
    return {EPISODE_LOG.serialize(_parse_log(raw_trajectories, context).value).digest}


def _is_union(raw_trajectories: Json) -> bool:
    return isinstance(raw_trajectories, dict) and list(raw_trajectories) == ["datasets"]


def _parse_log(raw_log: Json, context: ParseContext) -> ParsedInput[EpisodeLog]:
    if not isinstance(raw_log, list | dict | ChunkedJsonArray):
        raise InputError(
            'Expected a list of episodes, {"dataset": id} or {"datasets": [id, ...]}; '
            f"got {format_value(raw_log)}."
        )
    return context.parse_input(
        raw_log, EPISODE_LOG, lambda value: read_inline(value, context.limits)
    )
