import pytest

from convtune.db.store import Store
from tests.postgres import empty_database


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty database."""
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
        return
    with empty_database() as url:
        yield url


@pytest.fixture
def store(location):
    with Store(location) as store:
        yield store
