"""Cached access to job results, and spec parsing against stored datasets and jobs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import orjson

from service.core.arrays import Json
from service.core.bundle import ArrayBundle
from service.core.cache import SizedLruCache
from service.core.errors import InputError
from service.core.labels import BYTES_PER_LABEL
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog
from service.jobs.array_reader import ArrayReader
from service.results import episodes
from service.results.curve import Curve, CurveMetric, compute_moving_average
from service.results.outputs import EPISODES_PER_BLOCK, ResultMetadata, SummaryBlock
from service.results.responses import EpisodeSteps, EpisodeSummary
from service.results.result import Result
from service.settings import Settings
from service.spec.job import Spec, parse_spec
from service.spec.warm_start import SourceJob
from service.storage import datasets, jobs, outputs
from service.storage.database import Database
from service.storage.errors import ConflictError, NotFoundError
from service.storage.prepared_query import PreparedQuery


class ResultRepository:
    """Reads results from `database` through an LRU cache of `cache_bytes`."""

    def __init__(self, database: Database, settings: Settings, cache_bytes: int) -> None:
        self.database = database
        self.settings = settings
        self.environments = get_catalog(settings.extra_environments)
        self.cache = SizedLruCache(cache_bytes)
        self._max_metadata_bytes = cache_bytes * 2 // 3
        self._arrays = ArrayReader(database, self.cache)
        self._status_queries = [PreparedQuery(database, query) for query in jobs.STATUS_QUERIES]

    def get_result(self, reference: str) -> Result:
        """Return the result of the job `reference`, which is a job id or `@alias`.

        The status is never cached, so that a deletion or a moved alias takes effect immediately.

        Raises:
            NotFoundError: The job does not exist.
            ConflictError: The job has not succeeded.
        """
        row = None
        if jobs.is_reference(reference):
            is_alias = reference.startswith("@")
            row = self._status_queries[is_alias].fetch_row(reference.removeprefix("@"))
        if row is None:
            with self.database.connect() as connection:
                row = tuple(jobs.get_job(connection, reference, all_columns=False))
        job_id, status = row
        if status != "succeeded":
            raise ConflictError(f"The job has no result: its status is {status}.")
        return self.load_result(job_id)

    def load_result(self, job_id: str) -> Result:
        """Return the result of the succeeded job `job_id`, without checking its status."""
        return self.cache.get_or_compute(
            job_id,
            lambda: Result(
                job_id, self._read_metadata(job_id), partial(self._arrays.open_array, job_id)
            ),
            self._estimate_bytes,
        )

    def list_episode_summaries(self, result: Result, start: int, stop: int) -> list[EpisodeSummary]:
        """Return the summaries of the episodes of `result` with indices in [`start`, `stop`)."""
        if start >= stop:
            return []
        first_indices = list(range(start - start % EPISODES_PER_BLOCK, stop, EPISODES_PER_BLOCK))
        blocks = list(self._read_summary_blocks(result.id, first_indices))
        return episodes.list_summaries(result, blocks, start, stop)

    def list_episode_steps(
        self, result: Result, episode_index: int, start: int, limit: int
    ) -> EpisodeSteps:
        """Return up to `limit` steps of the recorded episode `episode_index`, from step `start`."""
        with self.database.connect() as connection:
            block = outputs.read_step_block(connection, result.id, episode_index)
        return episodes.list_steps(result, block, episode_index, start, limit)

    def compute_curve(
        self,
        result: Result,
        metric: CurveMetric,
        window: int,
        max_points: int,
        episode_count: int | None = None,
    ) -> Curve:
        """Return up to `max_points` means of `metric` over `window` episodes of `result`.

        `episode_count` restricts the curve to that many initial episodes.
        """
        if episode_count is None:
            episode_count = result.selection.episode_count
        load_blocks = partial(self._read_summary_blocks, result.id)
        return compute_moving_average(episode_count, window, max_points, load_blocks, metric)

    def find_dataset(self, dataset_id: str) -> ArrayBundle | None:
        """Return the stored dataset `dataset_id`, or None if it does not exist."""
        with self.database.connect() as connection:
            return datasets.get_dataset(connection, dataset_id)

    def create_parse_context(self) -> ParseContext:
        """Return a context for one request that resolves dataset references from the database."""
        return ParseContext(self.settings, self.find_dataset)

    def parse_spec(self, value: Json, context: ParseContext) -> Spec:
        """Parse the job spec `value`, and record the datasets that it uses in `context`."""
        return parse_spec(value, self.environments, context, self._get_source_job)

    def _get_source_job(self, reference: str) -> SourceJob:
        """Return the job `reference`, which has succeeded or has failed with a checkpoint."""
        try:
            with self.database.connect() as connection:
                job = jobs.get_job(connection, reference)
            if job.status == "failed":
                with suppress(NotFoundError):
                    return self.load_result(job.id).to_source_job(orjson.loads(job.spec))
            return self.get_result(job.id).to_source_job(orjson.loads(job.spec))
        except (NotFoundError, ConflictError) as error:
            raise InputError(f"{error} Expected a job that has succeeded.") from None

    def _read_metadata(self, job_id: str) -> ResultMetadata:
        with self.database.connect() as connection:
            return outputs.read_metadata(connection, job_id)

    def _estimate_bytes(self, result: Result) -> int:
        space = result.space
        label_count = (
            len(space.state_labels) * max(len(space.state_axes or []), 1) + space.n_actions
        )
        tile_bytes = 0 if space.tiles is None else space.tiles.nbytes
        # Metadata that exceeded the capacity would be reloaded for every request.
        return min(tile_bytes + BYTES_PER_LABEL * label_count, self._max_metadata_bytes)

    def _read_summary_blocks(self, job_id: str, first_indices: list[int]) -> Iterator[SummaryBlock]:
        with self.database.connect() as connection:
            return outputs.read_summary_blocks(connection, job_id, first_indices)
