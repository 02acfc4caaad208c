"""Queries on aliases: reassignable names for jobs, with the history of their assignments."""

from collections.abc import Sequence

import sqlalchemy as sa

from service.storage.database import Now, build_upsert
from service.storage.jobs import Row
from service.storage.schema import alias_history, aliases, jobs

_NEWEST_FIRST = alias_history.c.seq.desc()


def insert_alias(connection: sa.Connection, name: str, job_id: str) -> bool:
    """Create the alias `name` for `job_id`. Return False, changing nothing, if it exists."""
    insert = build_upsert(connection.dialect.name, aliases).values(name=name, job_id=job_id)
    # The no-op update locks an existing row, so it cannot be deleted before the caller reads it.
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"name": name}))
    if list_history(connection, name, limit=1):
        return False
    _append_history(connection, name, job_id, is_rollback=False)
    return True


def lock_alias(connection: sa.Connection, name: str) -> None:
    """Lock the alias `name`, if it exists, until the transaction ends."""
    connection.execute(sa.select(aliases.c.name).where(aliases.c.name == name).with_for_update())


def list_history(connection: sa.Connection, name: str, limit: int) -> Sequence[Row]:
    """Return the newest `limit` assignments of the alias `name`, with its `previous_job_id`."""
    query = sa.select(alias_history, aliases.c.previous_job_id).join(aliases)
    return connection.execute(
        query.where(aliases.c.name == name).order_by(_NEWEST_FIRST).limit(limit)
    ).all()


def move_alias(connection: sa.Connection, name: str, job_id: str) -> None:
    """Point the locked alias `name` at `job_id`. Its current job becomes the rollback target."""
    update = aliases.update().where(aliases.c.name == name)
    connection.execute(update.values(job_id=job_id, previous_job_id=aliases.c.job_id))
    _append_history(connection, name, job_id, is_rollback=False)


def roll_back_alias(connection: sa.Connection, name: str, previous_job_id: str) -> None:
    """Return the locked alias `name` to `previous_job_id`.

    The assignments made since then are marked as reverted, so that a further rollback goes to an
    older job that still exists, and never to one that was rolled back from.
    """
    is_in_effect = sa.and_(alias_history.c.name == name, ~alias_history.c.is_reverted)
    is_target = alias_history.c.job_id == previous_job_id
    target_seq = connection.scalar(
        sa.select(sa.func.max(alias_history.c.seq)).where(is_in_effect, is_target)
    )
    connection.execute(
        alias_history.update()
        .where(is_in_effect, alias_history.c.seq > target_seq)
        .values(is_reverted=True)
    )
    older_job_id = connection.scalar(
        sa.select(jobs.c.id)
        .join(alias_history, alias_history.c.job_id == jobs.c.id)
        .where(is_in_effect, ~is_target)
        .order_by(_NEWEST_FIRST)
        .limit(1)
        .with_for_update(read=True, of=jobs)
    )
    update = aliases.update().where(aliases.c.name == name)
    connection.execute(update.values(job_id=previous_job_id, previous_job_id=older_job_id))
    _append_history(connection, name, previous_job_id, is_rollback=True)


def _append_history(
    connection: sa.Connection, name: str, job_id: str, *, is_rollback: bool
) -> None:
    connection.execute(
        alias_history.insert().values(
            name=name, job_id=job_id, is_rollback=is_rollback, is_reverted=False, created_at=Now()
        )
    )


def list_aliases(connection: sa.Connection) -> dict[str, str]:
    """Return job ids by alias name, sorted by name."""
    rows = connection.execute(sa.select(aliases.c.name, aliases.c.job_id).order_by(aliases.c.name))
    return {name: job_id for name, job_id in rows}


def delete_alias(connection: sa.Connection, name: str) -> None:
    """Delete the alias `name` and its history, if it exists."""
    connection.execute(aliases.delete().where(aliases.c.name == name))
