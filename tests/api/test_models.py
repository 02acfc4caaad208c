"""Each exact model against the Gymnasium environment that it models."""

from collections import Counter
from random import Random

import gymnasium
import numpy as np
import pytest

from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog, parse_environment
from tests.support.problems import assert_close, build_mdp, build_spec, build_transition

TABULAR_ENVIRONMENTS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {}),
    ("FrozenLake-v1", {"map_name": "8x8", "is_slippery": False, "success_rate": 0.5}),
    ("FrozenLake-v1", {"success_rate": 0.8, "reward_schedule": [5, -3, -0.5]}),
    ("FrozenLake-v1", {"success_rate": 1}),
    ("FrozenLake-v1", {"success_rate": 0}),
    ("FrozenLake8x8-v1", {"desc": ["SFHFS", "GFFFG"]}),
    ("FrozenLake-v1", {"desc": [["S"], ["F"], ["G"]]}),
    ("FrozenLake-v1", {"desc": ["SFH"]}),
    ("CliffWalking-v1", {}),
    ("CliffWalking-v1", {"is_slippery": True}),
    ("CliffWalkingSlippery-v1", {}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.5}),
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 1}),
]


def parse_config(name, options):
    context = ParseContext(Limits(), lambda _: None)
    return parse_environment({"id": name} | options, get_catalog(), context)


def build_model(name, options):
    return parse_config(name, options).build().model


def sum_probabilities(outcomes):
    probabilities = Counter()
    for probability, *outcome in outcomes:
        probabilities[tuple(outcome)] += probability
    return +probabilities


def get_outcomes(model, state, action):
    row = state * model.n_actions + action
    columns = (model.probability, model.next_state, model.reward, model.terminated)
    row_slice = slice(model.row_offsets[row], model.row_offsets[row + 1])
    return sum_probabilities(zip(*(column[row_slice].tolist() for column in columns), strict=True))


class OutcomeCounter:
    """The observed and expected count of each group of outcomes."""

    def __init__(self, get_group=lambda outcome: outcome):
        self.get_group, self.observed, self.expected = get_group, Counter(), Counter()

    def add_outcome(self, action, outcome, probabilities):
        assert probabilities[outcome] > 0
        self.observed[action, self.get_group(outcome)] += 1
        for candidate, probability in probabilities.items():
            self.expected[action, self.get_group(candidate)] += probability

    def assert_expected_counts(self):
        for group, expected in self.expected.items():
            assert abs(self.observed[group] - expected) < 4.5 * expected**0.5 + 3, group


@pytest.mark.parametrize(("name", "options"), TABULAR_ENVIRONMENTS, ids=str)
def test_model_equals_the_gymnasium_transition_table(name, options):
    model, env = build_model(name, options), gymnasium.make(name, **options).unwrapped
    assert_close(model.start, env.initial_state_distrib, 1e-15)
    reachable_states = np.flatnonzero(env.initial_state_distrib).tolist()
    for state in reachable_states:
        for action, row in env.P[state].items():
            assert get_outcomes(model, state, action) == pytest.approx(sum_probabilities(row))
            reachable_states += {
                next_state for _, next_state, _, terminated in row if not terminated
            }.difference(reachable_states)


@pytest.mark.parametrize(
    ("name", "options"),
    [("FrozenLake-v1", {}), ("CliffWalkingSlippery-v1", {}), ("Taxi-v4", {"is_rainy": True})],
    ids=str,
)
def test_gymnasium_steps_follow_the_model(name, options):
    model, env = build_model(name, options), gymnasium.make(name, **options)
    rng, counter, (state, _) = Random(0), OutcomeCounter(), env.reset(seed=0)
    for _ in range(10_000):
        action = rng.randrange(model.n_actions)
        *outcome, truncated, _ = env.step(action)
        counter.add_outcome(action, tuple(outcome), get_outcomes(model, state, action))
        state = env.reset()[0] if outcome[2] or truncated else outcome[0]
    counter.assert_expected_counts()


@pytest.mark.parametrize(
    "options", [{}, {"sab": False}, {"sab": False, "natural": True}, {"natural": True}], ids=str
)
def test_gymnasium_blackjack_follows_the_model(options):
    model, env = build_model("Blackjack-v1", options), gymnasium.make("Blackjack-v1", **options)

    def encode_state(observation):
        is_natural = sorted(env.unwrapped.player) == [1, 10]
        total, dealer_card, ace = observation
        return 704 + dealer_card - 1 if is_natural else (total * 11 + dealer_card) * 2 + ace

    # Pooling the dealer's cards leaves enough hands in each group.
    counter = OutcomeCounter(lambda outcome: (outcome[0] // 22, outcome[0] % 2, *outcome[1:]))
    rng, start_counts = Random(0), Counter()
    for hand in range(8000):
        state, terminated = encode_state(env.reset(seed=None if hand else 0)[0]), False
        start_counts[state] += 1
        while not terminated:
            action = rng.randrange(2)
            observation, reward, terminated, *_ = env.step(action)
            probabilities, state = get_outcomes(model, state, action), encode_state(observation)
            counter.add_outcome(action, (state, reward, terminated), probabilities)
    counter.assert_expected_counts()
    for state, expected in enumerate(8000 * model.start):
        assert abs(start_counts[state] - expected) <= 5 * expected**0.5


def test_sampled_steps_follow_gymnasiums_table(api):
    cliff = {"id": "CliffWalkingSlippery-v1", "max_episode_steps": 5000}
    job = api.run(build_spec(cliff, "td_prediction", episodes=5))
    table, counter = gymnasium.make(cliff["id"]).unwrapped.P, OutcomeCounter()
    for index in range(5):
        episode = api.get_episode(job, index)
        coordinates = [*(step["state"] for step in episode["steps"]), episode["final_state"]]
        states = [12 * row + col for row, col in coordinates]
        for step, state, next_state in zip(episode["steps"], states, states[1:], strict=False):
            probabilities = sum_probabilities(table[state][step["action"]])
            counter.add_outcome(
                step["action"], (next_state, step["reward"], next_state == 47), probabilities
            )
    counter.assert_expected_counts()


@pytest.mark.parametrize("rows", [[3, 2, 1], [12, 1, 1]], ids=["nearly even", "ragged"])
def test_sampling_is_unbiased_for_unequal_outcome_counts(api, rows):
    probabilities = [
        Counter({reward: 2 * reward / (count * (count + 1)) for reward in range(1, count + 1)})
        for count in rows
    ]
    transitions = [
        build_transition("here", action, "here", reward, probability)
        for action, outcomes in enumerate(probabilities)
        for reward, probability in outcomes.items()
    ]
    job = api.run(
        build_spec(build_mdp(transitions, max_episode_steps=30_000), "td_prediction", episodes=1)
    )
    counter = OutcomeCounter()
    for step in api.get_episode(job, 0)["steps"]:
        counter.add_outcome(step["action"], step["reward"], probabilities[step["action"]])
    counter.assert_expected_counts()


@pytest.mark.parametrize(
    "name", ["Maze-v0", "FrozenLake-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1"]
)
def test_reward_range_equals_that_of_the_model(name):
    rewards = build_model(name, {}).reward
    assert parse_config(name, {}).reward_range == (rewards.min(), rewards.max())
