"""Column mapping, episode boundaries, timestamps, vector states and the size limits of files."""

import datetime

import polars as pl
import pytest

from service.core.errors import InputError
from tests.support.log_files import (
    EXPORTED_LOG,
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


def build_csv(text):
    return join_lines(*text.split(" / "))


def list_warning_codes(content, **options):
    return [warning.code for warning in parse_file(content, **options).warnings]


@pytest.mark.parametrize("content", EXPORTS.values(), ids=EXPORTS)
def test_default_exports_equal_inline_log(content):
    assert compute_id(content) == compute_id(EXPORTED_LOG)


def test_mapping_selects_columns_and_reports_the_rest():
    content = build_csv("Report / customer_id,tier,Tenure,margin,reward / 7,gold,2,1.5,9")
    upload = parse_file(content, episode="customer_id", state="tier,tenure", reward="margin")
    assert upload.columns == {
        "episode": ["customer_id"],
        "state": ["tier", "Tenure"],
        "reward": ["margin"],
    }
    assert upload.ignored_columns == ["reward"]
    log = upload.dataset
    assert (log.state_labels, log.state_axes) == ([("gold", 2)], ["tier", "Tenure"])
    assert log.episodes.rewards.tolist() == [1.5]


@pytest.mark.parametrize(
    ("mapping", "fragment"),
    [
        ({"reward": "margn"}, 'Did you mean "margin"?'),
        ({"reward": "margin,state"}, "takes one column"),
        ({"reward": "margin", "cost": "margin"}, "Map only one"),
        ({"reward": "margin", "state": "state,margin", "next_state": "episode"}, "same components"),
    ],
)
def test_invalid_mapping_is_rejected(mapping, fragment):
    assert fragment in get_error_message(build_csv("episode,state,margin / 1,a,2"), **mapping)


def test_ignored_column_is_not_interpreted():
    content = build_csv("episode,state,reward,step,new_state / 1,a,2,triage,x")
    assert parse_file(content, ignore=("step", "new_state")).ignored_columns == [
        "step",
        "new_state",
    ]


def test_short_names_count_only_beside_s():
    upload = parse_file(build_csv("episode,state,reward,a,sp,state_name / 1,x,2,3,4,y"))
    assert upload.ignored_columns == ["a", "sp", "state_name"]


@pytest.mark.parametrize(
    "content",
    [
        build_csv("episode,State_1,State_2,Action,Reward / 1,2,rain,1,1 / 1,1,sun,1,2"),
        build_csv("episode,state_2,state,action,reward / 1,rain,2,1,1 / 1,sun,1,1,2"),
        build_csv("episode,obs_a,obs_b,action,reward / 1,2.0,rain,1,1 / 1,1.0,sun,1,2"),
        build_json_lines({"observations": [[2, "rain"], [1, "sun"]], "rewards": [1, 2]}),
        build_json_lines(
            {"episode": 1, "state": [2.0, "rain"], "reward": 1},
            {"episode": 1, "state": [1, "sun"], "reward": 2},
        ),
    ],
)
def test_vector_states(content):
    log = read_log(content)
    assert [log.state_labels[state] for state in log.episodes.states] == [(2, "rain"), (1, "sun")]
    assert len(log.state_axes) == 2


def test_vector_next_states_follow_the_state_columns():
    content = build_csv("x,y,next_y,next_x,reward / 0,1,3.0,2.0,1 / 2,3,,,1")
    log = read_log(content, state="x,y")
    assert (log.state_labels, log.state_axes) == ([(0, 1), (2, 3)], ["x", "y"])
    assert log.episodes.final_states.tolist() == [1, -1]
    message = get_error_message(content.replace("3.0", ""), state="x,y")
    assert message.startswith("Line 2, next_y: This component")


def test_parquet_lists_are_vector_states():
    columns = {"episode": [1, 1], "state": [[0, 1], [2, 3]], "reward": [1, 2]}
    steps = [{"state": [0, 1], "reward": 1}, {"state": [2, 3], "reward": 2}]
    assert compute_id(build_parquet(columns)) == compute_id([steps])
    ragged = build_parquet(columns | {"state": [[0, 1], [2]]})
    assert get_error_message(ragged).startswith("Row 2, state: This component")


@pytest.mark.parametrize("missing", ["", "NA", "nan"])
def test_integers_written_as_floats(missing):
    content = (
        f"episode,state,reward,next_state,done / 1.0,16,0,1e+05,0.0 / 1,100000.0,1,{missing},1.0"
    )
    steps = [{"state": 16, "reward": 0}, {"state": 100_000, "reward": 1}]
    assert compute_id(build_csv(content)) == compute_id([steps])


def test_bare_transitions_are_one_step_episodes():
    upload = parse_file(build_csv("s,a,r,sp / 1,1,0,1 / 1,2,0,2 / 2,1,10,3"))
    episodes = upload.dataset.episodes
    assert episodes.lengths.tolist() == [1, 1, 1]
    assert episodes.final_states.tolist() == [0, 1, 2]
    assert episodes.truncated.tolist() == [True, True, False]
    assert [warning.code for warning in upload.warnings] == ["assumed_terminal"]


def test_shuffled_replay_buffer_is_split_where_states_do_not_chain():
    content = build_csv("state,reward,next_state,done / a,0,b,0 / b,0,a,0 / b,1,end,1 / a,0,b,0")
    episodes = read_log(content).episodes
    assert episodes.lengths.tolist() == [2, 1, 1]
    assert episodes.truncated.tolist() == [True, False, True]
    assert list_warning_codes(content) == ["split_episodes"]


def test_last_row_with_only_a_state_is_the_final_state():
    rows = "1,0,0,5,0 / 1,1,,, / 2,1,0,2,1"
    content = build_csv(f"episode_id,observations,actions,rewards,terminations / {rows}")
    assert compute_id(content) == compute_id(
        [
            {"observations": [0, 1], "actions": [0], "rewards": [5], "truncations": [True]},
            [{"state": 1, "action": 0, "reward": 2}],
        ]
    )


@pytest.mark.parametrize(
    "content",
    [
        build_csv("episode,state,reward,next_state / 1,a,1,end / 2,a,1,a"),
        build_json_lines(*({"observations": ["a", s], "rewards": [1]} for s in ("end", "a"))),
    ],
)
def test_episode_end_is_required_if_an_episode_stops_in_a_state_with_steps(content):
    assert "episode_end" in get_error_message(content)
    for episode_end, expected in [("terminated", [False, False]), ("truncated", [False, True])]:
        assert read_log(content, episode_end=episode_end).episodes.truncated.tolist() == expected


def test_episode_end_applies_to_a_log_without_final_states():
    content = join_lines("episode,state,reward", *(f"{row // 3},a,1" for row in range(30)))
    assert not read_log(content).episodes.truncated.any()
    assert list_warning_codes(content) == ["assumed_terminated"]
    assert read_log(content, episode_end="truncated").episodes.truncated.all()
    assert list_warning_codes(content, episode_end="terminated") == []


def build_timed_log(second_time, first_time, name="timestamp"):
    return join_lines(
        f"episode;{name};state;reward", f"1;{second_time};paying;100", f"1;{first_time};trial;0"
    )


@pytest.mark.parametrize(
    ("second_time", "first_time"),
    [
        ("2026-01-02", "2026-01-01"),
        ("2026-01-01 10:00:00.5", "2026-01-01 10:00:00"),
        ("2026-01-01T09:00:00Z", "2026-01-01T10:00:00+02:00"),
        ("2026-01-01 09:00:00 UTC", "2026-01-01 08:00:00 UTC"),
        ("2026/1/10 9:05", "2026/1/9 19:05"),
        ("01.02.2026", "02.01.2026"),
        ("1/2/2026", "31/1/2026"),
        ("2/1/26 1:00 PM", "1/31/26 2:00 PM"),
        ("01/03/2026", "01/02/2026"),
        ("1 Feb 2026", "2 Jan 2026"),
        ("April 1, 2026", "March 2, 2026"),
        ("10:00:00", "9:59:00"),
        ("1767225600000000001", "1767225600000000000"),
        ("10,5", "9,5"),
    ],
)
def test_timestamps_order_rows(second_time, first_time):
    assert read_log(build_timed_log(second_time, first_time)).state_labels == ["trial", "paying"]


def test_typed_timestamps_order_rows():
    dates = [datetime.datetime(2026, 1, 2), datetime.datetime(2026, 1, 1)]
    columns = {"episode": [1, 1], "timestamp": dates, "state": ["b", "a"], "reward": [1, 0]}
    assert read_log(build_parquet(columns)).state_labels == ["a", "b"]
    records = pl.DataFrame(columns).write_ndjson()
    assert read_log(records).state_labels == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (build_timed_log("01/02/2026", "02/01/2026"), "the day or the month first"),
        (build_timed_log("2026-01-02", "yesterday"), 'Line 3, timestamp: "yesterday"'),
        (build_timed_log("2026-01-02", ""), "Line 3, timestamp: The timestamp is missing"),
        (build_timed_log("2026-01-02T01:00Z", "2026-01-02T02:00"), "time zone"),
        (build_timed_log("2", "1") + "1;1;other;0", 'Line 4, timestamp: "1" occurs twice'),
        (build_timed_log("01/02/2026", "02/01/2026", "date"), "the day or the month first"),
    ],
)
def test_unclear_timestamps_are_rejected(content, fragment):
    assert fragment in get_error_message(content)


def test_time_column_orders_rows_only_if_it_holds_dates():
    assert read_log(build_timed_log("2026-01-02", "2026-01-01", "Time")).state_labels[0] == "trial"
    assert parse_file(build_timed_log("12.5", "3", "Time")).ignored_columns == ["Time"]


def test_costs_and_propensities():
    content = build_csv("episode,state,action,cost,propensity / 1,a,x,2,0.25 / 1,b,y,0,1")
    log = read_log(content)
    assert (log.is_cost, log.episodes.rewards.tolist()) == (True, [-2, 0])
    assert log.propensities.tolist() == [0.25, 1]
    arrays = {
        "states": ["a", "b"],
        "actions": ["x", "y"],
        "costs": [2, 0],
        "propensities": [0.25, 1],
    }
    assert compute_id([arrays]) == compute_id(content)
    for invalid in ("0", "25", ""):
        assert get_error_message(content.replace("0.25", invalid)).startswith("Line 2, propensity")


@pytest.mark.parametrize(
    ("arrays", "path"),
    [
        ({"observations": [1, 2, 3, 4]}, ("observations",)),
        ({"actions": [1]}, ("actions",)),
        ({"rewards": [1, "x"]}, ("rewards", 1)),
        ({"terminations": [True, True]}, ("terminations", 0)),
        ({"truncation": [False, True]}, ("truncation",)),
    ],
)
def test_parallel_array_error_has_path(arrays, path):
    with pytest.raises(InputError) as caught:
        read_log([{"observations": [1, 2], "rewards": [0, 1]} | arrays])
    assert caught.value.field_errors[0].path == (0, *path)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("episode,state,reward / 1,new,0 / 1,new.,0", ["similar_names"]),
        ("episode,state,reward,cost / 1,a,0,1", ["ignored_cost"]),
        ("episode;state;reward / 1;1;0 / 1;1.000;0", ["numbers_as_names"]),
        ("episode,state,reward / 1,A+,0 / 1,A-,0", []),
    ],
)
def test_warnings(text, codes):
    assert list_warning_codes(build_csv(text)) == codes


def test_extra_cell_after_many_rows_is_rejected():
    content = "episode,state,reward,note\n" + "1,a,1,x\n" * 20_000 + "1,a,1,5,x\n"
    assert get_error_message(content).startswith("Line 20002: ")


def test_xlsx_keeps_precision_and_locates_errors():
    rows = {3: ["episode", "state", "reward"], 4: [1, "007", 1e-13], 6: [1, 7, 1 / 3]}
    log = read_log(build_xlsx(rows))
    assert (log.state_labels, log.episodes.rewards.tolist()) == (["007", "7"], [1e-13, 1 / 3])
    assert get_error_message(build_xlsx(rows | {7: [1, 7, "x"]})).startswith("Row 7, reward")
    assert "Keep only one" in get_error_message(build_xlsx(rows, rows))


def test_xlsx_keeps_precision_beside_numbers_stored_as_text():
    rows = [["episode", "state", "reward"], [1, "a", 1e-13], [1, "a", "2"]]
    assert read_log(build_xlsx(rows)).episodes.rewards.tolist() == [1e-13, 2]


@pytest.mark.parametrize(
    "content",
    [
        build_parquet({"episode": [1] * 2000, "state": ["x" * 100] * 2000, "reward": [0] * 2000}),
        build_xlsx([["episode", "state", "reward"], [1, "a", 0, "x" * 200_000]]),
        build_xlsx([["episode", "state", "reward"], *[[1, "a", 0, "x" * 20_000]] * 10]),
        build_xlsx({1: ["episode", "state", "reward"], 1_000_000: [1, "a", 0]}),
    ],
    ids=["Parquet dictionary", "xlsx compression", "xlsx shared strings", "xlsx sparse grid"],
)
def test_size_limit_applies_to_expanded_content(content):
    assert len(content) < 5000
    message = get_error_message(content, limits={"max_body_bytes": 100_000})
    assert "VALUEGRID_MAX_BODY_BYTES" in message


def test_xlsx_labels_that_resemble_null_are_kept():
    log = read_log(build_xlsx([["episode", "state", "action", "reward"], [1, "NA", "None", 0]]))
    assert (log.state_labels, log.action_labels) == (["NA"], ["None"])


def test_blank_rows_do_not_count_as_steps():
    content = "episode,state,reward\n" + "1,a,1\n\n" * 3
    assert len(read_log(content, limits={"max_trajectory_steps": 3}).episodes.states) == 3


def test_json_keys_may_first_appear_on_a_late_line():
    rows = [{"episode": 1, "state": "a", "reward": 1, "note": "x"}] * 600
    upload = parse_file(
        build_json_lines(
            *rows, {"episode": 1, "state": "a", "reward": 1, "truncated": True, "tag": 1}
        )
    )
    assert upload.dataset.episodes.truncated.tolist() == [True]
    assert sorted(upload.ignored_columns) == ["note", "tag"]


def test_short_rows_under_a_wide_header_are_read():
    content = "episode,state,reward" + ",note" * 5000 + "\n" + "1,a,1\n" * 2000
    assert read_log(content).episodes.lengths.tolist() == [2000]
