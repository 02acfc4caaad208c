"""Uploaded logs and transition tables."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from service.core.errors import format_value
from service.datasets.logs.episode_ends import EpisodeEnd
from service.datasets.logs.episode_ids import format_episode_id, serialize_episode_ids
from service.datasets.serializers import EPISODE_LOG, TRANSITION_TABLE, get_kind, serialize_upload
from service.datasets.summary import (
    DatasetRecord,
    deserialize_summary,
    serialize_summary,
    summarize_dataset,
)
from service.datasets.tables import TableOptions
from service.datasets.upload import parse_upload
from service.jobs.records import Page
from service.jobs.repository import ResultRepository
from service.storage import codec, datasets, jobs
from service.storage.errors import NotFoundError
from service.storage.schema import dataset_uploads


class DatasetService:
    def __init__(self, repository: ResultRepository) -> None:
        self._repository = repository
        self._database = repository.database

    def upload_dataset(
        self, content: bytes, options: TableOptions, episode_end: EpisodeEnd | None
    ) -> DatasetRecord:
        """Parse the file `content` as `parse_upload` does, and store it under its digest."""
        upload = parse_upload(content, self._repository.settings, options, episode_end)
        bundle = serialize_upload(upload.dataset)
        # Hashing and compression both release the GIL.
        with ThreadPoolExecutor(1) as executor:
            encoding = executor.submit(codec.encode_bundle, bundle)
            dataset_id, data = bundle.digest, encoding.result()
        record = replace(
            summarize_dataset(dataset_id, upload.dataset),
            columns=upload.columns,
            ignored_columns=upload.ignored_columns,
            warnings=upload.warnings,
        )
        ids = upload.episode_ids
        encoded_ids = None if ids is None else codec.encode_bundle(serialize_episode_ids(ids))
        with self._database.open_transaction() as connection:
            datasets.upsert_dataset(connection, dataset_id, data, uploaded=True)
            datasets.record_upload(connection, dataset_id, serialize_summary(record), encoded_ids)
        return record

    def get_dataset(self, dataset_id: str) -> DatasetRecord:
        """Return the log or transition table `dataset_id`, or raise `NotFoundError`."""
        with self._database.connect() as connection:
            summary = datasets.get_upload_summary(connection, dataset_id)
        if record := self._load_record(dataset_id, summary):
            return record
        raise NotFoundError(f"Dataset {format_value(dataset_id)} was not found.")

    def get_episode_ids(self, dataset_ids: list[str], indices: list[int]) -> dict[int, str]:
        """Return the file's id of each of the episodes `indices` that has one.

        The indices count through the union of the logs `dataset_ids`. An id is that of the log's
        latest upload.
        """
        episode_ids: dict[int, str] = {}
        start = 0
        for dataset_id in dataset_ids:
            # Counting the episodes of a log that was submitted inline loads it, so skip the last.
            is_last = dataset_id == dataset_ids[-1]
            stop = sys.maxsize if is_last else start + self.get_dataset(dataset_id).episode_count
            if selected := [index for index in indices if start <= index < stop]:
                with self._database.connect() as connection:
                    bundle = datasets.get_episode_ids(connection, dataset_id)
                if bundle is not None:
                    episode_ids |= {i: format_episode_id(bundle, i - start) for i in selected}
            start = stop
        return episode_ids

    def list_datasets(self, cursor: int | None, limit: int) -> Page[DatasetRecord]:
        """Return up to `limit` uploaded datasets from `cursor`, most recently uploaded first."""
        with self._database.connect() as connection:
            rows, next_cursor = jobs.list_page(connection, dataset_uploads, {}, cursor, limit)
        records = (self._load_record(row.dataset_id, row.summary) for row in rows)
        return Page(list(filter(None, records)), next_cursor)

    def delete_dataset(self, dataset_id: str) -> None:
        """Delete the dataset `dataset_id`. Raise `ConflictError` if a job uses it."""
        with self._database.open_transaction() as connection:
            datasets.delete_dataset(connection, dataset_id)

    def _load_record(self, dataset_id: str, summary: str | None) -> DatasetRecord | None:
        """Deserialize `summary`, or else measure the stored dataset `dataset_id`, if it exists."""
        if summary is not None:
            return deserialize_summary(dataset_id, summary)
        bundle = self._repository.find_dataset(dataset_id)
        for serializer in (EPISODE_LOG, TRANSITION_TABLE):
            if bundle is not None and get_kind(bundle) == serializer.kind:
                return summarize_dataset(dataset_id, serializer.deserialize(bundle))
        return None
