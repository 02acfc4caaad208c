"""Connections and transactions on SQLite or Postgres."""

import select
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from service.storage.driver_errors import classify_error, describe_error
from service.storage.errors import (
    ConfigurationError,
    DatabaseReadOnlyError,
    DatabaseUnavailableError,
)

POOL_SIZE = 8
SQLITE_PRAGMAS = (
    "synchronous=FULL",
    "foreign_keys=ON",
    "journal_size_limit=67108864",
    # Some builds zero deleted pages, so a deletion would need its own size in free space.
    "secure_delete=FAST",
)
# The timeouts detect an unreachable peer within seconds.
POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
    "application_name": "valuegrid",
    "client_encoding": "UTF8",
}
# Releases the locks of a hung client, unless `?options=` or PGOPTIONS sets the timeout. It is not a
# startup parameter, which PgBouncer would reject and which would replace the user's options.
_SET_IDLE_TRANSACTION_TIMEOUT = (
    "SELECT set_config(name, '15s', false) FROM pg_settings"
    " WHERE name = 'idle_in_transaction_session_timeout' AND source <> 'client'"
)


class Now(sa.sql.expression.FunctionElement[float]):
    """Unix time in seconds on the database's clock, which is common to all hosts."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "postgresql")
def _compile_postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


@compiles(Now, "sqlite")
def _compile_sqlite_now(*_: Any, **__: Any) -> str:
    return "round((julianday('now') - 2440587.5) * 86400, 3)"


def parse_url(text: str) -> sa.URL:
    """Normalize the database URL `text`. Errors omit `text`, which may contain a password."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=str(Path(url.database).expanduser().absolute()))
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and text.count("@") <= 1:
        return url.set(drivername="postgresql+psycopg", query=POSTGRES_DEFAULTS | dict(url.query))
    raise ConfigurationError(
        "VALUEGRID_DATABASE_URL must be sqlite:///path/to/file.db or "
        "postgresql://user:password@host/database, with any @ in the password encoded as %40."
    )


class Database:
    """A connection pool for `url`. `file` is the path of a SQLite database; None for Postgres."""

    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.file = Path(str(self.url.database)) if self.url.drivername == "sqlite" else None
        self.engine = sa.create_engine(
            self.url,
            isolation_level="AUTOCOMMIT",
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=30 if self.file else 10,
            pool_use_lifo=True,
            hide_parameters=True,
            connect_args={"timeout": 30} if self.file else {},
        )
        if self.file:
            sa.event.listen(self.engine, "connect", _set_pragmas)
        else:
            sa.event.listen(self.engine, "connect", _configure_postgres_session)
            sa.event.listen(self.engine, "checkout", _check_connection_open)

    def __str__(self) -> str:
        """Return the database's location, without credentials."""
        url = self.url
        return str(
            self.file or f"postgresql://{url.host or ''}:{url.port or 5432}/{url.database or ''}"
        )

    @property
    def driver_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `psycopg.connect`, for connections outside the pool."""
        return dict(self.engine.dialect.create_connect_args(self.url)[1])

    def open_postgres_connection(self) -> psycopg.Connection:
        """Return an autocommit connection outside the pool."""
        connection = psycopg.connect(**self.driver_arguments, autocommit=True)
        _configure_postgres_session(connection)
        return connection

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Yield an autocommit connection, and translate transient driver errors."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.TimeoutError:
            raise DatabaseUnavailableError("connection pool timeout") from None
        except sa.exc.DBAPIError as error:
            storage_error = classify_error(error.orig)
            if storage_error is None and error.connection_invalidated:
                storage_error = DatabaseUnavailableError(describe_error(error))
            if storage_error is None:
                raise
            if isinstance(storage_error, DatabaseReadOnlyError):
                # Sessions can stay read-only after the database accepts writes again.
                self.close()
            raise storage_error from None

    @contextmanager
    def open_transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction. If the block raises, the pool rolls it back."""
        with self.connect() as connection:
            # SQLite cannot wait for the write lock once a transaction has read without it.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else "BEGIN")
            yield connection
            connection.exec_driver_sql("COMMIT")

    def close(self) -> None:
        """Close the pooled connections. A later operation opens new ones."""
        self.engine.dispose()


def build_upsert(dialect: str, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT into `table` that supports the ON CONFLICT clause of `dialect`."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _check_connection_open(connection: Any, *_: object) -> None:
    """Make the pool replace a closed `connection`, without the round trip of a ping.

    The socket of an idle connection is readable only if the server has closed it.
    """
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise sa.exc.DisconnectionError


def _configure_postgres_session(connection: psycopg.Connection, *_: object) -> None:
    connection.execute(_SET_IDLE_TRANSACTION_TIMEOUT)
    connection.commit()


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
