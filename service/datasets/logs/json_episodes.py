"""Normalizes the JSON forms of an episode: a list of steps, an object, or parallel arrays."""

from typing import NamedTuple

from service.core.arrays import Json
from service.core.errors import ErrorPath, InputError, format_value, suggest_choice
from service.core.labels import get_state_error
from service.datasets.tables.json_columns import convert_state

STEP_KEYS = ("state", "action", "reward", "cost", "propensity")
EPISODE_KEYS = ("steps", "final_state", "truncated")
COLUMN_BY_ARRAY_KEY = {
    "observations": "state",
    "states": "state",
    "actions": "action",
    "rewards": "reward",
    "costs": "cost",
    "propensities": "propensity",
    "terminations": "terminated",
    "terminals": "terminated",
    "truncations": "truncated",
    "timeouts": "truncated",
}
IGNORED_ARRAY_KEYS = ("id", "episode", "episode_id", "seed", "infos", "total_steps")
"""The metadata that Minari and similar exports put beside the arrays."""


class EpisodeLayout(NamedTuple):
    """Where the steps of an episode are in its JSON value."""

    list_path: ErrorPath = ()
    array_keys: tuple[str, ...] = ()
    """The keys of an episode of parallel arrays."""

    def get_path(self, step_index: int, step_key: str | None) -> ErrorPath:
        """Return the path of the step at `step_index`, or of its `step_key`."""
        if not self.array_keys:
            return *self.list_path, step_index, *filter(None, [step_key])
        keys = [key for key in self.array_keys if COLUMN_BY_ARRAY_KEY[key] == step_key]
        return (keys[0], step_index) if keys else ()


class JsonEpisode(NamedTuple):
    steps: list[Json]
    layout: EpisodeLayout
    final_state: Json = None
    truncated: bool | None = None
    """None if the episode does not say."""


LIST_LAYOUT = EpisodeLayout()
OBJECT_LAYOUT = EpisodeLayout(("steps",))


def is_episode(value: Json) -> bool:
    """Return whether the JSON Lines record `value` is a whole episode rather than a step."""
    if type(value) is list:
        return not (value and type(value[0]) is dict and "episode" in value[0])
    if type(value) is not dict:
        return False
    list_keys = ("steps",) if "reward" in value else ("steps", "rewards", "costs")
    return any(type(value.get(key)) is list for key in list_keys)


def unpack_episode(episode: Json) -> JsonEpisode:
    """Validate the structure of `episode`. Error paths are relative to it."""
    if type(episode) is not dict:
        return JsonEpisode(_validate_list(episode), LIST_LAYOUT)
    if "steps" not in episode and not episode.keys().isdisjoint(COLUMN_BY_ARRAY_KEY):
        return _unpack_arrays(episode)
    for key in episode:
        if key in STEP_KEYS:
            raise InputError("Expected an episode; got a step. Put each episode's steps in a list.")
        if key not in EPISODE_KEYS:
            raise InputError(describe_unknown_key(key, EPISODE_KEYS), key)
    final_state = _validate_final_state(episode.get("final_state"), "final_state")
    truncated = episode.get("truncated")
    if "truncated" in episode and type(truncated) is not bool:
        raise InputError(f"Expected true or false; got {format_value(truncated)}.", "truncated")
    steps = _validate_list(episode.get("steps"), "steps")
    return JsonEpisode(steps, OBJECT_LAYOUT, final_state, truncated)


def describe_unknown_key(key: str, valid_keys: tuple[str, ...]) -> str:
    """Return the error message for a `key` that is not among `valid_keys`."""
    if key in ("next_state", "final_state", "truncated", "terminated", "done"):
        hint = 'Specify the episode end as {"steps": […], "final_state": …, "truncated": …}.'
    else:
        hint = suggest_choice(key, valid_keys)
    return f"Unexpected key {format_value(key)}. {hint}"


def _validate_list(steps: Json, *path: str) -> list[Json]:
    if type(steps) is not list or not steps:
        raise InputError(f"Expected a list of at least one step; got {format_value(steps)}.", *path)
    return steps


def _validate_final_state(value: Json, *path: str | int) -> Json:
    state = convert_state(value)
    if state is not None and (message := get_state_error(state)):
        raise InputError(message, *path)
    return state


def _unpack_arrays(episode: dict[str, Json]) -> JsonEpisode:
    key_by_column = _find_array_keys(episode)
    arrays = {column: _validate_list(episode[key], key) for column, key in key_by_column.items()}
    reward_column = "cost" if "cost" in arrays else "reward"
    step_count = len(arrays[reward_column])
    final_state = None
    if len(arrays["state"]) == step_count + 1:
        final_state = _validate_final_state(arrays["state"][-1], key_by_column["state"], step_count)
        arrays["state"] = arrays["state"][:-1]
    for column, values in arrays.items():
        if len(values) != step_count:
            raise InputError(
                f"Expected {step_count:,} entries, one per {reward_column}"
                f"{', or one more for the final state' if column == 'state' else ''}; "
                f"got {len(values):,}.",
                key_by_column[column],
            )
    truncated = None
    if "truncated" in arrays:
        truncated = _parse_final_flag(arrays.pop("truncated"), key_by_column["truncated"])
    if "terminated" in arrays:
        truncated = not _parse_final_flag(arrays.pop("terminated"), key_by_column["terminated"])
    steps = [
        dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)
    ]
    return JsonEpisode(steps, EpisodeLayout((), (*key_by_column.values(),)), final_state, truncated)


def _find_array_keys(episode: dict[str, Json]) -> dict[str, str]:
    key_by_column: dict[str, str] = {}
    for key in episode:
        if key in IGNORED_ARRAY_KEYS:
            continue
        if key not in COLUMN_BY_ARRAY_KEY:
            hint = suggest_choice(key, COLUMN_BY_ARRAY_KEY)
            raise InputError(f"Unexpected key {format_value(key)}. {hint}", key)
        if (other := key_by_column.setdefault(COLUMN_BY_ARRAY_KEY[key], key)) != key:
            raise InputError(f"This key duplicates {format_value(other)}. Keep only one.", key)
    if "state" not in key_by_column or key_by_column.keys().isdisjoint(("reward", "cost")):
        raise InputError("An episode of parallel arrays requires observations and rewards.")
    return key_by_column


def _parse_final_flag(flags: list[Json], key: str) -> bool:
    for index, flag in enumerate(flags):
        if flag not in (False, True):
            raise InputError(f"Expected true or false; got {format_value(flag)}.", key, index)
        if flag and index < len(flags) - 1:
            raise InputError(
                "The flag is true before the last step. Give each episode its own arrays.",
                key,
                index,
            )
    return bool(flags[-1])
