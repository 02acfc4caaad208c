"""Job and sweep submission: validate, insert and enqueue, at most once per idempotency key."""

import hashlib
from collections.abc import Callable
from functools import partial

import orjson
import sqlalchemy as sa
import structlog

from service.core.arrays import Json
from service.core.errors import InputError
from service.datasets.chunked_json import ChunkedJsonArray
from service.datasets.context import ParseContext
from service.jobs.queue import Message, Queue
from service.jobs.repository import ResultRepository
from service.spec.submitted import list_source_job_ids, replace_inline_data
from service.spec.sweep import parse_sweep
from service.storage import codec, datasets, jobs, references, schema, sweeps

log = structlog.get_logger()

Columns = dict[str, Json]


class QueueFullError(Exception):
    """The submission would exceed `max_queued_jobs`."""


class Submitter:
    def __init__(self, repository: ResultRepository, queue: Queue) -> None:
        self._repository = repository
        self._queue = queue
        self._database = repository.database
        self._limits = repository.settings

    def submit_job(self, body: Json, idempotency_key: str | None = None) -> str:
        """Submit the job spec `body` and return the job's id.

        If `idempotency_key` was already used with the same body, return that job's id instead.
        """
        return self._submit_idempotently(schema.jobs, body, idempotency_key, self._create_job)

    def submit_sweep(self, body: Json, idempotency_key: str | None = None) -> str:
        """Submit the sweep request `body` and return the sweep's id.

        If `idempotency_key` was already used with the same body, return that sweep's id instead.
        """
        return self._submit_idempotently(schema.sweeps, body, idempotency_key, self._create_sweep)

    def _create_job(self, body: Json, columns: Columns) -> None:
        context = self._repository.create_parse_context()
        spec = self._repository.parse_spec(body, context).to_json()
        row = jobs.build_job_row(spec, replace_inline_data(body, spec), **columns)
        dataset_links = [(row["id"], dataset_id) for dataset_id in context.used_dataset_ids]
        job_links = [(row["id"], source_id) for source_id in list_source_job_ids(spec)]
        self._insert_and_enqueue([row], dataset_links, job_links, context)
        log.info("job submitted", job_id=row["id"], algorithm=row["algorithm"])

    def _create_sweep(self, body: Json, columns: Columns) -> None:
        context = self._repository.create_parse_context()
        sweep = parse_sweep(body, context, self._repository.parse_spec)
        job_rows: list[Columns] = []
        dataset_links, job_links = [], []
        requests = [replace_inline_data(item.request, item.spec) for item in sweep.variants]
        for seed in sweep.seeds:
            for variant_index, variant in enumerate(sweep.variants):
                row = jobs.build_job_row(
                    variant.spec | {"seed": seed},
                    requests[variant_index] | {"seed": seed},
                    sweep_id=columns["id"],
                    variant=variant_index,
                    # Single jobs (priority 0) run first, and concurrent sweeps are interleaved.
                    priority=-1 - len(job_rows),
                )
                job_rows.append(row)
                dataset_links += [(row["id"], dataset_id) for dataset_id in variant.datasets]
                job_links += [(row["id"], job_id) for job_id in list_source_job_ids(variant.spec)]
        self._insert_and_enqueue(
            job_rows,
            dataset_links,
            job_links,
            context,
            insert_parent=lambda connection: sweeps.insert_sweep(connection, sweep, columns),
        )
        log.info("sweep submitted", sweep_id=columns["id"], jobs=len(job_rows))

    def _submit_idempotently(
        self,
        table: sa.Table,
        body: Json,
        idempotency_key: str | None,
        create: Callable[[Json, Columns], None],
    ) -> str:
        """Call `create` with a new id, unless `table` has a row for `idempotency_key`."""
        new_id = jobs.generate_id()
        if idempotency_key is None:
            create(body, {"id": new_id})
            return new_id
        options = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
        canonical_body = orjson.dumps(body, ChunkedJsonArray.serialize_sorted, options)
        digest = hashlib.sha256(canonical_body).hexdigest()
        find_existing_id = partial(self._find_existing_id, table, idempotency_key, digest)
        if existing_id := find_existing_id():
            return existing_id
        try:
            create(body, {"id": new_id, "idempotency_key": idempotency_key, "body_digest": digest})
        except (sa.exc.IntegrityError, QueueFullError):
            # A concurrent request with the same key may have committed first.
            if existing_id := find_existing_id():
                return existing_id
            raise
        return new_id

    def _find_existing_id(
        self, table: sa.Table, idempotency_key: str, body_digest: str
    ) -> str | None:
        with self._database.connect() as connection:
            row = jobs.find_by_idempotency_key(connection, table, idempotency_key)
        if row and row.body_digest != body_digest:
            raise InputError(
                "This Idempotency-Key was already used with a different body. Send a new key."
            )
        return row.id if row else None

    def _insert_and_enqueue(
        self,
        job_rows: list[Columns],
        dataset_links: list[tuple[str, str]],
        job_links: list[tuple[str, str]],
        context: ParseContext,
        insert_parent: Callable[[sa.Connection], None] | None = None,
    ) -> None:
        """Commit `job_rows` and their datasets in one transaction, then enqueue the jobs.

        Args:
            dataset_links: (job id, dataset id) pairs, for datasets in `context`.
            job_links: (job id, id of a job that it reads) pairs.
            insert_parent: Inserts the sweep row that `job_rows` reference.
        """
        dataset_ids = {dataset_id for _, dataset_id in dataset_links}
        encoded_datasets = {
            dataset_id: codec.encode_bundle(context.datasets[dataset_id])
            for dataset_id in sorted(dataset_ids - context.loaded_dataset_ids)
        }
        with self._database.open_transaction() as connection:
            queue_length = jobs.count_queued(connection) + len(job_rows)
            if queue_length > self._limits.max_queued_jobs:
                raise QueueFullError(
                    f"The queue would contain {queue_length:,} jobs, which exceeds "
                    f"{self._limits.describe('max_queued_jobs')}."
                )
            if insert_parent:
                insert_parent(connection)
            # Jobs are locked before datasets, as in a deletion.
            references.lock_jobs(connection, {source_id for _, source_id in job_links})
            references.lock_datasets(connection, dataset_ids & context.loaded_dataset_ids)
            for dataset_id, data in encoded_datasets.items():
                datasets.upsert_dataset(connection, dataset_id, data, uploaded=False)
            jobs.insert_jobs(connection, job_rows)
            datasets.link_to_jobs(connection, dataset_links)
            references.insert_references(connection, job_links)
        first = job_rows[0]
        self._queue.send(
            [Message.for_job(first["id"], first.get("sweep_id"), 0, first["priority"])]
        )
