"""The default budget, exploration and step size of a learner, from the problem's structure.

With a transition table, exploring starts reach every state-action pair. Exploration and the step
size can then both decay to 0, so that every control algorithm converges to the optimal values.
"""

from service.core.arrays import Json
from service.core.limits import MAX_MAGNITUDE, Limits
from service.core.problem import ProblemProperties
from service.envs.binned import BinnedConfig
from service.spec.algorithms import Algorithm
from service.spec.hyperparameters import Hyperparameters
from service.spec.warm_start import SourceJob

MIN_STEPS, MAX_STEPS, STEPS_PER_PAIR = 20_000_000, 200_000_000, 5_000
# A simulator step in Python costs a few hundred times as much as a step sampled from a model.
MIN_SIMULATOR_STEPS, MAX_SIMULATOR_STEPS, SIMULATOR_STEPS_PER_PAIR = 500_000, 5_000_000, 300
# A step of compiled dynamics costs 3 to 20 times as much.
MIN_COMPILED_STEPS, MAX_COMPILED_STEPS, COMPILED_STEPS_PER_PAIR = 10_000_000, 100_000_000, 1_500
MAX_WORK = 4_000_000_000
"""The bound on a default budget times the table entries that one step can read or update."""
EXPECTED_UPDATE_COST = 4
"""The time of a planning update that maintains a priority queue, relative to a sampled one."""
TRACE_LIFETIME = 20
"""A trace is dropped after about this many times 1 / (1 - γλ) steps."""
STEPS_PER_EPISODE = 20
"""The estimate that converts a budget in episodes to steps."""

EXPLORING_STEPS = 10
MAX_REAL_START_SHARE = 0.1
CURVE_EPISODE_COUNT = 2_000
"""The number of episodes from the real start that suffices for a curve."""
EPSILON_WITH_EXPLORING_STARTS = {"start": 0.3, "min": 0.0, "over": 0.5}
# Without exploring starts, an on-policy learner must trade exploration against biased values.
OFF_POLICY_EPSILON = {"start": 1.0, "min": 0.2, "over": 0.3}
ON_POLICY_EPSILON = {"start": 0.5, "min": 0.02, "over": 0.5}
OPTIMISTIC_EPSILON = 0.0005
"""If no reward is positive, initial values of 0 are optimistic and drive exploration."""
MIN_RELATIVE_TEMPERATURE = 1e-5

CONTROL_ALPHA_PER_HORIZON, PREDICTION_ALPHA_PER_HORIZON = 40, 10
"""The initial step size times the mean visits per table entry, divided by the horizon.
Control needs more, because non-greedy actions get a small share of the visits."""
MAX_ALPHA = 0.5
MIN_ALPHA_WITH_EXPLORING_STARTS, MIN_ALPHA = 0.004, 0.1
"""Without exploring starts, some entries have far fewer visits than the mean."""
# Monte Carlo control must forget the returns of earlier policies. A harmonic step size lets rare
# actions keep up with the greedy ones. Without cycles, there are fewer policies to forget.
RETURN_ALPHA, ACYCLIC_RETURN_ALPHA = {"halves_after": 30}, {"halves_after": 10}
RANDOM_WALK_STEPS_PER_STATE = 20
"""The estimated length of a random policy's episode, divided by the number of states."""
TD_STEPS_PER_HORIZON = 36
"""The visits per state and step of the horizon that remove the bias of TD's initial values."""

# A bin's value depends on the distribution of observations within it, so training must end with
# near-greedy visits, and with a step size that is still large enough to track them.
SIMULATOR_ALPHA = {"halves_after": 300}
SIMULATOR_EPSILON = {"start": 0.2, "min": 0.001, "over": 0.5}


def derive_training_defaults(
    algorithm: Algorithm,
    problem: ProblemProperties,
    requested: Hyperparameters,
    source_job: SourceJob | None,
    limits: Limits,
) -> dict[str, Json]:
    """Return defaults for the budget, exploration and step size, including any that do not apply.

    Args:
        algorithm: A learner.
        problem: The environment or dataset.
        requested: The request's and the registry's values, which take precedence.
        source_job: The `start_from` job, if any.
        limits: The limits on the budget.
    """
    defaults: dict[str, Json] = {}
    if requested.episodes:
        steps = STEPS_PER_EPISODE * requested.episodes
    else:
        steps = defaults["steps"] = requested.steps or _compute_steps(
            algorithm, problem, requested, limits
        )
    # A short continuation must not undo what the source job learned. A planner has no visits.
    prior_steps = (source_job.visits or MIN_STEPS) if source_job else 0
    new_share = steps / (steps + prior_steps)

    exploration_settings = requested.epsilon, requested.temperature, requested.ucb_scale
    sets_exploration = any(setting is not None for setting in exploration_settings)
    has_exploring_starts = False
    if algorithm.kind == "control":
        defaults |= _derive_exploring_starts(problem, requested, steps, sets_exploration)
        has_exploring_starts = "exploring_steps" in defaults
        defaults |= _derive_exploration(algorithm, problem, has_exploring_starts)

    if algorithm.is_monte_carlo and (algorithm.evaluates_policy or sets_exploration):
        return defaults  # Without alpha, the estimate is the sample average.
    if algorithm.is_monte_carlo:
        return defaults | {"alpha": ACYCLIC_RETURN_ALPHA if problem.is_acyclic else RETURN_ALPHA}
    if problem.requires_simulator and algorithm.kind == "control":
        return defaults | {"alpha": SIMULATOR_ALPHA}
    entry_count = problem.space.n_states if algorithm.evaluates_policy else problem.space.n_pairs
    update_count = steps * (1 + (requested.planning_steps or 0))
    factor = (
        PREDICTION_ALPHA_PER_HORIZON if algorithm.evaluates_policy else CONTROL_ALPHA_PER_HORIZON
    )
    required = factor * _estimate_horizon(problem, requested) * entry_count / update_count
    minimum = MIN_ALPHA_WITH_EXPLORING_STARTS if has_exploring_starts else MIN_ALPHA
    start = _round_to_two_digits(min(max(required, minimum), MAX_ALPHA * new_share))
    return defaults | {"alpha": {"start": start, "min": 0.0, "over": 1.0}}


def _compute_steps(
    algorithm: Algorithm, problem: ProblemProperties, requested: Hyperparameters, limits: Limits
) -> int:
    space = problem.space
    planning_cost = (requested.planning_steps or 0) * (
        EXPECTED_UPDATE_COST if algorithm.uses_expected_updates else 1
    )
    if isinstance(problem, BinnedConfig) and problem.has_compiled_dynamics:
        steps = max(COMPILED_STEPS_PER_PAIR * space.n_pairs, MIN_COMPILED_STEPS)
        steps = min(steps, MAX_COMPILED_STEPS) // (1 + planning_cost // 4)
    elif problem.requires_simulator:
        steps = max(SIMULATOR_STEPS_PER_PAIR * space.n_pairs, MIN_SIMULATOR_STEPS)
        steps = min(steps, MAX_SIMULATOR_STEPS)
    else:
        steps = max(STEPS_PER_PAIR * space.n_pairs, MIN_STEPS)
        if algorithm.evaluates_policy and algorithm.bootstraps:
            horizon = _estimate_horizon(problem, requested)
            steps = max(steps, round(TD_STEPS_PER_HORIZON * space.n_states * horizon))
        steps = min(steps, MAX_STEPS) // (1 + planning_cost // 2)
    work_per_step = space.n_actions + planning_cost + (requested.n or 0)
    if requested.trace_decay:
        lifetime = TRACE_LIFETIME / max(1 - requested.discount * requested.trace_decay, 1e-9)
        entry_count = space.n_states if algorithm.evaluates_policy else space.n_pairs
        work_per_step += min(round(lifetime), problem.step_limit, entry_count)
    if algorithm.is_monte_carlo and problem.step_limit > limits.max_held_episode_steps:
        steps = min(steps, limits.max_held_episode_steps)
    return min(steps, MAX_WORK // work_per_step, limits.max_training_steps)


def _derive_exploring_starts(
    problem: ProblemProperties, requested: Hyperparameters, steps: int, sets_exploration: bool
) -> dict[str, Json]:
    """Return "exploring_starts", and "exploring_steps" if the job has any."""
    has_penalty = requested.truncation_penalty is not None
    # A budget in episodes fixes the length of the curve, which omits exploring episodes.
    is_default = not (
        sets_exploration or has_penalty or requested.episodes or problem.requires_simulator
    )
    if not (is_default if requested.exploring_starts is None else requested.exploring_starts):
        return {"exploring_starts": 0.0}
    # A shorter limit would apply the penalty to episodes that would still terminate.
    length = requested.exploring_steps or (problem.step_limit if has_penalty else EXPLORING_STEPS)
    # The first term keeps episodes from the real start to about half of the steps.
    real_share = min(length / problem.step_limit, CURVE_EPISODE_COUNT * length / steps)
    real_share = _round_to_two_digits(min(max(real_share, 1e-9), MAX_REAL_START_SHARE))
    return {"exploring_starts": round(1 - real_share, 12), "exploring_steps": length}


def _derive_exploration(
    algorithm: Algorithm, problem: ProblemProperties, has_exploring_starts: bool
) -> dict[str, Json]:
    """Return the parameter of each exploration strategy."""
    low, high = problem.reward_range
    epsilon: Json
    if has_exploring_starts:
        epsilon = EPSILON_WITH_EXPLORING_STARTS
    elif problem.requires_simulator:
        epsilon = SIMULATOR_EPSILON
    elif not algorithm.is_on_policy:
        epsilon = OFF_POLICY_EPSILON
    else:
        epsilon = OPTIMISTIC_EPSILON if high <= 0 and algorithm.bootstraps else ON_POLICY_EPSILON
    scale = _round_to_two_digits(min(max(high - low or abs(high) or 1, 1e-90), MAX_MAGNITUDE))
    min_temperature = _round_to_two_digits(MIN_RELATIVE_TEMPERATURE * scale)
    return {
        "epsilon": epsilon,
        "temperature": {"start": scale, "min": min_temperature, "over": 0.5},
        "ucb_scale": scale,
    }


def _estimate_horizon(problem: ProblemProperties, requested: Hyperparameters) -> float:
    """Estimate the number of successive backups through which a reward affects a value."""
    if problem.is_acyclic:
        return 1
    if requested.discount < 1:
        steps = 1 / (1 - requested.discount)
    else:
        steps = RANDOM_WALK_STEPS_PER_STATE * problem.space.n_states
    return steps * (1 - (requested.trace_decay or 0)) / (requested.n or 1)


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
