"""Empirical Bayes estimates of action values (Efron and Morris, 1973), given their TD targets.

In each state, an action's true value is modeled as normal around a common mean plus a trend in
the logarithm of its step count, since a competent behavior policy prefers better actions. The
variance and the trend are fitted to the log in units of its own noise, so no constant depends on
the reward scale.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.offline.pair_model import PairModel
from service.core.arrays import FloatArray, IntArray, compute_offsets

WEAK_POOLING_STEPS, STRONG_POOLING_STEPS = 4.0, 100.0
"""The number of steps that the pooled variance counts for beside a group's own steps."""
MIN_PAIRS_PROVING_DETERMINISM = 10
RELATIVE_ROUNDING_ERROR = 1e-9
VARIANCE_RATIOS = np.geomspace(1e-4, 1e8, 37)
"""The candidates for `Prior.variance_ratio`."""
EXPECTED_TREND = 0.5
"""The prior mean of `Prior.trend`, in standard deviations of the true action values."""
MAX_FITTED_PAIRS = 10_000


class Prior(NamedTuple):
    """The distribution of the true action values of a state, relative to its noise scale."""

    variance_ratio: float
    trend: float
    """The increase in value per unit of log step count."""


class Posterior(NamedTuple):
    """Each action value is `weights` × its mean target + (1 − `weights`) × its state's mean target
    + `offsets`. Arrays have shape (n_pairs,)."""

    weights: FloatArray
    offsets: FloatArray
    variances: FloatArray
    """The variance of each action value, given its state's mean."""
    noise_variances: FloatArray
    """The variance of one TD target."""


def compute_posterior(model: PairModel, means: FloatArray, scatter: FloatArray) -> Posterior:
    """Fit the prior, and return the posterior of every action value.

    Args:
        model: The logged pairs.
        means: The mean TD target of each pair.
        scatter: The sum of the squared deviations of each pair's TD targets from `means`.
    """
    advantages = means - model.average_over_behavior(means)
    typical_variances, noise_variances = _estimate_noise(model, means, advantages, scatter)
    pair_counts = np.diff(model.state_offsets)
    state_noise = (model.sum_by_state(typical_variances) / np.maximum(pair_counts, 1))[model.states]
    # The geometric mean lets the spread of action values follow a state's noise only in part.
    scales = np.sqrt(state_noise) * np.sqrt(typical_variances.mean())
    log_counts = np.log(model.step_counts)
    covariates = (log_counts - model.average_over_behavior(log_counts)) * np.sqrt(scales)

    is_shrunk = (pair_counts[model.states] > 1) & (scales > 0)
    stride = 1 + is_shrunk.sum() // MAX_FITTED_PAIRS
    state_ranks = np.cumsum(model.sum_by_state(is_shrunk) > 0)[model.states]
    fitted = np.flatnonzero(is_shrunk & (state_ranks % stride == 0))
    columns = advantages, covariates, scales, typical_variances / model.step_counts
    prior = _fit_prior(model.states[fitted], *(column[fitted] for column in columns))

    prior_variances = prior.variance_ratio * scales
    totals = prior_variances + noise_variances / model.step_counts
    weights = np.divide(prior_variances, totals, out=np.ones_like(totals), where=is_shrunk)
    offsets = (1 - weights) * prior.trend * covariates
    # An action that makes up all of its state's steps is the state's mean.
    variances = (1 - weights) * prior_variances * (1 - model.behavior_policy)
    return Posterior(weights, offsets, variances, noise_variances)


def _estimate_noise(
    model: PairModel, means: FloatArray, advantages: FloatArray, scatter: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a typical and a cautious estimate of the variance of each pair's TD targets.

    With skewed targets, such as rare terminations, lucky pairs also have low sample variances. The
    typical estimate therefore relies on the pooled variance of the pair's state and action. The
    cautious one is higher wherever the pair's own steps suggest it.
    """
    degrees = model.step_counts - 1
    rounding_scatter = model.step_counts * (RELATIVE_ROUNDING_ERROR * np.abs(means).max()) ** 2
    scatter = np.where(scatter > rounding_scatter, scatter, 0)
    repeated_count, noisy_count = np.count_nonzero(degrees), np.count_nonzero(scatter)
    if not noisy_count and repeated_count >= MIN_PAIRS_PROVING_DETERMINISM:
        return scatter, scatter
    # A single step shows no variance, so its whole deviation from the other steps may be noise.
    noisy_share = (noisy_count + 2) / (repeated_count + 2)
    single_step_variances = (degrees == 0) * noisy_share * advantages**2
    if not noisy_count:
        return single_step_variances, single_step_variances

    sample_variances = scatter / np.maximum(degrees, 1)
    # Bounded weights keep a frequent, deterministic action from hiding the noise of a rare one.
    weights = degrees / (degrees + WEAK_POOLING_STEPS)
    overall = np.average(sample_variances, weights=weights)
    # Single steps count too, or a rare outcome among them would pass for a real difference.
    state_scatter = (
        model.sum_by_state(scatter + single_step_variances) + WEAK_POOLING_STEPS * overall
    )
    state_degrees = model.sum_by_state(np.maximum(degrees, 1)) + WEAK_POOLING_STEPS
    state_variances = (state_scatter / state_degrees)[model.states]
    action_factors = (
        np.bincount(model.actions, weights * sample_variances / state_variances) + 1
    ) / (np.bincount(model.actions, weights) + 1)
    pooled = state_variances * action_factors[model.actions]
    typical, own = (
        (scatter + step_count * pooled) / (degrees + step_count)
        for step_count in (STRONG_POOLING_STEPS, WEAK_POOLING_STEPS)
    )
    return typical, np.maximum.reduce([typical, own, single_step_variances * (advantages > 0)])


def _fit_prior(
    states: IntArray,
    advantages: FloatArray,
    covariates: FloatArray,
    scales: FloatArray,
    sampling_variances: FloatArray,
) -> Prior:
    """Average `VARIANCE_RATIOS` and their trends by restricted likelihood.

    Each state's mean and the trend are integrated out. The arguments have one entry per pair.
    """
    if not len(states):
        return Prior(1.0, 0.0)
    starts = compute_offsets(np.unique(states, return_counts=True)[1])[:-1]
    ratios = VARIANCE_RATIOS
    precisions = 1 / (ratios[:, None] * scales + sampling_variances)
    state_precisions = np.add.reduceat(precisions, starts, axis=1)
    y_sums, x_sums = (
        np.add.reduceat(precisions * column, starts, axis=1) for column in (advantages, covariates)
    )
    yy = precisions @ advantages**2 - (y_sums / state_precisions * y_sums).sum(axis=1)
    xy = precisions @ (advantages * covariates) - (x_sums / state_precisions * y_sums).sum(axis=1)
    xx = precisions @ covariates**2 - (x_sums / state_precisions * x_sums).sum(axis=1)

    # The trend has a normal prior with this mean, and with variance `ratios`.
    expected_trends = EXPECTED_TREND * np.sqrt(ratios)
    trend_precisions = xx + 1 / ratios
    trends = (xy + expected_trends / ratios) / trend_precisions
    residuals = yy + EXPECTED_TREND**2 - trends**2 * trend_precisions
    log_determinants = (
        np.log(state_precisions).sum(axis=1)
        - np.log(precisions).sum(axis=1)
        + np.log(trend_precisions * ratios)
    )
    # The second term is a half-Cauchy prior on the standard deviation (Gelman, 2006).
    log_posterior = -(residuals + log_determinants) / 2 + np.log(np.sqrt(ratios) / (1 + ratios))
    probabilities = np.exp(log_posterior - log_posterior.max())
    ratio = np.exp(np.average(np.log(ratios), weights=probabilities))
    trend = np.average(trends / np.sqrt(ratios), weights=probabilities) * np.sqrt(ratio)
    # A negative trend would favor an action for being rare.
    return Prior(float(ratio), max(float(trend), 0.0))
