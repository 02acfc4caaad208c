"""Classification of the errors that the SQLite and Postgres drivers raise."""

import sqlite3

import psycopg
import sqlalchemy as sa

from service.storage.errors import DatabaseReadOnlyError, DatabaseUnavailableError, DiskFullError

DRIVER_ERRORS = (psycopg.Error, sqlite3.Error)
DATABASE_ERRORS = (DatabaseUnavailableError, DiskFullError, sa.exc.DBAPIError, *DRIVER_ERRORS)
"""Every error that a database operation can raise, transient or permanent."""

# Each entry is a prefix of a SQLSTATE or of the name of an extended SQLite result code.
_DISK_FULL_CODES = ("53100", "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
_READ_ONLY_CODES = ("25006", "SQLITE_READONLY")
_TRANSIENT_CODES = (
    "08",  # connection exception
    "25P03",  # idle-in-transaction timeout
    "40",  # deadlock or serialization failure
    "53",  # insufficient resources
    "55P03",  # lock timeout
    "57",  # shutdown or cancellation
    "58",  # I/O error
    "SQLITE_BUSY",
    "SQLITE_CANTOPEN",
    "SQLITE_IOERR",
    "SQLITE_LOCKED",
    "SQLITE_PROTOCOL",
)


def describe_error(error: BaseException | None) -> str:
    """Return the first line of the driver's message in `error`, which omits the SQL statement."""
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    return str(cause).partition("\n")[0] or type(cause).__name__


def classify_error(error: BaseException | None) -> Exception | None:
    """Return the storage error for the driver's `error`, or None if a retry cannot succeed."""
    code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None) or ""
    if code.startswith(_DISK_FULL_CODES):
        return DiskFullError()
    if code.startswith(_READ_ONLY_CODES):
        return DatabaseReadOnlyError(describe_error(error))
    # libpq reports a failed or broken connection without a SQLSTATE.
    is_connection_failure = isinstance(error, psycopg.OperationalError) and not code
    if is_connection_failure or code.startswith(_TRANSIENT_CODES):
        return DatabaseUnavailableError(describe_error(error))
    return None
