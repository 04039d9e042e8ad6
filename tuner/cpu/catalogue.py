"""What the cpu back end can run, and what it turns down."""

import math

from convtune.tuner.algorithm import Algorithm, CpuAlgorithm
from convtune.tuner.backend import Candidate, Plan
from convtune.tuner.cpu.algorithms import Direct, Fft, Im2col, NumpyPlan, padded_image
from convtune.tuner.effort import Tier
from convtune.tuner.environment import CPU_ENVIRONMENT
from convtune.tuner.errors import InvalidInputError, UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.spelling import DType

VERSION = 1

_PLANS: dict[str, type[NumpyPlan]] = {"direct": Direct, "im2col": Im2col, "fft": Fft}
_NO_BFLOAT16 = "the cpu back end has no bfloat16, as NumPy has none; use float16 or float32"

# Rough rates of one core. A tuning of three passes makes some 40 launches.
_MACS_PER_S = 5e9
_ELEMENTS_PER_S = 2e8
_TAPS_PER_S = 2e4
_MOST_LAUNCH_S = 1.5


def refuse_impractical(problem: Problem) -> None:
    if problem.dtype is DType.BFLOAT16:
        raise InvalidInputError("dtype", _NO_BFLOAT16)
    g = Geometry.of(problem, Pass.FORWARD)
    taps = math.prod(g.w[2:])
    windows = g.y[0] * (g.x[1] + g.y[1]) * math.prod(g.y[2:]) * taps
    moved = windows + 4 * (g.x[0] * g.x[1] * math.prod(padded_image(g)) + math.prod(g.w))
    if g.macs / _MACS_PER_S + moved / _ELEMENTS_PER_S + taps / _TAPS_PER_S > _MOST_LAUNCH_S:
        raise InvalidInputError(
            "input",
            f"the problem is too large for the cpu back end, where tuning its {problem.flops:.2g} "
            "operations a pass would take minutes; use a smaller batch or image, or a GPU",
        )


class CpuCatalogue:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry

    def candidates(self) -> list[Candidate]:
        here = CPU_ENVIRONMENT.id
        return [
            Candidate(CpuAlgorithm(name=name, environment=here, version=VERSION), Tier.ESSENTIAL)
            for name in _PLANS
        ]

    def challengers(self, rival_us: float, count: int) -> list[Algorithm]:
        return []

    def variants(self, algorithm: Algorithm) -> list[Algorithm]:
        return []

    def build(self, algorithm: Algorithm) -> Plan:
        if algorithm.name not in _PLANS:
            raise UnsupportedError(f"there is no cpu algorithm named {algorithm.name}")
        if self._geometry.dtype is DType.BFLOAT16:
            raise UnsupportedError(_NO_BFLOAT16)
        algorithm.require_version(VERSION)
        return _PLANS[algorithm.name](self._geometry)
