"""Queries on the outputs table, whose rows are keyed by job, name and position."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from service.core.bundle import ArrayBundle
from service.results.outputs import DownsampledCurve, ResultMetadata, StepBlock, SummaryBlock
from service.storage import serializers
from service.storage.codec import decode_bundle
from service.storage.disk_space import check_free_space
from service.storage.errors import NotFoundError
from service.storage.schema import jobs, outputs
from service.storage.serializers import OutputRow

_SELECT_BY_NAME = sa.select(outputs.c.data).where(
    outputs.c.job_id == sa.bindparam("job_id"), outputs.c.name == sa.bindparam("name")
)
_SELECT_AT_OR_BEFORE = (
    _SELECT_BY_NAME.where(outputs.c.position <= sa.bindparam("position"))
    .order_by(outputs.c.position.desc())
    .limit(1)
)
_SELECT_AT_POSITIONS = _SELECT_BY_NAME.where(
    outputs.c.position.in_(sa.bindparam("positions", expanding=True))
).order_by(outputs.c.position)
_SELECT_FIRST_CHUNK = (
    sa.select(outputs.c.data)
    .where(
        outputs.c.job_id == sa.bindparam("job_id"),
        outputs.c.name.in_([sa.bindparam("name"), serializers.SMALL_ARRAYS_NAME]),
        outputs.c.position == 0,
    )
    .order_by(outputs.c.name == serializers.SMALL_ARRAYS_NAME)
    .limit(1)
)
_INSERT = outputs.insert()


def write_outputs(connection: sa.Connection, job_id: str, rows: list[OutputRow]) -> None:
    """Insert `rows` as outputs of `job_id`, or raise `DiskFullError`."""
    check_free_space(connection, sum(len(row.data) for row in rows))
    values = [
        {"job_id": job_id, "name": row.name, "position": row.position, "data": row.data}
        for row in rows
    ]
    connection.execute(_INSERT, values)


def has_output(connection: sa.Connection, job_id: str, row: OutputRow) -> bool:
    """Return whether `job_id` has an output with the name and position of `row`."""
    parameters = {"job_id": job_id, "name": row.name, "positions": [row.position]}
    return connection.scalar(_SELECT_AT_POSITIONS, parameters) is not None


def read_metadata(connection: sa.Connection, job_id: str) -> ResultMetadata:
    """Read the metadata of the succeeded job `job_id`."""
    bundle = _read_bundle(connection, job_id, serializers.METADATA_NAME)
    return serializers.deserialize_metadata(bundle)


def read_array_blobs(
    connection: sa.Connection, job_id: str, name: str, starts: Sequence[int]
) -> Sequence[bytes]:
    """Read the encoded chunks of the array `name` that begin at the flat indices `starts`.

    An array that is stored in one row, which it may share, counts as a single chunk.
    """
    stored_name = serializers.get_stored_array_name(name)
    if list(starts) == [0]:
        blob = connection.scalar(_SELECT_FIRST_CHUNK, {"job_id": job_id, "name": stored_name})
        if blob is not None:
            return [blob]
    return _read_blobs(connection, job_id, stored_name, starts)


def read_step_block(connection: sa.Connection, job_id: str, episode_index: int) -> StepBlock:
    """Read the block that contains the recorded episode `episode_index`."""
    bundle = _read_bundle(connection, job_id, serializers.STEPS_NAME, episode_index)
    return serializers.deserialize_step_block(bundle)


def read_summary_blocks(
    connection: sa.Connection, job_id: str, first_indices: list[int]
) -> Iterator[SummaryBlock]:
    """Read the blocks that start at the episodes `first_indices`. Decoding is lazy."""
    blobs = _read_blobs(connection, job_id, serializers.SUMMARIES_NAME, first_indices)
    return (serializers.deserialize_summary_block(decode_bundle(blob)) for blob in blobs)


def read_downsampled_curves(
    connection: sa.Connection, sweep_id: str
) -> dict[str, DownsampledCurve]:
    """Read the curves of the succeeded jobs of `sweep_id`, by job id."""
    query = sa.select(jobs.c.id, outputs.c.data).join(outputs)
    query = query.where(
        jobs.c.sweep_id == sweep_id,
        jobs.c.status == "succeeded",
        outputs.c.name == serializers.DOWNSAMPLED_CURVE_NAME,
    )
    return {
        job_id: serializers.deserialize_downsampled_curve(decode_bundle(blob))
        for job_id, blob in connection.execute(query)
    }


def _read_blobs(
    connection: sa.Connection, job_id: str, name: str, positions: Sequence[int]
) -> Sequence[bytes]:
    parameters = {"job_id": job_id, "name": name, "positions": list(positions)}
    blobs = connection.scalars(_SELECT_AT_POSITIONS, parameters).all()
    if len(blobs) < len(positions):
        raise NotFoundError(f"Job {job_id} has been deleted.")
    return blobs


def _read_bundle(
    connection: sa.Connection, job_id: str, name: str, position: int = 0
) -> ArrayBundle:
    """Read the last output called `name` at or before `position`."""
    parameters = {"job_id": job_id, "name": name, "position": position}
    blob = connection.scalar(_SELECT_AT_OR_BEFORE, parameters)
    if blob is None:
        raise NotFoundError(f"Job {job_id} has been deleted.")
    return decode_bundle(blob)
