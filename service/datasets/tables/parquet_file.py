"""Reads a Parquet file into a table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from service.core.errors import InputError, format_value
from service.core.labels import MAX_STATE_COMPONENTS
from service.core.limits import Limits
from service.datasets.tables.frames import POLARS_ERRORS, collect_columns, get_frame_name
from service.datasets.tables.schema import VECTOR_COLUMNS, Schema, TableOptions, resolve_schema
from service.datasets.tables.table import Table


def read_parquet(data: bytes, limits: Limits, options: TableOptions) -> Table:
    """Read the Parquet file `data` within `limits`, with columns as in `options`."""
    try:
        frame = pl.scan_parquet(data)
        schema = resolve_schema(frame.collect_schema().names(), options)
        schema.check_row_count(frame.select(pl.len()).collect().item(), limits)
        expressions, batch_schema = _select_columns(frame, schema)
        batches = _limit_text_size(frame.select(expressions).collect_batches(), limits)
        columns, timestamps = collect_columns(batches, batch_schema, "declared", limits)
    except (*POLARS_ERRORS, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"The file is not valid Parquet ({reason}).") from None
    return Table(schema, columns, "declared", lambda row: f"Row {row + 1}", None, timestamps)


def _select_columns(frame: pl.LazyFrame, schema: Schema) -> tuple[list[pl.Expr], Schema]:
    """Return an expression per used column or list element, and the schema of their result."""
    dtypes = frame.collect_schema().dtypes()
    expressions: list[pl.Expr] = []
    column_names: list[str] = []
    column_indices: dict[str, list[int]] = {name: [] for name in schema.column_indices}
    for name, indices in schema.column_indices.items():
        for index in indices:
            column, source_name = pl.nth(index), schema.column_names[index]
            is_dictionary = isinstance(dtypes[index], pl.Categorical | pl.Enum)
            components = [column.cast(pl.String) if is_dictionary else column]
            if isinstance(dtypes[index], pl.List | pl.Array):
                lists = column.arr.to_list() if dtypes[index] == pl.Array else column
                max_length = MAX_STATE_COMPONENTS if name in VECTOR_COLUMNS else 1
                length = _get_list_length(frame, lists, source_name, max_length)
                components = [lists.list.get(i, null_on_oob=True) for i in range(length)]
            for component in components:
                column_indices[name].append(len(expressions))
                expressions.append(component.alias(get_frame_name(len(expressions))))
                column_names.append(source_name)
    return expressions, replace(schema, column_names=column_names, column_indices=column_indices)


def _get_list_length(frame: pl.LazyFrame, lists: pl.Expr, source_name: str, max_length: int) -> int:
    lengths = frame.select(lists.list.len().max()).collect(engine="streaming")
    length: int = lengths.item() or 1
    if length > max_length:
        raise InputError(
            f"Column {format_value(source_name)} has lists of {length:,} elements; expected "
            f"at most {max_length}. Give each step its own row."
        )
    return length


def _limit_text_size(batches: Iterable[pl.DataFrame], limits: Limits) -> Iterator[pl.DataFrame]:
    """Yield `batches` until their text exceeds `limits.max_body_bytes`, and then raise."""
    byte_count = 0
    for batch in batches:
        byte_count += sum(
            int(series.str.len_bytes().cast(pl.Int64).sum())
            for series in batch
            if series.dtype == pl.String
        )
        if byte_count > limits.max_body_bytes:
            raise InputError(
                f"The decompressed text in bytes exceeds {limits.describe('max_body_bytes')}."
            )
        yield batch
