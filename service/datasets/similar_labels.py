"""Detects distinct labels that are probably spellings of one name."""

from collections.abc import Sequence

from service.core.errors import format_list, format_value
from service.core.labels import Label, normalize_label

MAX_COMPARED_LABELS = 100_000


def split_components(labels: Sequence[Label]) -> list[Sequence[Label]]:
    """Return each component of the vector `labels`, or else the scalar `labels` as the only one."""
    return [*zip(*labels, strict=True)] if labels and isinstance(labels[0], tuple) else [labels]


def describe_similar_labels(*label_lists: Sequence[Label]) -> str | None:
    """Return a message that lists the similar names within each of `label_lists`, or None."""
    similar_pairs = []
    for labels in label_lists:
        if len(labels) > MAX_COMPARED_LABELS:
            continue
        for component in split_components(labels):
            first_names: dict[str, str] = {}
            for name in dict.fromkeys(component):
                if isinstance(name, str):
                    first_name = first_names.setdefault(normalize_label(name), name)
                    if first_name != name:
                        similar_pairs.append(f"{format_value(first_name)} and {format_value(name)}")
    if not similar_pairs:
        return None
    return (
        f"These labels are similar but treated as distinct: {format_list(similar_pairs)}. "
        "If they mean the same, spell them identically."
    )
