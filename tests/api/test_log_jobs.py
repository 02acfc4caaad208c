"""Every algorithm on a log, against an empirical model computed in exact fractions."""

import csv
import json
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
import pytest

from tests.support import brute_force
from tests.support.logs import build_episode, build_log_spec, get_known_values
from tests.support.problems import (
    LEARNERS,
    OPTIMIZERS,
    assert_close,
    build_transition,
    get_array,
    get_by_state,
    get_job_error,
    get_policy_actions,
    get_validation_error,
    get_warnings,
)
from tests.support.service import ROOT

TICKETS = ROOT / "examples/support-tickets.csv"
ROWS = list(csv.DictReader(TICKETS.read_text().splitlines()))
MAXIMUM_LIKELIHOOD = {"estimator": "maximum_likelihood"}
ALGORITHMS = ["mc_prediction", "td_prediction", "policy_evaluation", *OPTIMIZERS, *LEARNERS]


def load_ticket_episodes():
    grouped = defaultdict(list)
    for row in ROWS:
        grouped[row["episode"]].append(row)
    return [
        build_episode(
            *((row["state"], row["action"], float(row["reward"])) for row in rows),
            **{
                "truncated_at" if rows[-1]["truncated"] == "true" else "final_state": rows[-1][
                    "next_state"
                ]
            },
        )
        for rows in grouped.values()
    ]


def build_empirical_transitions(by_action):
    pairs = [(row["state"], row["action"] if by_action else 0) for row in ROWS]
    pair_counts = Counter(pairs)
    return [
        build_transition(
            *pair, row["next_state"], Fraction(row["reward"]), Fraction(1, pair_counts[pair])
        )
        for pair, row in zip(pairs, ROWS, strict=True)
    ]


@pytest.fixture(scope="module")
def log_formats(api):
    lines = "\n".join(map(json.dumps, load_ticket_episodes()))
    uploads = [api.post("/v1/datasets", content=body) for body in (TICKETS.read_bytes(), lines)]
    assert [response.status_code for response in uploads] == [201, 201]
    return [load_ticket_episodes(), *({"dataset": response.json()["id"]} for response in uploads)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_log_format_gives_the_same_tables(api, log_formats, algorithm):
    jobs = [api.run(build_log_spec(log, algorithm)) for log in log_formats]
    jobs.append(api.run(jobs[0]["spec"]))
    first, *others = map(api.get_grids, jobs)
    assert others == [first] * 3


def test_monte_carlo_averages_terminated_episodes(api):
    returns = defaultdict(list)
    for episode in load_ticket_episodes():
        for index, step in enumerate([] if episode["truncated"] else episode["steps"]):
            returns[step["state"]].append(
                sum(later["reward"] for later in episode["steps"][index:])
            )
    terminated = [episode for episode in load_ticket_episodes() if not episode["truncated"]]
    job = api.run(build_log_spec(terminated, "mc_prediction"))
    assert get_known_values(api, job) == pytest.approx({s: np.mean(g) for s, g in returns.items()})


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("algorithm", ["td_prediction", "policy_evaluation"])
def test_prediction_solves_the_empirical_model(api, algorithm, gamma):
    estimator = MAXIMUM_LIKELIHOOD if algorithm == "policy_evaluation" else {}
    expected = brute_force.compute_random_policy_values(
        build_empirical_transitions(algorithm == "policy_evaluation"), gamma
    )
    job = api.run(build_log_spec(load_ticket_episodes(), algorithm, gamma=gamma, **estimator))
    assert get_known_values(api, job) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("algorithm", OPTIMIZERS + LEARNERS)
def test_control_solves_the_empirical_model(api, algorithm):
    expected = brute_force.compute_optimal_values(build_empirical_transitions(True), 0.99)
    job = api.run(build_log_spec(load_ticket_episodes(), algorithm, **MAXIMUM_LIKELIHOOD))
    policy_values = brute_force.compute_policy_values(
        build_empirical_transitions(True), get_policy_actions(api, job), 0.99
    )
    assert policy_values["new"] == pytest.approx(expected["new"], abs=0.2)
    tolerance = 1.5 if algorithm in LEARNERS else 1e-6
    assert get_by_state(api, job)["new"] == pytest.approx(expected["new"], abs=tolerance)


@pytest.mark.parametrize("algorithm", OPTIMIZERS + LEARNERS)
def test_unlogged_actions_and_truncation_do_not_count_as_termination(api, algorithm):
    log = [
        build_episode(("a", "pay", -5), ("b", "wait", -5)),
        build_episode(("a", "flee", -1), ("c", "flee", -1), truncated_at="d"),
        build_episode(("b", "wait", -5), truncated_at="d"),
    ]
    job = api.run(build_log_spec(log, algorithm, gamma=1))
    assert get_policy_actions(api, job) == {"a": "pay", "b": "wait"}
    q = [[-10, None, None], [None, -5, None], [None] * 3, [None] * 3]
    assert_close(get_array(api, job, "q"), q, 0.01)
    assert "3 step(s) are excluded" in get_warnings(job)["unknown_states"]
    assert '"c", "d"' in get_warnings(job)["unknown_states"]


def test_batch_td_bootstraps_truncated_episodes_from_other_episodes(api):
    log = [
        build_episode(("a", "go", 1), truncated_at="b"),
        build_episode(("b", "go", 2)),
        build_episode(("c", "go", 4), truncated_at="d"),
    ]
    job = api.run(build_log_spec(log, "td_prediction"))
    assert get_by_state(api, job) == {"a": 3, "b": 2, "c": None, "d": None}
    assert api.get_grid(job, "counts") == [1, 1, 0, 0]
    assert "unknown_states" in get_warnings(job)


@pytest.mark.parametrize("algorithm", ["td_prediction", "value_iteration", "q_learning"])
def test_log_without_usable_steps_fails_with_nothing_to_learn(api, algorithm):
    spec = build_log_spec([build_episode(("a", "go", 1), truncated_at="b")], algorithm)
    assert get_job_error(api, spec)["code"] == "nothing_to_learn"


def test_a_continuing_task_needs_a_discount(api):
    log = [build_episode(("a", "go", 1), ("a", "go", 1), truncated_at="a")]
    assert get_job_error(api, build_log_spec(log, "td_prediction"))["code"] == "unbounded"
    assert_close(get_array(api, api.run(build_log_spec(log, "td_prediction", gamma=0.9))), [10])


@pytest.mark.parametrize("algorithm", ["td_prediction", "value_iteration"])
def test_undiscounted_state_without_path_to_termination_is_unknown(api, algorithm):
    log = [
        build_episode(("new", "go", 5)),
        build_episode(("new", "go", -1), ("waiting", "go", -1), truncated_at="waiting"),
    ]
    job = api.run(build_log_spec(log, algorithm, gamma=1))
    assert get_by_state(api, job) == {"new": 5, "waiting": None}
    assert '"waiting"' in get_warnings(job)["unknown_states"]


def test_policy_and_warm_start_are_matched_by_label(api):
    march = [
        build_episode(("a", "x", 0), ("b", "x", 1)),
        build_episode(("a", "y", 9)),
        build_episode(("b", "y", 0), ("gone", "w", 0)),
    ]
    april = [
        build_episode(("new", "z", 1), ("b", "y", 7)),
        build_episode(("a", "y", 2)),
        build_episode(("a", "x", 0), ("b", "x", 3)),
    ]
    source_id = api.run(build_log_spec(march, "value_iteration", gamma=1, **MAXIMUM_LIKELIHOOD))[
        "id"
    ]
    scored = api.run(
        build_log_spec(april, "policy_evaluation", gamma=1, **MAXIMUM_LIKELIHOOD)
        | {"policy": {"job": source_id}}
    )
    assert get_by_state(api, scored) == {"new": 4, "b": 3, "a": 2}
    frozen_spec = build_log_spec(april, "q_learning", gamma=1, steps=1000, alpha=1e-12)
    continued = api.run(frozen_spec | {"start_from": source_id})
    assert get_by_state(api, continued, "q")["a"][:2] == pytest.approx([1, 9])
    unrelated = build_log_spec([build_episode(("p", "x", 1))], "policy_evaluation")
    unrelated["policy"] = {"job": source_id}
    assert "different states" in get_validation_error(api, unrelated)[1]


def test_control_needs_actions(api):
    pointer, detail = get_validation_error(
        api, build_log_spec([[{"state": "a", "reward": 1}]], "q_learning")
    )
    assert pointer == "/trajectories"
    assert "action" in detail


def test_table_and_lookahead_policies_on_a_log(api):
    log = [build_episode(("a", "x", 1), ("b", "y", 2)), build_episode(("a", "y", 5))]
    spec = build_log_spec(log, "policy_evaluation", gamma=1, **MAXIMUM_LIKELIHOOD)
    assert api.get_grid(api.run(spec | {"policy": {"table": ["x", "y"]}}), "values") == [3, 2]
    sampled = api.run(build_log_spec(log, "mc_prediction"))
    assert api.get_grid(api.run(spec | {"policy": {"job": sampled["id"]}}), "values") == [5, 2]


@pytest.mark.parametrize("states", [["m", "z", "a", "k"], [5, 9, -1, 7], [5, 9, "a", 7]], ids=str)
@pytest.mark.parametrize("settings", [{}, {"visit": "first"}, {"alpha": 0.5}], ids=str)
def test_adding_logs_with_new_states_equals_one_log(api, states, settings):
    one, two, three, four = states
    logs = [
        [build_episode((one, "x", 1), (two, "x", 2), (one, "x", 3)), build_episode((two, "x", 8))],
        [build_episode((three, "y", 4), (two, "x", 5), truncated_at=one)],
        [build_episode((four, "y", 6), (three, "x", 7), final_state=one)],
    ]
    job = {"id": None}
    for log in logs:
        job = api.run(build_log_spec(log, "mc_prediction", **settings) | {"start_from": job["id"]})
    combined = api.run(
        build_log_spec([episode for log in logs for episode in log], "mc_prediction", **settings)
    )
    for name in combined["result"]["tables"]:
        assert get_by_state(api, job, name) == get_by_state(api, combined, name)
    assert [step["state"] for step in api.get_episode(job, 3)["steps"]] == [four, three]
    assert api.get_grids(api.run(job["spec"])) == api.get_grids(job)
