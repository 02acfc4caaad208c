"""Maps the column names of a file to standard names, and determines the kind of the table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Literal, NamedTuple, TypeAlias

from service.core.errors import MAX_CHOICES, InputError, format_value, suggest_choice
from service.core.labels import MAX_STATE_COMPONENTS
from service.core.limits import Limits

TableKind: TypeAlias = Literal["log", "transitions"]

MAX_COLUMNS = 16_384
STATE_ALIASES = ("state", "states", "observation", "observations", "obs")
OPTIONAL_TIMESTAMP_ALIASES = ("datetime", "eventtime", "createdat", "time", "date")
"""These may also name durations or attributes, so they count only if they hold dates."""

# Normalized names in order of precedence: `t` is the step only if no column is named `step`.
COLUMN_ALIASES = {
    "episode": ("episode", "episodeid", "episodes", "episodeindex", "trajectory", "trajectoryid"),
    "state": (*STATE_ALIASES, "s"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "next_state": tuple(f"next{alias}" for alias in STATE_ALIASES),
    "truncated": (
        *("truncated", "istruncated", "wastruncated", "timelimittruncated", "trunc"),
        *("truncations", "truncation", "timeouts", "timeout"),
    ),
    "terminated": (
        *("terminated", "isterminated", "terminal", "isterminal", "terminals"),
        *("terminations", "termination"),
    ),
    "done": ("done", "isdone", "dones"),
    "step": ("step", "timestep", "stepindex", "stepidx", "stepnumber", "stepnum", "stepno", "t"),
    "timestamp": ("timestamp", "timestamps", *OPTIONAL_TIMESTAMP_ALIASES),
    "propensity": ("propensity", "propensities", "propensityscore", "pscore"),
    "probability": ("probability", "probabilities", "prob"),
}
# These are too short to be distinctive, so they count only beside a state column named `s`.
SHORT_ALIASES = {
    "action": ("a",),
    "reward": ("r",),
    "next_state": ("sp", "s'", "s\u2032", "sprime", "snext", "nexts", "s2"),
    "probability": ("p",),
}
KNOWN_ALIASES = {alias for aliases in COLUMN_ALIASES.values() for alias in aliases}
VECTOR_COLUMNS = ("state", "next_state")
NUMBER_COLUMNS = ("reward", "cost", "propensity", "probability")
FLAG_COLUMNS = ("truncated", "terminated", "done")
COMPONENT_NAME = re.compile(
    r"(next[\s_.-]?)?(?:state|observation|obs)s?(?:[\s_.\[-]?(\d{1,9})\]?|[\s_.-]+(\w.*))"
)

# Ignoring a name like one of these as an extra column would silently change the result.
NEAR_MISS_NAMES = {
    "action": ("action", "actionid", "actionname", "actiontaken"),
    "next_state": ("nextstate", "newstate", "finalstate", "statenext", "nextobs"),
    "truncated": ("truncated", "truncation", "timeout", "timedout", "timelimit", "cutoff"),
    "terminated": ("terminated", "termination"),
}
NEAR_MISS_SIMILARITY = 0.88


class KindRules(NamedTuple):
    required_columns: tuple[str, ...]
    unused_columns: tuple[str, ...]
    row_limit_name: str


RULES_BY_KIND: dict[TableKind, KindRules] = {
    "log": KindRules(("state", "reward"), ("probability",), "max_trajectory_steps"),
    "transitions": KindRules(
        ("state", "action", "next_state"),
        ("episode", "truncated", "step", "timestamp", "propensity"),
        "max_outcomes",
    ),
}


@dataclass(frozen=True)
class TableOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)
    """The file's column names by standard name, comma-separated for a vector state."""
    kind: TableKind | None = None
    """None infers the kind from the columns."""
    ignored_names: tuple[str, ...] = ()
    """The file's columns that are not matched to standard names."""


@dataclass(frozen=True)
class Schema:
    kind: TableKind
    column_names: list[str]
    """The names as written in the file."""
    column_indices: dict[str, list[int]]
    """Indices into `column_names` by standard name. Only a vector state has several."""
    options: TableOptions

    def get_names(self, standard_name: str) -> list[str]:
        """Return the file's names of the column `standard_name`."""
        return [self.column_names[index].strip() for index in self.column_indices[standard_name]]

    def get_used_indices(self) -> set[int]:
        return {index for indices in self.column_indices.values() for index in indices}

    def list_ignored_names(self) -> list[str]:
        """Return the non-empty names of the file's columns that have no standard name."""
        used_indices = self.get_used_indices()
        names = (name.strip() for i, name in enumerate(self.column_names) if i not in used_indices)
        return list(filter(None, names))

    def drop_column(self, standard_name: str) -> "Schema":
        """Return a schema that ignores the column `standard_name`."""
        indices = {name: i for name, i in self.column_indices.items() if name != standard_name}
        return replace(self, column_indices=indices)

    def get_row_limit(self, limits: Limits) -> int:
        return int(getattr(limits, RULES_BY_KIND[self.kind].row_limit_name))

    def check_row_count(self, row_count: int, limits: Limits) -> None:
        """Raise `InputError` if `row_count` exceeds the one of `limits` that applies to `kind`."""
        if row_count > self.get_row_limit(limits):
            limit = limits.describe(RULES_BY_KIND[self.kind].row_limit_name)
            raise InputError(f"The file has more rows than {limit}.")


def normalize_name(name: str) -> str:
    """Return the column `name` in lower case, without whitespace and punctuation."""
    return re.sub(r"[\s_.#-]", "", name.lower())


def score_header(column_names: Sequence[str], options: TableOptions) -> int:
    """Return the number of standard columns that `column_names` supply under `options`."""
    if len(column_names) > MAX_COLUMNS:
        return 0
    normalized_names = set(map(normalize_name, column_names))
    aliases = _get_aliases(normalized_names)
    for column, value in options.mapping.items():
        aliases[column] = tuple(filter(None, map(normalize_name, [value, *value.split(",")])))
    found = {column for column, names in aliases.items() if normalized_names.intersection(names)}
    if _find_components(column_names, is_next=False):
        found.add("state")
    return len(found)


def resolve_schema(column_names: Sequence[str], options: TableOptions) -> Schema:
    """Match the file's `column_names` to standard names under `options`.

    Raises:
        InputError: For a duplicate column, a missing required column or a probable misspelling.
    """
    if len(column_names) > MAX_COLUMNS:
        raise InputError(f"Expected at most {MAX_COLUMNS:,} columns; got {len(column_names):,}.")
    indices = {
        column: _find_mapped_columns(column, value, column_names)
        for column, value in options.mapping.items()
    }
    mapped = {index for column_indices in indices.values() for index in column_indices}
    ignored_names = set(map(normalize_name, options.ignored_names))
    unmapped_names = [
        "" if index in mapped or normalize_name(name) in ignored_names else name
        for index, name in enumerate(column_names)
    ]
    detected = _detect_columns(unmapped_names, options)
    if indices.get("cost"):
        detected.pop("reward", None)
    indices = detected | indices
    if "reward" in indices:
        if options.mapping.get("cost"):
            raise InputError("Both reward and cost are mapped. Map only one of them.")
        indices.pop("cost", None)
    if "state" in indices and "next_state" not in options.mapping:
        indices |= _find_next_state(column_names, unmapped_names, indices)

    is_model = "probability" in indices and "episode" not in indices
    kind = options.kind or ("transitions" if is_model else "log")
    unused_columns = RULES_BY_KIND[kind].unused_columns
    used_columns = [name for name in COLUMN_ALIASES if name in indices.keys() - unused_columns]
    schema = Schema(kind, [*column_names], {name: indices[name] for name in used_columns}, options)
    _reject_missing_columns(schema)
    _reject_near_miss_names(schema, unmapped_names)
    _validate_component_counts(schema)
    return schema


def _get_aliases(normalized_names: set[str]) -> dict[str, tuple[str, ...]]:
    if "s" not in normalized_names or normalized_names.intersection(STATE_ALIASES):
        return dict(COLUMN_ALIASES)
    return {name: aliases + SHORT_ALIASES.get(name, ()) for name, aliases in COLUMN_ALIASES.items()}


def _find_mapped_columns(column: str, value: str, column_names: Sequence[str]) -> list[int]:
    stripped_names = [name.strip() for name in column_names]
    indices = []
    for name in [value] if value in stripped_names else value.split(","):
        matches = [i for i, other in enumerate(stripped_names) if other == name.strip()] or [
            i
            for i, other in enumerate(column_names)
            if normalize_name(other) == normalize_name(name)
        ]
        if not matches:
            raise InputError(
                f"Parameter {column} names the column {format_value(name)}, which the file "
                f"lacks. {suggest_choice(name, stripped_names)}"
            )
        if len(matches) > 1 or matches[0] in indices:
            raise InputError(f"Duplicate column {format_value(name)}. Keep only one.")
        indices += matches
    if len(indices) > 1 and column not in VECTOR_COLUMNS:
        raise InputError(f"Parameter {column} takes one column; got {format_value(value)}.")
    return indices


def _detect_columns(column_names: Sequence[str], options: TableOptions) -> dict[str, list[int]]:
    normalized_names = list(map(normalize_name, column_names))
    indices = {}
    for column, aliases in _get_aliases(set(normalized_names)).items():
        alias = next((alias for alias in aliases if alias in normalized_names), None)
        if alias is None or column in options.mapping:
            continue
        if normalized_names.count(alias) > 1 and alias not in OPTIONAL_TIMESTAMP_ALIASES:
            raise InputError(f"Duplicate column {format_value(column)}. Keep only one.")
        indices[column] = [normalized_names.index(alias)]
    for column in VECTOR_COLUMNS:
        components = _find_components(column_names, is_next=column == "next_state")
        if column in indices:
            # `state_2` extends `state`, whereas `state_name` and `obs_2` only describe it.
            stem = normalized_names[indices[column][0]]
            indices[column] += [
                index
                for index in components
                if normalized_names[index].removeprefix(stem).strip("[]").isdecimal()
            ]
        elif len(components) > 1 and (column == "state" or len(indices.get("state", ())) > 1):
            indices[column] = components
    return indices


def _find_components(column_names: Sequence[str], *, is_next: bool) -> list[int]:
    """Return the indices of names such as `state_2` by number, or else of `state_x` by suffix."""
    groups: dict[bool, list[tuple[int, str, int]]] = defaultdict(list)
    for index, name in enumerate(column_names):
        match = COMPONENT_NAME.fullmatch(name.lower().strip("# \t"))
        if match and bool(match[1]) == is_next and match[3] != "next":
            groups[bool(match[2])].append((int(match[2] or 0), match[3] or "", index))
    return [index for *_, index in sorted(groups[True] or groups[False])]


def _find_next_state(
    column_names: Sequence[str], unmapped_names: Sequence[str], indices: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Find `next_x` or `x_next` for each state column `x`."""
    if len(indices.get("next_state", ())) == len(indices["state"]) == 1:
        return {}
    index_by_name = {normalize_name(name): index for index, name in enumerate(unmapped_names)}
    stems = [normalize_name(column_names[index]) for index in indices["state"]]
    matches = [index_by_name.get(f"next{s}", index_by_name.get(f"{s}next")) for s in stems]
    found = [index for index in matches if index is not None]
    if len(found) == len(stems) or (found and "next_state" not in indices):
        return {"next_state": found}
    return {}


def _reject_missing_columns(schema: Schema) -> None:
    present = set(schema.column_indices)
    if "cost" in present:
        present.add("reward")
    for column in RULES_BY_KIND[schema.kind].required_columns:
        if column not in present:
            actual_names = ", ".join(map(format_value, schema.column_names[:MAX_CHOICES]))
            hint = " For a log, add ?kind=log." if schema.kind == "transitions" else ""
            raise InputError(
                f"Missing column {format_value(column)}; got [{actual_names}]. "
                f"Add or rename a column, or map one with ?{column}=NAME.{hint}"
            )


def _reject_near_miss_names(schema: Schema, unmapped_names: list[str]) -> None:
    used_indices = schema.get_used_indices()
    extra_names = {
        normalized_name: name
        for index, name in enumerate(unmapped_names)
        if index not in used_indices
        and (normalized_name := normalize_name(name)) not in KNOWN_ALIASES
    }
    for column, near_misses in NEAR_MISS_NAMES.items():
        if column in schema.column_indices:
            continue
        for normalized_name, name in extra_names.items():
            if get_close_matches(normalized_name[:100], near_misses, cutoff=NEAR_MISS_SIMILARITY):
                raise InputError(
                    f"Did you mean {format_value(column)} by column {format_value(name)}? "
                    f"If so, rename it or map it with ?{column}=NAME. If not, remove it or "
                    "skip it with ?ignore=NAME."
                )


def _validate_component_counts(schema: Schema) -> None:
    state_count = len(schema.column_indices["state"])
    if state_count > MAX_STATE_COMPONENTS:
        raise InputError(
            f"Expected at most {MAX_STATE_COMPONENTS} state columns; got {state_count:,}. "
            "Select them with ?state=NAME,NAME."
        )
    next_count = len(schema.column_indices.get("next_state", ()))
    if next_count not in (0, state_count):
        raise InputError(
            f"The state has the columns {schema.get_names('state')}, but the next state has "
            f"{schema.get_names('next_state')[:MAX_CHOICES]}. Give both the same components, or "
            "select them with ?state= and ?next_state=."
        )
