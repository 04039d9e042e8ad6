"""The tunings that failed: the newest on the overview, and all of them at /failures."""

from typing import Any

from fastapi import APIRouter, Response

from convtune.app.dashboard.paging import PAGE_SIZE, page_and_count
from convtune.app.dashboard.site import Website
from convtune.app.dashboard.tune_form import TuneForm
from convtune.db.failed_jobs import failed_job_ids
from convtune.db.jobs import PassJob

_ON_OVERVIEW = 5


def router(site: Website) -> APIRouter:
    routes = site.router()

    @routes.get("/failures")
    def all_failures(page: int = 1, live: bool = False) -> Response:
        if live:
            return site.render("failures.html", **recent_failures(site))
        job_ids = failed_job_ids(site.service.store.database)
        page, pages = page_and_count(page, len(job_ids))
        failures = _with_forms(site, job_ids[(page - 1) * PAGE_SIZE :][:PAGE_SIZE])
        return site.render("all_failures.html", failures=failures, page=page, pages=pages)

    return routes


def recent_failures(site: Website) -> dict[str, Any]:
    """For failures.html."""
    job_ids = failed_job_ids(site.service.store.database)
    return {"failures": _with_forms(site, job_ids[:_ON_OVERVIEW]), "failure_count": len(job_ids)}


def _with_forms(site: Website, job_ids: list[int]) -> list[tuple[PassJob, str]]:
    """Each with the address of the form that would ask for it again."""
    return [
        (job, TuneForm.repeating(job.problem, [job.pass_], job.effort, job.label).address())
        for _, job in sorted(site.service.store.jobs.get(job_ids).items(), reverse=True)
    ]
