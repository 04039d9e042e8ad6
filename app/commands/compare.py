"""convtune compare."""

import typer

from convtune.app.connection import connect
from convtune.app.settings import load_settings
from convtune.tuner.environment import Environment


def compare() -> None:
    """List the environments that can be compared."""
    with connect(load_settings()) as connection:
        for fields in connection.call("GET", "/v1/environments")["items"]:
            typer.echo(f"{fields['id']}  {Environment(**fields).describe()}")
