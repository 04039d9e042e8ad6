"""The one call by which the application gains the dashboard."""

from collections.abc import Awaitable
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from convtune.app.dashboard import api
from convtune.app.dashboard.pages import (
    compare,
    failures,
    history,
    layers,
    overview,
    queue,
    run,
    tune,
)
from convtune.app.dashboard.site import STATIC, Website
from convtune.app.service.errors import ApiError
from convtune.app.service.service import Service


def add_dashboard(app: FastAPI, service: Service) -> None:
    site = Website(service)
    app.include_router(api.router(service.store))
    for page in (overview, queue, failures, history, layers, run, compare, tune):
        app.include_router(page.router(site), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.exception_handler(404)
    @app.exception_handler(405)
    async def no_page(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        if path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
            as_json = app.exception_handlers[HTTPException](request, error)
            return await cast(Awaitable[Response], as_json)
        fault = ApiError(404, "address", f"there is no page {path}").fault
        return site.render("error.html", 404, fault=fault)
