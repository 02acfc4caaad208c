"""A running job's checkpoint, stored in the outputs table beside the outputs that precede it."""

import sqlalchemy as sa

from service.core.bundle import ArrayBundle
from service.storage.codec import decode_bundle, encode_bundle
from service.storage.outputs import write_outputs
from service.storage.schema import outputs
from service.storage.serializers import OutputRow

CHECKPOINT_NAME = ".checkpoint"
MAX_ROW_BYTES = 64 * 2**20


def encode_checkpoint(checkpoint: ArrayBundle) -> list[OutputRow]:
    """Return the rows of `checkpoint`, each far below the databases' limits on a value."""
    data = encode_bundle(checkpoint)
    return [
        OutputRow(CHECKPOINT_NAME, start, data[start : start + MAX_ROW_BYTES])
        for start in range(0, len(data), MAX_ROW_BYTES)
    ]


def replace_checkpoint(connection: sa.Connection, job_id: str, rows: list[OutputRow]) -> None:
    """Make `rows` the checkpoint of `job_id`. With no rows, delete its checkpoint."""
    connection.execute(outputs.delete().where(_build_checkpoint_filter(job_id)))
    if rows:
        write_outputs(connection, job_id, rows)


def read_checkpoint(connection: sa.Connection, job_id: str) -> ArrayBundle | None:
    """Return the checkpoint of `job_id`, if it has one."""
    query = sa.select(outputs.c.data).where(_build_checkpoint_filter(job_id))
    data = b"".join(connection.scalars(query.order_by(outputs.c.position)))
    return decode_bundle(data) if data else None


def delete_later_outputs(
    connection: sa.Connection, job_id: str, last_positions: dict[str, int]
) -> None:
    """Delete the outputs of `job_id` that its checkpoint does not cover.

    `last_positions` has the position of the last covered row of each output name.
    """
    is_of_job = outputs.c.job_id == job_id
    query = sa.select(outputs.c.name, sa.func.max(outputs.c.position)).where(is_of_job)
    for name, position in connection.execute(query.group_by(outputs.c.name)).all():
        if name != CHECKPOINT_NAME and position > (last_position := last_positions.get(name, -1)):
            is_later = (outputs.c.name == name) & (outputs.c.position > last_position)
            connection.execute(outputs.delete().where(is_of_job, is_later))


def delete_outputs_without_checkpoint(connection: sa.Connection, job_id: str) -> None:
    """Delete the outputs of `job_id` unless a later attempt can resume from them."""
    if not connection.scalar(sa.select(sa.exists().where(_build_checkpoint_filter(job_id)))):
        connection.execute(outputs.delete().where(outputs.c.job_id == job_id))


def _build_checkpoint_filter(job_id: str) -> sa.ColumnElement[bool]:
    return (outputs.c.job_id == job_id) & (outputs.c.name == CHECKPOINT_NAME)
