"""GET /layers: all that was asked for under one label, and its total."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from pydantic import Field, TypeAdapter

from convtune.app.dashboard.paging import PAGE_SIZE, page_and_count
from convtune.app.dashboard.site import Website
from convtune.app.service.errors import ApiError
from convtune.db.history import Text
from convtune.db.labels import LabelledPass, labelled_passes
from convtune.tuner.core.record import Record, parse


class LayersQuery(Record):
    label: Text
    environment: str | None = None
    page: int = Field(default=1, ge=1, lt=2**31)


@dataclass(frozen=True)
class WeightedSpeedup:
    """Over the passes that have both times."""

    passes: int
    their_us: float
    speedup: float


_QUERY = TypeAdapter(LayersQuery)


def router(site: Website) -> APIRouter:
    routes = site.router()

    @routes.get("/layers")
    def layers(request: Request) -> Response:
        query = parse(_QUERY, site.query(request), "query")
        everywhere = labelled_passes(site.service.store.database, query.label)
        tuned_in = [each.environment_id for each in everywhere if each.run_id]
        known = [e for e in site.history.environments() if e.id in tuned_in]
        choices = [e for e in known if query.environment in (None, e.id)]
        if not choices:
            place = " in that environment" if known else ""
            raise ApiError(404, "label", f"nothing has been tuned as {query.label!r}{place}")
        environment = max(choices, key=lambda e: tuned_in.count(e.id))
        passes = [each for each in everywhere if each.environment_id == environment.id]
        tuned = {each.run_id: each for each in passes if each.run_id}
        costliest = sorted(tuned, key=lambda run_id: (-_step_us(tuned[run_id]), run_id))
        page, pages = page_and_count(query.page, len(tuned))
        runs = site.history.summaries(costliest[(page - 1) * PAGE_SIZE :][:PAGE_SIZE])
        return site.render(
            "layers.html",
            label=query.label,
            environment=environment,
            environments=known,
            passes=len(passes),
            timed=sum(each.winner_us is not None for each in passes),
            total_us=sum(map(_step_us, passes)),
            over_cudnn=_weighted(passes, "speedup_vs_best_cudnn"),
            over_heuristic=_weighted(passes, "speedup_vs_heuristic"),
            rows=[(run, tuned[i].calls, _step_us(tuned[i])) for i, run in runs.items()],
            page=page,
            pages=pages,
        )

    return routes


def _step_us(each: LabelledPass) -> float:
    return each.calls * (each.winner_us or 0)


def _weighted(passes: list[LabelledPass], speedup: str) -> WeightedSpeedup | None:
    both = [(_step_us(each), ratio) for each in passes if (ratio := getattr(each, speedup))]
    if not both:
        return None
    their_us = sum(our_us * ratio for our_us, ratio in both)
    return WeightedSpeedup(len(both), their_us, their_us / sum(our_us for our_us, _ in both))
