"""Converts batches of polars rows to compact columns, so that one batch at a time is expanded."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from service.core.arrays import NO_INDEX, Array, BoolArray, IntArray
from service.core.errors import InputError, format_value
from service.core.labels import MAX_SAFE_INTEGER
from service.core.limits import Limits
from service.datasets.tables.column import Column, EncodedColumn, NumericColumn, Typing
from service.datasets.tables.schema import NUMBER_COLUMNS, Schema
from service.datasets.tables.text_encoder import TextEncoder

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class _SeriesCollector:
    """Accumulates the batches of one column, with text as dictionary codes."""

    def __init__(self, name: str, typing: Typing) -> None:
        self._name, self._typing = name, typing
        self._encoder: TextEncoder | None = None
        self._code_parts: list[IntArray] = []
        self._number_parts: list[pl.Series] = []

    def append(self, series: pl.Series) -> None:
        if series.dtype == pl.String:
            self._encoder = self._encoder or TextEncoder()
            self._code_parts.append(self._encoder.encode(series))
        else:
            self._number_parts.append(series)

    def build(self) -> Column:
        """Return the column, and release the batches."""
        if self._encoder:
            codes = np.concatenate(self._code_parts)
            self._code_parts.clear()
            return self._build_text_column(self._encoder.get_values(), codes)
        series = pl.concat(self._number_parts, rechunk=False)
        self._number_parts.clear()
        if series.dtype == pl.Boolean:
            codes = series.cast(pl.Int32).fill_null(NO_INDEX).to_numpy()
            return EncodedColumn(self._name, [False, True], codes)
        if not series.dtype.is_integer():
            values = _concatenate_chunks(series, np.float64)
            return NumericColumn(self._name, values, _drop_empty_mask(np.isnan(values)))
        if (dtype := _find_integer_dtype(series)) is None:
            self.append(series.cast(pl.String))
            return self.build()
        null_mask = series.is_null().to_numpy() if series.has_nulls() else None
        series = series if null_mask is None else series.fill_null(0)
        return NumericColumn(self._name, _concatenate_chunks(series, dtype), null_mask)

    def _build_text_column(self, cells: pl.Series, codes: IntArray) -> Column:
        if self._typing == "declared":
            values = [cell or None for cell in cells.to_list()]
            return EncodedColumn(self._name, [], codes).replace_values(values)
        integers = cells.cast(pl.Int64, strict=False)
        is_canonical = integers.cast(pl.String).eq_missing(cells).all()
        if is_canonical and (dtype := _find_integer_dtype(integers)):
            # This avoids a Python object per distinct value, as in a column of episode ids.
            numbers: Array = np.append(integers.to_numpy(), 0).astype(dtype)[codes]
            return NumericColumn(self._name, numbers, _drop_empty_mask(codes == NO_INDEX))
        values = [cell.strip() or None for cell in cells.to_list()]
        return EncodedColumn(self._name, [], codes).replace_values(values)


def _concatenate_chunks(series: pl.Series, dtype: type) -> Array:
    """Copy `series` once, into memory that numpy returns to the system when it is freed."""
    chunks = [chunk.to_numpy() for chunk in series.get_chunks()]
    return np.concatenate(chunks, dtype=dtype, casting="unsafe")


def _drop_empty_mask(mask: BoolArray) -> BoolArray | None:
    return mask if mask.any() else None


def _find_integer_dtype(series: pl.Series) -> type | None:
    """Return a dtype for `series` and its differences, or None beyond `MAX_SAFE_INTEGER`."""
    bounds = series.min(), series.max()
    magnitude = max((abs(bound) for bound in bounds if isinstance(bound, int)), default=0)
    return np.int32 if magnitude < 2**30 else np.int64 if magnitude <= MAX_SAFE_INTEGER else None


def get_frame_name(index: int) -> str:
    """Return the name under which a batch holds the file's column at `index`."""
    return str(index)


def collect_columns(
    batches: Iterable[pl.DataFrame], schema: Schema, typing: Typing, limits: Limits
) -> tuple[dict[str, list[Column]], pl.Series | None]:
    """Concatenate the columns of `batches` that `schema` uses, within the row limit in `limits`.

    Returns:
        The `columns` and the `timestamps` of a `Table` with `typing`.
    """
    collectors: dict[str, list[_SeriesCollector]] = {}
    timestamp_parts, row_count, blank_count = [], 0, 0
    for batch in batches:
        row_count += batch.height
        blank_count += batch[get_frame_name(schema.column_indices["state"][0])].null_count()
        # Blank rows are dropped later. They count only once they outnumber the limit themselves.
        schema.check_row_count(max(row_count - blank_count, blank_count), limits)
        for name, indices in schema.column_indices.items():
            components = [batch[get_frame_name(i)].alias(schema.column_names[i]) for i in indices]
            if name == "timestamp":
                timestamp_parts += components
                continue
            components = [_convert_dtype(series, name) for series in components]
            if name not in collectors:
                collectors[name] = [_SeriesCollector(s.name.strip(), typing) for s in components]
            for collector, series in zip(collectors[name], components, strict=True):
                collector.append(series)
    if not row_count:
        return {"state": [EncodedColumn("state", [], np.empty(0, np.int32))]}, None
    columns = {name: [part.build() for part in parts] for name, parts in collectors.items()}
    return columns, pl.concat(timestamp_parts, rechunk=False) if timestamp_parts else None


def _convert_dtype(series: pl.Series, name: str) -> pl.Series:
    """Return `series`, the standard column `name`, as booleans, numbers or text."""
    dtype = series.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        expected = "numbers" if name in NUMBER_COLUMNS else "one integer or string per row"
        raise InputError(
            f"Column {format_value(series.name)} has the type {dtype.base_type()}; "
            f"expected {expected}."
        )
    if dtype == pl.Int128:
        return series.cast(pl.String)
    if dtype == pl.Float32 or dtype.is_decimal():
        # The shortest decimal form gives the number that a CSV export has: 0.1, not 0.100000001.
        return series.cast(pl.String).cast(pl.Float64)
    return series if dtype.is_numeric() or dtype == pl.Boolean else series.cast(pl.String)
