"""GET /v1/export and POST /v1/import."""

import io
import threading
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from convtune.app.http.middleware import IMPORT_IS_LIMITED
from convtune.app.http.schema import errors
from convtune.app.service.errors import ApiError
from convtune.app.service.export_reader import read_export
from convtune.app.service.exports import ExportQuery, export_lines
from convtune.app.service.imports import ImportReport, apply_export
from convtune.app.service.service import Service

_JSON_LINES = "application/x-ndjson"
_CONTENT = {_JSON_LINES: {"schema": {"type": "string", "description": "One run a line"}}}
_UPLOAD = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["history"])
    importing = threading.Lock()

    @routes.get(
        "/export",
        response_class=StreamingResponse,
        responses={200: {"content": _CONTENT}, **errors(422, 503)},
    )
    def export_runs(wanted: Annotated[ExportQuery, Query()]) -> StreamingResponse:
        """Whole runs as versioned JSON Lines. A damaged run gives a line that names it."""
        lines = export_lines(service.store, wanted)
        # The first is read now, while a database that is down can still be given its status.
        return StreamingResponse(
            chain([next(lines, "")], lines),
            media_type=_JSON_LINES,
            headers={"Content-Disposition": 'attachment; filename="convtune-runs.jsonl"'},
        )

    @routes.post(
        "/import",
        response_model_exclude_defaults=True,
        responses=errors(422, 429, 503),
        openapi_extra={"requestBody": {"content": _UPLOAD}},
    )
    async def import_runs(request: Request) -> ImportReport:
        """Check a whole export, and add its runs, pins and bans. Stored runs are skipped."""
        data = await _body_of(request)
        # Checking takes a core and several times the file's size, on a node that has other work.
        if not importing.acquire(blocking=False):
            raise ApiError(429, "import", "another is being applied", {"Retry-After": "5"})
        try:
            any_size = not request.scope[IMPORT_IS_LIMITED]
            contents = await run_in_threadpool(read_export, data, any_size=any_size)
            return await run_in_threadpool(apply_export, service, contents)
        finally:
            importing.release()

    return routes


async def _body_of(request: Request) -> bytes:
    """`request.body()` would hold it twice, in pieces and whole."""
    body = io.BytesIO()
    async for piece in request.stream():
        body.write(piece)
    return body.getvalue()
