"""How much searching each effort buys."""

from dataclasses import dataclass
from enum import StrEnum

SEARCH_VERSION = 1
"""Raise this when the search can find winners that it could not before."""


class Effort(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    THOROUGH = "thorough"

    @property
    def rank(self) -> int:
        """A run answers requests of its own rank or a lower one."""
        return list(Effort).index(self)


@dataclass(frozen=True)
class Budget:
    search_s: float
    """No knob variant is started after this much of a run."""
    patience_s: float
    """After this much, a listed candidate runs only if some limit has no other answer."""
    rounds: int
    """Interleaved samples of each finalist."""
    contenders: int
    """How many of the fastest reach the final, besides those kept for tighter limits."""


BUDGETS = {
    Effort.QUICK: Budget(search_s=0.0, patience_s=2.0, rounds=5, contenders=2),
    Effort.STANDARD: Budget(search_s=1.0, patience_s=8.0, rounds=11, contenders=4),
    Effort.THOROUGH: Budget(search_s=10.0, patience_s=120.0, rounds=31, contenders=8),
}
