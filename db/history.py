"""Filtering, sorting and paging runs by their summary columns."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from convtune.db.database import Database
from convtune.db.packing import unpack
from convtune.db.tables import HAS_FAULTS, environments, run_documents, runs
from convtune.tuner.effort import Effort
from convtune.tuner.environment import Environment, EnvironmentId
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.record import Record
from convtune.tuner.results import Run
from convtune.tuner.spelling import DTypeName, LayoutName

MAX_ID = 2**63 - 1
_EXPORT_CHUNK = 100


def _printable(text: str) -> str:
    # PostgreSQL cannot hold NUL, and the others would forge log lines or drive a terminal.
    if control := re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError(f"holds the control character U+{ord(control[0]):04X}")
    return text


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, Field(max_length=500), AfterValidator(_printable)]
"""Users' text, fit to be stored."""
Moment = Annotated[datetime, AfterValidator(_in_utc)]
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
    environment: EnvironmentId | None = Field(default=None, description="An environment's id")
    problem_key: Text | None = None
    winner_kind: Text | None = None
    winner_name: Text | None = None
    since: Moment | None = Field(default=None, description="Started at or after; UTC by default")
    until: Moment | None = Field(default=None, description="Started before; UTC by default")
    shape: Text | None = Field(
        default=None, description="Words that the shape's text holds, such as `64x56x56 stride`"
    )
    faults: bool = Field(default=False, description="Only runs with a wrong or failed candidate")

    def conditions(self) -> list[Any]:
        """The WHERE clauses over `runs`."""
        exact = {
            runs.c.label: self.label,
            runs.c.op: self.op,
            runs.c["pass"]: self.pass_,
            runs.c.dtype: self.dtype,
            runs.c.layout: self.layout,
            runs.c.effort: self.effort,
            runs.c.environment_id: self.environment,
            runs.c.problem_key: self.problem_key,
            runs.c.winner_kind: self.winner_kind,
            runs.c.winner_name: self.winner_name,
        }
        clauses: list[Any] = [c == str(value) for c, value in exact.items() if value is not None]
        if self.since:
            clauses.append(runs.c.started_at >= self.since)
        if self.until:
            clauses.append(runs.c.started_at < self.until)
        if self.faults:
            clauses.append(HAS_FAULTS)
        words = _shape_words(self.shape or "")
        return clauses + [runs.c.shape.contains(word, autoescape=True) for word in words]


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
    problem: Problem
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


_SUMMARIES = sa.select(runs, *environments.c["backend", "device", "cudnn"]).join_from(
    runs, environments
)


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, query: RunQuery) -> RunPage:
        """No total comes with it, because counting would grow with the history."""
        direction = sa.desc if query.order == "desc" else sa.asc
        column = runs.c[query.sort]
        first = direction(column).nulls_last() if column.nullable else direction(column)
        # Ties are broken in the order of the column's index, so that nothing needs sorting.
        ties = [runs.c.started_at, runs.c.id] if query.sort == "label" else [runs.c.id]
        items = self._summaries(
            _SUMMARIES.where(*query.conditions())
            .order_by(first, *map(direction, ties))
            .offset(query.offset)
            .limit(query.limit + 1)
        )
        more = len(items) > query.limit
        return RunPage(
            items=items[: query.limit], next_offset=query.offset + query.limit if more else None
        )

    def summary(self, run_id: int) -> RunSummary | None:
        return next(iter(self._summaries(_SUMMARIES.where(runs.c.id == run_id))), None)

    def environments(self) -> list[Environment]:
        """Every environment that a run has been stored for."""
        query = sa.select(environments).order_by(environments.c.device, environments.c.cudnn)
        with self._database.read() as connection:
            return [Environment(**row) for row in connection.execute(query).mappings()]

    def whole_runs(self, wanted: RunFilter) -> Iterator[tuple[Run, str | None]]:
        """Each run and its label, in the order stored. No connection is held between chunks."""
        query = (
            sa.select(runs.c.id, runs.c.label, run_documents.c.whole)
            .join_from(runs, run_documents)
            .where(*wanted.conditions(), runs.c.id > sa.bindparam("after"))
            .order_by(runs.c.id)
            .limit(_EXPORT_CHUNK)
        )
        after = 0
        while True:
            with self._database.read() as connection:
                rows = connection.execute(query, {"after": after}).all()
            for row in rows:
                yield unpack(row.id, row.whole), row.label
            if len(rows) < _EXPORT_CHUNK:
                return
            after = rows[-1].id

    def _summaries(self, query: sa.Executable) -> list[RunSummary]:
        with self._database.read() as connection:
            return [_summary(dict(row)) for row in connection.execute(query).mappings()]


def _summary(row: dict[str, Any]) -> RunSummary:
    for name in ("fingerprint", "op", "dtype", "layout"):
        del row[name]
    environment = {name: row.pop(name) for name in ("backend", "device", "cudnn")}
    row["environment"] = Environment(id=row.pop("environment_id"), **environment)
    row["problem"] = Problem.model_validate_json(row["problem"])
    return RunSummary(**row)


def _shape_words(search: str) -> list[str]:
    """`[8, 64, 56, 56]` is searched for as it is stored, `8x64x56x56`."""
    joined = re.sub(r"(?<=\d)\s*[,x\u00d7]\s*(?=\d)", "x", search.lower())
    return re.findall(r"[^\s\[\](),]+", joined)
