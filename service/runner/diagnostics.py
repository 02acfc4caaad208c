"""Warnings that explain the likely cause of a poor or meaningless result."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from service.core.arrays import Json
from service.core.mdp import Mdp
from service.datasets.similar_labels import describe_similar_labels
from service.runner.accuracy import check_accuracy, format_training_advice
from service.runner.context import RunContext, Tables
from service.runner.recording import SummaryRecorder
from service.spec.job import Spec

Warnings: TypeAlias = Iterator[tuple[str, str]]


def diagnose_result(
    spec: Spec,
    context: RunContext,
    tables: Tables,
    summaries: SummaryRecorder,
    score: dict[str, Json] | None,
) -> Warnings:
    """Yield a (code, message) pair for each warning about a finished job.

    Args:
        spec: The job's resolved spec.
        context: Its context after the run.
        tables: Its result tables.
        summaries: The totals over its episodes.
        score: Its `result.exact`, or None if the dynamics are unknown.
    """
    yield from context.problem.warnings
    space = context.problem.space
    if space.has_user_labels and (
        similar := describe_similar_labels(space.state_labels, space.actions)
    ):
        yield "similar_names", similar
    if spec.algorithm.kind == "planning":
        if not np.nan_to_num(tables["values"]).any():
            yield "no_reward", "Every value is 0. Check that a nonzero reward is reachable."
    elif spec.predicts_from_trajectories:
        if not summaries.has_nonzero_reward:
            message = "No reward was seen in any trajectory, so they do not distinguish the states."
            yield "no_reward", message
    else:
        yield from _check_training(spec, context, tables, summaries, score)


def _check_training(
    spec: Spec,
    context: RunContext,
    tables: Tables,
    summaries: SummaryRecorder,
    score: dict[str, Json] | None,
) -> Warnings:
    episode_count, truncated_count = summaries.episode_count, summaries.truncated_count
    step_limit = f"max_episode_steps ({spec.source.step_limit:,})"
    mdp = context.problem.dynamics if isinstance(context.problem.dynamics, Mdp) else None
    can_terminate = mdp.terminated.any() if mdp else not spec.source.never_terminates
    is_control = spec.algorithm.kind == "control"
    has_reward = summaries.has_nonzero_reward
    if mdp and spec.hyperparameters.exploring_starts:
        # `summaries` omits exploring episodes, but their rewards reach the start's value.
        start_values = mdp.expand_to_hidden_states(tables["values"])[mdp.start > 0]
        has_reward |= not episode_count or bool(np.nan_to_num(start_values).any())

    if not has_reward:
        if mdp and is_control:
            advice = format_training_advice(spec, context)
        else:
            exploration_advice = ", or raise epsilon" if is_control else ""
            advice = f"Raise the budget or {step_limit}{exploration_advice}."
        message = (
            f"No reward was seen in {episode_count:,} episode(s) from the start state. Check that "
            f"the goal is reachable. {advice}"
        )
        yield "no_reward", message
    elif can_terminate and truncated_count == episode_count > 0:
        message = f"No episode reached a terminal state. Raise the budget or {step_limit}."
        yield "no_episode_finished", message
    if spec.algorithm.is_monte_carlo and truncated_count > episode_count / 2:
        summary = f"{truncated_count:,} of {episode_count:,} episodes were truncated"
        if spec.hyperparameters.truncation_penalty is not None:
            effect = "so the values mostly reflect truncation_penalty"
            yield "mostly_truncated", f"{summary}, {effect}. Raise {step_limit}."
        elif spec.hyperparameters.alpha is None:
            effect = (
                "so their returns bootstrap from the current estimates. A sample average forgets "
                "those slowly, and its standard error does not include that bias"
            )
            yield "mostly_truncated", f"{summary}, {effect}. Raise {step_limit}."
    if score and has_reward and (warning := check_accuracy(spec, context, tables, score)):
        yield warning
