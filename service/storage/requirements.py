"""Checks that a database has the version, encoding and access mode that the service needs."""

import os
import sqlite3

import structlog

from service.storage.database import Database
from service.storage.errors import ConfigurationError, DatabaseReadOnlyError

log = structlog.get_logger()

MIN_SQLITE_VERSION = (3, 35)
"""The first version with RETURNING."""
MIN_POSTGRES_VERSION = (12,)


def check_requirements(database: Database) -> None:
    """Raise `ConfigurationError` if the version or the encoding of `database` is unsupported."""
    if database.file:
        _check_version("SQLite", sqlite3.sqlite_version_info, MIN_SQLITE_VERSION)
        return
    with database.connect() as connection:
        version = tuple(map(int, connection.dialect.server_version_info or ()))
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
    _check_version("Postgres", version, MIN_POSTGRES_VERSION)
    if encoding == "SQL_ASCII":
        raise ConfigurationError(
            "its encoding is SQL_ASCII; expected UTF8. "
            "Create a database with `createdb --encoding UTF8 --template template0`."
        )
    if encoding != "UTF8":
        log.warning("database encoding cannot store all names; expected UTF8", encoding=encoding)


def check_writable(database: Database) -> None:
    """Raise `DatabaseReadOnlyError` if `database` rejects writes."""
    with database.connect() as connection:
        if database.file:
            is_writable = os.access(database.file, os.W_OK)
        else:
            is_writable = connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "off"
    if not is_writable:
        # The mode can be a default that is fixed when a session starts.
        database.close()
        raise DatabaseReadOnlyError("the database is read-only")


def _check_version(product: str, version: tuple[int, ...], min_version: tuple[int, ...]) -> None:
    if version < min_version:
        actual, required = (".".join(map(str, parts)) for parts in (version, min_version))
        raise ConfigurationError(
            f"{product} {actual} is too old; valuegrid requires {product} {required} or later."
        )
