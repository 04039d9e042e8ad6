"""Which screened candidates some request could still want."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

from convtune.tuner.algorithm import Algorithm, is_classic, runs_on_cudnn_alone
from convtune.tuner.bench import Built
from convtune.tuner.results import ProfileResult
from convtune.tuner.selection import TIE_FRACTION, Limits, time_of

# One for each of an answer's best, best_cudnn and best_classic.
_FAMILIES: tuple[Callable[[Algorithm], bool], ...] = (
    lambda _: True,
    runs_on_cudnn_alone,
    is_classic,
)
_CONTENDER_FACTOR = 1.1


def rival_us(built: Built, screened: Iterable[ProfileResult]) -> float:
    """The best time among those that can answer every request that this one could."""
    limits = Limits(built.workspace_bytes, built.deterministic)
    families = [family for family in _FAMILIES if family(built.algorithm)]
    rivals = (
        p for p in screened if limits.allow(p) and all(family(p.algorithm) for family in families)
    )
    return min(map(time_of, rivals), default=inf)


def choose_finalists(
    screened: Sequence[ProfileResult], contenders: int, baseline: str | None
) -> list[ProfileResult]:
    """The fastest few, the baseline, and the best under every possible limit."""
    ranked = sorted(screened, key=time_of)
    close = [p for p in ranked if time_of(p) <= time_of(ranked[0]) * _CONTENDER_FACTOR]
    chosen = {baseline, *(p.algorithm.name for p in close[:contenders])}
    for family in _FAMILIES:
        members = [p for p in ranked if family(p.algorithm)]
        chosen |= _frontier(members) | _frontier([p for p in members if p.deterministic])
    return [p for p in ranked if p.algorithm.name in chosen]


def _frontier(ranked: Sequence[ProfileResult]) -> set[str]:
    """Those that are clearly faster than everything that needs no more workspace."""
    names, best_us = set(), inf
    for profile in sorted(ranked, key=lambda p: p.workspace_bytes or 0):
        if time_of(profile) * (1 + TIE_FRACTION) < best_us:
            names.add(profile.algorithm.name)
            best_us = time_of(profile)
    return names
