"""One run: list the candidates, screen them, vary the best, then hold the final."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from convtune.tuner.algorithm import Algorithm, EngineAlgorithm
from convtune.tuner.backend import Candidate
from convtune.tuner.bench import Bench, Built, WorkerLostError
from convtune.tuner.effort import BUDGETS, Effort
from convtune.tuner.errors import TuningError
from convtune.tuner.final import hold_final
from convtune.tuner.finalists import choose_finalists, rival_us
from convtune.tuner.results import ProfileResult, Status
from convtune.tuner.selection import time_of

_WAVE = 16
_WORTH_VARYING_FACTOR = 2.0
_REVISIT_PENALTY = 0.1
_UNEXPLAINED_LOSSES = 3


@dataclass(frozen=True)
class Progress:
    stage: str
    """`screening`, `searching` or `timing`."""
    done: int
    total: int
    """Candidates known so far, which grows while the search goes on."""


class Search:
    """Runs outside the worker, so that it outlives any candidate."""

    def __init__(
        self,
        bench: Bench,
        effort: Effort,
        objection: Callable[[Algorithm], str | None],
        elapsed_s: Callable[[], float],
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._bench = bench
        self._effort = effort
        self._budget = BUDGETS[effort]
        self._objection = objection
        self._elapsed_s = elapsed_s
        self._on_progress = on_progress
        self._stage = "screening"
        self._known: dict[str, Algorithm] = {}
        self._results: dict[str, ProfileResult] = {}
        self._heuristic: list[str] = []

    def run(self) -> list[ProfileResult]:
        try:
            candidates = self._bench.candidates()
        except WorkerLostError as lost:
            raise TuningError(f"the candidates could not be listed: {lost}") from None
        self._heuristic = [c.algorithm.name for c in candidates if c.heuristic]
        self._screen_listed(candidates)
        self._stage = "searching"
        self._vary()
        self._stage = "timing"
        self._finish([c.algorithm for c in candidates if c.last_resort])
        return [self._results[name] for name in self._known]

    @property
    def baseline(self) -> str | None:
        valid = {p.algorithm.name for p in self._screened()}
        return next((name for name in self._heuristic if name in valid), None)

    def _screened(self) -> list[ProfileResult]:
        return [p for p in self._results.values() if p.is_valid]

    def _record(self, result: ProfileResult) -> None:
        self._results[result.algorithm.name] = result
        self._on_progress(Progress(self._stage, len(self._results), len(self._known)))

    def _reject(self, algorithm: Algorithm, status: Status, reason: object) -> None:
        self._record(ProfileResult.rejected(algorithm, status, str(reason)))

    def _screen_listed(self, candidates: Sequence[Candidate]) -> None:
        listed = [c for c in candidates if not c.last_resort]
        self._known.update((c.algorithm.name, c.algorithm) for c in listed)
        affordable = [c.algorithm for c in listed if c.effort.rank <= self._effort.rank]
        self._try(affordable, self._budget.patience_s)
        costly = [c for c in listed if c.effort.rank > self._effort.rank]
        if not self._screened():
            self._try([c.algorithm for c in costly], self._budget.patience_s)
            return
        for candidate in costly:
            reason = self._objection(candidate.algorithm) or f"tried from effort {candidate.effort}"
            self._reject(candidate.algorithm, Status.SKIPPED, reason)

    def _vary(self) -> None:
        """Best first, changing one knob at a time."""
        varied: set[str] = set()
        visits: Counter[int] = Counter()
        while self._elapsed_s() < self._budget.search_s:
            screened = self._screened()
            worthwhile_us = min(map(time_of, screened), default=0) * _WORTH_VARYING_FACTOR
            # The penalty lets a second engine be tried before the first one's near-twins.
            choices = [
                (time_of(p) * (1 + _REVISIT_PENALTY * visits[p.algorithm.engine]), p.algorithm)
                for p in screened
                if isinstance(p.algorithm, EngineAlgorithm)
                and p.algorithm.name not in varied
                and time_of(p) <= worthwhile_us
            ]
            if not choices:
                return
            _, parent = min(choices, key=lambda choice: choice[0])
            varied.add(parent.name)
            visits[parent.engine] += 1
            try:
                fresh = [a for a in self._bench.variants(parent) if a.name not in self._known]
            except WorkerLostError:
                continue
            for start in range(0, len(fresh), _WAVE):
                if self._elapsed_s() < self._budget.search_s:
                    self._try(fresh[start : start + _WAVE], self._budget.patience_s)

    def _try(self, algorithms: Sequence[Algorithm], deadline_s: float) -> None:
        self._known.update((a.name, a) for a in algorithms)
        allowed = []
        for algorithm in algorithms:
            if reason := self._objection(algorithm):
                self._reject(algorithm, Status.SKIPPED, reason)
            else:
                allowed.append(algorithm)
        for built in self._build(allowed):
            rival = rival_us(built, self._screened())
            # One with no rival is the only answer to some limit, so it runs however late.
            if rival < inf and self._elapsed_s() > deadline_s:
                self._reject(built.algorithm, Status.SKIPPED, "the effort's time ran out")
                continue
            try:
                self._record(self._bench.screen(built.algorithm, rival))
            except WorkerLostError as lost:
                self._reject(built.algorithm, Status.FAILED, lost)

    def _build(self, algorithms: Sequence[Algorithm]) -> list[Built]:
        try:
            outcomes = self._bench.build(algorithms) if algorithms else []
        except WorkerLostError as lost:
            if len(algorithms) > 1:
                return [built for one in algorithms for built in self._build([one])]
            self._reject(algorithms[0], Status.FAILED, f"while it was built, {lost}")
            return []
        for outcome in outcomes:
            if isinstance(outcome, ProfileResult):
                self._record(outcome)
        return [outcome for outcome in outcomes if isinstance(outcome, Built)]

    def _finish(self, last_resorts: Sequence[Algorithm]) -> None:
        confirmed: set[str] = set()
        timed: list[ProfileResult] = []
        losses = 0
        while not timed:
            if last_resorts and not any(p.deterministic for p in self._screened()):
                self._try(last_resorts, inf)
                last_resorts = ()
            finalists = choose_finalists(self._screened(), self._budget.contenders, self.baseline)
            if not finalists:
                return
            if fresh := [p.algorithm for p in finalists if p.algorithm.name not in confirmed]:
                confirmed.update(algorithm.name for algorithm in fresh)
                self._confirm(fresh)
                continue
            try:
                timed = hold_final(self._bench, finalists, self._budget.rounds)
            except WorkerLostError as lost:
                losses += not self._find_culprit(finalists)
                if losses == _UNEXPLAINED_LOSSES:
                    raise TuningError(f"the finalists could not be timed: {lost}") from None
        self._abandon_all_but(timed)

    def _confirm(self, algorithms: Sequence[Algorithm]) -> None:
        for algorithm in algorithms:
            try:
                if rejection := self._bench.confirm(algorithm):
                    self._record(rejection)
            except WorkerLostError as lost:
                self._reject(algorithm, Status.FAILED, f"on 16-byte aligned buffers, {lost}")

    def _find_culprit(self, finalists: Sequence[ProfileResult]) -> bool:
        for profile in finalists:
            try:
                hold_final(self._bench, [profile], self._budget.rounds)
            except WorkerLostError as lost:
                self._reject(profile.algorithm, Status.FAILED, f"while it was timed, {lost}")
                return True
        return False

    def _abandon_all_but(self, timed: Sequence[ProfileResult]) -> None:
        screened = self._screened()
        best_us = min(map(time_of, screened))
        for profile in screened:
            reason = f"lost at screening, at {time_of(profile) / best_us:.2f} times the best time"
            self._results[profile.algorithm.name] = profile.model_copy(
                update={"status": Status.ABANDONED, "is_valid": False, "reason": reason}
            )
        for profile in timed:
            self._record(profile)
