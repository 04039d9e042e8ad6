"""GET /history and /history.csv."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, TypeAdapter

from convtune.app.dashboard.paging import PAGE_SIZE, page_and_count
from convtune.app.dashboard.site import HEADERS, Website, given
from convtune.app.dashboard.spreadsheet import csv_chunks
from convtune.db.history import History, RunFilter, RunQuery
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.record import parse

_CSV_BATCH = 500
_MOST_LABELS = 200
_CHOICES = ("op", "pass", "dtype", "layout", "winner_kind")


class HistoryQuery(RunFilter):
    sort: Literal["started_at", "winner_us", "speedup_vs_best_cudnn", "speedup_vs_heuristic"] = (
        "started_at"
    )
    order: Literal["asc", "desc"] = "desc"
    page: int = Field(default=1, ge=1, lt=2**31)

    def for_page(self, page: int) -> RunQuery:
        fields = self.model_dump(exclude={"page"})
        return RunQuery(**fields, offset=(page - 1) * PAGE_SIZE, limit=PAGE_SIZE)


_QUERY = TypeAdapter(HistoryQuery)


def router(site: Website) -> APIRouter:
    routes = site.router()

    @routes.get("/history")
    def history(request: Request) -> Response:
        typed, errors = given(request), {}
        try:
            typed = site.query(request)
            query = parse(_QUERY, typed, "query")
        except InvalidInputError as error:
            query, errors = HistoryQuery(), {error.field: error.cause}
        matches = 0 if errors else site.history.count(query)
        page, pages = page_and_count(query.page, matches)
        view = HistoryQuery.model_fields.keys() - RunFilter.model_fields.keys()
        filters = {name: value for name, value in typed.items() if name not in view}
        return site.render(
            "history.html",
            422 if errors else 200,
            typed=typed,
            filters=filters,
            errors=errors,
            query=query,
            choices=_choices(site.history),
            environments=site.history.environments(),
            runs=site.history.page(query.for_page(page)).items if matches else [],
            matches=matches,
            stored=site.history.count(RunFilter()) if filters or errors else matches,
            page=page,
            pages=pages,
        )

    @routes.get("/history.csv")
    def download(request: Request) -> Response:
        ids = site.history.ids(parse(_QUERY, site.query(request), "query").for_page(1))
        batches = (
            site.history.summaries(ids[start : start + _CSV_BATCH]).values()
            for start in range(0, len(ids), _CSV_BATCH)
        )
        attachment = {"Content-Disposition": 'attachment; filename="convtune-runs.csv"'}
        return StreamingResponse(csv_chunks(batches), 200, HEADERS | attachment, "text/csv")

    return routes


def _choices(history: History) -> dict[str, list[str]]:
    """What is stored, so that a new operation or kind of winner needs no change here."""
    choices = {name: history.distinct(name) for name in _CHOICES}
    return choices | {"label": sorted(history.newest_labels(_MOST_LABELS))}
