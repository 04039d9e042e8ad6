"""Markdown tables from the results of benchmarks.training. It needs no GPU."""

import math
import statistics
from collections import defaultdict

from benchmarks.layer_report import Row, table
from benchmarks.training_cases import CASES, Case


def speed_of(row: Row) -> float:
    return row["stock_s"] / row["tuned_s"]


def _step_cells(case: Case, row: Row) -> list[str]:
    times = (f"{1000 * row[name]:.2f}" for name in ("stock_s", "tuned_s"))
    speed = f"{speed_of(row):.3f} ± {speed_of(row) * row['error']:.3f}"
    return [case.name, *times, speed, f"{row['winners']} of {row['passes']}"]


def _steps_to_pay_back(row: Row) -> str:
    saved_s = row["stock_s"] - row["tuned_s"]
    # A smaller gain cannot be told from noise.
    is_gain = saved_s > 0.01 * row["stock_s"]
    return f"{math.ceil(row['all_tuning_s'] / saved_s):,}" if is_gain else "never"


def _tuning_cells(case: Case, rows: dict[str, Row]) -> list[str]:
    row, compiled = rows[case.name], rows.get(case._replace(mode="compiled").name)
    return [
        case.name,
        f"{row['warm_up_s']:.0f}",
        f"{row['tuning_s']:.0f}",
        _steps_to_pay_back(row),
        _steps_to_pay_back(compiled) if compiled else "",
        f"{row['tuned_bytes'] / row['stock_bytes']:.3f}",
    ]


def _host_cells(row: Row, name: str) -> list[str]:
    times = (f"{1e6 * row[name][side]:.1f}" for side in ("stock_s", "tuned_s"))
    return [name.replace("_", " "), str(row[name]["calls"]), *times]


def _first_step_cells(row: Row) -> list[str]:
    stock_s, tuned_s = row["stock"]["seconds"], row["tuned"]["seconds"]
    return [row["case"], f"{stock_s:.1f}", f"{tuned_s:.1f}", f"{tuned_s / stock_s:.2f}"]


def _mean_cells(done: list[tuple[Case, Row]]) -> list[list[str]]:
    speeds = defaultdict(list)
    for case, row in done:
        small = f", batch {case.batch}" if case.batch <= 8 else ""
        speeds[f"{case.layout} {case.mode}{small}"].append(speed_of(row))
    return [[n, str(len(s)), f"{statistics.geometric_mean(s):.3f}"] for n, s in speeds.items()]


def report(rows: dict[str, Row]) -> str:
    done = [(case, rows[case.name]) for case in CASES if case.name in rows]
    tuning = ["From an empty store", "PyTorch's warm-up, s", "Time to the gain, s"]
    tuning += ["Steps to pay back", "The same, compiled", "Memory"]
    host = [
        _host_cells(row, name)
        for _, row in done
        for name in ("on_a_winner", "handed_on")
        if name in row
    ]
    return "\n\n".join(
        [
            table(
                ["Model, layout, batch, mode", "Stock, ms", "Tuned, ms", "Speed", "Winners"],
                [_step_cells(case, row) for case, row in done],
            ),
            table(["Layout and mode", "Models", "Geometric mean"], _mean_cells(done)),
            table(tuning, [_tuning_cells(case, rows) for case, _ in done if case.is_first]),
            table(["A call's host time", "Calls", "Stock, us", "Hooked, us"], host),
            table(
                ["First step", "Stock, s", "With plans, s", "Share"],
                [_first_step_cells(row) for row in rows.values() if "stock" in row],
            ),
            *(f"{case.name}: {warning}" for case, row in done for warning in row["warnings"]),
            f"{len(done)} of {len(CASES)} rows are finished.",
        ]
    )
