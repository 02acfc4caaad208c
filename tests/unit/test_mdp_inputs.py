"""Parsing user-defined MDPs: vector states, costs, matrices and JSON bodies."""

import numpy as np
import orjson
import pytest

from service.core.errors import InputError
from service.core.labels import order_labels
from service.core.limits import Limits
from service.core.space import Space
from service.datasets.context import ParseContext
from service.datasets.integer_labels import encode_integer_transitions
from service.datasets.json_body import parse_json
from service.datasets.policy_table import parse_policy_table
from service.datasets.tables import read_table
from service.envs.custom_mdp import MdpConfig

VECTOR_ROW = {"state": [3, "rain"], "action": "go", "next_state": [1, "sun"]}
SECOND_VECTOR_ROW = {"state": [1, "rain"], "action": "go", "next_state": [3, "rain"]}
SCALAR_ROW = {"state": "a", "action": "go", "next_state": "b"}
STATE_FIRST_P = [[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0], [1, 0, 0]], [[0.2, 0, 0.8], [0, 1, 0]]]


def parse_mdp(**options):
    return MdpConfig.parse(options, ParseContext(Limits(), lambda _: None))


def list_outcomes(**options):
    return sorted(zip(*(column.tolist() for column in parse_mdp(**options).outcomes), strict=True))


def test_vector_states_are_sorted_by_component():
    space = parse_mdp(transitions=[VECTOR_ROW, SECOND_VECTOR_ROW], state_axes=["x", "sky"]).space
    assert space.state_labels == [(1, "rain"), (1, "sun"), (3, "rain")]
    assert [(axis.name, axis.labels) for axis in space.state_grid.axes] == [
        ("x", [1, 3]),
        ("sky", ["rain", "sun"]),
    ]
    assert parse_mdp(transitions=[VECTOR_ROW]).space.state_axes == ["state_0", "state_1"]


def test_mostly_empty_grid_remains_flat():
    space = Space.from_labels([(index,) * 16 for index in range(100)], ["go"])
    assert space.state_grid is None
    assert space.table_shape == (100,)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ([3, "rain"], [0, 0, 1]),
        ("3,rain", [0, 0, 1]),
        ({"1,rain": 0.25, "3,rain": 0.75}, [0.25, 0, 0.75]),
    ],
)
def test_vector_start(start, expected):
    config = parse_mdp(transitions=[VECTOR_ROW, SECOND_VECTOR_ROW], start=start)
    assert config.build().model.start.tolist() == expected


def test_commas_in_components_do_not_select_the_wrong_start():
    states = [["a,b", "c"], ["a", "b,c"]]
    rows = [{"state": state, "action": 0, "next_state": state} for state in states]
    assert parse_mdp(transitions=rows, start=states[0]).build().model.start.tolist() == [1, 0]
    with pytest.raises(InputError, match="Did you mean"):
        parse_mdp(transitions=rows, start="a,b,c")


def test_policy_table_has_the_shape_of_the_state_grid():
    space = Space.from_labels(order_labels([(0, 1), (1, 0), (1, 1)]), ["left", "right"])
    policy = parse_policy_table([[None, "right"], ["left", None]], space)
    assert policy.tolist() == [[0, 1], [1, 0], [0, 0]]
    with pytest.raises(InputError) as error:
        parse_policy_table([[None, [0, 1]], [[1, 0], [2, 0]]], space)
    assert error.value.field_errors[0].pointer == "/1/1/0"


@pytest.mark.parametrize("reward_shape", [(3,), (3, 2), (3, 2, 3)])
def test_both_axis_orders_give_the_listed_outcomes(reward_shape):
    probabilities = np.array(STATE_FIRST_P)
    rewards = np.random.default_rng(0).normal(size=reward_shape)
    expected = [
        (s, a, probabilities[s, a, n], n, rewards[(s, a, n)[: rewards.ndim]], False)
        for s, a, n in np.argwhere(probabilities).tolist()
    ]
    assert list_outcomes(P=STATE_FIRST_P, R=rewards.tolist()) == sorted(expected)
    assert list_outcomes(P=STATE_FIRST_P, C=(-rewards).tolist()) == sorted(expected)
    swapped_rewards = rewards.swapaxes(0, 1) if rewards.ndim == 3 else rewards
    assert list_outcomes(
        P=probabilities.swapaxes(0, 1).tolist(), R=swapped_rewards.tolist()
    ) == sorted(expected)


@pytest.mark.parametrize(
    ("options", "next_states"),
    [({}, [0, 1, 0, 1]), ({"order": "state_first"}, [0, 0, 1, 1])],
)
def test_order_decides_an_ambiguous_shape(options, next_states):
    outcomes = list_outcomes(P=[[[1, 0], [1, 0]], [[0, 1], [0, 1]]], R=[1, 1], **options)
    assert [outcome[3] for outcome in outcomes] == next_states


def test_null_reward_is_an_illegal_action_whose_probabilities_are_ignored():
    probabilities = [[[0, 1, 0], [0, 0, 0]], [[0, 1, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 0]]]
    model = parse_mdp(P=probabilities, R=[[1, None], [0, None], [None, None]]).build().model
    assert model.action_mask.tolist() == [[True, False], [True, False], [False, False]]
    # State 1 is absorbing under its only legal action.
    assert model.terminated.tolist() == [True, True]
    assert model.remove_absorbing_termination().terminated.tolist() == [False, False]


@pytest.mark.parametrize(
    ("options", "pointer", "message"),
    [
        ({"transitions": [VECTOR_ROW | {"state": [1.0, "a"]}]}, "/transitions/0/state", "got 1.0"),
        (
            {"transitions": [VECTOR_ROW | {"state": [[1], 2]}]},
            "/transitions/0/state",
            "Component 0",
        ),
        ({"transitions": [VECTOR_ROW | {"state": [1, ""]}]}, "/transitions/0/state", "Component 1"),
        ({"transitions": [VECTOR_ROW | {"state": []}]}, "/transitions/0/state", "1 to 16"),
        ({"transitions": [VECTOR_ROW | {"state": [1]}]}, "/transitions", "numbers of components"),
        ({"transitions": [VECTOR_ROW | {"state": ["1", "a"]}]}, "/transitions", 'Both 1 and "1"'),
        ({"transitions": [VECTOR_ROW, SCALAR_ROW]}, "/transitions/1/state", "mixed"),
        ({"transitions": [VECTOR_ROW | {"action": [1]}]}, "/transitions/0/action", "a list"),
        ({"transitions": [VECTOR_ROW], "start": [3, "snow"]}, "/start", 'state [3,"snow"]'),
        ({"transitions": [VECTOR_ROW], "state_axes": ["x"]}, "/state_axes", "Expected 2"),
        ({"transitions": [VECTOR_ROW], "state_axes": ["x", "x"]}, "/state_axes/1", "twice"),
        ({"transitions": [SCALAR_ROW], "state_axes": ["x"]}, "/state_axes", '["a"]'),
        ({"transitions": [SCALAR_ROW], "order": "state_first"}, "/order", "only to P"),
        (
            {"transitions": [SCALAR_ROW | {"reward": 1}, SCALAR_ROW | {"cost": 1}]},
            "/transitions/1/cost",
            "both",
        ),
        ({"P": [[[1]]], "R": [0], "C": [0]}, "/C", "not both"),
        ({"P": STATE_FIRST_P, "R": [0, 0, 0], "order": "action_first"}, "/order", '"state_first"'),
        ({"P": STATE_FIRST_P, "C": [0, 0]}, "/C", "C has shape (2,)"),
        ({"P": [[[1]]], "R": [[None]]}, "/R", "no action is legal"),
        ({"P": [[[1]]], "R": [["-inf"]]}, "/R/0/0", "null"),
        ({"P": [[[1]]], "R": [[[None]]]}, "/R/0/0/0", "null in R[state][action]"),
        ({"P": [[[1], [0]]], "R": [0]}, "/P/0/1", "state 0 and action 1 sum to 0"),
    ],
)
def test_error_names_its_cause(options, pointer, message):
    with pytest.raises(InputError) as error:
        parse_mdp(**options)
    assert error.value.field_errors[0].pointer == pointer
    assert message in str(error.value)


@pytest.mark.parametrize("token", ["-Infinity", "Infinity", "NaN", "-inf"])
def test_non_finite_number_error_names_null(token):
    with pytest.raises(InputError, match=r"line 1.*null in R"):
        parse_json(f'{{"é": 1, "R": [[0, {token}]]}}'.encode(), Limits())


@pytest.mark.parametrize("row_index", [0, 12_345, 29_999])
def test_duplicate_key_is_rejected_in_any_chunk(row_index):
    rows = [SCALAR_ROW] * 30_000
    rows[row_index] = SCALAR_ROW | {"duplicate": "c"}
    body = orjson.dumps({"environment": {"transitions": rows}}).replace(b"duplicate", b"state")
    with pytest.raises(InputError, match='"state" occurs twice'):
        parse_json(body, Limits())


def test_escaped_colon_is_not_a_duplicate_key():
    assert parse_json(b'{"a\\u003a": {"a:": 1}}', Limits()) == {"a:": {"a:": 1}}


@pytest.mark.parametrize("state_columns", [["state"], ["state_1", "state_2", "state_3"]])
def test_integer_encoding_equals_the_general_one(state_columns):
    names = [*state_columns, *(f"next_{name}" for name in state_columns), "action", "probability"]
    rows = np.random.default_rng(0).choice([-7, 0, 1, 5, 10**12], (40, len(names))).tolist()
    content = "\n".join(",".join(map(str, row)) for row in [names, *rows])
    table = read_table(content.encode(), Limits())
    np.testing.assert_equal(encode_integer_transitions(table), table.encode_transitions())


def test_unsorted_outcomes_keep_their_order_within_a_pair():
    states = np.random.default_rng(0).integers(5, size=200)
    rows = [
        {"state": state, "action": 0, "next_state": 0, "reward": index, "probability": 1 / count}
        for index, (state, count) in enumerate(
            zip(states.tolist(), np.bincount(states)[states].tolist(), strict=True)
        )
    ]
    model = parse_mdp(transitions=rows).build().model
    assert model.reward.tolist() == np.argsort(states, kind="stable").tolist()
