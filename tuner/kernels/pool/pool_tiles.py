"""The template of pool_tiles.cu."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from convtune.tuner.core.errors import require
from convtune.tuner.core.program import Program
from convtune.tuner.core.sizes import (
    LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP,
    ceil_div,
    rising,
    round_up,
    widest_run,
)
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import INDEX_BYTES, Array
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.module import Constant
from convtune.tuner.kernels.pool.common import pool_arguments, pool_module
from convtune.tuner.kernels.template import Setting, Specialisation, Template
from convtune.tuner.operations.pool.axis import Axis, Routing
from convtune.tuner.operations.pool.gradient import PoolGradient

_AXIS_NAMES = ("depth", "height", "width")
_MOST_STRIDES = 8
_MOST_ELEMENTS = 128
_MOST_TAPS = 1300
_MOST_LOADED_WORDS = 160
_MOST_STAGED_BYTES = 48 * 1024
_MOST_POSITIONS = 2**29
_MOST_UNITS = 2**31
_PARTIAL_SECTOR_COST = 4
_WORDS_PER_BURST = 64
_LOCKSTEP_COST = 0.3
_OPTIMISM = 0.75
"""A setting is tried only if its estimate is near the time to beat, so estimates lean low."""


class PoolTiles(Template):
    name: ClassVar = "pool_tiles"
    version: ClassVar = 1

    def __init__(self, task: PoolGradient, target: Target) -> None:
        self._task = task
        padded = math.prod(axis.before + axis.size + axis.after + axis.stride for axis in task.axes)
        require(padded * task.inner < _MOST_POSITIONS, "offsets within an image must fit 32 bits")
        super().__init__(task.dtype, target)
        # The smallest tile says what is too large, if anything is.
        self._specialise(self._whole({}))

    def _options(self) -> dict[str, list[int]]:
        task = self._task
        lanes = widest_run(VECTOR_BYTES // task.dtype.itemsize, task.inner)
        return {
            **dict(zip(_AXIS_NAMES, map(_tile_sizes, task.three_axes), strict=True)),
            "lanes": [1 << power for power in range(lanes.bit_length())],
            "threads": [128, 256],
            "staged": [0, 1],
        }

    def _specialise(self, setting: Setting) -> Specialisation:
        sizes = (setting[name] for name in _AXIS_NAMES)
        cuts = tuple(map(_Cut, self._task.three_axes, sizes))
        staged = bool(setting["staged"])
        return _TiledLaunch(
            self._task, self.target, cuts, setting["lanes"], setting["threads"], staged
        )


def _tile_sizes(axis: Axis) -> list[int]:
    strides = (1 << power for power in range(_MOST_STRIDES.bit_length()))
    return rising(min(count * axis.stride, axis.size) for count in strides)


class _Cut(NamedTuple):
    """An axis cut into tiles, whose size is a multiple of the stride unless there is only one."""

    axis: Axis
    tile: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.size, self.tile)

    @property
    def windows(self) -> range:
        """Those that reach a tile, counted from the one at its origin."""
        axis = self.axis
        if self.tiles == 1:
            return range(axis.windows)
        first = ceil_div(axis.before - axis.window + 1, axis.stride)
        return range(first, (self.tile - 1 + axis.before) // axis.stride + 1)

    @property
    def inputs(self) -> range:
        """What those windows cover."""
        axis, windows = self.axis, self.windows
        last_start = windows[-1] * axis.stride - axis.before
        return range(windows[0] * axis.stride - axis.before, last_start + axis.window)


class _ThreadAccess(NamedTuple):
    """How a thread reads or writes one tensor."""

    pooled: bool
    spans: tuple[range, ...]
    run: int
    itemsize: int


@dataclass(frozen=True)
class _TiledLaunch:
    task: PoolGradient
    target: Target
    cuts: tuple[_Cut, ...]
    lanes: int
    threads: int
    staged: bool

    def __post_init__(self) -> None:
        require(
            self.elements <= _MOST_ELEMENTS
            and self.taps <= _MOST_TAPS
            and self.loaded_words <= _MOST_LOADED_WORDS,
            "a tile and its windows must fit a thread's registers",
        )
        require(self.units < _MOST_UNITS, "tiles must be counted in 32 bits")
        require(self.block_units, "a block that stages its tiles must cover whole rows")
        require(self.shared_bytes <= _MOST_STAGED_BYTES, "the staged tiles must fit shared memory")

    @property
    def elements(self) -> int:
        return math.prod(cut.tile for cut in self.cuts) * self.lanes

    @property
    def windows(self) -> int:
        return math.prod(len(cut.windows) for cut in self.cuts) * self.lanes

    @property
    def taps(self) -> int:
        return self.windows * math.prod(axis.window for axis in self.task.axes)

    @property
    def groups(self) -> int:
        return self.task.inner // self.lanes

    @property
    def units(self) -> int:
        """Each is one thread's work."""
        return self.task.outer * math.prod(cut.tiles for cut in self.cuts) * self.groups

    @property
    def block_units(self) -> int:
        if not self.staged:
            return self.threads
        depth, height, width = self.cuts
        contiguous = self.groups * width.tiles * (height.tiles if depth.tile > 1 else 1)
        return self.threads // contiguous * contiguous

    @property
    def blocks(self) -> int:
        return ceil_div(self.units, self.block_units)

    @property
    def shared_bytes(self) -> int:
        tile_bytes = self.elements * self.task.dtype.itemsize
        return self.block_units * tile_bytes + VECTOR_BYTES if self.staged else 0

    def run(self, pooled: bool) -> int:
        """The elements that are aligned in every row and every tile."""
        if self.task.inner > 1:
            return self.lanes
        width = self.cuts[-1]
        extent = width.axis.windows if pooled else width.axis.size
        step = width.tile // width.axis.stride if pooled else width.tile
        most = VECTOR_BYTES // self.task.dtype.itemsize
        return widest_run(most, extent, step if width.tiles > 1 else 0)

    @cached_property
    def reads(self) -> list[_ThreadAccess]:
        task, windows = self.task, tuple(cut.windows for cut in self.cuts)
        reads = [_ThreadAccess(True, windows, self.run(pooled=True), task.dtype.itemsize)]
        if task.routing is Routing.TO_INDEX:
            reads.append(_ThreadAccess(True, windows, min(self.run(pooled=True), 2), INDEX_BYTES))
        if task.routing is Routing.TO_MAXIMUM:
            reads.append(self.write._replace(spans=tuple(cut.inputs for cut in self.cuts)))
        return reads

    @property
    def write(self) -> _ThreadAccess:
        spans = tuple(range(cut.tile) for cut in self.cuts)
        return _ThreadAccess(False, spans, self.run(pooled=False), self.task.dtype.itemsize)

    @cached_property
    def loaded_words(self) -> float:
        def words(access: _ThreadAccess) -> float:
            each = access.itemsize / 4 if access.run > 1 else 1
            return math.prod(map(len, access.spans)) * self.lanes * each

        return sum(map(words, self.reads))

    @property
    def resident(self) -> int:
        """Few enough blocks for all of a thread's loads to be in flight at once."""
        spare = 56 if self.task.routing is Routing.TO_MAXIMUM else 32
        registers = round_up(int(self.loaded_words) + spare, 8)
        return cost_model.resident_blocks(self.target, self.threads, registers, self.shared_bytes)

    def program(self) -> Program:
        constants: dict[str, Constant] = {
            "TILE": tuple(cut.tile for cut in self.cuts),
            "TILES": tuple(cut.tiles for cut in self.cuts),
            "FIRST_WINDOW": tuple(cut.windows[0] for cut in self.cuts),
            "REACH": tuple(len(cut.windows) for cut in self.cuts),
            "LANES": self.lanes,
            "X_RUN": self.run(pooled=False),
            "Y_RUN": self.run(pooled=True),
            "THREADS": self.threads,
            "RESIDENT": self.resident,
            "BLOCK_UNITS": self.block_units,
            "STAGED": int(self.staged),
        }
        module = pool_module(self.task, "pool/pool_element.cuh", "pool/pool_tiles.cu", **constants)
        grid, arguments = (self.blocks, self.threads), pool_arguments(self.task)
        step = module.launch("pool_tiles", *grid, *arguments, shared_bytes=self.shared_bytes)
        return Program((step,))

    def estimate_us(self) -> float:
        warps = self.threads // WARP
        accesses = [*self.reads, self.write]
        instructions = self._arithmetic() + 2 * sum(map(self._count, accesses))
        lines = sum(self._count(a) * len(self._touched(a, LINE_BYTES)) for a in accesses)
        waits = 1 + self.loaded_words / _WORDS_PER_BURST + self.staged / 2
        clocks = cost_model.Clocks(
            alone=cost_model.MEMORY_LATENCY * waits + 2 * instructions,
            issue=warps * instructions / 3,
            l1=warps * (lines + self.staged * self.elements * self.task.dtype.itemsize / 2),
            l2=(self._read_bytes() + self._written_bytes()) / cost_model.L2_BYTES_PER_CLOCK,
        )
        # A block's warps load at the same time, so only another block can hide the wait.
        lockstep = _OPTIMISM + _LOCKSTEP_COST / self.resident
        # Equal estimates would stand for one program.
        apart = self.threads + sum(cut.tile / 3**axis for axis, cut in enumerate(self.cuts))
        us = cost_model.kernel_us(self.target, self.task, self.blocks, self.resident, clocks)
        return us * lockstep + apart / 1e6

    def _arithmetic(self) -> float:
        """A thread's instructions, apart from its loads and stores."""
        task = self.task
        terms = self.elements * math.prod(axis.window / axis.stride for axis in task.axes)
        if task.routing is Routing.TO_MAXIMUM:
            paired = self.lanes > 1 and task.dtype.itemsize == 2
            routing = self.taps * 1.5 + terms * 2 if paired else self.taps * 3 + terms * 1.5
        else:
            routing = self.windows * 2 + terms * (1 if task.averages else 2)
        return 50 + routing + self.elements / 2 + self.staged * (80 + self.elements)

    def _count(self, access: _ThreadAccess) -> int:
        """A thread's loads or stores."""
        *rows, columns = access.spans
        first, last = columns.start * self.lanes, columns.stop * self.lanes - 1
        return math.prod(map(len, rows)) * (last // access.run - first // access.run + 1)

    @cached_property
    def _first_warp(self) -> tuple[Array, ...]:
        """Each thread's outer index, its tile along each axis, and its group of lanes."""
        shape = (self.task.outer, *(cut.tiles for cut in self.cuts), self.groups)
        return np.unravel_index(np.arange(min(WARP, self.units)), shape)

    def _touched(self, access: _ThreadAccess, piece_bytes: int) -> set[int]:
        """The pieces of memory that one instruction of the first warp touches."""
        offsets, *tiles, groups = self._first_warp
        for (axis, size), tile in zip(self.cuts, tiles, strict=True):
            pooled = offsets * axis.windows + tile * (size // axis.stride)
            offsets = pooled if access.pooled else offsets * axis.size + tile * size
        offsets = offsets * self.task.inner + groups * self.lanes
        return set((offsets * access.itemsize // piece_bytes).tolist())

    def _read_bytes(self) -> float:
        """A block's reads. L1 serves what its tiles share, but not what blocks share."""
        total = 0.0
        for access in self.reads:
            tiles = self.block_units / self.groups
            positions = min(tiles, 1)
            for cut, span in zip(reversed(self.cuts), reversed(access.spans), strict=True):
                along = min(max(tiles, 1), cut.tiles)
                step = cut.tile / cut.axis.stride if access.pooled else cut.tile
                positions *= (along - 1) * step + len(span)
                tiles /= cut.tiles
            total += positions * max(tiles, 1) * self.task.inner * access.itemsize
        return total

    def _written_bytes(self) -> float:
        """A block's writes, where narrow stores and the sectors that they do not fill cost more."""
        write = self.write
        nbytes = self.block_units * self.elements * write.itemsize
        if self.staged:
            return nbytes
        run_bytes = write.run * write.itemsize
        stored_bytes = min(WARP, self.units) * run_bytes
        waste = len(self._touched(write, SECTOR_BYTES)) * SECTOR_BYTES / stored_bytes - 1
        return nbytes * (1 + _PARTIAL_SECTOR_COST * waste + (3 / run_bytes) ** 2)
