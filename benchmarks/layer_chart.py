"""An SVG chart of every case's speed, by kind of layer.

python -m benchmarks.layer_chart "Hard layers" hard.jsonl DeepBench deep.jsonl > docs/speed.svg
"""

import math
import statistics
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.layer_report import Row, by_kind, merge, read_lines, speed

_TUNING = "standard"
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 820, 250, 30, 56, 26
_TICKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_STYLE = (
    "text{font:13px sans-serif;fill:#222}.title{font-weight:bold}.end{text-anchor:end}"
    ".middle{text-anchor:middle}.grid{stroke:#ddd}.par{stroke:#555}"
    ".case{fill:#2166ac;fill-opacity:.4}.mean{stroke:#111;stroke-width:3}"
    ".floor{stroke:#d6604d;stroke-width:3}"
)
_LEGEND = (
    "Times PyTorch's speed with cudnn.benchmark=True. "
    "Dots: cases. Black: their geometric mean. Red: the floor's."
)


def _x(ratio: float) -> str:
    least, most = math.log2(0.8), math.log2(_TICKS[-1])
    return f"{_LEFT + (math.log2(ratio) - least) / (most - least) * (_WIDTH - _LEFT - _RIGHT):.1f}"


def _upright(style: str, ratio: float, top: float, bottom: float) -> str:
    return f'<line class="{style}" x1="{_x(ratio)}" x2="{_x(ratio)}" y1="{top}" y2="{bottom}"/>'


def _kind(name: str, rows: list[Row], y: int) -> Iterator[str]:
    speeds = [speed(row, _TUNING) for row in rows]
    floors = [row["us"]["pytorch"] / row["floor_us"] for row in rows]
    yield f'<text class="end" x="{_LEFT - 10}" y="{y + 4}">{escape(name)}</text>'
    for index, ratio in enumerate(speeds):
        yield f'<circle class="case" cx="{_x(ratio)}" cy="{y + index % 5 * 3 - 6}" r="3"/>'
    for style, ratios in (("floor", floors), ("mean", speeds)):
        yield _upright(style, statistics.geometric_mean(ratios), y - 10, y + 10)


def chart(workloads: dict[str, list[Row]]) -> str:
    marks, y = [], _TOP
    for title, rows in workloads.items():
        marks.append(f'<text class="title" x="10" y="{y + 12}">{escape(title)}</text>')
        for name, members in by_kind(rows, _TUNING).items():
            y += _ROW
            marks += _kind(name, members, y)
        y += _ROW
    grid = [_upright("grid" if tick > 1 else "par", tick, _TOP - 6, y) for tick in _TICKS]
    ticks = [f'<text class="middle" x="{_x(t)}" y="{_TOP - 12}">{t}x</text>' for t in _TICKS]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 6}" role="img">',
            f"<title>Speed by kind of layer</title><style>{_STYLE}</style>",
            f'<rect width="100%" height="100%" fill="#fff"/><text x="10" y="20">{_LEGEND}</text>',
            *grid,
            *ticks,
            *marks,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    named = zip(sys.argv[1::2], map(Path, sys.argv[2::2]), strict=True)
    print(chart({title: list(merge(read_lines(path)).values()) for title, path in named}))
