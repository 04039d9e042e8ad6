"""The template of wgmma_filter.cu: its options, launch shape and estimate."""

import math
from typing import ClassVar

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE, Program
from convtune.tuner.core.sizes import WARP, ceil_div, widest_run
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv import wgmma
from convtune.tuner.kernels.conv.mma import Splits, Tiling, tiling_options
from convtune.tuner.kernels.conv.mma_cells import CELL_BYTES, LoadCost, Packing
from convtune.tuner.kernels.conv.roles import Roles
from convtune.tuner.kernels.conv.sum_parts import sum_constants, sum_step, sum_us
from convtune.tuner.kernels.module import Constant, Module
from convtune.tuner.kernels.template import (
    Setting,
    Specialisation,
    Template,
    grid_options,
    grid_processors,
)
from convtune.tuner.operations.convolution.geometry import Geometry

_FILES = (
    "include/hopper.cuh",
    "conv/roles.cuh",
    "conv/sum_parts.cuh",
    "conv/mma_cells.cuh",
    "conv/mma_filter_fragments.cuh",
    "conv/wgmma.cuh",
    "conv/wgmma_filter.cu",
    "conv/mma_filter_sum.cu",
)


class WgmmaFilter(Template):
    name: ClassVar = "wgmma_filter"
    version: ClassVar = 1
    compiles_slowly: ClassVar = True

    def __init__(self, geometry: Geometry, target: Target) -> None:
        wgmma.require_support(geometry, target)
        require(geometry.direction is Pass.BACKWARD_FILTER, "it has only the filter gradient")
        self.roles = Roles.of_filter_gradient(geometry.with_axes(3))
        super().__init__(geometry.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        return {
            **tiling_options(self.roles.geometry),
            **grid_options(self.target),
            **wgmma.block_options(),
            "cells": [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32],
            "outs": [16, 32, 64, 80, 96, 128, 160, 256],
            "pixels": [64, 128, 192, 256, 384, 512],
        }

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Specialisation(self.roles, self.target, setting)


class _Specialisation:
    """What one setting makes of a block and the grid."""

    def __init__(self, roles: Roles, target: Target, setting: Setting) -> None:
        self._roles, self._target = roles, target
        self._item = roles.geometry.dtype.itemsize
        cell_items = CELL_BYTES // self._item
        packing = Packing.of(setting["bundle"] * roles.plain.group_channels, self._item)
        require(packing.positions == 1, "too few channels fill wgmma's columns")
        tiling = self._tiling = Tiling(roles, (1, 1, 1), setting, setting["pixels"])
        plain = self._plain = tiling.plain_tile(packing, setting["outs"] // cell_items)
        self._steps = ceil_div(plain.points, 2 * cell_items)
        self._room = self._steps * 2 * cell_items
        rows, self._columns = tiling.slots * cell_items, plain.cells * cell_items
        self._groups = wgmma.Warpgroups(setting, rows, self._columns, self._steps)
        self._loaders = self._groups.producers * wgmma.WARPGROUP
        require(2 * self._steps <= self._loaders, "a tile has more pieces than there are producers")

        self._pixel_cells = roles.plain.planar or self._item == 4
        self._pixel_run = 1
        if roles.plain.planar:
            self._pixel_run = widest_run(cell_items, roles.plain.sizes[3], tiling.tile[3])
        # An odd pitch spreads the cells of neighbouring lanes over the banks.
        self._pitch = self._groups.columns + 1
        plain.set_plane(self._room)
        if self._pixel_cells:
            self._plain_cells = 2 * self._steps * self._pitch
        else:
            self._plain_cells = self._groups.columns // cell_items * plain.plane
        stage_bytes = tiling.window.nbytes + self._plain_cells * CELL_BYTES
        self._barrier_bytes = wgmma.barrier_bytes(self._groups.stages)
        self._shared = self._barrier_bytes + self._groups.stages * stage_bytes
        require(self._shared <= target.shared_bytes, "the tiles outgrow shared memory")
        self._splits = Splits(tiling, plain, grid_processors(setting))

    def program(self) -> Program:
        g = self._roles.geometry
        constants: dict[str, Constant] = {
            **self._tiling.constants(self._plain.constants()),
            **self._groups.constants(),
            "REVERSED": self._roles.reversed,
            "THREADS": self._loaders,
            "ROW_WARPS": self._groups.consumers * wgmma.WARPGROUP // WARP,
            "PIXEL_ROOM": self._room,
            "PIXEL_CELLS": self._pixel_cells,
            "PIXEL_RUN": self._pixel_run,
            "PLAIN_PITCH": self._pitch,
            "PLAIN_CELLS": self._plain_cells,
            "BARRIER_BYTES": self._barrier_bytes,
            **sum_constants(self._splits.count),
        }
        module, grid = (
            Module(_FILES, g.dtype, constants),
            (self._splits.blocks, self._groups.threads),
        )
        steps = (
            module.launch("multiply", *grid, "x", "dy", WORKSPACE, shared_bytes=self._shared),
            sum_step(module, math.prod(g.w), self._splits.count),
        )
        return Program(steps, self._splits.parts_bytes)

    def estimate_us(self) -> float:
        window = self._tiling.window
        loads = wgmma.load_cost(window, self._item, self._loaders), self._plain_cost()
        load = LoadCost._make(map(sum, zip(*loads, strict=True)))
        loading = self._groups.loading_clocks(window, load, self._loaders)
        tile = wgmma.TileClocks(
            consumers=self._groups.tensor_clocks,
            producers=loading,
            l1=self._groups.operand_clocks + load.l1_clocks,
            l2=load.l2_bytes / cost_model.L2_BYTES_PER_CLOCK,
        )
        waves = ceil_div(self._splits.blocks, self._target.processors)
        moved, rounds = self._roles.geometry.moved_bytes, waves * self._splits.repeats
        summing = sum_us(self._target, self._splits.parts_bytes)
        multiplying = wgmma.pipeline_us(self._target, moved, rounds, tile, waves * loading)
        return self._groups.length_factor * multiplying + summing

    def _plain_cost(self) -> LoadCost:
        as_channels = wgmma.load_cost(self._plain, self._item, self._loaders)
        if not self._pixel_cells:
            return as_channels
        cells, runs = 2 * self._steps * self._columns, CELL_BYTES // self._item // self._pixel_run
        is_copy = self._item == 2 and runs == 1
        waits = 0 if is_copy else ceil_div(cells, self._loaders * (4 if runs == 8 else 8))
        issued, l1 = cells / WARP * (6 + 4 * runs), cells / 8 * (1 + runs)
        return LoadCost(issued, l1, as_channels.l2_bytes, waits)
