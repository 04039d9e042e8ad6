"""convtune serve."""

from typing import Annotated

import typer

from convtune.app.logs import configure_logging
from convtune.app.settings import load_settings


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8420,
) -> None:
    """Run the service."""
    from convtune.app.assembly import open_service
    from convtune.app.server import Server, listen, url_of

    settings = load_settings()
    configure_logging(settings.log_level or "info")
    with listen(host, port) as listener, open_service(settings) as service:
        server = Server(service)
        devices = ", ".join(s.tuner.device.environment.describe() for s in service.schedulers)
        typer.echo(f"Serving on {url_of(listener)}")
        typer.echo(f"Tuning on {devices}; storing in {service.store.database.name}")
        server.run([listener])
