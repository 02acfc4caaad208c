"""Planning and control on a log: the model that the algorithm reads, and `result.estimate`."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from service.algorithms.offline.conservative_model import build_outcomes
from service.algorithms.offline.empirical_model import build_mdp, check_usable_outcomes
from service.algorithms.offline.outcome_counts import IndexedLog
from service.algorithms.offline.pair_model import PairModel
from service.algorithms.offline.policy_fit import (
    PolicyFit,
    add_shrinkage,
    fit_behavior_policy,
    optimize_policy,
)
from service.algorithms.offline.truncation import select_usable_outcomes
from service.algorithms.offline.value_intervals import (
    MIN_CLUSTERS,
    Interval,
    estimate_value_intervals,
    get_start_distribution,
)
from service.core.arrays import FloatArray, IntArray
from service.core.errors import format_list
from service.core.problem import Problem
from service.core.progress import CancellationCheck
from service.datasets.offline_dataset import OfflineDataset
from service.results.job_result import Estimate, ValueInterval
from service.runner.context import Tables
from service.runner.policies import compute_unlogged_probabilities, resolve_policy
from service.spec.job import Spec

MIN_SUPPORT = 0.95
MAX_EXPECTED_STEPS = 1e8
"""A policy with more expected steps is taken never to terminate."""
AVERAGE_REWARD_GAMMA = 0.999
"""The discount factor at which the uncertainty of actions is measured for the average criterion."""


class OfflineAnalysis:
    """Fits a model to the log of `spec`, and later estimates the value of the job's policy.

    Attributes:
        problem: The model that the job's algorithm runs on.
        policy: For a job that evaluates a policy, its action probabilities on `problem`.
    """

    def __init__(
        self, spec: Spec, dataset: OfflineDataset, check_cancelled: CancellationCheck
    ) -> None:
        self._spec, self._dataset, self._check_cancelled = spec, dataset, check_cancelled
        space, hyperparameters = dataset.space, spec.hyperparameters
        self._is_discounted = not hyperparameters.horizon and hyperparameters.criterion != "average"
        gamma = AVERAGE_REWARD_GAMMA if hyperparameters.gamma is None else hyperparameters.gamma
        if hyperparameters.horizon:
            gamma = min(gamma, 1 - 1 / hyperparameters.horizon)

        self._log = log = IndexedLog.from_episodes(
            dataset.episodes, space.n_states, space.n_actions
        )
        usable = select_usable_outcomes(
            log.count_outcomes(), space.n_states, undiscounted=gamma == 1
        )
        warnings = check_usable_outcomes(usable, space)
        self._model = model = PairModel.from_counts(usable.counts, space.n_states, space.n_actions)
        is_conservative = hyperparameters.estimator == "conservative"
        self.problem = Problem(space, None, warnings)
        if spec.policy or not is_conservative:
            self.problem = replace(self.problem, dynamics=build_mdp(usable.counts.outcomes, log))

        self.policy: FloatArray | None = None
        self._unlogged_probabilities = np.zeros(space.n_states)
        if spec.policy:
            self._resolve_policy()
        self._fit = fit = add_shrinkage(fit_behavior_policy(model, gamma))
        if is_conservative:
            if self.policy is None:
                fit = optimize_policy(fit, check_cancelled)
            else:
                fit = replace(fit, policy=self.policy[model.states, model.actions])
            outcomes = build_outcomes(
                fit, is_optimized=self.policy is None, mix_all=not self._is_discounted
            )
            self.problem = replace(self.problem, dynamics=build_mdp(outcomes, log))

    @cached_property
    def action_counts(self) -> IntArray:
        """The number of logged steps of each pair, with shape (n_states, n_actions)."""
        outcomes, space = self._log.outcomes, self._dataset.space
        rows = outcomes.state * space.n_actions + outcomes.action
        counts = np.bincount(rows, outcomes.probability, space.n_pairs)
        return counts.astype(np.int64).reshape(space.n_states, space.n_actions)

    def estimate_values(self, tables: Tables) -> Estimate:
        """Return `result.estimate` for the "policy" in `tables`, or for the evaluated policy."""
        if not self._is_discounted:
            return _build_null_estimate(
                None, "Values are estimated only for the discounted criterion without a horizon."
            )
        model = self._model
        if self.policy is None:
            policy = (tables["policy"][model.states] == model.actions).astype(np.float64)
        else:
            policy = self.policy[model.states, model.actions]
        fit = replace(self._fit, policy=policy)
        occupancy = fit.compute_occupancy(get_start_distribution(self._log, model))
        if occupancy.sum() > MAX_EXPECTED_STEPS:
            return _build_null_estimate(
                None, "The policy may never terminate on this log. Set gamma below 1."
            )

        logged_counts = self.action_counts[model.states, model.actions]
        excluded_probabilities = model.sum_by_state(
            policy * (1 - model.step_counts / logged_counts)
        )
        supported = (1 - self._unlogged_probabilities) * (1 - excluded_probabilities)
        support = min(float(np.average(supported, weights=occupancy)), 1.0)
        intervals = estimate_value_intervals(
            self._log, fit, self._refit_policy, self._dataset.log.propensities
        )
        if intervals is None:
            return _build_null_estimate(
                support,
                f"The log is too small for an estimate, which needs at least {MIN_CLUSTERS} steps, "
                "and usable steps in several of its episodes.",
            )
        if support < MIN_SUPPORT:
            note = (
                f"Only {support:.1%} of the policy's steps take an action whose outcome the log "
                "shows, so its value cannot be estimated. Log more of its actions."
            )
            behavior_value = _format_interval(intervals.behavior_value)
            return _build_null_estimate(support, note) | {"behavior_value": behavior_value}

        # An unlogged action may be as good or as bad as any logged one.
        unlogged_step_count = float(occupancy @ self._unlogged_probabilities)
        margin = min(unlogged_step_count, 1) * float(np.ptp(np.append(fit.q, 0)))
        improvement = _format_interval(intervals.improvement, margin)
        estimate: Estimate = {
            "policy_value": _format_interval(intervals.policy_value, margin),
            "behavior_value": _format_interval(intervals.behavior_value),
            "improvement": improvement,
            "support": support,
        }
        if improvement["high"] < 0:
            estimate["note"] = "The log shows that this policy is worse than the behavior policy."
        elif improvement["low"] <= 0:
            estimate["note"] = (
                "The log shows no improvement over the behavior policy: the interval of the "
                "improvement includes 0."
            )
        return estimate

    def _resolve_policy(self) -> None:
        """Set `policy`. The behavior policy stands in for each unlogged action, with a warning."""
        assert self._spec.policy is not None
        model, problem = self._model, self.problem
        unlogged = compute_unlogged_probabilities(self._spec.policy, problem)
        self.policy = resolve_policy(self._spec.policy, problem) * (1 - unlogged[:, None])
        self.policy[model.states, model.actions] += unlogged[model.states] * model.behavior_policy
        self._unlogged_probabilities = unlogged
        if (states := np.flatnonzero(unlogged)).size:
            labels = format_list([problem.space.format_state(state) for state in states])
            message = (
                f"In the state(s) {labels}, the policy takes an action whose outcome the log does "
                "not show. The tables use the behavior policy's actions in its place; see "
                "result.estimate.support."
            )
            warnings = (*problem.warnings, ("unlogged_actions", message))
            self.problem = replace(problem, warnings=warnings)

    def _refit_policy(self, behavior_fit: PolicyFit) -> PolicyFit:
        """Obtain a policy from a part of the log, as the job's was obtained from the whole."""
        policy = self._spec.policy
        estimator = policy.fitted_estimator if policy else self._spec.hyperparameters.estimator
        fit = add_shrinkage(behavior_fit)
        if estimator == "conservative":
            return optimize_policy(fit, self._check_cancelled)
        if estimator == "maximum_likelihood":
            return replace(fit, policy=optimize_policy(behavior_fit, self._check_cancelled).policy)
        assert self.policy is not None
        return replace(fit, policy=self.policy[fit.model.states, fit.model.actions])


def _build_null_estimate(support: float | None, note: str) -> Estimate:
    return {
        "policy_value": None,
        "behavior_value": None,
        "improvement": None,
        "support": support,
        "note": note,
    }


def _format_interval(interval: Interval, extra_margin: float = 0) -> ValueInterval:
    mean, margin = interval.mean, interval.margin + extra_margin
    return {"mean": mean, "low": mean - margin, "high": mean + margin}
