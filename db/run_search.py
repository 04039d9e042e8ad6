"""Filtering and ordering the runs' columns, to the same effect as `History.page` has in SQL."""

import numpy as np
from numpy.typing import NDArray

from convtune.db.history import RunFilter
from convtune.db.run_columns import Rows, RunColumns


def matching(columns: RunColumns, wanted: RunFilter) -> Rows:
    kept = np.ones(len(columns), np.bool_)
    for name, value in wanted.exact_values().items():
        kept &= columns.holding(name, value)
    if wanted.since:
        kept &= columns["started_at"] >= wanted.since.timestamp()
    if wanted.until:
        kept &= columns["started_at"] < wanted.until.timestamp()
    if wanted.faults:
        kept &= columns["wrong_count"] + columns["failed_count"] > 0
    if terms := wanted.shape_terms():
        kept &= _shapes_with(columns.texts("shape"), terms).take(columns["shape"])
    return np.flatnonzero(kept)


def ordered(
    columns: RunColumns, rows: Rows, by: str, *, descending: bool, offset: int = 0, limit: int
) -> Rows:
    """Part of the rows, sorted by a numeric column and then by id. Nulls come last."""
    if descending:
        rows = rows[::-1]
    values = columns[by][rows] * (-1.0 if descending else 1.0)
    values[np.isnan(values)] = np.inf
    return rows[smallest(values, offset, limit)]


def smallest(values: NDArray[np.float64], offset: int, limit: int) -> Rows:
    """`argsort(values, kind="stable")[offset:][:limit]`, without ordering all the rest."""
    end = min(offset + limit, len(values))
    if offset >= end:
        return np.zeros(0, np.intp)
    low = np.partition(values, offset)[offset] if offset else values.min()
    high = np.partition(values, end - 1)[end - 1]
    window = np.flatnonzero((values >= low) & (values <= high))
    passed = np.count_nonzero(values < low)
    return window[np.argsort(values[window], kind="stable")[offset - passed : end - passed]]


def _shapes_with(shapes: list[str | None], terms: list[str]) -> NDArray[np.bool_]:
    first, *rest = sorted(set(terms), key=len, reverse=True)
    codes = [code for code, shape in enumerate(shapes) if shape and first in shape]
    for term in rest:
        codes = [code for code in codes if term in (shapes[code] or "")]
    found = np.zeros(len(shapes), np.bool_)
    found[codes] = True
    return found
