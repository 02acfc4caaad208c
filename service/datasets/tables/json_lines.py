"""Reads a JSON Lines file with one row per line into a table.

orjson decodes the lines. polars would coerce each key to one type, making `7` and `"7"` equal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice, repeat

import orjson

from service.core.arrays import NO_INDEX, Json
from service.core.errors import InputError, format_value
from service.core.limits import Limits
from service.datasets.tables.csv_header import open_text
from service.datasets.tables.errors import CURL_LINE_BREAK_HINT, RowError, create_line_error
from service.datasets.tables.json_columns import (
    STEP_TYPE,
    JsonColumnBuilder,
    iter_batches,
    validate_types,
)
from service.datasets.tables.schema import (
    COLUMN_ALIASES,
    FLAG_COLUMNS,
    MAX_COLUMNS,
    Schema,
    TableOptions,
    normalize_name,
    resolve_schema,
)
from service.datasets.tables.table import Table

JSON_ARRAY_MESSAGE = "Expected JSON Lines; got a single JSON array."


@contextmanager
def open_records(data: bytes) -> Iterator[Iterator[Json]]:
    """Provide the decoded non-blank lines of the UTF-8 text `data`.

    A syntax error or a `RowError` in the block becomes an `InputError` that names the line.
    """
    try:
        yield map(orjson.loads, filterfalse(str.isspace, open_text(data)))
    except orjson.JSONDecodeError as error:
        raise _create_syntax_error(data, error) from None
    except RowError as error:
        line_number = find_line_number(data, error.row)
        raise create_line_error(line_number, error.detail, *error.path) from None


def read_json_lines(data: bytes, limits: Limits, options: TableOptions) -> Table:
    """Read the UTF-8 text `data` within `limits`, with keys as in `options`."""
    schema: Schema | None = None
    seen_keys: dict[str, None] = {}
    builders: dict[tuple[str, str], JsonColumnBuilder] = {}
    with open_records(data) as records:
        for row_offset, batch in iter_batches(records):
            if not row_offset and type(batch[0]) is list:
                raise RowError(f"{JSON_ARRAY_MESSAGE} Put one row on each line.", 0)
            validate_types(batch, STEP_TYPE, row_offset)
            if schema is None or not seen_keys.keys() >= set().union(*batch):
                schema = _extend_schema(schema, batch, row_offset, options)
                seen_keys |= dict.fromkeys(schema.column_names)
            schema.check_row_count(row_offset + len(batch), limits)
            for name, indices in schema.column_indices.items():
                for key in (schema.column_names[index] for index in indices):
                    if (name, key) not in builders:
                        builders[name, key] = JsonColumnBuilder(name, key)
                        builders[name, key].extend([None] * row_offset, 0)
                    builders[name, key].extend(list(map(dict.get, batch, repeat(key))), row_offset)
    assert schema is not None
    all_keys = [*dict.fromkeys(schema.column_names) | seen_keys]
    schema = replace(schema, column_names=all_keys[:MAX_COLUMNS])
    columns = {
        name: [builders[name, schema.column_names[index]].build() for index in indices]
        for name, indices in schema.column_indices.items()
    }
    table = Table(schema, columns, "declared", partial(_locate_row, data))
    if "timestamp" not in columns:
        return table
    import polars as pl

    timestamps = columns.pop("timestamp")[0].to_array(object, None).tolist()
    return replace(table, timestamps=pl.Series(timestamps, dtype=pl.String))


def _extend_schema(
    schema: Schema | None, records: list[Json], row_offset: int, options: TableOptions
) -> Schema:
    """Return the schema of the keys that `schema` uses and of `records`, from row `row_offset`."""
    used_keys = (
        [schema.column_names[i] for i in sorted(schema.get_used_indices())] if schema else []
    )
    keys = dict.fromkeys(used_keys)
    first_rows: dict[str, int] = {}
    for row, record in enumerate(records, row_offset):
        first_rows |= {key: row for key in record if key not in keys}
        keys |= dict.fromkeys(record)
        if len(keys) > MAX_COLUMNS:
            break
    try:
        extended = resolve_schema(list(keys), options)
    except InputError as error:
        raise RowError(str(error), max(first_rows.values(), default=row_offset)) from None
    for name in (
        extended.column_indices.keys() & {*FLAG_COLUMNS, "next_state"} - options.mapping.keys()
    ):
        _reject_alternative_keys(name, [*keys], first_rows)
    return extended


def _reject_alternative_keys(name: str, keys: list[str], first_rows: dict[str, int]) -> None:
    """Raise if a later line introduces another alias of the column `name`, since one is ignored.

    `first_rows` holds the row that introduces each of the `keys` that are new in this batch.
    """
    aliases = [key for key in keys if normalize_name(key) in COLUMN_ALIASES[name]]
    for key in aliases[1:]:
        if first_rows.get(key, NO_INDEX) > first_rows.get(aliases[0], NO_INDEX):
            raise RowError(
                f"Expected key {format_value(aliases[0])}, as on previous lines; "
                f"got {format_value(key)}.",
                first_rows[key],
            )


def _enumerate_non_blank_lines(data: bytes) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(open_text(data), 1) if not line.isspace())


def find_line_number(data: bytes, record_index: int) -> int:
    """Return the 1-based line number of the record at `record_index` in the text `data`."""
    line_number, _ = next(islice(_enumerate_non_blank_lines(data), record_index, None))
    return line_number


def _locate_row(data: bytes, row: int) -> str:
    return f"Line {find_line_number(data, row)}"


def _create_syntax_error(data: bytes, error: orjson.JSONDecodeError) -> InputError:
    line_number = next(
        number for number, line in _enumerate_non_blank_lines(data) if line == error.doc
    )
    unparsed_text = error.doc[error.pos :].strip()
    location = format_value(unparsed_text) if unparsed_text else "the end of the line"
    hint = "Put one complete step or episode on each line."
    if error.doc.strip() == "[":
        hint = f"{JSON_ARRAY_MESSAGE} {hint}"
    if line_number == 1 and unparsed_text.startswith(("{", "[")):
        hint += f" {CURL_LINE_BREAK_HINT}"
    return create_line_error(line_number, f"Invalid JSON at {location} ({error.msg}). {hint}")
