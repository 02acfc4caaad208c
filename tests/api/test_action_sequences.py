"""The four published sequences through the maze, end to end."""

import numpy as np
import pytest

from tests.support.problems import get_warnings
from tests.support.published_maze import PUBLISHED, assert_published, build_maze_spec
from tests.support.service import load_example

TRUNCATED_SEQUENCE = [3, 3]


@pytest.mark.parametrize("visit", ["every", "first"])
@pytest.mark.parametrize("extra", [[], [TRUNCATED_SEQUENCE]])
def test_action_sequences_give_the_published_tables(each_database_api, visit, extra):
    job = each_database_api.run(build_maze_spec(PUBLISHED["trajectories"] + extra, visit=visit))
    assert_published(each_database_api.get_grids(job), visit)
    assert list(get_warnings(job)) == (["unfinished_routes"] if extra else [])
    episodes = each_database_api.get_json(f"/v1/jobs/{job['id']}/episodes")["items"]
    assert [episode["total_reward"] for episode in episodes[:4]] == PUBLISHED["episode_returns"]
    assert [episode["ended"] for episode in episodes] == ["terminated"] * 4 + ["truncated"] * len(
        extra
    )


def test_the_example_is_the_published_job(each_database_api):
    assert_published(
        each_database_api.get_grids(each_database_api.run(load_example("maze-routes"))), "every"
    )


def test_without_a_step_cost_every_visited_cell_is_24(each_database_api):
    grids = each_database_api.get_grids(each_database_api.run(build_maze_spec(reg_r=0)))
    visited = np.array(PUBLISHED["every_visit"]["counts"]) > 0
    assert grids["values"] == np.where(visited, 24, None).tolist()


def test_action_names_and_indices_are_equivalent(api):
    names = ["up", "Down", "LEFT", "right"]
    sequences = [[names[action] for action in sequence] for sequence in PUBLISHED["trajectories"]]
    assert_published(api.get_grids(api.run(build_maze_spec(sequences))), "every")


def test_each_step_is_saved_with_its_return(each_database_api):
    episode = each_database_api.get_episode(each_database_api.run(build_maze_spec()), 0)
    assert episode["steps"][0] == {"state": [7, 7], "action": 2, "reward": -1, "return": 7}
    assert [step["return"] for step in episode["steps"]] == list(range(7, 25))
    assert episode["final_state"] == [0, 0]


def test_no_sequence_terminates_under_a_different_action_order(api):
    spec = build_maze_spec()
    spec["environment"]["action_order"] = ["up", "right", "down", "left"]
    job = api.run(spec)
    assert "No trajectory reached a terminal state" in get_warnings(job)["no_route_finished"]
    assert api.get_grid(job, "values") == [[None] * 8] * 8


def test_actions_after_termination_are_ignored_with_a_warning(api):
    first, *others = PUBLISHED["trajectories"]
    job = api.run(build_maze_spec([*others, [*first, 1, 1]]))
    assert "at index 3" in get_warnings(job)["leftover_actions"]
    assert_published(api.get_grids(job), "every")


def test_truncation_penalty_completes_a_truncated_sequence(api):
    job = api.run(build_maze_spec([["left", "left"]], truncation_penalty=-10))
    assert api.get_grid(job, "values")[7][5:] == [-10, -11, -12]
    assert [step["return"] for step in api.get_episode(job, 0)["steps"]] == [-12, -11]


def test_alpha_changes_values_but_not_return_sums(api):
    grids = api.get_grids(api.run(build_maze_spec(alpha=0.5)))
    # The start's returns are 7, 3, 5 and -13, so its value goes 7, 5, 5, -4.
    assert grids["values"][7][7] == -4
    assert grids["returns"] == PUBLISHED["every_visit"]["returns"]


@pytest.mark.parametrize("visit", ["every", "first"])
def test_adding_sequences_to_a_source_job_equals_one_job(each_database_api, visit):
    sequences = PUBLISHED["trajectories"]
    source = each_database_api.run(build_maze_spec(sequences[:2], visit=visit))
    continued = each_database_api.run(
        build_maze_spec(sequences[2:], visit=visit) | {"start_from": source["id"]}
    )
    assert each_database_api.get_grids(continued) == each_database_api.get_grids(
        each_database_api.run(build_maze_spec(visit=visit))
    )
