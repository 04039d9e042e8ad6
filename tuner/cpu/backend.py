"""Host memory, checking and timing for the NumPy algorithms."""

import math
import time
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from convtune.tuner.accuracy import input_scales, reduction_length, sample_points, tolerance
from convtune.tuner.backend import (
    ALIGNMENT,
    Addresses,
    Block,
    Catalogue,
    Deviation,
    Plan,
    Region,
    Replay,
)
from convtune.tuner.cpu.catalogue import CpuCatalogue
from convtune.tuner.cpu.memory import raw_bytes, tensor_at
from convtune.tuner.cpu.reference import reference_at
from convtune.tuner.geometry import Geometry
from convtune.tuner.sizes import round_up

_REFERENCE_MACS = 10**7
_LEAST_POINTS = 128


class _HostBlock:
    def __init__(self, nbytes: int) -> None:
        # Aligned to more than callers promise, so that the rig decides when to be less so.
        boundary = 4 * ALIGNMENT
        self._memory = np.empty(nbytes + boundary, np.uint8)
        self.ptr = round_up(self._memory.ctypes.data, boundary)


class CpuBackend:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        # NumPy starts BLAS and FFT on first use, which must not count against one candidate.
        np.fft.irfftn(np.fft.rfftn(np.ones((64, 64)) @ np.ones((64, 64))))

    def catalogue(self, geometry: Geometry) -> Catalogue:
        return CpuCatalogue(geometry)

    def free_bytes(self) -> int:
        # Problems here are small, and the system's "free" figure leaves out its caches.
        return self._memory_bytes

    def allocate(self, nbytes: int) -> Block:
        return _HostBlock(nbytes)

    def poison(self, region: Region) -> None:
        raw_bytes(*region).fill(0xFF)

    def digests(self, regions: Sequence[Region]) -> list[int]:
        return [zlib.crc32(raw_bytes(*region).data) for region in regions]

    def randomise(self, geometry: Geometry, first: int, second: int) -> None:
        random = np.random.default_rng(0)
        inputs = zip((first, second), geometry.shapes[:2], input_scales(geometry), strict=True)
        for address, shape, scale in inputs:
            tensor_at(address, shape, geometry)[...] = random.normal(0, scale, shape)

    def reference(self, geometry: Geometry, first: int, second: int) -> Callable[[int], Deviation]:
        self.randomise(geometry, first, second)
        first_shape, second_shape, shape = geometry.shapes
        affordable = max(_REFERENCE_MACS // reduction_length(geometry), _LEAST_POINTS)
        points = sample_points(shape, affordable)
        expected = reference_at(
            geometry,
            tensor_at(first, first_shape, geometry),
            tensor_at(second, second_shape, geometry),
            points,
        )
        bound = tolerance(geometry)
        allowed = bound.relative * np.abs(expected) + bound.absolute
        positions = np.unravel_index(points, shape)

        def compare(address: int) -> Deviation:
            out = tensor_at(address, shape, geometry)
            finite = np.isfinite(out)
            if not finite.all():
                first_bad = np.unravel_index(finite.argmin(), shape)
                return Deviation(math.inf, tuple(map(int, first_bad)))
            ratios = np.abs(out[positions] - expected) / allowed
            worst = ratios.argmax()
            return Deviation(float(ratios[worst]), tuple(int(axis[worst]) for axis in positions))

        return compare

    def record(self, plan: Plan, addresses: Addresses, launches: int) -> Replay:
        def replay() -> None:
            for _ in range(launches):
                plan.run(addresses, 0)

        return replay

    def run_once(self, replay: Replay) -> float:
        start = time.perf_counter()
        replay()
        return (time.perf_counter() - start) * 1e6

    def time(self, replays: Sequence[Replay]) -> list[float]:
        return [self.run_once(replay) for replay in replays]
