"""TD(λ) prediction: the target for V(s) is r + γ V(s′). n-step TD bootstraps after n rewards.

Sutton and Barto, sections 6.1, 7.1 and 12.2. Batch TD on fixed episodes (section 6.3) does not use
this module: its fixed point is the value of the empirical Markov chain, which a planner computes.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.fixed_policy import create_fixed_policy
from service.algorithms.learning.loop import Learner, Step
from service.algorithms.learning.n_step import NStepWindow, create_n_step_window
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, extract_estimates
from service.algorithms.learning.traces import NO_TRACES, TraceOptions, Traces, create_traces
from service.core.arrays import NO_INDEX, FloatArray


@compile_methods
class TdPrediction(NamedTuple):
    table: QTable
    """The state values, as a table with a single action."""
    traces: Traces

    def update(self, step: Step) -> tuple[int, int]:
        next_value = self.table.get_q(step.next_state, 0)
        return NO_INDEX, self.traces.apply_td_error(self.table, step, 0, next_value, True)


@compile_methods
class NStepTdPrediction(NamedTuple):
    table: QTable
    window: NStepWindow

    def update(self, step: Step) -> tuple[int, int]:
        next_value = 0.0 if step.terminated else self.table.get_q(step.next_state, 0)
        return NO_INDEX, self.window.apply_n_step_returns(self.table, step, 0, next_value)


def train_td_prediction(
    trainer: Trainer,
    initial: Estimates,
    policy: FloatArray,
    traces: TraceOptions = NO_TRACES,
    n: int = 1,
) -> Estimates:
    """Return the state values of `policy` estimated by TD(λ) or n-step TD.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: State values and visit counts to start from, each of shape (n_states,).
        policy: Action probabilities of shape (n_states, n_actions).
        traces: The eligibility traces. Unused if `n` is above 1.
        n: The number of rewards before bootstrapping.
    """
    config = trainer.config
    table = create_q_table(
        Estimates(initial.values[:, None], initial.visit_counts[:, None]),
        np.any(trainer.problem.action_mask, axis=1, keepdims=True),
        config,
    )
    learner: Learner
    if n > 1:
        learner = NStepTdPrediction(table, create_n_step_window(n))
    else:
        learner = TdPrediction(table, create_traces(table, traces, config))

    def get_estimates() -> Estimates:
        values, visit_counts = extract_estimates(table)
        return Estimates(values[:, 0], visit_counts[:, 0])

    trainer.train(create_fixed_policy(policy, config.seed), learner, get_estimates)
    return get_estimates()
