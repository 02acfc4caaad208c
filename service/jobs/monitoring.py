"""The database queries behind the readiness check and the metrics."""

from dataclasses import dataclass

from service.storage import counters, migrate
from service.storage.database import Database
from service.storage.requirements import check_writable
from service.storage.schema import ACTIVE_STATUSES, TERMINAL_STATUSES


@dataclass(frozen=True)
class JobStatistics:
    """Totals over all machines that share the database."""

    stored_counts: dict[str, float]
    """The number of stored jobs per status."""
    finished_counts: dict[str, float]
    """The number of jobs that reached each terminal status, including deleted jobs."""
    step_count: float
    lost_attempt_count: float
    duration_counts: dict[float, float]
    """The number of jobs per histogram bucket (not cumulative), by upper bound in seconds."""
    total_seconds: float


class MonitoringService:
    def __init__(self, database: Database) -> None:
        self._database = database

    def is_schema_current(self) -> bool:
        """Return whether the database is at this version's latest migration.

        Raises:
            DatabaseUnavailableError: The database is unreachable or read-only.
        """
        check_writable(self._database)
        with self._database.connect() as connection:
            revision = migrate.get_revision(connection)
        return revision == migrate.list_revisions()[0]

    def read_job_statistics(self) -> JobStatistics:
        with self._database.connect() as connection:
            totals = counters.read_counters(connection)
        finished_counts = {status: totals[f"ended:{status}"] for status in TERMINAL_STATUSES}
        stored_counts = {status: totals[status] for status in ACTIVE_STATUSES} | {
            status: count - totals[f"deleted:{status}"] for status, count in finished_counts.items()
        }
        return JobStatistics(
            stored_counts=stored_counts,
            finished_counts=finished_counts,
            step_count=totals["steps"],
            lost_attempt_count=totals["lost"],
            duration_counts={
                bound: totals[f"within:{bound}"] for bound in counters.DURATION_BOUNDS
            },
            total_seconds=totals["seconds"],
        )
