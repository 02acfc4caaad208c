"""Query parameters and pagination of the tables that pages render."""

from typing import NamedTuple, Self

from flask import request
from pydantic import Field

from service.server.api.routing import Query

ROWS_PER_PAGE = 25


class PageParameters(Query):
    """The query parameters of one part of a page."""

    @classmethod
    def from_request(cls) -> Self:
        """Validate the request's non-empty parameters, ignoring those of the page's other parts."""
        names = cls.list_field_names()
        return cls.parse({name: request.args[name] for name in names if request.args.get(name)})


class TableParameters(PageParameters):
    page: int = Field(0, ge=0, le=10**12)


class Pagination(NamedTuple):
    """The rows [`start`, `stop`) of `row_count` that the page `page_index` shows."""

    page_index: int
    start: int
    stop: int
    row_count: int


def paginate_rows(row_count: int, page_index: int) -> Pagination:
    """Return the page `page_index` of `row_count` rows, or the last page if there are fewer."""
    page_index = min(page_index, max(row_count - 1, 0) // ROWS_PER_PAGE)
    start = page_index * ROWS_PER_PAGE
    return Pagination(page_index, start, min(start + ROWS_PER_PAGE, row_count), row_count)
