"""The stored form of a file's episode ids. They are no part of the dataset or of its id."""

from service.core.bundle import ArrayBundle
from service.datasets.tables.column import Column, NumericColumn


def serialize_episode_ids(ids: Column) -> ArrayBundle:
    """Return the stored form of `ids`, which has one element per episode and no null."""
    if isinstance(ids, NumericColumn):
        return ArrayBundle({"ids": ids.values}, {})
    return ArrayBundle({"ids": ids.codes}, {"names": ids.values})


def format_episode_id(bundle: ArrayBundle, index: int) -> str:
    """Return the id of the episode `index` from the result of `serialize_episode_ids`."""
    value = bundle.arrays["ids"][index].item()
    if "names" in bundle.metadata:
        return str(bundle.metadata["names"][value])
    return str(value).removesuffix(".0")
