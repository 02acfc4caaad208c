"""Known MDPs with behavior policies, logs sampled from them, and the baselines for those logs."""

from typing import NamedTuple

import numpy as np

from service.core.episodes import Episodes
from service.datasets.types import EpisodeLog

MAX_EPISODE_STEPS = 200


class LogProblem(NamedTuple):
    """A dense MDP. The states from `len(behavior)` up are terminal."""

    transitions: np.ndarray  # (states, actions, all states)
    rewards: np.ndarray  # the mean reward of each transition
    noise: float
    start: np.ndarray
    behavior: np.ndarray
    gamma: float

    def compute_q(self, policy):
        state_count = len(policy)
        continuing = self.transitions[:, :, :state_count]
        rewards = np.einsum("sat,sat->sa", self.transitions, self.rewards)
        chain = np.einsum("sa,sat->st", policy, continuing)
        system = np.eye(state_count) - self.gamma * chain
        values = np.linalg.solve(system, (policy * rewards).sum(axis=1))
        return rewards + self.gamma * continuing @ values

    def evaluate(self, policy):
        return self.start @ (policy * self.compute_q(policy)).sum(axis=1)

    def optimize_policy(self, allowed=None, fixed=0):
        """Policy iteration. One `allowed` action per state gets what `fixed` leaves."""
        allowed = np.ones(self.behavior.shape, bool) if allowed is None else allowed
        fixed = fixed * np.ones(self.behavior.shape)
        policy = self.behavior
        for _ in range(50):
            best = np.where(allowed, self.compute_q(policy) + 1e-10 * policy, -np.inf).argmax(
                axis=1
            )
            improved = fixed.copy()
            improved[np.arange(len(best)), best] += 1 - fixed.sum(axis=1)
            if (improved == policy).all():
                break
            policy = improved
        return policy


def build_random_problem(rng, trap_count=0, noise=0.0):
    """50 states, 4 actions and 4 successors. The behavior is 70% of the way to optimal."""
    state_count = 50 - 1 - trap_count
    transitions = np.zeros((state_count, 4, 50))
    for row in transitions.reshape(-1, 50):
        row[rng.choice(50, 4, replace=False)] = rng.dirichlet(np.ones(4))
    rewards = np.zeros_like(transitions)
    rewards[:, :, state_count:] = [1] + [-1] * trap_count
    uniform = np.full((state_count, 4), 0.25)
    problem = LogProblem(transitions, rewards, noise, np.eye(state_count)[0], uniform, 0.95)

    optimal_policy = problem.optimize_policy()
    q = problem.compute_q(optimal_policy)
    target = 0.7 * problem.evaluate(optimal_policy) + 0.3 * problem.evaluate(uniform)
    spread = q.std(axis=1).mean()
    perturbation = rng.normal(size=q.shape) * spread
    while True:
        for temperature in np.geomspace(10, 0.1, 60) * spread:
            logits = (q + perturbation) / temperature
            weights = np.exp(logits - logits.max(axis=1, keepdims=True))
            behavior = weights / weights.sum(axis=1, keepdims=True)
            if problem.evaluate(behavior) >= target:
                return problem._replace(behavior=behavior)
        perturbation *= 0.7


def build_noisy_problem(rng):
    return build_random_problem(rng, trap_count=3, noise=0.2)


def build_revenue_problem(rng):
    """Customers pay tens per step and leave at 3 to 30%. A fixed rule explores 10 to 20%."""
    state_count, action_count = 12, 4
    shape = state_count, action_count
    churn = np.clip(
        rng.uniform(0.05, 0.25, (state_count, 1)) * rng.lognormal(0, 0.3, shape), 0.03, 0.3
    )
    transitions = np.zeros((*shape, state_count + 1))
    for row in transitions.reshape(-1, state_count + 1):
        row[rng.choice(state_count, 3, replace=False)] = rng.dirichlet(np.ones(3))
    transitions *= 1 - churn[:, :, None]
    transitions[:, :, -1] = churn
    margins = rng.uniform(10, 50, (state_count, 1)) - rng.uniform(0, 10, shape)
    exploration = rng.uniform(0.1, 0.2)
    rule = np.eye(action_count)[rng.integers(action_count, size=state_count)]
    return LogProblem(
        transitions,
        np.broadcast_to(margins[:, :, None], transitions.shape),
        10.0,
        rng.dirichlet(np.ones(state_count)),
        (1 - exploration) * rule + exploration / action_count,
        0.99,
    )


def load_sepsis_problem(path):
    """ICU-Sepsis (Choudhary et al., 2024) from `dynamics.npz`, under its expert policy."""
    data, state_count = np.load(path), 713
    transitions, rewards, start, behavior = (
        data[name][:state_count] for name in ("tx_mat", "r_mat", "d_0", "expert_policy")
    )
    return LogProblem(transitions, rewards, 0.0, start, behavior, 1.0)


def sample_log(problem, episode_count, rng, with_propensities=False):
    """Roll out the behavior policy. States and actions are labeled with their indices."""

    def sample_rows(cumulative, rows):
        # Adding its index to each row makes one sorted array of all the rows.
        offsets = np.searchsorted(cumulative, rows + rng.random(len(rows)) * (1 - 1e-9), "right")
        return offsets - rows * (len(cumulative) // (round(cumulative[-1])))

    def accumulate_rows(probabilities):
        rows = probabilities.reshape(-1, probabilities.shape[-1]).cumsum(axis=1)
        return (rows / rows[:, -1:] + np.arange(len(rows))[:, None]).ravel()

    state_count, action_count, label_count = problem.transitions.shape
    action_table, outcome_table = map(accumulate_rows, (problem.behavior, problem.transitions))
    active = np.arange(episode_count)
    states = rng.choice(state_count, episode_count, p=problem.start / problem.start.sum())
    final_states, columns = np.empty(episode_count, np.int32), []
    for _ in range(MAX_EPISODE_STEPS):
        actions = sample_rows(action_table, states)
        next_states = sample_rows(outcome_table, states * action_count + actions)
        rewards = rng.normal(problem.rewards[states, actions, next_states], problem.noise)
        columns.append((active, states, actions, rewards))
        final_states[active] = next_states
        active, states = active[next_states < state_count], next_states[next_states < state_count]
    episodes, states, actions, rewards = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(episodes, kind="stable")
    states, actions = states[order].astype(np.int32), actions[order].astype(np.int32)
    return EpisodeLog(
        Episodes(
            np.bincount(episodes),
            final_states < state_count,
            final_states,
            np.full(episode_count, -1, np.int32),
            states,
            actions,
            rewards[order],
        ),
        list(range(label_count)),
        list(range(action_count)),
        propensities=problem.behavior[states, actions] if with_propensities else None,
    )


def compute_spibb_policies(problem, log, thresholds):
    """SPIBB (Laroche et al., 2019) with the estimated behavior policy; NaN in unlogged states.

    A threshold of 1 is maximum likelihood. Only the shape and gamma of `problem` are used.
    """
    episodes = log.episodes
    next_states = np.roll(episodes.states, -1)
    next_states[episodes.bounds[1:] - 1] = episodes.final_states
    counts, reward_sums = np.zeros((2, *problem.transitions.shape))
    np.add.at(counts, (episodes.states, episodes.actions, next_states), 1)
    np.add.at(reward_sums, (episodes.states, episodes.actions, next_states), episodes.rewards)
    pair_counts = counts.sum(axis=2)
    state_counts = pair_counts.sum(axis=1, keepdims=True)
    behavior = pair_counts / np.maximum(state_counts, 1)
    model = problem._replace(
        transitions=counts / np.maximum(pair_counts, 1)[:, :, None],
        rewards=reward_sums / np.maximum(counts, 1),
        behavior=behavior,
        gamma=min(problem.gamma, 1 - 1e-9),
    )
    for threshold in thresholds:
        is_trusted = pair_counts >= threshold
        policy = model.optimize_policy(is_trusted, behavior * ~is_trusted)
        yield np.where(state_counts > 0, policy, np.nan)
