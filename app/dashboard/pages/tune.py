"""GET and POST /tune, and GET /jobs/{id}, which follows the tuning to its run."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from convtune.app.dashboard.pages.run import find_run
from convtune.app.dashboard.site import Website, given
from convtune.app.dashboard.tune_form import TuneForm
from convtune.app.service.errors import ApiError, fault_of
from convtune.app.service.job_status import no_such_job
from convtune.client.http.answers import Answer
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.errors import ConvtuneError
from convtune.tuner.operations.registry import DEFAULT_OP, OPERATIONS


def router(site: Website) -> APIRouter:
    routes = site.router()

    def show(form: TuneForm, status: int = 200) -> Response:
        return site.render("tune.html", status, form=form, operations=OPERATIONS, efforts=Effort)

    @routes.get("/tune")
    def open_form(request: Request) -> Response:
        query = given(request)
        if run_id := query.get("run"):
            run = find_run(site, run_id)
            form = TuneForm.repeating(run.problem, [run.pass_], run.effort, run.label)
            form.values["force"] = "on"
        elif job_id := query.get("job"):
            form = _form_of_job(site, job_id)
        elif "effort" in query:
            # Every filled form has one, whether a tab sends it or `address` wrote it.
            form = TuneForm.posted(request.scope["query_string"])
            form = form.switched_to(query["tab"]) if "tab" in query else form
        else:
            form = TuneForm.blank(query.get("op", DEFAULT_OP))
        return show(form)

    @routes.post("/tune")
    async def submit(request: Request) -> Response:
        form = TuneForm.posted(await request.body())
        parsed = form.parse()
        if parsed is None:
            return show(form, 422)
        try:
            outcome = await site.service.tune(parsed)
        except ConvtuneError as error:
            fault = fault_of(error)
            form.blame(fault.field, fault.cause)
            return show(form, fault.status)
        if isinstance(outcome, str):
            return _to_first_run(Answer.model_validate_json(outcome))
        return RedirectResponse(f"/jobs/{outcome.id}", 303)

    @routes.get("/jobs/{job_id}")
    async def follow(request: Request, job_id: str) -> Response:
        job = await site.service.job(_plausible(job_id))
        if job.answer:
            return _to_first_run(job.answer)
        return site.render("progress.html" if "live" in given(request) else "job.html", job=job)

    return routes


def _form_of_job(site: Website, job_id: str) -> TuneForm:
    ticket = site.service.store.tickets.get(_plausible(job_id))
    if ticket is None:
        raise no_such_job(job_id)
    form = TuneForm.repeating(ticket.problem, ticket.passes, ticket.effort, ticket.label)
    if ticket.forced:
        form.values["force"] = "on"
    return form


def _plausible(job_id: str) -> str:
    if not (job_id.isascii() and job_id.isalnum()):
        raise ApiError(404, "id", "there is no such job")
    return job_id


def _to_first_run(answer: Answer) -> Response:
    results = list(answer.results.values())
    note = "?stored" if all(result.cached for result in results) else ""
    return RedirectResponse(f"/runs/{results[0].run_id}{note}", 303)
