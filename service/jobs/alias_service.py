"""Aliases: movable names for succeeded jobs."""

import re
from collections.abc import Callable
from typing import TypeAlias

import sqlalchemy as sa

from service.core.errors import InputError, format_value
from service.jobs.records import AliasAssignment, AliasRecord
from service.storage import aliases, jobs, references
from service.storage.database import Database
from service.storage.errors import ConflictError, NotFoundError

MAX_HISTORY_LENGTH = 100

Precondition: TypeAlias = Callable[[AliasRecord | None], None]
"""Receives the locked alias, or None if it does not exist, and raises to prevent the change."""


def validate_alias_name(name: str) -> None:
    """Raise `InputError` unless `name` is a valid alias name."""
    if not re.fullmatch(jobs.ALIAS_PATTERN, name):
        raise InputError(
            "Expected an alias of up to 64 letters, digits, dots, dashes and underscores that "
            f"starts with a letter or a digit (omit the @); got {format_value(name)}."
        )


class AliasService:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set_alias(self, name: str, job_reference: str, precondition: Precondition) -> AliasRecord:
        """Atomically point the alias `name` at `job_reference`, if `precondition` allows it.

        Assigning the current job again changes nothing, so a retry keeps the rollback target.

        Raises:
            NotFoundError: The job does not exist.
            ConflictError: The job has not succeeded, or was deleted concurrently.
        """
        with self._database.open_transaction() as connection:
            job = jobs.get_job(connection, job_reference, all_columns=False)
            if job.status != "succeeded":
                raise ConflictError(
                    f"An alias requires a succeeded job; the job's status is {job.status}."
                )
            references.lock_jobs(connection, [job.id])
            is_new = aliases.insert_alias(connection, name, job.id)
            alias = _read_alias(connection, name)
            precondition(None if is_new else alias)
            if alias.job_id == job.id:
                return alias
            aliases.move_alias(connection, name, job.id)
            return _read_alias(connection, name)

    def roll_back_alias(self, name: str, precondition: Precondition) -> AliasRecord:
        """Return the alias `name` to its previous job, if `precondition` allows it.

        Raises:
            NotFoundError: The alias does not exist.
            ConflictError: The alias has no previous job.
        """
        with self._database.open_transaction() as connection:
            alias = _read_alias(connection, name, lock=True)
            precondition(alias)
            if alias.previous_job_id is None:
                raise ConflictError(f"Alias @{name} has no previous job to roll back to.")
            aliases.roll_back_alias(connection, name, alias.previous_job_id)
            return _read_alias(connection, name)

    def get_alias(self, name: str) -> AliasRecord:
        """Return the alias `name`, or raise `NotFoundError`."""
        with self._database.connect() as connection:
            return _read_alias(connection, name)

    def list_aliases(self) -> dict[str, str]:
        """Return the job id of each alias, sorted by alias name."""
        with self._database.connect() as connection:
            return aliases.list_aliases(connection)

    def delete_alias(self, name: str, precondition: Precondition) -> None:
        """Delete the alias `name` if `precondition` allows it, or raise `NotFoundError`."""
        with self._database.open_transaction() as connection:
            precondition(_read_alias(connection, name, lock=True))
            aliases.delete_alias(connection, name)


def _read_alias(connection: sa.Connection, name: str, *, lock: bool = False) -> AliasRecord:
    if jobs.is_reference(f"@{name}"):
        if lock:
            aliases.lock_alias(connection, name)
        if rows := aliases.list_history(connection, name, MAX_HISTORY_LENGTH):
            return AliasRecord(
                name=name,
                job_id=rows[0].job_id,
                previous_job_id=rows[0].previous_job_id,
                version=rows[0].seq,
                history=[
                    AliasAssignment(row.job_id, row.created_at, row.is_rollback) for row in rows
                ],
            )
    raise NotFoundError(f"Alias {format_value(f'@{name}')} not found.")
