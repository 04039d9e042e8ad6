"""The two templates of bias_grad.cu, which differ in how the blocks' sums meet."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

from convtune.tuner.core.program import WORKSPACE, Program
from convtune.tuner.core.sizes import LINE_BYTES, VECTOR_BYTES, WARP, ceil_div, power_of_two_from
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import Task, dense_strides
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.flat import flat_constants
from convtune.tuner.kernels.module import Module
from convtune.tuner.kernels.template import (
    Setting,
    Specialisation,
    Template,
    grid_options,
    grid_processors,
)

_SUM_BYTES = 4
_RESIDENT_THREADS = 1024
_LEAST_PLANE_VECTORS = 2
_PART_LOADS = 4
_PART_LANES = 8
_PART_THREADS = 128
_ROUND_TRIP_US = 0.7
_PROCESSOR_BYTES_PER_US = 45e3
_OVERLAP = 4


class _Meeting(IntEnum):
    ALONE = 0
    IN_ORDER = 1
    BY_ATOMICS = 2


class Reduction(Template):
    """Blocks sum rows; a second kernel, where one is needed, adds their sums in a fixed order."""

    name: ClassVar[str] = "reduction"
    version: ClassVar = 1
    _atomic: ClassVar[bool] = False

    def __init__(self, task: Task, target: Target) -> None:
        self._task = task
        super().__init__(task.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        return grid_options(self.target) | {
            "blocks_per_processor": [0, 1, 2, 4, 8],
            "lanes": [1] if _by_planes(self._task) else [4, 8, 16, 32, 64],
            "steps": [4, 8],
            "threads": [128, 256, 512, 1024],
        }

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Sums(self._task, self.target, self._atomic, setting)


class Native(Reduction):
    """Blocks add their sums to float32 totals with atomics, in whatever order they finish."""

    name: ClassVar = "native"
    _atomic: ClassVar = True


def _plane(task: Task) -> int:
    return dense_strides(task.inputs[0].shape, task.layout)[1]


def _by_planes(task: Task) -> bool:
    return _plane(task) * task.dtype.itemsize >= _LEAST_PLANE_VECTORS * VECTOR_BYTES


@dataclass(frozen=True)
class _SumTiles:
    """Each tile is `rows` by `lanes` vectors."""

    tiles: int
    rows: int
    lanes: int
    part: int
    """How many sums the tiles make together."""
    channel_sums: int = 1
    """How many of those in a row are of one channel."""
    plane_vectors: int = 1


def _tiling(task: Task, most_lanes: int) -> _SumTiles:
    shape, plane = task.inputs[0].shape, _plane(task)
    count, channels, vector = math.prod(shape), shape[1], VECTOR_BYTES // task.dtype.itemsize
    if _by_planes(task):
        latest_start = vector - math.gcd(plane, vector)
        vectors = ceil_div(latest_start + plane, vector)
        rows = count // (channels * plane) * vectors
        return _SumTiles(channels, rows, lanes=1, part=channels, plane_vectors=vectors)
    width = math.lcm(channels * plane, vector)
    lanes = min(width // vector, most_lanes)
    return _SumTiles(ceil_div(width, lanes * vector), ceil_div(count, width), lanes, width, plane)


@dataclass(frozen=True)
class _Sums:
    task: Task
    target: Target
    atomic: bool
    setting: Setting

    @cached_property
    def tiling(self) -> _SumTiles:
        return _tiling(self.task, self.setting["lanes"])

    @property
    def channels(self) -> int:
        return self.task.output.shape[0]

    @property
    def depth(self) -> int:
        """Rows that a block reads at once."""
        lanes = self.tiling.lanes
        useful = max(ceil_div(self.tiling.rows, self.setting["steps"]), ceil_div(WARP, lanes))
        return min(self.setting["threads"] // lanes, power_of_two_from(useful))

    @property
    def splits(self) -> int:
        wanted = (
            self.setting["blocks_per_processor"]
            * grid_processors(self.setting)
            // self.tiling.tiles
        )
        return max(1, min(wanted, self.tiling.rows // self.depth))

    @property
    def sums(self) -> int:
        return self.splits * self.tiling.part

    @property
    def meeting(self) -> _Meeting:
        if self.atomic:
            return _Meeting.BY_ATOMICS
        return _Meeting.ALONE if self.sums == self.channels else _Meeting.IN_ORDER

    @property
    def part_depth(self) -> int:
        useful = power_of_two_from(ceil_div(self.sums // self.channels, _PART_LOADS))
        return min(useful, _RESIDENT_THREADS // _PART_LANES)

    @property
    def part_lanes(self) -> int:
        return max(_PART_LANES, _PART_THREADS // self.part_depth)

    @property
    def rounds_totals(self) -> bool:
        """Atomics add in float32, so for a narrower output the totals are in the workspace."""
        return self.atomic and self.task.dtype is not DType.FLOAT32

    def program(self) -> Program:
        constants = {
            **flat_constants(self.task.inputs[0].shape, self.task.layout),
            "BY_PLANES": _by_planes(self.task),
            "PLANE_VECTORS": self.tiling.plane_vectors,
            "TILES": self.tiling.tiles,
            "SPLITS": self.splits,
            "LANES": self.tiling.lanes,
            "DEPTH": self.depth,
            "STEPS": self.setting["steps"],
            "MEETING": self.meeting.value,
            "PART": self.tiling.part,
            "CHANNEL_SUMS": self.tiling.channel_sums,
            "PART_LANES": self.part_lanes,
            "PART_DEPTH": self.part_depth,
        }
        module = Module(("include/flat.cuh", "bias/bias_grad.cu"), self.task.dtype, constants)
        grid = self.tiling.tiles * self.splits, self.tiling.lanes * self.depth
        steps, kept = [module.launch("sum_rows", *grid, "dy", "db", WORKSPACE)], 0
        if self.meeting is _Meeting.IN_ORDER:
            grid = ceil_div(self.channels, self.part_lanes), self.part_lanes * self.part_depth
            steps.append(module.launch("sum_parts", *grid, "db", WORKSPACE))
            kept = self.sums
        if self.atomic:
            steps.insert(0, module.each_element("clear_totals", self.channels, "db", WORKSPACE))
        if self.rounds_totals:
            steps.append(module.each_element("round_totals", self.channels, "db", WORKSPACE))
            kept = self.channels
        return Program(tuple(steps), kept * _SUM_BYTES, not self.atomic)

    def estimate_us(self) -> float:
        """The slowest of memory, the busiest multiprocessor and a thread's chain of loads."""
        tiling, steps = self.tiling, self.setting["steps"]
        threads, rows = tiling.lanes * self.depth, ceil_div(tiling.rows, self.splits)
        each = ceil_div(tiling.tiles * self.splits, self.target.processors)
        waves = ceil_div(each, _RESIDENT_THREADS // threads)
        run_bytes = tiling.lanes * VECTOR_BYTES
        # Blocks that share rows each read short runs of them, which memory serves less well.
        scattered = tiling.tiles > 1 and not _by_planes(self.task)
        waste = 1 + scattered * LINE_BYTES / run_bytes / 10
        bounds = (
            cost_model.memory_us(self.target, self.task.moved_bytes) * waste,
            each * rows * run_bytes / _PROCESSOR_BYTES_PER_US,
            waves * (1 + ceil_div(rows, self.depth * steps)) * _ROUND_TRIP_US,
        )
        reading = math.pow(sum(bound**_OVERLAP for bound in bounds), 1 / _OVERLAP)
        meeting = cost_model.memory_us(self.target, 4 * self.sums * _SUM_BYTES)
        block_sum = threads / 1e4 + (steps + tiling.lanes / 100) / 1e3
        launches = 1 + (self.meeting is not _Meeting.ALONE) + self.rounds_totals
        return launches * cost_model.LAUNCH_US + reading + meeting + block_sum
