"""Chooses the tile of a move that one block fills, and shares it among the threads."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convtune.tuner.core.sizes import SECTOR_BYTES, WARP, round_up
from convtune.tuner.kernels.move.digits import SOURCE, TARGET, Space, count

THREADS = 256

_MOST_OVERHANG = 1.2
_FINALISTS = 8
# Extents that factor well into threads and steps.
_EXTENTS = sorted({odd << shift for odd in (1, 3, 5, 7, 9, 15, 49) for shift in range(14)})

Extents = tuple[int, ...]


class Tile(NamedTuple):
    """By digit. Each thread takes `extent / threads` steps along it."""

    extents: Extents
    threads: Extents


def choose_tile(space: Space, itemsize: int, tile_bytes: int) -> Tile:
    """About `tile_bytes` of the target, with long runs on both sides and little overhang."""
    stores = max(tile_bytes // itemsize // count(space.lanes), 1)
    reads, writes = (_MemoryOrder(space, side, itemsize) for side in (SOURCE, TARGET))

    def cost(extents: Extents) -> float:
        covered = math.prod(round_up(d.size, e) for d, e in zip(space.digits, extents, strict=True))
        overhang = covered / count(space.digits) - 1
        shortfall = stores / math.prod(extents) - 1
        return reads.breaks(extents) + writes.breaks(extents) + overhang / 2 + shortfall / 8

    pairs = itertools.product(reads.prefixes(stores), writes.prefixes(stores))
    unions = {tuple(map(max, read, written)) for read, written in pairs}
    fitting = sorted(extents for extents in unions if math.prod(extents) <= stores)
    largest = max(map(math.prod, fitting))
    costs = ((cost(extents), extents) for extents in fitting if 4 * math.prod(extents) > largest)
    return min(
        (tile_cost + _thread_cost(writes, extents, threads), Tile(extents, threads))
        for tile_cost, extents in heapq.nsmallest(_FINALISTS, costs)
        for threads in _factorings(extents, THREADS)
    )[1]


class _MemoryOrder:
    """The digits in the order of the source's memory, or of the target's."""

    def __init__(self, space: Space, side: int, itemsize: int) -> None:
        self._lanes, self._itemsize = [lane.size for lane in space.lanes], itemsize
        self._sizes = [digit.size for digit in space.digits]
        strides = (abs(digit.strides[side]) for digit in (*space.digits, *space.lanes))
        self._order = sorted((stride, at) for at, stride in enumerate(strides))

    def prefixes(self, most: int) -> list[Extents]:
        """Tiles that hold the innermost digits whole, and part of the next."""
        extents = [1] * len(self._sizes)
        found = [tuple(extents)]
        for at in (at for _, at in self._order if at < len(extents)):
            inner = math.prod(extents)
            for extent in _extents(self._sizes[at]):
                if inner * extent > most:
                    return found
                extents[at] = extent
                found.append(tuple(extents))
        return found

    def breaks(self, extents: Sequence[int]) -> float:
        """What the ends of the contiguous runs cost, as a share of the bytes in them."""
        extents, sizes, span = [*extents, *self._lanes], self._sizes + self._lanes, 1
        for stride, at in self._order:
            # A gap this short is fetched with its neighbours.
            if stride > span + SECTOR_BYTES // self._itemsize:
                break
            span += stride * (min(extents[at], sizes[at]) - 1)
            if stride and extents[at] < sizes[at]:
                break
        run_bytes = span * self._itemsize
        return SECTOR_BYTES * (2 if run_bytes % SECTOR_BYTES else 1) / run_bytes


def _extents(size: int) -> list[int]:
    """Ascending, to the first that covers the digit."""
    whole = size if size <= WARP else next((e for e in _EXTENTS if e >= size), None)
    parts = [e for e in _EXTENTS if 1 < e < size and round_up(size, e) <= size * _MOST_OVERHANG]
    return [*parts, whole] if whole else parts


def _factorings(extents: Extents, most: int) -> Iterator[Extents]:
    if not extents:
        yield ()
        return
    for threads in range(1, min(extents[0], most) + 1):
        if extents[0] % threads == 0:
            yield from ((threads, *rest) for rest in _factorings(extents[1:], most // threads))


def _thread_cost(writes: _MemoryOrder, extents: Extents, threads: Extents) -> float:
    """Few writers mean long unrolled code, and scattered ones mean partly written sectors."""
    writers = math.prod(threads)
    idle = min(THREADS, math.prod(extents)) / writers - 1
    return writes.breaks(threads) / 2 + idle / 16 + idle**2 / 32 + -writers % WARP / writers / 8
