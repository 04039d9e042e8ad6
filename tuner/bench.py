"""What the search needs from whatever builds, checks and times its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from convtune.tuner.algorithm import Algorithm
from convtune.tuner.backend import Candidate
from convtune.tuner.results import ProfileResult


class WorkerLostError(Exception):
    """A call hung, crashed the worker or broke its context. The next call starts afresh."""


@dataclass(frozen=True)
class Built:
    """What is known of a candidate before it has run."""

    algorithm: Algorithm
    workspace_bytes: int
    deterministic: bool


class Bench(Protocol):
    """Any method may raise WorkerLostError."""

    def candidates(self) -> list[Candidate]: ...

    def variants(self, algorithm: Algorithm) -> list[Algorithm]: ...

    def build(self, algorithms: Sequence[Algorithm]) -> list[Built | ProfileResult]:
        """Build in parallel; one that cannot be built gives its rejection."""

    def screen(self, algorithm: Algorithm, rival_us: float) -> ProfileResult:
        """Check one and time it roughly: just once, if it is far behind its rival."""

    def confirm(self, algorithm: Algorithm) -> ProfileResult | None:
        """Check it again on the least aligned buffers allowed; return any rejection."""

    def sample(self, batches: Sequence[tuple[Algorithm, int]]) -> list[float]:
        """Time each batch of launches once, back to back; microseconds a launch."""
