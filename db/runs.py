"""Adding runs, and finding those that can answer a request. A run is never changed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.packing import PackedRun, unpack
from convtune.db.tables import current_runs, environments, run_documents, runs
from convtune.tuner.effort import Effort
from convtune.tuner.problem import Pass
from convtune.tuner.results import Run


@dataclass(frozen=True)
class RunHead:
    """Enough of a run to choose it, and its finalists, which are parsed only on demand."""

    id: int
    pass_: Pass
    effort: Effort
    contended: bool
    imported: bool
    started_at: datetime
    packed_finalists: bytes

    def finalists(self) -> Run:
        """The run with only its `ok` profiles."""
        return unpack(self.id, self.packed_finalists)


@dataclass(frozen=True)
class Addition:
    run_id: int
    problem_key: str


_HEADS = sa.select(
    *runs.c["id", "pass", "effort", "contended", "imported", "started_at"],
    run_documents.c.finalists,
).join_from(runs, run_documents)
_CURRENT_HEADS = _HEADS.join(current_runs, current_runs.c.run_id == runs.c.id).where(
    current_runs.c.problem_key == sa.bindparam("problem_key"),
    current_runs.c.environment_id == sa.bindparam("environment_id"),
)
_BY_FINGERPRINT = sa.select(runs.c.id).where(runs.c.fingerprint == sa.bindparam("fingerprint"))
_ENVIRONMENT = sa.select(environments.c.id).where(environments.c.id == sa.bindparam("id"))
_INSERT_RUN = runs.insert().returning(runs.c.id)
_CURRENT_OF_SORT = (
    sa.select(runs.c.id, runs.c.started_at)
    .join_from(current_runs, runs)
    .where(*(column == sa.bindparam(column.name) for column in current_runs.primary_key))
)


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, packed: Iterable[PackedRun]) -> list[int]:
        """Add all or none, and return the ids of those that were not there already."""
        with self._database.write() as connection:
            outcomes = [insert_run(connection, run) for run in packed]
        return [run_id for run_id, is_new in outcomes if is_new]

    def current(self, environment_id: str, problem_key: str) -> list[RunHead]:
        """For each pass, the newest run of each effort, clean and contended."""
        key = {"environment_id": environment_id, "problem_key": problem_key}
        with self._database.read() as connection:
            return _heads(connection.execute(_CURRENT_HEADS, key))

    def heads(self, run_ids: Sequence[int]) -> list[RunHead]:
        with self._database.read() as connection:
            return _heads(connection.execute(_HEADS.where(runs.c.id.in_(run_ids))))

    def whole(self, run_id: int) -> Run | None:
        query = sa.select(run_documents.c.whole).where(run_documents.c.run_id == run_id)
        with self._database.read() as connection:
            document = connection.scalar(query)
        return None if document is None else unpack(run_id, document)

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


def insert_run(connection: sa.Connection, packed: PackedRun) -> tuple[int, bool]:
    """Within a write transaction: the run's id, and whether it is new."""
    summary, environment = packed.summary, packed.environment
    known = connection.scalar(_BY_FINGERPRINT, {"fingerprint": summary["fingerprint"]})
    if known is not None:
        return known, False
    if connection.scalar(_ENVIRONMENT, {"id": environment.id}) is None:
        row = environment.model_dump(mode="json", include=set(environments.c.keys()))
        connection.execute(environments.insert(), row)
    run_id: int = connection.execute(_INSERT_RUN, summary).scalar_one()
    connection.execute(
        run_documents.insert(),
        {"run_id": run_id, "finalists": packed.finalists, "whole": packed.whole},
    )
    sort = {column.name: summary[column.name] for column in current_runs.primary_key}
    rival = connection.execute(_CURRENT_OF_SORT, sort).first()
    if rival is None:
        connection.execute(current_runs.insert(), {**sort, "run_id": run_id})
    elif rival.started_at <= summary["started_at"]:
        # By date and not by id, so that importing an old file displaces nothing newer.
        connection.execute(
            current_runs.update().where(current_runs.c.run_id == rival.id).values(run_id=run_id)
        )
    return run_id, True


def _heads(rows: Iterable[Sequence[Any]]) -> list[RunHead]:
    return [
        RunHead(run_id, Pass(pass_), Effort(effort), *rest) for run_id, pass_, effort, *rest in rows
    ]
