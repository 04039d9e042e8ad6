"""A tile in shared memory, and how it gets there; see mma_cells.cuh."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from convtune.tuner.core.sizes import balanced, ceil_div, power_of_two_from, widest_run
from convtune.tuner.kernels.conv.mma_axis import Lattice
from convtune.tuner.kernels.conv.roles import Images
from convtune.tuner.kernels.module import Constant

CELL_BYTES = 16
BANK_CELLS = 8
"""So many fill the banks of shared memory."""

_WIDEST_RUN = 4


class Packing(NamedTuple):
    """How a bundle's channels fill cells: few enough of them leave room for several positions."""

    channels: int
    cell_channels: int
    positions: int
    cells: int

    @classmethod
    def of(cls, channels: int, itemsize: int) -> "Packing":
        elements = CELL_BYTES // itemsize
        per_cell = min(elements, power_of_two_from(channels))
        return cls(channels, per_cell, elements // per_cell, ceil_div(channels, elements))


class LoadMethod(IntEnum):
    WHOLE_CELLS = 0
    GATHER = 1


class CellTile:
    """`cells` planes, each holding one cell of channels for every point of the lattices."""

    def __init__(
        self,
        images: Images,
        packing: Packing,
        most_cells: int,
        lattices: Sequence[Lattice],
        starts: tuple[int, int],
        pack_gap: int,
        tile_width: int,
    ) -> None:
        """`starts` is the first tile's first column, and the distance to the next tile's."""
        self.images, self.packing, self.lattices = images, packing, lattices
        self.cells = balanced(packing.cells, most_cells)
        self.chunks = ceil_div(packing.cells, self.cells)
        self._pack_gap = pack_gap
        _, depth, height, width = lattices
        whole = packing.positions == 1 and packing.channels % packing.cell_channels == 0
        self.loader = LoadMethod.WHOLE_CELLS if whole and not images.planar else LoadMethod.GATHER
        self.run = 1
        if images.planar and packing.positions == width.spacing == 1:
            self.run = widest_run(_WIDEST_RUN, images.sizes[3], starts[1])
        self._lead = starts[0] % self.run
        self.runs = ceil_div(self._lead + width.extent, self.run)
        # Columns are sorted by their phase in the stride, so neighbouring pixels are neighbours.
        self.phases = max(width.step, 1)
        self._phase_cells = ceil_div(width.extent, self.phases)
        row = self.phases * self._phase_cells
        if tile_width % BANK_CELLS and height.step:
            # Eight pixels that wrap to the next row should still meet eight different banks.
            pitches = range(row, row + BANK_CELLS)
            row = min(pitches, key=lambda p: (p * height.step - tile_width) % BANK_CELLS > 0)
        self.pitches = (depth.extent * height.extent * row, height.extent * row, row, 1)
        self.points = math.prod(lattice.extent for lattice in lattices)
        self.plane = 0
        self.set_plane(lattices[0].extent * self.pitches[0])

    def set_plane(self, least: int) -> None:
        """Pads the planes, so that the cells that a warp writes together are in different banks."""
        together = (
            widest_run(BANK_CELLS, self.cells) if self.loader is LoadMethod.WHOLE_CELLS else 8
        )
        self.plane = least + (BANK_CELLS // together - least) % BANK_CELLS

    @property
    def nbytes(self) -> int:
        return self.cells * self.plane * CELL_BYTES

    @property
    def items(self) -> int:
        """The pieces that threads share out when they load it."""
        return self.cells * self.points // self.lattices[3].extent * self.runs

    def constants(self) -> dict[str, Constant]:
        return {
            "LOADER": self.loader,
            "BUNDLE_CHANNELS": self.packing.channels,
            "CELL_CHANNELS": self.packing.cell_channels,
            "PACK": self.packing.positions,
            "PACK_GAP": self._pack_gap,
            "CELLS": self.cells,
            "CHUNKS": self.chunks,
            "PLANE": self.plane,
            "PITCH": self.pitches,
            "SPACING": tuple(lattice.spacing for lattice in self.lattices),
            "ITEMS": (*(lattice.extent for lattice in self.lattices[:3]), self.runs),
            "COLUMNS": self.lattices[3].extent,
            "RUN": self.run,
            "LEAD": self._lead,
            "PHASES": self.phases,
            "PHASE_CELLS": self._phase_cells,
            "CELLS_TOGETHER": widest_run(self.run, self.cells)
            if self.images.planar
            else self.cells,
        }

    def cost(self, itemsize: int, threads: int) -> "LoadCost":
        warps, width = self.items / 32, self.lattices[3]
        stored = self.cells * self.points / 8
        if self.images.planar:
            reach = width.extent * min(width.spacing, 32 // itemsize) + self.packing.positions - 1
            row_bytes = min(reach * itemsize + 32, self.images.sizes[3] * itemsize + 8)
            channels = min(self.packing.channels, self.cells * self.packing.cell_channels)
            fetched = self.points / width.extent * channels * row_bytes
        else:
            pixel_bytes = min(self.cells * CELL_BYTES, self.packing.channels * itemsize)
            scattered = self.images.channels * itemsize > pixel_bytes
            fetched = self.points * (max(pixel_bytes, 48) if scattered else pixel_bytes)
        if self.loader is LoadMethod.WHOLE_CELLS:
            batches = 1 if itemsize == 2 else ceil_div(self.items, 8 * threads)
            return LoadCost(warps * 25, 2 * stored, fetched, batches)
        loads = min(self.packing.channels, self.packing.cell_channels) * self.packing.positions
        words = loads * ceil_div(self.run * itemsize, 4)
        pixel_lines = self.images.strides[3] * width.spacing * itemsize / 4
        lines = min(32, 3 + pixel_lines / self.cells)
        issued = warps * (30 + 3 * loads + 7 * self.run)
        batches = ceil_div(ceil_div(self.items, threads) * words, 48)
        return LoadCost(issued, stored + warps * loads * lines, fetched, batches)


class LoadCost(NamedTuple):
    issued: float
    l1_clocks: float
    l2_bytes: float
    waits: int
