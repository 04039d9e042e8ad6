"""What every page shares: the data, the templates, the security headers and the error page."""

import functools
import zlib
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from convtune.app.dashboard import wording
from convtune.app.http.failures import parameter_fault
from convtune.app.service.comparison import find_environment
from convtune.app.service.errors import ApiError, fault_of
from convtune.app.service.service import Service
from convtune.tuner.core.errors import ConvtuneError

STATIC = Path(__file__).parent / "static"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Not no-referrer, under which a browser hides the origin of the form's own POST.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Website:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.history = service.store.history

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        page = _templates().get_template(template)
        return HTMLResponse(page.render(values, here=self.service.environment), status, HEADERS)

    def query(self, request: Request) -> dict[str, str]:
        """As `given`, with an environment that is named in words, such as H100, as its id."""
        typed = given(request)
        if name := typed.get("environment"):
            known = self.history.environments()
            typed["environment"] = find_environment(known, name[:200], "environment").id
        return typed

    def router(self) -> APIRouter:
        """Its routes answer a failure with a page, where the API's answer with JSON."""
        render = self.render

        class PageRoute(APIRoute):
            def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
                handle = super().get_route_handler()

                async def handle_or_explain(request: Request) -> Response:
                    try:
                        return await handle(request)
                    except RequestValidationError as error:
                        fault = parameter_fault(error)
                        return render("error.html", fault.status, fault=fault)
                    except ConvtuneError as error:
                        fault = fault_of(error)
                        page = render("error.html", fault.status, fault=fault)
                        if isinstance(error, ApiError):
                            page.headers.update(error.headers or {})
                        return page

                return handle_or_explain

        return APIRouter(route_class=PageRoute)


def given(request: Request) -> dict[str, str]:
    """The query, without the blanks that a form sends for fields left alone."""
    return {name: value for name, value in request.query_params.items() if value.strip()}


def link(path: str, query: Mapping[str, object] | None = None, **changes: object) -> str:
    """A change to None drops that parameter."""
    kept = {n: v for n, v in {**(query or {}), **changes}.items() if v is not None}
    return f"{path}?{urlencode(kept)}" if kept else path


@functools.cache
def _asset(name: str) -> str:
    # The checksum keeps a browser from using the last release's copy.
    return f"/static/{name}?v={zlib.crc32((STATIC / name).read_bytes()):x}"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(wording.FILTERS)
    templates.globals.update(link=link, asset=_asset)
    return templates
