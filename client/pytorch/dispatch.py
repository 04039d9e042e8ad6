"""Taking the place of PyTorch's two convolution kernels, and giving it back."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

Kernel = Callable[..., Any]

_OPERATORS = ("aten::convolution", "aten::convolution_backward")

# Removal would free a kernel that a call, such as the one that removes it, is still inside.
_EVER_INSTALLED: list[object] = []


class Override:
    """For one dispatch key, which lies below autograd, autocast and every tracer."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._library: torch.library.Library | None = None
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        forward, backward = (torch.library.get_kernel(name, key) for name in _OPERATORS)
        self.stock_forward: Kernel = functools.partial(forward.call_boxed, keys)
        self.stock_backward: Kernel = functools.partial(backward.call_boxed, keys)

    @property
    def installed(self) -> bool:
        return self._library is not None

    def install(self, forward: Kernel, backward: Kernel) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        for name, kernel in zip(_OPERATORS, (forward, backward), strict=True):
            _hide_from_compiler(kernel)
            with warnings.catch_warnings():
                # PyTorch warns that a kernel is being overridden.
                warnings.simplefilter("ignore")
                self._library.impl(name, kernel, self._key)
            _EVER_INSTALLED.append(torch.library.get_kernel(name, self._key))

    def remove(self) -> None:
        library, self._library = self._library, None
        if library:
            library._destroy()


def _hide_from_compiler(kernel: Kernel) -> None:
    """torch.compile would trace a kernel that is called at a graph break.

    `torch.compiler.disable` would do, but takes seconds to import and time at every call.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
