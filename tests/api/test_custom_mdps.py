"""User-defined MDPs, as transition lists and as matrices."""

from itertools import product

import numpy as np
import pytest

from tests.support import brute_force
from tests.support.problems import (
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_by_state,
    get_exact,
    get_job_error,
    get_policy_actions,
    get_validation_error,
    get_warnings,
)
from tests.support.service import load_example

VALID_ROW = {"state": "a", "action": "go", "next_state": "b"}


def test_the_machine_replacement_example(api):
    spec = load_example("machine-replacement")
    rows = [build_transition(**row) for row in spec["environment"]["transitions"]]
    job = api.run(spec)
    assert get_by_state(api, job) == pytest.approx(
        brute_force.compute_optimal_values(rows, 0.95), abs=1e-6
    )
    assert brute_force.compute_policy_values(
        rows, get_policy_actions(api, job), 0.95
    ) == pytest.approx(get_by_state(api, job))


def test_integers_ascend_and_names_keep_their_order(api):
    job = api.run(
        build_spec(
            build_mdp([build_transition(10, "z", -3, 1), build_transition(2, "007", 10, 1)]),
            gamma=1,
        )
    )
    q = api.get_json(f"/v1/jobs/{job['id']}/tables/q")
    assert [axis["labels"] for axis in q["axes"]] == [[-3, 2, 10], ["z", "007"]]
    assert q["grid"] == [[None, None], [None, 2], [1, None]]


def test_a_terminal_flag_ends_the_episode_in_a_state_with_actions(api):
    job = api.run(
        build_spec(build_mdp([build_transition("a", "go", "a", 3, terminal=True)]), gamma=1)
    )
    assert api.get_grid(job, "values") == [3]


@pytest.mark.parametrize(
    ("start", "value"),
    [({}, 1.5), ({"start": 1}, 1), ({"start": "2"}, 2), ({"start": {"1": 0.25, "2": 0.75}}, 1.75)],
)
def test_start_distribution(api, start, value):
    environment = build_mdp([build_transition(1, 0, 0, 1), build_transition(2, 0, 0, 2)], **start)
    assert get_exact(api.run(build_spec(environment)))["optimal_value"] == value
    sampled = api.run(build_spec(environment, "mc_prediction", episodes=10_000))
    assert np.dot(api.get_grid(sampled, "counts"), [0, 1, 2]) / 10_000 == pytest.approx(
        value, abs=0.02
    )


@pytest.mark.parametrize("by_transition", [False, True])
def test_matrices_equal_the_transition_list(api, by_transition):
    rng = np.random.default_rng(0)
    probabilities, rewards = rng.dirichlet([0.5] * 4, (3, 4)), rng.normal(size=(3, 4, 4))
    rows = [
        build_transition(s, a, t, rewards[a, s, t if by_transition else 0], probabilities[a, s, t])
        for a, s, t in product(range(3), range(4), range(4))
    ]
    matrix = rewards if by_transition else rewards[:, :, 0].T
    matrix_job = api.run(
        build_spec({"id": "MDP", "P": probabilities.tolist(), "R": matrix.tolist()})
    )
    assert_close(
        get_array(api, matrix_job, "q"), get_array(api, api.run(build_spec(build_mdp(rows))), "q")
    )


@pytest.mark.parametrize(
    ("row", "path", "message"),
    [
        (["a", "go", "b"], "", "an object"),
        ({"state": "b", "action": "go"}, "/next_state", "required"),
        (VALID_ROW | {"state": 1.5}, "/state", "a string or an integer"),
        (VALID_ROW | {"state": ""}, "/state", "1 to 200 characters"),
        (VALID_ROW | {"action": True}, "/action", "a string or an integer"),
        (VALID_ROW | {"next_state": [1, 2]}, "/next_state", "Vector and scalar states are mixed"),
        (VALID_ROW | {"prob": 1}, "/prob", "probability"),
        (VALID_ROW | {"probability": 1.5}, "/probability", "from 0 to 1"),
        (VALID_ROW | {"probability": "1"}, "/probability", "a number"),
        (VALID_ROW | {"state": "b", "probability": 0}, "/probability", "sum to 0"),
        (VALID_ROW | {"reward": None}, "/reward", "a number"),
        (VALID_ROW | {"reward": 1e300}, "/reward", "within"),
        (VALID_ROW | {"terminal": "yes"}, "/terminal", "true or false"),
    ],
    ids=str,
)
def test_error_points_at_the_invalid_row(api, row, path, message):
    pointer, detail = get_validation_error(
        api, build_spec({"id": "MDP", "transitions": [VALID_ROW, row]})
    )
    assert pointer == f"/environment/transitions/1{path}"
    assert message in detail


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({}, "/transitions"),
        ({"transitions": []}, "/transitions"),
        ({"transitions": [VALID_ROW], "P": [[[1]]]}, "/transitions"),
        ({"transitions": [VALID_ROW | {"state": 1, "next_state": "1"}]}, "/transitions"),
        ({"transitions": [VALID_ROW], "start": "c"}, "/start"),
        ({"transitions": [VALID_ROW], "start": "b"}, "/start"),
        ({"transitions": [VALID_ROW], "start": {"a": 0.5}}, "/start"),
        ({"transitions": [VALID_ROW], "start": {}}, "/start"),
        ({"transitions": [VALID_ROW], "start": ["a"]}, "/start"),
        ({"P": [[[1]]]}, "/R"),
        ({"P": [[1]], "R": [[0]]}, "/P"),
        ({"P": [[[1, 0], [0.5, 0.4]]], "R": [[0], [0]]}, "/P/0/1"),
        ({"P": [[[1, 0], [1]]], "R": [[0], [0]]}, "/P/0/1"),
        ({"P": [[[1, 0], [2, -1]]], "R": [[0], [0]]}, "/P/0/1/0"),
        ({"P": [[[1, 0], [0, 1]]], "R": [[0, 0]]}, "/R"),
        ({"P": [[[1, 0], [0, 1]]], "R": [[0], ["x"]]}, "/R/1/0"),
    ],
    ids=str,
)
def test_an_error_points_at_its_cause(api, options, path):
    assert (
        get_validation_error(api, build_spec({"id": "MDP"} | options))[0] == f"/environment{path}"
    )


LARGE_MDPS = {
    "transitions": build_mdp(
        [
            build_transition(f"s{s}", a, f"s{(7 * s + a) % 900}", s % 5)
            for s in range(900)
            for a in (0, 1)
        ]
    ),
    "P": {"id": "MDP", "P": [np.eye(90)[::-1].tolist()], "R": [[s] for s in range(90)]},
}


@pytest.mark.parametrize("input_key", LARGE_MDPS)
@pytest.mark.parametrize("settings", [{"algorithm": "sarsa", "steps": 20_000}, {}])
def test_a_large_problem_is_echoed_by_reference(api, input_key, settings):
    job = api.run(build_spec(LARGE_MDPS[input_key], **settings))
    assert list(job["spec"]["environment"][input_key]) == ["dataset"]
    assert api.get_grids(api.run(job["spec"])) == api.get_grids(job)


def test_action_sequences_use_action_labels(api):
    environment = build_mdp(
        [
            build_transition("a", 10, "b", 1),
            build_transition("a", 0, "b", 5),
            build_transition("b", 1, "c", 2),
        ],
        start="a",
    )
    spec = build_spec(environment, "mc_prediction", gamma=1)
    assert api.get_grid(api.run(spec | {"trajectories": [[10, 1.0]]}), "values") == [3, 2, None]
    assert get_job_error(api, spec | {"trajectories": [[10, 10]]})["code"] == "illegal_action"


@pytest.mark.parametrize("variant", ["New ", "new."])
def test_similar_labels_produce_a_warning(api, variant):
    job = api.run(build_spec(build_mdp([build_transition("new", "go", variant, 1)])))
    assert f'"new" and "{variant}"' in get_warnings(job)["similar_names"]


@pytest.mark.parametrize("variant", ["Café", "café ", "cafe\u0301"])
def test_probability_error_names_a_second_spelling(api, variant):
    rows = [build_transition(name, "go", "home", probability=0.5) for name in ("café", variant)]
    assert (
        f'If "{variant}" is the same as "café"'
        in get_validation_error(api, build_spec(build_mdp(rows)))[1]
    )
