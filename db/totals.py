"""Figures over a whole environment. Each key counts once, by its representative run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.tables import measured, runs

_SPEEDUPS = ("speedup_vs_best_cudnn", "speedup_vs_heuristic")
# Speed-ups are stored to three places, and one that rounded to 0 has no logarithm.
_LEAST_SPEEDUP = 0.001
_COUNTS = ("candidate_count", "wrong_count", "failed_count")


@dataclass(frozen=True)
class EnvironmentSize:
    problems: int
    runs: int
    imported: int


@dataclass(frozen=True)
class SpeedupHistogram:
    """Of one speed-up, over the keys that have it."""

    geometric_mean: float
    largest: float
    counts: list[int]
    """Of the keys under the first edge, between each two edges, and from the last one up."""


@dataclass(frozen=True)
class EnvironmentTotals:
    over_cudnn: SpeedupHistogram | None
    over_heuristic: SpeedupHistogram | None
    winner_kinds: dict[str | None, int]
    """The commonest first."""
    candidates: int
    wrong: int
    failed: int


def environment_sizes(database: Database) -> dict[str, EnvironmentSize]:
    """By environment id."""
    stored = sa.select(
        runs.c.environment_id, sa.func.count(), sa.func.count().filter(runs.c.imported)
    ).group_by(runs.c.environment_id)
    sizes = {}
    with database.read() as connection:
        for environment_id, *run_counts in connection.execute(stored).all():
            problems = sa.select(runs.c.problem_key).where(_counted_in(environment_id)).distinct()
            count = sa.select(sa.func.count()).select_from(problems.subquery())
            sizes[environment_id] = EnvironmentSize(connection.scalars(count).one(), *run_counts)
    return sizes


def environment_totals(
    database: Database, environment_id: str, edges: Sequence[float]
) -> EnvironmentTotals:
    """`edges` are the histograms', in rising order."""
    # All in one pass over the runs, by kind of winner. The few kinds are added up here.
    figures = [
        sa.func.count().label("keys"),
        *(sa.func.sum(runs.c[name]).label(name) for name in _COUNTS),
    ]
    for name in _SPEEDUPS:
        speedup = measured(name)
        figures += [
            sa.func.sum(sa.func.ln(speedup)).filter(speedup > 0).label(f"{name}_log"),
            sa.func.max(speedup).label(f"{name}_max"),
            *(
                sa.func.count().filter(speedup >= edge).label(f"{name}_from_{number}")
                for number, edge in enumerate([_LEAST_SPEEDUP, *edges])
            ),
        ]
    query = (
        sa.select(runs.c.winner_kind, *figures)
        .where(_counted_in(environment_id))
        .group_by(runs.c.winner_kind)
        .order_by(sa.desc("keys"), runs.c.winner_kind)
    )
    with database.read() as connection:
        by_kind = connection.execute(query).mappings().all()

    def values(label: str) -> list[Any]:
        return [row[label] or 0 for row in by_kind]

    def histogram(name: str) -> SpeedupHistogram | None:
        at_least = [sum(values(f"{name}_from_{number}")) for number in range(len(edges) + 1)]
        if not at_least[0]:
            return None
        return SpeedupHistogram(
            geometric_mean=math.exp(sum(values(f"{name}_log")) / at_least[0]),
            largest=max(values(f"{name}_max")),
            counts=[more - fewer for more, fewer in pairwise([*at_least, 0])],
        )

    over_cudnn, over_heuristic = map(histogram, _SPEEDUPS)
    kinds = {row["winner_kind"]: row["keys"] for row in by_kind}
    return EnvironmentTotals(over_cudnn, over_heuristic, kinds, *(sum(values(n)) for n in _COUNTS))


def largest_gains(database: Database, environment_id: str, least: float, limit: int) -> list[int]:
    """Run ids, in the history's order by gain over the best of cuDNN, which is the harder feat."""
    speedups = runs.c[_SPEEDUPS]
    query = (
        sa.select(runs.c.id)
        .where(_counted_in(environment_id), sa.or_(*(speedup >= least for speedup in speedups)))
        .order_by(*(speedup.desc().nulls_last() for speedup in speedups), runs.c.id.desc())
        .limit(limit)
    )
    with database.read() as connection:
        return list(connection.scalars(query))


def _counted_in(environment_id: str) -> sa.ColumnElement[bool]:
    return (runs.c.representative == sa.true()) & (runs.c.environment_id == environment_id)
