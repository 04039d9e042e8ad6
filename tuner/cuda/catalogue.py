"""Every algorithm that a GPU offers for one geometry, and the one way to build each."""

import functools
from collections.abc import Iterable
from contextlib import suppress
from math import inf

from convtune.tuner.algorithm import (
    Algorithm,
    ClassicAlgorithm,
    EngineAlgorithm,
    KernelAlgorithm,
    is_slow_to_build,
)
from convtune.tuner.backend import Candidate, Plan
from convtune.tuner.classic import CLASSIC_NAMES, classic_algorithms
from convtune.tuner.cuda import direct
from convtune.tuner.cuda.classic_plan import ClassicPlan
from convtune.tuner.cuda.cudnn import handle_for
from convtune.tuner.cuda.engines import Engines, HeuristicMode, Knobs
from convtune.tuner.cuda.kernel import on_gpu
from convtune.tuner.effort import Tier
from convtune.tuner.environment import Device
from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.knobs import values_to_try
from convtune.tuner.spelling import DType

_CUDNN_BINDING_VERSION = 1
_ESSENTIAL_RANKS = 2
_LIKELY_RANKS = 16
# cuDNN's catch-all engine, and the classic algorithms that fall back on it.
_NAIVE_ENGINE = 0
_NAIVE_CLASSIC = {"implicit_gemm", "implicit_precomp_gemm", "gemm", "algo_0", "algo_1", "algo_3"}
# Of each direction's enum, this value runs cuDNN's own choice of engine.
_MAIN_CLASSIC = 1


def _engine_tier(algorithm: EngineAlgorithm, rank: float) -> Tier:
    if rank < _ESSENTIAL_RANKS:
        return Tier.ESSENTIAL
    if algorithm.engine == _NAIVE_ENGINE:
        return Tier.NAIVE
    if rank < _LIKELY_RANKS and not is_slow_to_build(algorithm):
        return Tier.LIKELY
    return Tier.LONG_SHOT


def _classic_tier(algorithm: ClassicAlgorithm, geometry: Geometry) -> Tier:
    may_use_tensor_cores = geometry.tf32 or geometry.dtype is not DType.FLOAT32
    if (algorithm.id, algorithm.tensor_cores) == (_MAIN_CLASSIC, may_use_tensor_cores):
        return Tier.ESSENTIAL
    naive = CLASSIC_NAMES[geometry.direction][algorithm.id] in _NAIVE_CLASSIC
    return Tier.NAIVE if naive else Tier.LONG_SHOT


class CudaCatalogue:
    def __init__(self, device: Device, geometry: Geometry) -> None:
        self._gpu = device.index
        self._environment = device.environment.id
        self._geometry = geometry
        self._handle = handle_for(device.index)

    @functools.cached_property
    def _engines(self) -> Engines:
        return Engines(self._handle, self._geometry)

    def candidates(self) -> list[Candidate]:
        classic = classic_algorithms(self._geometry.direction, self._environment)
        last_resort = KernelAlgorithm(
            name=direct.NAME, environment=self._environment, version=direct.VERSION
        )
        suggested, others = self._engine_algorithms()
        return [
            *(Candidate(a, _engine_tier(a, rank), True) for rank, a in enumerate(suggested)),
            *(Candidate(a, _engine_tier(a, inf)) for a in others),
            *(Candidate(a, _classic_tier(a, self._geometry)) for a in classic),
            Candidate(last_resort, Tier.LAST_RESORT),
        ]

    def variants(self, algorithm: Algorithm) -> list[Algorithm]:
        if not isinstance(algorithm, EngineAlgorithm):
            return []
        engine = self._engines[algorithm.engine]
        changed = (
            {**algorithm.knobs, knob: value}
            for knob, allowed in engine.knob_ranges.items()
            for value in values_to_try(allowed, algorithm.knobs.get(knob))
        )
        return [self._named(algorithm.engine, knobs) for knobs in changed if engine.accepts(knobs)]

    def build(self, algorithm: Algorithm) -> Plan:
        with on_gpu(self._gpu):
            if isinstance(algorithm, ClassicAlgorithm):
                algorithm.require_version(_CUDNN_BINDING_VERSION)
                return ClassicPlan(self._handle, self._geometry, algorithm)
            if isinstance(algorithm, EngineAlgorithm):
                algorithm.require_version(_CUDNN_BINDING_VERSION)
                return self._engines.plan(algorithm.engine, algorithm.knobs)
            if isinstance(algorithm, KernelAlgorithm) and algorithm.name == direct.NAME:
                algorithm.require_version(direct.VERSION)
                return direct.DirectPlan(self._gpu, self._geometry)
        raise UnsupportedError(f"there is no GPU algorithm named {algorithm.name}")

    def _named(self, index: int, knobs: Knobs) -> EngineAlgorithm:
        return EngineAlgorithm.of(self._environment, index, knobs, self._engines[index].notes)

    def _engine_algorithms(self) -> tuple[list[EngineAlgorithm], list[EngineAlgorithm]]:
        """What the heuristics suggest, and the engines that they omit, which sometimes win."""
        try:
            engines = self._engines
        except UnsupportedError:
            return [], []
        suggested = self._supported(c for mode in HeuristicMode for c in engines.suggested(mode))
        omitted = set(range(len(engines))) - {algorithm.engine for algorithm in suggested}
        return suggested, self._supported((index, {}) for index in sorted(omitted))

    def _supported(self, configs: Iterable[tuple[int, Knobs]]) -> list[EngineAlgorithm]:
        found: dict[str, EngineAlgorithm] = {}
        for index, knobs in configs:
            with suppress(UnsupportedError):
                algorithm = self._named(index, knobs)
                found.setdefault(algorithm.name, algorithm)
        return list(found.values())
