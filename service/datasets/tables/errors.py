"""Errors that locate invalid input by row or by line."""

from service.core.errors import InputError

CURL_LINE_BREAK_HINT = "curl -d strips line breaks, so send the file with --data-binary."


class RowError(Exception):
    """An error at a 0-based data `row`, which the reader converts to a line number or a path."""

    def __init__(self, detail: str, row: int, column_name: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.row = row
        self.path = () if column_name is None else (column_name,)


def create_located_error(location: str, detail: str, field: str = "") -> InputError:
    """Return an error whose message is `detail`, prefixed with `location` and `field`.

    The location is part of the message because a JSON Pointer cannot address a line of a file.
    """
    return InputError(f"{location}, {field}: {detail}" if field else f"{location}: {detail}")


def create_line_error(line_number: int, detail: str, field: str = "") -> InputError:
    """Return an error with `detail` in `field` of the 1-based line `line_number`."""
    return create_located_error(f"Line {line_number}", detail, field)
