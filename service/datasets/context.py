"""Spec fields that can be large: parsed once, stored as datasets and referenced by id."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import orjson
from pydantic_core import core_schema

from service.core.arrays import Json
from service.core.bundle import ArrayBundle
from service.core.errors import InputError, format_value
from service.core.limits import Limits
from service.datasets.chunked_json import ChunkedJsonArray
from service.datasets.serializers import DatasetSerializer, get_kind

T = TypeVar("T")

MAX_INLINE_BYTES = 16_384
REFERENCE_SCHEMA = {
    "type": "object",
    "properties": {"dataset": {"type": "string"}},
    "required": ["dataset"],
    "additionalProperties": False,
}


@dataclass(frozen=True, eq=False)
class ParsedInput(Generic[T]):
    value: T
    json_value: Json
    """The input as the resolved spec shows it: inline, or `{"dataset": id}` if it is large."""


def _is_reference(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("dataset"), str) and len(value) == 1


@dataclass
class ParseContext:
    """The state of parsing one request, including the datasets that it references or creates."""

    limits: Limits
    load_dataset: Callable[[str], ArrayBundle | None] = lambda dataset_id: None
    """Returns a stored dataset by id. By default, none is stored."""
    seed: int = 0
    datasets: dict[str, ArrayBundle] = field(default_factory=dict)
    """Serialized datasets by id."""
    used_dataset_ids: set[str] = field(default_factory=set)
    """The datasets of the most recently parsed spec."""
    loaded_dataset_ids: set[str] = field(default_factory=set)
    """The `datasets` that came from `load_dataset`, and so are already stored."""
    _cache: dict[Hashable, tuple[Json, ParsedInput[Any]]] = field(default_factory=dict)

    def parse_input(
        self,
        raw_value: Json,
        serializer: DatasetSerializer[T],
        parse: Callable[[Json], T],
        cache_key: Hashable = None,
    ) -> ParsedInput[T]:
        """Load `raw_value` if it is a dataset reference, and otherwise apply `parse` to it.

        The variants of a sweep share their input objects, so each object is parsed once for each
        `cache_key`, which must cover everything else that `parse` depends on.
        """
        key = id(raw_value), serializer.kind, cache_key
        if key not in self._cache:
            # Holding `raw_value` keeps its id from being reused.
            self._cache[key] = raw_value, self._parse_or_load(raw_value, serializer, parse)
        _, parsed = self._cache[key]
        if _is_reference(parsed.json_value):
            self.used_dataset_ids.add(parsed.json_value["dataset"])
        return parsed

    def _parse_or_load(
        self, raw_value: Json, serializer: DatasetSerializer[T], parse: Callable[[Json], T]
    ) -> ParsedInput[T]:
        if _is_reference(raw_value):
            bundle = self._load_bundle(raw_value["dataset"], serializer.kind)
            return ParsedInput(serializer.deserialize(bundle), raw_value)
        value = parse(raw_value)
        bundle = serializer.serialize(value)
        entry_count = sum(array.size for array in bundle.arrays.values())
        is_large = entry_count > MAX_INLINE_BYTES or isinstance(raw_value, ChunkedJsonArray)
        if not is_large and len(orjson.dumps(raw_value)) <= MAX_INLINE_BYTES:
            return ParsedInput(value, raw_value)
        self.datasets[bundle.digest] = bundle
        return ParsedInput(value, {"dataset": bundle.digest})

    def _load_bundle(self, dataset_id: str, kind: str) -> ArrayBundle:
        bundle = self.datasets.get(dataset_id) or self.load_dataset(dataset_id)
        if bundle is None:
            raise InputError(f"There is no dataset with id {format_value(dataset_id)}.", "dataset")
        if get_kind(bundle) != kind:
            raise InputError(
                f"Dataset {format_value(dataset_id)} has kind {format_value(get_kind(bundle))}; "
                f"expected {format_value(kind)}.",
                "dataset",
            )
        if dataset_id not in self.datasets:
            self.datasets[dataset_id] = bundle
            self.loaded_dataset_ids.add(dataset_id)
        return bundle


@dataclass(frozen=True, eq=False)
class DatasetField(Generic[T]):
    """Annotates a `ParsedInput` field of a model that is validated with a `ParseContext`."""

    serializer: DatasetSerializer[T]
    parse: Callable[[Json, Limits], T]
    schema: dict[str, Json]
    """The JSON Schema of the inline form."""

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        to_json = core_schema.plain_serializer_function_ser_schema(lambda parsed: parsed.json_value)
        return core_schema.with_info_plain_validator_function(self._validate, serialization=to_json)

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Json]:
        return {"anyOf": [self.schema, REFERENCE_SCHEMA]}

    def _validate(self, raw_value: Json, info: core_schema.ValidationInfo) -> ParsedInput[T]:
        context = info.context
        assert isinstance(context, ParseContext)
        return context.parse_input(
            raw_value, self.serializer, lambda value: self.parse(value, context.limits)
        )
