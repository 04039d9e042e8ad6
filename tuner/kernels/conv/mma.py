"""What the tensor-core templates share: their support, and how they tile a layer."""

import math
from collections.abc import Sequence

from convtune.tuner.core.errors import require
from convtune.tuner.core.sizes import balanced, ceil_div, rising, round_up
from convtune.tuner.kernels.conv.mma_axis import Lattice, batch_axis, mma_axis
from convtune.tuner.kernels.conv.mma_cells import CELL_BYTES, CellTile, Packing
from convtune.tuner.kernels.conv.roles import Roles
from convtune.tuner.kernels.module import Constant
from convtune.tuner.kernels.template import Setting
from convtune.tuner.operations.convolution.geometry import Geometry

_MOST_THIN_CHANNELS = 128
_MOST_STRIDE = 16
_MOST_TAPS = 256
_MOST_BUNDLE_CHANNELS = 64
_MOST_PARTS_BYTES = 2**30
_WIDTHS = (4, 8, 16, 32, 64, 128, 256, 512)


def require_tensor_cores(g: Geometry) -> None:
    require(g.may_use_tensor_cores, "tensor cores would use TF32, which this problem forbids")


def require_support(g: Geometry) -> None:
    require_tensor_cores(g)
    require(max(g.stride) <= _MOST_STRIDE, f"a stride must be at most {_MOST_STRIDE}")
    require(max(g.w[2:]) <= _MOST_TAPS, f"a filter must be at most {_MOST_TAPS} wide")


def require_thin(g: Geometry) -> None:
    require(
        min(g.w[1], g.w[0] // g.groups) <= _MOST_THIN_CHANNELS,
        f"a group must have at most {_MOST_THIN_CHANNELS} inputs or outputs",
    )


def tiling_options(g: Geometry) -> dict[str, list[int]]:
    widest = max(g.w[1], g.w[0] // g.groups)
    merged = (n for n in range(2, _MOST_BUNDLE_CHANNELS // widest + 1) if g.groups % n == 0)
    longest = max(g.x[4], g.y[4])
    return {
        "bundle": [1, *merged],
        "w": [width for width in _WIDTHS if width < max(2 * longest, 8)],
        "d": rising(min(depth, max(g.x[2], g.y[2])) for depth in (1, 2, 4, 8)),
        "cells": [1, 2, 4, 8, 16] if widest > 4 or g.groups > 1 else [1],
    }


class Tiling:
    """A box of at most `pixels` pixels, and the window tile that it reads."""

    def __init__(self, roles: Roles, folds: Sequence[int], setting: Setting, pixels: int) -> None:
        g = roles.geometry
        self.roles = roles
        self.bundles = g.groups // setting["bundle"]
        lines = zip(roles.lines, folds, strict=True)
        self.axes = [batch_axis(g.x[0]), *(mma_axis(line, fold) for line, fold in lines)]
        batch, depth, height, width = (axis.pixels for axis in self.axes)
        wide = balanced(width, min(setting["w"], pixels))
        if wide < width:
            wide = round_up(wide, min(8, setting["w"]))
        deep = balanced(depth, min(setting["d"], pixels // wide))
        high = balanced(height, pixels // (wide * deep))
        if high == height:
            deep = balanced(depth, pixels // (wide * high))
        many = balanced(batch, pixels // (wide * high * deep)) if high == height else 1
        self.tile = (many, deep, high, wide)
        self.tiles = tuple(map(ceil_div, (batch, depth, height, width), self.tile))
        channels = setting["bundle"] * roles.window.group_channels
        packing, across = Packing.of(channels, g.dtype.itemsize), self.axes[3]
        self.packed = [*self.axes[:3], across.packed(packing.positions)]
        lattices = [axis.lattice(size) for axis, size in zip(self.packed, self.tile, strict=True)]
        starts = (across.origin, wide * across.step * (wide < width))
        self.window = CellTile(
            roles.window, packing, setting["cells"], lattices, starts, across.gap, wide
        )
        self.slots = math.prod(axis.reads for axis in self.packed) * self.window.cells

    def plain_tile(self, packing: Packing, most_cells: int) -> CellTile:
        """The box's own pixels, which a filter gradient multiplies by the window."""
        *rest, wide = self.tile
        fold = packing.positions
        lattices = [*(Lattice(1, 0, 0, size) for size in rest), Lattice(fold, 1, 0, wide)]
        starts = (0, wide * fold * (self.tiles[3] > 1))
        return CellTile(self.roles.plain, packing, most_cells, lattices, starts, 1, wide)

    def constants(self, plain: dict[str, Constant]) -> dict[str, Constant]:
        """For mma_cells.cuh. `plain` holds those of the other side that the kernel uses."""
        window = self.window.constants()
        per_axis = ("fold", "step", "origin", "per_read", "per_fold", "shift")
        return {
            **self.roles.constants(),
            **{name: (v, plain[name]) if name in plain else (v,) for name, v in window.items()},
            **{name.upper(): tuple(getattr(a, name) for a in self.axes) for name in per_axis},
            "READS": tuple(axis.reads for axis in self.packed),
            "READ_GAP": tuple(lattice.gap for lattice in self.window.lattices),
            "PIXEL_STEP": tuple(lattice.step for lattice in self.window.lattices),
            "DILATION": (1, *self.roles.geometry.dilation),
            "TILE": self.tile,
            "TILES": self.tiles,
        }


class Splits:
    """A filter gradient's tiles, dealt to about `wanted_blocks`; see mma_filter_sum.cu.

    Each product has `count` blocks, which take `repeats` tiles each and write a partial sum.
    """

    def __init__(self, tiling: Tiling, plain: CellTile, wanted_blocks: int) -> None:
        jobs, tiles = tiling.bundles * plain.chunks * tiling.window.chunks, math.prod(tiling.tiles)
        self.repeats = ceil_div(tiles, max(1, wanted_blocks // jobs))
        self.count = ceil_div(tiles, self.repeats)
        self.blocks = jobs * self.count
        cell_items = CELL_BYTES // tiling.roles.geometry.dtype.itemsize
        self.parts_bytes = 4 * self.blocks * tiling.slots * plain.cells * cell_items**2
        require(self.parts_bytes <= _MOST_PARTS_BYTES, "the partial sums are too large")
