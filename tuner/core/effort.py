"""How much searching each effort buys."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum

SEARCH_VERSION = 4
"""Raise this when the search can find winners that it could not before, and with it the
`oldest_search_version` of each effort that can."""


class Effort(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    THOROUGH = "thorough"

    @property
    def rank(self) -> int:
        """A run answers requests of its own rank or a lower one."""
        return list(Effort).index(self)


class Tier(IntEnum):
    """How promising a listed candidate is for what it costs to try."""

    ESSENTIAL = 0
    LIKELY = 1
    LONG_SHOT = 2
    NAIVE = 3
    """Often thousands of times slower than the best, and a launch cannot be cut short."""
    HOPELESS = 4
    """Expected to take seconds."""
    LAST_RESORT = 5
    """Tried only if nothing else is deterministic and needs no workspace."""


@dataclass(frozen=True)
class Budget:
    """Times count from the start of a run, without the worker's start and rests."""

    deadlines_s: Mapping[Tier, float]
    """Later than this, a candidate runs only if some limit has no other answer yet."""
    drops_outrun_from: Tier | None
    """It and later tiers are left out once something is far ahead of cuDNN's precompiled ones."""
    kernel_wait_s: float
    """Until when generated kernels are waited for, to see whether they are that far ahead."""
    compile_wait_s: float
    """Until when a runtime-compiled candidate that is not essential is waited for."""
    search_s: float
    """When the knob search stops at the latest. It usually converges well before."""
    patience: int
    """It has converged when varying this many configurations in a row gained nothing."""
    compiled_variants: int
    """How many runtime-compiled variants it may build, at half a second of a core each."""
    shortlist: int
    """How many generated kernels are compiled at a time."""
    rival_share: float
    """Rewrites and kernels are shortlisted against this share of the best time so far."""
    kernel_rounds: int
    """How often the leading rewrites and kernels are varied, while that gains anything."""
    varies_slow_templates: bool
    """Variants of one that takes seconds to compile gain about 1% on its shortlist's best."""
    kernel_search_s: float
    """Their time, from the end of cuDNN's search. No round starts after half of it."""
    rounds: int
    """Interleaved samples of each finalist."""
    contenders: int
    """How many of the fastest reach the final, besides those kept for tighter limits."""
    trusts_guess: bool
    """A new size of a known layer needs no search, if that layer's winner holds up."""
    oldest_search_version: int
    """A run of an older one is stale."""

    def drops_outrun(self, tier: Tier) -> bool:
        return self.drops_outrun_from is not None and tier >= self.drops_outrun_from


def _by_tier(*seconds: float) -> dict[Tier, float]:
    return dict(zip(Tier, seconds, strict=True))


BUDGETS = {
    Effort.QUICK: Budget(
        _by_tier(5, 1.3, 0, 0, 0, 0),
        drops_outrun_from=Tier.LIKELY,
        kernel_wait_s=1,
        compile_wait_s=0,
        search_s=0,
        patience=0,
        compiled_variants=0,
        shortlist=2,
        rival_share=0.8,
        kernel_rounds=0,
        varies_slow_templates=False,
        kernel_search_s=4,
        rounds=5,
        contenders=2,
        trusts_guess=True,
        oldest_search_version=4,
    ),
    Effort.STANDARD: Budget(
        _by_tier(10, 3, 2.5, 0.9, 0, 0),
        drops_outrun_from=Tier.LONG_SHOT,
        kernel_wait_s=0,
        compile_wait_s=0.9,
        search_s=3.5,
        patience=6,
        compiled_variants=12,
        shortlist=8,
        rival_share=1,
        kernel_rounds=2,
        varies_slow_templates=False,
        kernel_search_s=6,
        rounds=11,
        contenders=4,
        trusts_guess=False,
        oldest_search_version=4,
    ),
    Effort.THOROUGH: Budget(
        _by_tier(120, 60, 30, 30, 30, 0),
        drops_outrun_from=None,
        kernel_wait_s=0,
        compile_wait_s=30,
        search_s=30,
        patience=40,
        compiled_variants=200,
        shortlist=24,
        rival_share=1,
        kernel_rounds=8,
        varies_slow_templates=True,
        kernel_search_s=60,
        rounds=31,
        contenders=8,
        trusts_guess=False,
        oldest_search_version=4,
    ),
}
