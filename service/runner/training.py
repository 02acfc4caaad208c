"""Builds the `Trainer` for a job from its hyperparameters and limits."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

from service.algorithms.learning.driver import (
    UNLIMITED,
    LoopBuffers,
    Strategy,
    Trainer,
    TrainingConfig,
    divide_budget,
)
from service.algorithms.learning.schedule import (
    ZERO_SCHEDULE,
    CompiledSchedule,
    create_linear_schedule,
)
from service.algorithms.planning.graph import find_proper_policy
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.core.arrays import NO_INDEX, BoolArray
from service.core.episodes import Episodes
from service.core.errors import JobFailure
from service.core.progress import Progress
from service.runner.context import RunContext, Tables
from service.spec.hyperparameters import HarmonicStepSize, Schedule

ScheduleSetting: TypeAlias = float | Schedule | HarmonicStepSize | None


def create_trainer(
    context: RunContext, build_tables: Callable[[Any], Tables] | None = None
) -> Trainer:
    """Return a trainer that records episodes and reports progress through `context`.

    `build_tables` converts the learner's estimates to a snapshot. Without it, none is taken.
    """
    hyperparameters = context.hyperparameters
    budget = hyperparameters.episodes, hyperparameters.steps
    config = TrainingConfig(
        gamma=hyperparameters.discount,
        step_limit=context.step_limit,
        max_episodes=hyperparameters.episodes,
        # An episode budget stops one step past the limit, which `_report_progress` detects.
        max_steps=hyperparameters.steps or context.limits.max_training_steps + 1,
        alpha=compile_schedule(hyperparameters.alpha, *budget),
        halves_after=get_halves_after(hyperparameters.alpha),
        exploration=compile_schedule(
            hyperparameters.temperature or hyperparameters.ucb_scale or hyperparameters.epsilon,
            *budget,
        ),
        strategy=Strategy[(hyperparameters.exploration or "epsilon_greedy").upper()],
        exploring_starts=compile_schedule(hyperparameters.exploring_starts, *budget),
        exploring_step_limit=hyperparameters.exploring_steps or UNLIMITED,
        exploring_start_mask=_find_bounded_start_pairs(context),
        seed=context.seed,
        max_buffered_steps=context.max_buffered_steps,
    )
    trainer = Trainer(
        context.problem,
        config,
        on_episodes=context.on_episodes,
        on_progress=partial(_report_progress, context),
        buffers=get_process_buffers(),
    )
    if build_tables is None:
        return trainer
    return replace(
        trainer,
        snapshot_count=context.snapshot_count,
        on_snapshot=lambda estimates: context.on_snapshot(build_tables(estimates)),
        on_start=lambda state, get_estimates: context.on_training_start(
            state, lambda: build_tables(get_estimates())
        ),
    )


def predict_with_snapshots(
    context: RunContext, episodes: Episodes, predict: Callable[[RunContext, Episodes], Tables]
) -> Tables:
    """Return the tables of `predict` for `episodes`. Each snapshot uses a prefix of them."""
    for count in divide_budget(len(episodes), context.snapshot_count):
        context.check_cancelled()
        # A prefix must not contribute warnings or result fields to the job.
        prefix_context = replace(context, warnings={}, result_fields={})
        tables = predict(prefix_context, episodes.slice_range(0, count))
        context.progress = Progress(count, int(episodes.bounds[count]), count / len(episodes))
        context.on_snapshot(tables)
    return predict(context, episodes)


@cache
def get_process_buffers() -> LoopBuffers:
    """Return the buffers that this process reuses for all its jobs, which run one at a time."""
    return LoopBuffers()


def compile_schedule(
    setting: ScheduleSetting, episodes: int | None, steps: int | None
) -> CompiledSchedule:
    """Return the schedule for `setting` in a run with a budget of either `episodes` or `steps`."""
    if setting is None or isinstance(setting, HarmonicStepSize):
        return ZERO_SCHEDULE
    if not isinstance(setting, Schedule):
        return CompiledSchedule(float(setting))
    if setting.over is None:
        return CompiledSchedule(setting.start, setting.min, setting.decay or 1.0)
    duration = setting.over * (episodes or steps or 1)
    return create_linear_schedule(setting.start, setting.min, duration, per_episode=bool(episodes))


def get_halves_after(alpha: ScheduleSetting) -> float:
    """Return `StepSizeRule.halves_after` for `alpha`. None selects the sample average."""
    if isinstance(alpha, HarmonicStepSize):
        return alpha.halves_after
    return 1.0 if alpha is None else 0.0


def _find_bounded_start_pairs(context: RunContext) -> BoolArray | None:
    """Return the pairs for exploring starts at gamma 1, or None if all legal pairs qualify.

    A state that cannot terminate, such as an enclosed cell, may have no finite value to learn.
    """
    if not context.hyperparameters.exploring_starts or context.hyperparameters.discount < 1:
        return None
    problem = context.problem
    _, policy = find_proper_policy(get_sparse_mdp(problem.model))
    can_terminate = policy[: problem.space.n_states] != NO_INDEX
    start_mask = problem.action_mask & can_terminate[:, None]
    return start_mask if start_mask.any() else None


def _report_progress(context: RunContext, progress: Progress) -> None:
    if progress.steps > context.limits.max_training_steps:
        raise JobFailure(
            "limit_exceeded",
            f"After {progress.episodes:,} episodes, the step count exceeded "
            f"{context.limits.describe('max_training_steps')}. Lower hyperparameters.episodes.",
        )
    context.progress = progress
    context.check_cancelled()
    context.on_chunk()
