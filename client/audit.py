"""Whether the hook pays: what it saves on the GPU against what it costs on the host.

A step runs at the host's pace up to the last call that finds the GPU idle, and at the GPU's pace
from there on. So host time counts in the first part, and GPU time in the second. Where the host
stops for the GPU within a step, as to read the loss, the same holds on each side of the stop.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from convtune.client.verdicts import Times

Winner = TypeVar("Winner", bound=Hashable)

HOOK_US = 25.0
"""About what PyTorch and the hook take to pass a call through Python."""
SAMPLE_STEPS = 8
_REST_STEPS = 1000
_SHORTEST_STOP_S = 0.002
# Giving a layer back costs stock's warm-up, which a smaller loss does not justify.
_TOLERATED_SHARE = 0.005


@dataclass(frozen=True)
class Finding(Generic[Winner]):
    losers: list[Winner]
    """Winners that lengthen the step."""
    loss_us_per_step: float | None
    """What the hook would cost even without them, if that is more than is tolerated."""


class Audit(Generic[Winner]):
    """Samples a few steps now and then. The balance runs on, so one odd phase decides nothing."""

    def __init__(self) -> None:
        self.sampling = False
        self._began_s = self._noted_s = 0.0
        self._rest_steps = 0
        self.restart()

    def restart(self) -> None:
        """Forget the balance, as what runs has changed."""
        self.skip_step()
        self._rest_steps = self._steps = self._exposed_calls = 0
        self._elapsed_us = 0.0
        self._gains_us: dict[Winner, float] = defaultdict(float)

    def skip_step(self) -> None:
        self.sampling = False
        self._stretches: list[list[tuple[bool, Mapping[Winner, Times]]]] = [[]]

    def note(self, now_s: float, gpu_is_idle: bool, winners: Mapping[Winner, Times]) -> None:
        was_busy = self._stretches[-1] and not self._stretches[-1][-1][0]
        if gpu_is_idle and was_busy and now_s - self._noted_s > _SHORTEST_STOP_S:
            self._stretches.append([])
        self._stretches[-1].append((gpu_is_idle, winners))
        self._noted_s = now_s

    def begin_step(self, now_s: float) -> Finding[Winner] | None:
        """A finding comes at the end of each sample."""
        finding = None
        if self.sampling:
            for calls in self._stretches:
                self._count(calls)
            self._elapsed_us += (now_s - self._began_s) * 1e6
            self._steps += 1
            if self._steps % SAMPLE_STEPS == 0:
                finding, self._rest_steps = self._conclude(), _REST_STEPS
        self._rest_steps = max(self._rest_steps - 1, 0)
        self.sampling, self._stretches, self._began_s = not self._rest_steps, [[]], now_s
        return finding

    def _count(self, calls: list[tuple[bool, Mapping[Winner, Times]]]) -> None:
        exposed = max((n for n, (idle, _) in enumerate(calls, 1) if idle), default=0)
        for number, (_, winners) in enumerate(calls, 1):
            for winner, times in winners.items():
                if number <= exposed:
                    self._gains_us[winner] += times.stock.host_us - times.tuned.host_us
                if number >= exposed:
                    self._gains_us[winner] += times.stock.gpu_us - times.tuned.gpu_us
        self._exposed_calls += exposed

    def _conclude(self) -> Finding[Winner]:
        tolerated_us = _TOLERATED_SHARE * self._elapsed_us
        hook_us = HOOK_US * self._exposed_calls
        losses_us = {winner: -gain for winner, gain in self._gains_us.items() if gain < 0}
        losers = list(losses_us) if sum(losses_us.values()) > tolerated_us else []
        for loser in losers:
            del self._gains_us[loser]
        loss_us = hook_us - sum(self._gains_us.values())
        return Finding(losers, loss_us / self._steps if loss_us > tolerated_us else None)
