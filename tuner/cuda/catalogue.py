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
)
from convtune.tuner.backend import Candidate, Plan
from convtune.tuner.classic import classic_algorithms
from convtune.tuner.cuda import direct
from convtune.tuner.cuda.classic_plan import ClassicPlan
from convtune.tuner.cuda.cudnn import handle_for
from convtune.tuner.cuda.engines import Engines, HeuristicMode, Knobs
from convtune.tuner.cuda.kernel import on_gpu
from convtune.tuner.cuda.tiers import classic_tier, engine_tier
from convtune.tuner.effort import Tier
from convtune.tuner.environment import Device
from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.knobs import one_knob_changed

_CUDNN_BINDING_VERSION = 1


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
        g = self._geometry
        classic = classic_algorithms(g.direction, self._environment)
        last_resort = KernelAlgorithm(
            name=direct.NAME, environment=self._environment, version=direct.VERSION
        )
        suggested, others = self._engine_algorithms()
        return [
            *(Candidate(a, engine_tier(a, rank, g), True) for rank, a in enumerate(suggested)),
            *(Candidate(a, engine_tier(a, inf, g)) for a in others),
            *(Candidate(a, classic_tier(a, g)) for a in classic),
            Candidate(last_resort, Tier.LAST_RESORT),
        ]

    def variants(self, algorithm: Algorithm) -> list[Algorithm]:
        if not isinstance(algorithm, EngineAlgorithm):
            return []
        engine = self._engines[algorithm.engine]
        changed = one_knob_changed(algorithm.knobs, engine.knob_ranges)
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
