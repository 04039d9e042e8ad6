"""A copy in memory of the runs' summary columns, which follows the database.

No set of SQL indexes serves every mix of filters and sorts, nor totals over the whole history.
Arrays do, in a millisecond or two, and a run never changes, so each is read only once.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.run_columns import STORED, RunColumns
from convtune.db.tables import runs

_CHUNK = 2000
_AFTER = (
    sa.select(*runs.c[STORED])
    .where(runs.c.id > sa.bindparam("after"))
    .order_by(runs.c.id)
    .limit(_CHUNK)
)
_COUNT = sa.select(sa.func.count()).select_from(runs)


class RunIndex:
    """It holds nothing until it is first read."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._columns = RunColumns()
        self._lock = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[RunColumns]:
        """Every run stored so far, by any node. Keep no array beyond the block."""
        with self._lock:
            with self._database.read() as connection:
                self._catch_up(connection)
                # Ids commit in order, so only pruning can leave fewer runs than were read.
                if connection.execute(_COUNT).scalar_one() < len(self._columns):
                    self._columns = RunColumns()
                    self._catch_up(connection)
            self._columns.settle()
            yield self._columns

    def _catch_up(self, connection: sa.Connection) -> None:
        while rows := connection.execute(_AFTER, {"after": self._columns.newest_id}).all():
            self._columns.append(rows)
            if len(rows) < _CHUNK:
                return
