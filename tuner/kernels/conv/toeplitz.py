"""What the two Toeplitz templates share: their support, their tiles and their grid."""

import math
from typing import NamedTuple, Self

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.sizes import (
    LINE_BYTES,
    SECTOR_BYTES,
    WARP,
    Sizes,
    balanced,
    ceil_div,
    rising,
    round_up,
    widest_run,
)
from convtune.tuner.core.spelling import Layout
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv.mma import require_tensor_cores
from convtune.tuner.kernels.conv.mma_cells import BANK_CELLS, CELL_BYTES
from convtune.tuner.kernels.conv.roles import Images, Roles
from convtune.tuner.kernels.module import Constant
from convtune.tuner.kernels.template import Setting, Template, grid_options, grid_processors
from convtune.tuner.operations.convolution.geometry import Geometry

OCTET = 8
"""The positions of a row that a block of the Toeplitz matrix spans."""

_ITEM_POSITIONS = 4
_MOST_TAPS = 64
_MOST_REGISTERS = 255
_SPARE_REGISTERS = 28
_NARROW_TAPS = 3

# These were fitted to timings on an H200, as were the weights in the estimates.
_ISSUE_RATE = 12
_START_CLOCKS = 4800


class ToeplitzTemplate(Template):
    def __init__(self, g: Geometry, target: Target) -> None:
        require_tensor_cores(g)
        require(g.x[1] == g.y[1] == g.groups, "each group must have one input and one output")
        require({*g.stride, *g.dilation} == {1}, "it takes no stride or dilation")
        require(max(g.w[2:]) <= _MOST_TAPS, f"a filter must be at most {_MOST_TAPS} wide")
        self.roles = Roles.of(g.with_axes(3), g.direction is Pass.BACKWARD_DATA)
        # Elsewhere the stencil is the faster for such a filter.
        may_be_narrow = g.dtype.itemsize == 2 and g.layout is Layout.CHANNELS_FIRST
        require(
            may_be_narrow or g.w[-1] > _NARROW_TAPS,
            f"in channels last or float32, a filter must be over {_NARROW_TAPS} wide",
        )
        super().__init__(g.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        _, depth, _, width = self.roles.plain.sizes
        return {
            "channels": [8, 1, 2, 4, 16] if self.roles.plain.planar else [8, 16, 32],
            "w": [most for most in (16, 32, 64) if most < max(2 * width, 32)],
            "d": rising(min(most, depth) for most in (1, 2, 4, 8)),
            "strips": [16, 32, 64, 128],
            "fold_h": [2, 1],
            "warps": [8, 4, 16],
            "blocks": [1, 2, 3, 4, 6],
            **grid_options(self.target),
        }


class Band(NamedTuple):
    """Which octets of a window row meet which of a plain row."""

    shift: int
    """How far before the plain row the window row begins, unless its first octets are left out."""
    lead: int
    """How many of those positions no tap reaches."""
    diagonals: int
    octets: range
    """The window's, less those that are padding in every tile."""
    products: int

    @classmethod
    def of(cls, shift: int, pad: int, taps: int, plain_octets: int, width: int | None) -> Self:
        """`width` is the window's, if one tile spans it."""
        diagonals = ceil_div(shift - pad + taps + OCTET - 1, OCTET)
        octets = range(plain_octets + diagonals - 1)
        if width is not None:
            octets = octets[max(shift // OCTET, 0) : max(ceil_div(shift + width, OCTET), 0)]
        products = sum(0 <= octet - k < plain_octets for octet in octets for k in range(diagonals))
        return cls(shift, shift - pad, diagonals, octets, products)


class Side:
    """One tensor's tile: its place in shared memory, and the items that move it."""

    def __init__(self, tiles: "Tiles", images: Images, origin: Sizes, extents: Sizes) -> None:
        self._images, self._origin, self._channels = images, origin, tiles.channels
        self._itemsize, self.row_octets = tiles.itemsize, extents[3] // OCTET
        self._lay_out(tiles, extents)
        first, last = [0, 0, 0, 0], list(extents)
        for axis in (axis for axis, count in enumerate(tiles.counts) if count == 1):
            first[axis] = max(-origin[axis], 0)
            last[axis] = min(images.sizes[axis] - origin[axis], extents[axis])
            require(first[axis] < last[axis], "the filter meets only padding")
        first[3] -= first[3] % _ITEM_POSITIONS
        *rest, wide = (end - start for start, end in zip(first, last, strict=True))
        self._first, self._box = tuple(first), (*rest, ceil_div(wide, _ITEM_POSITIONS))
        self._item_channels = tiles.item_channels
        self._items = math.prod(self._box) * tiles.channels // self._item_channels
        self._run = widest_run(self._item_channels, images.channels)
        if images.planar:
            self._run = widest_run(_ITEM_POSITIONS, images.sizes[3], origin[3])
        self._runs = _ITEM_POSITIONS * self._item_channels // self._run
        self.turns = ceil_div(self._items, tiles.threads)
        self.registers = self.turns * self._runs * ceil_div(self._run * self._itemsize, 4)

    def _lay_out(self, tiles: "Tiles", extents: Sizes) -> None:
        """Any eight strips in a row are in different banks, as are a strip's two rows."""

        def padded(cells: int, residue: int) -> int:
            return cells + (residue - cells) % BANK_CELLS

        row, (_, deep, strips, _) = tiles.octet_cells * self.row_octets | 1, tiles.strips
        self._phase = padded(extents[2] // tiles.fold * row, BANK_CELLS // 2)
        per_depth = padded(tiles.fold * self._phase, strips * row)
        per_image = padded(extents[1] * per_depth, deep * strips * row)
        self._pitches = (per_image, per_depth, row)
        # An item's planes fill whole rows of the banks, so that only SKEW sets items apart.
        self._plane = round_up(extents[0] * per_image, tiles.octet_cells)
        self.cells = tiles.channels * self._plane + BANK_CELLS

    def constants(self) -> dict[str, Constant]:
        return {
            "ORIGIN": self._origin,
            "FIRST_MOVED": self._first,
            "ITEMS": self._box,
            "RUN": self._run,
            "ROW_OCTETS": self.row_octets,
            "PITCH": self._pitches,
            "PHASE": self._phase,
            "PLANE": self._plane,
            "TILE_CELLS": self.cells,
        }

    def clocks(self) -> cost_model.Clocks:
        """Of moving it once, between the tensor and shared memory."""
        quad_bytes = _ITEM_POSITIONS * self._itemsize
        warps, row_bytes = self._items / WARP, quad_bytes * self._box[3]
        nbytes = self._items * self._item_channels * quad_bytes
        if self._images.planar:
            is_whole = row_bytes >= self._itemsize * self._images.sizes[3]
            lines = 1 + self._itemsize if is_whole else quad_bytes * WARP / row_bytes + 2
            l2_bytes = nbytes * (1 if is_whole else 1 + SECTOR_BYTES / row_bytes)
        else:
            lines = WARP * self._item_channels / self._channels
            l2_bytes = nbytes * max(1, SECTOR_BYTES / (self._itemsize * self._channels))
        return cost_model.Clocks(
            alone=0,
            issue=warps * (25 + 2 * self._runs + 3 * self._item_channels) / _ISSUE_RATE,
            l1=1.25 * warps * self._runs * lines + 1.5 * nbytes / LINE_BYTES,
            l2=l2_bytes / 2 / cost_model.L2_BYTES_PER_CLOCK,
        )


class Tiles:
    """A block has `channels` channels, and stays for `rounds` of their tiles."""

    def __init__(self, roles: Roles, target: Target, setting: Setting) -> None:
        self.roles, self.target = roles, target
        self.channels, self.fold = setting["channels"], setting["fold_h"]
        self.itemsize = roles.geometry.dtype.itemsize
        self.octet_cells = OCTET * self.itemsize // CELL_BYTES
        self.item_channels = min(self.channels, CELL_BYTES // self.itemsize)
        self.threads, self._resident = WARP * setting["warps"], setting["blocks"]
        self._choose_box(setting)
        self.strip_sets = ceil_div(math.prod(self.strips), 16)
        self.pairs = ceil_div(roles.lines[1].taps + self.fold - 1, 2)
        pads = [n.taps - 1 - n.pad if n.reversed else n.pad for n in roles.lines]
        self.band = self._narrowest_band(pads[2])
        require(self.band.products > 0, "the filter meets only padding")
        many, deep, high, _ = self._box
        self.window = Side(
            self,
            roles.window,
            (0, -pads[0], -pads[1], OCTET * self.band.octets.start - self.band.shift),
            (
                many,
                deep + roles.lines[0].taps - 1,
                high + 2 * self.pairs - self.fold,
                OCTET * len(self.band.octets),
            ),
        )
        self.plain = Side(self, roles.plain, (0, 0, 0, 0), self._box)
        self.nbytes = CELL_BYTES * (self.window.cells + self.plain.cells)
        jobs, count = ceil_div(roles.geometry.groups, self.channels), math.prod(self.counts)
        self.rounds = ceil_div(count, max(1, grid_processors(setting) * self._resident // jobs))
        self.job_blocks = ceil_div(count, self.rounds)
        self.blocks = jobs * self.job_blocks

    def _choose_box(self, setting: Setting) -> None:
        batch, depth, height, width = sizes = self.roles.plain.sizes
        most, column = setting["strips"], ceil_div(height, self.fold)
        deep = balanced(depth, setting["d"])
        high = balanced(column, most // deep)
        if high == column:
            deep = balanced(depth, most // high)
        many = balanced(batch, most // (high * deep))
        self.strips = (many, deep, high, 1)
        self._box = (many, deep, high * self.fold, round_up(balanced(width, setting["w"]), OCTET))
        self.counts = tuple(map(ceil_div, sizes, self._box))

    def _narrowest_band(self, pad: int) -> Band:
        """In channels first, a row must begin on a whole run."""
        window, taps = self.roles.window, self.roles.lines[2].taps
        step = widest_run(_ITEM_POSITIONS, window.sizes[3]) if window.planar else 1
        width = window.sizes[3] if self.counts[3] == 1 else None
        shifts = range(round_up(pad, step), pad + OCTET, step)
        bands = (Band.of(shift, pad, taps, self._box[3] // OCTET, width) for shift in shifts)
        return min(bands, key=lambda band: (band.products + len(band.octets), band.diagonals))

    def require_room(self, registers: int, shared_bytes: int) -> None:
        registers = round_up(registers + _SPARE_REGISTERS, 8)
        require(registers <= _MOST_REGISTERS, "a thread needs too many registers")
        require(shared_bytes <= self.target.shared_bytes, "the tiles outgrow shared memory")
        room = cost_model.resident_blocks(self.target, self.threads, registers, shared_bytes)
        require(
            self._resident <= room and self.threads * registers <= cost_model.REGISTERS,
            "so many blocks do not fit a multiprocessor",
        )

    def constants(self) -> dict[str, Constant]:
        """For toeplitz.cuh."""
        window, plain = self.window.constants(), self.plain.constants()
        return {
            **self.roles.constants(),
            **{name: (window[name], plain[name]) for name in window},
            "THREADS": self.threads,
            "RESIDENT": self._resident,
            "CHANNELS": self.channels,
            "SKEW": BANK_CELLS * self.item_channels // self.channels % BANK_CELLS,
            "TILE": self._box,
            "TILES": self.counts,
            "JOB_BLOCKS": self.job_blocks,
            "STRIPS": self.strips,
            "FOLD": self.fold,
            "PAIRS": self.pairs,
            "LEAD": self.band.lead,
            "DIAGONALS": self.band.diagonals,
            "FIRST_OCTET": self.band.octets.start,
        }

    def kernel_us(self, products: int, fragments: int, words: int, ends: float) -> float:
        """Each warp makes so many products and loads for a tile, for each cell of an octet.

        `ends` is the clocks that a block spends before its first tile and after its last.
        """
        warps = self.threads // WARP
        products, fragments, words = (n * self.octet_cells for n in (products, fragments, words))
        own = cost_model.Clocks(
            alone=0,
            issue=warps * (products + fragments + words + 60) / _ISSUE_RATE,
            l1=warps * (4 * fragments + words),
            tensor_cores=warps * products,
        )
        tile = cost_model.Clocks(
            *map(sum, zip(own, self.window.clocks(), self.plain.clocks(), strict=True))
        )
        serial = 4 * products + 8 * fragments + 30 * (self.window.turns + self.plain.turns)
        alone = max(serial, cost_model.MEMORY_LATENCY / 2) + (tile.l1 - own.l1) / 3
        block = cost_model.Clocks(
            _START_CLOCKS + ends + self.rounds * alone,
            *(self.rounds * clocks for clocks in tile[1:]),
        )
        g = self.roles.geometry
        return cost_model.kernel_us(self.target, g, self.blocks, self._resident, block)
