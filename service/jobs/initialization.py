"""Database initialization at startup."""

import time
from contextlib import closing

import sqlalchemy as sa
import structlog
from psycopg.errors import InsufficientPrivilege

from service.jobs.queue import Queue
from service.storage import migrate
from service.storage.database import Database
from service.storage.driver_errors import DRIVER_ERRORS, describe_error
from service.storage.errors import (
    ConfigurationError,
    DatabaseReadOnlyError,
    DatabaseUnavailableError,
    DiskFullError,
)
from service.storage.requirements import check_requirements

log = structlog.get_logger()

CONNECT_TIMEOUT_SECONDS = 15
RETRY_INTERVAL_SECONDS = 0.5


def initialize_database(database: Database) -> None:
    """Check and migrate `database` and create the queue's tables. No connection stays open.

    A Postgres server that is still starting is retried for `CONNECT_TIMEOUT_SECONDS`.

    Raises:
        ConfigurationError: The database cannot be used.
    """
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    is_first_attempt = True
    while True:
        try:
            with closing(database):
                check_requirements(database)
                with migrate.lock_schema(database), closing(Queue(database)) as queue:
                    migrate.upgrade_schema(database)
                    queue.create_tables()
            return
        except DiskFullError:
            raise _build_error(database, DiskFullError("its disk is full.")) from None
        except (
            ConfigurationError,
            DatabaseReadOnlyError,
            sa.exc.DBAPIError,
            *DRIVER_ERRORS,
        ) as error:
            raise _build_error(database, error) from None
        except (OSError, DatabaseUnavailableError) as error:
            is_retryable = not database.file and "authentication failed" not in str(error)
            if not is_retryable or time.monotonic() > deadline:
                raise _build_error(database, error) from None
            if is_first_attempt:
                log.warning("waiting for database", database=str(database), cause=str(error))
            is_first_attempt = False
            time.sleep(RETRY_INTERVAL_SECONDS)


def _build_error(database: Database, cause: Exception) -> ConfigurationError:
    message = f"Cannot use the database {database}: {describe_error(cause)}"
    if isinstance(getattr(cause, "orig", cause), InsufficientPrivilege):
        message += ". Run `valuegrid migrate` as the tables' owner, and grant this role access."
    return ConfigurationError(message)
