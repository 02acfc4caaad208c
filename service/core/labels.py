"""User-defined labels of states and actions, and their indices on an axis."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from service.core.arrays import NO_INDEX, IntArray, Json
from service.core.errors import InputError, format_value

Label: TypeAlias = int | str | tuple[int | str, ...]
"""Only a state can be a tuple. JSON has it as a list."""

MAX_LABEL_LENGTH = 200
MAX_STATE_COMPONENTS = 16
TRAILING_PUNCTUATION = '" .,;:!?'
"""Excludes signs and apostrophes, which distinguish labels such as A+ and A-, or s and s'."""
BYTES_PER_LABEL = 100
"""The estimated memory use of a label, for cache accounting."""
MAX_SAFE_INTEGER = 2**53
"""The bound up to which a JSON parser that uses float64 reads every integer exactly."""


def get_label_error(value: object) -> str | None:
    """Return an error message if `value` is not a valid state or action label, or else None."""
    if type(value) is int:
        if abs(value) <= MAX_SAFE_INTEGER:
            return None
        return "Integer label exceeds 2^53 in magnitude. Put it in quotes."
    if type(value) is not str:
        return f"Expected a string or an integer; got {format_value(value)}."
    if not 0 < len(value) <= MAX_LABEL_LENGTH:
        return f"Expected a label of 1 to {MAX_LABEL_LENGTH} characters; got {len(value):,}."
    return None


def get_state_error(value: object) -> str | None:
    """Return an error message if `value` is neither a label nor a vector of labels, or None."""
    if not isinstance(value, list | tuple):
        return get_label_error(value)
    if not 0 < len(value) <= MAX_STATE_COMPONENTS:
        return (
            f"Expected a vector state of 1 to {MAX_STATE_COMPONENTS} components; "
            f"got {len(value):,}."
        )
    for index, component in enumerate(value):
        if message := get_label_error(component):
            return f"Component {index} of the vector state is invalid. {message}"
    return None


def convert_integral_float(value: Json) -> Json:
    """Return a float `value` that is an exact integer as an int, and any other one unchanged."""
    is_exact = type(value) is float and value.is_integer() and abs(value) < MAX_SAFE_INTEGER
    return int(value) if is_exact else value


def format_label(label: Label) -> str:
    """Return `label` as a query parameter or a JSON object key has it, such as `3,rain`."""
    return ",".join(map(str, label)) if isinstance(label, tuple) else str(label)


def get_match_key(label: Label) -> str | tuple[str, ...]:
    """Return the key by which `label` is matched across jobs and logs.

    7 matches "7", since a CSV column holds integers only if all of its cells do.
    """
    return tuple(map(str, label)) if isinstance(label, tuple) else str(label)


def find_label_indices(labels: Sequence[Label], axis_labels: Sequence[Label]) -> IntArray:
    """Return the index of each of `labels` in `axis_labels` by `get_match_key`, or NO_INDEX."""
    indices = {get_match_key(label): index for index, label in enumerate(axis_labels)}
    return np.fromiter((indices.get(get_match_key(label), NO_INDEX) for label in labels), np.intp)


def normalize_label(label: Label) -> str:
    """Normalize the Unicode form, case, and outer whitespace and punctuation, to detect typos."""
    if isinstance(label, tuple):
        return "\0".join(map(normalize_label, label))
    text = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    return text.lstrip('"').rstrip(TRAILING_PUNCTUATION) or text


def order_labels(values: Iterable[Label]) -> list[Label]:
    """Return the unique `values`: sorted if all are integers, or else in order of appearance.

    Vector states are sorted lexicographically, with that order on each component.

    Raises:
        InputError: If a label occurs both as an integer and as a string, or if the labels differ
            in their number of components.
    """
    labels = list(dict.fromkeys(values))
    if tuple in set(map(type, labels)):
        _, coordinates = encode_components(labels)
        return [labels[index] for index in np.lexsort(coordinates[::-1]).tolist()]
    integers = [label for label in labels if isinstance(label, int)]
    if len(integers) == len(labels):
        return [*sorted(integers)]
    if integers and (collisions := {str(label) for label in integers}.intersection(labels)):
        label = min(collisions)
        raise InputError(f'Both {label} and "{label}" are used as labels. Use one type throughout.')
    return labels


def encode_components(states: Sequence[Label]) -> tuple[list[list[Label]], list[IntArray]]:
    """Factorize each component of the vector `states`.

    Returns:
        For each component, its labels as `order_labels` orders them, and the index of each state's
        label among them, with shape (len(states),).

    Raises:
        InputError: If `states` differ in their number of components.
    """
    lengths = [len(state) if type(state) is tuple else 0 for state in states]
    if len(set(lengths)) > 1:
        other = next(s for s, length in zip(states, lengths, strict=True) if length != lengths[0])
        raise InputError(
            f"States {format_value(states[0])} and {format_value(other)} have different numbers "
            "of components. Use vectors of one length for all states, including terminal ones."
        )
    columns: list[Sequence[Label]] = list(zip(*states, strict=True))
    labels = [order_labels(column) for column in columns]
    return labels, list(map(encode_labels, columns, labels))


def build_default_axis_names(component_count: int) -> list[str]:
    """Return the `state_axes` of vector states whose `component_count` components are unnamed."""
    return [f"state_{index}" for index in range(component_count)]


def parse_json_labels(values: Iterable[Json]) -> list[Label]:
    """Return the labels `values` of parsed JSON, with each list as a tuple."""
    return [tuple(value) if type(value) is list else value for value in values]


def encode_labels(values: Sequence[Label], labels: Sequence[Label]) -> IntArray:
    """Return the index in `labels` of each of `values`, as int32."""
    indices = {label: index for index, label in enumerate(labels)}
    return np.fromiter(map(indices.__getitem__, values), np.int32, len(values))
