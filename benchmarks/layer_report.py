"""Markdown tables from the results of benchmarks.layers. It needs no GPU.

python -m benchmarks.layer_report layers.jsonl
"""

import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

COMPARISON = "comparison"
"""The step that follows a case's tunings."""

_AGREEMENT = 0.03


def read_lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def merge(lines: Iterable[Row]) -> dict[str, Row]:
    """Each case's steps as one row."""
    rows: dict[str, Row] = {}
    for line in lines:
        blank: Row = {"tunings": {}, "errors": [], "disagreement": {}, "us": {}, "compared": False}
        row = rows.setdefault(line["case"], line | blank)
        if "error" in line:
            row["errors"].append(f"{line['step']}: {line['error']}")
        elif line["step"] == COMPARISON:
            row |= line | {"compared": True}
        else:
            row["tunings"][line["step"]] = line
    return rows


def faults_of(row: Row) -> list[str]:
    wrong = [name for name, ratio in row["disagreement"].items() if not ratio <= 1]
    return [*row["errors"], *(f"{name}: the output differs from PyTorch's" for name in wrong)]


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _speed(row: Row, tuning: str) -> float:
    return float(row["us"]["pytorch"] / row["us"][tuning])


def _summary(rows: list[Row], tuning: str) -> list[object]:
    seconds = [row["tunings"][tuning]["tuning_s"] for row in rows if tuning in row["tunings"]]
    right = sum(row["disagreement"].get(tuning, math.inf) <= 1 for row in rows)
    timed = [row for row in rows if tuning in row["us"]]
    speeds = [_speed(row, tuning) for row in timed]
    last = [_speed(row, tuning) for row in timed if row["layout"] == "channels_last"]
    return [
        tuning,
        f"{right} of {len(rows)}",
        f"{statistics.geometric_mean(speeds):.3f}" if speeds else "",
        f"{min(last):.3f}" if last else "",
        f"{min(speeds):.2f} to {max(speeds):.2f}" if speeds else "",
        f"{statistics.median(seconds):.2f} s",
        f"{max(seconds):.1f} s",
        f"{sum(seconds):.1f} s",
    ]


def _by_layer(rows: list[Row], tuning: str) -> str:
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        cell = "-"
        if tuning in row["us"]:
            cell = f"{_speed(row, tuning):.2f}"
        elif tuning in row["tunings"]:
            cell = f"{row['tunings'][tuning]['tuner_us']:,.0f} us"
        cells[row["label"]][f"{row['dtype']}, {row['layout'].replace('_', ' ')}"].append(cell)
    modes = list(dict.fromkeys(mode for layer in cells.values() for mode in layer))
    lines = ([label, *(" / ".join(layer[m]) for m in modes)] for label, layer in cells.items())
    return table(["Layer", *modes], lines)


def report(rows: list[Row]) -> str:
    parts = [f"{row['case']}: {fault}" for row in rows for fault in faults_of(row)]
    tunings = list(dict.fromkeys(name for row in rows for name in row["tunings"]))
    if not tunings:
        return "\n\n".join(parts) or "No results."
    header = ["Tuning", "Right", "Speed", "Worst channels last", "Range"]
    header += ["Median tuning", "Longest", "Total"]
    parts.append(table(header, (_summary(rows, tuning) for tuning in tunings)))
    if contended := sum(t["contended"] for row in rows for t in row["tunings"].values()):
        parts.append(f"{contended} tunings were made on a busy GPU.")
    if timed := [row for row in rows if row["us"]]:
        parts.append(f"PyTorch's warm-up: {sum(row['warmup_s'] for row in timed):.1f} s.")
    twice = ("standard", "again")
    if pairs := [sorted(r["us"][t] for t in twice) for r in timed if r["us"].keys() >= set(twice)]:
        agree = sum(slow <= fast * (1 + _AGREEMENT) for fast, slow in pairs)
        parts.append(f"Two tunings agree within {_AGREEMENT:.0%} in {agree} of {len(pairs)}.")
    parts.append(_by_layer(rows, "standard" if "standard" in tunings else tunings[0]))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(report(list(merge(read_lines(Path(sys.argv[1]))).values())))
