"""Builds log files in each format, and parses them in-process."""

import io
import json
import zipfile
from xml.sax.saxutils import escape

import polars as pl
import pytest

from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets.logs import read_inline
from service.datasets.serializers import EPISODE_LOG
from service.datasets.tables import TableOptions
from service.datasets.upload import parse_upload

SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIP_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def join_lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def build_json_lines(*records):
    return join_lines(*map(json.dumps, records))


def build_parquet(columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


def build_xlsx(*sheets):
    """Return a workbook of `sheets`, each a list of rows or a dict of rows by 1-based number."""
    strings = {}

    def format_cell(value, reference):
        if value is None:
            return ""
        if isinstance(value, str):
            return f'<c r="{reference}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'
        if isinstance(value, bool):
            return f'<c r="{reference}" t="b"><v>{value:d}</v></c>'
        return f'<c r="{reference}"><v>{value!r}</v></c>'

    def format_sheet(rows):
        return "".join(
            f'<row r="{number}">'
            + "".join(format_cell(value, f"{chr(65 + i)}{number}") for i, value in enumerate(row))
            + "</row>"
            for number, row in (rows.items() if isinstance(rows, dict) else enumerate(rows, 1))
        )

    numbers = range(1, len(sheets) + 1)
    members = {
        f"xl/worksheets/sheet{number}.xml": f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}">'
        f"<sheetData>{format_sheet(rows)}</sheetData></worksheet>"
        for number, rows in zip(numbers, sheets, strict=True)
    }
    items = "".join(f"<si><t>{escape(text)}</t></si>" for text in strings)
    entries = "".join(f'<sheet name="Sheet{n}" sheetId="{n}" r:id="r{n}"/>' for n in numbers)
    targets = "".join(
        f'<Relationship Id="r{n}" Type="{RELATIONSHIP_NAMESPACE}/worksheet" '
        f'Target="worksheets/sheet{n}.xml"/>'
        for n in numbers
    )
    members |= {
        "_rels/.rels": f'<Relationships><Relationship Id="r0" Target="xl/workbook.xml" '
        f'Type="{RELATIONSHIP_NAMESPACE}/officeDocument"/></Relationships>',
        "xl/sharedStrings.xml": f'<sst xmlns="{SPREADSHEET_NAMESPACE}">{items}</sst>',
        "xl/workbook.xml": f'<workbook xmlns="{SPREADSHEET_NAMESPACE}" '
        f'xmlns:r="{RELATIONSHIP_NAMESPACE}"><sheets>{entries}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{targets}</Relationships>",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def parse_file(content, *, episode_end=None, kind=None, ignore=(), limits=None, **mapping):
    data = content.encode() if isinstance(content, str) else content
    options = TableOptions(mapping, kind, ignore)
    return parse_upload(data, Limits(**limits or {}), options, episode_end)


def read_log(content, **options):
    """Return the `EpisodeLog` of a file's `content`, or of a list of inline episodes."""
    if isinstance(content, list):
        return read_inline(content, Limits())
    return parse_file(content, **options).dataset


def compute_id(content, **options):
    return EPISODE_LOG.serialize(read_log(content, **options)).digest


def get_error_message(content, **options):
    with pytest.raises(InputError) as caught:
        read_log(content, **options)
    return str(caught.value)


# One log as several tools export it by default: the second of its two episodes is truncated.
EXPORTED_LOG = [
    {"steps": [{"state": 0, "action": 0, "reward": 0}, {"state": 1, "action": 0, "reward": 1}]},
    {
        "steps": [{"state": 0, "action": 0, "reward": 0}, {"state": 1, "action": 0, "reward": 0}],
        "truncated": True,
    },
]
_NAMES = ["observations", "actions", "rewards", "terminals", "timeouts"]
_ROWS = [[0, 0, 0, 0, 0], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 0, 0, 0, 1]]
_FLOAT_ROWS = [[f"{value:.18e}" for value in row] for row in _ROWS]
_R_ROWS = [
    [f'"{number}"', *map(str, row[:3]), *(str(bool(flag)).upper() for flag in row[3:])]
    for number, row in enumerate(_ROWS, 1)
]
_R_NAMES = [f'"{name}"' for name in _NAMES]
EXPORTS = {
    "D4RL": join_lines(*(",".join(map(str, row)) for row in [_NAMES, *_ROWS])),
    "pandas CSV": join_lines(
        "," + ",".join(_NAMES),
        *(f"{i}," + ",".join(str(float(value)) for value in row) for i, row in enumerate(_ROWS)),
    ),
    "pandas JSON Lines": build_json_lines(
        *(dict(zip(_NAMES, map(float, row), strict=True)) for row in _ROWS)
    ),
    "float Parquet": build_parquet(pl.DataFrame(_ROWS, _NAMES, orient="row").cast(pl.Float32)),
    "numpy.savetxt": join_lines("# " + " ".join(_NAMES), *map(" ".join, _FLOAT_ROWS)),
    "numpy.savetxt with commas": join_lines("# " + ",".join(_NAMES), *map(",".join, _FLOAT_ROWS)),
    "R write.csv": join_lines(*map(",".join, [['""', *_R_NAMES], *_R_ROWS])),
    "R write.table": join_lines(*map(" ".join, [_R_NAMES, *_R_ROWS])),
    "Minari": build_json_lines(
        *(
            {
                "id": index,
                "observations": [0, 1],
                "actions": [0, 0],
                "rewards": [0.0, 1.0 - index],
                "terminations": [False, index == 0],
                "truncations": [False, index == 1],
                "infos": {},
            }
            for index in range(2)
        )
    ),
    "timestamps": join_lines(
        "episode,timestamp,state,action,reward,done",
        *("2,1/2/2026 1:05 PM,1,0,0,0", "2,1/2/2026 9:00 AM,0,0,0,0"),
        *("1,1/13/2026,0,0,0,0", "1,1/14/2026,1,0,1,1"),
    ),
}
