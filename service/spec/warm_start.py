"""Jobs that a spec references through `start_from` or `policy`, aligned to the spec's axes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from service.core.arrays import NO_INDEX, Array, IntArray, Json
from service.core.errors import InputError, format_list
from service.core.labels import Label, find_label_indices
from service.core.space import Space
from service.spec.algorithms import Algorithm
from service.spec.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class SourceJob:
    """A job whose arrays another job reads."""

    id: str
    algorithm: Algorithm
    hyperparameters: dict[str, Json]
    space: Space
    """The job's own space. Alignment changes only `get_array`."""
    array_names: list[str]
    get_array: Callable[[str], Array]
    """Loads one of `array_names`, with shape (n_states,) or (n_states, n_actions)."""
    spec: dict[str, Json] = field(default_factory=dict)
    """The job's resolved spec."""

    def find_array(self, name: str) -> Array | None:
        """Load the array `name`, or return None if the job did not store it."""
        return self.get_array(name) if name in self.array_names else None

    @property
    def user_state_labels(self) -> list[Label]:
        """The state labels if they are user-defined, or else an empty list."""
        return self.space.state_labels if self.space.has_user_labels else []

    @property
    def lists_all_its_data(self) -> bool:
        """Whether the tables follow from the logs in `spec` alone, and not from inherited sums."""
        trajectories = self.spec.get("trajectories")
        is_union = isinstance(trajectories, dict) and "datasets" in trajectories
        return "environment" not in self.spec and (is_union or "start_from" not in self.spec)

    @property
    def visits(self) -> int | None:
        """The total visit count, or None for a planning job."""
        return int(self.get_array("counts").sum()) if "counts" in self.array_names else None

    def align_states(self, space: Space, allow_partial_match: bool) -> "SourceJob":
        """Return this job with the rows of its arrays in the state order of `space`.

        Vector components with the same names are matched by name, and otherwise by position.
        With `allow_partial_match`, one shared label suffices, and states that the job lacks are
        filled with NaN (0 in integer arrays). Raises `InputError` if the states do not match.
        """
        labels = self.space.reorder_components(space.state_axes)
        if self.space.axes == space.axes and labels == space.state_labels:
            return self
        rows = None
        if self.space.has_user_labels and space.has_user_labels:
            rows = match_labels(labels, space.state_labels, allow_partial_match)
        if rows is None:
            actual, expected = (
                "×".join(map(str, shape)) for shape in (self.space.shape, space.shape)
            )
            shapes = f" (shape {actual}; expected {expected})" if actual != expected else ""
            raise InputError(
                f"Job {self.id} has different states{shapes}. "
                "Use a job with the same axes and labels."
            )
        return replace(self, get_array=lambda name: _reindex_array(self.get_array(name), rows, 0))

    def align_actions(self, space: Space, allow_partial_match: bool) -> "SourceJob":
        """Return this job with its columns and its policy in the action order of `space`.

        `allow_partial_match` and errors are as in `align_states`.
        """
        if self.space.actions == space.actions:
            return self
        columns = None
        if self.space.has_user_labels and space.has_user_labels:
            columns = match_labels(self.space.actions, space.actions, allow_partial_match)
        if columns is None:
            raise InputError(
                f"Job {self.id} has different actions or a different action order "
                f"({format_list(self.space.actions)}); expected {format_list(space.actions)}."
            )

        def get_aligned_array(name: str) -> Array:
            array = self.get_array(name)
            if name == "policy":
                is_selected = array[:, None] == np.where(columns == NO_INDEX, np.nan, columns)
                return np.where(is_selected.any(axis=1), is_selected.argmax(axis=1), np.nan)
            return _reindex_array(array, columns, 1) if array.ndim == 2 else array

        return replace(self, get_array=get_aligned_array)


def match_labels(
    source_labels: list[Label], target_labels: list[Label], allow_partial_match: bool
) -> IntArray | None:
    """Return the index of each of `target_labels` in `source_labels`, or NO_INDEX if absent.

    Returns None unless all labels are shared or, with `allow_partial_match`, at least one is.
    """
    indices = find_label_indices(target_labels, source_labels)
    shared_count = np.count_nonzero(indices != NO_INDEX)
    if allow_partial_match:
        return indices if shared_count else None
    return indices if shared_count == len(source_labels) == len(target_labels) else None


def _reindex_array(array: Array, indices: IntArray, axis: int) -> Array:
    """Take `indices` along `axis`, filling NO_INDEX with NaN, or with 0 in an integer array."""
    result = array.take(indices, axis)
    result.swapaxes(0, axis)[indices == NO_INDEX] = np.nan if array.dtype.kind == "f" else 0
    return result


def resolve_warm_start(
    source_job: SourceJob,
    algorithm: Algorithm,
    hyperparameters: Hyperparameters,
    space: Space,
    *,
    from_trajectories: bool,
    allow_partial_match: bool,
) -> SourceJob:
    """Check that a new job can start from `source_job`, and return it aligned to `space`.

    Args:
        source_job: The `start_from` job.
        algorithm: The new job's algorithm.
        hyperparameters: The new job's hyperparameters.
        space: The new job's states and actions.
        from_trajectories: Whether the new job uses trajectories directly, without sampling.
        allow_partial_match: Whether `source_job` may share only some labels with `space`.

    Raises:
        InputError: If the tables of `source_job` are incompatible with the new job.
    """
    source_job = source_job.align_states(space, allow_partial_match)
    source_algorithm = source_job.algorithm
    if algorithm.accumulates_returns:
        if source_algorithm != algorithm:
            raise InputError(
                f"{algorithm.name} adds to stored sums of returns, so it requires another "
                f"{algorithm.name} job; got a {source_algorithm.name} job."
            )
        for name in ("gamma", "visit", "importance_sampling"):
            expected, actual = source_job.hyperparameters.get(name), getattr(hyperparameters, name)
            if actual != expected:
                raise InputError(
                    f"Job {source_job.id} computed its returns with {name} {expected}; "
                    f"got {actual}. Use the same {name}."
                )
    elif from_trajectories and not (allow_partial_match and "environment" not in source_job.spec):
        raise InputError(
            "Batch TD depends only on the trajectories, and can add only another job's logs. "
            'Remove "start_from" and submit all trajectories in one job.'
        )
    elif algorithm.kind == "control":
        if "q" not in source_algorithm.tables:
            raise InputError(
                f"{algorithm.name} requires a q table to start from, but "
                f"{source_algorithm.name} jobs have none."
            )
        return source_job.align_actions(space, allow_partial_match)
    return source_job
