"""The inputs and outputs of the functions that run an algorithm for a job."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from service.algorithms.learning.driver import TrainingState
from service.core.arrays import Array, FloatArray, Json
from service.core.episodes import EpisodeBatch, Episodes
from service.core.limits import Limits
from service.core.problem import Problem
from service.core.progress import CancellationCheck, Progress
from service.spec.hyperparameters import Hyperparameters

Tables: TypeAlias = dict[str, Array]
"""A job's tables by name, plus the internal arrays that `start_from` needs to continue from it."""


@dataclass
class RunContext:
    """The state of one job. A run function updates `progress` and adds to `warnings`."""

    problem: Problem
    hyperparameters: Hyperparameters
    seed: int
    step_limit: int
    """The length at which a sampled episode is truncated."""
    limits: Limits
    check_cancelled: CancellationCheck
    on_episodes: Callable[[EpisodeBatch], None]
    """Receives each batch of sampled episodes. Their arrays are overwritten afterward."""
    max_buffered_steps: int = 0
    """The maximum length of an episode whose steps are all held in memory."""
    episodes: Episodes | None = None
    """The user's trajectories, for a prediction algorithm that samples none."""
    policy: FloatArray | None = None
    """Action probabilities of shape (n_states, n_actions), if the algorithm evaluates a policy."""
    behavior_policy: FloatArray | None = None
    """The policy that selects the actions, if it is not `policy`. Same shape."""
    snapshot_count: int = 0
    on_snapshot: Callable[[Tables], None] = lambda tables: None
    """Receives the tables at each of `snapshot_count` points. `progress` is current then."""
    on_training_start: Callable[[TrainingState, Callable[[], Tables]], int] = lambda *_: 0
    """Receives a learner's state, and a function that builds its current tables. It may restore a
    checkpoint into the state, and returns the number of snapshots taken before that."""
    on_chunk: Callable[[], None] = lambda: None
    """Called between the chunks of a learner's run, when its state is consistent."""
    find_source_array: Callable[[str], Array | None] = lambda name: None
    """Returns the named array of the `start_from` job, or None if there is none."""
    progress: Progress = field(default_factory=Progress)
    warnings: dict[str, str] = field(default_factory=dict)
    """Messages by warning code."""
    result_fields: dict[str, Json] = field(default_factory=dict)
    """Entries of the job's `result` that only some run functions compute."""
