"""Builders of job specs, and accessors for the tables and errors of jobs."""

import numpy as np

OPTIMIZERS = ["value_iteration", "policy_iteration"]
PLANNERS = [*OPTIMIZERS, "policy_evaluation"]
LEARNERS = [
    "q_learning",
    "sarsa",
    "expected_sarsa",
    "double_q_learning",
    "n_step_sarsa",
    "dyna_q",
    "prioritized_sweeping",
    "mc_control",
]


def build_transition(state, action, next_state, reward=0, probability=1, terminal=False):
    return {
        "state": state,
        "action": action,
        "next_state": next_state,
        "reward": reward,
        "probability": probability,
        "terminal": terminal,
    }


def build_mdp(transitions, **options):
    # The reference solver uses `Fraction`, which is not JSON serializable.
    rows = [
        row | {key: float(row[key]) for key in ("probability", "reward")} for row in transitions
    ]
    return {"id": "MDP", "transitions": rows} | options


def build_spec(environment, algorithm="value_iteration", **hyperparameters):
    return {
        "environment": environment,
        "algorithm": algorithm,
        "hyperparameters": hyperparameters,
        "seed": 1,
    }


def get_array(api, job, name="values"):
    """Return the table `name` as an array, with NaN for null."""
    return np.array(api.get_grid(job, name), float)


def get_by_state(api, job, name="values"):
    table = api.get_json(f"/v1/jobs/{job['id']}/tables/{name}")
    return dict(zip(table["axes"][0]["labels"], table["grid"], strict=True))


def get_policy_actions(api, job):
    """Return the label of the policy's action by state, for the states that have one."""
    actions = api.get_json(f"/v1/jobs/{job['id']}/tables/q")["axes"][-1]["labels"]
    indices = get_by_state(api, job, "policy")
    return {state: actions[index] for state, index in indices.items() if index is not None}


def get_exact(job):
    return job["result"]["exact"]


def get_warnings(job):
    return {warning["code"]: warning["message"] for warning in job["result"]["warnings"]}


def get_validation_error(api, spec):
    """Submit `spec`, expect a 422, and return the pointer and detail of the first error."""
    response = api.post("/v1/jobs", json=spec)
    assert response.status_code == 422, response.text
    error = response.json()["errors"][0]
    return error["pointer"], error["detail"]


def get_job_error(api, spec):
    job = api.wait_for_completion(api.submit(spec, wait=60))
    assert job["status"] == "failed", job
    return job["error"]


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(
        np.array(actual, float), np.array(expected, float), atol=tolerance, rtol=1e-12
    )
