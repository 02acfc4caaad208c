"""A sweep's progress, and its variants ranked by their jobs' results."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final, Literal, NamedTuple

import numpy as np

from service.core.arrays import Json
from service.results.intervals import estimate_mean
from service.results.responses import Status, SweepProgress
from service.results.training_responses import Variant
from service.spec.rank_metric import RankMetric

VARIANT_KEYS: Final[dict[RankMetric, Literal["gap", "mean_reward_last_100", "rms_error"]]] = {
    "gap": "gap",
    "reward": "mean_reward_last_100",
    "rms_error": "rms_error",
}


class Member(NamedTuple):
    """A job of a sweep."""

    id: str
    variant: int
    seed_index: int
    status: Status
    result: dict[str, Json] | None


def summarize_progress(status_counts: Mapping[str, int]) -> SweepProgress:
    """Return a sweep's status and progress from `status_counts`, its job count per status."""
    counts = Counter(status_counts)
    job_count, active_count = counts.total(), counts["queued"] + counts["running"]
    status: Status
    if active_count:
        status = "queued" if counts["queued"] == job_count else "running"
    elif counts["cancelled"]:
        status = "cancelled"
    else:
        status = "failed" if counts["failed"] else "succeeded"
    return {
        "status": status,
        "progress": {
            "jobs": job_count,
            "queued": counts["queued"],
            "running": counts["running"],
            "succeeded": counts["succeeded"],
            "failed": counts["failed"],
            "cancelled": counts["cancelled"],
            "fraction": 1 - active_count / max(job_count, 1),
        },
    }


def rank_variants(
    settings: list[dict[str, Json]],
    members: Sequence[Member],
    rank_by: RankMetric | None,
    is_cost: bool,
) -> list[Variant]:
    """Aggregate a sweep's jobs by variant, and sort the variants best first.

    Args:
        settings: The settings of each variant.
        members: The sweep's jobs.
        rank_by: The metric to sort by. With None, the variants keep their order.
        is_cost: Whether the jobs report costs, so that the lowest total is best.
    """
    groups: list[list[Member]] = [[] for _ in settings]
    for member in members:
        groups[member.variant].append(member)
    variants = list(map(_summarize_variant, settings, groups))
    if rank_by is None:
        return variants

    def get_sort_key(index: int) -> tuple[float, ...]:
        variant = variants[index]
        reward, metric = variant["mean_reward_last_100"], variant[VARIANT_KEYS[rank_by]]
        loss = (1 if is_cost else -1) * reward["mean"] if reward else np.inf
        if rank_by == "reward":
            return (loss,)
        # An unbounded seed is worse than any finite gap.
        unbounded_share = variant["unbounded"] / max(variant["succeeded"], 1) if metric else 1
        return unbounded_share * (rank_by == "gap"), metric["mean"] if metric else np.inf, loss

    order = sorted(range(len(variants)), key=get_sort_key)
    best_samples = _collect_samples(groups[order[0]], rank_by)
    for variant, group in zip(variants, groups, strict=True):
        samples = _collect_samples(group, rank_by)
        variant["difference"] = estimate_mean(
            [value - best_samples[seed] for seed, value in samples.items() if seed in best_samples]
        )
    return [variants[index] for index in order]


def format_variant_label(settings: dict[str, Json]) -> str:
    """Return a short label for a variant's `settings`, such as "sarsa, alpha.decay=0.9"."""
    parts = []
    for path, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        name = path.removeprefix("hyperparameters.").removeprefix("environment.")
        parts.append(text if path == "algorithm" else f"{name}={text}")
    return ", ".join(parts) or "base"


def _summarize_variant(settings: dict[str, Json], members: list[Member]) -> Variant:
    reward, gap, rms_error = (
        estimate_mean(list(_collect_samples(members, metric).values()))
        for metric in ("reward", "gap", "rms_error")
    )
    scores = [member.result.get("exact", {}) for member in members if member.result]
    return {
        "settings": settings,
        "jobs": [member.id for member in members],
        "succeeded": len(scores),
        "mean_reward_last_100": reward,
        "gap": gap,
        "unbounded": sum(
            score.get("gap") is None and "unbounded" in score.get("note", "") for score in scores
        ),
        "rms_error": rms_error,
        "difference": None,
    }


def _collect_samples(members: list[Member], metric: str) -> dict[int, float]:
    """Return `metric` by seed index, for the `members` that have it."""
    samples = {
        member.seed_index: (
            member.result["mean_reward_last_100"]
            if metric == "reward"
            else member.result.get("exact", {}).get(metric)
        )
        for member in members
        if member.result
    }
    return {seed_index: value for seed_index, value in samples.items() if value is not None}
