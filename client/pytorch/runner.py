"""A loaded winner, as a function of PyTorch tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from convtune.tuner.backend import ALIGNMENT, Addresses, Plan
from convtune.tuner.geometry import OPERANDS
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.spelling import Layout
from convtune.tuner.task import Sizes, dense_strides

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def writes_as(problem: Problem, pass_: Pass, strides: Sizes) -> bool:
    """Whether a winner's output can be given these strides."""
    shape = problem.shape_of(OPERANDS[pass_][2])
    return len(strides) == len(shape) and all(
        size == 1 or stride == dense
        for size, stride, dense in zip(
            shape, strides, dense_strides(shape, problem.layout), strict=True
        )
    )


class Runner:
    """Everything that can be worked out beforehand is, since a step calls this for each layer."""

    def __init__(
        self, problem: Problem, pass_: Pass, plan: Plan, strides: Sizes, stream: Callable[[], int]
    ) -> None:
        last = problem.layout is Layout.CHANNELS_LAST
        self.format = _CHANNELS_LAST[len(problem.input)] if last else torch.contiguous_format
        self._swapped = problem.operands(pass_) != OPERANDS[pass_]
        self._shape = problem.shape_of(OPERANDS[pass_][2])
        self._bias_shape = (-1,) + (1,) * len(problem.stride)
        self._strides = strides
        self._launch = plan.run
        self._workspace_bytes = plan.workspace_bytes
        self._stream = stream

    def run(self, first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor | None:
        """Takes the pass's inputs in the order of OPERANDS. None if one is misaligned."""
        first = first.contiguous(memory_format=self.format)
        second = second.contiguous(memory_format=self.format)
        one, other = first.data_ptr(), second.data_ptr()
        if (one | other) % ALIGNMENT:
            return None
        if self._swapped:
            one, other = other, one
        out = first.new_empty_strided(self._shape, self._strides)
        scratch = 0
        if self._workspace_bytes:
            # Freed on return, which is safe: the allocator reuses it only on the same stream.
            workspace = first.new_empty(self._workspace_bytes, dtype=torch.uint8)
            scratch = workspace.data_ptr()
        self._launch(Addresses(one, other, out.data_ptr(), scratch), self._stream())
        return out if bias is None else out.add_(bias.view(self._bias_shape))
