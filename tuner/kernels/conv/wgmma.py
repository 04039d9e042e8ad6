"""What the two Hopper templates share: a block's warpgroups, and its estimate; see wgmma.cuh."""

from typing import NamedTuple

from convtune.tuner.core.errors import require
from convtune.tuner.core.sizes import LINE_BYTES, WARP, ceil_div, round_up
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.conv import mma
from convtune.tuner.kernels.conv.mma_cells import CellTile, LoadCost, LoadMethod
from convtune.tuner.kernels.module import Constant
from convtune.tuner.kernels.template import Setting
from convtune.tuner.operations.convolution.geometry import Geometry

WARPGROUP = 4 * WARP

_HOPPER = 90
_BLOCK_ROWS = 64
_MOST_COLUMNS = 256
# Every step is unrolled, and this many products take about two seconds to compile.
_MOST_PRODUCTS = 144

_MOST_REGISTERS = 232
# With fewer than these, ptxas spills a producer's loads, or runs a consumer's products one by one.
_PRODUCER_REGISTERS = 72
_SPARE_REGISTERS = 40

# These were fitted to timings on an H100, as were the weights in the templates' estimates.
_ROWS_LATENCY = 140
_LOAD_LATENCY = 850
_DRAIN_CLOCKS = 700
_OPERAND_WEIGHT = 1.35
_SPILL_FACTOR = 1.2
_GATHER_L1_WEIGHT = 0.35
_ENDS_WEIGHT = 0.25
_OVERLAP = 3
_USUAL_PRODUCTS = 48
_PRODUCT_WEIGHT = 0.001


def require_support(g: Geometry, target: Target) -> None:
    require(target.architecture == _HOPPER, f"only sm_{_HOPPER} has wgmma")
    mma.require_support(g)
    # The other templates are faster there.
    require(g.groups == 1 or g.w[1] > 1, "the layer must not be depthwise")


def block_options() -> dict[str, list[int]]:
    return {"producers": [2, 1, 3], "consumers": [2, 1, 3], "stages": [2, 3, 4], "prefetch": [0, 1]}


def barrier_bytes(stages: int) -> int:
    """What follows them begins a line of the banks."""
    return round_up(16 * stages, LINE_BYTES)


def load_cost(tile: CellTile, itemsize: int, threads: int) -> LoadCost:
    cost = tile.cost(itemsize, threads)
    if tile.loader is LoadMethod.GATHER and not tile.images.planar:
        return cost._replace(l1_clocks=_GATHER_L1_WEIGHT * cost.l1_clocks)
    return cost


class Warpgroups:
    """For a product of this many rows and columns, and of `steps` times 32 bytes of terms."""

    def __init__(self, setting: Setting, rows: int, columns: int, steps: int) -> None:
        self.producers, self.consumers = setting["producers"], setting["consumers"]
        self.rows, self.columns = round_up(rows, _BLOCK_ROWS), round_up(columns, 16)
        self.row_blocks = self.rows // _BLOCK_ROWS
        require(self.columns <= _MOST_COLUMNS, f"wgmma has at most {_MOST_COLUMNS} columns")
        require(self.row_blocks >= self.consumers, "a consumer has no rows")
        self._steps, self._prefetch = steps, setting["prefetch"]
        self.stages = setting["stages"]
        self._own_blocks = ceil_div(self.row_blocks, self.consumers)
        self._products = steps * self._own_blocks
        require(self._products <= _MOST_PRODUCTS, "a tile has too many steps")
        self.threads = WARPGROUP * (self.producers + self.consumers)
        self._share_registers()

    def _share_registers(self) -> None:
        """A consumer would wait for ever for registers that the block was not launched with."""
        self._launch = cost_model.REGISTERS // self.threads // 8 * 8
        # ptxas refuses an instruction that needs more, whatever its warpgroup gets later.
        require(
            self.columns // 2 + 32 <= self._launch,
            "one product's sums must fit the registers at launch",
        )
        per_block = self.columns // 2 + 4 * (2 + self._prefetch)
        needed = round_up(self._own_blocks * per_block + _SPARE_REGISTERS, 8) + 8 * self._prefetch
        self._consumer = max(needed, self._launch)
        left = self._launch * (self.producers + self.consumers) - self.consumers * self._consumer
        self._producer = left // self.producers // 8 * 8
        require(
            needed <= _MOST_REGISTERS and self._producer >= _PRODUCER_REGISTERS,
            "a block needs too many registers",
        )

    def constants(self) -> dict[str, Constant]:
        return {
            "PRODUCERS": self.producers,
            "CONSUMERS": self.consumers,
            "STAGES": self.stages,
            "PREFETCH": self._prefetch,
            "LAUNCH_REGISTERS": self._launch,
            "PRODUCER_REGISTERS": self._producer,
            "CONSUMER_REGISTERS": self._consumer,
            "ROW_BLOCKS": self.row_blocks,
            "ROW_TILES": 1,
            "COLUMN_TILES": self.columns // 8,
            "COLUMN_WARPS": 1,
        }

    @property
    def length_factor(self) -> float:
        """Of two settings that are otherwise close, the one with less code is mostly faster."""
        return 1 + _PRODUCT_WEIGHT * (self._products - _USUAL_PRODUCTS)

    @property
    def tensor_clocks(self) -> float:
        """Steps before hide the wait for a step's rows, and other consumers that for a tile."""
        bounds = (self.row_blocks * self.columns / 2, _ROWS_LATENCY / (1 + self._prefetch))
        step = cost_model.overlapped(bounds, _OVERLAP)
        return self._steps * step + _DRAIN_CLOCKS / (self.stages * self.consumers)

    @property
    def operand_clocks(self) -> float:
        """Of shared memory, which gives 128 bytes a clock."""
        return _OPERAND_WEIGHT * self._steps * self.row_blocks * (_BLOCK_ROWS + self.columns) / 4

    def loading_clocks(self, window: CellTile, load: LoadCost, threads: int) -> float:
        clocks = _LOAD_LATENCY * load.waits + WARPGROUP / threads * load.issued
        spills = window.loader is LoadMethod.GATHER and self._producer == _PRODUCER_REGISTERS
        return clocks * (_SPILL_FACTOR if spills else 1)


class TileClocks(NamedTuple):
    """What one tile takes of each side of the pipeline, and of the units that they share."""

    consumers: float
    producers: float
    l1: float
    l2: float


def pipeline_us(target: Target, nbytes: float, rounds: int, tile: TileClocks, ends: float) -> float:
    """`ends` is the clocks in which the pipeline fills and drains."""
    memory = cost_model.memory_us(target, nbytes) * cost_model.CLOCKS_PER_US
    busy = cost_model.overlapped((memory, *(rounds * clocks for clocks in tile)), _OVERLAP)
    return cost_model.LAUNCH_US + (busy + _ENDS_WEIGHT * ends) / cost_model.CLOCKS_PER_US
