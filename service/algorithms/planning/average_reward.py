"""The average-reward criterion, by multichain policy iteration (Puterman, 9.2 and 10.3).

Termination counts as an absorbing state with reward 0. Every quantity comes from a linear system,
so periodic chains need no special treatment.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from service.algorithms.planning.graph import label_recurrent_classes
from service.algorithms.planning.linear_system import PolicyEvaluationSystem
from service.algorithms.planning.solver import solve_mdp
from service.algorithms.planning.solver_config import SolverMethod
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.progress import CancellationCheck

INITIAL_POLICY_GAMMA = 0.999
OCCUPANCY_GAMMA = 1 - 1e-6
TIE_TOLERANCE = 1e-12
"""The relative difference up to which two actions tie, unless evaluation is less accurate."""
RELATIVE_RESIDUAL = 1e-13


class AverageRewardSolution(NamedTuple):
    """Arrays with shape (n_states,). `gain` and `bias` are NaN where a state has no actions."""

    gain: FloatArray
    """The long-run reward per step."""
    bias: FloatArray
    """The expected sum of the differences between reward and gain (its Cesàro limit)."""
    policy: IntArray


def solve_average_reward(
    mdp: SparseMdp,
    *,
    method: SolverMethod = "value_iteration",
    check_cancelled: CancellationCheck = lambda: None,
) -> AverageRewardSolution:
    """Find a policy of `mdp` with the highest gain in every state and, among those, bias.

    Args:
        mdp: The model.
        method: The solver of the discounted problem that provides the initial policy.
        check_cancelled: Called periodically; raises to abort.

    Raises:
        IllConditionedError: If a policy cannot be evaluated in double precision.
    """
    discounted_tolerance = 1e-6 * (mdp.max_abs_reward or 1)
    policy = solve_mdp(
        mdp,
        INITIAL_POLICY_GAMMA,
        discounted_tolerance,
        method=method,
        check_cancelled=check_cancelled,
    ).policy
    evaluation = _ChainEvaluation(mdp.apply_deterministic_policy(policy), check_cancelled)
    tolerance, allowed = TIE_TOLERANCE, mdp.action_mask
    while True:
        new_policy = _improve_policy(mdp, allowed, policy, evaluation, tolerance)
        if (new_policy == policy).all():
            return evaluation.build_solution(policy)
        candidate = _ChainEvaluation(mdp.apply_deterministic_policy(new_policy), check_cancelled)
        if candidate.is_better_than(evaluation):
            policy, evaluation, allowed = new_policy, candidate, mdp.action_mask
            continue
        # An action can tie to within rounding error on each step and still lose gain in total.
        gain_loss = evaluation.gain - candidate.gain
        loses_gain = (new_policy != policy) & (gain_loss > TIE_TOLERANCE * mdp.max_abs_reward)
        if loses_gain.any():
            allowed = allowed.copy()
            allowed[loses_gain, new_policy[loses_gain]] = False
        else:
            tolerance *= 10  # The apparent improvement was rounding error.


def evaluate_average_reward(
    mdp: SparseMdp,
    action_probabilities: FloatArray,
    *,
    check_cancelled: CancellationCheck = lambda: None,
) -> AverageRewardSolution:
    """Compute the gain and bias of the policy `action_probabilities`, shape (n_states, n_actions).

    The result's `policy` carries no information. `check_cancelled` raises to abort.
    """
    chain = mdp.apply_stochastic_policy(action_probabilities)
    return _ChainEvaluation(chain, check_cancelled).build_solution(np.zeros(mdp.n_states, int))


def compute_relative_q(mdp: SparseMdp, solution: AverageRewardSolution) -> FloatArray:
    """Return r − gain + P bias for `solution`, shape (n_states, n_actions).

    An entry is NaN if its action is illegal, or changes the gain and so has no finite value.
    """
    gain = solution.gain[:, None]
    gain_change = np.abs(mdp.compute_expectation(solution.gain) - gain)
    keeps_gain = gain_change <= 1e3 * TIE_TOLERANCE * mdp.max_abs_reward
    return np.where(keeps_gain, mdp.compute_q(solution.bias, 1.0) - gain, np.nan)


class _ChainEvaluation:
    """The first terms of the Laurent series of the discounted values of `chain` at gamma 1.

    Entering the reference state of a recurrent class ends a renewal cycle. Treating that as
    termination leaves one nonsingular system, which gives every term.
    """

    def __init__(self, chain: SparseMdp, check_cancelled: CancellationCheck) -> None:
        self.chain = chain
        self.classes = label_recurrent_classes(chain)
        self.is_recurrent = self.classes != NO_INDEX
        self.references = _select_reference_states(chain, self.classes, check_cancelled)
        self.renewal_matrix = chain.transition_matrix[:, self.references]
        cycle_matrix = chain.transition_matrix.copy()
        cycle_matrix.data[np.isin(cycle_matrix.indices, self.references)] = 0
        cycle_matrix.eliminate_zeros()
        end_probability = chain.termination_probability + self.renewal_matrix.sum(axis=1)[:, None]
        self.system = PolicyEvaluationSystem(
            SparseMdp(cycle_matrix, chain.rewards, end_probability), 1.0, check_cancelled
        )
        self.cycle_lengths = self._sum_over_cycle(np.ones(chain.n_states))[self.references]

        rewards = np.where(chain.has_actions, chain.rewards[:, 0], 0.0)
        self.gain = self._compute_limit(rewards)
        # The bias multiplies an error of the gain by the cycle length, so refine the gain once.
        self.gain += self._compute_limit(rewards - self.gain)
        self.bias = self._compute_deviation(rewards - self.gain)

    @cached_property
    def second_order_term(self) -> FloatArray:
        """The term after the bias. It ranks actions that tie in gain and bias."""
        return self._compute_deviation(-self.bias)

    def is_better_than(self, other: "_ChainEvaluation") -> bool:
        """Compare the terms with those of `other`, lexicographically."""
        for name in ("gain", "bias", "second_order_term"):
            term, other_term = getattr(self, name), getattr(other, name)
            difference = term - other_term
            scale = max(np.abs(term).max(), self.chain.max_abs_reward)
            if np.abs(difference).max() > TIE_TOLERANCE * scale:
                return bool(difference.max() > -difference.min())
        return False

    def build_solution(self, policy: IntArray) -> AverageRewardSolution:
        gain, bias = np.where(self.chain.has_actions, (self.gain, self.bias), np.nan) + 0.0
        return AverageRewardSolution(gain, bias, policy)

    def _sum_over_cycle(self, rewards: FloatArray) -> FloatArray:
        """Return the expected sum of `rewards` until a reference state is entered."""
        return self.system.solve_for_rewards(rewards, RELATIVE_RESIDUAL * np.abs(rewards).max())

    def _compute_limit(self, rewards: FloatArray) -> FloatArray:
        """Return the long-run mean of `rewards` from each state."""
        if not len(self.references):
            return np.zeros(len(rewards))
        means = self._sum_over_cycle(rewards)[self.references] / self.cycle_lengths
        if len(means) == 1 and not self.chain.can_terminate.any():
            return np.asarray(means[0] * self.chain.has_actions)
        transient_means = self._sum_over_cycle(self.renewal_matrix @ means)
        return np.where(self.is_recurrent, means[self.classes], transient_means)

    def _compute_deviation(self, rewards: FloatArray) -> FloatArray:
        """Solve x = `rewards` + P x for the x with long-run mean 0, which `rewards` must have."""
        relative_values = self._sum_over_cycle(rewards)
        return relative_values - self._compute_limit(relative_values)


def _select_reference_states(
    chain: SparseMdp, classes: IntArray, check_cancelled: CancellationCheck
) -> IntArray:
    """Return the most visited state of each recurrent class in `classes`, in class order.

    A rarely visited reference state, such as a full queue, would make the system ill-conditioned.
    """
    states = np.flatnonzero(classes != NO_INDEX)
    if not len(states):
        return states
    # The discounted occupancy solves the Bellman equations of the transposed matrix.
    matrix = sparse.csr_array(chain.transition_matrix[states][:, states].T)
    transposed = SparseMdp(matrix, np.ones((len(states), 1)), 1 - matrix.sum(axis=1)[:, None])
    system = PolicyEvaluationSystem(transposed, OCCUPANCY_GAMMA, check_cancelled)
    states = states[np.argsort(-system.solve(1e-2, np.zeros(len(states))), kind="stable")]
    return states[np.unique(classes[states], return_index=True)[1]]


def _improve_policy(
    mdp: SparseMdp,
    allowed: BoolArray,
    policy: IntArray,
    evaluation: _ChainEvaluation,
    tolerance: float,
) -> IntArray:
    """Improve `policy` in the first term of its `evaluation` that an `allowed` action improves."""
    states = np.arange(mdp.n_states)
    candidates = allowed
    for name in ("gain", "bias", "second_order_term"):
        term = getattr(evaluation, name)
        scores = mdp.compute_expectation(term)
        if name == "bias":
            scores += np.where(candidates, mdp.rewards, 0)
        advantages = np.where(candidates, scores - scores[states, policy, None], -np.inf)
        margins = tolerance * (np.abs(term) + evaluation.chain.max_abs_reward)
        is_improved = advantages.max(axis=1) > margins
        if is_improved.any():
            return np.where(is_improved, advantages.argmax(axis=1), policy)
        candidates = advantages >= -margins[:, None]
        if candidates.sum(axis=1).max() <= 1:
            break
    return policy
