"""Buffers an attempt's outputs, and stores them together with its checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sqlalchemy as sa
import structlog

from service.core.bundle import ArrayBundle
from service.results.outputs import Output
from service.storage import checkpoints, leases, outputs, schema
from service.storage.bulk_insert import insert_rows
from service.storage.disk_space import check_free_space
from service.storage.serializers import OutputRow, iter_output_rows

log = structlog.get_logger()

FLUSH_THRESHOLD_BYTES = 4 * 2**20

WriteOperation = Callable[[sa.Connection], None]


class OutputWriter:
    """Implements `CheckpointStore`. Clients cannot read the outputs until the job has succeeded.

    Args:
        job_id: The job that the outputs belong to.
        commit: Runs an operation in a transaction that holds the job's lease. It may run the
            operation again if the acknowledgment of its commit is lost.
        interval_seconds: The time between checkpoints.
    """

    def __init__(
        self, job_id: str, commit: Callable[[WriteOperation], None], interval_seconds: float
    ) -> None:
        self.interval_seconds = interval_seconds
        self._job_id, self._commit = job_id, commit
        self._rows: list[OutputRow] = []
        self._buffered_bytes = 0
        self._last_positions: dict[str, int] = {}
        self._checkpoint: ArrayBundle | None = None
        self._has_stored_checkpoint = self._are_outputs_obsolete = False

    def load_checkpoint(self) -> None:
        """Read what an earlier attempt left, and delete the outputs after its checkpoint."""

        def read_and_trim(connection: sa.Connection) -> None:
            self._checkpoint = checkpoints.read_checkpoint(connection, self._job_id)
            self._has_stored_checkpoint = self._checkpoint is not None
            self._last_positions = self._checkpoint.metadata["outputs"] if self._checkpoint else {}
            checkpoints.delete_later_outputs(connection, self._job_id, self._last_positions)

        self._commit(read_and_trim)

    def resume(self, is_compatible: Callable[[ArrayBundle], bool]) -> ArrayBundle | None:
        """Return the loaded checkpoint, or delete it with its outputs if it is incompatible."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None:
            return None
        if not is_compatible(checkpoint):
            log.warning("checkpoint is from another version; restarting the job")
            self.discard_outputs()
            return None
        log.info("job resumed from checkpoint")
        return checkpoint

    def save(self, checkpoint: ArrayBundle) -> None:
        """Store `checkpoint` and the buffered outputs in one transaction."""
        metadata = checkpoint.metadata | {"outputs": self._last_positions}
        rows = checkpoints.encode_checkpoint(replace(checkpoint, metadata=metadata))
        self._flush(
            lambda connection: checkpoints.replace_checkpoint(connection, self._job_id, rows)
        )
        self._has_stored_checkpoint = True

    def add_output(self, output: Output) -> None:
        for row in iter_output_rows(output):
            if self._buffered_bytes > FLUSH_THRESHOLD_BYTES:
                self._flush()
            self._rows.append(row)
            self._buffered_bytes += len(row.data)
            self._last_positions[row.name] = row.position

    def discard_outputs(self) -> None:
        """Delete all outputs so far, buffered or stored, and the checkpoint."""
        self._commit(lambda connection: leases.delete_outputs(connection, self._job_id))
        self.clear_buffer()
        self._last_positions = {}

    def clear_buffer(self) -> None:
        """Free the buffered outputs."""
        self._rows, self._buffered_bytes = [], 0

    def mark_outputs_obsolete(self) -> None:
        """Drop the buffered outputs, and make `write_final_outputs` delete the stored ones."""
        self.clear_buffer()
        self._are_outputs_obsolete = True

    def prepare_final_rows(self, connection: sa.Connection) -> list[tuple[str, str, int, bytes]]:
        """Delete what the finished job does not keep, and return the rows that remain to insert."""
        if self._are_outputs_obsolete:
            leases.delete_outputs(connection, self._job_id)
        elif self._has_stored_checkpoint:
            checkpoints.replace_checkpoint(connection, self._job_id, [])
        return [(self._job_id, *row) for row in self._rows]

    def _flush(self, write_more: WriteOperation = lambda connection: None) -> None:
        def write_rows(connection: sa.Connection) -> None:
            if self._rows and not outputs.has_output(connection, self._job_id, self._rows[0]):
                outputs.write_outputs(connection, self._job_id, self._rows)
            write_more(connection)

        self._commit(write_rows)
        self.clear_buffer()


def write_final_outputs(connection: sa.Connection, writers: Sequence[OutputWriter]) -> None:
    """Write the buffered outputs of `writers` as their jobs' statuses are set."""
    if rows := [row for writer in writers for row in writer.prepare_final_rows(connection)]:
        check_free_space(connection, sum(len(data) for *_, data in rows))
        insert_rows(connection, schema.outputs, rows)
