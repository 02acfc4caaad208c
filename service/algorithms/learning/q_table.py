"""The table of action values, and the epsilon-greedy, softmax and UCB policies over it."""

import math
from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.intrinsics import expect_false, select_branchless
from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import (
    POLICY_STREAM,
    create_rng_state,
    next_uint64,
    sample_uniform,
    to_bounded_int,
)
from service.algorithms.learning.driver import Strategy, Trainer, TrainingConfig
from service.algorithms.learning.loop import Learner, Step
from service.core.arrays import NO_INDEX, Array, BoolArray, FloatArray, IntArray

Q_ENTRY_DTYPE = np.dtype([("q", np.float64), ("visit_count", np.int64)])
ARGMAX_CACHE_DTYPE = np.dtype(
    [
        ("max_q", np.float64),
        ("second_best_bound", np.float64),
        ("best_action", np.int64),
        ("tied_actions", np.int32, 2),
    ]
)
"""Per state: the maximum Q-value, an upper bound on the others, and the greedy action (`NO_INDEX`
if tied). A random element of `tied_actions` is a greedy action, or `NO_INDEX` if more than two
actions tie."""
ILLEGAL = -1
"""The `visit_count` that marks an illegal action. Its Q-value is minus infinity."""


class Estimates(NamedTuple):
    """A learner's initial or final table.

    Both arrays have shape (n_states, n_actions) for action values, or (n_states,) for state
    values. Illegal actions, and states without actions, are returned with value NaN and count 0.
    """

    values: FloatArray
    visit_counts: IntArray


@compile_methods
class QTable(NamedTuple):
    """Action values with visit counts. It is also the `Actor` of every control algorithm."""

    entries: Array
    """`Q_ENTRY_DTYPE` array of shape (n_states, n_actions)."""
    argmax_cache: Array
    """Maintained by `set_q`, so that a typical step does not scan a state's actions."""
    strategy: int
    """The value of a `Strategy`."""
    has_illegal_actions: bool
    """Whether any state has both legal and illegal actions."""
    rng_state: Array

    def get_q(self, state: int, action: int) -> float:
        return self.entries[state, action]["q"]  # type: ignore[no-any-return]

    def get_max_q(self, state: int) -> float:
        return self.argmax_cache[state]["max_q"]  # type: ignore[no-any-return]

    def record_visit(self, state: int, action: int) -> int:
        """Increment the visit count of (`state`, `action`), and return its previous value."""
        entry = self.entries[state, action]
        entry["visit_count"] += 1
        return entry["visit_count"] - 1  # type: ignore[no-any-return]

    def set_q(self, state: int, action: int, q: float) -> None:
        """Set Q(`state`, `action`) to `q`, and rescan the state if its argmax may have changed."""
        entry, cached = self.entries[state, action], self.argmax_cache[state]
        has_changed, entry["q"] = q != entry["q"], q
        if action == cached["best_action"]:
            cached["max_q"] = q
        else:
            cached["second_best_bound"] = max(cached["second_best_bound"], q)
        if expect_false(has_changed & (not cached["second_best_bound"] < cached["max_q"])):
            self.refresh_argmax(state)

    def refresh_argmax(self, state: int) -> None:
        max_q, second_best_q = self.get_q(state, 0), -math.inf
        first_argmax, last_argmax, tie_count = 0, 0, 1
        for action in range(1, self.entries.shape[1]):
            q = self.get_q(state, action)
            first_argmax = select_branchless(q > max_q, action, first_argmax)
            last_argmax = select_branchless(q >= max_q, action, last_argmax)
            tie_count = select_branchless(q > max_q, 1, tie_count + (q == max_q))
            max_q, second_best_q = max(max_q, q), max(second_best_q, min(max_q, q))
        cached = self.argmax_cache[state]
        cached["max_q"], cached["second_best_bound"] = max_q, second_best_q
        cached["best_action"] = select_branchless(tie_count == 1, first_argmax, NO_INDEX)
        cached["tied_actions"][0] = select_branchless(tie_count > 2, NO_INDEX, first_argmax)
        cached["tied_actions"][1] = select_branchless(tie_count > 2, NO_INDEX, last_argmax)

    def apply_update(self, state: int, action: int, target: float, step_size: float) -> None:
        """Q(`state`, `action`) += `step_size` * (`target` - Q(`state`, `action`))."""
        q = self.get_q(state, action)
        self.set_q(state, action, q + step_size * (target - q))

    def apply_td_update(self, step: Step, bootstrap_value: float) -> None:
        """Count the visit in `step`, and update its Q-value toward the one-step TD target."""
        td_target = step.compute_td_target(bootstrap_value)
        step_size = step.step_size_rule.get_step_size(self.record_visit(step.state, step.action))
        self.apply_update(step.state, step.action, td_target, step_size)

    def select_action(self, state: int, exploration: float) -> int:
        """Sample a legal action in `state`. `exploration` is the parameter of `strategy`."""
        if expect_false(self.strategy != Strategy.EPSILON_GREEDY):
            if self.strategy == Strategy.UCB:
                return self.select_ucb_action(state, exploration)
            return self.sample_softmax_action(state, exploration)
        bits = next_uint64(self.rng_state)
        should_explore = np.uint32(bits) < exploration * 2.0**32
        random_action = np.int64(to_bounded_int(bits, self.entries.shape[1]))
        greedy_action = self.argmax_cache[state]["tied_actions"][to_bounded_int(bits, 2)]
        action: int = select_branchless(should_explore, random_action, greedy_action)
        if expect_false(
            action == NO_INDEX
            or (
                self.has_illegal_actions
                and self.entries[state, np.uint32(action)]["visit_count"] == ILLEGAL
            )
        ):
            return self.sample_legal_action(
                state, -math.inf if should_explore else self.get_max_q(state)
            )
        return action

    def select_greedy_action(self, state: int) -> int:
        """Return an action that maximizes Q(`state`, ·), breaking ties uniformly at random."""
        best_action: int = self.argmax_cache[state]["best_action"]
        if best_action == NO_INDEX:
            return self.sample_legal_action(state, self.get_max_q(state))
        return best_action

    def select_next_action(self, step: Step) -> tuple[int, float]:
        """Return the action to take after `step` and its Q-value; (`NO_INDEX`, 0) if terminated."""
        if step.terminated:
            return NO_INDEX, 0.0
        action = self.select_action(step.next_state, step.exploration)
        return action, self.get_q(step.next_state, np.uint32(action))  # type: ignore[arg-type]

    def sample_legal_action(self, state: int, min_q: float) -> int:
        """Sample uniformly from the legal actions in `state` whose Q-value is at least `min_q`."""
        while True:
            action = to_bounded_int(next_uint64(self.rng_state), self.entries.shape[1])
            entry = self.entries[state, action]
            if entry["visit_count"] != ILLEGAL and not entry["q"] < min_q:
                return action

    def compute_softmax_weight(self, state: int, action: int, temperature: float) -> float:
        return math.exp((self.get_q(state, action) - self.get_max_q(state)) / temperature)

    def sample_softmax_action(self, state: int, temperature: float) -> int:
        # Weighted reservoir sampling, which needs one pass and no scratch array.
        selected, total_weight = NO_INDEX, 0.0
        for action in range(self.entries.shape[1]):
            weight = self.compute_softmax_weight(state, action, temperature)
            total_weight += weight
            is_selected = sample_uniform(self.rng_state) * total_weight < weight
            selected = action if is_selected else selected
        return self.sample_legal_action(state, -math.inf) if selected == NO_INDEX else selected

    def select_ucb_action(self, state: int, scale: float) -> int:
        """Return an action that maximizes Q + `scale` √(ln N(state) / N(state, action)).

        Untried actions come first, and ties are broken uniformly at random.
        """
        state_count = 0
        for action in range(self.entries.shape[1]):
            state_count += max(self.entries[state, action]["visit_count"], 0)
        log_count = math.log(max(state_count, 1))
        selected, max_bound, tie_count = 0, -math.inf, 0
        for action in range(self.entries.shape[1]):
            count = self.entries[state, action]["visit_count"]
            if count == ILLEGAL:
                continue
            bound = (
                self.get_q(state, action) + scale * math.sqrt(log_count / count)
                if count
                else math.inf
            )
            if bound > max_bound or tie_count == 0:
                selected, max_bound, tie_count = action, bound, 1
            elif bound == max_bound:
                tie_count += 1
                if to_bounded_int(next_uint64(self.rng_state), tie_count) == 0:
                    selected = action
        return selected

    def compute_expected_q(self, state: int, exploration: float) -> float:
        """Return the expectation of Q(`state`, ·) under the policy of `select_action`."""
        if expect_false(self.strategy == Strategy.UCB):
            return self.get_q(state, self.select_ucb_action(state, exploration))
        use_softmax = self.strategy == Strategy.SOFTMAX
        weighted_sum = total_weight = 0.0
        for action in range(self.entries.shape[1]):
            if self.entries[state, action]["visit_count"] != ILLEGAL:
                weight = (
                    self.compute_softmax_weight(state, action, exploration)
                    if expect_false(use_softmax)
                    else 1.0
                )
                weighted_sum += weight * self.get_q(state, action)
                total_weight += weight
        mean_q = weighted_sum / total_weight
        return (
            mean_q
            if use_softmax
            else self.get_max_q(state) + exploration * (mean_q - self.get_max_q(state))
        )


def create_q_table(initial: Estimates, action_mask: BoolArray, config: TrainingConfig) -> QTable:
    """Return a table that holds a copy of `initial`.

    Args:
        initial: Finite Q-values and their visit counts, each of shape (n_states, n_actions).
        action_mask: The legal actions, with the same shape.
        config: Provides the seed and the type of exploration.
    """
    entries = np.empty(action_mask.shape, Q_ENTRY_DTYPE)
    entries["q"] = q = np.where(action_mask, initial.values, -np.inf)
    entries["visit_count"] = np.where(action_mask, initial.visit_counts, ILLEGAL)
    # An infinite bound makes the first change to a state refresh its argmax.
    argmax_cache = np.empty(len(action_mask), ARGMAX_CACHE_DTYPE)
    argmax_cache["max_q"], argmax_cache["second_best_bound"] = q.max(axis=1), np.inf
    argmax_cache["best_action"] = argmax_cache["tied_actions"] = NO_INDEX
    has_illegal_actions = bool((action_mask != action_mask[:, :1]).any())
    rng_state = create_rng_state(config.seed, POLICY_STREAM)
    return QTable(entries, argmax_cache, config.strategy.value, has_illegal_actions, rng_state)


def extract_estimates(table: QTable) -> Estimates:
    """Return a copy of the Q-values and visit counts in `table`."""
    visit_counts = table.entries["visit_count"]
    values = np.where(visit_counts == ILLEGAL, np.nan, table.entries["q"])
    return Estimates(values, np.maximum(visit_counts, 0))


def train_control(trainer: Trainer, table: QTable, learner: Learner) -> Estimates:
    """Run `learner` with `table` as the actor, and return the final estimates of `table`."""
    trainer.train(table, learner, lambda: extract_estimates(table))
    return extract_estimates(table)
