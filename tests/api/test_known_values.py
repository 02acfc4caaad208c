"""Problems with published answers, each built from its definition."""

from itertools import product

import gymnasium
import numpy as np
import pytest

from tests.support.problems import (
    LEARNERS,
    OPTIMIZERS,
    PLANNERS,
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

MOVE_OFFSETS = {"north": (-1, 0), "south": (1, 0), "west": (0, -1), "east": (0, 1)}
MISSING_ACTION_MDP = build_mdp(
    [
        build_transition(0, "a", 1, -1),
        build_transition(0, "b", 1, -2),
        build_transition(1, "a", 1, -5),
    ]
)


def generate_grid_moves(size):
    """Yield (cell, action, next cell). A move off the grid stays in its cell."""
    for row, col, (action, (down, right)) in product(
        range(size), range(size), MOVE_OFFSETS.items()
    ):
        is_inside = 0 <= row + down < size and 0 <= col + right < size
        yield row * size + col, action, (row + is_inside * down) * size + col + is_inside * right


def build_teleport_gridworld():
    teleports = {1: (21, 10), 3: (13, 5)}
    return build_mdp(
        build_transition(cell, action, *teleports.get(cell, (next_cell, -(next_cell == cell))))
        for cell, action, next_cell in generate_grid_moves(5)
    )


def test_gridworld_under_the_random_policy(api):
    job = api.run(build_spec(build_teleport_gridworld(), "policy_evaluation", gamma=0.9))
    assert_close(get_array(api, job)[:5], [3.3090, 8.7893, 4.4276, 5.3224, 1.4922], 5e-5)


@pytest.mark.parametrize("planner", OPTIMIZERS)
def test_gridworld_optimum(api, planner):
    job = api.run(build_spec(build_teleport_gridworld(), planner, gamma=0.9))
    assert_close(get_array(api, job)[:5], [21.9775, 24.4194, 21.9775, 19.4194, 17.4775], 5e-5)


TWO_EXIT_GRIDWORLD = build_mdp(
    build_transition(*move, reward=-1) for move in generate_grid_moves(4) if move[0] not in (0, 15)
)


def test_gridworld_with_two_exits(api):
    job = api.run(build_spec(TWO_EXIT_GRIDWORLD, "policy_evaluation", gamma=1))
    assert_close(get_array(api, job)[:4], [None, -14, -20, -22])


def test_gridworld_with_two_exits_and_horizon(api):
    job = api.run(build_spec(TWO_EXIT_GRIDWORLD, "policy_evaluation", horizon=2))
    expected = np.full(16, -2.0)
    expected[[0, 15]], expected[[1, 4, 11, 14]] = np.nan, -1.75
    assert_close(get_array(api, job)[0], expected)


def test_random_policy_value_on_default_maze(api):
    assert_close(
        get_array(api, api.run(build_spec("Maze-v0", "policy_evaluation")))[7, 7], -935.43, 5e-3
    )
    sampled = api.run(build_spec("Maze-v0", "mc_prediction"))
    error = get_array(api, sampled, "stderr")[7, 7]
    assert error < 20
    assert_close(get_array(api, sampled)[7, 7], -935.43, 3 * error)
    assert_close(get_exact(sampled)["policy_value"], -935.43, 5e-3)


@pytest.mark.parametrize(
    ("algorithm", "budget", "tolerance"),
    [
        ("policy_evaluation", {}, 1e-6),
        ("mc_prediction", {"episodes": 100_000}, 0.01),
        ("td_prediction", {"episodes": 100_000}, 0.02),
    ],
)
def test_five_state_random_walk(api, algorithm, budget, tolerance):
    steps = [
        build_transition(s, "step", t, t == 6, 0.5) for s in range(1, 6) for t in (s - 1, s + 1)
    ]
    job = api.run(build_spec(build_mdp(steps, start=3), algorithm, gamma=1, **budget))
    assert_close(get_array(api, job), [None, *np.arange(1, 6) / 6, None], tolerance)


def build_log(*episodes):
    return [[{"state": state, "reward": reward} for state, reward in steps] for steps in episodes]


@pytest.mark.parametrize(("algorithm", "expected"), [("mc_prediction", 0), ("td_prediction", 0.75)])
def test_batch_monte_carlo_and_batch_td_estimates(api, algorithm, expected):
    log = build_log([("A", 0), ("B", 0)], *[[("B", 1)]] * 6, [("B", 0)])
    job = api.run({"algorithm": algorithm, "trajectories": log})
    assert get_by_state(api, job) == pytest.approx({"A": expected, "B": 0.75})


@pytest.mark.parametrize(("visit", "value"), [("first", 2), ("every", 1.5)])
def test_first_and_every_visit(api, visit, value):
    job = api.run(
        build_spec(None, "mc_prediction", visit=visit) | {"trajectories": build_log([("A", 1)] * 2)}
    )
    assert api.get_grid(job, "values") == [value]


def test_blackjack_sticking_on_20(api):
    table = [[["stick" if total >= 20 else "hit"] * 2] * 11 for total in range(32)]
    environment = {"id": "Blackjack-v1", "sab": True}
    job = api.run(build_spec(environment, "policy_evaluation") | {"policy": {"table": table}})
    assert_close(get_array(api, job)[13, 2, 1], -0.277204)


DYNA_MAZE = {
    "id": "Maze-v0",
    "layout": [".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."],
    "reg_r": 0,
    "tar_r": 1,
}


def test_dyna_maze(api):
    job = api.run(build_spec(DYNA_MAZE, gamma=0.95))
    assert_close(get_array(api, job)[2, 0], 0.513342)
    rollout = api.run(
        build_spec(DYNA_MAZE, "mc_prediction", episodes=1) | {"policy": {"job": job["id"]}}
    )
    assert rollout["result"]["steps"] == 14


def test_more_planning_takes_fewer_episodes(api):
    def count_episodes_until_short_path(planning_steps, seed):
        hyperparameters = {"gamma": 0.95, "alpha": 0.1, "epsilon": 0.1, "episodes": 80}
        spec = build_spec(DYNA_MAZE, "dyna_q", planning_steps=planning_steps, **hyperparameters)
        job = api.run(spec | {"seed": seed})
        episodes = api.get_json(f"/v1/jobs/{job['id']}/episodes")["items"]
        return next((item["index"] for item in episodes if item["length"] <= 25), 80)

    totals = {
        planning_steps: sum(
            count_episodes_until_short_path(planning_steps, seed) for seed in range(8)
        )
        for planning_steps in (0, 5, 50)
    }
    assert totals[0] > 2 * totals[5] > 2 * totals[50]


def test_maximization_bias(api):
    noisy_transitions = [
        build_transition("B", action, "end", -0.1 + noise, 0.5)
        for action in range(10)
        for noise in (-1, 1)
    ]
    environment = build_mdp(
        [
            build_transition("A", "left", "B"),
            build_transition("A", "right", "end"),
            *noisy_transitions,
        ],
        start="A",
    )

    def count_left_actions(algorithm, seed):
        spec = build_spec(environment, algorithm, gamma=1, alpha=0.1, epsilon=0.1, episodes=300)
        return get_by_state(api, api.run(spec | {"seed": seed}), "counts")["B"]

    single, double = (
        sum(count_left_actions(algorithm, seed) for seed in range(15))
        for algorithm in ("q_learning", "double_q_learning")
    )
    assert single > 2 * double


FOREST = {
    "id": "MDP",
    "P": [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3],
    "R": [[0, 0], [0, 1], [4, 2]],
}


@pytest.mark.parametrize("planner", OPTIMIZERS)
@pytest.mark.parametrize("tolerance", [1, 1e-2, 1e-6, 1e-10])
def test_forest_values_are_within_the_tolerance(api, planner, tolerance):
    job = api.run(build_spec(FOREST, planner, gamma=0.96, tolerance=tolerance))
    assert_close(get_array(api, job), [74.6496, 78.1056, 82.1056], tolerance)
    assert api.get_grid(job, "policy") == [0, 0, 0]


@pytest.mark.parametrize("planner", OPTIMIZERS)
def test_forest_with_horizon(api, planner):
    job = api.run(build_spec(FOREST, planner, gamma=0.9, horizon=3))
    assert_close(get_array(api, job)[0], [2.6973, 5.9373, 9.9373])
    assert_close(get_exact(job)["optimal_value"], (2.6973 + 5.9373 + 9.9373) / 3)


@pytest.mark.parametrize("planner", OPTIMIZERS)
def test_forest_average_reward(api, planner):
    job = api.run(build_spec(FOREST, planner, criterion="average"))
    assert job["result"]["tables"] == ["q", "values", "policy", "gain"]
    assert "gamma" not in job["spec"]["hyperparameters"]
    assert_close([job["result"]["gain"], get_exact(job)["optimal_value"]], 3.24)
    assert_close(get_array(api, job, "gain"), [3.24] * 3)


@pytest.mark.parametrize("planner", OPTIMIZERS)
def test_optimal_stopping_with_horizon(api, planner):
    transitions = [build_transition(0, "keep", 0, 1), build_transition(0, "cash", 0, 20, 1, True)]
    job = api.run(build_spec(build_mdp(transitions), planner, horizon=12))
    actions = api.get_json(f"/v1/jobs/{job['id']}/tables/q")["axes"][-1]["labels"]
    assert [actions[row[0]] for row in api.get_grid(job, "policy")] == ["keep"] * 11 + ["cash"]
    assert get_exact(job)["policy_value"] == 31


@pytest.mark.parametrize("planner", PLANNERS)
def test_periodic_chain_average_reward(api, planner):
    transitions = [build_transition(0, 0, 1, 0), build_transition(1, 0, 0, 2)]
    job = api.run(build_spec(build_mdp(transitions), planner, criterion="average"))
    assert_close(job["result"]["gain"], 1)
    assert_close(get_array(api, job), [-0.5, 0.5])


@pytest.mark.parametrize("algorithm", OPTIMIZERS + LEARNERS)
def test_missing_action_is_never_selected_or_valued(api, algorithm):
    overrides = {"steps": 100_000, "alpha": 0.1, "epsilon": 0.2} if algorithm in LEARNERS else {}
    environment = MISSING_ACTION_MDP | ({"max_episode_steps": 20} if overrides else {})
    job = api.run(build_spec(environment, algorithm, gamma=0.9, **overrides))
    assert_close(get_array(api, job, "q"), [[-46, -47], [-50, None]], 0.3 if overrides else 1e-6)
    assert get_policy_actions(api, job) == {0: "a", 1: "a"}


def build_one_step_spec(probabilities):
    return build_spec(
        build_mdp(
            build_transition("here", "go", index, index, probability)
            for index, probability in enumerate(probabilities)
        )
    )


@pytest.mark.parametrize(("probabilities", "value"), [([0.7, 0.2, 0.1], 0.4), ([0.333333] * 3, 1)])
def test_rounded_probabilities_are_accepted(api, probabilities, value):
    assert get_by_state(api, api.run(build_one_step_spec(probabilities)))["here"] == pytest.approx(
        value, abs=1e-12
    )


def test_unnormalized_probabilities_are_rejected(api):
    assert (
        'state "here" and action "go" sum to 0.9'
        in get_validation_error(api, build_one_step_spec([0.7, 0.2]))[1]
    )


@pytest.mark.parametrize("algorithm", OPTIMIZERS + LEARNERS)
def test_policy_reaches_goal_when_all_actions_tie(api, algorithm):
    maze = {"id": "Maze-v0", "reg_r": 0}
    job = api.run(
        build_spec(maze, algorithm, **({"steps": 500_000} if algorithm in LEARNERS else {}))
    )
    policy, env = api.get_grid(job, "policy"), gymnasium.make("service.envs.maze:Maze-v0")
    (row, col), _ = env.reset()
    for _ in range(64):
        if (row, col) != (0, 0):
            (row, col), *_ = env.step(policy[row][col])
    assert (row, col) == (0, 0)
    assert get_exact(job)["policy_value"] == pytest.approx(24)


@pytest.mark.parametrize("planner", PLANNERS)
def test_positive_cycle_is_unbounded(api, planner):
    error = get_job_error(
        api,
        build_spec(
            build_mdp([build_transition("a", "go", "b", 1), build_transition("b", "go", "a")]),
            planner,
            gamma=1,
        ),
    )
    assert error["code"] == "unbounded"
    assert "values are unbounded" in error["message"]


def test_unreached_goal_reports_no_reward_warning(api):
    lake = {"id": "FrozenLake-v1", "desc": ["S" + "F" * 200 + "G"]}
    message = get_warnings(api.run(build_spec(lake, "q_learning", episodes=50)))["no_reward"]
    assert "No reward was seen" in message
    assert "exploring_starts" in message


@pytest.mark.parametrize("algorithm", ["policy_evaluation", "mc_prediction", "td_prediction"])
def test_evaluating_a_policy_changes_no_table(api, algorithm):
    source_job = api.run(build_spec("FrozenLake-v1", "q_learning", episodes=500))
    original_grids = api.get_grids(source_job)
    budget = {} if algorithm == "policy_evaluation" else {"episodes": 100}
    api.run(
        build_spec("FrozenLake-v1", algorithm, **budget) | {"policy": {"job": source_job["id"]}}
    )
    assert api.get_grids(source_job) == original_grids
