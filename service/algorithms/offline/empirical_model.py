"""The maximum-likelihood model of logged episodes: each outcome at its observed frequency."""

import numpy as np

from service.algorithms.offline.outcome_counts import IndexedLog, OutcomeCounts
from service.algorithms.offline.truncation import UsableOutcomes, select_usable_outcomes
from service.core.arrays import FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.errors import JobFailure, format_list
from service.core.mdp import Mdp, Outcomes
from service.core.problem import Problem
from service.core.space import Space


def estimate_model(
    episodes: Episodes, space: Space, *, by_action: bool, undiscounted: bool
) -> Problem:
    """Estimate transition probabilities, mean rewards and the start distribution from `episodes`.

    Args:
        episodes: The logged episodes.
        space: The states and actions that `episodes` index.
        by_action: If False, pool all actions, which gives the chain of the behavior policy.
        undiscounted: As in `select_usable_outcomes`.
    """
    log = IndexedLog.from_episodes(episodes, space.n_states, space.n_actions if by_action else 1)
    counts = OutcomeCounts(log.outcomes, np.zeros(len(log.outcomes.state)))
    usable = select_usable_outcomes(counts, space.n_states, undiscounted=undiscounted)
    warnings = check_usable_outcomes(usable, space)
    return Problem(space, build_mdp(usable.counts.outcomes, log), warnings)


def build_mdp(outcomes: Outcomes, log: IndexedLog) -> Mdp:
    """Return the MDP of the weighted `outcomes`, with the start distribution of `log`."""
    start = estimate_start_distribution(log.start_states, outcomes.state, log.n_states)
    return Mdp.from_outcomes(outcomes, log.n_actions, start)


def estimate_start_distribution(
    start_states: IntArray, acting_states: IntArray, n_states: int
) -> FloatArray:
    """Return the unnormalized frequencies of `start_states`, restricted to `acting_states`."""
    has_actions = np.bincount(acting_states, minlength=n_states) > 0
    start_counts = np.bincount(start_states, minlength=n_states) * has_actions
    return (start_counts if start_counts.any() else has_actions).astype(np.float64)


def check_usable_outcomes(usable: UsableOutcomes, space: Space) -> tuple[tuple[str, str], ...]:
    """Return the warning `unknown_states` if `usable` excludes any steps.

    Raises:
        JobFailure: With the code `nothing_to_learn`, if it excludes every step.
    """
    if not len(usable.counts.reward_scatter):
        raise JobFailure(
            "nothing_to_learn",
            "Cannot estimate a model: every episode is truncated, and every step leads to a state "
            "with no usable outgoing transition. Add episodes that terminate.",
        )
    if not usable.excluded_step_count:
        return ()
    labels = format_list([space.format_state(state) for state in usable.dead_ends])
    state_list = f" ({labels})" if usable.dead_ends else ""
    message = (
        f"{usable.excluded_step_count:,} step(s) are excluded from the model because they lead "
        f"only to states where an episode was truncated{state_list}, whose values are unknown. "
        "Add episodes that continue from those states."
    )
    return (("unknown_states", message),)
