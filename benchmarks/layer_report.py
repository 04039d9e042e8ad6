"""Markdown tables from the results of benchmarks.layers. It needs no GPU.

python -m benchmarks.layer_report layers.jsonl
"""

import json
import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.layer_kinds import KINDS

Row = dict[str, Any]

COMPARISON = "comparison"
"""The step that follows a case's tunings."""

_AGREEMENT = 0.03
_TIMER_US = 1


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


def fault_lines(rows: list[Row]) -> list[str]:
    return [f"{row['case']}: {fault}" for row in rows for fault in faults_of(row)]


def contention_lines(rows: list[Row]) -> list[str]:
    contended = sum(t["contended"] for row in rows for t in row["tunings"].values())
    return [f"{contended} tunings were made on a busy GPU."] if contended else []


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def speed(row: Row, tuning: str) -> float:
    return float(row["us"]["pytorch"] / row["us"][tuning])


def _total_ms(rows: list[Row], side: str) -> float:
    return float(sum(row["us"][side] for row in rows)) / 1000


def by_kind(rows: list[Row], tuning: str) -> dict[str, list[Row]]:
    """The timed cases. Dense layers gain only in channels first, so their layouts stand apart."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (KINDS.index(row["kind"]), row["layout"])):
        layout = f", {row['layout'].replace('_', ' ')}" if "dense" in row["kind"] else ""
        if tuning in row["us"]:
            groups[row["kind"] + layout].append(row)
    return groups


def _kind_line(rows: list[Row], tuning: str) -> list[object]:
    speeds = [speed(row, tuning) for row in rows]
    winners = Counter(row["tunings"][tuning]["algorithm"]["kind"] for row in rows)
    ours = (winners["kernel"], winners["rewrite"])
    return [
        len(rows),
        f"{statistics.geometric_mean(speeds):.2f}",
        f"{min(speeds):.2f} to {max(speeds):.2f}",
        *(f"{_total_ms(rows, side):.2f}" for side in ("pytorch", tuning)),
        f"{sum(row['floor_us'] for row in rows) / 1000:.2f}",
        f"{statistics.geometric_mean(row['us'][tuning] / row['floor_us'] for row in rows):.2f}",
        " / ".join(map(str, (*ours, len(rows) - sum(ours)))),
    ]


def _kinds(rows: list[Row], tuning: str) -> str:
    header = ["Kind", "Cases", "Speed", "Range", "PyTorch, ms", "convtune, ms", "Floor, ms"]
    groups = {**by_kind(rows, tuning), "all": rows}
    lines = ([name, *_kind_line(members, tuning)] for name, members in groups.items())
    return table([*header, "Times the floor", "Won by kernel / rewrite / cuDNN"], lines)


def _summary(rows: list[Row], tuning: str) -> list[object]:
    seconds = [row["tunings"][tuning]["tuning_s"] for row in rows if tuning in row["tunings"]]
    right = sum(row["disagreement"].get(tuning, math.inf) <= 1 for row in rows)
    timed = [row for row in rows if tuning in row["us"]]
    speeds = [speed(row, tuning) for row in timed]
    allowed = [(row["us"]["pytorch"] + _TIMER_US) / row["us"][tuning] for row in timed]
    return [
        tuning,
        f"{right} of {len(rows)}",
        f"{statistics.geometric_mean(speeds):.3f}" if speeds else "",
        f"{_total_ms(timed, 'pytorch') / _total_ms(timed, tuning):.3f}" if timed else "",
        f"{min(allowed):.3f}" if timed else "",
        f"{statistics.median(seconds):.2f} s",
        f"{max(seconds):.1f} s",
        f"{sum(seconds):.1f} s",
    ]


def _stored_beside_fresh(rows: list[Row], tuning: str) -> str | None:
    """Whatever else the tuner was doing must not have disturbed its timing."""
    pairs = [(r["tunings"][tuning]["tuner_us"], r["us"][tuning]) for r in rows if tuning in r["us"]]
    if not pairs:
        return None
    agree = sum(abs(stored - fresh) <= fresh * _AGREEMENT + _TIMER_US for stored, fresh in pairs)
    return (
        f"At {tuning}, {agree} of {len(pairs)} stored times are within {_AGREEMENT:.0%} and 1 us "
        f"of a fresh one; the median ratio is {statistics.median(s / f for s, f in pairs):.3f}."
    )


def _by_layer(rows: list[Row], tuning: str) -> str:
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        cell = "-"
        if tuning in row["us"]:
            cell = f"{speed(row, tuning):.2f}"
        elif tuning in row["tunings"]:
            cell = f"{row['tunings'][tuning]['tuner_us']:,.0f} us"
        cells[row["label"]][f"{row['dtype']}, {row['layout'].replace('_', ' ')}"].append(cell)
    modes = list(dict.fromkeys(mode for layer in cells.values() for mode in layer))
    lines = ([label, *(" / ".join(layer[m]) for m in modes)] for label, layer in cells.items())
    return table(["Layer", *modes], lines)


def report(rows: list[Row]) -> str:
    parts = fault_lines(rows)
    tunings = list(dict.fromkeys(name for row in rows for name in row["tunings"]))
    if not tunings:
        return "\n\n".join(parts) or "No results."
    header = ["Tuning", "Right", "Speed", "By total time", "Worst, allowing 1 us"]
    header += ["Median tuning", "Longest", "Total"]
    parts.append(table(header, (_summary(rows, tuning) for tuning in tunings)))
    parts += contention_lines(rows)
    if timed := [row for row in rows if row["us"]]:
        parts.append(f"PyTorch's warm-up: {sum(row['warmup_s'] for row in timed):.1f} s.")
    parts += filter(None, (_stored_beside_fresh(timed, tuning) for tuning in tunings))
    twice = ("standard", "again")
    if pairs := [sorted(r["us"][t] for t in twice) for r in timed if r["us"].keys() >= set(twice)]:
        agree = sum(slow <= fast * (1 + _AGREEMENT) for fast, slow in pairs)
        parts.append(f"Two tunings agree within {_AGREEMENT:.0%} in {agree} of {len(pairs)}.")
    main = "standard" if "standard" in tunings else tunings[0]
    if compared := [row for row in rows if main in row["us"]]:
        parts.append(_kinds(compared, main))
    parts.append(_by_layer(rows, main))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(report(list(merge(read_lines(Path(sys.argv[1]))).values())))
