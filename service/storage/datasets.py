"""Queries on datasets: large inputs, deduplicated by their content digest."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from service.core.bundle import ArrayBundle
from service.core.errors import format_value
from service.storage import codec
from service.storage.database import Now, build_upsert
from service.storage.disk_space import check_free_space
from service.storage.errors import ConflictError, NotFoundError
from service.storage.schema import dataset_uploads, datasets, job_datasets, jobs

_IS_IN_USE = sa.exists().where(job_datasets.c.dataset_id == datasets.c.id)


def is_dataset_id(text: str) -> bool:
    """Return whether `text` has the syntax of a dataset id."""
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def get_dataset(connection: sa.Connection, dataset_id: str) -> ArrayBundle | None:
    """Return the decoded dataset `dataset_id`, or None if it does not exist."""
    query = sa.select(datasets.c.data).where(datasets.c.id == dataset_id)
    data = connection.scalar(query) if is_dataset_id(dataset_id) else None
    return None if data is None else codec.decode_bundle(data)


def upsert_dataset(
    connection: sa.Connection, dataset_id: str, data: bytes, *, uploaded: bool
) -> None:
    """Store the encoded bundle `data` as `dataset_id`, unless it exists.

    A dataset that was ever `uploaded` is never deleted as an orphan. The row stays locked until the
    commit, so a concurrent `delete_orphans` cannot delete it before it is linked to its jobs.
    """
    check_free_space(connection, len(data))
    insert = build_upsert(connection.dialect.name, datasets).values(
        id=dataset_id, uploaded=uploaded, data=data, stored_at=Now()
    )
    new_values = {"uploaded": datasets.c.uploaded | insert.excluded.uploaded, "stored_at": Now()}
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=new_values))


def record_upload(
    connection: sa.Connection, dataset_id: str, summary: str, episode_ids: bytes | None
) -> None:
    """Make `dataset_id` the newest upload. Its row must be locked.

    `summary` is JSON, and `episode_ids` is an encoded bundle.
    """
    connection.execute(dataset_uploads.delete().where(dataset_uploads.c.dataset_id == dataset_id))
    upload = {"dataset_id": dataset_id, "summary": summary, "episode_ids": episode_ids}
    connection.execute(dataset_uploads.insert().values(upload))


def get_episode_ids(connection: sa.Connection, dataset_id: str) -> ArrayBundle | None:
    """Return the episode ids of the latest upload of `dataset_id`, or None if it had none."""
    is_upload = dataset_uploads.c.dataset_id == dataset_id
    data = connection.scalar(sa.select(dataset_uploads.c.episode_ids).where(is_upload))
    return None if data is None else codec.decode_bundle(data)


def get_upload_summary(connection: sa.Connection, dataset_id: str) -> str | None:
    """Return the JSON summary of the latest upload of `dataset_id`, or None if there is none."""
    query = sa.select(dataset_uploads.c.summary).where(dataset_uploads.c.dataset_id == dataset_id)
    return connection.scalar(query) if is_dataset_id(dataset_id) else None


def link_to_jobs(connection: sa.Connection, links: list[tuple[str, str]]) -> None:
    """Record the (job id, dataset id) pairs in `links`."""
    if links:
        rows = [{"job_id": job_id, "dataset_id": dataset_id} for job_id, dataset_id in links]
        connection.execute(job_datasets.insert(), rows)


def list_used_datasets(
    connection: sa.Connection, job_filter: sa.ColumnElement[bool]
) -> Sequence[str]:
    """Return the ids of the datasets used by the jobs that match `job_filter`."""
    return connection.scalars(
        sa.select(job_datasets.c.dataset_id).join(jobs).where(job_filter).distinct()
    ).all()


def _lock_datasets(connection: sa.Connection, dataset_ids: Sequence[str]) -> Sequence[str]:
    """Lock `dataset_ids` and return those that exist. Later statements see all their links."""
    query = sa.select(datasets.c.id).where(datasets.c.id.in_(dataset_ids)).order_by(datasets.c.id)
    return connection.scalars(query.with_for_update()).all()


def delete_orphans(connection: sa.Connection, dataset_ids: Sequence[str]) -> None:
    """Delete those of `dataset_ids` that were not uploaded and that no job uses."""
    if dataset_ids and _lock_datasets(connection, dataset_ids):
        connection.execute(
            datasets.delete().where(
                datasets.c.id.in_(dataset_ids), ~datasets.c.uploaded, ~_IS_IN_USE
            )
        )


def delete_dataset(connection: sa.Connection, dataset_id: str) -> None:
    """Delete `dataset_id`, or raise `NotFoundError` or, if a job uses it, `ConflictError`."""
    if not is_dataset_id(dataset_id) or not _lock_datasets(connection, [dataset_id]):
        raise NotFoundError(f"Dataset {format_value(dataset_id)} not found.")
    if not connection.execute(
        datasets.delete().where(datasets.c.id == dataset_id, ~_IS_IN_USE)
    ).rowcount:
        raise ConflictError(
            f"Dataset {format_value(dataset_id)} is in use. Delete the jobs that use it first."
        )
