"""One step of a torchvision model in each way of running it, and its time beside stock's."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torchvision

import convtune

Step = Callable[[], float]
"""It waits for the GPU, and returns its seconds."""

GRAPHED_MODES = ("reduce-overhead", "max-autotune")

_LEAST_TURNS_S = 2.0
_LEAST_PAIRS = 4
# How long turns go on above each error. A graphed turn is so slow that 8 s can leave 5%.
_MOST_S_BY_ERROR = {0.003: 8.0, 0.02: 40.0}
# After a change of sides, Inductor warms its graphs up and records them again.
_RECORDING_STEPS = 3
_REPLAYS_IN_A_TURN = 7


def make_step(
    model_name: str, layout: str, batch: int, mode: str, sizes: Sequence[int] = (224,)
) -> Step:
    """Forward and backward under bfloat16 autocast; for inference, forward in bfloat16.

    Of several sizes of image, each comes once in so many steps, in a random order.
    """
    torch.manual_seed(0)
    video = model_name == "r3d_18"
    last = torch.channels_last_3d if video else torch.channels_last
    memory_format = last if layout == "channels_last" else torch.contiguous_format
    model = torchvision.models.get_model(model_name).to("cuda", memory_format=memory_format)
    shapes = [(3, 16, 112, 112)] if video else [(3, size, size) for size in sizes]
    inputs = [
        torch.randn(batch, *shape, device="cuda").contiguous(memory_format=memory_format)
        for shape in shapes
    ]
    labels = torch.randint(100, [batch], device="cuda")
    if infers := mode.endswith("inference"):
        model, inputs = model.eval().bfloat16(), [x.bfloat16() for x in inputs]
    if mode not in ("eager", "inference"):
        torch.compiler.reset()
        model = torch.compile(model, mode=mode if mode in GRAPHED_MODES else None)
    torch.cuda.synchronize()
    shuffle = random.Random(0).sample
    batches = (x for _ in itertools.count() for x in shuffle(inputs, len(inputs)))

    def step() -> float:
        x, began = next(batches), time.perf_counter()
        if infers:
            with torch.inference_mode():
                model(x)
        else:
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            # Here, so that no gradient pins a segment when the allocator's cache is emptied.
            model.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    return step


def steps_for(step: Step, seconds: float) -> list[float]:
    deadline, times = time.monotonic() + seconds, [step()]
    while time.monotonic() < deadline:
        times.append(step())
    return times


def wait_for_tuning() -> None:
    if not convtune.wait():
        raise SystemExit(f"tuning did not finish:\n{convtune.report()}")


def by_turns(step: Step, *, graphed: bool = False) -> dict[str, float]:
    """The median step without convtune and with it, and the standard error of their ratio."""

    def turn() -> float:
        if not graphed:
            return step()
        times = [step() for _ in range(_RECORDING_STEPS + _REPLAYS_IN_A_TURN)]
        return statistics.median(times[_RECORDING_STEPS:])

    times: dict[bool, list[float]] = {True: [], False: []}
    began, error = time.monotonic(), math.inf
    while (
        (spent_s := time.monotonic() - began) < _LEAST_TURNS_S
        or len(times[True]) < _LEAST_PAIRS
        or any(error > enough and spent_s < most_s for enough, most_s in _MOST_S_BY_ERROR.items())
    ):
        for stock in (True, False, False, True):
            with convtune.paused() if stock else nullcontext():
                times[stock].append(turn())
        error = _standard_error(times[True], times[False])
    stock_s, tuned_s = (statistics.median(times[stock]) for stock in (True, False))
    return {"stock_s": stock_s, "tuned_s": tuned_s, "error": error}


def _standard_error(stock: list[float], tuned: list[float]) -> float:
    """Roughly that of the median ratio, as a share of it."""
    low, median, high = statistics.quantiles(a / b for a, b in zip(stock, tuned, strict=True))
    return (high - low) / median / math.sqrt(len(stock))
