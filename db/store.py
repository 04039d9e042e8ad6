"""The store: one database, opened and migrated, and the queries over it."""

from pathlib import Path
from typing import Self

from convtune.db.database import LOCK_TIMEOUT_S, Database
from convtune.db.history import History
from convtune.db.jobs import Jobs
from convtune.db.migrate import migrate
from convtune.db.overrides import Overrides
from convtune.db.runs import Runs
from convtune.db.tickets import Tickets


class Store:
    """Any thread may use it. Every method of its parts may raise StoreError."""

    def __init__(self, location: str | Path, lock_timeout_s: float = LOCK_TIMEOUT_S) -> None:
        self.database = Database(location, lock_timeout_s)
        try:
            self.revision = migrate(self.database)
        except BaseException:
            self.close()
            raise
        self.runs = Runs(self.database)
        self.history = History(self.database)
        self.jobs = Jobs(self.database)
        self.tickets = Tickets(self.database)
        self.overrides = Overrides(self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()
