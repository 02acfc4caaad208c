"""Each update rule on a small random MDP, against plain Python that replays the same episodes."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from service.algorithms.kernels.rng import LEARNER_STREAM, create_rng_state
from service.algorithms.learning.double_q_learning import train_double_q_learning
from service.algorithms.learning.driver import LoopBuffers, Strategy, Trainer, TrainingConfig
from service.algorithms.learning.dyna_q import train_dyna_q
from service.algorithms.learning.expected_sarsa import train_expected_sarsa
from service.algorithms.learning.importance import OnPolicy
from service.algorithms.learning.mc_control import train_mc_control
from service.algorithms.learning.mc_prediction import train_mc_prediction
from service.algorithms.learning.n_step_sarsa import train_n_step_sarsa
from service.algorithms.learning.prioritized_sweeping import train_prioritized_sweeping
from service.algorithms.learning.q_learning import train_q_learning
from service.algorithms.learning.q_table import Estimates
from service.algorithms.learning.return_statistics import (
    create_return_statistics,
    summarize_returns,
)
from service.algorithms.learning.returns import ReturnOptions
from service.algorithms.learning.sarsa import train_sarsa
from service.algorithms.learning.schedule import CompiledSchedule
from service.algorithms.learning.td_prediction import train_td_prediction
from service.algorithms.learning.traces import TraceOptions
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import Space

STATE_COUNT, ACTION_COUNT = SHAPE = (6, 3)
GAMMA, ALPHA, EPSILON, SEED = 0.9, 0.3, 0.4, 3
EPISODE_COUNT, STEP_LIMIT = 60, 9
# Distinct initial values leave no ties for the references to break.
INITIAL_Q = np.random.default_rng(1).normal(size=SHAPE)
UNIFORM_POLICY = np.full(SHAPE, 1 / ACTION_COUNT)
BUFFERS = LoopBuffers(max_chunk_size=100)


class Transition(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    terminated: bool

    @property
    def pair(self):
        return self.state, self.action

    def compute_target(self, bootstrap_value):
        return self.reward + (0 if self.terminated else GAMMA * bootstrap_value)


def build_problem():
    """Three outcomes per pair, of which the least likely terminates."""
    rng = np.random.default_rng(0)
    state, action, slot = np.indices((*SHAPE, 3)).reshape(3, -1)
    outcomes = Outcomes(
        state,
        action,
        probability=np.array([0.6, 0.3, 0.1])[slot],
        next_state=rng.integers(STATE_COUNT, size=len(slot)),
        reward=rng.normal(size=len(slot)),
        terminated=slot == 2,
    )
    space = Space.from_labels([*range(STATE_COUNT)], [*range(ACTION_COUNT)])
    return Problem(space, Mdp.from_outcomes(outcomes, ACTION_COUNT, np.eye(STATE_COUNT)[0]))


PROBLEM = build_problem()


def create_recording_trainer(**options):
    """Return a trainer, and the list that it fills with episodes as lists of transitions."""
    recorded = []

    def record_batch(batch):
        episodes = batch.episodes
        for index in range(len(episodes)):
            steps = slice(*episodes.bounds[index : index + 2])
            states = [*episodes.states[steps], episodes.final_states[index]]
            actions = [*episodes.actions[steps], episodes.final_actions[index]]
            flags = [False] * (len(states) - 2) + [not episodes.truncated[index]]
            columns = states, actions, episodes.rewards[steps], states[1:], actions[1:], flags
            recorded.append([Transition(*row) for row in zip(*columns, strict=False)])

    defaults = {
        "gamma": GAMMA,
        "step_limit": STEP_LIMIT,
        "max_episodes": EPISODE_COUNT,
        "alpha": CompiledSchedule(ALPHA),
        "exploration": CompiledSchedule(EPSILON),
        "seed": SEED,
    }
    config = TrainingConfig(**defaults | options)
    return Trainer(PROBLEM, config, on_episodes=record_batch, buffers=BUFFERS), recorded


def run_rule(train, initial=INITIAL_Q, **options):
    """Return the estimates that `train` reaches from `initial`, and its episodes."""
    trainer, episodes = create_recording_trainer(**options)
    return train(trainer, Estimates(initial, np.zeros(initial.shape, int))), episodes


def flatten_episodes(episodes):
    return [step for episode in episodes for step in episode]


def assert_estimates(estimates, expected_values, episodes):
    assert {episode[-1].terminated for episode in episodes} == {True, False}
    np.testing.assert_allclose(estimates.values, expected_values, rtol=0, atol=1e-7)
    counts = np.zeros(expected_values.shape, int)
    for step in flatten_episodes(episodes):
        counts[step.pair[: counts.ndim]] += 1
    assert estimates.visit_counts.tolist() == counts.tolist()


def generate_learner_bits():
    """Yield the learner's wyrand stream, computed with Python integers."""
    state = int(create_rng_state(SEED, LEARNER_STREAM)[0])
    while True:
        state = (state + 0xA0761D6478BD642F) % 2**64
        high, low = divmod(state * (state ^ 0xE7037ED1A0B428DB), 2**64)
        yield high ^ low


def sample_index(bits, count):
    return (next(bits) >> 32) * count >> 32


ONE_STEP_RULES = {
    "q_learning": (train_q_learning, {}, lambda q, action: q.max()),
    "sarsa": (train_sarsa, {}, lambda q, action: q[action]),
    "expected_sarsa": (
        train_expected_sarsa,
        {},
        lambda q, action: (1 - EPSILON) * q.max() + EPSILON * q.mean(),
    ),
    "expected_sarsa with softmax": (
        train_expected_sarsa,
        {"strategy": Strategy.SOFTMAX, "exploration": CompiledSchedule(0.5)},
        lambda q, action: np.average(q, weights=np.exp(q / 0.5)),
    ),
}


@pytest.mark.parametrize("case", ONE_STEP_RULES)
def test_one_step_rules(case):
    train, options, compute_bootstrap = ONE_STEP_RULES[case]
    estimates, episodes = run_rule(train, **options)
    q = INITIAL_Q.copy()
    for step in flatten_episodes(episodes):
        target = step.compute_target(compute_bootstrap(q[step.next_state], step.next_action))
        q[step.pair] += ALPHA * (target - q[step.pair])
    assert_estimates(estimates, q, episodes)


def test_double_q_learning_evaluates_with_the_other_table():
    estimates, episodes = run_rule(train_double_q_learning)
    tables, bits = np.stack([INITIAL_Q, INITIAL_Q]), generate_learner_bits()
    for step in flatten_episodes(episodes):
        index = sample_index(bits, 2)
        updated, other = tables[index], tables[1 - index]
        target = step.compute_target(other[step.next_state, updated[step.next_state].argmax()])
        updated[step.pair] += ALPHA * (target - updated[step.pair])
    assert_estimates(estimates, tables.mean(axis=0), episodes)


@pytest.mark.parametrize("planning_steps", [0, 4])
def test_dyna_q_plans_on_outcomes_in_proportion_to_their_frequency(planning_steps):
    estimates, episodes = run_rule(
        partial(train_dyna_q, planning_steps=planning_steps, max_outcomes=0)
    )
    q, bits, rewards_by_pair = INITIAL_Q.copy(), generate_learner_bits(), {}

    def update_q(step):
        q[step.pair] += ALPHA * (step.compute_target(q[step.next_state].max()) - q[step.pair])

    for step in flatten_episodes(episodes):
        update_q(step)
        observed = rewards_by_pair.setdefault(step.pair, defaultdict(list))
        observed[step.next_state, step.terminated].append(step.reward)
        for _ in range(planning_steps):
            pair = [*rewards_by_pair][sample_index(bits, len(rewards_by_pair))]
            samples = [
                Transition(*pair, np.mean(rewards), next_state, 0, terminated)
                for (next_state, terminated), rewards in reversed(rewards_by_pair[pair].items())
                for _ in rewards
            ]
            update_q(samples[int((next(bits) >> 11) / 2**53 * len(samples))])
    assert_estimates(estimates, q, episodes)


def test_prioritized_sweeping_with_enough_planning_solves_the_learned_model():
    train = partial(train_prioritized_sweeping, planning_steps=10_000, max_outcomes=0)
    (q, _), episodes = run_rule(train, alpha=CompiledSchedule(1.0))
    targets = defaultdict(list)
    for step in flatten_episodes(episodes):
        targets[step.pair].append(step.compute_target(q[step.next_state].max()))
    expected = [np.mean(samples) for samples in targets.values()]
    assert [q[pair] for pair in targets] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("planning_steps", [0, 3])
def test_prioritized_sweeping_updates_the_largest_error_first(planning_steps):
    train = partial(train_prioritized_sweeping, planning_steps=planning_steps, max_outcomes=0)
    estimates, episodes = run_rule(train, max_episodes=20)
    q, observed, queue = INITIAL_Q.copy(), defaultdict(list), {}

    def compute_error(pair):
        targets = [step.compute_target(max(q[step.next_state])) for step in observed[pair]]
        return sum(targets) / len(targets) - q[pair]

    def update_pair(pair):
        state, old_value = pair[0], q[pair[0]].max()
        q[pair] += ALPHA * compute_error(pair)
        for source, steps in observed.items():
            is_predecessor = any(step.next_state == state and not step.terminated for step in steps)
            if is_predecessor and q[state].max() != old_value:
                queue[source] = max(queue.get(source, 0), abs(compute_error(source)))

    for step in flatten_episodes(episodes):
        observed[step.pair].append(step)
        update_pair(step.pair)
        for _ in range(planning_steps):
            if queue:
                pair = max(queue, key=queue.get)
                del queue[pair]
                update_pair(pair)
    assert_estimates(estimates, q, episodes)


@pytest.mark.parametrize("is_accumulating", [False, True])
@pytest.mark.parametrize("train", [train_sarsa, train_q_learning])
def test_control_with_traces(train, is_accumulating):
    estimates, episodes = run_rule(partial(train, traces=TraceOptions(0.8, is_accumulating)))
    q = INITIAL_Q.copy()
    for episode in episodes:
        traces = np.zeros(SHAPE)
        for step in episode:
            next_q = q[step.next_state, step.next_action]
            bootstrap_value = next_q if train is train_sarsa else q[step.next_state].max()
            traces[step.pair] = 1 + is_accumulating * traces[step.pair]
            q += ALPHA * (step.compute_target(bootstrap_value) - q[step.pair]) * traces
            traces *= GAMMA * 0.8 * (next_q == bootstrap_value)
    assert_estimates(estimates, q, episodes)


@pytest.mark.parametrize("options", [TraceOptions(), TraceOptions(0.7), TraceOptions(0.7, True)])
def test_td_prediction(options):
    values = INITIAL_Q[:, 0].copy()
    train = partial(train_td_prediction, policy=UNIFORM_POLICY, traces=options)
    estimates, episodes = run_rule(train, values)
    for episode in episodes:
        traces = np.zeros(STATE_COUNT)
        for step in episode:
            traces[step.state] = 1 + options.is_accumulating * traces[step.state]
            td_error = step.compute_target(values[step.next_state]) - values[step.state]
            values += ALPHA * td_error * traces
            traces *= GAMMA * options.decay
    assert_estimates(estimates, values, episodes)


@pytest.mark.parametrize("n", [1, 3, 4, 50])
@pytest.mark.parametrize("is_control", [True, False], ids=["sarsa", "td_prediction"])
def test_n_step_rules(is_control, n):
    train = (
        train_n_step_sarsa if is_control else partial(train_td_prediction, policy=UNIFORM_POLICY)
    )
    table = (INITIAL_Q if is_control else INITIAL_Q[:, 0]).copy()
    estimates, episodes = run_rule(partial(train, n=n), table)
    for episode in episodes:
        bootstrap_values = {}
        for time, step in enumerate(episode):
            window = episode[time : time + n]
            next_entry = (window[-1].next_state, window[-1].next_action)[: table.ndim]
            # The steps that are still pending at the end share one bootstrap value.
            target = bootstrap_values.setdefault(time + len(window), table[next_entry])
            for later_step in reversed(window):
                target = later_step.compute_target(target)
            entry = step.pair[: table.ndim]
            table[entry] += ALPHA * (target - table[entry])
    assert_estimates(estimates, table, episodes)


def generate_returns(episode, final_value, keys, first_visit_only):
    """Yield (key, return) from the last step to the first. `keys` is parallel to `episode`."""
    discounted_return = final_value
    for time in reversed(range(len(episode))):
        discounted_return = episode[time].compute_target(discounted_return)
        if not first_visit_only or keys[time] not in keys[:time]:
            yield keys[time], discounted_return


@pytest.mark.parametrize("halves_after", [1, 30])
@pytest.mark.parametrize("penalty", [None, -10])
@pytest.mark.parametrize("first_visit_only", [False, True])
def test_mc_control(first_visit_only, penalty, halves_after):
    train = partial(train_mc_control, options=ReturnOptions(first_visit_only, penalty))
    estimates, episodes = run_rule(train, halves_after=halves_after)
    q, counts = INITIAL_Q.copy(), np.zeros(SHAPE, int)
    for episode in episodes:
        final_value = penalty or q[episode[-1].next_state, episode[-1].next_action]
        pairs = [step.pair for step in episode]
        for pair, target in generate_returns(episode, final_value, pairs, first_visit_only):
            q[pair] += halves_after / (halves_after + counts[pair]) * (target - q[pair])
            counts[pair] += 1
    np.testing.assert_allclose(estimates.values, q, rtol=0, atol=1e-7)
    assert estimates.visit_counts.tolist() == counts.tolist()


@pytest.mark.parametrize("first_visit_only", [False, True])
def test_mc_prediction_and_its_standard_error(first_visit_only):
    trainer, episodes = create_recording_trainer()
    statistics = create_return_statistics(STATE_COUNT, ReturnOptions(first_visit_only))
    train_mc_prediction(trainer, statistics, UNIFORM_POLICY, OnPolicy())
    sums, counts = np.zeros((2, EPISODE_COUNT, STATE_COUNT))
    for index, episode in enumerate(episodes):
        final_state, states = episode[-1].next_state, [step.state for step in episode]
        final_value = sums[:, final_state].sum() / max(counts[:, final_state].sum(), 1)
        for state, sample in generate_returns(episode, final_value, states, first_visit_only):
            sums[index, state] += sample
            counts[index, state] += 1
    visits, sample_counts = counts.sum(axis=0), np.count_nonzero(counts, axis=0)
    values = sums.sum(axis=0) / visits
    squared_residuals = ((sums - values * counts) ** 2).sum(axis=0)
    errors = np.sqrt(squared_residuals * sample_counts / (sample_counts - 1)) / visits
    tables = summarize_returns(statistics)
    assert tables["counts"].tolist() == visits.tolist()
    np.testing.assert_allclose([tables["values"], tables["stderr"]], [values, errors], atol=1e-7)


def test_ucb_selects_untried_actions_and_then_the_highest_bound():
    _, episodes = run_rule(
        train_q_learning, strategy=Strategy.UCB, exploration=CompiledSchedule(2.0)
    )
    q, counts, non_greedy_count = INITIAL_Q.copy(), np.zeros(SHAPE), 0
    for step in flatten_episodes(episodes):
        state_counts = counts[step.state]
        if state_counts.all():
            bounds = q[step.state] + 2 * np.sqrt(np.log(state_counts.sum()) / state_counts)
            assert step.action == bounds.argmax()
            non_greedy_count += step.action != q[step.state].argmax()
        else:
            assert counts[step.pair] == 0
        q[step.pair] += ALPHA * (step.compute_target(q[step.next_state].max()) - q[step.pair])
        counts[step.pair] += 1
    assert non_greedy_count > 10


def test_exploring_starts_are_uniform_and_are_not_recorded():
    estimates, episodes = run_rule(
        train_sarsa,
        max_episodes=18_000,
        exploring_starts=CompiledSchedule(1.0),
        exploring_step_limit=1,
    )
    assert episodes == []
    assert estimates.visit_counts.sum() == 18_000
    np.testing.assert_allclose(estimates.visit_counts, 1000, atol=120)


@pytest.mark.parametrize(
    ("share", "real_start_count"),
    [(CompiledSchedule(0.75), 25), (CompiledSchedule(1.0, episode_decrement=0.02), 75)],
)
def test_the_recorded_episodes_are_those_from_the_real_start(share, real_start_count):
    estimates, episodes = run_rule(
        train_q_learning, max_episodes=100, exploring_starts=share, exploring_step_limit=1
    )
    assert len(episodes) == real_start_count
    assert {episode[0].state for episode in episodes} == {0}
    assert max(map(len, episodes)) == STEP_LIMIT
    exploring_step_count = estimates.visit_counts.sum() - len(flatten_episodes(episodes))
    assert exploring_step_count == 100 - real_start_count
