"""Strict pydantic validation that raises `InputError` with a message and a path per field."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from service.core.arrays import Json
from service.core.errors import FieldError, InputError, format_value, suggest_choice
from service.core.limits import MAX_MAGNITUDE

MAX_FIELD_ERRORS = 20
STRICT_CONFIG = ConfigDict(strict=True, allow_inf_nan=False)

EXPECTED_BY_ERROR_TYPE = {
    "bool_type": "true or false",
    "int_type": "an integer",
    "int_parsing": "an integer",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "string_type": "a string",
    "list_type": "a list",
    "dict_type": "an object",
    "literal_error": "{expected}",
    "greater_than": "a number greater than {gt:g}",
    "greater_than_equal": "a number of at least {ge:,g}",
    "less_than_equal": "a number of at most {le:,g}",
}
"""A description of the expected value for each pydantic error type."""


def _coerce_integer(value: object) -> object:
    """Convert an integral float such as 1e6 to int, because JSON has a single number type."""
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e18
        else value
    )


CoerceInteger = BeforeValidator(_coerce_integer)
Count = Annotated[int, Field(ge=1, le=10**18), CoerceInteger]
Seed = Annotated[int, Field(ge=0, le=2**63 - 1), CoerceInteger]
Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


class StrictModel(BaseModel):
    """A model that rejects unknown keys, non-finite numbers and implicit type conversions."""

    model_config = STRICT_CONFIG | ConfigDict(extra="forbid", serialize_by_alias=True)

    @classmethod
    def list_field_names(cls) -> list[str]:
        """Return the JSON key of each field."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse(cls, value: Json, context: object = None) -> Self:
        """Validate `value`, passing `context` to the validators, or raise `InputError`."""
        if not isinstance(value, dict):
            raise InputError(f"Expected an object; got {format_value(value)}.")
        try:
            return cls.model_validate(value, context=context)
        except ValidationError as error:
            raise _convert_validation_error(error, cls.list_field_names()) from None

    def to_json(self) -> dict[str, Json]:
        """Serialize the fields that are not None."""
        return self.model_dump(mode="json", exclude_none=True)


def create_validator(annotation: Any) -> Callable[[Json], Any]:
    """Return a function that validates a value as type `annotation`, or raises `InputError`."""
    get_adapter = cache(lambda: TypeAdapter(annotation, config=STRICT_CONFIG))

    def validate_value(value: Json) -> Any:
        try:
            return get_adapter().validate_python(value)
        except ValidationError as error:
            raise _convert_validation_error(error, []) from None

    return validate_value


def _convert_validation_error(error: ValidationError, valid_keys: list[str]) -> InputError:
    # Unknown keys come first: a misspelled key also causes a "missing" error.
    details = sorted(
        error.errors()[:MAX_FIELD_ERRORS], key=lambda detail: detail["type"] != "extra_forbidden"
    )
    return InputError.from_field_errors(
        [field_error for detail in details for field_error in _convert_detail(detail, valid_keys)]
    )


def _convert_detail(detail: ErrorDetails, valid_keys: list[str]) -> Iterator[FieldError]:
    path, error_type, context = detail["loc"], detail["type"], detail.get("ctx", {})
    if isinstance(cause := context.get("error"), InputError):
        yield from (FieldError(path + inner.path, inner.detail) for inner in cause.field_errors)
    elif error_type == "extra_forbidden":
        suggestion = suggest_choice(path[-1], valid_keys)
        yield FieldError(path, f"Unknown key {format_value(path[-1])}. {suggestion}")
    elif error_type == "missing":
        yield FieldError(path, f"Missing required key {format_value(path[-1])}.")
    elif error_type in EXPECTED_BY_ERROR_TYPE:
        expected = EXPECTED_BY_ERROR_TYPE[error_type].format(**context).replace("'", '"')
        yield FieldError(path, f"Expected {expected}; got {format_value(detail['input'])}.")
    else:
        yield FieldError(path, f"{detail['msg']}.")
