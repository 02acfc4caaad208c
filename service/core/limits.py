"""Resource limits for requests and jobs. Each limit is a setting."""

from pydantic import BaseModel, PositiveInt

from service.core.errors import InputError

MAX_MAGNITUDE = 1e100
"""The bound on rewards and values, which keeps their sums and squares finite."""


class Limits(BaseModel):
    """Each field is set by the environment variable VALUEGRID_<FIELD NAME>."""

    max_body_bytes: PositiveInt = 256 * 2**20
    max_nesting: PositiveInt = 32
    max_state_actions: PositiveInt = 20_000_000
    max_outcomes: PositiveInt = 20_000_000
    max_trajectory_steps: PositiveInt = 10_000_000
    max_training_steps: PositiveInt = 10_000_000_000
    max_recorded_steps: PositiveInt = 200_000_000
    max_held_episode_steps: PositiveInt = 10_000_000
    max_exact_outcomes: PositiveInt = 20_000_000
    max_run_seconds: PositiveInt = 3600
    max_queued_jobs: PositiveInt = 50_000
    max_sweep_jobs: PositiveInt = 10_000
    max_lookup_states: PositiveInt = 100_000

    def describe(self, limit_name: str) -> str:
        """Format the value and the environment variable of field `limit_name` for a message."""
        return f"the limit of {getattr(self, limit_name):,} (VALUEGRID_{limit_name.upper()})"

    def require(self, limit_name: str, count: int, unit: str, *path: str | int) -> None:
        """Raise `InputError` if `count` exceeds a limit.

        Args:
            limit_name: The field that holds the limit.
            count: The requested quantity.
            unit: The plural noun for `count` in the message, such as "steps".
            path: The JSON path of the error.
        """
        if count > getattr(self, limit_name):
            raise InputError(f"{count:,} {unit} exceed {self.describe(limit_name)}.", *path)
