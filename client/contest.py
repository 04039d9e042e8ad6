"""Whole steps timed by turns: with every winner, without the marginal ones, and with none."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum

from convtune.client.verdicts import Times

# Running stock costs its warm-up, which a smaller loss does not justify.
TOLERATED_SHARE = 0.005
# The turns shift this often, so each way meets every step of a cycle of 2, 3, 4, 6 or 12.
_SHIFT_STEPS = 12
_WARM_UP_STEPS = 3
_STANDARD_ERRORS = 2
_DEVIATION_PER_MEDIAN_GAP = 1.48

Winners = frozenset[Hashable]


class Way(Enum):
    EVERY_WINNER = 0
    NO_MARGINAL = 1
    STOCK = 2


CONTEST_STEPS = _WARM_UP_STEPS + len(Way) * _SHIFT_STEPS
_MOST_STEPS = 4 * CONTEST_STEPS


@dataclass(frozen=True)
class Finding:
    losers: Winners
    """The step is shorter without these."""
    hook_pays: bool
    saved_us: float = 0.0
    """In an average step, if stock was timed."""


HOOK_LOSES = Finding(frozenset(), hook_pays=False)


class Turn:
    """One step of a contest."""

    def __init__(self, way: Way) -> None:
        self.way = way
        self.marginal: set[Hashable] = set()

    def benches(self, winner: Hashable, times: Times | None) -> bool:
        if self.way is Way.NO_MARGINAL and _is_marginal(times):
            self.marginal.add(winner)
            return True
        return self.way is Way.STOCK


class Contest:
    """Only steps of one kind are compared: a GAN's differ, and so may sizes.

    If no kind recurs in every way, the finding is the `estimate`.
    """

    def __init__(self, estimate: Finding) -> None:
        self._estimate = estimate
        self._steps = 0
        self._marginal: set[Hashable] = set()
        self._kinds: dict[Hashable, dict[Way, list[float]]] = defaultdict(lambda: defaultdict(list))

    def turn(self, step: int) -> Turn:
        """It follows from the step's number, so ranks that wait for each other take the same."""
        if self._steps < _WARM_UP_STEPS:
            return Turn(Way.STOCK)
        return Turn(Way((step + step // _SHIFT_STEPS) % len(Way)))

    def add_step(self, turn: Turn, kind: Hashable, elapsed_us: float) -> Finding | None:
        self._steps += 1
        if self._steps <= _WARM_UP_STEPS:
            return None
        self._kinds[kind][turn.way].append(elapsed_us)
        self._marginal |= turn.marginal
        return self._finding() if self._steps >= CONTEST_STEPS else None

    def _finding(self) -> Finding | None:
        compared = [kind for kind in self._kinds.values() if len(kind) == len(Way)]
        counts = [sum(map(len, kind.values())) for kind in compared]
        if 2 * sum(counts) < self._steps and self._steps < _MOST_STEPS:
            return None
        if not compared:
            return self._estimate
        step_us = {
            way: statistics.fmean([_typical(kind[way]) for kind in compared], counts) for way in Way
        }
        losers, tuned_us = frozenset[Hashable](), step_us[Way.EVERY_WINNER]
        if self._marginal and step_us[Way.NO_MARGINAL] < tuned_us:
            losers, tuned_us = frozenset(self._marginal), step_us[Way.NO_MARGINAL]
        saved_us = step_us[Way.STOCK] - tuned_us
        noise_us = _standard_error([steps for kind in compared for steps in kind.values()])
        pays = saved_us > max(TOLERATED_SHARE * step_us[Way.STOCK], _STANDARD_ERRORS * noise_us)
        return Finding(losers, hook_pays=True, saved_us=saved_us) if pays else HOOK_LOSES


def _is_marginal(times: Times | None) -> bool:
    return times is not None and (
        times.tuned.gpu_us + times.tuned.host_us >= times.stock.gpu_us + times.stock.host_us
    )


def _standard_error(alike_steps_us: list[list[float]]) -> float:
    """Of the difference between two ways."""
    gaps_us = [abs(us - _typical(steps_us)) for steps_us in alike_steps_us for us in steps_us]
    deviation_us = _DEVIATION_PER_MEDIAN_GAP * statistics.median(gaps_us)
    return deviation_us * math.sqrt(2 * len(Way) / len(gaps_us))


def _typical(steps_us: list[float]) -> float:
    """The middle half's mean, which a stall does not move."""
    if not (quarter := len(steps_us) // 4):
        return statistics.median_low(steps_us)
    return statistics.fmean(sorted(steps_us)[quarter:-quarter])
