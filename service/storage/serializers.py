"""The storage format of job outputs. `service.datasets.serializers` has that of datasets.

Every string in this module is a stored name or key: changing one requires a new format version.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from service.core.arrays import Array
from service.core.bundle import ArrayBundle
from service.core.labels import parse_json_labels
from service.core.space import Axis, Binning, Space
from service.datasets.serializers import deserialize_episodes, serialize_episodes
from service.results.chunked_array import CELLS_PER_CHUNK, ArrayChunk, split_array
from service.results.outputs import (
    DownsampledCurve,
    EpisodeSelection,
    FinalArrays,
    NamedArray,
    Output,
    ResultMetadata,
    StepBlock,
    SummaryBlock,
)
from service.storage.codec import encode_bundle

METADATA_NAME = ".layout"
DOWNSAMPLED_CURVE_NAME = ".outline"
SUMMARIES_NAME = ".summaries"
STEPS_NAME = ".steps"
SMALL_ARRAYS_NAME = ".arrays"
"""The row of the final arrays that fit in one chunk each. Format 1 has a row per array."""

_STEP_COLUMN_KEYS = ("states", "actions", "rewards")
_STORED_ARRAY_NAMES = {
    "shift": "origin",
    "episode_count": "episodes",
    "sum_deviation": "sum_d",
    "sum_squared_deviation": "sum_dd",
    "sum_deviation_times_count": "sum_dn",
    "sum_squared_count": "sum_nn",
    "visit_counts": "visits",
}
"""The arrays whose stored name differs from their name in the runner and the API."""
_ARRAY_NAMES = {stored_name: name for name, stored_name in _STORED_ARRAY_NAMES.items()}


class OutputRow(NamedTuple):
    name: str
    position: int
    """The index of a block's first episode or a chunk's first cell, and 0 for other outputs."""
    data: bytes


def get_stored_array_name(name: str) -> str:
    """Return the `OutputRow.name` of the array called `name`, or its key in a shared row."""
    return _STORED_ARRAY_NAMES.get(name, name)


def iter_output_rows(output: Output) -> Iterator[OutputRow]:
    """Encode `output` as rows of the outputs table: one, or one per chunk of a large array."""
    if isinstance(output, FinalArrays):
        small_arrays = {}
        for name, cells in output.arrays.items():
            if cells.size > CELLS_PER_CHUNK:
                yield from map(serialize_output, split_array(name, cells))
            else:
                small_arrays[name] = cells
        yield serialize_output(FinalArrays(small_arrays))
    elif isinstance(output, NamedArray) and output.cells.size > CELLS_PER_CHUNK:
        yield from map(serialize_output, split_array(output.name, output.cells))
    else:
        yield serialize_output(output)


def serialize_output(output: Output | ArrayChunk) -> OutputRow:
    """Encode `output` as a row of the outputs table."""
    position = 0
    match output:
        case ResultMetadata():
            name, bundle = METADATA_NAME, _serialize_metadata(output)
        case NamedArray():
            name, bundle = get_stored_array_name(output.name), ArrayBundle({"cells": output.cells})
        case FinalArrays():
            arrays = {get_stored_array_name(key): cells for key, cells in output.arrays.items()}
            name, bundle = SMALL_ARRAYS_NAME, ArrayBundle(arrays)
        case ArrayChunk():
            name, position = get_stored_array_name(output.name), output.start
            bundle = ArrayBundle({"chunk": output.cells}, {"shape": output.shape})
        case SummaryBlock():
            name, bundle = SUMMARIES_NAME, _serialize_summary_block(output)
            position = output.first_index
        case StepBlock():
            name, bundle = STEPS_NAME, _serialize_step_block(output)
            position = int(output.indices[0])
        case DownsampledCurve():
            arrays = {"reward_so_far": output.cumulative_reward}
            name, bundle = DOWNSAMPLED_CURVE_NAME, ArrayBundle(arrays, {"stride": output.stride})
    return OutputRow(name, position, encode_bundle(bundle))


def deserialize_array(bundle: ArrayBundle, name: str) -> tuple[tuple[int, ...], Array]:
    """Return the shape of the whole array `name`, and the flat cells of it that `bundle` has."""
    if "chunk" in bundle.arrays:
        return tuple(bundle.metadata["shape"]), bundle.arrays["chunk"]
    cells = bundle.arrays["cells" if "cells" in bundle.arrays else get_stored_array_name(name)]
    return cells.shape, cells.reshape(-1)


def _serialize_step_block(block: StepBlock) -> ArrayBundle:
    arrays = serialize_episodes(block.episodes) | {"indices": block.indices}
    if distinct := block.distinct_steps:
        arrays |= {key: arrays[key][distinct.first_indices] for key in _STEP_COLUMN_KEYS}
        arrays["step_codes"] = distinct.codes
    return ArrayBundle(arrays)


def deserialize_step_block(bundle: ArrayBundle) -> StepBlock:
    arrays = bundle.arrays
    if (codes := arrays.get("step_codes")) is not None:
        arrays = arrays | {key: arrays[key][codes] for key in _STEP_COLUMN_KEYS}
    return StepBlock(arrays["indices"], deserialize_episodes(arrays))


def deserialize_downsampled_curve(bundle: ArrayBundle) -> DownsampledCurve:
    return DownsampledCurve(bundle.metadata["stride"], bundle.arrays["reward_so_far"])


def _serialize_summary_block(block: SummaryBlock) -> ArrayBundle:
    arrays: dict[str, Array] = {
        "total_rewards": block.total_rewards,
        "lengths": block.lengths,
        "truncated": block.truncated,
    }
    return ArrayBundle(
        arrays, {"first": block.first_index, "reward_before": block.preceding_reward}
    )


def deserialize_summary_block(bundle: ArrayBundle) -> SummaryBlock:
    return SummaryBlock(
        first_index=bundle.metadata["first"],
        preceding_reward=bundle.metadata["reward_before"],
        total_rewards=bundle.arrays["total_rewards"],
        lengths=bundle.arrays["lengths"],
        truncated=bundle.arrays["truncated"],
    )


def _serialize_metadata(metadata: ResultMetadata) -> ArrayBundle:
    space, selection, binning = metadata.space, metadata.selection, metadata.space.binning
    fields = {
        "title": metadata.title,
        "algorithm": metadata.algorithm_name,
        "hyperparameters": metadata.hyperparameters,
        "arrays": [*map(get_stored_array_name, metadata.array_names)],
        "selection": {
            "episodes": selection.episode_count,
            "stride": selection.stride,
            "longest": selection.max_episode_length,
        },
        "axes": [
            {"name": axis.name, "size": axis.size, "labels": axis.labels} for axis in space.axes
        ],
        "actions": space.actions,
        "user_labelled": space.has_user_labels,
        "binning": binning
        and {"low": binning.low, "high": binning.high, "angles": binning.angle_count},
        "state_axes": space.state_axes,
        "cost": metadata.is_cost,
        "snapshots": metadata.snapshot_count,
    }
    return ArrayBundle({} if space.tiles is None else {"tiles": space.tiles}, fields)


def deserialize_metadata(bundle: ArrayBundle) -> ResultMetadata:
    fields = bundle.metadata
    selection, binning = fields["selection"], fields["binning"]
    axes = [Axis(axis["name"], axis["size"], axis["labels"]) for axis in fields["axes"]]
    if state_axes := fields.get("state_axes"):
        axes = [replace(axes[0], labels=parse_json_labels(axes[0].labels or []))]
    return ResultMetadata(
        title=fields["title"],
        algorithm_name=fields["algorithm"],
        hyperparameters=fields["hyperparameters"],
        array_names=[_ARRAY_NAMES.get(name, name) for name in fields["arrays"]],
        selection=EpisodeSelection(
            selection["episodes"], selection["stride"], selection["longest"]
        ),
        space=Space(
            axes=axes,
            actions=fields["actions"],
            has_user_labels=fields["user_labelled"],
            binning=binning and Binning(binning["low"], binning["high"], binning["angles"]),
            tiles=bundle.arrays.get("tiles"),
            state_axes=state_axes,
        ),
        is_cost=fields.get("cost", False),
        snapshot_count=fields.get("snapshots", 0),
    )
