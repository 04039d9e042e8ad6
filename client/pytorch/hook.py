"""The two kernels that PyTorch calls. Every microsecond here is spent on each layer of a step."""

import time
from collections.abc import Hashable
from typing import Any, Protocol

import torch
from torch import Tensor

from convtune.client.audit import Audit
from convtune.client.balance import Sighting
from convtune.client.pytorch.calls import Key, key_of
from convtune.client.pytorch.devices import place_of
from convtune.client.pytorch.dispatch import Override
from convtune.client.pytorch.sites import Site, Sites, Slot
from convtune.client.verdicts import Times
from convtune.tuner.problem import Pass

_RECURS_AFTER_STEPS = 3
_MOST_CALLS_IN_A_STEP = 4096
_FORWARD, _BACKWARD_DATA, _BACKWARD_FILTER = Pass.FORWARD, Pass.BACKWARD_DATA, Pass.BACKWARD_FILTER

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Events(Protocol):
    """The rare things that happen in a call. They raise only what the job's own code does."""

    def meet(self, key: Key) -> Site: ...

    def site_recurs(self, site: Site) -> None: ...

    def step_begins(self, site: Site) -> None: ...

    def winner_failed(self, slot: Slot, error: Exception) -> None: ...


class Hook:
    """A step begins at the first forward call after a backward pass.

    In a job with no backward passes, it begins whenever the first filter is used again.
    """

    def __init__(self, stock: Override, sites: Sites, audit: Audit, events: Events) -> None:
        self.steps = 0
        self._stock_forward, self._stock_backward = stock.stock_forward, stock.stock_backward
        self._known = sites.by_key.get
        self._audit = audit
        self._events = events
        self._trains = self._after_backward = False
        self._calls_left = 0

    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None, *parameters: Any) -> Tensor:
        if key := key_of(x, w, bias, parameters, None):
            site = self._known(key) or self._events.meet(key)
            self._calls_left -= 1
            if (
                self._after_backward
                or self._calls_left < 0
                or (site.has_first_filter and not self._trains)
            ):
                self._begin_step(site)
            self._count(site)
            slot = site.slots.get(_FORWARD)
            if slot and slot.runner and (y := self._run(slot, x, w, bias)) is not None:
                return y
        stock_y: Tensor = self._stock_forward(x, w, bias, *parameters)
        return stock_y

    def backward(self, dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Any, *rest: Any) -> Gradients:
        parameters, mask = rest[:-1], rest[-1]
        dx = dw = db = None
        if key := key_of(x, w, dy, parameters, tuple(mask)):
            site = self._known(key) or self._events.meet(key)
            self._trains = self._after_backward = True
            self._count(site)
            slot = site.slots.get(_BACKWARD_DATA)
            if slot and (runner := slot.runner):
                # Once for both passes, as stock does.
                dy = dy.contiguous(memory_format=runner.format)
                dx = self._run(slot, dy, w)
            slot = site.slots.get(_BACKWARD_FILTER)
            if slot and slot.runner:
                dw = self._run(slot, x, dy)
        if dx is None and dw is None:
            gradients: Gradients = self._stock_backward(dy, x, w, bias_sizes, *rest)
            return gradients
        left = [mask[0] and dx is None, mask[1] and dw is None, mask[2]]
        if left[0] or left[1]:
            stock_dx, stock_dw, db = self._stock_backward(dy, x, w, bias_sizes, *parameters, left)
            dx, dw = (stock_dx if left[0] else dx), (stock_dw if left[1] else dw)
        elif mask[2]:
            db = dy.sum((0, *range(2, dy.dim())))
        return dx, dw, db

    def _run(
        self, slot: Slot, first: Tensor, second: Tensor, bias: Tensor | None = None
    ) -> Tensor | None:
        runner = slot.runner
        if runner is None or slot in self._audit.benched:
            return None
        try:
            out = runner.run(first, second, bias)
        except Exception as error:
            self._events.winner_failed(slot, error)
            return None
        slot.tuned_calls += out is not None
        return out

    def _begin_step(self, site: Site) -> None:
        # Gradient checkpointing runs forward calls within the backward pass.
        if torch._C._current_graph_task_id() == -1:
            self._after_backward, self._calls_left = False, _MOST_CALLS_IN_A_STEP
            self.steps += 1
            self._events.step_begins(site)

    def _count(self, site: Site) -> None:
        site.calls += 1
        if site.last_step != self.steps:
            site.last_step = self.steps
            site.steps += 1
            if site.steps == _RECURS_AFTER_STEPS:
                self._events.site_recurs(site)
        if self._audit.sampling:
            winners: dict[Hashable, Times] = {
                slot: slot.verdict.times
                for slot in site.slots.values()
                if slot.runner and slot.verdict and slot.verdict.times
            }
            idle = place_of(site.call.device).is_idle()
            self._audit.calls.append(Sighting(time.perf_counter(), idle, winners))
