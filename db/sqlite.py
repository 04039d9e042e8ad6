"""What is particular to SQLite."""

import logging
import re
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event

from convtune.db.errors import StoreError

_log = logging.getLogger(__name__)

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|cifs|smb\w*|afs|ceph|lustre|gpfs|beegfs|panfs|wekafs|(fuse\.)?glusterfs"
    r"|fuse\.(sshfs|ceph-fuse|gcsfuse|juicefs|s3fs)"
)
_IF_DAMAGED = "Restore it from a backup, or move it aside and import an export."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another process is holding it; try again.",
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_CORRUPT: _IF_DAMAGED,
    sqlite3.SQLITE_NOTADB: f"If CONVTUNE_DB is right, the file is damaged. {_IF_DAMAGED}",
}


class Sqlite:
    def __init__(self, url: URL, lock_timeout_s: float, connections: int) -> None:
        self._path = Path(str(url.database))
        self._lock_timeout_s = lock_timeout_s
        self._uses_wal = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"the folder of {self._path} cannot be made ({error.strerror}); "
                "set CONVTUNE_DB to a path that can be written"
            ) from None
        # The driver's own transactions leave out DDL and reads, so `lock` begins them instead.
        self.engine: Engine = create_engine(
            url,
            connect_args={"timeout": lock_timeout_s, "isolation_level": None},
            pool_size=connections,
            pool_timeout=lock_timeout_s,
        )
        event.listen(self.engine, "connect", _configure)

    def lock(self, connection: Connection, durable: bool) -> None:
        # An acknowledged run must outlast a power cut. Without WAL, every commit must be synced.
        level = "NORMAL" if self._uses_wal and not durable else "FULL"
        connection.exec_driver_sql(f"PRAGMA synchronous={level}")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def now(self, connection: Connection) -> float:
        return time.time()

    def damage(self, connection: Connection) -> str | None:
        finding = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        return None if finding == "ok" else f"{' '.join(finding.split())}. {_IF_DAMAGED}"

    def advice(self, error: BaseException | None) -> str:
        return _ADVICE.get(_primary_code(error), "Set CONVTUNE_DB to a file that can be written.")

    def is_damage(self, error: BaseException | None) -> bool:
        return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

    def adopt(self) -> None:
        mode = "WAL"
        if file_system := network_file_system(self._path, _mount_table()):
            mode = "DELETE"
            _log.warning(
                "%s is on a network file system (%s), where WAL is unsafe: using the slower "
                "rollback journal. Prefer a local path or PostgreSQL in CONVTUNE_DB.",
                self._path,
                file_system,
            )
        self.engine.dispose()  # An open connection would keep a database from leaving WAL.
        deadline = time.monotonic() + self._lock_timeout_s
        with closing(sqlite3.connect(self._path, timeout=self._lock_timeout_s)) as connection:
            while True:
                try:
                    (adopted,) = connection.execute(f"PRAGMA journal_mode={mode}").fetchone()
                    self._uses_wal = adopted == "wal"
                    return
                except sqlite3.Error as error:
                    # Changing the mode does not wait for a lock, as other statements do.
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise StoreError(f"{self._path} cannot be used: {error}") from None
                    time.sleep(0.02)


def network_file_system(path: Path, mount_table: str) -> str | None:
    """The type of the file system that holds the path, if it is a network one."""
    resolved, depth, found = path.resolve(), 0, ""
    for line in mount_table.splitlines():
        _, mount_point, kind, *_ = line.split(" ")
        folder = Path(mount_point.replace("\\040", " "))
        if resolved.is_relative_to(folder) and len(folder.parts) >= depth:
            depth, found = len(folder.parts), kind
    return found if _NETWORK_FILE_SYSTEMS.fullmatch(found) else None


def _primary_code(error: BaseException | None) -> int:
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY)) & 0xFF


def _mount_table() -> str:
    try:
        return Path("/proc/mounts").read_text(errors="replace")
    except OSError:
        return ""


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys=ON")
    # One damaged text would otherwise fail the whole query that reads it.
    connection.text_factory = partial(str, encoding="utf-8", errors="replace")
