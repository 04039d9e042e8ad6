"""Real PostgreSQL servers for the tests. Without one they skip, except in CI."""

import os
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from convtune.db.location import parse_location

_SCRIPT = Path(__file__).parents[1] / ".ci/postgres"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def _shared_server():
    if not os.environ.get("CONVTUNE_TEST_POSTGRES"):
        lacking("CONVTUNE_TEST_POSTGRES is not set")
    return parse_location(os.environ["CONVTUNE_TEST_POSTGRES"])


@contextmanager
def empty_database():
    """The URL of a new database on the server that CONVTUNE_TEST_POSTGRES names."""
    server, name = _shared_server(), f"convtune_test_{uuid.uuid4().hex}"
    engine = sa.create_engine(server, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield server.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def own_server():
    """A function that takes `start`, which returns the URL, or `stop`."""
    _shared_server()
    # Not under pytest's folder, which the server's own user may not enter.
    with tempfile.TemporaryDirectory() as folder:

        def control(verb):
            return subprocess.check_output([_SCRIPT, verb, folder], text=True).strip()

        try:
            yield control
        finally:
            control("stop")
