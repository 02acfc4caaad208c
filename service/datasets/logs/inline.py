"""Parses a log whose episodes are JSON values, inline or one per line of a file."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import numpy as np

from service.core.arrays import Json, compute_offsets
from service.core.errors import ErrorPath, InputError, prefix_error_path
from service.core.limits import Limits
from service.datasets.logs.encoding import StepColumns, encode_log
from service.datasets.logs.episode_ends import EpisodeEnd, resolve_episode_ends
from service.datasets.logs.json_episodes import (
    STEP_KEYS,
    EpisodeLayout,
    describe_unknown_key,
    unpack_episode,
)
from service.datasets.tables.column import ColumnBuilder, reject_rows
from service.datasets.tables.errors import RowError
from service.datasets.tables.json_columns import (
    STEP_TYPE,
    JsonColumnBuilder,
    iter_batches,
    validate_types,
)
from service.datasets.tables.labels import share_dictionary, validate_labels
from service.datasets.types import EpisodeLog, UploadWarning


def read_inline(
    episodes: Iterable[Json],
    limits: Limits,
    episode_end: EpisodeEnd | None = None,
    warnings: list[UploadWarning] | None = None,
) -> EpisodeLog:
    """Parse the decoded JSON `episodes` within `limits`. Error paths start at the episode index.

    `episode_end` applies to episodes without flags. Assumptions are appended to `warnings`.
    """
    metadata = _EpisodeMetadata()
    try:
        steps = _read_steps(chain.from_iterable(metadata.iter_step_lists(episodes)), limits)
        states, final_states = share_dictionary([steps.states, metadata.final_states.build()])
        lengths, truncated = np.array(metadata.lengths), np.array(metadata.truncated, bool)
        log = encode_log(steps._replace(states=states), lengths, truncated, final_states.codes)
        # A list of steps ran to its end by definition, whereas parallel arrays may omit flags.
        is_unspecified = [
            flag is None and bool(episode_end or layout.array_keys)
            for flag, layout in zip(metadata.truncated, metadata.layouts, strict=True)
        ]
        warnings = [] if warnings is None else warnings
        return resolve_episode_ends(log, np.array(is_unspecified), episode_end, warnings)
    except RowError as error:
        raise InputError(error.detail, *metadata.get_error_path(error)) from None


class _EpisodeMetadata:
    """Per-episode values, collected while the steps are streamed."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self.truncated: list[bool | None] = []
        self.layouts: list[EpisodeLayout] = []
        self.final_states = ColumnBuilder("final_state")

    def iter_step_lists(self, episodes: Iterable[Json]) -> Iterator[list[Json]]:
        """Yield the steps of each of `episodes`, after recording its metadata."""
        shared_layouts: dict[EpisodeLayout, EpisodeLayout] = {}
        for index, value in enumerate(episodes):
            with prefix_error_path(index):
                episode = unpack_episode(value)
            self.lengths.append(len(episode.steps))
            self.truncated.append(episode.truncated)
            self.layouts.append(shared_layouts.setdefault(episode.layout, episode.layout))
            self.final_states.extend([episode.final_state])
            yield episode.steps

    def get_error_path(self, error: RowError) -> ErrorPath:
        """Return the path of `error`, whose row is an index into the concatenated episodes."""
        offsets = compute_offsets(np.array(self.lengths))
        index = int(np.searchsorted(offsets, error.row, side="right")) - 1
        step_index, step_key = error.row - int(offsets[index]), next(iter(error.path), None)
        return index, *self.layouts[index].get_path(step_index, step_key)


def _read_steps(steps: Iterator[Json], limits: Limits) -> StepColumns:
    builders = {key: JsonColumnBuilder(key, key) for key in ("state", "action", "reward")}
    step_count = 0
    for row_offset, batch in iter_batches(steps):
        step_count += len(batch)
        if step_count > limits.max_trajectory_steps:
            limit = limits.describe("max_trajectory_steps")
            raise InputError(f"The log has more steps than {limit}.")
        validate_types(batch, STEP_TYPE, row_offset)
        if new_keys := set().union(*batch).difference(builders):
            _reject_unknown_step_keys(batch, row_offset)
            for key in new_keys:
                builders[key] = JsonColumnBuilder(key, key)
                builders[key].extend([None] * row_offset, 0)
        for key, builder in builders.items():
            builder.extend(list(map(dict.get, batch, repeat(key))), row_offset)
    if not step_count:
        raise InputError("The log has no steps; expected at least one episode.")
    rewards = builders["reward"].build_numbers()
    if "cost" in builders:
        detail = "The log has both rewards and costs. Use one of them on every step."
        reject_rows(~rewards.get_null_mask(), "reward", detail)
        rewards = builders["cost"].build_numbers()
    return StepColumns(
        validate_labels(builders["state"].build_encoded(), allows_vectors=True),
        validate_labels(builders["action"].build_encoded()),
        rewards,
        builders["propensity"].build_numbers() if "propensity" in builders else None,
        "cost" in builders,
    )


def _reject_unknown_step_keys(steps: list[Json], row_offset: int) -> None:
    for row, step in enumerate(steps, row_offset):
        for key in step:
            if key not in STEP_KEYS:
                raise RowError(describe_unknown_key(key, STEP_KEYS), row, key)
