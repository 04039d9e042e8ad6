"""A best-first search that changes one knob of an engine at a time."""

from collections import Counter

from convtune.tuner.core.algorithm import (
    Algorithm,
    EngineAlgorithm,
    is_slow_to_build,
    is_unfused,
    runs_on_cudnn_alone,
)
from convtune.tuner.core.effort import Budget, Tier
from convtune.tuner.core.results import Limits, ProfileResult
from convtune.tuner.measure.profiling import TaskProfiler, WorkerLostError
from convtune.tuner.search.finalists import is_outrun
from convtune.tuner.search.selection import time_of
from convtune.tuner.search.trials import Trials

_WORTHWHILE_FACTOR = 2.0
_WORTH_COMPILING_FACTOR = 1.02
# Each further turn of an engine counts as this much slower, so that others get theirs.
_REVISIT_PENALTY = 0.1
_GAIN_FACTOR = 1.02


def _is_cudnns(profile: ProfileResult) -> bool:
    """An engine's variants are worth compiling even while a kernel of ours is a little ahead."""
    return runs_on_cudnn_alone(profile.algorithm) or is_unfused(profile.algorithm)


class KnobSearch:
    """Ends by converging where it can: one that ends by the clock differs from run to run."""

    def __init__(self, profiler: TaskProfiler, trials: Trials, budget: Budget) -> None:
        self._profiler = profiler
        self._trials = trials
        self._budget = budget
        self._varied: set[str] = set()
        self._visits: Counter[int] = Counter()
        self._compiled: list[Algorithm] = []
        self._fruitless = 0
        self._best_us = 0.0

    def advance(self) -> None:
        """Search until nothing is gained. Call it again when new candidates are in."""
        self._screen_compiled(0)
        while self._profiler.elapsed_s() < self._budget.search_s:
            best_us = min(map(time_of, filter(_is_cudnns, self._trials.valid())), default=0.0)
            if best_us * _GAIN_FACTOR < self._best_us:
                self._fruitless = 0
            self._best_us = best_us
            parent = self._most_promising()
            if parent is None or self._fruitless >= self._budget.patience:
                return
            self._vary(parent)

    @property
    def _may_compile(self) -> int:
        return self._budget.compiled_variants - len(self._compiled)

    def _most_promising(self) -> EngineAlgorithm | None:
        choices = []
        for profile in self._trials.valid():
            algorithm = profile.algorithm
            if not isinstance(algorithm, EngineAlgorithm) or algorithm.name in self._varied:
                continue
            behind = time_of(profile) / self._best_us
            if is_slow_to_build(algorithm) and not (
                self._may_compile and behind <= _WORTH_COMPILING_FACTOR
            ):
                continue
            if behind <= _WORTHWHILE_FACTOR:
                # The penalty lets a second engine go before the first one's near copies.
                penalty = 1 + _REVISIT_PENALTY * self._visits[algorithm.engine]
                choices.append((behind * penalty, algorithm, profile))
        # In order, since each test reads every result and the first mostly passes.
        choices.sort(key=lambda choice: choice[0])
        return next((parent for _, parent, p in choices if not self._is_outrun(p)), None)

    def _is_outrun(self, profile: ProfileResult) -> bool:
        may_drop = self._budget.drops_outrun(Tier.LONG_SHOT)
        limits = Limits(profile.workspace_bytes, bool(profile.deterministic))
        is_precompiled = not is_slow_to_build(profile.algorithm)
        return may_drop and is_precompiled and is_outrun(limits, self._trials.valid())

    def _vary(self, parent: EngineAlgorithm) -> None:
        self._varied.add(parent.name)
        self._visits[parent.engine] += 1
        try:
            fresh = [a for a in self._profiler.variants(parent) if not self._trials.knows(a)]
        except WorkerLostError:
            self._fruitless += 1
            return
        self._fruitless += bool(fresh)
        wait_s = self._budget.search_s - self._profiler.elapsed_s()
        if is_slow_to_build(parent):
            self._compiled += fresh[: self._may_compile]
            self._screen_compiled(wait_s)
        else:
            self._trials.screen(self._trials.build(fresh, wait_s), self._budget.search_s)

    def _screen_compiled(self, wait_s: float) -> None:
        """One that is ready is worth its few milliseconds, even after the search has stopped."""
        built = self._trials.build(self._compiled, wait_s)
        self._trials.screen(built, self._budget.deadlines_s[Tier.ESSENTIAL])
