"""Policy iteration and policy evaluation on a log, with shrunk action values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from service.algorithms.offline.fixed_point import solve_fixed_point
from service.algorithms.offline.pair_model import PairModel
from service.algorithms.offline.shrinkage import Posterior, compute_posterior
from service.core.arrays import FloatArray
from service.core.progress import CancellationCheck

MAX_GAMMA = 1 - 1e-10
"""Keeps the linear systems regular for a policy that never terminates."""
MAX_ROUNDS = 30
RELATIVE_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class PolicyFit:
    """A policy on the model in which each action's outcomes are mixed with those of its state."""

    model: PairModel
    gamma: float
    posterior: Posterior
    policy: FloatArray
    """The probability of each pair. What a state lacks to 1 is that of unlogged actions, which are
    assumed to have the outcomes of the behavior policy."""

    @cached_property
    def outcome_policy(self) -> FloatArray:
        """The probability that a step draws from the logged outcomes of each pair."""
        model, own = self.model, self.policy * self.posterior.weights
        return (
            own + np.maximum(1 - model.sum_by_state(own), 0)[model.states] * model.behavior_policy
        )

    @cached_property
    def discounted_chain(self) -> Any:
        return self.model.build_chain(min(self.gamma, MAX_GAMMA) * self.outcome_policy)

    @cached_property
    def values(self) -> FloatArray:
        """The value of each state, or 0 if it has no logged action. Shape (n_states,)."""
        rewards = self.outcome_policy * self.model.rewards + self.policy * self.posterior.offsets
        return solve_fixed_point(self.discounted_chain, self.model.sum_by_state(rewards))

    @cached_property
    def q(self) -> FloatArray:
        """The posterior mean of each pair's value."""
        model, (weights, offsets, *_) = self.model, self.posterior
        means = model.rewards + self.gamma * (model.transition_matrix @ self.values)
        q: FloatArray = weights * means + (1 - weights) * model.average_over_behavior(means)
        return q + offsets

    def compute_occupancy(self, start: FloatArray) -> FloatArray:
        """Return the expected discounted visits to each state from the distribution `start`."""
        return np.maximum(solve_fixed_point(self.discounted_chain.T, start), 0)


def fit_behavior_policy(model: PairModel, gamma: float) -> PolicyFit:
    """Evaluate the logged action frequencies on the maximum-likelihood model."""
    ones, zeros = np.ones_like(model.rewards), np.zeros_like(model.rewards)
    return PolicyFit(model, gamma, Posterior(ones, zeros, zeros, zeros), model.behavior_policy)


def add_shrinkage(behavior_fit: PolicyFit) -> PolicyFit:
    """Return `behavior_fit` with the posterior that its TD targets imply.

    The posterior is not refitted for other policies: their values are optimized on the same noise,
    which would then pass for real differences between actions.
    """
    model = behavior_fit.model
    targets = model.compute_targets(behavior_fit.values, behavior_fit.gamma)
    return replace(behavior_fit, posterior=compute_posterior(model, *targets))


def optimize_policy(fit: PolicyFit, check_cancelled: CancellationCheck) -> PolicyFit:
    """Run policy iteration from `fit`, selecting by posterior mean minus one standard deviation.

    `check_cancelled` is called once per round.
    """
    for _ in range(MAX_ROUNDS):
        check_cancelled()
        policy = _select_actions(fit)
        if (policy == fit.policy).all():
            break
        fit = replace(fit, policy=policy)
    return fit


def _select_actions(fit: PolicyFit) -> FloatArray:
    """Return the one-hot policy with the highest lower bounds. Ties keep the likeliest action."""
    model = fit.model
    bounds = fit.q - np.sqrt(fit.posterior.variances)
    bounds += RELATIVE_TIE_TOLERANCE * np.abs(bounds).max() * fit.policy
    pair_counts = np.diff(model.state_offsets)
    starts = model.state_offsets[:-1][pair_counts > 0]
    is_best = bounds == np.repeat(np.maximum.reduceat(bounds, starts), pair_counts[pair_counts > 0])
    candidates = np.flatnonzero(is_best)
    policy = np.zeros_like(bounds)
    policy[candidates[np.searchsorted(candidates, starts)]] = 1
    return policy
