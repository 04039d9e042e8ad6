"""The constants, launch shape and estimate of sum_parts.cuh."""

from convtune.tuner.core.program import WORKSPACE, KernelLaunch
from convtune.tuner.core.sizes import ceil_div, power_of_two_from
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.module import Constant, Module

_THREADS = 256
_LOADS_PER_THREAD = 4


def sum_lanes(splits: int) -> int:
    return min(32, power_of_two_from(ceil_div(splits, _LOADS_PER_THREAD)))


def sum_constants(splits: int) -> dict[str, Constant]:
    return {"SPLITS": splits, "SUM_LANES": sum_lanes(splits)}


def sum_step(module: Module, elements: int, splits: int) -> KernelLaunch:
    blocks = ceil_div(elements * sum_lanes(splits), _THREADS)
    return module.launch("sum_parts", blocks, _THREADS, "dw", WORKSPACE)


def sum_us(target: Target, parts_bytes: int) -> float:
    return cost_model.LAUNCH_US + cost_model.memory_us(target, 3 * parts_bytes)
