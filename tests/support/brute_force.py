"""A reference solver for small MDPs, which enumerates the policies in exact rational arithmetic."""

from fractions import Fraction
from itertools import product

from tests.support.problems import build_transition

NEARLY_ONE = 1 - Fraction(1, 10**40)
"""A discount factor at which the discounted values reveal the gain and the bias."""


def generate_transitions(rng, rewards, weights=(1, 1, 2, 3), max_states=4, terminal_rate=0.15):
    """Sample an MDP with illegal actions, terminal flags, repeated outcomes and terminal states."""
    n_states, transitions = rng.randint(1, max_states), []
    for state in range(n_states):
        for action in rng.sample(range(3), rng.randint(1, 3)):
            outcome_weights = rng.choices(weights, k=rng.choice([1, 1, 2, 3]))
            for weight in outcome_weights:
                terminates = rng.random() < terminal_rate
                next_state = rng.randrange(n_states + terminates)
                probability = Fraction(weight, sum(outcome_weights))
                is_flagged = terminates and next_state < n_states
                transitions.append(
                    build_transition(
                        state, action, next_state, rng.choice(rewards), probability, is_flagged
                    )
                )
    rng.shuffle(transitions)
    return transitions


def get_actions_by_state(transitions):
    return {
        state: sorted({row["action"] for row in transitions if row["state"] == state})
        for state in sorted({row["state"] for row in transitions})
    }


def compute_policy_values(transitions, policy, gamma):
    """Return the value by state of `policy`, which maps states to actions. None is unbounded."""
    probabilities = {state: {action: 1} for state, action in policy.items()}
    return _evaluate_policy(transitions, probabilities, gamma)[0]


def compute_random_policy_values(transitions, gamma):
    uniform_policy = {
        state: dict.fromkeys(actions, Fraction(1, len(actions)))
        for state, actions in get_actions_by_state(transitions).items()
    }
    return _evaluate_policy(transitions, uniform_policy, gamma)[0]


def compute_optimal_values(transitions, gamma):
    actions_by_state = get_actions_by_state(transitions)
    candidates, positive_cycle_states = {state: [] for state in actions_by_state}, set()
    for actions in product(*actions_by_state.values()):
        policy = {state: {action: 1} for state, action in zip(candidates, actions, strict=True)}
        values, cycle_states = _evaluate_policy(transitions, policy, gamma)
        positive_cycle_states |= cycle_states
        for state, value in values.items():
            candidates[state] += [] if value is None else [value]
    successors = {state: set() for state in actions_by_state}
    for row in transitions:
        if not row["terminal"] and row["next_state"] in actions_by_state:
            successors[row["state"]].add(row["next_state"])
    return {
        state: None
        if _find_reachable(state, successors) & positive_cycle_states
        else max(values, default=None)
        for state, values in candidates.items()
    }


def split_gain_and_bias(value):
    """Return the gain and bias in `value`, a value at gamma NEARLY_ONE: gain / (1 − γ) + bias."""
    gain = (value * (1 - NEARLY_ONE)).limit_denominator(10**15)
    return float(gain), float(value - gain / (1 - NEARLY_ONE))


def compute_horizon_value(transitions, state, horizon, gamma, terminal_values, combine=max):
    """Return the value of `state` by searching the whole tree of `horizon` decisions.

    `combine` maps the values of a state's actions to the value of the state.
    """
    if not (rows := [row for row in transitions if row["state"] == state]):
        return 0
    if horizon == 0:
        return terminal_values[state]
    q = {}
    for row in rows:
        outcome_value = row["reward"]
        if not row["terminal"]:
            outcome_value += gamma * compute_horizon_value(
                transitions, row["next_state"], horizon - 1, gamma, terminal_values, combine
            )
        q[row["action"]] = q.get(row["action"], 0) + row["probability"] * outcome_value
    return combine(list(q.values()))


def _evaluate_policy(transitions, action_probabilities, gamma):
    """Return the values by state (None if unbounded), and the states with positive gain."""
    states, gamma = list(action_probabilities), Fraction(gamma)
    rewards, successors = dict.fromkeys(states, 0), {state: {} for state in states}
    for row in transitions:
        state, next_state = row["state"], row["next_state"]
        probability = action_probabilities[state].get(row["action"], 0) * row["probability"]
        rewards[state] += probability * Fraction(row["reward"])
        if probability and not row["terminal"] and next_state in successors:
            successors[state].setdefault(next_state, 0)
            successors[state][next_state] += gamma * probability
    reachable = {state: _find_reachable(state, successors) for state in states}
    recurrent = {
        state
        for state in states
        if all(state in reachable[s] and sum(successors[s].values()) == 1 for s in reachable[state])
    }
    positive_gain_states = {
        state
        for state in recurrent
        if _compute_gain(sorted(reachable[state]), successors, rewards) > 0
    }
    bounded = [s for s in states if not any(rewards[t] for t in reachable[s] & recurrent)]
    transient = [state for state in bounded if state not in recurrent]
    transient_values = _solve_equations(
        [[(s == t) - successors[s].get(t, 0) for t in transient] + [rewards[s]] for s in transient]
    )
    values = dict.fromkeys(bounded, 0) | dict(zip(transient, transient_values, strict=True))
    return dict.fromkeys(states) | values, positive_gain_states


def _compute_gain(states, successors, rewards):
    """Return the mean reward under the stationary distribution of the recurrent class `states`."""
    balance = [[(s == t) - successors[s].get(t, 0) for s in states] + [0] for t in states[1:]]
    distribution = _solve_equations([*balance, [1] * (len(states) + 1)])
    return sum(weight * rewards[s] for weight, s in zip(distribution, states, strict=True))


def _solve_equations(equations):
    """Solve by Gauss-Jordan elimination. Each equation ends with its right-hand side."""
    for i in range(len(equations)):
        pivot = next(j for j in range(i, len(equations)) if equations[j][i])
        equations[i], equations[pivot] = equations[pivot], equations[i]
        row = equations[i] = [Fraction(cell) / equations[i][i] for cell in equations[i]]
        for j, other in enumerate(equations):
            if j != i and other[i]:
                equations[j] = [a - other[i] * b for a, b in zip(other, row, strict=True)]
    return [row[-1] for row in equations]


def _find_reachable(start_state, successors):
    visited = [start_state]
    for state in visited:
        visited += [next_state for next_state in successors[state] if next_state not in visited]
    return set(visited)
