"""Every algorithm that a GPU offers for one geometry, and the one way to build each."""

import functools
from collections.abc import Iterator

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
from convtune.tuner.environment import Device
from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.knobs import values_to_try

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
        classic = classic_algorithms(self._geometry.direction, self._environment)
        last_resort = KernelAlgorithm(
            name=direct.NAME, environment=self._environment, version=direct.VERSION
        )
        engines: dict[str, Candidate] = {}
        for candidate in self._engine_candidates():
            engines.setdefault(candidate.algorithm.name, candidate)
        return [
            *engines.values(),
            *map(Candidate, classic),
            Candidate(last_resort, last_resort=True),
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

    def _engine_candidates(self) -> Iterator[Candidate]:
        try:
            engines = self._engines
        except UnsupportedError:
            return
        suggested = set()
        for mode in HeuristicMode:
            for index, knobs in engines.suggested(mode):
                try:
                    algorithm = self._named(index, knobs)
                except UnsupportedError:
                    continue
                suggested.add(index)
                yield Candidate(algorithm, heuristic=True)
        for index in set(range(len(engines))) - suggested:
            try:
                yield Candidate(self._named(index, {}))
            except UnsupportedError:
                continue
