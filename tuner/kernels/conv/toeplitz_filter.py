"""The template of toeplitz_filter.cu: its options, launch shape and estimate."""

import math
from typing import ClassVar

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE, Program
from convtune.tuner.core.sizes import WARP, ceil_div
from convtune.tuner.core.target import Target
from convtune.tuner.kernels.conv import toeplitz
from convtune.tuner.kernels.conv.sum_parts import sum_constants, sum_step, sum_us
from convtune.tuner.kernels.module import Module
from convtune.tuner.kernels.template import Setting, Specialisation
from convtune.tuner.operations.convolution.geometry import Geometry

_FILES = ("conv/roles.cuh", "conv/sum_parts.cuh", "conv/toeplitz.cuh", "conv/toeplitz_filter.cu")
_SCRATCH_BYTES_PER_DIAGONAL = 4 * 2 * 8 * 9
_WRITING_CLOCKS = 250


class ToeplitzFilter(toeplitz.ToeplitzTemplate):
    name: ClassVar = "toeplitz_filter"
    version: ClassVar = 1

    def __init__(self, geometry: Geometry, target: Target) -> None:
        require(geometry.direction is Pass.BACKWARD_FILTER, "it has only the filter gradient")
        super().__init__(geometry, target)

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Specialisation(toeplitz.Tiles(self.roles, self.target, setting))


class _Specialisation:
    def __init__(self, tiles: toeplitz.Tiles) -> None:
        self._tiles, warps = tiles, tiles.threads // WARP
        require(warps >= tiles.channels, "each channel needs a warp")
        self._own_pairs = ceil_div(tiles.roles.lines[0].taps * tiles.pairs, warps // tiles.channels)
        scratch_bytes = warps * tiles.band.diagonals * _SCRATCH_BYTES_PER_DIAGONAL
        self._shared = max(tiles.nbytes, scratch_bytes)
        sums = 4 * self._own_pairs * tiles.fold * tiles.band.diagonals
        operands = 2 * tiles.fold * tiles.plain.row_octets + 8
        prefetched = tiles.window.registers + tiles.plain.registers
        tiles.require_room(prefetched + sums + operands, self._shared)
        self._elements = math.prod(tiles.roles.geometry.w)
        self._parts = tiles.job_blocks * tiles.fold
        self._parts_bytes = 4 * self._parts * self._elements

    def program(self) -> Program:
        tiles = self._tiles
        constants = tiles.constants() | sum_constants(self._parts)
        module = Module(_FILES, tiles.roles.geometry.dtype, constants)
        grid = tiles.blocks, tiles.threads
        steps = (
            module.launch("multiply", *grid, "x", "dy", WORKSPACE, shared_bytes=self._shared),
            sum_step(module, self._elements, self._parts),
        )
        return Program(steps, self._parts_bytes)

    def estimate_us(self) -> float:
        tiles, band = self._tiles, self._tiles.band
        pairs = tiles.strip_sets * self._own_pairs
        busy_us = tiles.kernel_us(
            products=pairs * tiles.fold * band.products,
            fragments=pairs * len(band.octets) + tiles.strip_sets * tiles.plain.row_octets,
            words=0,
            ends=self._own_pairs * tiles.fold * _WRITING_CLOCKS,
        )
        return busy_us + sum_us(tiles.target, self._parts_bytes)
