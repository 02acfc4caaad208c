"""95% intervals for the value of a policy in the process that generated a log."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from service.algorithms.offline.cross_fitting import FOLD_COUNT, Clusters, score_fold
from service.algorithms.offline.empirical_model import estimate_start_distribution
from service.algorithms.offline.outcome_counts import IndexedLog
from service.algorithms.offline.pair_model import PairModel
from service.algorithms.offline.policy_fit import PolicyFit, fit_behavior_policy
from service.algorithms.offline.shrinkage import compute_posterior
from service.algorithms.offline.truncation import select_usable_outcomes
from service.core.arrays import NO_INDEX, FloatArray

MIN_CLUSTERS = 10
FOLD_CORRELATION_FACTOR = 1.6
"""Each fold is training data for the others, so the scores vary more than independent ones."""


class Interval(NamedTuple):
    mean: float
    margin: float


class ValueIntervals(NamedTuple):
    policy_value: Interval
    behavior_value: Interval
    improvement: Interval


@dataclass(frozen=True, eq=False)
class _Evidence:
    """Two estimates of one quantity. Both are linear, so subtraction gives a paired difference."""

    cluster_scores: FloatArray
    """The cross-fitted estimate from each cluster."""
    model_value: float
    start_values: FloatArray
    """The model's value of each state, whose variance under the start distribution is noise."""
    sampling_weights: FloatArray
    """The occupancy of each pair: the effect of its mean TD target on the cross-fitted estimate."""
    model_weights: FloatArray
    """The effect of each pair's mean TD target on `model_value`."""

    def __sub__(self, other: "_Evidence") -> "_Evidence":
        return _Evidence(*(value - vars(other)[name] for name, value in vars(self).items()))


def get_start_distribution(log: IndexedLog, model: PairModel) -> FloatArray:
    """Return the frequencies of the start states of `log` that have actions in `model`."""
    counts = estimate_start_distribution(log.start_states, model.states, model.n_states)
    return counts / float(counts.sum())


def estimate_value_intervals(
    log: IndexedLog,
    fit: PolicyFit,
    refit: Callable[[PolicyFit], PolicyFit],
    propensities: FloatArray | None = None,
) -> ValueIntervals | None:
    """Estimate the value of `fit.policy`, that of the behavior policy, and their difference.

    The cross-fitted estimate is free of selection bias but noisy where steps are few. The model's
    estimate is precise but depends on its prior. The mean lies between the two.

    Args:
        log: The logged steps.
        fit: The policy, evaluated on all of `log` with shrinkage.
        refit: Repeats the procedure that produced the policy, given the behavior policy's fit
            to some of the folds.
        propensities: The behavior policy's probability of each step's action, if known. The
            cross-fitted estimate is then doubly robust, and it alone determines the mean.

    Returns:
        None if `log` has too few usable steps to be split into folds.
    """
    clusters = Clusters.from_log(log)
    if len(clusters.folds) < MIN_CLUSTERS:
        return None
    model, gamma = fit.model, fit.gamma
    start = get_start_distribution(log, model)
    policy_scores, behavior_scores = np.empty((2, len(clusters.folds)))
    for fold in range(FOLD_COUNT):
        is_held_out = clusters.folds == fold
        counts = log.count_outcomes(~is_held_out[clusters.indices])
        counts = select_usable_outcomes(counts, log.n_states, undiscounted=gamma == 1).counts
        if not (counts.outcomes.terminated.any() if gamma == 1 else len(counts.reward_scatter)):
            return None
        fold_model = PairModel.from_counts(counts, log.n_states, log.n_actions)
        fold_behavior_fit = fit_behavior_policy(fold_model, gamma)
        fold_fit = refit(fold_behavior_fit)
        # The model supplies only the difference between the fold's policy and the final one.
        fold_values = replace(fit, policy=_transfer_policy(fold_fit, fit)).values
        policy_scores[is_held_out] = start @ (fit.values - fold_values) + score_fold(
            fold_fit, start, log, clusters, fold, propensities
        )
        behavior_scores[is_held_out] = score_fold(fold_behavior_fit, start, log, clusters, fold)

    behavior_fit = fit_behavior_policy(model, gamma)
    # The noise of TD targets grows with the values, so each policy has its own.
    noise, behavior_noise = (
        compute_posterior(model, *model.compute_targets(values, gamma)).noise_variances
        for values in (fit.values, behavior_fit.values)
    )
    policy = _collect_evidence(fit, start, policy_scores)
    behavior = _collect_evidence(behavior_fit, start, behavior_scores)

    def summarize_evidence(evidence: _Evidence, noise: FloatArray) -> tuple[float, float]:
        deviations = evidence.start_values - start @ evidence.start_values
        start_variance = start @ deviations**2 / len(log.episodes)
        sampling_variance, model_variance = (
            float(start_variance + weights**2 @ (noise / model.step_counts))
            for weights in (evidence.sampling_weights, evidence.model_weights)
        )
        return _combine_estimates(
            evidence, sampling_variance, model_variance, propensities is not None
        )

    policy_value, policy_margin = summarize_evidence(policy, noise)
    behavior_value, behavior_margin = summarize_evidence(behavior, behavior_noise)
    _, improvement_margin = summarize_evidence(policy - behavior, noise)
    return ValueIntervals(
        Interval(policy_value, policy_margin),
        Interval(behavior_value, behavior_margin),
        Interval(policy_value - behavior_value, improvement_margin),
    )


def _transfer_policy(source: PolicyFit, target: PolicyFit) -> FloatArray:
    """Return `source.policy` on the pairs of `target`, with 0 for the pairs that it lacks."""
    model = target.model
    pairs = source.model.find_pairs(model.states, model.actions)
    return np.where(pairs == NO_INDEX, 0, source.policy[pairs])


def _collect_evidence(fit: PolicyFit, start: FloatArray, cluster_scores: FloatArray) -> _Evidence:
    occupancy = fit.compute_occupancy(start)[fit.model.states]
    return _Evidence(
        cluster_scores,
        model_value=float(start @ fit.values),
        start_values=fit.values,
        sampling_weights=occupancy * fit.policy,
        model_weights=occupancy * fit.outcome_policy,
    )


def _combine_estimates(
    evidence: _Evidence, sampling_variance: float, model_variance: float, ignore_model: bool
) -> tuple[float, float]:
    """Return a mean between the two estimates of `evidence`, and its 95% margin of error.

    `sampling_variance` and `model_variance` are their variances according to the model.
    """
    scores = evidence.cluster_scores
    score = float(scores.mean())
    # The scores' own variance misses rare outcomes, and the model's misses correlation.
    variance = FOLD_CORRELATION_FACTOR * (scores.var(ddof=1) / len(scores) + sampling_variance) / 2
    # The model counts for as much of the difference as the scores' extra noise can explain.
    difference, extra_variance = evidence.model_value - score, max(variance - model_variance, 0)
    model_share = 0 if ignore_model or not difference else min(extra_variance / difference**2, 1)
    margin = stdtrit(len(scores) - 1, 0.975) * np.sqrt(variance)
    return float(score + model_share * difference), float(margin)
