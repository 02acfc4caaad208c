"""The summary of an uploaded dataset, and its stored form."""

from dataclasses import dataclass, field

import orjson

from service.datasets.tables import TableKind
from service.datasets.types import EpisodeLog, TransitionTable, UploadWarning


@dataclass(frozen=True)
class DatasetRecord:
    """The size of a stored dataset, and how the file of its latest upload was read."""

    id: str
    kind: TableKind
    row_count: int
    """The number of steps of a log, or of outcomes of a transition table."""
    episode_count: int
    state_count: int
    action_count: int
    columns: dict[str, list[str]] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list)
    warnings: list[UploadWarning] = field(default_factory=list)


def summarize_dataset(dataset_id: str, dataset: EpisodeLog | TransitionTable) -> DatasetRecord:
    """Return the size of `dataset`, whose id is `dataset_id`, without the fields of an upload."""
    label_counts = len(dataset.state_labels), len(dataset.action_labels)
    if isinstance(dataset, EpisodeLog):
        episodes = dataset.episodes
        return DatasetRecord(dataset_id, "log", len(episodes.states), len(episodes), *label_counts)
    return DatasetRecord(dataset_id, "transitions", len(dataset.outcomes.state), 0, *label_counts)


def serialize_summary(record: DatasetRecord) -> str:
    """Return `record` as JSON. The keys are part of the storage format."""
    summary = {
        "kind": record.kind,
        "rows": record.row_count,
        "episodes": record.episode_count,
        "states": record.state_count,
        "actions": record.action_count,
        "columns": record.columns,
        "ignored_columns": record.ignored_columns,
        "warnings": list(map(list, record.warnings)),
    }
    return orjson.dumps(summary).decode()


def deserialize_summary(dataset_id: str, text: str) -> DatasetRecord:
    """Return the record of `dataset_id` from `text`, a result of `serialize_summary`."""
    summary = orjson.loads(text)
    return DatasetRecord(
        id=dataset_id,
        kind=summary["kind"],
        row_count=summary["rows"],
        episode_count=summary["episodes"],
        state_count=summary["states"],
        action_count=summary["actions"],
        columns=summary["columns"],
        ignored_columns=summary["ignored_columns"],
        warnings=[UploadWarning(*warning) for warning in summary["warnings"]],
    )
