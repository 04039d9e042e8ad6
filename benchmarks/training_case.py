"""One row of benchmarks.training, in a process of its own. Prints its figures as JSON."""

import json
import math
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torchvision

import convtune
from benchmarks.fresh_process import read_order
from convtune.client.audit import STEPS_TO_DECIDE
from convtune.client.contest import ROUND_STEPS

Step = Callable[[], float]

# Long enough for the service to start, and for its worker to be well into its first jobs.
_SERVICE_START_S = 8.0
_SERVICE_END_S = 6.0
_WHILE_TUNING_S = 3.0
_LEAST_TURNS_S = 3.0
_MOST_TURNS_S = 15.0
_ENOUGH_ERROR = 0.003


def _training_step(model_name: str, layout: str, batch: int) -> Step:
    """Forward and backward under bfloat16 autocast. It returns its seconds."""
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    video = model_name == "r3d_18"
    last = torch.channels_last_3d if video else torch.channels_last
    memory_format = last if layout == "channels_last" else torch.contiguous_format
    model = torchvision.models.get_model(model_name).to("cuda", memory_format=memory_format)
    shape = (batch, 3, 16, 112, 112) if video else (batch, 3, 224, 224)
    x = torch.randn(shape, device="cuda").contiguous(memory_format=memory_format)
    labels = torch.randint(100, [batch], device="cuda")
    torch.cuda.synchronize()

    def step() -> float:
        began = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        # Here, so that no gradient pins a segment when the allocator's cache is emptied.
        model.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    return step


def _steps_for(step: Step, seconds: float) -> list[float]:
    deadline, times = time.monotonic() + seconds, [step()]
    while time.monotonic() < deadline:
        times.append(step())
    return times


def _peak_bytes(step: Step) -> int:
    """Of every process on the GPU. PyTorch's allocator keeps its peak once it has reached it."""
    torch.cuda.empty_cache()
    for _ in range(3):
        step()
    free, total = torch.cuda.mem_get_info()
    return total - free


def _by_turns(step: Step) -> tuple[float, float]:
    """The median step of stock, and with the hook. A step that the host paces needs more turns."""
    times: dict[bool, list[float]] = {True: [], False: []}
    began = time.monotonic()
    while (spent_s := time.monotonic() - began) < _LEAST_TURNS_S or (
        spent_s < _MOST_TURNS_S and _standard_error(times[True], times[False]) > _ENOUGH_ERROR
    ):
        for stock in (True, False, False, True):
            with convtune.paused() if stock else nullcontext():
                times[stock].append(step())
    return statistics.median(times[True]), statistics.median(times[False])


def _standard_error(stock: list[float], tuned: list[float]) -> float:
    """Roughly that of the median ratio, as a share of it."""
    low, median, high = statistics.quantiles(a / b for a, b in zip(stock, tuned, strict=True))
    return (high - low) / median / math.sqrt(len(stock))


def steady(step: Step, effort: str | None, shapes: str) -> dict[str, Any]:
    convtune.enable(record=shapes)
    step()
    convtune.disable()
    stock_bytes = _peak_bytes(step)
    began = time.perf_counter()
    convtune.enable(effort=effort)
    starting = _steps_for(step, _SERVICE_START_S)
    tuning = _steps_for(step, _WHILE_TUNING_S)
    if not convtune.wait():
        raise SystemExit(f"tuning did not finish:\n{convtune.report()}")
    tuning_s = time.perf_counter() - began
    # The hook decides in these steps whether to stay.
    for _ in range(STEPS_TO_DECIDE):
        step()
    while convtune.report().auditing:
        for _ in range(ROUND_STEPS):
            step()
    stock_s, tuned_s = _by_turns(step)
    report, tuned_bytes = convtune.report(), _peak_bytes(step)
    if tuned_bytes > 1.02 * stock_bytes:
        # The service may have begun to measure contended runs again, and not have left yet.
        _steps_for(step, _SERVICE_END_S)
        tuned_bytes = _peak_bytes(step)
    return {
        "stock_s": stock_s,
        "tuned_s": tuned_s,
        "while_tuning_s": statistics.mean(tuning),
        "tuning_cost_s": tuning_s - (len(starting) + len(tuning)) * stock_s,
        "stock_bytes": stock_bytes,
        "tuned_bytes": tuned_bytes,
        "winners": sum(row.algorithm is not None for row in report.passes),
        "passes": len(report.passes),
        "removed": report.removed,
        "warnings": report.warnings,
        "device": torch.cuda.get_device_name(),
        "report": str(report),
    }


def first_step(step: Step, plans: str | None = None) -> dict[str, Any]:
    began = time.perf_counter()
    if plans:
        convtune.enable(plans=plans)
    step()
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "warnings": convtune.report().warnings}


if __name__ == "__main__":
    model, layout, batch, measure, *arguments = read_order()
    function = {"steady": steady, "first_step": first_step}[measure]
    print(json.dumps(function(_training_step(model, layout, batch), *arguments)))
