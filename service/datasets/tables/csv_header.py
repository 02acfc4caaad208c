"""Detects the header row and the delimiter of a CSV file, skipping any title lines."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from service.core.errors import InputError, format_value
from service.datasets.tables.errors import CURL_LINE_BREAK_HINT, create_line_error
from service.datasets.tables.schema import Schema, TableOptions, resolve_schema, score_header

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
MAX_SCANNED_LINES = 100
MAX_HEADER_LINE_LENGTH = 100_000
MAX_HEADER_LINE_BREAKS = 20
MAX_CELL_LENGTH = 2**24
MAX_CANDIDATES = 4
CONCLUSIVE_HEADER_SCORE = 3
NO_HEADER_HINT = (
    "Start the file with column names such as episode,state,action,reward, "
    "or map its columns with ?state=NAME&reward=NAME."
)

csv.field_size_limit(MAX_CELL_LENGTH)


@dataclass(frozen=True)
class Header:
    last_line_number: int
    """The 1-based number of the line on which the header ends."""
    delimiter: str
    schema: Schema

    def create_row_reader(self, data: bytes) -> "Reader":
        """Return a reader of the rows that follow the header in the file `data`."""
        lines = islice(open_text(data), self.last_line_number, None)
        return _create_reader(lines, self.delimiter, strict=True)


class _Candidate(NamedTuple):
    score: int
    last_line_number: int
    delimiter: str
    column_names: list[str]


def open_text(data: bytes) -> io.TextIOWrapper:
    """Return a stream of the lines of the UTF-8 text `data`, with their line breaks."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def find_header(data: bytes, options: TableOptions) -> Header:
    """Return the row of the CSV file `data` that names the most columns under `options`."""
    lines = [line[:MAX_HEADER_LINE_LENGTH] for line in islice(open_text(data), MAX_SCANNED_LINES)]
    line_numbers = [number for number, line in enumerate(lines, 1) if not line.isspace()]
    if not line_numbers:
        raise InputError("The file is empty; expected CSV, JSON Lines, Parquet or xlsx.")
    rejected_score, header_error = 0, None
    for score, line_number, delimiter, column_names in _rank_candidates(lines, options)[
        :MAX_CANDIDATES
    ]:
        if score < rejected_score:
            break
        try:
            return Header(line_number, delimiter, resolve_schema(column_names, options))
        except InputError as error:
            rejected_score = score
            header_error = header_error or create_line_error(line_number, str(error))
    first_line = lines[line_numbers[0] - 1].strip()
    if len(lines) == 1:
        raise create_line_error(
            1,
            f"The file has only one line, {format_value(first_line)}; expected a header and one "
            f"line per row. {CURL_LINE_BREAK_HINT}",
        )
    raise header_error or create_line_error(
        line_numbers[0],
        f"{format_value(first_line)} is not a header, and no header follows. {NO_HEADER_HINT}",
    )


def _rank_candidates(lines: list[str], options: TableOptions) -> list[_Candidate]:
    """Return the rows in `lines` that name a standard column, by descending score."""
    candidates: list[_Candidate] = []
    # A title in prose can resemble a space-delimited header, so that delimiter is tried last.
    for delimiters in (DELIMITERS, " "):
        for line_number in range(1, len(lines) + 1):
            candidates += [_read_candidate(lines, line_number, d, options) for d in delimiters]
            if max(c.score for c in candidates[-len(delimiters) :]) >= CONCLUSIVE_HEADER_SCORE:
                break
        if max(candidate.score for candidate in candidates) > 1:
            break
    return sorted((c for c in candidates if c.score), key=lambda candidate: -candidate.score)


def _read_candidate(
    lines: list[str], line_number: int, delimiter: str, options: TableOptions
) -> _Candidate:
    # A quoted column name may contain line breaks.
    first_line, *following = lines[line_number - 1 : line_number + MAX_HEADER_LINE_BREAKS]
    if delimiter == " ":
        first_line = first_line.removeprefix("# ")  # numpy.savetxt writes the header as a comment.
    reader = _create_reader([first_line, *following], delimiter, strict=False)
    column_names = next(reader, [])
    last_line_number = line_number + reader.line_num - 1
    if delimiter == " " and first_line.startswith('"'):
        # R's write.table omits the name of its column of row names.
        first_row = next(reader, [])
        if len(first_row) == len(column_names) + 1:
            column_names.insert(0, "")
    return _Candidate(
        score_header(column_names, options), last_line_number, delimiter, column_names
    )


def _create_reader(lines: Iterable[str], delimiter: str, *, strict: bool) -> "Reader":
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
