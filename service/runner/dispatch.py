"""The function that runs each algorithm registered in `service.spec.algorithms`."""

from collections.abc import Callable

from service.runner import learning, monte_carlo, planning
from service.runner.context import RunContext, Tables

RUN_FUNCTIONS: dict[str, Callable[[RunContext], Tables]] = {
    "mc_prediction": monte_carlo.run_mc_prediction,
    "td_prediction": learning.run_td_prediction,
    "q_learning": learning.run_q_learning,
    "sarsa": learning.run_sarsa,
    "expected_sarsa": learning.run_expected_sarsa,
    "double_q_learning": learning.run_double_q_learning,
    "n_step_sarsa": learning.run_n_step_sarsa,
    "dyna_q": learning.run_dyna_q,
    "prioritized_sweeping": learning.run_prioritized_sweeping,
    "mc_control": learning.run_mc_control,
    "value_iteration": planning.run_value_iteration,
    "policy_iteration": planning.run_policy_iteration,
    "policy_evaluation": planning.run_policy_evaluation,
}
