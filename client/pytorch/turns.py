"""A contest's steps in the dispatcher: in stock's, the hook is out, so that stock runs as it is.

No estimate of the hook's own cost would do: on a step that the host paces, it is several times
the gain or loss that is to be measured.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from convtune.client.pytorch.dispatch import Override, hide_from_compiler
from convtune.client.pytorch.hook import Hook, in_backward

# Each has the hook put in again, and a model without convolutions would have no end of them.
_MOST_BACKWARD_PASSES = 8
_MOST_OVERRUNS_IN_A_ROW = 3

_autograd: Any = torch.autograd


class Turns:
    """A step can end only after a backward pass, so the hook comes back whenever one returns.

    It is put in afresh then in every turn, since a busy GPU hides an unknown part of that time.
    A turn with too many backward passes is cut short, and `on_overrun` is called.
    """

    def __init__(
        self,
        override: Override,
        hook: Hook,
        guard: Callable[[], AbstractContextManager[None]],
        on_overrun: Callable[[], None],
    ) -> None:
        self.unseen_steps = 0
        self._override = override
        self._hook = hook
        self._guard = guard
        self._on_overrun = on_overrun
        self._hooked = True
        self._followed = True
        self._overruns = 0
        self._passes_left = 0
        self._thread: int | None = None
        self._wrapper: Callable[..., Any] | None = None
        self._wrapped: Callable[..., Any] | None = None

    @property
    def possible(self) -> bool:
        return self._followed and self._hook.can_be_absent

    @property
    def awaits_backward(self) -> bool:
        return self._thread is not None and not self._override.installed

    def begin(self, *, hooked: bool) -> None:
        if self._passes_left >= 0:
            self._overruns = 0
        self._hooked, self._passes_left = hooked, _MOST_BACKWARD_PASSES
        self._thread = threading.get_ident()
        self._wrapped = _autograd._engine_run_backward
        self._wrapper = _autograd._engine_run_backward = self._wrap(self._wrapped)
        if not hooked:
            self.unseen_steps += 1
            self._override.remove()

    def end(self) -> None:
        if self.awaits_backward:
            self._override.install(self._hook.kernels)
        self.cancel()

    def cancel(self) -> None:
        """Leave the hook where it is."""
        # A wrapper that another has wrapped since must stay, and from now on only passes calls on.
        if self._wrapper and _autograd._engine_run_backward is self._wrapper:
            _autograd._engine_run_backward = self._wrapped
        self._thread = self._wrapper = self._wrapped = None

    def _wrap(self, engine: Callable[..., Any]) -> Callable[..., Any]:
        def run_backward(*arguments: Any, **keywords: Any) -> Any:
            if in_backward() or self._wrapper is not run_backward:
                return engine(*arguments, **keywords)
            with self._guard():
                self._before_backward()
            try:
                return engine(*arguments, **keywords)
            finally:
                with self._guard():
                    self._after_backward()

        hide_from_compiler(run_backward)
        return run_backward

    def _before_backward(self) -> None:
        self._passes_left -= 1
        if overrun := self._passes_left < 0:
            self._overruns += 1
            self._on_overrun()
        if self._thread != threading.get_ident() or self._overruns == _MOST_OVERRUNS_IN_A_ROW:
            self._followed = False
        if overrun or not self.possible:
            self.end()
        elif not self._hooked:
            self._override.remove()

    def _after_backward(self) -> None:
        if self._thread == threading.get_ident():
            self._hook.backward_ran()
            self._override.remove()
            self._override.install(self._hook.kernels)
