"""Whether the hook pays, and with which winners.

Sampled steps give an estimate, for which stock need not run. Only if that shows a loss are whole
steps timed, by turns: it may be the winners' own gain that has left the GPU waiting for the host.
"""

import statistics
from collections.abc import Hashable
from dataclasses import dataclass

from convtune.client.balance import Balance, Sighting
from convtune.client.verdicts import Times

_SAMPLE_STEPS = 8
_REST_STEPS = 1000
# The first round is stock's warm-up, and is not counted.
_ROUNDS = 8
# Running stock costs its warm-up, which a smaller loss does not justify.
_TOLERATED_SHARE = 0.005
STEPS_TO_DECIDE = 2 + _SAMPLE_STEPS + 3 * _ROUNDS

Winners = frozenset[Hashable]


@dataclass(frozen=True)
class Finding:
    losers: Winners
    """The step is shorter without these."""
    hook_pays: bool


class _Contest:
    """Steps take turns to run with every winner, without the marginal ones, and with none."""

    def __init__(self, winners: dict[Hashable, Times]) -> None:
        self._all = frozenset(winners)
        marginal = frozenset(winner for winner, times in winners.items() if _is_marginal(times))
        self._steps_us: dict[Winners, list[float]] = {frozenset(): [], marginal: [], self._all: []}

    @property
    def benched(self) -> Winners:
        return min(self._steps_us, key=lambda benched: len(self._steps_us[benched]))

    @property
    def is_stocks_turn(self) -> bool:
        return self.benched == self._all

    def add_step(self, calls: list[Sighting], elapsed_us: float) -> Finding | None:
        # Stock's turns go through the hook too, as nothing else could tell where they end.
        passing = Balance()
        passing.add_step(calls, elapsed_us)
        self._steps_us[self.benched].append(elapsed_us - passing.hook_us)
        if len(self._steps_us[self._all]) < _ROUNDS:
            return None
        medians_us = {key: statistics.median(us[1:]) for key, us in self._steps_us.items()}
        stock_us = medians_us.pop(self._all)
        losers = min(medians_us, key=medians_us.__getitem__)
        return Finding(losers, medians_us[losers] < stock_us * (1 - _TOLERATED_SHARE))


def _is_marginal(times: Times) -> bool:
    return times.tuned.gpu_us + times.tuned.host_us >= times.stock.gpu_us + times.stock.host_us


class Audit:
    """The balance runs on from sample to sample, so that one odd phase of a job starts nothing."""

    def __init__(self) -> None:
        self.sampling = False
        """Whether this step's calls are to be added to `calls`."""
        self.calls: list[Sighting] = []
        self.benched: Winners = frozenset()
        """The winners that must not run in this step."""
        self._began_s: float | None = None
        self.restart()

    @property
    def times_steps(self) -> bool:
        """If so, the GPU must have finished the last step before `begin_step` is called."""
        return self._contest is not None

    def restart(self) -> None:
        """Forget everything, as what runs has changed."""
        self.skip_step()
        self._balance = Balance()
        self._contest: _Contest | None = None
        self._rest_steps = 0.0

    def skip_step(self) -> None:
        self.sampling, self.calls, self.benched, self._began_s = False, [], frozenset(), None

    def begin_step(self, now_s: float) -> Finding | None:
        """There is at most one finding between restarts."""
        finding = None
        if self._began_s is not None:
            finding = self._end_step((now_s - self._began_s) * 1e6)
        self.skip_step()
        if finding:
            self._contest, self._rest_steps = None, float("inf")
        self._rest_steps -= 1
        if self._contest:
            self._began_s, self.benched = now_s, self._contest.benched
            self.sampling = self._contest.is_stocks_turn
        elif self._rest_steps < 0:
            self._began_s, self.sampling = now_s, True
        return finding

    def _end_step(self, elapsed_us: float) -> Finding | None:
        if self._contest:
            return self._contest.add_step(self.calls, elapsed_us)
        balance = self._balance
        balance.add_step(self.calls, elapsed_us)
        if balance.steps % _SAMPLE_STEPS == 0:
            if balance.avoidable_us <= _TOLERATED_SHARE * balance.elapsed_us:
                self._rest_steps = _REST_STEPS
            elif balance.winners:
                self._contest = _Contest(balance.winners)
            else:
                return Finding(frozenset(), hook_pays=False)
        return None
