"""Reading, cancelling and deleting sweeps."""

from collections import Counter

import orjson

from service.jobs.long_poll import LongPollRegistry
from service.jobs.queue import Queue
from service.jobs.records import Page, RankedSweep, SweepRecord
from service.results import ranking
from service.results.curve import Curve, compute_mean_curve
from service.storage import jobs, outputs, schema, sweeps
from service.storage.database import Database


class SweepService:
    def __init__(self, database: Database, queue: Queue, long_polls: LongPollRegistry) -> None:
        self._database = database
        self._queue = queue
        self._long_polls = long_polls

    def get_sweep(self, sweep_id: str) -> RankedSweep:
        """Return the sweep `sweep_id` with its current ranking, or raise `NotFoundError`."""
        with self._database.connect() as connection:
            row = sweeps.get_sweep(connection, sweep_id)
            member_rows = sweeps.list_members(connection, sweep_id)
        settings = orjson.loads(row.settings)
        members = [
            ranking.Member(
                job.id,
                job.variant,
                # Priorities count down from -1, through the variants of one seed after another.
                (-1 - job.priority) // len(settings),
                job.status,
                job.result and orjson.loads(job.result),
            )
            for job in member_rows
        ]
        return RankedSweep(
            id=row.id,
            name=row.name,
            created_at=row.created_at,
            progress=ranking.summarize_progress(Counter(member.status for member in members)),
            seeds=orjson.loads(row.seeds),
            rank_by=row.rank_by,
            is_cost=row.is_cost,
            variants=ranking.rank_variants(settings, members, row.rank_by, row.is_cost),
            succeeded_job_ids={member.id for member in members if member.result},
        )

    def wait_for_sweep(self, sweep_id: str, timeout_seconds: float) -> RankedSweep:
        """Return the sweep `sweep_id` when it finishes, or after at most `timeout_seconds`."""

        def is_finished() -> bool:
            with self._database.connect() as connection:
                return not jobs.is_reference(sweep_id) or sweeps.is_finished(connection, sweep_id)

        self._long_polls.wait_until(is_finished, sweep_id, timeout_seconds)
        return self.get_sweep(sweep_id)

    def list_sweeps(self, cursor: int | None, limit: int) -> Page[SweepRecord]:
        """Return up to `limit` sweeps from `cursor`, newest first."""
        with self._database.connect() as connection:
            rows, next_cursor = jobs.list_page(connection, schema.sweeps, {}, cursor, limit)
            records = [
                SweepRecord(
                    id=row.id,
                    name=row.name,
                    created_at=row.created_at,
                    progress=ranking.summarize_progress(sweeps.count_statuses(connection, row.id)),
                )
                for row in rows
            ]
        return Page(records, next_cursor)

    def compute_mean_curves(self, sweep: RankedSweep, window: int) -> list[Curve]:
        """Return each variant's moving average over `window` episodes, averaged over seeds."""
        with self._database.connect() as connection:
            job_curves = outputs.read_downsampled_curves(connection, sweep.id)
        return [
            compute_mean_curve(
                [job_curves[job_id] for job_id in variant["jobs"] if job_id in job_curves],
                window,
                ranking.format_variant_label(variant["settings"]),
            )
            for variant in sweep.variants
        ]

    def cancel_sweep(self, sweep_id: str) -> None:
        """Cancel the queued and running jobs of the sweep `sweep_id`."""
        with self._database.open_transaction() as connection:
            sweeps.get_sweep(connection, sweep_id)
            jobs.cancel_jobs(connection, sweeps.build_member_filter(sweep_id))
        self._queue.notify_finished(sweep_id)

    def delete_sweep(self, sweep_id: str) -> None:
        """Delete the sweep `sweep_id` and its jobs. Raise `ConflictError` if one is in use."""
        with self._database.open_transaction() as connection:
            sweeps.get_sweep(connection, sweep_id)
            jobs.delete_jobs(connection, sweeps.build_member_filter(sweep_id))
            sweeps.delete_sweep(connection, sweep_id)
        self._queue.notify_finished(sweep_id)
