"""Runs the learners for a job: hyperparameters, warm start, limits, warnings and result tables."""

from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec

import numpy as np

from service.algorithms.learning.double_q_learning import train_double_q_learning
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.dyna_q import train_dyna_q
from service.algorithms.learning.expected_sarsa import train_expected_sarsa
from service.algorithms.learning.mc_control import train_mc_control
from service.algorithms.learning.n_step_sarsa import train_n_step_sarsa
from service.algorithms.learning.prioritized_sweeping import train_prioritized_sweeping
from service.algorithms.learning.q_learning import train_q_learning
from service.algorithms.learning.q_table import Estimates
from service.algorithms.learning.sarsa import train_sarsa
from service.algorithms.learning.td_prediction import train_td_prediction
from service.algorithms.learning.traces import TraceOptions
from service.algorithms.planning.greedy import compute_greedy_policy
from service.core.arrays import BoolArray, FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.errors import JobFailure
from service.runner.context import RunContext, Tables
from service.runner.monte_carlo import get_return_options
from service.runner.planning import run_batch_td
from service.runner.training import create_trainer, predict_with_snapshots
from service.spec.algorithms import LEARNED_VALUE_PRECISION

P = ParamSpec("P")


def run_q_learning(context: RunContext) -> Tables:
    return _run_control(context, train_q_learning, _get_trace_options(context))


def run_sarsa(context: RunContext) -> Tables:
    return _run_control(context, train_sarsa, _get_trace_options(context))


def run_expected_sarsa(context: RunContext) -> Tables:
    return _run_control(context, train_expected_sarsa)


def run_double_q_learning(context: RunContext) -> Tables:
    return _run_control(context, train_double_q_learning)


def run_n_step_sarsa(context: RunContext) -> Tables:
    return _run_control(context, train_n_step_sarsa, context.hyperparameters.n or 1)


def run_dyna_q(context: RunContext) -> Tables:
    planning_steps = context.hyperparameters.planning_steps or 0
    return _run_control(context, train_dyna_q, planning_steps, context.limits.max_outcomes)


def run_prioritized_sweeping(context: RunContext) -> Tables:
    planning_steps = context.hyperparameters.planning_steps or 0
    max_outcomes = context.limits.max_outcomes
    return _run_control(context, train_prioritized_sweeping, planning_steps, max_outcomes)


def run_mc_control(context: RunContext) -> Tables:
    return _run_control(context, train_mc_control, get_return_options(context))


def run_td_prediction(context: RunContext) -> Tables:
    if context.episodes is not None:
        return predict_with_snapshots(context, context.episodes, _predict_with_batch_td)
    assert context.policy is not None
    source_values = context.find_source_array("values")
    initial = _build_initial_estimates(
        (context.problem.space.n_states,),
        context.hyperparameters.initial_value or 0.0,
        source_values,
        context.find_source_array("counts"),
    )
    has_actions = np.any(context.problem.action_mask, axis=1)

    def build_tables(estimates: Estimates) -> Tables:
        return {
            "values": _mask_unknown_values(estimates, source_values, has_actions),
            "counts": estimates.visit_counts,
        }

    trainer = create_trainer(context, build_tables)
    traces, n = _get_trace_options(context), context.hyperparameters.n or 1
    return build_tables(train_td_prediction(trainer, initial, context.policy, traces, n))


def _predict_with_batch_td(context: RunContext, episodes: Episodes) -> Tables:
    """Call `run_batch_td`. A snapshot whose `episodes` have no solution gets no estimates."""
    try:
        return run_batch_td(context, episodes)
    except JobFailure as failure:
        assert context.episodes is not None
        is_prefix = len(episodes) < len(context.episodes)
        if not is_prefix or failure.code not in ("nothing_to_learn", "unbounded"):
            raise
        n_states = context.problem.space.n_states
        return {"values": np.full(n_states, np.nan), "counts": np.zeros(n_states, np.int64)}


def _get_trace_options(context: RunContext) -> TraceOptions:
    hyperparameters = context.hyperparameters
    return TraceOptions(
        hyperparameters.trace_decay or 0.0, hyperparameters.traces == "accumulating"
    )


def _run_control(
    context: RunContext,
    train: Callable[Concatenate[Trainer, Estimates, P], Estimates],
    *args: P.args,
    **kwargs: P.kwargs,
) -> Tables:
    """Call `train` with its algorithm-specific arguments, and build a control job's tables."""
    problem, hyperparameters = context.problem, context.hyperparameters
    source_q = context.find_source_array("q")
    initial = _build_initial_estimates(
        problem.action_mask.shape,
        hyperparameters.initial_q or 0.0,
        source_q,
        context.find_source_array("visit_counts"),
    )
    build_tables = partial(_build_control_tables, context, source_q)
    return build_tables(train(create_trainer(context, build_tables), initial, *args, **kwargs))


def _build_control_tables(
    context: RunContext, source_q: FloatArray | None, estimates: Estimates
) -> Tables:
    problem, hyperparameters = context.problem, context.hyperparameters
    q = _mask_unknown_values(estimates, source_q, problem.action_mask)
    return {
        "q": q,
        "values": np.fmax.reduce(q, axis=1),
        "policy": compute_greedy_policy(
            problem,
            q,
            LEARNED_VALUE_PRECISION,
            undiscounted_estimates=hyperparameters.discount == 1,
        ),
        "counts": estimates.visit_counts.sum(axis=1),
        "visit_counts": estimates.visit_counts,
    }


def _build_initial_estimates(
    shape: tuple[int, ...],
    default_value: float,
    source_values: FloatArray | None,
    source_counts: IntArray | None,
) -> Estimates:
    """Return the `start_from` job's estimates, with `default_value` wherever there is none."""
    # Pages of `np.zeros` take no memory until they are written.
    values = np.broadcast_to(default_value, shape) if default_value else np.zeros(shape)
    if source_values is not None:
        values = np.where(np.isnan(source_values), values, source_values)
    return Estimates(values, np.zeros(shape, int) if source_counts is None else source_counts)


def _mask_unknown_values(
    estimates: Estimates, source_values: FloatArray | None, is_legal: BoolArray
) -> FloatArray:
    """Return the values, with NaN for entries neither visited nor inherited from `start_from`."""
    is_known = estimates.visit_counts > 0
    if source_values is not None:
        is_known |= ~np.isnan(source_values) & is_legal
    if not np.isfinite(estimates.values[is_known]).all():
        raise JobFailure(
            "diverged", "The value estimates diverged to infinity or NaN. Lower alpha or lambda."
        )
    return np.where(is_known, estimates.values, np.nan)
