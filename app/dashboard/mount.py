"""The one call by which the application gains the dashboard."""

from fastapi import FastAPI

from convtune.app.dashboard import api
from convtune.app.service import Service


def add_dashboard(app: FastAPI, service: Service) -> None:
    app.include_router(api.router(service))
