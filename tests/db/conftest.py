import os
import uuid

import pytest
import sqlalchemy as sa

from convtune.db.location import parse_location
from convtune.db.store import Store


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty database. CONVTUNE_TEST_POSTGRES is the URL of a server on which to make them."""
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
        return
    if not os.environ.get("CONVTUNE_TEST_POSTGRES"):
        pytest.skip("CONVTUNE_TEST_POSTGRES is not set")
    server = parse_location(os.environ["CONVTUNE_TEST_POSTGRES"])
    name = f"convtune_test_{uuid.uuid4().hex}"
    engine = sa.create_engine(server, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield server.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def store(location):
    with Store(location) as store:
        yield store
