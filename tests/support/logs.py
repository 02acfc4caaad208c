"""Building episode logs, and the jobs that run on them."""

from tests.support.problems import LEARNERS, build_spec, get_by_state


def build_episode(*steps, truncated_at=None, final_state=None):
    step_objects = [dict(zip(("state", "action", "reward"), step, strict=True)) for step in steps]
    final = truncated_at or final_state
    return (
        {"steps": step_objects, "final_state": final, "truncated": bool(truncated_at)}
        if final
        else step_objects
    )


def build_log_spec(log, algorithm, **hyperparameters):
    budget = {"steps": 300_000} if algorithm in LEARNERS else {}
    return build_spec(None, algorithm, **budget | hyperparameters) | {"trajectories": log}


def get_known_values(api, job):
    return {state: value for state, value in get_by_state(api, job).items() if value is not None}
