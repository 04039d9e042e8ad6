"""One step with the hook out of the dispatcher, so that stock is timed as it really runs.

No estimate of the hook's own cost would do: on a step that the host paces, it is several times
the gain or loss that is to be measured.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from convtune.client.pytorch.dispatch import Override, hide_from_compiler
from convtune.client.pytorch.hook import Hook, in_backward

_autograd: Any = torch.autograd


class Absence:
    """A step can end only after a backward pass, so the hook comes back whenever one returns."""

    def __init__(
        self, override: Override, hook: Hook, guard: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self.steps = 0
        self.spent_s = 0.0
        """In changing the dispatcher, which is no part of stock's step."""
        self._override = override
        self._hook = hook
        self._guard = guard
        self._thread: int | None = None
        self._wrapper: Callable[..., Any] | None = None
        self._wrapped: Callable[..., Any] | None = None

    @property
    def awaits_backward(self) -> bool:
        return self._thread is not None and not self._override.installed

    def begin(self) -> None:
        self.steps += 1
        with self._off_the_clock():
            self._thread = threading.get_ident()
            self._wrapped = _autograd._engine_run_backward
            self._wrapper = _autograd._engine_run_backward = self._wrap(self._wrapped)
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
            if in_backward() or self._thread != threading.get_ident():
                return engine(*arguments, **keywords)
            self._before_backward()
            try:
                return engine(*arguments, **keywords)
            finally:
                self._after_backward()

        hide_from_compiler(run_backward)
        return run_backward

    def _before_backward(self) -> None:
        with self._guard(), self._off_the_clock():
            self._override.remove()

    def _after_backward(self) -> None:
        with self._guard(), self._off_the_clock():
            if self.awaits_backward:
                self._hook.backward_ran_unseen()
                self._override.install(self._hook.kernels)

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.spent_s += time.perf_counter() - began
