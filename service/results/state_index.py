"""Resolves the state of a lookup, as a client writes it, to a state index."""

import math
from typing import TypeAlias

import numpy as np
import orjson

from service.core.arrays import Json
from service.core.errors import MAX_SUGGESTION_CANDIDATES, InputError, format_value, suggest_choice
from service.core.labels import Label, convert_integral_float, format_label
from service.core.space import Space

MAX_REPORTED_COMPONENTS = 8


class UnknownStateError(InputError):
    """The state is well-formed, but the job does not have it."""


class LabelIndex:
    """Finds user-defined states by the hash of their text, which takes 16 bytes per state."""

    def __init__(self, space: Space) -> None:
        self._labels, self._component_names = space.state_labels, space.state_axes
        hashes = np.fromiter(map(hash, map(format_label, self._labels)), np.int64)
        self._order = np.argsort(hashes)
        self._sorted_hashes = hashes[self._order]
        self.nbytes = 2 * hashes.nbytes

    def parse_query(self, text: str) -> Json:
        """Parse the query parameter `text`. A vector is `3,rain`, `(3, rain)` or a JSON list."""
        if not self._component_names or self._match_text(text):
            return text
        try:
            components = orjson.loads(text)
        except orjson.JSONDecodeError:
            components = None
        if isinstance(components, list):
            return components
        return [component.strip() for component in text.strip("()[] ").split(",")]

    def find_state(self, state: Json) -> int:
        """Return the index of `state`: a label, or a vector as a list or comma-separated text."""
        names = self._component_names
        is_list = isinstance(state, list) and bool(names)
        label = tuple(map(convert_integral_float, state if is_list else [state]))
        if not set(map(type, label)) <= {int, str} or (is_list and len(label) != len(names or ())):
            expected = f"[{', '.join(names)}]" if names else "a string or an integer"
            raise InputError(f"Expected a state as {expected}; got {_format_components(state)}.")
        matches = self._match_text(format_label(label))
        if is_list:
            matches = [index for index in matches if _is_same_vector(self._labels[index], label)]
        if not matches:
            raise UnknownStateError(f"Unknown state {_format_components(state)}.")
        if len(matches) > 1:
            raise InputError(
                f"State {format_value(state)} is ambiguous, because components contain commas. "
                f"Send it as a JSON list, such as {format_value(self._labels[matches[0]])}."
            )
        return matches[0]

    find_observation = find_state

    def suggest_state(self, state: Json) -> str:
        """Return a sentence with the known states that resemble the unknown `state`."""
        label = tuple(state) if isinstance(state, list) else state
        return suggest_choice(label, self._labels[:MAX_SUGGESTION_CANDIDATES])

    def _match_text(self, text: str) -> list[int]:
        text_hash, hashes, matches = hash(text), self._sorted_hashes, []
        position = int(hashes.searchsorted(text_hash))
        while position < len(hashes) and hashes.item(position) == text_hash:
            index = self._order.item(position)
            if format_label(self._labels[index]) == text:
                matches.append(index)
            position += 1
        return matches


class CoordinateIndex:
    """Finds the states of a built-in environment by coordinates, index or observation."""

    nbytes = 0

    def __init__(self, space: Space) -> None:
        self._space = space

    def parse_query(self, text: str) -> Json:
        """Parse the query parameter `text`, which has comma-separated components."""
        return [*map(_parse_component, text.strip("()[] ").split(","))]

    def find_state(self, state: Json) -> int:
        """Return the index of `state`: coordinates, an index or an observation."""
        space = self._space
        components = state if isinstance(state, list) else [state]
        if space.binning and (float in map(type, components) or len(components) > len(space.axes)):
            return self.find_observation(components)
        components = [*map(convert_integral_float, components)]
        if len(components) == len(space.axes):
            return self._ravel_coordinates(components)
        index = components[0] if len(components) == 1 else None
        if type(index) is int and 0 <= index < space.n_states:
            return index
        axis_names = ", ".join(axis.name for axis in space.axes)
        raise (UnknownStateError if type(index) is int else InputError)(
            f"Expected a state as [{axis_names}] or as an index from 0 to {space.n_states - 1}; "
            f"got {_format_components(components)}."
        )

    def find_observation(self, observation: Json) -> int:
        """Return the index of the state that contains `observation`, as Gymnasium returns it.

        Unlike `find_state`, this never interprets integers as bin indices.
        """
        space = self._space
        if space.binning is None:
            return self.find_state(observation)
        size = len(space.axes) + space.binning.angle_count
        if (
            not isinstance(observation, list)
            or len(observation) != size
            or not set(map(type, observation)) <= {int, float}
        ):
            raise InputError(
                f"Expected an observation of {size} numbers; got {_format_components(observation)}."
            )
        return space.discretize(observation)

    def suggest_state(self, state: Json) -> str:
        """Return nothing, since the error for an unknown `state` has the valid range."""
        return ""

    def _ravel_coordinates(self, coordinates: list[Json]) -> int:
        """Return the state index for one label or integer coordinate per axis."""
        state, is_binned = 0, self._space.binning is not None
        for axis, coordinate in zip(self._space.axes, coordinates, strict=True):
            if axis.labels and not is_binned and coordinate in axis.labels:
                coordinate = axis.labels.index(coordinate)
            elif (
                type(coordinate) is not int
                or not 0 <= coordinate < axis.size
                or axis.first_coordinate
            ):
                first = axis.first_coordinate
                hint = " Integers are bin indices; an observation needs a decimal point."
                raise (UnknownStateError if type(coordinate) in (int, str) else InputError)(
                    f"Expected {axis.name} from {first} to {first + axis.size - 1}; "
                    f"got {format_value(coordinate)}.{hint if is_binned else ''}"
                )
            state = state * axis.size + coordinate
        return state


StateIndex: TypeAlias = LabelIndex | CoordinateIndex


def build_state_index(space: Space) -> StateIndex:
    """Return the index for the states of `space`.

    Its `find_state` and `find_observation` raise `UnknownStateError` for a state that `space`
    lacks, and `InputError` for a malformed one.
    """
    return LabelIndex(space) if space.has_user_labels else CoordinateIndex(space)


def _is_same_vector(label: Label, vector: tuple[Json, ...]) -> bool:
    """Compare by the text of each component, since a query parameter has no types."""
    return isinstance(label, tuple) and [*map(str, label)] == [*map(str, vector)]


def _format_components(value: Json) -> str:
    """Format `value` for an error message, spelling out the first items of a list."""
    if not isinstance(value, list):
        return format_value(value)
    items = [*map(format_value, value[:MAX_REPORTED_COMPONENTS])]
    if len(value) == 1:
        return items[0]
    return f"[{', '.join(items)}{', …' if len(value) > len(items) else ''}]"


def _parse_component(text: str) -> Json:
    """Parse `text` as a finite number or a Boolean if possible, and otherwise as a label."""
    text = text.strip()
    try:
        number = float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)
    if not math.isfinite(number):
        return text
    return convert_integral_float(number) if text.lstrip("+-").isdigit() else number
