"""Route declarations, from which both the Flask rules and the OpenAPI document are built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self, TypeVar, get_args, get_type_hints
from urllib.parse import parse_qsl

from flask import Blueprint, Response, request
from pydantic import BaseModel, ConfigDict, Field

from service.core.errors import InputError, format_value, suggest_choice
from service.core.validation import StrictModel

View = TypeVar("View", bound=Callable[..., Response])

FILE_UPLOAD = "file upload"
"""The `body` of an operation that takes a file instead of JSON."""
MAX_CACHED_QUERIES = 256

blueprint = Blueprint("api", __name__)


class Query(StrictModel):
    """A query string. Its values are strings, so they are coerced to the field types."""

    model_config = ConfigDict(strict=False, frozen=True)

    @classmethod
    @lru_cache(MAX_CACHED_QUERIES)
    def parse_query_string(cls, query_string: str) -> Self:
        """Validate the WSGI `query_string`. A parameter with an empty value counts as omitted."""
        text = query_string.encode("latin-1").decode(errors="replace")
        parameters = parse_qsl(text, keep_blank_values=True)
        valid_names = cls.list_field_names()
        for name, _ in parameters:
            if name not in valid_names:
                hint = suggest_choice(name, valid_names) if valid_names else "This route has none."
                raise InputError(f"Unknown query parameter {format_value(name)}. {hint}", name)
        return cls.parse({name: value for name, value in parameters if value})


class WaitQuery(Query):
    wait: float = Field(
        0, ge=0, le=60, description="The maximum number of seconds to wait for completion."
    )


class PageQuery(Query):
    cursor: Annotated[int, Field(ge=0, le=10**18)] | None = Field(
        None, description="The `next` value of the previous page."
    )
    limit: int = Field(50, ge=1, le=1000)


@dataclass(frozen=True)
class Operation:
    method: str
    rule: str
    view: Callable[..., Response]
    status: int = 200
    """The status of a successful response."""
    formats: tuple[str, ...] = ()
    """The file formats of a response that has no JSON model."""
    query: type[Query] | None = None
    body: type[BaseModel] | str | None = None
    """A request model, the name of a schema, or `FILE_UPLOAD`."""
    extra_statuses: tuple[int, ...] = ()
    """The possible statuses that do not follow from the other fields."""
    accepts_idempotency_key: bool = False

    @property
    def response_models(self) -> tuple[type, ...]:
        """If the view returns a `TypedResponse[M]`: the model `M`, or the members of that union."""
        type_arguments = get_args(get_type_hints(self.view)["return"])
        return type_arguments and (get_args(type_arguments[0]) or type_arguments)


OPERATIONS: list[Operation] = []


def route(method: str, rule: str, **options: Any) -> Callable[[View], View]:
    """Return a decorator that registers a view for the HTTP `method` and the Flask URL `rule`.

    `options` are `Operation` fields. With `query`, the view receives the validated query string.
    """

    def register_view(view: View) -> View:
        operation = Operation(method, rule, view, **options)
        OPERATIONS.append(operation)

        def call_view(**path_parameters: str) -> Response:
            query_string = request.environ["QUERY_STRING"]
            if operation.query:
                query = operation.query.parse_query_string(query_string)
                return view(query=query, **path_parameters)
            if query_string:
                Query.parse_query_string(query_string)  # Rejects every parameter.
            return view(**path_parameters)

        blueprint.add_url_rule(rule, view.__name__, call_view, methods=[method])
        return view

    return register_view
