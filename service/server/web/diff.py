"""The page that compares a job with an alias or another job."""

from flask import Response
from pydantic import Field

from service.core.errors import InputError
from service.results.diff import compute_diff
from service.server.api.backend import get_backend
from service.server.web.pages import pages, render_page
from service.server.web.tables import ROWS_PER_PAGE, TableParameters, paginate_rows
from service.storage.errors import ConflictError, NotFoundError


class DiffParameters(TableParameters):
    other: str = ""
    time: int = Field(0, ge=0)


@pages.get("/jobs/<job>/diff")
def show_diff(job: str) -> Response:
    backend, parameters = get_backend(), DiffParameters.from_request()
    result = backend.repository.get_result(job)
    aliases = backend.aliases.list_aliases()
    context = {"result": result, "parameters": parameters, "aliases": aliases}
    if not parameters.other:
        return render_page("diff.html", 200, **context)
    try:
        other = backend.repository.get_result(parameters.other.strip())
        offset = parameters.page * ROWS_PER_PAGE
        diff = compute_diff(result, other, parameters.time, offset, ROWS_PER_PAGE)
    except (InputError, NotFoundError, ConflictError) as error:
        return render_page("diff.html", 422, error=str(error), **context)
    pagination = paginate_rows(diff["changed_count"], parameters.page)
    return render_page("diff.html", 200, other=other, diff=diff, pagination=pagination, **context)
