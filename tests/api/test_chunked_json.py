"""A transition list decoded in chunks gives the same result as one decoded in a single call."""

import json

import pytest

from tests.support.problems import build_spec, get_by_state, get_validation_error

ROW_COUNT = 40_000


def build_corridor(name="s{}"):
    """Each step has reward 1, so a state's value is its distance from the end."""
    return [
        {"state": name.format(n), "action": "on", "next_state": name.format(n + 1), "reward": 1}
        for n in range(ROW_COUNT)
    ]


def build_corridor_spec(rows, **options):
    return build_spec({"id": "MDP", "transitions": rows} | options, "policy_evaluation", gamma=1)


@pytest.mark.parametrize(
    "dump_options", [{}, {"indent": 2}, {"separators": (" ,", " : ")}], ids=str
)
@pytest.mark.parametrize("name", ["s{}", '"transitions": [{}}}, ]\\'])
def test_whitespace_and_labels_do_not_affect_parsing(api, name, dump_options):
    spec = build_corridor_spec(build_corridor(name), start={name.format(0): 1})
    job = api.wait_for_completion(
        api.post("/v1/jobs", content=json.dumps(spec, **dump_options)).json()
    )
    expected = {name.format(n): ROW_COUNT - n for n in range(ROW_COUNT)}
    assert get_by_state(api, job) == pytest.approx(expected | {name.format(ROW_COUNT): None})


@pytest.mark.parametrize("row", [0, 31_234, ROW_COUNT - 1])
@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"next_state": ""},
        {"next_state": None},
        {"action": 1.5},
        {"reward": "1"},
        {"probability": 0.5},
        {"terminal": 1},
        {"colour": {"of": "money"}},
    ],
    ids=str,
)
def test_error_points_at_the_invalid_row(api, row, invalid_fields):
    rows = build_corridor()
    rows[row] |= invalid_fields
    assert (
        get_validation_error(api, build_corridor_spec(rows))[0]
        == f"/environment/transitions/{row}/{next(iter(invalid_fields))}"
    )


@pytest.mark.parametrize("token", ['"s31234"', '"gamma"'])
def test_syntax_error_line_is_relative_to_the_whole_body(api, token):
    text = json.dumps(build_corridor_spec(build_corridor()), indent=1)
    line = text[: text.index(token)].count("\n") + 1
    response = api.post("/v1/jobs", content=text.replace(token, token.strip('"')))
    assert response.status_code == 400
    assert f"line {line}," in response.json()["detail"]


def test_an_idempotency_key_covers_every_row(api):
    rows, key = build_corridor(), {"Idempotency-Key": "a long corridor"}
    first = api.post("/v1/jobs", json=build_corridor_spec(rows), headers=key).json()
    repeated = api.post(
        "/v1/jobs", content=json.dumps(build_corridor_spec(rows), indent=1), headers=key
    ).json()
    assert repeated["id"] == first["id"]
    rows[5]["reward"] = 2
    assert api.post("/v1/jobs", json=build_corridor_spec(rows), headers=key).status_code == 422


@pytest.mark.parametrize("varied", [False, True])
def test_sweep_accepts_chunked_transitions(api, varied):
    spec = build_corridor_spec(build_corridor())
    vary = {"environment": [spec.pop("environment")]} if varied else {}
    sweep = api.run({"base": spec, "vary": vary, "seeds": 1}, "sweeps")
    assert get_by_state(api, {"id": sweep["variants"][0]["jobs"][0]})["s0"] == pytest.approx(
        ROW_COUNT
    )
