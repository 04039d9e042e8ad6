"""Adding runs, and finding those that can answer a request. A run's results never change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.packing import PackedRun, pack, unpack
from convtune.db.shape_search import shape_words
from convtune.db.tables import current_runs, environments, run_documents, runs
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.problem import Pass
from convtune.tuner.search.run import Run


@dataclass(frozen=True)
class RunHead:
    """Enough of a run to choose it, and its finalists, which are parsed only on demand."""

    id: int
    pass_: Pass
    effort: Effort
    contended: bool
    imported: bool
    started_at: datetime
    packed_finalists: bytes | None

    def finalists(self) -> Run:
        """The run with only its `ok` profiles, and those that a ban skipped."""
        return unpack(self.id, self.packed_finalists)


@dataclass(frozen=True)
class Addition:
    run_id: int
    problem_key: str


_PASSES = frozenset(Pass)
_EFFORTS = frozenset(Effort)
_HEADS = sa.select(
    *runs.c["id", "pass", "effort", "contended", "imported", "started_at"],
    run_documents.c.finalists,
).outerjoin_from(runs, run_documents)
_WHOLE = (
    sa.select(run_documents.c.whole)
    .outerjoin_from(runs, run_documents)
    .where(runs.c.id == sa.bindparam("id"))
)
_CURRENT_HEADS = _HEADS.join(current_runs, current_runs.c.run_id == runs.c.id).where(
    current_runs.c.problem_key == sa.bindparam("problem_key"),
    current_runs.c.environment_id == sa.bindparam("environment_id"),
)
_BY_FINGERPRINT = sa.select(runs.c.id).where(runs.c.fingerprint == sa.bindparam("fingerprint"))
_ENVIRONMENT = sa.select(environments.c.id).where(environments.c.id == sa.bindparam("id"))
_INSERT_RUN = runs.insert().returning(runs.c.id)
_INSERT_DOCUMENT = run_documents.insert()
_INSERT_CURRENT = current_runs.insert()
_DELETE_CURRENT = current_runs.delete().where(current_runs.c.run_id == sa.bindparam("id"))
_DEMOTE = runs.update().where(runs.c.id == sa.bindparam("run")).values(representative=False)
_KEY = ("problem_key", "environment_id", "pass")
_CURRENT_OF_KEY = (
    sa.select(*runs.c["id", "pass", "effort", "contended", "started_at", "representative"])
    .join_from(current_runs, runs)
    .where(*(current_runs.c[name] == sa.bindparam(name) for name in _KEY))
)
_HEADS_BY_ID = _HEADS.where(runs.c.id.in_(sa.bindparam("ids", expanding=True)))


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, packed: Iterable[PackedRun]) -> list[int]:
        """Add all or none, and return the ids of those that were not there already."""
        with self._database.write() as connection:
            outcomes = [insert_run(connection, run) for run in packed]
        return [run_id for run_id, is_new in outcomes if is_new]

    def mark_contended(self, run_id: int) -> Run | None:
        """For an overlap that showed only later. None if it is gone. Raises DamagedRunError."""
        if (clean := self.whole(run_id)) is None:
            return None
        packed = pack(marked := clean.model_copy(update={"contended": True}))
        row = {name: packed.summary[name] for name in ("contended", "fingerprint")}
        documents = {"finalists": packed.finalists, "whole": packed.whole}
        with self._database.write() as connection:
            connection.execute(runs.update().filter_by(id=run_id).values(row))
            connection.execute(run_documents.update().filter_by(run_id=run_id).values(documents))
            _rank_again(connection, {name: packed.summary[name] for name in _KEY})
        return marked

    def current(self, environment_id: str, problem_key: str) -> list[RunHead]:
        """For each pass, the newest run of each effort, clean and contended."""
        with self._database.read() as connection:
            return current_heads(connection, environment_id, problem_key)

    def heads(self, run_ids: Sequence[int]) -> list[RunHead]:
        with self._database.read() as connection:
            return _heads(connection.execute(_HEADS_BY_ID, {"ids": list(run_ids)}))

    def whole(self, run_id: int) -> Run | None:
        """None means that there is no such run. Raises DamagedRunError."""
        with self._database.read() as connection:
            row = connection.execute(_WHOLE, {"id": run_id}).first()
        return None if row is None else unpack(run_id, row.whole)

    def id_of(self, packed: PackedRun) -> int | None:
        identity = {"fingerprint": packed.summary["fingerprint"]}
        with self._database.read() as connection:
            return connection.execute(_BY_FINGERPRINT, identity).scalar()

    def added_after(self, run_id: int, limit: int) -> list[Addition]:
        """The latest additions, newest first, by which a cache learns of other processes' runs."""
        query = (
            sa.select(runs.c.id, runs.c.problem_key)
            .where(runs.c.id > run_id)
            .order_by(runs.c.id.desc())
            .limit(limit)
        )
        with self._database.read() as connection:
            return [Addition(*row) for row in connection.execute(query)]


def current_heads(
    connection: sa.Connection, environment_id: str, problem_key: str
) -> list[RunHead]:
    key = {"environment_id": environment_id, "problem_key": problem_key}
    return _heads(connection.execute(_CURRENT_HEADS, key))


def insert_run(connection: sa.Connection, packed: PackedRun) -> tuple[int, bool]:
    """Within a write transaction: the run's id, and whether it is new."""
    summary, environment = packed.summary, packed.environment
    known = connection.scalar(_BY_FINGERPRINT, {"fingerprint": summary["fingerprint"]})
    if known is not None:
        return known, False
    if connection.scalar(_ENVIRONMENT, {"id": environment.id}) is None:
        row = environment.model_dump(mode="json", include=set(environments.c.keys()))
        connection.execute(environments.insert(), row)
    key = {name: summary[name] for name in _KEY}
    others = []
    for other in connection.execute(_CURRENT_OF_KEY, key).mappings().all():
        if _is_sound(other):
            others.append(other)
        else:
            withdraw(connection, other["id"])
    before = next((other for other in others if other["representative"]), None)
    representative = before is None or _preference(summary) >= _preference(before)
    if before and representative:
        connection.execute(_DEMOTE, {"run": before["id"]})
    derived = {"shape_words": shape_words(summary["shape"]), "representative": representative}
    run_id: int = connection.execute(_INSERT_RUN, summary | derived).scalar_one()
    connection.execute(
        _INSERT_DOCUMENT,
        {"run_id": run_id, "finalists": packed.finalists, "whole": packed.whole},
    )
    new = {**summary, "id": run_id}
    if not any(_supersedes(other, new) for other in others):
        for other in others:
            if _supersedes(new, other):
                connection.execute(_DELETE_CURRENT, {"id": other["id"]})
        sort = {column.name: summary[column.name] for column in current_runs.primary_key}
        connection.execute(_INSERT_CURRENT, {**sort, "run_id": run_id})
    return run_id, True


def withdraw(connection: sa.Connection, run_id: int) -> None:
    """Within a write transaction: keep a damaged run from answering or being counted."""
    connection.execute(_DELETE_CURRENT, {"id": run_id})
    connection.execute(_DEMOTE, {"run": run_id})


def _rank_again(connection: sa.Connection, key: Mapping[str, str]) -> None:
    """Choose a key's current and representative runs afresh, from all that it has."""
    newest_first = (
        sa.select(*runs.c["id", "pass", "effort", "contended", "started_at"])
        .filter_by(**key)
        .order_by(runs.c.started_at.desc(), runs.c.id.desc())
    )
    every = list(filter(_is_sound, connection.execute(newest_first).mappings()))
    current = [r for r in every if not any(_supersedes(o, r) for o in every if o is not r)]
    connection.execute(current_runs.delete().filter_by(**key))
    for run in current:
        sort = {"effort": run["effort"], "contended": run["contended"]}
        connection.execute(_INSERT_CURRENT, {**key, **sort, "run_id": run["id"]})
    if best := max(current, key=_preference, default=None):
        is_best = runs.c.id == best["id"]
        connection.execute(runs.update().filter_by(**key).values(representative=is_best))


def _preference(run: Mapping[Any, Any]) -> tuple[bool, bool, datetime]:
    return not run["contended"], run["effort"] != Effort.QUICK, run["started_at"]


def _supersedes(run: Mapping[Any, Any], other: Mapping[Any, Any]) -> bool:
    # By date before id, so that importing an old file displaces nothing newer.
    if (run["started_at"], run["id"]) < (other["started_at"], other["id"]):
        return False
    gain = Effort(run["effort"]).rank - Effort(other["effort"]).rank
    if run["contended"] == other["contended"]:
        return gain == 0
    return bool(other["contended"]) and gain >= 0


def _is_sound(run: Mapping[Any, Any]) -> bool:
    """A run that cannot be ranked among its key's counts as absent."""
    known = run["pass"] in _PASSES and run["effort"] in _EFFORTS
    return known and run["started_at"] is not None


def _heads(found: sa.CursorResult[Any]) -> list[RunHead]:
    return [_head(*row.values()) for row in found.mappings() if _is_sound(row)]


def _head(*values: Any) -> RunHead:
    run_id, pass_, effort, *rest = values
    return RunHead(run_id, Pass(pass_), Effort(effort), *rest)
