"""The outputs of a job, as the runner emits them and as storage returns them."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from service.core.arrays import Array, BoolArray, FloatArray, IntArray, Json
from service.core.episodes import DistinctSteps, Episodes
from service.core.space import Space

EPISODES_PER_BLOCK = 8192


class EpisodeSelection(NamedTuple):
    """Which of a job's episodes have their steps recorded."""

    episode_count: int = 0
    stride: int = 0
    """Multiples of `stride` and the last episode are selected. 0 selects none."""
    max_episode_length: int = 0

    def contains(self, indices: IntArray, lengths: IntArray) -> BoolArray:
        """Return whether each of the episodes `indices`, with these `lengths`, is recorded."""
        is_selected = (indices % max(self.stride, 1) == 0) | (indices == self.episode_count - 1)
        is_recorded: BoolArray = is_selected & (lengths <= self.max_episode_length)
        return is_recorded & (self.stride > 0)


@dataclass(frozen=True, eq=False)
class ResultMetadata:
    """Everything that is needed to interpret a job's other outputs."""

    title: str
    algorithm_name: str
    hyperparameters: dict[str, Json]
    array_names: list[str]
    selection: EpisodeSelection
    space: Space
    is_cost: bool = False
    """Whether the tables and episodes hold costs, so that the best action has the lowest `q`."""
    snapshot_count: int = 0


@dataclass(frozen=True, eq=False)
class NamedArray:
    """A snapshot of a table, or the history of the snapshots."""

    name: str
    cells: Array


@dataclass(frozen=True, eq=False)
class FinalArrays:
    """A job's tables, and the internal state that `start_from` needs, by name."""

    arrays: dict[str, Array]


def get_snapshot_array_name(table_name: str, snapshot_index: int) -> str:
    """Return the `NamedArray.name` of the table `table_name` at a snapshot."""
    return f"{table_name}@{snapshot_index}"


@dataclass(frozen=True, eq=False)
class SummaryBlock:
    """The summaries of up to `EPISODES_PER_BLOCK` consecutive episodes."""

    first_index: int
    preceding_reward: float
    """The sum of the total rewards of all episodes before `first_index`."""
    total_rewards: FloatArray
    lengths: IntArray
    truncated: BoolArray


@dataclass(frozen=True, eq=False)
class StepBlock:
    """The steps of the recorded episodes with these ascending `indices`."""

    indices: IntArray
    episodes: Episodes
    distinct_steps: DistinctSteps | None = None
    """If set, each distinct step of `episodes` is stored once."""


@dataclass(frozen=True, eq=False)
class DownsampledCurve:
    """The cumulative reward after every `stride` episodes, starting with 0 episodes."""

    stride: int
    cumulative_reward: FloatArray


Output: TypeAlias = (
    ResultMetadata | NamedArray | FinalArrays | SummaryBlock | StepBlock | DownsampledCurve
)
