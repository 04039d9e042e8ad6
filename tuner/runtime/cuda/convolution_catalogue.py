"""What a GPU offers for a convolution beyond any task: engines, rewrites and the direct kernel."""

import functools
from itertools import islice

from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import (
    DIRECT_NAME,
    UNFUSED,
    Algorithm,
    Choice,
    EngineAlgorithm,
    InnerAlgorithm,
    KernelAlgorithm,
    RewriteAlgorithm,
    is_slow_to_build,
)
from convtune.tuner.core.effort import Tier
from convtune.tuner.core.program import Program, Step
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.bias.elementwise import epilogue_steps
from convtune.tuner.kernels.conv.direct import DIRECT_VERSION, direct_program
from convtune.tuner.kernels.module import OLDEST_ARCHITECTURE
from convtune.tuner.kernels.move.rewrite_program import rewrite_program
from convtune.tuner.operations.convolution.geometry import Geometry
from convtune.tuner.rewrites import Recipe
from convtune.tuner.runtime.catalogue import Candidate
from convtune.tuner.runtime.cuda.catalogue import BINDING_VERSION, CudaCatalogue
from convtune.tuner.runtime.cuda.engine_catalogue import EngineCatalogue
from convtune.tuner.runtime.cuda.gpu import Gpu
from convtune.tuner.runtime.cuda.tiers import classic_tier

_FIRST_INNER_ENGINES = 4


class ConvolutionCatalogue(CudaCatalogue):
    _task: Geometry

    def __init__(self, gpu: Gpu, geometry: Geometry) -> None:
        super().__init__(gpu, geometry)
        self._engines = EngineCatalogue(gpu, geometry)
        self._runs_kernels = gpu.target.architecture >= OLDEST_ARCHITECTURE
        self._rewritten: dict[Choice, tuple[Recipe, ConvolutionCatalogue]] = {}

    def candidates(self) -> list[Candidate]:
        direct = KernelAlgorithm.of(self._here, DIRECT_NAME, DIRECT_VERSION, {})
        return [*self._cudnn(), *self._unfused(), Candidate(direct, Tier.LAST_RESORT)]

    def shortlist(self, rival_us: float, count: int) -> list[Algorithm]:
        if not self._runs_kernels:
            return []
        found, target = super().shortlist(rival_us, count), self._gpu.target
        for choice in rewrites.choices(self._task):
            recipe, inner = self._rewrite(choice)
            if cost_model.rewrite_may_beat(target, recipe, rival_us):
                kernels = inner.kernels.shortlist_within(self.kernels, recipe, rival_us, count)
                found += [_wrapped(choice, a) for a in inner._first_engines(count)]
                found += [_wrapped(choice, a) for a in kernels]
        return found

    def variants(self, algorithm: Algorithm) -> list[Algorithm]:
        if isinstance(algorithm, EngineAlgorithm):
            return [*self._engines.variants(algorithm)]
        if not isinstance(algorithm, RewriteAlgorithm):
            return super().variants(algorithm)
        inner = self._rewrite(algorithm.choice)[1]
        others = inner.variants(algorithm.inner)
        if not isinstance(algorithm.inner, KernelAlgorithm):
            others += inner._engines.up_to(Tier.LONG_SHOT)
        return [_wrapped(algorithm.choice, a) for a in {a.name: a for a in others}.values()]

    def program(self, algorithm: Algorithm) -> Program:
        if isinstance(algorithm, EngineAlgorithm):
            algorithm.require_version(BINDING_VERSION)
            return self._engines.program(algorithm)
        if isinstance(algorithm, RewriteAlgorithm):
            algorithm.require_version(rewrites.VERSION)
            recipe, inner = self._rewrite(algorithm.choice)
            program = inner.program(algorithm.inner)
            if algorithm.choice != UNFUSED:
                program = rewrite_program(self._task, recipe, program)
            return program.followed_by(self._epilogue) if recipe.trailing else program
        if isinstance(algorithm, KernelAlgorithm) and algorithm.name == DIRECT_NAME:
            algorithm.require_version(DIRECT_VERSION)
            program = direct_program(self._task)
            return program.followed_by(self._epilogue) if self._task.epilogue else program
        return super().program(algorithm)

    @functools.cached_property
    def _epilogue(self) -> tuple[Step, ...]:
        return epilogue_steps(self._task, self._gpu.target)

    def _rewrite(self, choice: Choice) -> "tuple[Recipe, ConvolutionCatalogue]":
        """A rewrite's steps, and the catalogue of its inner problem. Raises UnsupportedError."""
        if choice not in self._rewritten:
            recipe = rewrites.recipe(self._task, choice)
            self._rewritten[choice] = recipe, ConvolutionCatalogue(self._gpu, recipe.inner)
        return self._rewritten[choice]

    def _cudnn(self) -> list[Candidate]:
        classic = self._task.classic_algorithms(self._here)
        ranked = (
            Candidate(algorithm, classic_tier(algorithm, self._task)) for algorithm in classic
        )
        return [*self._engines.candidates, *ranked]

    def _unfused(self) -> list[Candidate]:
        """The plain problem's, less those that seldom win and are dear to try."""
        if not self._task.epilogue or not self._runs_kernels:
            return []
        return [
            Candidate(_wrapped(UNFUSED, c.algorithm), c.tier)
            for c in self._rewrite(UNFUSED)[1]._cudnn()
            if c.tier <= (Tier.LIKELY if is_slow_to_build(c.algorithm) else Tier.LONG_SHOT)
        ]

    def _first_engines(self, count: int) -> list[EngineAlgorithm]:
        """What a rewrite begins with on this, its inner problem."""
        engines = (a for a in self._engines.up_to(Tier.LIKELY) if not is_slow_to_build(a))
        return list(islice(engines, min(count, _FIRST_INNER_ENGINES)))


def _wrapped(choice: Choice, inner: Algorithm) -> RewriteAlgorithm:
    assert isinstance(inner, InnerAlgorithm)
    return RewriteAlgorithm.of(choice, rewrites.VERSION, inner)
