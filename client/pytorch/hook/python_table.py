"""call_table.h in Python: each site's counts and winners, and where steps begin."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from convtune.client.pytorch.calls import Direction
from convtune.client.pytorch.hook.interface import Counts, SiteSettings

_MOST_CALLS_IN_A_STEP = 4096
_NO_LAYER = 2**63 - 1


def in_backward() -> bool:
    """Gradient checkpointing runs forward calls there, and whole backward passes."""
    return torch._C._current_graph_task_id() != -1


@dataclass(slots=True)
class CountedSite:
    settings: SiteSettings
    calls: int = 0
    steps: int = 0
    first_step: int = 0
    last_step: int = 0
    recurs: bool = False
    tuned_calls: list[int] = field(default_factory=lambda: [0, 0, 0])


class PythonTable:
    def __init__(self) -> None:
        self._sites: dict[int, CountedSite] = {}
        self._recurring: deque[int] = deque()
        self._tallies: dict[int, list[tuple[int, list[int]]]] = {}
        self._steps = self._calls_left = 0
        self._first_layer = self._first_layer_in_use = _NO_LAYER
        self._trains = self._after_backward = self._attention = False

    def publish(self, site: int, settings: SiteSettings) -> None:
        self._sites.setdefault(site, CountedSite(settings)).settings = settings

    def forget(self, site: int) -> None:
        del self._sites[site]

    def counts(self, site: int) -> Counts:
        if (now := self._sites.get(site)) is None:
            return Counts()
        return Counts(now.calls, now.steps, now.first_step, now.last_step, tuple(now.tuned_calls))

    def steps(self) -> int:
        return self._steps

    def exchange_attention(self, wanted: bool) -> bool:
        before, self._attention = self._attention, wanted
        return before

    def pop_recurring(self) -> int:
        return self._recurring.popleft() if self._recurring else 0

    @contextmanager
    def tallying(self) -> Iterator[Callable[[], None]]:
        def count_again() -> None:
            for number, parts in tally:
                self._count(number)
                for part in parts:
                    self._count_tuned(number, part)

        try:
            tally = self._tallies[threading.get_ident()] = []
            yield count_again
        finally:
            self._tallies.pop(threading.get_ident(), None)

    def _count(self, number: int) -> bool:
        """Returns whether this call began a step at which attention is wanted."""
        if (site := self._sites.get(number)) is None:
            return False
        if (tally := self._tallies.get(threading.get_ident())) is not None:
            tally.append((number, []))
        began = self._advance(site.settings)
        site.calls += 1
        if not site.steps or site.last_step != self._steps:
            site.first_step = site.first_step if site.steps else self._steps
            site.steps, site.last_step = site.steps + 1, self._steps
            lasted = site.last_step - site.first_step >= site.settings.least_span
            if not site.recurs and site.steps >= site.settings.least_steps and lasted:
                site.recurs = self._attention = True
                self._recurring.append(number)
        return began and self._attention

    def _count_tuned(self, number: int, part: int) -> None:
        if site := self._sites.get(number):
            site.tuned_calls[part] += 1
        if tally := self._tallies.get(threading.get_ident()):
            tally[-1][1].append(part)

    def _advance(self, called: SiteSettings) -> bool:
        if called.direction is Direction.BACKWARD:
            self._trains = self._after_backward = True
        if called.direction is not Direction.FORWARD or in_backward():
            return False
        self._calls_left -= 1
        if self._calls_left < _MOST_CALLS_IN_A_STEP // 2:
            self._first_layer_in_use = min(self._first_layer_in_use, called.layer)
        if self._calls_left < 0:
            self._first_layer, self._trains = self._first_layer_in_use, False
        elif not self._after_backward and (self._trains or called.layer != self._first_layer):
            return False
        self._first_layer_in_use = _NO_LAYER
        self._after_backward, self._calls_left = False, _MOST_CALLS_IN_A_STEP
        self._steps += 1
        return True
