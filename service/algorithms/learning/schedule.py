"""Schedules for alpha, epsilon and temperature."""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods


@compile_methods
class CompiledSchedule(NamedTuple):
    """A constant, exponential or linear schedule, in one form so that one kernel serves all three.

    The caller holds the base value, which begins at `start` and changes between episodes.
    All fields must be floats: an int would compile another specialization of the kernel.
    """

    start: float
    minimum: float = 0.0
    decay: float = 1.0
    """The factor applied after each episode."""
    episode_decrement: float = 0.0
    step_decrement: float = 0.0

    def get_value(self, base_value: float, step_count: int) -> float:
        """Return the value after `step_count` steps of the run."""
        return max(self.minimum, base_value - self.step_decrement * step_count)

    def advance_episode(self, base_value: float) -> float:
        """Return the base value for the episode after one that used `base_value`."""
        return max(self.minimum, base_value * self.decay - self.episode_decrement)


ZERO_SCHEDULE = CompiledSchedule(0.0)


def create_linear_schedule(
    start: float, minimum: float, duration: float, *, per_episode: bool
) -> CompiledSchedule:
    """Return a schedule that decreases linearly from `start` to `minimum`, then stays constant.

    `duration` is the length of the decrease: in episodes if `per_episode`, otherwise in steps.
    """
    decrement = (start - minimum) / duration
    if per_episode:
        return CompiledSchedule(start, minimum, episode_decrement=decrement)
    return CompiledSchedule(start, minimum, step_decrement=decrement)


@compile_methods
class StepSizeRule(NamedTuple):
    """The step size at one time step: either `alpha`, or harmonic in the visit count."""

    alpha: float
    halves_after: float
    """The n in n / (n + visit count), or 0 to use `alpha`. 1 gives the sample average."""

    def get_step_size(self, visit_count: int) -> float:
        """Return the step size for a table entry with `visit_count` previous visits."""
        return (
            self.halves_after / (self.halves_after + visit_count)
            if self.halves_after
            else self.alpha
        )
