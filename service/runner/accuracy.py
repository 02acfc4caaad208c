"""Warnings for a learner whose policy or values are far from the exact solution."""

import numpy as np

from service.algorithms.planning.policies import to_action_probabilities
from service.algorithms.planning.tables import aggregate_by_observation
from service.core.arrays import FloatArray, Json
from service.core.costs import negate
from service.core.mdp import Mdp
from service.runner.context import RunContext, Tables
from service.runner.scoring import MIN_TIMEOUT_SECONDS, ExactEvaluator
from service.spec.defaults import EXPLORATION_PARAMETERS
from service.spec.job import Spec
from service.spec.training_defaults import MIN_STEPS

MAX_CONTROL_ERROR = 0.05
"""A larger normalized gap or relative value error produces a warning."""
MAX_PREDICTION_ERROR = 0.1
"""It is higher because a fixed policy visits some states rarely, whatever the defaults."""
ADVISED_BUDGET_FACTOR = 10


def check_accuracy(
    spec: Spec, context: RunContext, tables: Tables, score: dict[str, Json]
) -> tuple[str, str] | None:
    """Return the code and message of the most serious inaccuracy of a learner's job, if any.

    Args:
        spec: The job's resolved spec.
        context: Its context after training. The problem must have a model.
        tables: Its result tables, in reward terms.
        score: Its `result.exact`, in reward terms.
    """
    is_control = spec.algorithm.kind == "control"
    is_unbounded = "unbounded" in score.get("note", "")
    if score["optimal_value" if is_control else "policy_value"] is None:
        message = "The true values are unbounded, so the estimates only reflect the budget."
        return ("unbounded", f"{message} Use a gamma below 1.") if is_unbounded else None

    def format_start_value(name: str) -> str:
        return f"{negate(score[name]) if spec.source.is_cost else score[name]:.4g}"

    advice = format_training_advice(spec, context)
    is_improper = score["policy_value"] is None and is_unbounded
    # A positive gap without a scale to normalize it cannot be shown to be small.
    is_suboptimal = score["gap"] and (score["normalized_gap"] or np.inf) > MAX_CONTROL_ERROR
    if is_control and (is_improper or is_suboptimal):
        finding = (
            "may never terminate"
            if is_improper
            else f"has value {format_start_value('policy_value')}"
        )
        return "far_from_optimal", (
            f"From the start state, the learned policy {finding}; the optimal value is "
            f"{format_start_value('optimal_value')}. {advice}"
        )

    # A penalty changes what the values estimate.
    if spec.hyperparameters.truncation_penalty is not None:
        return None
    if (exact_values := _compute_exact_values(context, tables)) is None:
        return None
    is_compared = ~np.isnan(tables["values"] - exact_values)
    if not is_compared.any():
        return None
    error = np.abs(tables["values"] - exact_values)[is_compared].mean()
    gamma = context.hyperparameters.discount
    scale = _compute_value_scale(context.problem.model, gamma, exact_values[is_compared])
    if error <= (MAX_CONTROL_ERROR if is_control else MAX_PREDICTION_ERROR) * scale:
        return None
    return "far_from_exact", (
        f"The values differ from the {'optimal' if is_control else 'exact'} values by {error:.4g} "
        f"on average, on a scale of {scale:.4g}. {advice}"
    )


def format_training_advice(spec: Spec, context: RunContext) -> str:
    """Return a sentence on how to improve the job of `spec`, whose training has ended."""
    hyperparameters = spec.hyperparameters
    steps = max(ADVISED_BUDGET_FACTOR * context.progress.steps, MIN_STEPS)
    steps = min(steps, context.limits.max_training_steps)
    if spec.algorithm.kind != "control":
        return f"Train for {steps:,} steps with the default alpha, or use policy_evaluation."
    exploration = EXPLORATION_PARAMETERS[hyperparameters.exploration or "epsilon_greedy"]
    if hyperparameters.exploring_starts:
        return (
            f"Train for {steps:,} steps with the default alpha and {exploration}, or use "
            "value_iteration."
        )
    names = [
        name
        for name in ("episodes", "steps", "alpha", "truncation_penalty", exploration)
        if getattr(hyperparameters, name) is not None
    ]
    return (
        f"Omit {', '.join(names)} and exploring_starts, whose defaults explore every state, or "
        "use value_iteration."
    )


def _compute_exact_values(context: RunContext, tables: Tables) -> FloatArray | None:
    """Return the exact counterpart of the "values" table, or None if it cannot be computed."""
    evaluator, policy = ExactEvaluator(context, MIN_TIMEOUT_SECONDS), context.policy
    if policy is None:
        policy = to_action_probabilities(tables["policy"], context.problem.action_mask)
        values = evaluator.compute_optimal_values()
    else:
        values = evaluator.compute_policy_values(policy, None)
    return None if values is None else aggregate_by_observation(evaluator.model, policy, values)


def _compute_value_scale(model: Mdp, gamma: float, exact_values: FloatArray) -> float:
    """Return the mean magnitude of `exact_values`, less what a constant reward contributes.

    Without termination, adding a constant to every reward changes no decision but inflates every
    value. The values are then also measured from the return of the lowest reward.
    """
    scales = [np.abs(exact_values).mean()]
    if gamma < 1 and not model.terminated.any() and np.ptp(model.reward) > 0:
        scales.append(exact_values.mean() - model.reward.min() / (1 - gamma))
    # Where the exact values are 0 up to solver error, the rewards provide the scale.
    reward_scale = float(np.abs(model.reward).max())
    return float(
        min((scale for scale in scales if scale > 1e-9 * reward_scale), default=reward_scale)
    )
