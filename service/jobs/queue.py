"""The huey queue. Messages carry only ids and may be lost: job rows are the source of truth."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import huey
import psycopg
from huey.serializer import JSONSerializer
from huey.storage import SqliteStorage

from service.jobs.notifications import Notifier, PipeNotifier, PostgresNotifier
from service.storage.database import Database
from service.storage.driver_errors import DATABASE_ERRORS, DRIVER_ERRORS, classify_error
from service.storage.errors import DatabaseReadOnlyError

MESSAGES_PER_NOTIFICATION = 16


class Message(NamedTuple):
    """A request to run the job `id`, or the next batch of members of the sweep `id`."""

    id: str
    priority: int
    """Higher priorities are dequeued first. A sweep has the priority of its next member."""
    is_sweep: bool = False

    @classmethod
    def for_job(cls, job_id: str, sweep_id: str | None, attempt: int, priority: int) -> "Message":
        """Return the message for a queued job: its sweep's, unless it has had an `attempt`."""
        if sweep_id and not attempt:
            return cls(sweep_id, priority, is_sweep=True)
        return cls(job_id, priority)


class _NormalSyncSqliteStorage(SqliteStorage):  # type: ignore[misc]
    """With synchronous=NORMAL, a power failure may lose messages but cannot corrupt the file."""

    def _create_connection(self) -> Any:
        connection = super()._create_connection()
        connection.execute("PRAGMA synchronous=NORMAL")
        return connection


class Queue:
    """The priority queue of messages for `database`, and its two notifiers."""

    def __init__(self, database: Database) -> None:
        options = {"results": False, "serializer": JSONSerializer(), "create_tables": False}
        self._database = database
        # Processes of different versions share the directory and channel names: do not rename them.
        if file := database.file:
            self._huey = huey.Huey(
                "jobs", storage_class=_NormalSyncSqliteStorage, filename=f"{file}.queue", **options
            )
            self.job_queued: Notifier = PipeNotifier(Path(f"{file}.bells", "arrivals"))
            self.job_finished: Notifier = PipeNotifier(Path(f"{file}.bells", "endings"))
        else:
            connect = self._open_postgres_connection
            self._huey = huey.PostgresHuey("jobs", connection=connect, blocking=False, **options)
            storage = self._huey.storage
            self.job_queued = PostgresNotifier(storage.channel, storage, connect)
            self.job_finished = PostgresNotifier("valuegrid.endings", storage, connect)
        # `run_next` passes a task's arguments to its handler, so the function is never called.
        self._task = self._huey.task(name="run")(lambda resource_id, is_sweep=False: None)

    def _open_postgres_connection(self) -> psycopg.Connection:
        connection = self._database.open_postgres_connection()
        connection.execute("SET synchronous_commit = off")
        return connection

    def create_tables(self) -> None:
        """Create the queue's tables if they are missing."""
        storage = self._huey.storage
        # Postgres requires ownership even for CREATE INDEX IF NOT EXISTS on an existing index.
        query = "SELECT 1 WHERE to_regclass('huey_task') IS NULL"
        if self._database.file or storage.sql(query, results=True):
            storage.initialize_schema()

    def send(self, messages: Iterable[Message]) -> None:
        """Enqueue `messages`.

        Queue errors are ignored: `MessageResender` requeues the jobs that have no message.
        """
        with contextlib.suppress(*DATABASE_ERRORS), self._translate_errors():
            for index, message in enumerate(messages):
                task = self._task.s(message.id, message.is_sweep, priority=message.priority)
                try:
                    self._huey.enqueue(task)
                except psycopg.OperationalError:
                    # A connection that predates a server restart fails once, then huey replaces it.
                    self._huey.enqueue(task)
                # On Postgres, huey sends the notification itself.
                if self._database.file and index % MESSAGES_PER_NOTIFICATION == 0:
                    self.job_queued.notify("")

    def notify_finished(self, *resource_ids: str | None) -> None:
        """Wake the long polls on the jobs or sweeps `resource_ids`. None entries are skipped."""
        self.job_finished.notify(" ".join(filter(None, resource_ids)))

    def run_next(self, handler: Callable[[Message], None]) -> bool:
        """Dequeue a message and call `handler` with it. Return False if the queue is empty."""
        with self._translate_errors():
            task = self._huey.dequeue()
        if task is not None:
            resource_id, *is_sweep = task.args
            handler(Message(resource_id, task.priority or 0, *is_sweep))
        return task is not None

    def get_pending_ids(self) -> set[str]:
        """Return the ids of the jobs and sweeps that have a message in the queue."""
        with self._translate_errors():
            return {task.args[0] for task in self._huey.pending()}

    def close(self) -> None:
        self._huey.storage.close()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DRIVER_ERRORS as error:
            storage_error = classify_error(error)
            if storage_error is None:
                raise
            if isinstance(storage_error, DatabaseReadOnlyError):
                self.close()
            raise storage_error from None
