"""Run summaries as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from convtune.db.history import RunSummary

_OWN = (
    *("winner_kind", "winner_name", "winner_us", "winner_spread_us", "winner_workspace_bytes"),
    *("speedup_vs_best_cudnn", "speedup_vs_heuristic", "candidate_count", "wrong_count"),
    *("failed_count", "effort", "duration_s", "contended", "imported"),
)
_COLUMNS: dict[str, Callable[[RunSummary], object]] = {
    "id": attrgetter("id"),
    "started_at": lambda run: run.started_at.isoformat(),
    "label": attrgetter("label"),
    "shape": attrgetter("shape"),
    "pass": attrgetter("pass_"),
    **{name: attrgetter(f"problem.{name}") for name in ("op", "dtype", "layout")},
    "environment": attrgetter("environment.id"),
    **{name: attrgetter(f"environment.{name}") for name in ("backend", "device", "cudnn")},
    **{name: attrgetter(name) for name in _OWN},
}
# Where the list separator is a semicolon, a spreadsheet starts a new cell after one, quoted or not.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def csv_chunks(batches: Iterable[Iterable[RunSummary]]) -> Iterator[str]:
    """The header, then one piece of text for each batch."""
    # The byte-order mark is how Excel knows UTF-8.
    yield "\ufeff" + _lines([_COLUMNS])
    for batch in batches:
        yield _lines([_cell(read(run)) for read in _COLUMNS.values()] for run in batch)


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    return _FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
