"""GET /compare."""

from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter

from convtune.app.dashboard.paging import PAGE_SIZE
from convtune.app.dashboard.site import Website, given
from convtune.app.service.comparison import CompareQuery, Comparison, compare
from convtune.db.history import RunSummary
from convtune.db.run_pairs import NOISE_FRACTION, unpaired_runs
from convtune.tuner.core.environment import Environment
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.record import parse

_QUERY = TypeAdapter(CompareQuery)
_UNPAIRED = ("only_in_a", "only_in_b")


def router(site: Website) -> APIRouter:
    routes = site.router()

    @routes.get("/compare")
    def compare_page(request: Request) -> Response:
        known = site.history.environments()
        typed = _latest_upgrade(known) | given(request)
        query, result, errors = None, None, {}
        show, unpaired = typed.get("show", "all"), []
        if typed:
            try:
                group = "all" if show in _UNPAIRED else show
                query = parse(_QUERY, {**typed, "show": group, "limit": PAGE_SIZE}, "query")
                result = compare(site.service.store, query)
                typed |= {"a": result.a.id, "b": result.b.id}
                if not result.shared and show not in _UNPAIRED:
                    show = "only_in_a"
                if show in _UNPAIRED:
                    unpaired = _unpaired(site, result, show, query.offset)
            except InvalidInputError as error:
                errors = {error.field: error.cause}
        return site.render(
            "compare.html",
            422 if errors else 200,
            environments=known,
            typed=typed,
            errors=errors,
            query=query,
            result=result,
            show=show,
            unpaired=unpaired,
            noise_fraction=NOISE_FRACTION,
        )

    return routes


def _unpaired(site: Website, result: Comparison, show: str, offset: int) -> list[RunSummary]:
    own, other = (result.a, result.b) if show == "only_in_a" else (result.b, result.a)
    ids = unpaired_runs(site.service.store.database, own.id, other.id, offset, PAGE_SIZE)
    return list(site.history.summaries(ids).values())


def _latest_upgrade(known: list[Environment]) -> dict[str, str]:
    """The pair to show first: a device's two newest cuDNN versions, or else any two."""
    by_age = sorted(known, key=lambda environment: environment.cudnn_version or (0, 0, 0))
    pairs = [(a, b) for position, b in enumerate(by_age) for a in by_age[:position]]
    upgrades = [(a, b) for a, b in pairs if a.device == b.device]
    return {"a": pair[-1][0].id, "b": pair[-1][1].id} if (pair := upgrades or pairs) else {}
