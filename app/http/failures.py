"""Every failure, turned into the one error body."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from convtune.app.service.errors import ApiError, ErrorBody, fault_of
from convtune.client.http.answers import Fault
from convtune.tuner.core.errors import ConvtuneError
from convtune.tuner.core.record import explain


def error_response(fault: Fault, headers: Mapping[str, str] | None = None) -> Response:
    body = ErrorBody(error=fault).model_dump_json()
    return Response(body, fault.status, headers, "application/json")


def parameter_fault(error: RequestValidationError) -> Fault:
    first = error.errors()[0].copy()
    # The location starts with `query` or `path`, which the caller did not write.
    first["loc"] = first["loc"][1:]
    return fault_of(explain(first, "query"))


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(ConvtuneError)
    async def refused(_: Request, error: ConvtuneError) -> Response:
        headers = error.headers if isinstance(error, ApiError) else None
        return error_response(fault_of(error), headers)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return error_response(parameter_fault(error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        field = "method" if error.status_code == 405 else "path"
        cause = f"{error.detail}: {request.method} {request.scope['path']}"
        return error_response(ApiError(error.status_code, field, cause).fault, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_off(_: Request, error: ClientDisconnect) -> Response:
        return error_response(Fault(status=400, field="body", cause="the connection was closed"))
