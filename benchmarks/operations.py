"""Tune what surrounds a convolution, then time each winner beside what PyTorch runs in training.

python -m benchmarks.operations --results operations.jsonl
"""

import itertools
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.comparison import Case, argument_parser, compare
from benchmarks.layer_kinds import floor_us
from benchmarks.layer_report import Row, contention_lines, fault_lines, faults_of, speed, table
from convtune.tuner.core.problem import Pass, joined
from convtune.tuner.core.sizes import Sizes
from convtune.tuner.core.spelling import Layout
from convtune.tuner.operations.parsing import parse_problem

_TUNING = "standard"
_DTYPE = "bfloat16"


class Goal(NamedTuple):
    """The geometric mean of its cases' speeds should reach the target."""

    name: str
    target: float
    fields: dict[str, Any]
    inputs: tuple[Sizes, ...]
    pass_: Pass = Pass.FORWARD
    layouts: tuple[Layout, ...] = tuple(Layout)

    def cases(self) -> Iterator[Case]:
        for shape, layout in itertools.product(self.inputs, self.layouts):
            request = self.fields | {"input": shape, "dtype": _DTYPE, "layout": layout}
            problem = parse_problem(request)
            name, request["label"] = f"{problem.describe()} {self.pass_}", joined(shape)
            floor = floor_us(problem, problem.task(self.pass_).moved_bytes)
            yield Case(name, request, problem, self.pass_, self.name, floor)


_BIASED = ((128, 64, 112, 112), (2, 128, 512, 512), (128, 192, 28, 28))
_MAX = {"op": "pool", "pooling": "max", "window": 3, "stride": 2, "padding": 1}
_AVERAGE = {"op": "pool", "pooling": "average", "window": 2}
_LRN = {"op": "lrn", "range": 2, "k": 2.0, "alpha": 1e-4, "beta": 0.75}
_FUSED = {"filter": (128, 128, 3, 3), "padding": 1, "bias": True, "activation": "relu"}
_BACKWARD = Pass.BACKWARD_DATA

GOALS = (
    Goal("bias add", 1.7, {"op": "bias_add"}, _BIASED),
    Goal("bias gradient", 2.5, {"op": "bias_grad"}, _BIASED),
    Goal("max pooling backward, from x and y", 3, _MAX, ((128, 64, 112, 112),), _BACKWARD),
    Goal(
        "max pooling backward, from indices",
        3,
        _MAX | {"indices": True},
        ((128, 64, 112, 112),),
        _BACKWARD,
    ),
    Goal("average pooling backward", 8, _AVERAGE, ((128, 256, 56, 56),), _BACKWARD),
    Goal("LRN forward", 8, _LRN, ((128, 96, 55, 55),)),
    Goal(
        "3x3 convolution with bias and relu",
        1.8,
        _FUSED,
        ((2, 128, 512, 512),),
        layouts=(Layout.CHANNELS_LAST,),
    ),
)


def _is_measured(row: Row) -> bool:
    """A wrong answer has no speed."""
    return _TUNING in row["us"] and not faults_of(row)


def _case_line(row: Row) -> list[object]:
    times = (row["us"].get("pytorch"), row["us"].get(_TUNING), row["floor_us"])
    tuning = row["tunings"].get(_TUNING)
    return [
        row["kind"],
        row["label"],
        row["layout"].replace("_", " "),
        *("-" if us is None else f"{us:,.1f}" for us in times),
        f"`{tuning['algorithm']['name']}`" if tuning else "-",
        f"{speed(row, _TUNING):.2f}" if _is_measured(row) else "-",
    ]


def _goal_line(goal: Goal, rows: list[Row]) -> list[object]:
    speeds = [speed(row, _TUNING) for row in rows if row["kind"] == goal.name and _is_measured(row)]
    wanted = len(goal.inputs) * len(goal.layouts)
    mean = statistics.geometric_mean(speeds) if speeds else 0.0
    outcome = "met" if mean >= goal.target else "**missed**"
    return [
        goal.name,
        f"{len(speeds)} of {wanted}",
        f"{mean:.2f}" if speeds else "-",
        goal.target,
        outcome if len(speeds) == wanted else "**incomplete**",
    ]


def report(rows: list[Row]) -> str:
    header = ["Work", "Input", "Layout", "PyTorch, us", "convtune, us", "Floor, us", "Winner"]
    in_order = (row for goal in GOALS for row in rows if row["kind"] == goal.name)
    cases = table([*header, "Speed"], map(_case_line, in_order))
    goals = table(
        ["Work", "Cases", "Geometric mean", "Target", "Result"],
        (_goal_line(goal, rows) for goal in GOALS),
    )
    return "\n\n".join([*fault_lines(rows), cases, goals, *contention_lines(rows)])


def main() -> None:
    cases = (case for goal in GOALS for case in goal.cases())
    compare(cases, [_TUNING], argument_parser(__doc__).parse_args(), report)


if __name__ == "__main__":
    main()
