"""Schema migration, safe to run from several processes concurrently."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from service.storage.database import Database
from service.storage.errors import UnsupportedVersionError

ADVISORY_LOCK_KEY = int.from_bytes(b"valuegrd")
VERSION_TABLE_NAME = "valuegrid_version"
"""Not Alembic's default name, which another application in the database may use."""


def build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("service.migrations")).replace("%", "%%"))
    return config


@cache
def list_revisions() -> list[str]:
    """Return the revisions of this release, newest first."""
    return [
        script.revision
        for script in ScriptDirectory.from_config(build_alembic_config()).walk_revisions()
    ]


def get_revision(connection: sa.Connection) -> str | None:
    """Return the database's schema revision, or None if it was never migrated."""
    inspector = sa.inspect(connection)
    if inspector.has_table(VERSION_TABLE_NAME):
        query = sa.text(f"SELECT version_num FROM {VERSION_TABLE_NAME}")
        return str(connection.scalar(query))
    # Revision 0001 was recorded in `alembic_version`, so only its own tables identify it.
    return "0001" if all(map(inspector.has_table, ("job_datasets", "tallies"))) else None


@contextmanager
def lock_schema(database: Database) -> Iterator[None]:
    """Hold the interprocess migration lock of `database`."""
    if database.file:
        database.file.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{database.file}.lock", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    with database.connect() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_lock(ADVISORY_LOCK_KEY)))
        try:
            yield
        finally:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(ADVISORY_LOCK_KEY)))


def upgrade_schema(database: Database) -> None:
    """Migrate `database` to the newest revision. The caller must hold `lock_schema`."""
    with database.connect() as connection:
        revision = get_revision(connection)
        if database.file:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    if revision == list_revisions()[0]:
        return
    if revision is not None and revision not in list_revisions():
        raise UnsupportedVersionError("Database schema", revision)
    with database.open_transaction() as connection:
        config = build_alembic_config()
        config.attributes["connection"] = connection
        if revision and not sa.inspect(connection).has_table(VERSION_TABLE_NAME):
            command.stamp(config, revision)
            connection.exec_driver_sql("DROP TABLE alembic_version")
        command.upgrade(config, "head")
