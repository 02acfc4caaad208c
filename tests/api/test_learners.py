"""Learners through the API: hyperparameters, saved episodes and reproducibility.

tests/unit/test_update_rules.py has the reference implementation of each update rule.
"""

import statistics

import gymnasium
import numpy as np
import pytest

from tests.support.problems import build_mdp, build_spec, build_transition
from tests.support.service import load_example

LAKE = {"id": "FrozenLake-v1", "reward_schedule": [1, -1, -0.05], "max_episode_steps": 12}
GAMMA, EPSILON, EPISODE_COUNT = 0.9, 0.4, 120


def build_lake_spec(algorithm, **hyperparameters):
    hyperparameters = {"episodes": EPISODE_COUNT, "gamma": GAMMA} | hyperparameters
    return build_spec(LAKE, algorithm, **hyperparameters) | {"seed": 3}


def fetch_episodes(api, job):
    """Return each saved episode as a list of (state, action, reward, next_state, terminated)."""
    episodes = []
    for index in range(job["result"]["episodes"]):
        episode = api.get_episode(job, index)
        steps = episode["steps"]
        cells = [*(step["state"] for step in steps), episode["final_state"]]
        states = [4 * row + column for row, column in cells]
        flags = [False] * (len(steps) - 1) + [episode["ended"] == "terminated"]
        episodes.append(
            [
                (states[time], step["action"], step["reward"], states[time + 1], flags[time])
                for time, step in enumerate(steps)
            ]
        )
    return episodes


STEP_SIZE_CASES = {
    "constant with initial_q": ({"alpha": 0.3, "initial_q": 2}, lambda episode, step, visits: 0.3),
    "exponential": (
        {"alpha": {"start": 0.9, "min": 0.2, "decay": 0.97}},
        lambda episode, step, visits: max(0.2, 0.9 * 0.97**episode),
    ),
    "linear in episodes": (
        {"alpha": {"start": 0.9, "min": 0.1, "over": 0.5}},
        lambda episode, step, visits: max(0.1, 0.9 - 0.8 * episode / 60),
    ),
    "linear in steps": (
        {"alpha": {"start": 0.9, "min": 0.1, "over": 0.5}, "episodes": None, "steps": 601},
        lambda episode, step, visits: max(0.1, 0.9 - 0.8 * step / 300.5),
    ),
    "harmonic": ({"alpha": {"halves_after": 7}}, lambda episode, step, visits: 7 / (7 + visits)),
}


@pytest.mark.parametrize("case", STEP_SIZE_CASES)
def test_the_saved_episodes_and_the_step_size_determine_the_table(api, case):
    hyperparameters, get_step_size = STEP_SIZE_CASES[case]
    job = api.run(build_lake_spec("q_learning", epsilon=EPSILON, **hyperparameters))
    q, counts = np.full((16, 4), float(hyperparameters.get("initial_q", 0))), np.zeros((16, 4), int)
    for index, episode in enumerate(fetch_episodes(api, job)):
        for state, action, reward, next_state, terminated in episode:
            target = reward + (0 if terminated else GAMMA * max(q[next_state]))
            step_size = get_step_size(index, counts.sum(), counts[state, action])
            q[state, action] += step_size * (target - q[state, action])
            counts[state, action] += 1
    actual = np.array(api.get_grid(job, "q"), float).reshape(q.shape)
    np.testing.assert_allclose(actual, np.where(counts > 0, q, np.nan), rtol=0, atol=1e-7)
    assert np.ravel(api.get_grid(job, "counts")).tolist() == counts.sum(axis=1).tolist()
    assert counts.sum() == job["result"]["steps"] == hyperparameters.get("steps", counts.sum())


CHAIN = build_mdp(
    [build_transition("a", "go", "b", 1), build_transition("b", "go", "end", 4)], start="a"
)
LOOP = build_mdp([build_transition("a", "go", "a", 1)], max_episode_steps=2)


@pytest.mark.parametrize(
    ("environment", "algorithm", "hyperparameters", "expected"),
    [
        (CHAIN, "td_prediction", {"initial_value": 10}, 10.5),
        (CHAIN, "mc_prediction", {"initial_value": 10}, 7.5),
        (CHAIN, "td_prediction", {"n": 2}, 2.5),
        (CHAIN, "n_step_sarsa", {"n": 2}, 2.5),
        (CHAIN, "prioritized_sweeping", {"planning_steps": 0}, 0.5),
        (CHAIN, "prioritized_sweeping", {"planning_steps": 1}, 1.75),
        *(
            (LOOP, algorithm, {"lambda": 1, "traces": traces}, expected)
            for algorithm in ("td_prediction", "sarsa", "q_learning")
            for traces, expected in (("replacing", 1), ("accumulating", 1.5))
        ),
    ],
)
def test_one_episode_gives_the_value_computed_by_hand(
    api, environment, algorithm, hyperparameters, expected
):
    spec = build_spec(environment, algorithm, episodes=1, gamma=1, alpha=0.5, **hyperparameters)
    assert api.get_grid(api.run(spec), "values")[0] == expected


def test_saved_transitions_are_in_the_gymnasium_table(api):
    table = gymnasium.make("FrozenLake-v1", reward_schedule=LAKE["reward_schedule"]).unwrapped.P
    episodes = fetch_episodes(api, api.run(build_lake_spec("sarsa", exploring_starts=0.5)))
    assert len(episodes) == EPISODE_COUNT / 2
    assert {episode[0][0] for episode in episodes} == {0}
    assert {episode[-1][-1] for episode in episodes} == {True, False}
    for episode in episodes:
        for state, action, reward, next_state, terminated in episode:
            outcomes = [outcome[1:] for outcome in table[state][action]]
            assert (next_state, reward, terminated) in outcomes


def test_the_curve_and_the_mean_reward_omit_exploring_episodes(api):
    job = api.run(build_spec("CliffWalking-v1", "q_learning", steps=2_000_000) | {"seed": 1})
    result = job["result"]
    assert result["steps"] == 2_000_000
    assert result["exploring_episodes"] > 10 * result["episodes"]
    assert result["mean_reward_last_100"] == -13
    items = api.get_json(f"/v1/jobs/{job['id']}/episodes", limit=100_000)["items"]
    assert len(items) == result["episodes"]
    assert max(episode["total_reward"] for episode in items) == -13


def test_a_job_with_only_exploring_starts_has_tables_and_no_episodes(api):
    job = api.run(build_spec("CliffWalking-v1", "q_learning", episodes=50_000, exploring_starts=1))
    result = job["result"]
    assert (result["episodes"], result["exploring_episodes"]) == (0, 50_000)
    assert (result["exact"]["gap"], result["warnings"]) == (0, [])
    assert result["mean_reward_last_100"] is None
    assert api.get(f"/v1/jobs/{job['id']}/curve").status_code == 200


@pytest.mark.parametrize(
    ("exploration", "expected_shares"),
    [
        ({"epsilon": 0.3}, [0.1, 0.1, 0.8]),
        ({"epsilon": {"start": 1, "min": 0.2, "over": 1}}, [0.2, 0.2, 0.6]),
        ({"temperature": 2}, np.exp([0, 0.5, 1]) / np.exp([0, 0.5, 1]).sum()),
        # The bounds are equal at these shares: 0 + 100 √(ln N / N₀) = 1 + 100 √(ln N / N₁) = …
        ({"ucb_scale": 100}, [0.1055, 0.217, 0.6775]),
    ],
)
def test_exploration_selects_each_legal_action_at_the_expected_rate(
    api, exploration, expected_shares
):
    arms = [build_transition("s", f"pays {reward}", "end", reward) for reward in range(3)]
    bandit = build_mdp([*arms, build_transition("t", "unavailable", "end")], start="s")
    spec = build_spec(bandit, "q_learning", episodes=100_000, alpha=1, **exploration)
    job = api.run(spec | {"seed": 1})
    items = api.get_json(f"/v1/jobs/{job['id']}/episodes", limit=100_000)["items"]
    shares = np.bincount([int(episode["total_reward"]) for episode in items]) / 100_000
    assert shares == pytest.approx(expected_shares, abs=0.006)
    assert api.get_grid(job, "q")[0] == [0, 1, 2, None]


@pytest.mark.parametrize("exploration", [{"epsilon": 0}, {"ucb_scale": 0}])
def test_ties_are_broken_at_random(api, exploration):
    lake = {"id": "FrozenLake-v1", "is_slippery": False, "max_episode_steps": 2}
    job = api.run(build_spec(lake, "q_learning", episodes=20_000, **exploration) | {"seed": 3})
    # Of the four equally likely first moves, one goes right and one goes down.
    counts = api.get_grid(job, "counts")
    assert [counts[0][1], counts[1][0]] == pytest.approx([5000, 5000], abs=250)


def test_the_classic_q_learning_run(each_database_api):
    job = each_database_api.run(load_example("lake-q-learning"))
    assert each_database_api.get_grid(job, "values")[0][0] == pytest.approx(0.950990, abs=5e-7)
    assert job["result"]["exact"]["gap"] == 0
    policy, env = (
        np.ravel(each_database_api.get_grid(job, "policy")),
        gymnasium.make("FrozenLake-v1", is_slippery=False),
    )
    state, rewards = env.reset()[0], []
    for _ in range(6):
        state, reward, *_ = env.step(policy[state])
        rewards.append(reward)
    assert rewards == [0, 0, 0, 0, 0, 1]


def test_the_classic_sarsa_run(api):
    jobs = [
        api.run(load_example("lake-q-learning") | {"algorithm": "sarsa", "seed": seed})
        for seed in range(9)
    ]
    assert statistics.median(job["result"]["mean_reward_last_100"] for job in jobs) > 0.7


@pytest.mark.parametrize(
    "environment",
    ["Taxi-v4", "Blackjack-v1", "CartPole-v1", {"id": "FrozenLake-v1", "map_name": None}],
)
@pytest.mark.parametrize(
    "algorithm", ["double_q_learning", "dyna_q", "prioritized_sweeping", "mc_prediction"]
)
def test_the_resolved_spec_repeats_the_job_and_another_seed_does_not(api, environment, algorithm):
    job = api.run(
        {"environment": environment, "algorithm": algorithm, "hyperparameters": {"steps": 3000}}
    )
    repeated = api.run(job["spec"])
    assert repeated["spec"] == job["spec"]
    assert api.get_grids(repeated) == api.get_grids(job)
    assert api.get_grids(api.run(job["spec"] | {"seed": job["spec"]["seed"] + 1})) != api.get_grids(
        job
    )


def test_a_warm_start_with_the_same_seed_samples_new_episodes(api):
    first = api.run(build_lake_spec("mc_prediction"))
    second = api.run(first["spec"] | {"start_from": first["id"]})
    assert fetch_episodes(api, second) != fetch_episodes(api, first)
    assert api.get_grids(api.run(second["spec"])) == api.get_grids(second)
