"""The formats and spellings of logs with an episode column, and their error messages."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path
from random import Random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.core.errors import InputError
from service.datasets.logs.json_episodes import COLUMN_BY_ARRAY_KEY, EPISODE_KEYS, STEP_KEYS
from service.datasets.serializers import EPISODE_LOG
from tests.support.log_files import (
    EXPORTS,
    build_json_lines,
    build_parquet,
    build_xlsx,
    compute_id,
    get_error_message,
    join_lines,
    parse_file,
    read_log,
)

CLEAN = """\
episode,state,action,reward,next_state,truncated
1,new,reply,-1.5,open,false
1,open,call,20,solved,false
2,new,call,-4,angry,false
2,angry,reply,-0.25,open,true
"""
INLINE = [
    {
        "steps": [
            {"state": "new", "action": "reply", "reward": -1.5},
            {"state": "open", "action": "call", "reward": 20},
        ],
        "final_state": "solved",
    },
    {
        "steps": [
            {"state": "new", "action": "call", "reward": -4},
            {"state": "angry", "action": "reply", "reward": -0.25},
        ],
        "final_state": "open",
        "truncated": True,
    },
]
HEADER, *ROWS = CLEAN.splitlines()
TYPED_ROWS = pl.read_csv(CLEAN.encode()).rows()
STEP = {"state": "a", "reward": 1}
ROW = {"episode": 1, **STEP}


def read_bundle(content):
    return EPISODE_LOG.serialize(read_log(content))


def test_clean_csv_is_encoded():
    log = read_bundle(CLEAN)
    assert log.metadata == {
        "kind": "log",
        "states": ["new", "open", "solved", "angry"],
        "actions": ["reply", "call"],
    }
    assert {name: (array.dtype.name, array.tolist()) for name, array in log.arrays.items()} == {
        "lengths": ("int64", [2, 2]),
        "truncated": ("bool", [False, True]),
        "final_states": ("int32", [2, 1]),
        "final_actions": ("int32", [-1, -1]),
        "states": ("int32", [0, 1, 0, 3]),
        "actions": ("int32", [0, 1, 1, 0]),
        "rewards": ("float64", [-1.5, 20, -4, -0.25]),
    }


def test_actions_are_optional():
    log = read_bundle("episode,state,reward\nx,10,1\nx,-2,-0\ny,3,5\n")
    assert log.metadata == {"kind": "log", "states": [-2, 3, 10], "actions": []}
    assert log.arrays["states"].tolist() == [2, 0, 1]
    assert log.arrays["actions"].tolist() == [-1, -1, -1]
    assert log.arrays["final_states"].tolist() == [-1, -1]
    inline = [[{"state": 10, "reward": 1}, {"state": -2, "reward": 0}], [{"state": 3, "reward": 5}]]
    assert compute_id(inline) == log.digest


def test_example_file_is_read():
    data = (Path(__file__).parents[2] / "examples" / "support-tickets.csv").read_bytes()
    log = read_bundle(data)
    assert (len(log.arrays["lengths"]), len(log.arrays["states"])) == (48, 97)
    assert log.arrays["truncated"].sum() == 2


EQUIVALENT_FILES = {
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": '[Draft] Reward by state, "May\n\n' + CLEAN,
    "column names": join_lines("Episode ID,STATE,Action,Reward,Next State,is_truncated", *ROWS),
    "Gym's column name": CLEAN.replace("truncated", "TimeLimit.truncated"),
    "line breaks in column names": join_lines(
        '"Agent\nnote",' + HEADER.replace("next_state", '"Next\nstate"'), *(f"x,{r}" for r in ROWS)
    ),
    "a long note": join_lines(f"{HEADER},note", *(f"{row},{'x' * 200_000}" for row in ROWS)),
    "rows of other blanks": join_lines(HEADER, "\t", *ROWS, "\xa0,"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": join_lines(*('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS])),
    "column order": join_lines(*(",".join(row.split(",")[::-1]) for row in [HEADER, *ROWS])),
    "extra columns": join_lines(f",{HEADER},note,note", *(f'0,{row},"a,\nb",' for row in ROWS)),
    "empty rows": join_lines(HEADER, "", ROWS[0], ",,,,,", " , ", *ROWS[1:], ""),
    "interleaved": join_lines(HEADER, ROWS[2], ROWS[0], ROWS[3], ROWS[1]),
    "sorted backwards": join_lines(f"{HEADER},step", *(f"{ROWS[i]},{i % 2}" for i in (3, 2, 1, 0))),
    "yes and short rows": CLEAN.replace(",false", "").replace("true", "Yes"),
    "ones and zeros": CLEAN.replace("false", "0").replace("true", "1"),
    "truncated throughout": CLEAN.replace("angry,false", "angry,TRUE"),
    "only the last next state": CLEAN.replace("open,false", ",").replace("angry,false", ","),
    "space before a quote": CLEAN.replace(",call", ', "call"'),
    "unpaired quote in a note": join_lines(f"{HEADER},note", *(f'{row},5" disk' for row in ROWS)),
    "Parquet": build_parquet(pl.read_csv(CLEAN.encode())),
    "Parquet with categories and float32": build_parquet(
        pl.read_csv(CLEAN.encode()).cast(
            {"state": pl.Categorical, "reward": pl.Float32, "episode": pl.UInt8}
        )
    ),
    "xlsx": build_xlsx([HEADER.split(","), *TYPED_ROWS]),
    "xlsx with notes, a title and empty rows": build_xlsx(
        [["Notes"]],
        {2: ["Log"], 4: HEADER.split(",")} | dict(zip((5, 7, 8, 9), TYPED_ROWS, strict=True)),
    ),
    "whole episodes": build_json_lines(*INLINE),
    "steps": "\ufeff\r\n"
    + build_json_lines(
        {"episode": 1, **INLINE[0]["steps"][0], "note": [1]},
        {"episode": 2, **INLINE[1]["steps"][0], "next_state": "angry"},
        {"episode": 1, **INLINE[0]["steps"][1], "next_state": "solved"},
        {"episode": 2, **INLINE[1]["steps"][1], "next_state": "open", "truncated": True},
    ),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_have_one_id(text):
    assert compute_id(text) == compute_id(CLEAN) == compute_id(INLINE)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["7", "007"], ["7", "007"]),
        (["NA", "null", "nan"], ["NA", "null", "nan"]),
        (["2", "-0", "+1"], ["2", "-0", "+1"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["9007199254740993", "1"], ["9007199254740993", "1"]),
        (["10", " 9", "9 "], [9, 10]),
    ],
)
def test_only_canonical_integers_become_integers(cells, labels):
    log = read_bundle(join_lines("episode,state,reward", *(f"1,{cell},0" for cell in cells)))
    assert log.metadata["states"] == labels


def test_string_final_state_makes_all_states_strings():
    log = read_bundle("episode,state,reward,next_state\n1,2,0,1\n1,1,0,goal\n")
    assert log.metadata["states"] == ["2", "1", "goal"]


@pytest.mark.parametrize(
    ("delimiter", "cells", "rewards"),
    [
        (",", ["1.234", "1e3", ".5"], [1.234, 1000, 0.5]),
        (",", ['"1,234"', "0.5"], [1234, 0.5]),
        (",", ['"1,5"', "2"], [1.5, 2]),
        (";", ["1,234"], [1.234]),
        (";", ["1.234", "1.234,5"], [1234, 1234.5]),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
        ("\t", ["−2,5", "1 000"], [-2.5, 1000]),
    ],
)
def test_decimal_separator_is_detected(delimiter, cells, rewards):
    rows = [["episode", "state", "reward"], *(["1", "a", cell] for cell in cells)]
    assert read_bundle(join_lines(*map(delimiter.join, rows))).arrays["rewards"].tolist() == rewards


@pytest.mark.parametrize(
    ("columns", "flags", "truncated"),
    [
        ("terminated", ["true", "false"], [False, True]),
        ("terminals", ["1", "0"], [False, True]),
        ("dones", ["1", "0"], [False, True]),
        ("done", ["1", ""], [False, True]),
        ("done", ["", ""], [False, False]),
        ("terminated,truncated", ["1,1", "0,1", "0,0", "1,0"], [False, True, True, False]),
        ("done,truncated", ["1,1", "1,0"], [True, False]),
    ],
)
def test_episode_without_termination_is_truncated(columns, flags, truncated):
    rows = (f"{episode},a,0,{cells}" for episode, cells in enumerate(flags))
    log = read_bundle(join_lines(f"episode,state,reward,{columns}", *rows))
    assert log.arrays["truncated"].tolist() == truncated


@pytest.mark.parametrize(
    ("text", "prefix", "fix"),
    [
        ("", "The file is empty", "CSV, JSON Lines"),
        (join_lines(HEADER, ",,"), "The file has a header but no rows", "at least one"),
        (HEADER, "The file has a header but no rows", "at least one"),
        (join_lines(HEADER), "The file has a header but no rows", "at least one"),
        (CLEAN.replace("\n", ""), "Line 1: The file has only one line", "--data-binary"),
        (join_lines(*ROWS), 'Line 1: "1,new,reply', "column names"),
        ("Log\nepisode,state,gain\n1,a,1", 'Line 2: Missing column "reward"', '"gain"'),
        ("episode,state,reward,State\n1,a,1,b", 'Line 1: Duplicate column "state"', "Keep"),
        (CLEAN.replace("truncated", "trunctated"), 'Line 1: Did you mean "truncated"', "name it"),
        (CLEAN.replace("next_", "new "), 'Line 1: Did you mean "next_state"', "name it"),
        (CLEAN.replace("truncated", "Cut off"), 'Line 1: Did you mean "truncated"', "name it"),
        (json.dumps([ROW, ROW]), "Line 1: Expected JSON Lines", "each line"),
        (json.dumps([ROW, ROW], indent=1), "Line 1: Invalid JSON", "a single JSON array"),
        (CLEAN.replace("-1.5", "-1,5"), "Line 2: ", "7 cells"),
        (CLEAN.replace("1,open", '1,"open'), "Line 3: Invalid CSV", "Close"),
        (CLEAN.replace("20", "NaN"), "Line 3, reward", 'got "NaN"'),
        (CLEAN.replace("20", "2_0"), "Line 3, reward", 'got "2_0"'),
        (CLEAN.replace("20", "2-0"), "Line 3, reward", 'got "2-0"'),
        (CLEAN.replace("20", "1e101"), "Line 3, reward: 1e+101", "between"),
        (CLEAN.replace("20", '"2,5"'), 'Line 3, reward: "2,5"', "one decimal separator"),
        (CLEAN.replace("20", ""), "Line 3, reward: The reward is missing", "Use 0"),
        (
            "episode;state;reward\n1;a;2\n1;a;1.234",
            "Line 3, reward",
            "1.2340 for the first or 1234",
        ),
        ("episode\tstate\treward\n1\ta\t1,234", "Line 2, reward", "1,2340 for the first or 1234"),
        (CLEAN.replace("1,open", ",open"), "Line 3, episode", "every row"),
        (CLEAN.replace("1,open", "1,"), "Line 3, state", "missing"),
        (CLEAN.replace("2,new,call", "2,new,"), "Line 4, action", "every step, or on none"),
        (CLEAN.replace("solved", "x" * 201), "Line 3, next_state", "200 characters"),
        (CLEAN.replace("2,angry", "2,calm"), "Line 4, next_state", 'next row has state "calm"'),
        (CLEAN.replace("open,false", "open,true"), "Line 2, truncated", "last row"),
        (CLEAN.replace("true", "maybe"), "Line 5, truncated", 'got "maybe"'),
        ("episode,state,reward,Done\n1,a,0,1\n1,a,0,1", "Line 2, Done", "a unique id"),
        ("episode,state,reward,t\n1,a,0,0\n1,a,0,1\n1,a,0,0", "Line 4, t: Step 0 follows", "once"),
        ("episode,state,reward,step\n1,a,0,0\n1,a,0,2", "Line 3, step: Step 2 follows", "once"),
        ("episode,state,reward,step\n1,a,0,triage", "Line 2, step", "rename"),
        (
            build_json_lines(ROW | {"terminal": False}, ROW | {"terminated": True}),
            'Line 2: Expected key "terminal"',
            "previous lines",
        ),
        ("episode,state,reward\n1.23457E+15,a,0", "Line 2, episode", "as text"),
        ("episode,state,reward\n1,caf\xe9,0\n1,cafe\u0301,0", '"cafe\u0301" occurs', "one form"),
        ('Log\n\nepisode,state,reward,n\n1,a,0,"x\ny"\n,,\n1,a,?,', "Line 7, reward", 'got "?"'),
        (build_json_lines(ROW) + "\n{oops}\n", "Line 3: Invalid JSON", "each line"),
        (json.dumps(ROW) * 2, "Line 1: Invalid JSON", "--data-binary"),
        (build_json_lines(STEP), 'Missing column "episode"', "Add"),
        (build_json_lines(ROW, [STEP]), "Line 2: Expected a step", "got a list"),
        (build_json_lines([STEP], ROW | {"x": 1}), "Line 2, /episode", "Unexpected key"),
        (build_json_lines(ROW, ROW | {"reward": True}), "Line 2, reward", "a number; got true"),
        (
            build_json_lines(ROW | {"done": False}, ROW | {"Done": True}),
            'Line 2: Duplicate column "done"',
            "Keep",
        ),
        (
            build_json_lines([STEP], {"steps": [STEP, {"state": "a"}]}),
            "Line 2, /steps/1/reward",
            "0",
        ),
        (build_json_lines(*[ROW] * 700, ROW | {"action": "go"}), "Line 1, action", "every step"),
        (build_json_lines(*[ROW] * 700, ROW | {"state": 1.5}), "Line 701, state", "got 1.5"),
    ],
    ids=lambda text: text[:30],
)
def test_file_error_names_line_and_fix(text, prefix, fix):
    message = get_error_message(text)
    assert message.startswith(prefix)
    assert fix in message


def test_invalid_utf8_is_rejected():
    with pytest.raises(InputError, match="Line 2: Byte 0xE9 is not valid UTF-8"):
        read_log("episode,state,reward\n1,café,0\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("episodes", "path", "fragment"),
    [
        ([], (), "no steps"),
        ([[STEP], []], (1,), "at least one step"),
        ([[STEP], "ab"], (1,), 'got "ab"'),
        ([STEP], (0,), "an episode; got a step"),
        ([{"truncated": True}], (0, "steps"), "at least one step"),
        ([{"steps": [STEP], "truncate": True}], (0, "truncate"), 'Did you mean "truncated"?'),
        ([{"steps": [STEP], "truncated": 1}], (0, "truncated"), "true or false"),
        ([{"steps": [STEP], "final_state": [[1]]}], (0, "final_state"), "got a list"),
        ([[STEP], [STEP, 2]], (1, 1), "Expected a step"),
        ([[{"state": "a", "rewad": 1}]], (0, 0, "rewad"), 'Did you mean "reward"?'),
        ([[STEP | {"next_state": "b"}]], (0, 0, "next_state"), "final_state"),
        ([[STEP] * 300, {"steps": [STEP, {"reward": 1}]}], (1, "steps", 1, "state"), "missing"),
        ([[STEP, STEP | {"reward": True}]], (0, 1, "reward"), "got true"),
        ([[STEP | {"reward": "1"}]], (0, 0, "reward"), 'got "1"'),
        ([[STEP | {"reward": 1e101}]], (0, 0, "reward"), "out of range"),
        ([[STEP | {"state": 1}, STEP | {"state": True}]], (0, 1, "state"), "got true"),
        ([[STEP | {"state": ""}]], (0, 0, "state"), "1 to 200"),
        ([[STEP | {"state": 1}, STEP | {"state": "1"}]], (), 'Both 1 and "1"'),
        ([[STEP | {"action": 0}], [STEP]], (1, 0, "action"), "every step"),
    ],
)
def test_inline_error_has_path(episodes, path, fragment):
    with pytest.raises(InputError) as caught:
        read_log(episodes)
    [field_error] = caught.value.field_errors
    assert field_error.path == path
    assert fragment in field_error.detail


@pytest.mark.parametrize("name", ["tabs", "steps", "whole episodes", "Parquet", "xlsx"])
def test_step_limit_is_enforced(name):
    text = EQUIVALENT_FILES[name]
    assert len(read_log(text, limits={"max_trajectory_steps": 4}).episodes.states) == 4
    with pytest.raises(InputError, match=r"limit of 3 \(VALUEGRID_MAX_TRAJECTORY_STEPS\)"):
        read_log(text, limits={"max_trajectory_steps": 3})


def test_reading_stops_at_step_limit():
    with pytest.raises(InputError, match="limit of 10 "):
        read_log(
            build_json_lines(*[ROW] * 1000) + "{never parsed", limits={"max_trajectory_steps": 10}
        )


@st.composite
def draw_logs(draw):
    labels = draw(
        st.sampled_from([st.integers(-3, 12), st.sampled_from(["NA", "007", "é", "b c"])])
    )
    step = st.fixed_dictionaries(
        {"state": labels, "action": labels, "reward": st.floats(-1e100, 1e100)}
    )
    episode = st.fixed_dictionaries(
        {
            "steps": st.lists(step, min_size=1, max_size=4),
            "final_state": st.none() | labels,
            "truncated": st.booleans(),
        }
    )
    return draw(st.lists(episode, min_size=1, max_size=4))


@settings(max_examples=15)
@given(draw_logs(), st.randoms(use_true_random=False))
def test_any_log_has_one_id_in_every_format_and_row_order(episodes, random):
    rows = []
    for number, episode in enumerate(episodes):
        for index, step in enumerate(episode["steps"]):
            rows.append(
                {"episode": number, "step": index, **step, "next_state": None, "truncated": False}
            )
        rows[-1] |= {"next_state": episode["final_state"], "truncated": episode["truncated"]}
    random.shuffle(rows)
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    files = [table.getvalue(), build_json_lines(*rows), build_json_lines(*episodes)]
    assert {compute_id(file) for file in files} == {compute_id(episodes)}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))]
)
def test_corrupted_file_is_read_or_rejected_without_crashing(seed):
    generator = Random(seed)
    files = [*EQUIVALENT_FILES.values(), *EXPORTS.values()]
    files = [
        file.encode() if isinstance(file, str) else file for file in files if len(file) < 10_000
    ]
    outcomes = set()
    for data in files:
        start = generator.randrange(len(data))
        insertion = bytes(
            generator.choices(b',;"\n\r\0 .-e19[]{}:\\\xe9', k=generator.randrange(4))
        )
        deleted_count = generator.choice([len(insertion), generator.randrange(12)])
        try:
            parse_file(data[:start] + insertion + data[start + deleted_count :])
            outcomes.add("read")
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}


JSON_KEYS = st.sampled_from(
    [
        *STEP_KEYS,
        *EPISODE_KEYS,
        *COLUMN_BY_ARRAY_KEY,
        "episode",
        "next_state",
        "timestamp",
        "step",
        "done",
    ]
)
JSON_SCALARS = st.sampled_from([None, True, 0, 1, 1.0, 0.5, 2**63, 1e300, "", "a", "2026-01-01"])
JSON_VALUES = st.recursive(
    JSON_SCALARS,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(JSON_KEYS, values, max_size=2),
    max_leaves=3,
)
JSON_TEMPLATES = [
    ROW,
    STEP | {"next_state": "b"},
    {"steps": [STEP]},
    {"observations": [1], "rewards": [1]},
]


@settings(max_examples=40)
@given(
    st.sampled_from(JSON_TEMPLATES),
    st.lists(st.dictionaries(JSON_KEYS, JSON_VALUES, max_size=2), min_size=1, max_size=2),
)
def test_arbitrary_json_is_read_or_rejected_without_crashing(template, overrides):
    records = [template | override for override in overrides]
    for content in (build_json_lines(*records), records, [records]):
        with suppress(InputError):
            episodes = read_log(content).episodes
            assert episodes.lengths.sum() == len(episodes.rewards) == len(episodes.states)
