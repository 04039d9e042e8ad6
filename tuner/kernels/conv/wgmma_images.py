"""The template of wgmma_images.cu: its options, launch shape and estimate."""

import math
from typing import ClassVar

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE, Program
from convtune.tuner.core.sizes import LINE_BYTES, WARP, balanced, ceil_div, rising, round_up
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv import wgmma
from convtune.tuner.kernels.conv.mma import Tiling, tiling_options
from convtune.tuner.kernels.conv.mma_cells import CELL_BYTES
from convtune.tuner.kernels.conv.mma_output import Columns, OutputTile, fold_options
from convtune.tuner.kernels.conv.roles import Roles, images_arguments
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
    "include/epilogue.cuh",
    "conv/mma_cells.cuh",
    "conv/mma_weights.cuh",
    "conv/mma_output.cuh",
    "conv/wgmma.cuh",
    "conv/wgmma_images.cu",
)
_OUTS = (16, 32, 64, 96, 128, 160, 256)
_PACK_THREADS = 256
_MOST_PACKED_BYTES = 2**28
_BATCH_BYTES = 12 * 1024
_MOST_BATCHES = 32
# Two batches are in use at the step between them, and the others hide a copy's latency.
_STREAMED_BATCHES = range(3, 6)


class WgmmaImages(Template):
    name: ClassVar = "wgmma"
    version: ClassVar = 1
    compiles_slowly: ClassVar = True

    def __init__(self, geometry: Geometry, target: Target) -> None:
        wgmma.require_support(geometry, target)
        require(geometry.direction is not Pass.BACKWARD_FILTER, "it has no filter gradient")
        self.roles = Roles.of(geometry.with_axes(3), geometry.direction is Pass.BACKWARD_DATA)
        super().__init__(geometry.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        channels = round_up(self.roles.plain.channels, 8)
        return {
            **tiling_options(self.roles.geometry),
            **fold_options(self.roles),
            **grid_options(self.target),
            **wgmma.block_options(),
            "outs": rising(min(most, channels) for most in _OUTS),
            "pixels": [128, 64, 192, 256, 384, 512, 768, 1024],
        }

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Specialisation(self.roles, self.target, setting)


class _Specialisation:
    """What one setting makes of a block and the grid."""

    def __init__(self, roles: Roles, target: Target, setting: Setting) -> None:
        self._roles, self._target = roles, target
        columns = self._columns = Columns(roles, setting)
        tiling = self._tiling = Tiling(roles, columns.folds, setting, setting["pixels"])
        self._steps = ceil_div(tiling.slots, 2)
        self._groups = wgmma.Warpgroups(setting, math.prod(tiling.tile), columns.count, self._steps)
        self._movers = self._groups.producers * wgmma.WARPGROUP - WARP
        self._output = OutputTile(roles, columns, tiling.tile)

        self._jobs = tiling.bundles * columns.blocks
        self._work = self._jobs * math.prod(tiling.tiles)
        require(self._work < 2**30, "it has too many tiles")
        self._step_bytes = 2 * self._groups.columns * CELL_BYTES
        self._job_bytes = tiling.window.chunks * self._steps * self._step_bytes
        self._packed_bytes = self._jobs * self._job_bytes
        require(self._packed_bytes <= _MOST_PACKED_BYTES, "the filter is too large")

        is_full = self._groups.rows * self._groups.columns == self._output.elements
        self._spare_cells = 0 if is_full else self._groups.consumers * wgmma.WARPGROUP
        self._barrier_bytes = wgmma.barrier_bytes(_MOST_BATCHES + self._groups.stages + 1)
        tiles_bytes = self._groups.stages * tiling.window.nbytes + self._output.nbytes
        taken = self._barrier_bytes + tiles_bytes + self._spare_cells * CELL_BYTES
        self._place_filter(target.shared_bytes - taken, grid_processors(setting))
        self._shared = taken + self._batches * self._batch * self._step_bytes

    def _place_filter(self, free_bytes: int, processors: int) -> None:
        """Whole in shared memory if it fits and no block changes job; or else through a ring."""
        self._batch = balanced(self._steps, max(1, _BATCH_BYTES // self._step_bytes))
        room = free_bytes // (self._batch * self._step_bytes)
        whole = self._tiling.window.chunks * ceil_div(self._steps, self._batch)
        self._rounds = ceil_div(self._work, processors)
        one_job_each = min(self._work, processors // self._jobs * self._jobs)
        self._keeps_filter = (
            whole <= min(room, _MOST_BATCHES) and one_job_each * self._rounds >= self._work
        )
        if self._keeps_filter:
            self._batches, self._blocks = whole, one_job_each
        else:
            require(room >= _STREAMED_BATCHES[0], "the tiles outgrow shared memory")
            self._batches = min(room, _STREAMED_BATCHES[-1])
            self._blocks = min(self._work, processors)

    def program(self) -> Program:
        g = self._roles.geometry
        constants: dict[str, Constant] = {
            **self._tiling.constants({"BUNDLE_CHANNELS": self._columns.channels}),
            **self._groups.constants(),
            **self._output.constants(),
            **g.epilogue.constants(),
            "THREADS": self._movers,
            "PACK_THREADS": _PACK_THREADS,
            "GRID": self._blocks,
            "PIXEL_ROOM": self._groups.rows,
            "SPARE_CELLS": self._spare_cells,
            "BATCH": self._batch,
            "FILTER_STAGES": self._batches,
            "KEEPS_FILTER": self._keeps_filter,
            "BARRIER_BYTES": self._barrier_bytes,
        }
        module = Module(_FILES, g.dtype, constants)
        window, weights, plain, bias = images_arguments(g)
        packing = ceil_div(self._packed_bytes, 4 * _PACK_THREADS), _PACK_THREADS
        grid, multiplied = (self._blocks, self._groups.threads), (window, plain, WORKSPACE, bias)
        steps = (
            module.launch("pack_filter", *packing, weights, WORKSPACE),
            module.launch("multiply", *grid, *multiplied, shared_bytes=self._shared),
        )
        return Program(steps, self._packed_bytes)

    def estimate_us(self) -> float:
        g, window, output = self._roles.geometry, self._tiling.window, self._output
        load = wgmma.load_cost(window, g.dtype.itemsize, self._movers)
        loading = self._groups.loading_clocks(window, load, self._movers)
        writing = 160 * output.elements / output.run / self._movers
        # Bulk copies run far ahead of the products, and so cost less than their bytes.
        streamed = 0 if self._keeps_filter else self._job_bytes / 5
        tile = wgmma.TileClocks(
            consumers=window.chunks * self._groups.tensor_clocks + output.nbytes / 64,
            producers=window.chunks * loading + writing,
            l1=window.chunks * (self._groups.operand_clocks + load.l1_clocks)
            + (streamed + output.nbytes) / 128,
            l2=(window.chunks * load.l2_bytes + streamed + output.l2_bytes)
            / cost_model.L2_BYTES_PER_CLOCK,
        )
        ends = loading + max(writing, output.l2_bytes / cost_model.L2_BYTES_PER_CLOCK)
        moved = g.moved_bytes + 1.4 * self._split_line_bytes()
        packing = cost_model.LAUNCH_US + cost_model.memory_us(self._target, self._packed_bytes)
        multiplying = wgmma.pipeline_us(self._target, moved, self._rounds, tile, ends)
        return self._groups.length_factor * multiplying + packing

    def _split_line_bytes(self) -> float:
        """How much more memory is touched when narrow tiles share lines of channels first.

        Blocks that stay for many tiles drift apart, so L2 seldom joins their pieces.
        """
        plain, item = self._roles.plain, self._roles.geometry.dtype.itemsize
        if not plain.planar or self._tiling.tiles[3] == 1:
            return 0
        wide = self._tiling.tile[3] * self._columns.folds[2]
        return math.prod(plain.sizes) * plain.channels * max(LINE_BYTES / wide - item, 0)
