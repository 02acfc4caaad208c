"""Reserves disk space for SQLite, which cannot record even a failure or deletion on a full disk."""

import shutil
from pathlib import Path

import sqlalchemy as sa

from service.storage.errors import DiskFullError

RESERVED_BYTES = 16 * 2**20
_SELECT_FREELIST_BYTES = (
    "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
)


def check_free_space(connection: sa.Connection, byte_count: int) -> None:
    """Raise `DiskFullError` if writing `byte_count` bytes to SQLite would use the reserve.

    Data is written twice: to the write-ahead log, then to the database file, where it can reuse
    the pages on the freelist.
    """
    if connection.dialect.name != "sqlite":
        return
    directory = Path(str(connection.engine.url.database)).parent
    missing_bytes = 2 * byte_count + RESERVED_BYTES - shutil.disk_usage(directory).free
    if missing_bytes > 0:
        freelist_bytes = connection.exec_driver_sql(_SELECT_FREELIST_BYTES).scalar_one()
        if missing_bytes > min(freelist_bytes, byte_count + RESERVED_BYTES // 2):
            raise DiskFullError
