"""Encodes transitions whose labels are all integers, with no Python-level work per label."""

from collections.abc import Sequence

import numpy as np

from service.core.arrays import Array, IntArray
from service.core.labels import Label
from service.datasets.tables import Table
from service.datasets.tables.column import NumericColumn, factorize_numbers
from service.datasets.tables.table import EncodedTransitions


def encode_integer_transitions(table: Table) -> EncodedTransitions | None:
    """Return `table.encode_transitions()` if every label column has only integers, or else None."""
    components: dict[str, list[Array]] = {}
    for name in ("state", "action", "next_state"):
        for column in table.columns[name]:
            if not isinstance(column, NumericColumn) or column.null_mask is not None:
                return None
            if column.values.dtype.kind != "i":
                return None
            components.setdefault(name, []).append(column.values)
    if len(components["state"]) != len(components["next_state"]):
        return None
    state_labels, states = _factorize_components(
        list(zip(components["state"], components["next_state"], strict=True))
    )
    action_labels, actions = factorize_numbers(components["action"][0])
    return EncodedTransitions(
        state_labels, action_labels.tolist(), states[: len(table)], actions, states[len(table) :]
    )


def _factorize_components(components: Sequence[Sequence[Array]]) -> tuple[list[Label], IntArray]:
    """Return the sorted distinct labels, and each row's index among them.

    Each of `components` is a sequence of arrays, whose rows are concatenated.
    """
    values, codes = factorize_numbers(np.concatenate(components[0]))
    if len(components) == 1:
        return values.tolist(), codes
    label_columns = [values]
    for parts in components[1:]:
        values, component_codes = factorize_numbers(np.concatenate(parts))
        keys, codes = factorize_numbers(codes * np.int64(len(values)) + component_codes)
        prefixes, suffixes = np.divmod(keys, len(values))
        label_columns = [*(column[prefixes] for column in label_columns), values[suffixes]]
    return list(zip(*(column.tolist() for column in label_columns), strict=True)), codes
