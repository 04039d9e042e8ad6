"""GET /runs/{id}."""

import json
import shlex

from fastapi import APIRouter, Request, Response

from convtune.app.dashboard.candidates import sort_out
from convtune.app.dashboard.charts import time_against_workspace, time_over_runs
from convtune.app.dashboard.site import Site
from convtune.app.errors import ApiError
from convtune.app.policy import Pinned
from convtune.db.history import MAX_ID, RunFilter, RunSummary
from convtune.db.run_search import matching, ordered
from convtune.tuner.results import Run
from convtune.tuner.rules import Rules
from convtune.tuner.selection import Limits, select

_RUNS_OF_KEY = 12


def router(site: Site) -> APIRouter:
    routes = site.router()

    @routes.get("/runs/{run_id}")
    def run_page(request: Request, run_id: str) -> Response:
        summary = find_run(site, run_id)
        run = site.service.store.runs.whole(summary.id)
        if run is None:
            raise ApiError(404, "id", f"run {summary.id} has been pruned")
        of_key, runs_of_key, current_ids = _relatives(site, summary)
        relatives = site.history.summaries([*of_key, *current_ids])
        over_time = [relatives[other] for other in of_key if other in relatives]
        candidates = sort_out(run, summary.winner_name)
        # As stored, under no ban or setting of today's.
        plain = select(run, Limits(), Rules())
        rules = site.service.rules()
        pin, pin_ruled_out = _pin(site, summary, rules)
        return site.render(
            "run.html",
            summary=summary,
            run=run,
            candidates=candidates,
            plain=plain,
            deterministic=select(run, Limits(deterministic=True), Rules()).best,
            today=select(run, Limits(), rules).best,
            winner_ruled_out=_ruled_out(run, summary.winner_name, rules),
            pin=pin,
            pin_ruled_out=pin_ruled_out,
            scatter=time_against_workspace(run, candidates.winner),
            passes={relatives[i].pass_: i for i in current_ids if i in relatives},
            over_time=over_time,
            runs_of_key=runs_of_key,
            trend=time_over_runs(over_time[::-1], summary.id),
            curl=_curl(request, summary),
            from_store="stored" in request.query_params,
        )

    return routes


def find_run(site: Site, run_id: str) -> RunSummary:
    plausible = run_id.isascii() and run_id.isdigit() and len(run_id) < len(str(MAX_ID))
    if plausible and (summary := site.history.summary(int(run_id))):
        return summary
    raise ApiError(404, "id", f"there is no run {run_id[:40]}")


def _relatives(site: Site, run: RunSummary) -> tuple[list[int], int, list[int]]:
    """The key's newest runs, how many it has in all, and the current run of each pass."""
    with site.index.read() as columns:
        problem = RunFilter(environment=run.environment.id, problem_key=run.problem_key)
        rows = matching(columns, problem)
        own = rows[columns.holding("pass", run.pass_)[rows]]
        newest = ordered(columns, own, "started_at", descending=True, limit=_RUNS_OF_KEY)
        return columns.ids(newest), len(own), columns.ids(rows[columns["current"][rows]])


def _pin(site: Site, run: RunSummary, rules: Rules) -> tuple[Pinned | None, bool]:
    """The key's pin, which may name another of its runs, and whether a rule overrides it."""
    for pin in site.service.policy.pins(run.environment.id, [(run.pass_, run.problem_key)]):
        if heads := site.service.store.runs.heads([pin.run_id]):
            return pin, _ruled_out(heads[0].finalists(), pin.algorithm, rules)
    return None, False


def _ruled_out(run: Run, name: str | None, rules: Rules) -> bool:
    task, cudnn = run.problem.task(run.pass_), run.environment.cudnn_version
    named = (p.algorithm for p in run.profiles if p.algorithm.name == name)
    return any(rules.objection(task, algorithm, cudnn) for algorithm in named)


def _curl(request: Request, run: RunSummary) -> str:
    body = run.problem.model_dump(mode="json", exclude_defaults=True, exclude={"output"})
    body |= {"passes": [run.pass_], "effort": run.effort}
    body |= {"label": run.label} if run.label else {}
    body["environment"] = run.environment.model_dump(include={"device", "cudnn"}, exclude_none=True)
    words = ["curl", shlex.quote(f"{request.base_url}v1/tune")]
    if "authorization" in request.headers:
        words += ["-H", '"Authorization: Bearer $CONVTUNE_TOKEN"']
    words += ["-H", "'Content-Type: application/json'", "-d", shlex.quote(json.dumps(body))]
    return " ".join(words)
