"""The one timing method for every side of a comparison. It shares no code with the tuner's."""

import itertools
import statistics
from collections.abc import Callable, Mapping

import torch

_ROUNDS = 21
_FEWEST_ROUNDS = 5
_SAMPLE_US = 1000
_MOST_LAUNCHES = 40
_US_PER_SIDE = 40_000


def _capture(run: Callable[[], object], launches: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(launches):
            run()
        graph.capture_end()
    return graph


def _replay_us(graphs: list[torch.cuda.CUDAGraph]) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(graphs) + 1)]
    events[0].record()
    for graph, event in zip(graphs, events[1:], strict=True):
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def time_by_turns(sides: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Median microseconds a launch, over CUDA-graph replays that take turns, with a warm L2."""
    torch.cuda.synchronize()
    rough_us = _replay_us([_capture(next(iter(sides.values())), 1)] * 2)[1]
    launches = max(1, min(_MOST_LAUNCHES, round(_SAMPLE_US / rough_us)))
    rounds = max(_FEWEST_ROUNDS, min(_ROUNDS, int(_US_PER_SIDE / rough_us)))
    graphs = {name: _capture(run, launches) for name, run in sides.items()}
    names = list(sides)
    # The first round only warms up. Each later one starts with another side.
    order = [
        names[(turn + i) % len(names)] for turn in range(rounds + 1) for i in range(len(names))
    ]
    samples = list(zip(order, _replay_us([graphs[name] for name in order]), strict=True))
    return {
        name: statistics.median(us for side, us in samples[len(names) :] if side == name) / launches
        for name in names
    }
