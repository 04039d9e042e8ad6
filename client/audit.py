"""Whether the hook pays, and with which winners.

Sampled steps give an estimate, for which stock need not run. Only if that shows a loss are whole
steps timed, by turns: it may be the winners' own gain that has left the GPU waiting for the host.
"""

from collections.abc import Hashable
from typing import NamedTuple

from convtune.client.balance import Balance, Sighting
from convtune.client.contest import (
    CONTEST_STEPS,
    HOOK_LOSES,
    TOLERATED_SHARE,
    Contest,
    Finding,
    Turn,
    Way,
)
from convtune.client.findings import Findings

_SAMPLE_STEPS = 8
_REST_STEPS = 1000
# A contest that has lasted so long has steps that cannot be timed.
_MOST_CONTEST_STEPS = 600
STEPS_TO_DECIDE = 2 + _SAMPLE_STEPS + CONTEST_STEPS
"""Unless the contest is close."""


class StepStart(NamedTuple):
    number: int
    at_s: float
    first_call: Hashable
    graph_nodes: int
    """How many autograd has made so far. With `first_call`, it tells unlike steps apart unseen."""
    stock_can_be_timed: bool
    follows_training: bool
    """If not, a backward pass is not to be expected in this step either."""


class Audit:
    """The balance runs on from sample to sample, so that one odd phase of a job starts nothing."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.sampling = False
        """Whether this step's calls are to be added to `calls`."""
        self.calls: list[Sighting] = []
        self.turn: Turn | None = None
        """In a contest, it says which winners must not run in this step."""
        self._began: StepStart | None = None
        self.restart()

    @property
    def times_steps(self) -> bool:
        """If so, the GPU must have finished the last step before `begin_step` is called."""
        return self._contest is not None

    @property
    def times_stock(self) -> bool:
        """If so, the hook must be out for the rest of this step."""
        return self.turn is not None and self.turn.way is Way.STOCK

    def restart(self) -> None:
        """Forget everything, as what runs has changed."""
        self.skip_step()
        self._balance = Balance()
        self._contest: Contest | None = None
        self._rest_steps = 0.0
        self._contest_steps = 0

    def skip_step(self) -> None:
        self.sampling, self.calls, self.turn, self._began = False, [], None, None

    def begin_step(self, start: StepStart) -> Finding | None:
        """There is at most one finding between restarts."""
        finding = None
        if self._began and (start.stock_can_be_timed or not self._contest):
            finding = self._end_step(self._began, start)
        hopeless = not start.stock_can_be_timed or self._contest_steps >= _MOST_CONTEST_STEPS
        if self._contest and hopeless and not finding:
            finding = self._contest.estimate
        self.skip_step()
        if finding:
            self._contest, self._rest_steps = None, float("inf")
        self._rest_steps -= 1
        if self._contest:
            self._contest_steps += 1
            if start.follows_training:
                self._began, self.turn = start, self._contest.turn(start.number)
        elif self._rest_steps < 0:
            self._began, self.sampling = start, True
        return finding

    def _end_step(self, began: StepStart, ended: StepStart) -> Finding | None:
        balance, elapsed_us = self._balance, (ended.at_s - began.at_s) * 1e6
        if self._contest and self.turn:
            kind = began.first_call, ended.graph_nodes - began.graph_nodes
            if finding := self._contest.add_step(self.turn, began.number, kind, elapsed_us):
                self._findings.keep(balance, finding)
            return finding
        balance.add_step(self.calls, elapsed_us)
        if balance.steps % _SAMPLE_STEPS == 0:
            if balance.avoidable_us <= TOLERATED_SHARE * balance.elapsed_us:
                self._rest_steps = _REST_STEPS
            elif not balance.winners:
                return HOOK_LOSES
            elif known := self._findings.recall(balance):
                return known
            else:
                self._contest = Contest(_estimate(balance))
        return None


def _estimate(balance: Balance) -> Finding:
    return Finding(balance.losers, True) if balance.pays_without_losers else HOOK_LOSES
