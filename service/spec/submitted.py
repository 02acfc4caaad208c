"""What is stored about a job's request besides its resolved spec."""

from service.core.arrays import Json

_REFERENCE_KEYS = {"dataset", "datasets"}


def replace_inline_data(submitted: Json, resolved: Json) -> Json:
    """Return the spec `submitted`, with a dataset reference wherever `resolved` has one."""
    if _is_reference(resolved) and not _is_reference(submitted):
        return resolved
    if isinstance(submitted, dict) and isinstance(resolved, dict):
        return {
            key: replace_inline_data(value, resolved.get(key)) for key, value in submitted.items()
        }
    return submitted


def _is_reference(value: Json) -> bool:
    return isinstance(value, dict) and len(value) == 1 and value.keys() <= _REFERENCE_KEYS


def list_source_job_ids(resolved: dict[str, Json]) -> set[str]:
    """Return the ids of the jobs whose tables the job with the spec `resolved` reads."""
    policies = [resolved.get("policy"), resolved.get("behavior_policy")]
    job_ids = [policy.get("job") for policy in policies if isinstance(policy, dict)]
    return set(filter(None, [resolved.get("start_from"), *job_ids]))
