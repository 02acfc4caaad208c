"""The route that compares two jobs."""

from pydantic import Field

from service.core.errors import InputError
from service.results.diff import JobDiff, compute_diff
from service.server.api.backend import get_backend
from service.server.api.responses import TypedResponse, make_page_response
from service.server.api.routing import PageQuery, route
from service.storage.errors import NotFoundError


class DiffQuery(PageQuery):
    other: str = Field(description="The job to compare with: an id, or @ followed by an alias.")
    time: int = Field(0, ge=0, le=10**18, description="The decision, for a job with a horizon.")
    limit: int = Field(100, ge=1, le=10_000)


@route("GET", "/v1/jobs/<job>/diff", query=DiffQuery, extra_statuses=(409,))
def get_diff(job: str, query: DiffQuery) -> TypedResponse[JobDiff]:
    """List the states in which two jobs choose different actions, matched by label.

    Unless both jobs have a policy, it lists the states whose values differ.
    """
    repository = get_backend().repository
    result = repository.get_result(job)
    try:
        other = repository.get_result(query.other)
    except NotFoundError as error:
        raise InputError(str(error), "other") from None
    diff = compute_diff(result, other, query.time, query.cursor or 0, query.limit)
    return make_page_response(diff)
