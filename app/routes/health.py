"""GET /healthz."""

from importlib.metadata import version
from typing import Literal

from fastapi import APIRouter

from convtune.app.service import Service
from convtune.tuner.environment import Environment
from convtune.tuner.record import Record


class Health(Record):
    status: Literal["ok"]
    version: str
    environment: Environment | None


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])
    health = Health(status="ok", version=version("convtune"), environment=service.environment)

    @routes.get("/healthz")
    async def healthz() -> Health:
        """The process is alive. Neither the database nor the device is touched."""
        return health

    return routes
