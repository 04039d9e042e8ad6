"""Connections and transactions, alike on SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from convtune.db.errors import StoreError
from convtune.db.location import describe_location, parse_location
from convtune.db.postgres import Postgres
from convtune.db.sqlite import Sqlite

LOCK_TIMEOUT_S = 5.0
_CONNECTIONS = 8


class Dialect(Protocol):
    engine: Engine

    def lock(self, connection: Connection) -> None:
        """Become the only writer until the transaction ends."""

    def now(self, connection: Connection) -> float:
        """Seconds since the epoch, by a clock that every node shares."""

    def adopt(self) -> None:
        """Make lasting settings, once the database is known to be ours."""


class Database:
    """Writers take turns, so a check and the write after it are atomic, and ids commit in order.

    Taking turns costs little: a device writes a few rows a second.
    """

    def __init__(self, location: str | Path, lock_timeout_s: float = LOCK_TIMEOUT_S) -> None:
        url = parse_location(location)
        self.name = describe_location(url)
        kind = Sqlite if url.get_backend_name() == "sqlite" else Postgres
        self.dialect: Dialect = kind(url, lock_timeout_s, _CONNECTIONS)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Each statement sees what was committed when it began. Raises StoreError."""
        try:
            with self.dialect.engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", "every connection is in use")).split())
            raise StoreError(f"the database {self.name} cannot be used: {cause}") from error

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, committed unless the block raises. Raises StoreError."""
        with self.read() as connection, connection.begin():
            self.dialect.lock(connection)
            yield connection

    def close(self) -> None:
        self.dialect.engine.dispose()
