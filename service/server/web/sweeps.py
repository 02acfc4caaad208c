"""The sweep page."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson
import werkzeug
from flask import Response, redirect, url_for

from service.core.arrays import Json
from service.jobs.records import RankedSweep, is_active
from service.results.ranking import VARIANT_KEYS
from service.results.training_responses import Variant
from service.server.api.backend import get_backend
from service.server.api.sweeps import serialize_sweep
from service.server.web.jobs import build_job_context, choose_curve_window
from service.server.web.pages import pages, render_page
from service.server.web.tables import Pagination, TableParameters, paginate_rows


class SweepParameters(TableParameters):
    sort: str = ""
    """A key of a variant's intervals, with a leading minus sign for descending order."""
    members: str = ""
    """The word unsucceeded, or the id of a job to select its variant. Empty selects all jobs."""


class RankedVariant(NamedTuple):
    rank: int
    variant: Variant


class Member(NamedTuple):
    variant: Variant
    job: dict[str, Json]


def _sort_variants(variants: list[Variant], sort: str) -> list[RankedVariant]:
    """Sort the ranked `variants` by `sort`. Those without the metric come last in both orders."""
    key, sign = sort.removeprefix("-"), -1 if sort.startswith("-") else 1

    def get_sort_key(item: RankedVariant) -> tuple[bool, float]:
        if key not in (*VARIANT_KEYS.values(), "difference"):
            return False, sign * item.rank
        interval: Json = item.variant.get(key)
        return interval is None, sign * interval["mean"] if interval else 0

    return sorted((RankedVariant(*item) for item in enumerate(variants, 1)), key=get_sort_key)


def _list_members(
    sweep: RankedSweep, parameters: SweepParameters
) -> tuple[list[Member], Pagination]:
    """Return the page of the jobs of `sweep` that `parameters` select."""
    variants = [variant for variant in sweep.variants if parameters.members in variant["jobs"]]
    excluded_ids = sweep.succeeded_job_ids if parameters.members == "unsucceeded" else set()
    selected = [
        (variant, job_id)
        for variant in variants or sweep.variants
        for job_id in variant["jobs"]
        if job_id not in excluded_ids
    ]
    pagination = paginate_rows(len(selected), parameters.page)
    members = [
        Member(variant, build_job_context(get_backend().jobs.get_job(job_id)))
        for variant, job_id in selected[pagination.start : pagination.stop]
    ]
    return members, pagination


def _flatten_spec(spec: dict[str, Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the dotted path and the value of each option, hyperparameter and other key."""
    for key, value in spec.items():
        if not prefix and key in ("environment", "hyperparameters"):
            yield from _flatten_spec(value, f"{key}.")
        elif prefix or key not in ("seed", "name"):
            yield prefix + key, value


def _find_shared_settings(sweep: RankedSweep) -> dict[str, Json]:
    """Return the resolved settings that are equal in all variants of `sweep` that have them."""
    settings: dict[str, Json] = {}
    varied_paths = {path for variant in sweep.variants for path in variant["settings"]}
    for job_id in (variant["jobs"][0] for variant in sweep.variants if variant["jobs"]):
        spec = orjson.loads(get_backend().jobs.get_job(job_id).spec_json)
        for path, value in _flatten_spec(spec):
            if settings.setdefault(path, value) != value:
                varied_paths.add(path)
    return {path: value for path, value in settings.items() if path not in varied_paths}


@pages.get("/sweeps/<sweep>")
def show_sweep(sweep: str) -> Response:
    backend, parameters = get_backend(), SweepParameters.from_request()
    record = backend.sweeps.get_sweep(sweep)
    members, pagination = _list_members(record, parameters)
    is_finished = not is_active(record.progress["status"])
    results = [
        backend.repository.load_result(job_id)
        for variant in record.variants
        for job_id in variant["jobs"][:1]
        if job_id in record.succeeded_job_ids and is_finished
    ]
    episode_count = max((result.selection.episode_count for result in results), default=0)
    return render_page(
        "sweep.html",
        sweep=serialize_sweep(record),
        is_cost=record.is_cost,
        parameters=parameters,
        ranked_key=record.rank_by and VARIANT_KEYS[record.rank_by],
        ranked_variants=_sort_variants(record.variants, parameters.sort),
        members=members,
        pagination=pagination,
        shared_settings=_find_shared_settings(record),
        episode_count=episode_count,
        window=choose_curve_window(episode_count),
        has_snapshots=any(result.metadata.snapshot_count for result in results),
    )


@pages.post("/sweeps/<sweep>/cancel")
def cancel_sweep(sweep: str) -> werkzeug.Response:
    get_backend().sweeps.cancel_sweep(sweep)
    return redirect(url_for(".show_sweep", sweep=sweep), 303)
