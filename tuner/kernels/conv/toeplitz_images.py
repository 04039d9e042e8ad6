"""The template of toeplitz_images.cu: its options, launch shape and estimate."""

import math
from typing import ClassVar

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import Program
from convtune.tuner.core.sizes import WARP, ceil_div, round_up
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv import toeplitz
from convtune.tuner.kernels.conv.mma_cells import CELL_BYTES
from convtune.tuner.kernels.conv.roles import images_arguments
from convtune.tuner.kernels.module import Constant, Module
from convtune.tuner.kernels.template import Setting, Specialisation
from convtune.tuner.operations.convolution.geometry import Geometry

_FILES = ("conv/roles.cuh", "include/epilogue.cuh", "conv/toeplitz.cuh", "conv/toeplitz_images.cu")
# The loop that loads them is unrolled.
_MOST_OWN_TAPS = 64


class ToeplitzImages(toeplitz.ToeplitzTemplate):
    name: ClassVar = "toeplitz"
    version: ClassVar = 1

    def __init__(self, geometry: Geometry, target: Target) -> None:
        require(geometry.direction is not Pass.BACKWARD_FILTER, "it has no filter gradient")
        super().__init__(geometry, target)

    def _specialise(self, setting: Setting) -> Specialisation:
        return _Specialisation(toeplitz.Tiles(self.roles, self.target, setting))


class _Specialisation:
    def __init__(self, tiles: toeplitz.Tiles) -> None:
        self._tiles, self._depth = tiles, tiles.roles.lines[0].taps
        taps = tiles.channels * math.prod(tiles.roles.geometry.w[2:])
        self._own_taps = ceil_div(taps, tiles.threads)
        require(self._own_taps <= _MOST_OWN_TAPS, "a thread has too many taps to load")
        rows = self._depth * (2 * tiles.pairs + tiles.fold - 1)
        # The kernel's TABLE_PITCH: a row ends with the furthest word that any lane reads.
        pitch = toeplitz.OCTET * tiles.band.diagonals + 5 + tiles.octet_cells
        table_bytes = 4 * tiles.channels * rows * pitch
        self._shared = tiles.nbytes + round_up(table_bytes, CELL_BYTES) + 4 * tiles.channels
        self._sums = 4 * tiles.fold * tiles.plain.row_octets
        operands = 2 * tiles.fold * tiles.band.diagonals + 8
        tiles.require_room(tiles.window.registers + self._sums + operands, self._shared)

    def program(self) -> Program:
        tiles, g = self._tiles, self._tiles.roles.geometry
        constants: dict[str, Constant] = {
            **tiles.constants(),
            **g.epilogue.constants(),
            "REVERSED": tiles.roles.reversed,
        }
        module, grid = Module(_FILES, g.dtype, constants), (tiles.blocks, tiles.threads)
        step = module.launch("multiply", *grid, *images_arguments(g), shared_bytes=self._shared)
        return Program((step,))

    def estimate_us(self) -> float:
        tiles, band = self._tiles, self._tiles.band
        sets = ceil_div(tiles.channels * tiles.strip_sets, tiles.threads // WARP)
        pairs = sets * self._depth * tiles.pairs
        return tiles.kernel_us(
            products=pairs * tiles.fold * band.products,
            fragments=pairs * len(band.octets),
            words=pairs * (tiles.fold + 1) * band.diagonals + sets * self._sums // 2,
            ends=cost_model.MEMORY_LATENCY + self._own_taps * tiles.threads / 4,
        )
