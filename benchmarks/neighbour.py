"""How the service behaves beside a PyTorch process on the same GPU.

python -m benchmarks.neighbour [idle] [busy]
"""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import pynvml

from benchmarks.server import fetch, fresh_server

_COMMON = {"dtype": "bfloat16", "layout": "channels_last", "effort": "quick", "mode": "force"}
_LAYERS = [
    {"input": [128, 64, 56, 56], "filter": [64, 64, 3, 3], "padding": 1, "passes": ["forward"]},
    {"input": [128, 256, 14, 14], "filter": [1024, 256, 1, 1], "passes": ["backward_filter"]},
    {"input": [128, 128, 28, 28], "filter": [128, 128, 3, 3], "passes": ["backward_data"]},
]
_IDLE_S = 2
_MATRIX_SIDE = 8192
_PRODUCTS_PER_STEP = 4
_PATIENCE_S = 30
_SETTLE_S = 4


def _train(present: Any, running: Any, steps: Any) -> None:
    import torch

    present.wait()
    matrix = torch.randn(_MATRIX_SIDE, _MATRIX_SIDE, device="cuda", dtype=torch.bfloat16)
    while True:
        for _ in range(_PRODUCTS_PER_STEP):
            torch.mm(matrix, matrix)
        torch.cuda.synchronize()
        steps.value += 1
        running.wait()


class Trainer:
    """A process that can stay off the GPU, hold memory there, or keep it busy."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._present, self.running = context.Event(), context.Event()
        self._steps = context.Value("q", 0)
        self.process = context.Process(
            target=_train, args=(self._present, self.running, self._steps), daemon=True
        )
        self.process.start()

    def arrive(self) -> None:
        self._present.set()
        _wait_for(lambda: self._steps.value)

    @contextmanager
    def rate(self, rates: list[float]) -> Iterator[None]:
        """Appends the steps a second made within the block."""
        steps, start = self._steps.value, time.perf_counter()
        yield
        rates.append((self._steps.value - steps) / (time.perf_counter() - start))


def _wait_for(condition: Any) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > _PATIENCE_S:
            raise TimeoutError
        time.sleep(0.02)
    return time.perf_counter() - start


def _tune(url: str, layer: dict[str, Any], **changes: str) -> dict[str, Any]:
    answer = json.loads(fetch(f"{url}/v1/tune", {**layer, **_COMMON, **changes}))
    (result,) = answer["results"].values()
    return dict(result)


def _tune_all(url: str) -> tuple[float, int]:
    """The seconds that the layers took back to back, and how many were marked contended."""
    start = time.perf_counter()
    marked = sum(_tune(url, layer)["contended"] for layer in _LAYERS)
    return time.perf_counter() - start, marked


def _used_mib() -> float:
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    return float(pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2).used / 2**20)


def _cost_of_watching(title: str, urls: dict[str, str], rounds: int, sets: int) -> None:
    """By turns. A server's turn is long, so that NVML's figure shows that server's own work."""
    seconds: dict[str, list[float]] = {setting: [] for setting in urls}
    marked = 0
    for round_ in range(rounds):
        for setting, url in urls.items():
            if round_ == 0:
                _tune_all(url)
            elif setting == "bursts":
                # Or it would rightly take the other server's work for a neighbour's.
                time.sleep(_SETTLE_S)
            for _ in range(sets):
                elapsed_s, contended = _tune_all(url)
                seconds[setting].append(elapsed_s / len(_LAYERS))
                marked += contended
    watched, ignored = (statistics.mean(seconds[setting]) for setting in ("bursts", "ignore"))
    print(
        f"{title}: {1e3 * watched:.1f} ms a run watching, {1e3 * ignored:.1f} ms with ignore "
        f"({watched / ignored:.3f}x); {marked} of {rounds * sets * len(_LAYERS)} marked contended"
    )


def _alone(url: str, sets: int) -> None:
    """The watching server has the only process on the GPU, and then gives its memory back."""
    before = _used_mib()
    outcomes = [_tune_all(url) for _ in range(1 + sets)]
    held = _used_mib()
    after_s = _wait_for(lambda: _used_mib() < (before + held) / 2)
    time.sleep(0.3)
    mean_s = statistics.mean(elapsed_s for elapsed_s, _ in outcomes[1:]) / len(_LAYERS)
    print(
        f"alone: {1e3 * mean_s:.1f} ms a run; {sum(marked for _, marked in outcomes)} of "
        f"{len(outcomes) * len(_LAYERS)} marked contended\n"
        f"memory: {before:.0f} MiB before, {held:.0f} with a worker, {_used_mib():.0f} once it "
        f"left, {after_s:.1f} s after the last run (CONVTUNE_IDLE_S={_IDLE_S})"
    )


def _beside_a_busy_trainer(url: str, trainer: Trainer) -> None:
    undisturbed: list[float] = []
    beside: list[float] = []
    # The first run also starts the worker.
    layers = _LAYERS[:2]
    trainer.running.set()
    time.sleep(1)
    for layer in layers:
        with trainer.rate(undisturbed):
            time.sleep(1)
        start = time.perf_counter()
        with trainer.rate(beside):
            result = _tune(url, layer)
        print(
            f"busy: contended={result['contended']} in {time.perf_counter() - start:.1f} s; "
            f"the trainer made {beside[-1]:.1f} steps/s against {undisturbed[-1]:.1f} just before, "
            f"so a step took {100 * (undisturbed[-1] / beside[-1] - 1):.1f}% longer"
        )
    trainer.running.clear()

    def all_clean() -> bool:
        return not any(_tune(url, layer, mode="lookup")["contended"] for layer in layers)

    print(f"measured again: all clean {_wait_for(all_clean):.1f} s after the trainer stopped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="idle, busy; both by default")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--sets", type=int, default=5, help="Times through the layers in a turn")
    options = parser.parse_args()
    parts = options.parts or ["idle", "busy"]
    if unknown := set(parts) - {"idle", "busy"}:
        parser.error(f"no part is called {unknown.pop()}")
    pynvml.nvmlInit()
    if pynvml.nvmlDeviceGetCount() != 1:
        parser.error("this needs a machine or a container with exactly one GPU")
    print(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)))
    trainer = Trainer()
    settings = {"bursts": {"CONVTUNE_IDLE_S": "600"}}
    if "idle" in parts:
        settings["ignore"] = {"CONVTUNE_IDLE_S": "600", "CONVTUNE_WHEN_BUSY": "ignore"}
        settings["brief"] = {"CONVTUNE_IDLE_S": str(_IDLE_S)}
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        stack.callback(trainer.process.kill)
        started = pool.map(lambda own: stack.enter_context(fresh_server(**own)), settings.values())
        urls = dict(zip(settings, started, strict=True))
        if "idle" in parts:
            _alone(urls.pop("brief"), options.sets)
        trainer.arrive()
        if "busy" in parts:
            _beside_a_busy_trainer(urls["bursts"], trainer)
        if "idle" in parts:
            _cost_of_watching("beside a paused trainer", urls, options.rounds, options.sets)


if __name__ == "__main__":
    main()
