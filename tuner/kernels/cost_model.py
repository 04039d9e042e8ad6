"""A rough model of a GPU, in clocks of one multiprocessor. It never decides a winner."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from convtune.tuner.core.sizes import ceil_div
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.target import H100, Target
from convtune.tuner.core.task import Task
from convtune.tuner.rewrites.steps import InnerCall, Recipe

LAUNCH_US = 2.0
MEMORY_LATENCY = 1200
L2_BYTES_PER_CLOCK = 26
CLOCKS_PER_US = 1750
REGISTERS = 65536
# An H100's. Other GPUs are taken to have as much for each multiprocessor.
_MEMORY_BYTES_PER_US = 3e6
_L2_BYTES_PER_US = 6e6
_L2_BYTES = 30e6
_TENSOR_MACS_PER_US = 4e8


def _size(target: Target) -> float:
    return target.processors / H100.processors


def memory_us(target: Target, nbytes: float) -> float:
    scaled = nbytes / _size(target)
    return scaled / (_L2_BYTES_PER_US if scaled < _L2_BYTES else _MEMORY_BYTES_PER_US)


def floor_us(target: Target, task: Task) -> float:
    """What no algorithm is expected to beat."""
    rate = _TENSOR_MACS_PER_US / (1 if task.dtype in (DType.FLOAT16, DType.BFLOAT16) else 2)
    return max(memory_us(target, task.moved_bytes), task.macs / (rate * _size(target)))


def _least_us(target: Target, task: Task) -> float:
    return floor_us(target, task) + LAUNCH_US


def room_us(target: Target, task: Task, best_us: float | None) -> float:
    """How far a call is above its floor. Until it is measured, its kind decides."""
    least_us = _least_us(target, task)
    return task.usual_gain * least_us if best_us is None else max(best_us - least_us, 0.0)


def usual_us(target: Target, task: Task) -> float:
    """The most that cuDNN usually takes; infinite for the kinds on which it may crawl."""
    if task.usual_gain > 1:
        return math.inf
    return (1 + task.usual_gain) * _least_us(target, task)


def may_beat(target: Target, task: Task, rival_us: float) -> bool:
    return _least_us(target, task) < rival_us


def inner_us(target: Target, recipe: Recipe, whole_us: float) -> float:
    """What a rewrite's moves leave of a time, for each call of its inner problem."""
    calls = sum(isinstance(step, InnerCall) for step in recipe.steps)
    return (whole_us - memory_us(target, recipe.moved_bytes)) / calls


def rewrite_may_beat(target: Target, recipe: Recipe, rival_us: float) -> bool:
    return may_beat(target, recipe.inner, inner_us(target, recipe, rival_us))


def resident_blocks(target: Target, threads: int, registers: int, shared_bytes: int) -> int:
    limits = (REGISTERS // (threads * registers), target.shared_bytes // (shared_bytes + 1024))
    return max(1, min(*limits, target.threads // threads, 32))


def l1_bytes(target: Target, shared_bytes: int) -> int:
    return target.shared_bytes + 28 * 1024 - shared_bytes


class Clocks(NamedTuple):
    """What one block takes when it runs alone, and then of each unit that blocks share."""

    alone: float
    issue: float
    l1: float
    tensor_cores: float = 0
    l2: float = 0


# These and the exponent were fitted to some 2,000 timings on an H100.
_WEIGHTS = Clocks(alone=0.75, issue=0.9, l1=0.7, tensor_cores=1.6, l2=0.75)
_MEMORY_WEIGHT = 0.7
_OVERLAP = 1.5


def overlapped(bounds: Iterable[float], power: float) -> float:
    """Limits that are close to each other overlap only in part. A higher power overlaps more."""
    return math.pow(sum(bound**power for bound in bounds), 1 / power)


def kernel_us(target: Target, task: Task, blocks: int, resident: int, clocks: Clocks) -> float:
    each = ceil_div(blocks, target.processors)
    waves = (each / resident + ceil_div(each, resident)) / 2 if each > resident else 1
    alone, *units = (n * weight for n, weight in zip(clocks, _WEIGHTS, strict=True))
    memory = _MEMORY_WEIGHT * memory_us(target, task.moved_bytes) * CLOCKS_PER_US
    bounds = (memory, waves * alone, *(each * n for n in units))
    return LAUNCH_US + overlapped(bounds, _OVERLAP) / CLOCKS_PER_US
