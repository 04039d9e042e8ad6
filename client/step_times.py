"""What a few timed steps say of a job's step, and how sure that is."""

import functools
import itertools
import math
import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple, TypeVar

# Between two draws from a normal distribution.
_MEDIAN_GAP_IN_DEVIATIONS = 0.954
_ONE_STALL_IN = 20
_LEAST_MATCHED_SHARE = 0.75

_Way = TypeVar("_Way")


class Timed(NamedTuple):
    phase: int
    """Its place in a cycle, such as an optimiser's over accumulated gradients."""
    us: float


def typical_us(steps: list[Timed]) -> float:
    """The middle half's mean, which a stall does not move."""
    steps_us = sorted(step.us for step in steps)
    if not (quarter := len(steps_us) // 4):
        return statistics.median_low(steps_us)
    return statistics.fmean(steps_us[quarter:-quarter])


def matched(ways: dict[_Way, list[Timed]]) -> dict[_Way, list[Timed]]:
    """Without the steps whose phase another way has missed, unless they are many.

    Otherwise one odd step, such as an epoch's last, would make noise of the job's whole cycle.
    """
    if _matched_share(ways.values()) < _LEAST_MATCHED_SHARE:
        return ways
    shared = _shared_phases(ways.values())
    return {
        way: [
            step
            for phase, count in shared.items()
            for step in [step for step in steps if step.phase == phase][:count]
        ]
        for way, steps in ways.items()
    }


def deviation_us(kinds: list[list[list[Timed]]]) -> float | None:
    """Of one step, from each kind's steps in each way. None if they are too few to tell.

    What recurs with the phase is no noise, as long as every way has met the same phases.
    """
    gaps = [gap for ways in kinds for steps in ways for gap in _gaps(steps)]
    by_phase: dict[int, list[float]] = defaultdict(list)
    for gap in gaps:
        by_phase[gap.phase].append(gap.us)
    pairs = [pair for phase in by_phase.values() for pair in itertools.combinations(phase, 2)]
    if not pairs:
        return None
    if all(_matched_share(ways) == 1 for ways in kinds):
        return statistics.median(abs(a - b) for a, b in pairs) / _MEDIAN_GAP_IN_DEVIATIONS
    squares = sorted(gap.us**2 for gap in gaps)
    return math.sqrt(statistics.fmean(squares[: len(squares) - len(squares) // _ONE_STALL_IN]))


def _gaps(steps: list[Timed]) -> list[Timed]:
    middle_us = typical_us(steps)
    gaps = sorted((Timed(s.phase, s.us - middle_us) for s in steps), key=lambda gap: abs(gap.us))
    # Of so few, one is itself the typical step, and says nothing of the noise.
    return gaps[1:] if len(steps) < 4 else gaps


def _shared_phases(ways: Collection[list[Timed]]) -> Counter[int]:
    """How often every way has met each phase."""
    return functools.reduce(operator.and_, (Counter(s.phase for s in steps) for steps in ways))


def _matched_share(ways: Collection[list[Timed]]) -> float:
    return len(ways) * _shared_phases(ways).total() / sum(map(len, ways))
