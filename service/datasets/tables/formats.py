"""Detects the format of a file from its content."""

import codecs
import re

from service.core.limits import Limits
from service.datasets.tables.errors import create_line_error
from service.datasets.tables.json_lines import read_json_lines
from service.datasets.tables.schema import TableOptions
from service.datasets.tables.table import Table

PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"
# A leading bracket alone does not imply JSON: a CSV title line may start with "[Draft]".
JSON_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[\[\]{])")


def read_table(data: bytes, limits: Limits, options: TableOptions | None = None) -> Table:
    """Read the non-blank rows of the file `data` within `limits`, with columns as in `options`."""
    options = options or TableOptions()
    # The modules that import polars load on first use: its thread pool does not survive a fork.
    if data.startswith(PARQUET_MAGIC):
        from service.datasets.tables.parquet_file import read_parquet

        table = read_parquet(data, limits, options)
    elif data.startswith(ZIP_MAGIC):
        from service.datasets.tables.xlsx_file import read_xlsx

        table = read_xlsx(data, limits, options)
    elif is_json_lines(data):
        table = read_json_lines(prepare_text(data), limits, options)
    else:
        from service.datasets.tables.csv_file import read_csv

        table = read_csv(prepare_text(data), limits, options)
    return table.drop_blank_rows()


def is_json_lines(data: bytes) -> bool:
    """Return whether the file `data` starts with a JSON object or array."""
    return JSON_PREFIX.match(data) is not None


def prepare_text(data: bytes) -> bytes:
    """Validate that `data` is UTF-8, and return it without a byte order mark."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        raise create_line_error(
            data.count(b"\n", 0, error.start) + 1,
            f"Byte 0x{data[error.start]:02X} is not valid UTF-8. Expected CSV or JSON Lines in "
            'UTF-8 (in a spreadsheet, "CSV UTF-8"), Parquet or xlsx.',
        ) from None
    return data.removeprefix(codecs.BOM_UTF8)
