"""A low-overhead path for the queries that run on every read request."""

import sqlite3
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from service.storage.database import Database

TextRow = tuple[str, ...]
Executor = Callable[[str], TextRow | None]

LOCK_TIMEOUT_SECONDS = 0.05
STATEMENT_NAME = b"prepared_query"


class PreparedQuery:
    """A query with one text parameter that returns at most one row of text columns.

    SQLAlchemy compiles it once. It then runs directly on the driver, over a dedicated connection
    outside the pool.
    """

    def __init__(self, database: Database, query: sa.Select[*tuple[Any, ...]]) -> None:
        self._database, self._query = database, query
        self._execute: Executor | None = None
        self._lock = threading.Lock()
        self._last_execution: tuple[str, int, TextRow | None] = ("", 0, None)

    def fetch_row(self, key: str) -> TextRow | None:
        """Return the row for `key`, or None if it is missing, the lock times out or a query fails.

        On None the caller retries through the connection pool, which handles waiting, reconnecting
        and error reporting.
        """
        request_time = time.perf_counter_ns()
        if not self._lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            return None
        try:
            last_key, last_start_time, row = self._last_execution
            # The result of a query that started after this call cannot be stale for it.
            if last_key == key and last_start_time > request_time:
                return row
            if self._execute is None:
                self._execute = (
                    self._prepare_sqlite() if self._database.file else self._prepare_postgres()
                )
            start_time = time.perf_counter_ns()
            row = self._execute(key)
            self._last_execution = key, start_time, row
            return row
        except (sqlite3.Error, psycopg.Error):
            self._execute = None
            return None
        finally:
            self._lock.release()

    def _prepare_sqlite(self) -> Executor:
        sql = str(self._query.compile(self._database.engine))
        cursor = sqlite3.connect(str(self._database.file), check_same_thread=False).cursor()
        # `fetchall` ends the read transaction, so the next query sees later commits.
        return lambda key: next(iter(cursor.execute(sql, (key,)).fetchall()), None)

    def _prepare_postgres(self) -> Executor:
        dialect = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
        sql = str(self._query.compile(dialect=dialect))
        connection = psycopg.connect(**self._database.driver_arguments, autocommit=True)
        connection.pgconn.prepare(STATEMENT_NAME, sql.encode())

        def execute_query(key: str) -> TextRow | None:
            result = connection.pgconn.exec_prepared(STATEMENT_NAME, [key.encode()])
            if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
                connection.close()
                raise psycopg.OperationalError
            if not result.ntuples:
                return None
            return tuple(
                (result.get_value(0, column) or b"").decode() for column in range(result.nfields)
            )

        return execute_query
