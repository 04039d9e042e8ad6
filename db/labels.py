"""Which passes were asked for under each label, and how often a step makes them."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.tables import labels, measured, runs

_KEY = ("environment_id", "problem_key", "pass")


class LabelKey(NamedTuple):
    """The primary key of `labels`."""

    label: str
    environment_id: str
    problem_key: str
    pass_: str
    asked_key: str


class LabelledPass(NamedTuple):
    """The run is the key's representative, and None while it has none."""

    environment_id: str
    calls: float
    run_id: int | None
    winner_us: float | None
    speedup_vs_best_cudnn: float | None
    speedup_vs_heuristic: float | None


def add_labels(database: Database, calls_by_key: Mapping[LabelKey, float | None]) -> None:
    """Calls replace those that are stored. None leaves them."""

    def changes(connection: sa.Connection) -> list[sa.Executable]:
        statements: list[sa.Executable] = []
        for key, calls in calls_by_key.items():
            row = dict(zip(labels.primary_key.columns.keys(), key, strict=True))
            stored = connection.execute(sa.select(labels.c.calls).filter_by(**row)).first()
            if stored is None:
                statements.append(labels.insert().values(**row, calls=calls))
            elif calls not in (None, stored.calls):
                statements.append(labels.update().filter_by(**row).values(calls=calls))
        return statements

    # A model that is run again brings nothing new, and should not take the write lock.
    with database.read() as connection:
        if not changes(connection):
            return
    with database.write(durable=False) as connection:
        for statement in changes(connection):
            connection.execute(statement)


def labelled_run_ids(label: str) -> sa.CompoundSelect[int]:
    """The runs made for the label and, for each of its keys that has none, the representative."""
    own, other = runs.alias("own"), runs.alias("other")
    has_own = sa.exists().where(own.c.label == label, *(own.c[n] == labels.c[n] for n in _KEY))
    return sa.union_all(
        sa.select(own.c.id).where(own.c.label == label),
        sa.select(other.c.id)
        .join_from(labels, other, _represents(other, labels))
        .where(labels.c.label == label, ~has_own),
    )


def labelled_passes(database: Database, label: str) -> list[LabelledPass]:
    """In every environment. A request that gave no calls counts once, as does an imported run."""
    requests = sa.union_all(
        sa.select(*labels.c[_KEY], sa.func.coalesce(labels.c.calls, 1).label("calls")).where(
            labels.c.label == label
        ),
        sa.select(*runs.c[_KEY], sa.null()).where(runs.c.label == label),
    ).subquery()
    calls = sa.func.coalesce(sa.func.sum(requests.c.calls), 1).label("calls")
    keys = sa.select(*requests.c[_KEY], calls).group_by(*requests.c[_KEY]).subquery()
    query = sa.select(
        keys.c.environment_id,
        keys.c.calls,
        runs.c.id,
        measured("winner_us"),
        measured("speedup_vs_best_cudnn"),
        measured("speedup_vs_heuristic"),
    ).outerjoin_from(keys, runs, _represents(runs, keys))
    with database.read() as connection:
        return [LabelledPass(*row) for row in connection.execute(query)]


def _represents(run: sa.FromClause, key: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.and_(run.c.representative == sa.true(), *(run.c[n] == key.c[n] for n in _KEY))
