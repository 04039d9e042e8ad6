"""Markdown tables from the results of benchmarks.layers. It needs no GPU.

python -m benchmarks.layer_report layers.jsonl
"""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_AGREEMENT = 0.03


def read_results(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _speed(row: Row, tuning: str) -> float:
    return float(row["pytorch_us"] / row["tunings"][tuning]["us"])


def _summary(rows: list[Row], tuning: str) -> list[object]:
    entries = [row["tunings"][tuning] for row in rows]
    seconds = [entry["tuning_s"] for entry in entries]
    right = sum(entry["disagreement"] <= 1 for entry in entries)
    speeds = [_speed(row, tuning) for row in rows if "pytorch_us" in row]
    last = [
        _speed(row, tuning)
        for row in rows
        if "pytorch_us" in row and row["problem"]["layout"] == "channels_last"
    ]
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
        mode = f"{row['problem']['dtype']}, {row['problem']['layout'].replace('_', ' ')}"
        tuned = row["tunings"][tuning]
        cell = f"{_speed(row, tuning):.2f}" if "us" in tuned else f"{tuned['tuner_us']:.0f} us"
        cells[row["label"]][mode].append(cell)
    modes = list(dict.fromkeys(mode for layer in cells.values() for mode in layer))
    lines = ([label, *(" / ".join(layer[m]) for m in modes)] for label, layer in cells.items())
    return table(["Layer", *modes], lines)


def report(rows: list[Row]) -> str:
    if not rows:
        return "No results."
    tunings = [name for name in rows[0]["tunings"] if all(name in r["tunings"] for r in rows)]
    header = ["Tuning", "Right", "Speed", "Worst channels last", "Range"]
    header += ["Median tuning", "Longest", "Total"]
    parts = [table(header, (_summary(rows, tuning) for tuning in tunings))]
    if timed := [row for row in rows if "pytorch_us" in row]:
        parts.append(f"PyTorch's warm-up: {sum(row['pytorch_warmup_s'] for row in timed):.1f} s.")
        if {"standard", "again"} <= set(tunings):
            pairs = [sorted(r["tunings"][t]["us"] for t in ("standard", "again")) for r in timed]
            agree = sum(slow <= fast * (1 + _AGREEMENT) for fast, slow in pairs)
            parts.append(f"Two tunings agree within {_AGREEMENT:.0%} in {agree} of {len(timed)}.")
    parts.append(_by_layer(rows, "standard" if "standard" in tunings else tunings[0]))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(report([row for name in sys.argv[1:] for row in read_results(Path(name))]))
