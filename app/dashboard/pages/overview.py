"""GET /."""

from fastapi import APIRouter, Request, Response

from convtune.app.dashboard.pages.failures import recent_failures
from convtune.app.dashboard.pages.queue import queue_head
from convtune.app.dashboard.site import Website
from convtune.app.dashboard.wording import TIMES
from convtune.app.service.errors import ApiError
from convtune.db.history import RunQuery
from convtune.db.run_pairs import NOISE_FRACTION
from convtune.db.totals import environment_sizes, environment_totals, largest_gains
from convtune.tuner.core.environment import BackendName

_GAINS, _FAULTS = 6, 4
_LEAST_GAIN = 1 + NOISE_FRACTION
_EDGES = (_LEAST_GAIN, 1.1, 1.25, 1.5, 2, 4)
_BANDS = ("no gain", *(f"to {edge}{TIMES}" for edge in _EDGES[1:]), "more")


def router(site: Website) -> APIRouter:
    routes = site.router()
    database = site.service.store.database

    @routes.get("/")
    def overview(request: Request) -> Response:
        live = queue_head(site) | recent_failures(site)
        known = site.history.environments()
        if not known:
            return site.render("welcome.html", **live)
        sizes, here = environment_sizes(database), site.service.environment
        # An environment is one where speed-ups mean the same, so none are ever mixed.
        by_id = {e.id: e for e in known}
        usual = max(
            by_id.values(),
            key=lambda e: (
                e.backend is not BackendName.CPU,
                here is not None and e.id == here.id,
                sizes[e.id].problems,
            ),
        )
        chosen = by_id.get(site.query(request).get("environment", usual.id))
        if chosen is None:
            raise ApiError(404, "environment", "no runs are stored for that environment")
        gains = largest_gains(database, chosen.id, _LEAST_GAIN, _GAINS)
        faulty = RunQuery(environment=chosen.id, faults=True, limit=_FAULTS)
        return site.render(
            "overview.html",
            environment=chosen,
            environments=list(by_id.values()),
            sizes=sizes,
            found=environment_totals(database, chosen.id, _EDGES),
            bands=_BANDS,
            gains=site.history.summaries(gains).values(),
            faults=site.history.page(faulty).items,
            **live,
        )

    return routes
