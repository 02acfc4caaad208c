"""Measures what an xlsx workbook expands to, before a reader allocates that much memory."""

import io
import re
import zipfile
from xml.parsers import expat

from service.core.errors import InputError
from service.core.limits import Limits

BYTES_PER_GRID_CELL = 8
"""The size that each cell of a sheet's bounding rectangle counts as, even if it is empty."""
CELL_REFERENCE = re.compile(r"([A-Za-z]{1,7})([0-9]{1,10})")


class _SizeCounter:
    """XML event handlers that total the cell grid and the text of repeated shared strings."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._string_sizes: list[int] = []
        self._text: list[str] = []
        self._is_shared_string = False
        self._row = self._column = self._max_row = self._max_column = 0

    def count_member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = self._text.append
        parser.EntityDeclHandler = self._reject_entity
        self._row = self._max_row = self._max_column = 0
        with archive.open(member) as stream:
            parser.ParseFile(stream)
        self.byte_count += self._max_row * self._max_column * BYTES_PER_GRID_CELL

    def _reject_entity(self, *_: object) -> None:
        raise ValueError("entity declaration")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._is_shared_string = attributes.get("t") == "s"
            self._column += 1
            if match := CELL_REFERENCE.fullmatch(attributes.get("r", "")):
                self._row, self._column = int(match[2]), 0
                for letter in match[1].upper():
                    self._column = self._column * 26 + ord(letter) - ord("A") + 1
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif tag in ("v", "is", "si"):
            self._text.clear()

    def _end_element(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "si":
            self._string_sizes.append(sum(map(len, self._text)))
        elif tag in ("v", "is"):
            self._max_row = max(self._max_row, self._row)
            self._max_column = max(self._max_column, self._column)
            if self._is_shared_string and self._text:
                self.byte_count += self._string_sizes[int("".join(self._text))]


def check_expanded_size(data: bytes, limits: Limits) -> None:
    """Raise `InputError` if the workbook `data` expands to more than `limits.max_body_bytes`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(
                "The file is a ZIP archive but not an xlsx workbook. Extract it first."
            )
        members = archive.infolist()
        limits.require("max_body_bytes", sum(m.file_size for m in members), "decompressed bytes")
        counter = _SizeCounter()
        # Cells refer to the shared strings, so those are read first.
        for member in sorted(members, key=lambda m: "sharedstrings" not in m.filename.lower()):
            if member.filename.lower().endswith((".xml", ".rels")):
                counter.count_member(archive, member)
    limits.require("max_body_bytes", counter.byte_count, "bytes of expanded cells")
