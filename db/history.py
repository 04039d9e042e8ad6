"""Filtering, sorting and paging runs by their summary columns."""

import functools
import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from convtune.db.database import Database
from convtune.db.labels import labelled_run_ids
from convtune.db.shape_search import search_terms
from convtune.db.tables import HAS_FAULTS, environments, runs
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import BackendName, Environment, EnvironmentId
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.record import Record
from convtune.tuner.core.spelling import DTypeName, LayoutName
from convtune.tuner.operations.parsing import AnyProblem, stored_problem

_log = logging.getLogger(__name__)

MAX_ID = 2**63 - 1
_RECENT_RUNS = 5000
_TIE_BREAKS = {
    # As in the column's index, so that nothing needs sorting.
    "label": ["started_at"],
    # Every run that cuDNN won has a gain of exactly 1 over it.
    "speedup_vs_best_cudnn": ["speedup_vs_heuristic"],
}


def _printable(text: str) -> str:
    # PostgreSQL cannot hold NUL, and the others would forge log lines or drive a terminal.
    if control := re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError(f"holds the control character U+{ord(control[0]):04X}")
    return text


def _not_a_bare_date(typed: object) -> object:
    # It would be read as seconds since 1970, and select everything or nothing without a word.
    if isinstance(typed, str) and re.fullmatch(r"\d{1,8}(\.\d*)?", typed.strip()):
        raise ValueError("write a date as YYYY-MM-DD")
    return typed


def _not_a_name(typed: object) -> object:
    if isinstance(typed, str) and not re.fullmatch("[0-9a-f]{16}", typed):
        raise ValueError("must be an environment's id, as GET /v1/environments lists them")
    return typed


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, Field(max_length=500), AfterValidator(_printable)]
"""Users' text, fit to be stored."""
Moment = Annotated[datetime, BeforeValidator(_not_a_bare_date), AfterValidator(_in_utc)]
SortKey = Literal[
    "started_at",
    "id",
    "label",
    "shape",
    "duration_s",
    "winner_us",
    "speedup_vs_heuristic",
    "speedup_vs_best_cudnn",
]


class RunFilter(Record):
    """Conditions that must all hold."""

    label: Text | None = None
    op: Text | None = None
    pass_: Pass | None = Field(default=None, alias="pass")
    dtype: DTypeName | None = None
    layout: LayoutName | None = None
    effort: Effort | None = None
    environment: Annotated[EnvironmentId, BeforeValidator(_not_a_name)] | None = Field(
        default=None, description="An environment's id"
    )
    problem_key: Text | None = None
    winner_kind: Text | None = None
    winner_name: Text | None = None
    since: Moment | None = Field(default=None, description="Started at or after; UTC by default")
    until: Moment | None = Field(default=None, description="Started before; UTC by default")
    shape: Text | None = Field(
        default=None, description="Words that the shape's text holds, such as `64x56x56 stride 2`"
    )
    faults: bool = Field(default=False, description="Only runs with a wrong or failed candidate")

    def conditions(self) -> list[Any]:
        """The WHERE clauses over `runs`."""
        values = {
            "op": self.op,
            "pass": self.pass_,
            "dtype": self.dtype,
            "layout": self.layout,
            "effort": self.effort,
            "environment_id": self.environment,
            "problem_key": self.problem_key,
            "winner_kind": self.winner_kind,
            "winner_name": self.winner_name,
        }
        clauses: list[Any] = [
            runs.c[name] == str(value) for name, value in values.items() if value is not None
        ]
        if self.label is not None:
            clauses.append(runs.c.id.in_(labelled_run_ids(self.label)))
        if self.since:
            clauses.append(runs.c.started_at >= self.since)
        if self.until:
            clauses.append(runs.c.started_at < self.until)
        if self.faults:
            clauses.append(HAS_FAULTS)
        for term in search_terms(self.shape or ""):
            clauses.append(runs.c.shape_words.contains(term, autoescape=True))
        return clauses


class RunQuery(RunFilter):
    sort: SortKey = "started_at"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, lt=2**31)


class RunSummary(Record):
    """A run without its profiles. The winner is the best under no limits, when it was stored."""

    id: int
    label: str | None
    environment: Environment
    problem: AnyProblem
    problem_key: str
    shape: str = Field(description="The problem in one line")
    pass_: Pass = Field(alias="pass")
    effort: Effort
    search_version: int
    started_at: datetime
    duration_s: float
    contended: bool
    imported: bool
    winner_kind: str | None
    winner_name: str | None
    winner_us: float | None
    winner_spread_us: float | None
    winner_workspace_bytes: int | None
    speedup_vs_heuristic: float | None
    speedup_vs_best_cudnn: float | None
    candidate_count: int
    wrong_count: int
    failed_count: int


class RunPage(Record):
    items: list[RunSummary]
    next_offset: int | None = Field(description="Null on the last page")


_SUMMARIES = (
    sa.select(
        *(column for column in runs.c if column.name in {"pass", *RunSummary.model_fields}),
        runs.c.environment_id,
        *environments.c["backend", "device", "cudnn"],
    )
    .join_from(runs, environments)
    .where(runs.c.id.in_(sa.bindparam("ids", expanding=True)))
)
_ENVIRONMENTS = sa.select(environments).order_by(environments.c.device, environments.c.cudnn)


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, query: RunQuery) -> RunPage:
        """No total comes with it, because counting would grow with the history."""
        return self._page(_ordered_ids(query), query.offset, query.limit)

    def ids(self, query: RunQuery) -> list[int]:
        """Of every run that matches, in order, whatever the query's limit and offset."""
        return self._scalars(_ordered_ids(query))

    def count(self, wanted: RunFilter) -> int:
        query = sa.select(sa.func.count()).select_from(runs).where(*wanted.conditions())
        return int(self._scalars(query)[0])

    def representatives(self, wanted: RunFilter, offset: int = 0, limit: int = 1000) -> RunPage:
        """One run for each key, in the order stored."""
        query = sa.select(runs.c.id).where(runs.c.representative == sa.true(), *wanted.conditions())
        return self._page(query.order_by(runs.c.id), offset, limit)

    def distinct(self, name: str) -> list[str]:
        """The values of an indexed column that has few, in order."""
        column = runs.c[name]
        # From each value to the next through the index, where DISTINCT would read all of it.
        found = sa.select(sa.func.min(column).label("value")).cte(recursive=True)
        following = sa.select(sa.func.min(column)).where(column > found.c.value).scalar_subquery()
        found = found.union_all(sa.select(following).where(found.c.value.is_not(None)))
        return self._texts(sa.select(found).where(found.c.value.is_not(None)))

    def newest_labels(self, limit: int) -> list[str]:
        labelled = sa.select(runs.c.label).where(runs.c.label != "").order_by(runs.c.id.desc())
        return list(dict.fromkeys(self._texts(labelled.limit(_RECENT_RUNS))))[:limit]

    def summary(self, run_id: int) -> RunSummary | None:
        return self.summaries([run_id]).get(run_id)

    def summaries(self, run_ids: Sequence[int]) -> dict[int, RunSummary]:
        """Of a few thousand runs at most, in the order asked for. Pruned ones are left out.

        So is one whose row is damaged, which must not take a whole page with it.
        """
        with self._database.read() as connection:
            rows = connection.execute(_SUMMARIES, {"ids": run_ids}).mappings().all()
        found = {}
        for row in rows:
            try:
                found[row["id"]] = _summary(dict(row))
            except ValidationError:
                _log.warning("run %d is left out of the history, as its row is damaged", row["id"])
        return {run_id: found[run_id] for run_id in run_ids if run_id in found}

    def environments(self) -> list[Environment]:
        """Every environment that a run has been stored for."""
        with self._database.read() as connection:
            return [Environment(**row) for row in connection.execute(_ENVIRONMENTS).mappings()]

    def _page(self, ids: sa.Select[Any], offset: int, limit: int) -> RunPage:
        # Ids alone, since an index holds them and the rows before the offset are then never read.
        found = self._scalars(ids.offset(offset).limit(limit + 1))
        items = list(self.summaries(found[:limit]).values())
        return RunPage(items=items, next_offset=offset + limit if len(found) > limit else None)

    def _texts(self, query: sa.Executable) -> list[str]:
        # SQLite lets a damaged value be bytes.
        return [value for value in self._scalars(query) if isinstance(value, str)]

    def _scalars(self, query: sa.Executable) -> list[Any]:
        with self._database.read() as connection:
            return list(connection.scalars(query))


def _ordered_ids(query: RunQuery) -> sa.Select[Any]:
    direction = sa.desc if query.order == "desc" else sa.asc
    columns = runs.c[tuple(dict.fromkeys([query.sort, *_TIE_BREAKS.get(query.sort, ()), "id"]))]
    order = (direction(c).nulls_last() if c.nullable else direction(c) for c in columns)
    return sa.select(runs.c.id).where(*query.conditions()).order_by(*order)


@functools.lru_cache(64)
def _environment(id: str, backend: BackendName, device: str, cudnn: str | None) -> Environment:
    # Checking one means hashing it, and a page repeats the same few.
    return Environment(id=id, backend=backend, device=device, cudnn=cudnn)


def _summary(row: dict[str, Any]) -> RunSummary:
    place = map(row.pop, ("environment_id", "backend", "device", "cudnn"))
    row["environment"] = _environment(*place)
    row["problem"] = stored_problem(row["problem"])
    return RunSummary(**row)
