"""The rows of benchmarks.training for one model and layout, in a process of their own."""

import json
import time
from pathlib import Path
from typing import Any

import torch

import convtune
from benchmarks.fresh_process import read_order
from benchmarks.host_time import calls_of, host_time, on_winners
from benchmarks.training_cases import Case
from benchmarks.training_steps import (
    GRAPHED_MODES,
    Step,
    by_turns,
    make_step,
    steps_for,
    wait_for_tuning,
)
from convtune.client.pytorch.pause import MOST_PAUSE_S

_SERVICE_END_S = 6.0


def _peak_bytes(step: Step) -> int:
    """Of every process on the GPU. PyTorch's allocator keeps its peak once it has reached it."""
    torch.cuda.empty_cache()
    for _ in range(3):
        step()
    free, total = torch.cuda.mem_get_info()
    return total - free


def _with_a_pause(step: Step, effort: str | None) -> dict[str, Any]:
    """The second step holds the pause. PyTorch has warmed up, so it holds none of that search."""
    stock_bytes = _peak_bytes(step)
    convtune.enable(effort=effort, wait=True)
    tuning_s = step() + step()
    if tuning_s >= MOST_PAUSE_S:
        raise SystemExit(f"tuning outlasted the pause:\n{convtune.report()}")
    figures, tuned_bytes = by_turns(step), _peak_bytes(step)
    if tuned_bytes > 1.02 * stock_bytes:
        # The service's workers may not have left yet.
        steps_for(step, _SERVICE_END_S)
        tuned_bytes = _peak_bytes(step)
    return figures | {"tuning_s": tuning_s, "stock_bytes": stock_bytes, "tuned_bytes": tuned_bytes}


def _on_stored_winners(step: Step, effort: str | None, *, graphed: bool) -> dict[str, Any]:
    began = time.perf_counter()
    convtune.enable(effort=effort)
    step()
    wait_for_tuning()
    return {"tuning_s": time.perf_counter() - began} | by_turns(step, graphed=graphed)


def _measure(case: Case, effort: str | None, shapes: str) -> dict[str, Any]:
    step = make_step(*case)
    # Stock warms up first, on a quiet GPU.
    convtune.enable(record=shapes if case.is_first else f"{shapes}.other")
    figures: dict[str, Any] = {"warm_up_s": step()}
    calls = calls_of(step) if case.has_host_times else []
    if calls:
        figures["handed_on"] = host_time(calls)
    convtune.disable()
    if case.is_first:
        figures |= _with_a_pause(step, effort)
    else:
        figures |= _on_stored_winners(step, effort, graphed=case.mode in GRAPHED_MODES)
    report = convtune.report()
    if calls:
        figures["on_a_winner"] = host_time(on_winners(calls))
    convtune.disable()
    return figures | {
        "winners": sum(row.algorithm is not None for row in report.passes),
        "passes": len(report.passes),
        "native": report.native,
        "warnings": report.warnings,
        "device": torch.cuda.get_device_name(),
        "report": str(report),
    }


def rows(cases: list[Any], effort: str | None, shapes: str, results: str, facts: Any) -> None:
    torch.backends.cudnn.benchmark = True
    all_tuning_s = 0.0
    for case in map(Case._make, cases):
        began = time.monotonic()
        row = {"case": case.name, **facts, **_measure(case, effort, shapes)}
        # A row uses the winners of those before it, and so is charged for their tuning too.
        all_tuning_s += row["tuning_s"]
        row |= {"all_tuning_s": all_tuning_s, "row_s": time.monotonic() - began}
        with Path(results).open("a") as file:
            file.write(json.dumps(row) + "\n")
        torch.cuda.empty_cache()


def compile_ahead(cases: list[Any]) -> None:
    """It fills Inductor's cache, which both sides of a row then share."""
    for case in map(Case._make, cases):
        # Only this mode times cuDNN while it compiles.
        torch.backends.cudnn.benchmark = case.mode == "max-autotune"
        make_step(*case)()
        torch.cuda.empty_cache()


def first_step(case: Any, plans: str | None = None) -> dict[str, Any]:
    torch.backends.cudnn.benchmark = True
    step, began = make_step(*case), time.perf_counter()
    if plans:
        convtune.enable(plans=plans)
    step()
    return {"seconds": time.perf_counter() - began, "warnings": convtune.report().warnings}


if __name__ == "__main__":
    name, *arguments = read_order()
    functions = {function.__name__: function for function in (rows, compile_ahead, first_step)}
    print(json.dumps(functions[name](*arguments)))
