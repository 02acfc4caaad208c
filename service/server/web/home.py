"""The home page: the spec editor and the lists of jobs and sweeps."""

from itertools import groupby
from typing import NamedTuple

from flask import Response, request

from service.core.arrays import Json
from service.jobs.records import JobRecord, Page
from service.server.api.backend import get_backend
from service.server.api.routing import PageQuery
from service.server.api.sweeps import serialize_sweep_summary
from service.server.web.examples import DEFAULT_EXAMPLE, load_examples
from service.server.web.filters import format_json
from service.server.web.jobs import build_job_context
from service.server.web.pages import pages, render_page

JOB_GROUPS_PER_PAGE = 15
JOBS_PER_QUERY = 200
SWEEPS_PER_PAGE = 5


class JobGroup(NamedTuple):
    """One row of the job list: a single job, or the newest of consecutive jobs of one sweep."""

    job: dict[str, Json]
    job_count: int


def _parse_cursor(parameter: str) -> int | None:
    return PageQuery.parse({"cursor": request.args.get(parameter)}).cursor


def _group_jobs(page: Page[JobRecord]) -> Page[JobGroup]:
    groups = [list(group) for _, group in groupby(page.records, lambda job: job.sweep_id or job.id)]
    visible_groups = groups[:JOB_GROUPS_PER_PAGE]
    is_truncated = len(groups) > JOB_GROUPS_PER_PAGE
    return Page(
        [JobGroup(build_job_context(group[0]), len(group)) for group in visible_groups],
        visible_groups[-1][-1].cursor if is_truncated else page.next_cursor,
    )


@pages.get("/")
def show_home() -> Response:
    backend = get_backend()
    job_cursor, sweep_cursor = _parse_cursor("jobs"), _parse_cursor("sweeps")
    job_page = _group_jobs(backend.jobs.list_jobs(job_cursor, JOBS_PER_QUERY))
    sweep_page = backend.sweeps.list_sweeps(sweep_cursor, SWEEPS_PER_PAGE)
    copied_spec = None
    if copied_job := request.args.get("copy"):
        job = build_job_context(backend.jobs.get_job(copied_job))
        copied_spec = format_json(job["request"] or job["spec"])
    return render_page(
        "home.html",
        examples=load_examples().values(),
        default_example=load_examples()[DEFAULT_EXAMPLE],
        copied_spec=copied_spec,
        job_groups=job_page.records,
        next_job_cursor=job_page.next_cursor,
        sweeps=[serialize_sweep_summary(record) for record in sweep_page.records],
        next_sweep_cursor=sweep_page.next_cursor,
    )
