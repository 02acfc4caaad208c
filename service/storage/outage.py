"""Deduplicated logging of database failures."""

import structlog

from service.storage.driver_errors import describe_error
from service.storage.errors import DatabaseReadOnlyError, DatabaseUnavailableError, DiskFullError

log = structlog.get_logger()


class OutageLogger:
    """Logs one event per kind of failure during an outage, and one when the outage ends."""

    def __init__(self) -> None:
        self._logged_events: set[str] = set()

    @property
    def ongoing(self) -> bool:
        return bool(self._logged_events)

    def record_failure(self, cause: Exception) -> None:
        """Record a failed database operation. Log `cause` if it is the first of its kind."""
        match cause:
            case DatabaseReadOnlyError():
                write_log, event = log.warning, "database read-only"
            case DatabaseUnavailableError():
                write_log, event = log.warning, "database unavailable"
            case DiskFullError():
                write_log, event = log.warning, "database disk full"
            case _:
                write_log, event = log.error, "database error"
        if event not in self._logged_events:
            self._logged_events.add(event)
            write_log(event, cause=describe_error(cause))

    def record_recovery(self) -> None:
        """Record a successful database operation. Log it if it ends an outage."""
        if self._logged_events:
            self._logged_events.clear()
            log.info("database available again")
