"""Each export format, parsed by an independent reader, against the grid built with numpy."""

import csv
import io
import itertools
import json

import numpy as np
import pytest

from service.core.space import FLOOR, GOAL, WALL, Axis, Space
from service.results import table as table_module
from service.results.formats import iter_csv, iter_json, iter_npy
from service.results.text import iter_text
from tests.support.results import build_table

NAN = np.nan
WEATHER = Space.from_labels([(10, "sun"), (9, "rain"), (9, "sun")], [1, 2, 3], ["stock", "sky"])
DIAGONAL = Space.from_labels([(index, -index) for index in range(100)], ["wait"], ["a", "b"])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(table_module, "CELLS_PER_BLOCK", 30)
    monkeypatch.setattr(table_module, "MAX_SMALL_TABLE_CELLS", 0)


def read_json(table):
    return json.loads(b"".join(iter_json(table)))


def read_csv(table):
    return list(csv.reader(io.StringIO(b"".join(iter_csv(table)).decode(), newline="")))


def read_text(table):
    return b"".join(iter_text(table)).decode()


def test_vector_states_have_an_axis_per_component():
    table = build_table("values", WEATHER, [1.5, 2, 3])
    assert read_json(table) == {
        "name": "values",
        "shape": [2, 2],
        "axes": [{"name": "stock", "labels": [9, 10]}, {"name": "sky", "labels": ["sun", "rain"]}],
        "grid": [[3, 2], [1.5, None]],
    }
    assert read_csv(table) == [
        ["stock", "sky", "values"],
        ["9", "sun", "3.0"],
        ["9", "rain", "2.0"],
        ["10", "sun", "1.5"],
    ]
    assert read_text(table).splitlines() == [
        "stock   sky  values",
        "    9   sun       3",
        "    9  rain       2",
        "   10   sun     1.5",
    ]


def test_mostly_empty_grid_keeps_one_axis_of_vectors(small_blocks):
    table = build_table("counts", DIAGONAL, np.arange(100))
    body = read_json(table)
    labels = [[index, -index] for index in range(100)]
    assert body["axes"] == [{"name": "state", "components": ["a", "b"], "labels": labels}]
    assert json.dumps(body["grid"]) == json.dumps(list(range(100)))
    expected = [["a", "b", "counts"], *([str(n), str(-n), str(n)] for n in range(100))]
    assert read_csv(table) == expected
    assert [line.split() for line in read_text(table).splitlines()] == expected


def test_policy_csv_has_action_index_and_label():
    assert read_csv(build_table("policy", WEATHER, [NAN, 1, 0])) == [
        ["stock", "sky", "action_index", "action"],
        ["9", "sun", "0", "1"],
        ["9", "rain", "1", "2"],
        ["10", "sun", "", ""],
    ]


def test_csv_labels_round_trip():
    labels = ['say "no"', "a,b", "two\nlines", "null", "1.0", "],["]
    table = build_table("counts", Space.from_labels(labels, []), [10] * 6)
    assert read_csv(table)[1:] == [[label, "10"] for label in labels]


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("time_shape", [(), (3,)])
@pytest.mark.parametrize(("name", "action_shape"), [("values", ()), ("q", (2,))])
def test_streamed_formats_match_grid(small_blocks, is_vector, time_shape, name, action_shape):
    rng, shape = np.random.default_rng(0), (3, 61, 4)
    coordinates = list(np.ndindex(shape))
    space = Space([Axis(*axis) for axis in zip("abc", shape, strict=True)], ["x", "y"])
    if is_vector:
        coordinates = [coordinates[index] for index in rng.permutation(len(coordinates))[:600]]
        space = Space.from_labels(coordinates, ["x", "y"], [*"abc"])
    cells = rng.normal(size=(*time_shape, len(coordinates), *action_shape)) * 1e-6
    grid = np.full((*time_shape, *shape, *action_shape), NAN)
    expected_rows = {}
    for time, (state, coordinate) in itertools.product(
        np.ndindex(time_shape), enumerate(coordinates)
    ):
        grid[*time, *coordinate] = cells[*time, state]
        expected_rows[*time, *coordinate] = np.ravel(cells[*time, state])
    expected = np.array([[*index, *row] for index, row in sorted(expected_rows.items())])
    table = build_table(name, space, cells)

    body = read_json(table)
    assert body["shape"] == list(grid.shape)
    np.testing.assert_array_equal(np.array(body["grid"], float), grid)
    np.testing.assert_array_equal(np.load(io.BytesIO(b"".join(iter_npy(table)))), grid)
    header, *rows = read_csv(table)
    assert header == ["time"] * len(time_shape) + [
        *"abc",
        *(["x", "y"] if action_shape else [name]),
    ]
    np.testing.assert_array_equal(np.array(rows, float), expected)
    lines = read_text(table).splitlines()
    assert (lines[0].split(), len(set(map(len, lines)))) == (header, 1)
    np.testing.assert_allclose(np.loadtxt(lines[1:]), expected, rtol=1e-5)
    if time_shape:
        np.testing.assert_array_equal(
            np.array(read_json(table.select_time(2))["grid"], float), grid[2]
        )


def test_map_text_has_a_block_per_time_and_action():
    space = Space.from_map(np.array([[FLOOR, GOAL]], np.uint8), ["left", "right"])
    policy = build_table("policy", space, [[1, NAN], [0, NAN]])
    assert read_text(policy) == "time 0\n→ G\n\ntime 1\n← G\n"
    assert read_text(policy.select_time(1)) == "← G\n"
    assert read_text(build_table("q", space, [[1, 2], [NAN] * 2])) == "left\n1 G\n\nright\n2 G\n"


def test_streamed_map_text_matches_map(small_blocks):
    tiles = np.where(np.arange(7 * 33).reshape(7, 33) % 5, FLOOR, WALL).astype(np.uint8)
    table = build_table("values", Space.from_map(tiles, ["up"]), np.arange(tiles.size))
    expected = np.where(tiles == WALL, "#", np.arange(tiles.size).reshape(7, 33).astype(str))
    assert [line.split() for line in read_text(table).splitlines()] == expected.tolist()


def test_generated_names_differ_from_the_names_of_state_components():
    components = ["time", "decision_time", "action", "values"]
    space = Space.from_labels([(0, 0, 0, 0)], ["wait"], components)
    index_names = ["decision_decision_time", *components]
    axes = read_json(build_table("q", space, [[[1]]]))["axes"]
    assert [axis["name"] for axis in axes] == [*index_names, "decision_action"]
    assert read_csv(build_table("values", space, [[1]]))[0] == [*index_names, "decision_values"]
    policy_header = read_csv(build_table("policy", space, [[0]]))[0]
    assert policy_header == [*index_names, "action_index", "decision_action"]
