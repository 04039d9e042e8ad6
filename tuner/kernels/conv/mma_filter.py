"""The template of mma_filter.cu: its options, launch shape and estimate."""

import math
from typing import ClassVar

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE, Program
from convtune.tuner.core.sizes import balanced, ceil_div, round_up
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv.mma import (
    Splits,
    Tiling,
    require_support,
    require_thin,
    tiling_options,
)
from convtune.tuner.kernels.conv.mma_cells import CELL_BYTES, LoadMethod, Packing
from convtune.tuner.kernels.conv.roles import Roles
from convtune.tuner.kernels.conv.sum_parts import sum_constants, sum_step, sum_us
from convtune.tuner.kernels.module import Constant, Module
from convtune.tuner.kernels.template import (
    Setting,
    Specialisation,
    Template,
    grid_options,
    grid_processors,
    most_shared_bytes,
)
from convtune.tuner.operations.convolution.geometry import Geometry

_MOST_FRAGMENTS = 32
_MOST_ROW_TILES = 16
_MOST_WARPS = 12


class MmaFilter(Template):
    name: ClassVar = "mma_filter"
    version: ClassVar = 1

    def __init__(self, geometry: Geometry, target: Target) -> None:
        require(geometry.direction is Pass.BACKWARD_FILTER, "it has only the filter gradient")
        require_support(geometry)
        require_thin(geometry)
        self.roles = Roles.of_filter_gradient(geometry.with_axes(3))
        self.geometry = geometry.with_axes(3)
        super().__init__(geometry.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        return (
            tiling_options(self.geometry)
            | grid_options(self.target)
            | {
                "plain_cells": [2, 4, 8, 16],
                "pixels": [64, 128, 256, 512],
                "rows": [1, 2, 4, 8, _MOST_ROW_TILES],
                "columns": [2, 4, 8],
                "warps": [4, 8],
                "blocks": [1, 2, 3, 4, 6, 8],
            }
        )

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Specialisation(self.roles, self.target, setting)


class _Specialisation:
    """What one setting makes of a warp, a block and the grid."""

    def __init__(self, roles: Roles, target: Target, setting: Setting) -> None:
        self._target = target
        self._roles, self._item = roles, roles.geometry.dtype.itemsize
        packing = Packing.of(setting["bundle"] * roles.plain.group_channels, self._item)
        tiling = self._tiling = Tiling(roles, (1, 1, packing.positions), setting, setting["pixels"])
        plain = tiling.plain_tile(packing, setting["plain_cells"])
        self._plain, self._step_pixels = plain, 32 // self._item
        self._room = round_up(plain.points, self._step_pixels)
        plain.set_plane(self._room)

        rows, columns = (n * CELL_BYTES // self._item for n in (tiling.slots, plain.cells))
        self._row_tiles = balanced(ceil_div(rows, 16), setting["rows"])
        self._column_tiles = balanced(ceil_div(columns, 8), setting["columns"])
        self._row_warps = ceil_div(rows, 16 * self._row_tiles)
        self._column_warps = ceil_div(columns, 8 * self._column_tiles)
        self._fragments = self._row_tiles * self._column_tiles
        team = self._row_warps * self._column_warps
        require(team <= _MOST_WARPS, "a block needs too many warps")
        self._teams = max(1, setting["warps"] // team)
        self._threads = 32 * team * self._teams
        offsets = (self._row_tiles + self._column_tiles) * self._item // 2
        registers = round_up(4 * self._fragments + offsets + 72, 8)
        require(
            self._fragments <= _MOST_FRAGMENTS and registers * self._threads <= 2**16,
            "a block needs too many registers",
        )
        exchanged = (self._teams - 1) * team * self._fragments * 512
        self._shared = max(tiling.window.nbytes + plain.nbytes, exchanged)
        require(self._shared <= most_shared_bytes(self._target), "the tiles outgrow shared memory")
        self._resident = cost_model.resident_blocks(
            self._target, self._threads, registers, self._shared
        )
        self._splits = Splits(tiling, plain, setting["blocks"] * grid_processors(setting))

    def program(self) -> Program:
        g = self._roles.geometry
        constants: dict[str, Constant] = {
            **self._tiling.constants(self._plain.constants()),
            "REVERSED": self._roles.reversed,
            "THREADS": self._threads,
            "RESIDENT": self._resident,
            "PIXEL_ROOM": self._room,
            "ROW_TILES": self._row_tiles,
            "COLUMN_TILES": self._column_tiles,
            "ROW_WARPS": self._row_warps,
            "COLUMN_WARPS": self._column_warps,
            **sum_constants(self._splits.count),
        }
        files = (
            "conv/roles.cuh",
            "conv/sum_parts.cuh",
            "conv/mma_cells.cuh",
            "conv/mma_filter_fragments.cuh",
            "conv/mma_filter.cu",
            "conv/mma_filter_sum.cu",
        )
        module, grid = Module(files, g.dtype, constants), (self._splits.blocks, self._threads)
        steps = (
            module.launch("multiply", *grid, "x", "dy", WORKSPACE, shared_bytes=self._shared),
            sum_step(module, math.prod(g.w), self._splits.count),
        )
        return Program(steps, self._splits.parts_bytes)

    def estimate_us(self) -> float:
        warps = self._threads // 32
        loads = [t.cost(self._item, self._threads) for t in (self._tiling.window, self._plain)]
        issued, l1, fetched, waits = map(sum, zip(*loads, strict=True))
        steps = ceil_div(self._room // self._step_pixels, self._teams)
        operands = self._row_tiles + ceil_div(self._column_tiles, 2)
        tensor, shared = (steps * warps * n for n in (0.8 * self._fragments, 4 * operands))
        multiplies = steps * (self._fragments + operands * (2 if self._item == 2 else 8) + 15)
        if self._item == 2:
            copied = (
                t.loader is LoadMethod.WHOLE_CELLS for t in (self._tiling.window, self._plain)
            )
            waits = max(1, waits - sum(copied))
        serial = cost_model.MEMORY_LATENCY * waits + max(tensor, shared, 2 * multiplies)
        serial += 2 * issued / warps
        issue, l2 = (warps * multiplies + issued) / 4, fetched / cost_model.L2_BYTES_PER_CLOCK
        per_tile = (serial, issue, shared + l1, tensor, l2)
        clocks = cost_model.Clocks(*(self._splits.repeats * n for n in per_tile))
        busy = cost_model.kernel_us(
            self._target, self._roles.geometry, self._splits.blocks, self._resident, clocks
        )
        return busy + sum_us(self._target, self._splits.parts_bytes)
