"""Rewrites and generated kernels: a shortlist, then rounds of variants of those that lead."""

from math import inf

from convtune.tuner.core.algorithm import (
    Algorithm,
    EngineAlgorithm,
    KernelAlgorithm,
    RewriteAlgorithm,
    innermost,
    is_generated,
    is_slow_to_build,
    is_unfused,
    runs_on_cudnn_alone,
)
from convtune.tuner.core.effort import Budget
from convtune.tuner.core.results import ProfileResult, Status
from convtune.tuner.kernels.registry import SLOW_TEMPLATES
from convtune.tuner.measure.profiling import TaskProfiler, WorkerLostError
from convtune.tuner.search.selection import fastest, time_of
from convtune.tuner.search.trials import Trials

_WORTH_VARYING_FACTOR = 1.15
_GAIN_FACTOR = 1.03
_FAMILIES_PER_ROUND = 2
# Below this, a launch costs more than any tile size could save.
_WORTH_COMPILING_US = 12
_CRAWL_US = 100_000
_CRAWL_FACTOR = 20
_CRAWLED = f"this rewrite has so far taken over {_CRAWL_FACTOR} times the best time"


def _family(algorithm: Algorithm) -> str:
    if isinstance(algorithm, RewriteAlgorithm):
        return algorithm.outer_name
    return algorithm.template if isinstance(algorithm, KernelAlgorithm) else algorithm.kind


class KernelSearch:
    def __init__(self, profiler: TaskProfiler, trials: Trials, budget: Budget) -> None:
        self._profiler = profiler
        self._trials = trials
        self._budget = budget
        self._shortlist: list[Algorithm] = []
        self._varied: set[str] = set()

    def start(self) -> None:
        """Start to compile whatever could beat the best so far. This does not wait."""
        rival_us = self._budget.rival_share * self._trials.best_us()
        try:
            self._shortlist = self._profiler.shortlist(rival_us, self._budget.shortlist)
        except WorkerLostError:
            return  # cuDNN's candidates still answer.
        self._trials.build(self._shortlist, 0)

    def try_first(self) -> None:
        """Those that are ready in time, but none that runs on cuDNN, which may crawl."""
        own = [a for a in self._shortlist if not runs_on_cudnn_alone(innermost(a))]
        self._try(own, self._budget.kernel_wait_s - self._profiler.elapsed_s())

    def finish(self) -> None:
        """Its time counts from now: the layers that gain most are those on which cuDNN crawls."""
        deadline_s = self._profiler.elapsed_s() + self._budget.kernel_search_s
        self._try(self._shortlist, self._budget.kernel_search_s)
        for _ in range(self._budget.kernel_rounds):
            before_us = self._trials.best_us()
            if self._profiler.elapsed_s() > deadline_s - self._budget.kernel_search_s / 2:
                return
            parents = self._leaders()
            variants = [a for p in parents for a in self._variants(p, len(parents))]
            self._try(variants, deadline_s - self._profiler.elapsed_s())
            if self._trials.best_us() * _GAIN_FACTOR > before_us:
                return

    def _try(self, algorithms: list[Algorithm], wait_s: float) -> None:
        for built in self._trials.build(algorithms, wait_s):
            if self._would_crawl(built.algorithm):
                self._trials.reject(built.algorithm, Status.SKIPPED, _CRAWLED)
            else:
                # The costly part is behind it, so it is not dropped for being late.
                self._trials.screen([built], inf)

    def _would_crawl(self, algorithm: Algorithm) -> bool:
        """A launch cannot be cut short, and cuDNN can take seconds on an inner problem too."""
        if not runs_on_cudnn_alone(innermost(algorithm)):
            return False
        family = (p for p in self._trials.valid() if _family(p.algorithm) == _family(algorithm))
        fastest_us = min(map(time_of, family), default=0.0)
        return fastest_us > max(_CRAWL_US, _CRAWL_FACTOR * self._trials.best_us())

    def _leaders(self) -> list[ProfileResult]:
        """The fastest of each family that is close to the best and has not been varied."""
        leaders: dict[str, ProfileResult] = {}
        close_us = self._trials.best_us() * _WORTH_VARYING_FACTOR
        for profile in sorted(self._trials.valid(), key=time_of):
            if is_generated(profile.algorithm) and time_of(profile) <= close_us:
                leaders.setdefault(_family(profile.algorithm), profile)
        return [p for p in leaders.values() if self._may_vary(p.algorithm)][:_FAMILIES_PER_ROUND]

    def _may_vary(self, algorithm: Algorithm) -> bool:
        is_slow = _family(innermost(algorithm)) in SLOW_TEMPLATES
        is_affordable = self._budget.varies_slow_templates or not is_slow
        return is_affordable and algorithm.name not in self._varied

    def _variants(self, parent: ProfileResult, parents: int) -> list[Algorithm]:
        self._varied.add(parent.algorithm.name)
        try:
            fresh = [
                a for a in self._profiler.variants(parent.algorithm) if not self._trials.knows(a)
            ]
        except WorkerLostError:
            return []
        quick = [a for a in fresh if not is_slow_to_build(innermost(a))]
        slow = [a for a in fresh if is_slow_to_build(innermost(a)) and self._may_pay(a)]
        allowed = self._budget.shortlist // parents * (time_of(parent) > _WORTH_COMPILING_US)
        return quick + slow[:allowed]

    def _may_pay(self, algorithm: Algorithm) -> bool:
        """A runtime-compiled engine seldom wins inside a rewrite unless it also wins outside."""
        inner = innermost(algorithm)
        if not isinstance(inner, EngineAlgorithm):
            return True
        valid = self._trials.valid()
        # A fused graph numbers its engines differently from the plain one in a rewrite.
        unfused = [p for p in valid if is_unfused(p.algorithm)]
        best = fastest(unfused or (p for p in valid if runs_on_cudnn_alone(p.algorithm)))
        winner = innermost(best.algorithm) if best else None
        return isinstance(winner, EngineAlgorithm) and winner.engine == inner.engine
