"""Parses an uploaded file into a log or a transition table, with a report of how it was read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from service.core.errors import FieldError, InputError, format_value
from service.core.labels import Label
from service.core.limits import Limits
from service.datasets.logs.episode_ends import EpisodeEnd
from service.datasets.logs.inline import read_inline
from service.datasets.logs.json_episodes import is_episode
from service.datasets.logs.step_table import build_log
from service.datasets.similar_labels import describe_similar_labels, split_components
from service.datasets.tables import TableOptions, read_table
from service.datasets.tables.column import Column
from service.datasets.tables.errors import create_line_error
from service.datasets.tables.formats import is_json_lines, prepare_text
from service.datasets.tables.json_lines import find_line_number, open_records
from service.datasets.tables.schema import COLUMN_ALIASES, Schema, normalize_name
from service.datasets.transition_file import build_transition_table
from service.datasets.types import EpisodeLog, TransitionTable, UploadWarning

NUMBER_LIKE = re.compile(r"-?[0-9][0-9.,'\s]*(?:[eE][-+][0-9]+)?")


@dataclass(frozen=True, eq=False)
class ParsedUpload:
    dataset: EpisodeLog | TransitionTable
    warnings: list[UploadWarning]
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The file's column names by standard name. Empty for a file of whole episodes."""
    ignored_columns: list[str] = field(default_factory=list)
    episode_ids: Column | None = None
    """The file's id of each episode of a log, if it has an episode column."""


def parse_upload(
    data: bytes,
    limits: Limits,
    options: TableOptions | None = None,
    episode_end: EpisodeEnd | None = None,
) -> ParsedUpload:
    """Parse the file `data` within `limits`.

    `options` selects its columns and kind, and `episode_end` applies to a log without flags.
    """
    options = options or TableOptions()
    warnings: list[UploadWarning] = []
    dataset: EpisodeLog | TransitionTable
    if log := _read_episode_lines(data, limits, options, episode_end, warnings):
        return ParsedUpload(log, warnings + _check_labels(log))
    table, episode_ids = read_table(data, limits, options), None
    if table.schema.kind == "transitions":
        if episode_end:
            raise InputError("episode_end applies only to a log. For a log, add ?kind=log.")
        dataset, schema = build_transition_table(table, limits), table.schema
    else:
        dataset, schema, episode_ids = build_log(table, episode_end, warnings)
    return ParsedUpload(
        dataset,
        warnings + _check_labels(dataset) + _check_ignored_cost(schema),
        {name: schema.get_names(name) for name in schema.column_indices},
        schema.list_ignored_names(),
        episode_ids,
    )


def _read_episode_lines(
    data: bytes,
    limits: Limits,
    options: TableOptions,
    episode_end: EpisodeEnd | None,
    warnings: list[UploadWarning],
) -> EpisodeLog | None:
    """Return the log in `data` if it is JSON Lines with one episode per line, or else None."""
    if not is_json_lines(data):
        return None
    data = prepare_text(data)
    with open_records(data) as records:
        first_record = next(records)
        if not is_episode(first_record):
            return None
        if options.mapping or options.ignored_names or options.kind == "transitions":
            raise InputError(
                "The file has one episode per line, so it is a log and has no columns to map."
            )
        try:
            return read_inline(chain([first_record], records), limits, episode_end, warnings)
        except InputError as error:
            path, detail = error.field_errors[0]
            if not path:
                raise
            pointer = FieldError(path[1:], detail).pointer
            raise create_line_error(find_line_number(data, int(path[0])), detail, pointer) from None


def _check_labels(dataset: EpisodeLog | TransitionTable) -> list[UploadWarning]:
    message = describe_similar_labels(dataset.state_labels, dataset.action_labels)
    warnings = [UploadWarning("similar_names", message)] if message else []
    for noun, labels in (("states", dataset.state_labels), ("actions", dataset.action_labels)):
        for component in split_components(labels):
            if name := _find_formatted_number(component):
                message = (
                    f"The {noun} are read as names, not numbers, because {format_value(name)} is "
                    "not a plain integer. Remove thousands separators, and bin continuous values."
                )
                warnings.append(UploadWarning("numbers_as_names", message))
                break
    return warnings


def _find_formatted_number(labels: Sequence[Label]) -> str | None:
    """Return one of `labels` that has a separator, if all are strings that spell numbers."""
    if not all(isinstance(label, str) and NUMBER_LIKE.fullmatch(label) for label in labels):
        return None
    return next((name for name in map(str, labels) if not name.lstrip("-").isdigit()), None)


def _check_ignored_cost(schema: Schema) -> list[UploadWarning]:
    if "reward" in schema.options.mapping or "reward" not in schema.column_indices:
        return []
    return [
        UploadWarning(
            "ignored_cost",
            f"Column {format_value(name)} is ignored, because the file also has rewards. "
            "To minimize it instead, map it with ?cost=NAME.",
        )
        for name in schema.list_ignored_names()
        if normalize_name(name) in COLUMN_ALIASES["cost"]
    ]
