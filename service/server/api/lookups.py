"""Routes that look up the value and the greedy actions of states."""

from collections.abc import Callable
from itertools import chain
from typing import Literal

import orjson
from pydantic import Field

from service.core.arrays import NO_INDEX, Json
from service.core.errors import InputError
from service.core.validation import StrictModel
from service.results.formats import iter_json_list
from service.results.lookup import Lookup
from service.results.responses import LookupResult, LookupResultList
from service.results.result import Result
from service.results.state_index import StateIndex, UnknownStateError, build_state_index
from service.results.table import check_time
from service.server.api.backend import get_backend
from service.server.api.request_body import read_json_body
from service.server.api.responses import TypedResponse, make_json_response
from service.server.api.routing import Query, route
from service.server.api.streaming import make_streamed_response

TIME_DESCRIPTION = "The decision of a finite horizon. The default is 0, the first."


class LookupOptions(Query):
    time: int | None = Field(None, ge=0, description=TIME_DESCRIPTION)
    on_unknown: Literal["error", "null"] = Field(
        "error", description="Whether a state that the job lacks is a 422 or gives null."
    )


class LookupQuery(LookupOptions):
    """Exactly one of `state` and `observation` is required."""

    state: str | None = Field(
        None, description="A label, or comma-separated components or observation values: 3,rain."
    )
    observation: str | None = Field(None, description="Never interpreted as bin indices.")


class LookupRequest(StrictModel):
    """Exactly one of `states` and `observations` is required."""

    states: list[Json] | None = Field(None, description="Labels, coordinates or observations.")
    observations: list[Json] | None = Field(None, description="Never interpreted as bin indices.")
    time: int | None = Field(None, ge=0, description=TIME_DESCRIPTION)


@route("GET", "/v1/jobs/<job>/lookup", query=LookupQuery, extra_statuses=(409,))
def lookup_state(job: str, query: LookupQuery) -> TypedResponse[LookupResult | None]:
    """Look up the value and the greedy actions of one state."""
    result, index = _open_result(job)
    if (query.state is None) == (query.observation is None):
        raise InputError('Expected exactly one of "state" and "observation".', "state")
    check_time(query.time, result.horizon)
    field, find = (
        ("observation", index.find_observation)
        if query.state is None
        else ("state", index.find_state)
    )
    state = _resolve_state(index, find, index.parse_query(getattr(query, field)), query, field)
    item = (
        None if state == NO_INDEX else _open_lookup(result, query.time or 0).describe_state(state)
    )
    return make_json_response(item)


@route(
    "POST", "/v1/jobs/<job>/lookup", query=LookupOptions, body=LookupRequest, extra_statuses=(409,)
)
def lookup_states(job: str, query: LookupOptions) -> TypedResponse[LookupResultList]:
    """Look up several states. An alias is resolved once, so all results come from one job."""
    result, index = _open_result(job)
    body = LookupRequest.parse(read_json_body())
    if (body.states is None) == (body.observations is None):
        raise InputError('Expected exactly one of "states" and "observations".', "states")
    if len({body.time, query.time} - {None}) > 1:
        raise InputError(f"time is {body.time} in the body and {query.time} in the URL.", "time")
    time = body.time or query.time or 0
    check_time(time, result.horizon)
    field, find = (
        ("observations", index.find_observation)
        if body.states is None
        else ("states", index.find_state)
    )
    requested = getattr(body, field)
    get_backend().settings.require("max_lookup_states", len(requested), "states", field)
    states = [
        _resolve_state(index, find, state, query, field, position)
        for position, state in enumerate(requested)
    ]
    lookup = _open_lookup(result, time)
    blocks = lookup.iter_blocks(states)
    if len(states) <= lookup.states_per_block:
        return make_json_response(LookupResultList(items=[*chain.from_iterable(blocks)]))
    parts = chain([b'{"items":'], iter_json_list(map(orjson.dumps, blocks)), [b"}\n"])
    return make_streamed_response(parts, "json")


def _open_result(job: str) -> tuple[Result, StateIndex]:
    repository = get_backend().repository
    result = repository.get_result(job)
    return result, repository.cache.get_or_compute(
        (result.id, build_state_index),
        lambda: build_state_index(result.space),
        lambda index: index.nbytes,
    )


def _open_lookup(result: Result, time: int) -> Lookup:
    return get_backend().repository.cache.get_or_compute(
        (result.id, Lookup, time), lambda: Lookup(result, time), lambda lookup: lookup.nbytes
    )


def _resolve_state(
    index: StateIndex,
    find: Callable[[Json], int],
    state: Json,
    options: LookupOptions,
    *path: str | int,
) -> int:
    """Return `find(state)`, or NO_INDEX if `options` allow it. An error gets the JSON `path`."""
    try:
        return find(state)
    except UnknownStateError as error:
        if options.on_unknown == "null":
            return NO_INDEX
        raise InputError(f"{error} {index.suggest_state(state)}".rstrip(), *path) from None
    except InputError as error:
        raise InputError(str(error), *path) from None
