"""GET /v1/environments."""

from fastapi import APIRouter

from convtune.app.routes.schema import errors
from convtune.app.service import Service
from convtune.tuner.environment import Environment
from convtune.tuner.record import Record


class EnvironmentList(Record):
    items: list[Environment]


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["history"])

    @routes.get("/environments", responses=errors(503))
    def list_environments() -> EnvironmentList:
        """Every environment that has a run."""
        return EnvironmentList(items=service.store.history.environments())

    return routes
