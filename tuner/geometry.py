"""Every pass of every layer, restated as one direction of a plain convolution."""

import math
from dataclasses import dataclass, replace
from typing import Self

from convtune.tuner.problem import OPERANDS, Pass, Problem
from convtune.tuner.spelling import DType, Layout

Sizes = tuple[int, ...]

_TRANSPOSED_DIRECTION = {
    Pass.FORWARD: Pass.BACKWARD_DATA,
    Pass.BACKWARD_DATA: Pass.FORWARD,
    Pass.BACKWARD_FILTER: Pass.BACKWARD_FILTER,
}


@dataclass(frozen=True)
class Geometry:
    """A convolution that is never transposed, and the direction in which it is run.

    A transposed layer is the plain one with input and output exchanged. Back ends see only
    this, and take their buffers in the order of `shapes`.
    """

    direction: Pass
    x: Sizes
    w: Sizes
    y: Sizes
    stride: Sizes
    dilation: Sizes
    pad_before: Sizes
    groups: int
    dtype: DType
    tf32: bool
    layout: Layout

    @classmethod
    def of(cls, problem: Problem, pass_: Pass) -> Self:
        flip = problem.transposed
        return cls(
            direction=_TRANSPOSED_DIRECTION[pass_] if flip else pass_,
            x=problem.output if flip else problem.input,
            w=problem.filter,
            y=problem.input if flip else problem.output,
            stride=problem.stride,
            dilation=problem.dilation,
            pad_before=tuple(before for before, _ in problem.padding),
            groups=problem.groups,
            dtype=problem.dtype,
            tf32=problem.tf32,
            layout=problem.layout,
        )

    @property
    def axes(self) -> int:
        return len(self.stride)

    @property
    def shapes(self) -> tuple[Sizes, Sizes, Sizes]:
        """The two tensors read, then the one written."""
        first, second, out = (getattr(self, name[-1]) for name in OPERANDS[self.direction])
        return first, second, out

    @property
    def macs(self) -> int:
        return math.prod(self.y) * math.prod(self.w[1:])

    @property
    def may_use_tensor_cores(self) -> bool:
        """They would run float32 as TF32."""
        return self.tf32 or self.dtype is not DType.FLOAT32

    @property
    def pad_after(self) -> Sizes:
        """End padding that gives `y`; negative where the input's end must be cut off.

        A stride leaves a range of equivalent values. The one nearest to `pad_before` is
        taken, because most of cuDNN accepts only even padding.
        """
        pads = []
        for axis, (step, before) in enumerate(zip(self.stride, self.pad_before, strict=True)):
            reach = (self.y[2 + axis] - 1) * step + self.dilation[axis] * (self.w[2 + axis] - 1)
            least = reach + 1 - before - self.x[2 + axis]
            pads.append(min(max(before, least), least + step - 1))
        return tuple(pads)

    def with_axes(self, axes: int) -> Self:
        """The same memory, seen with leading spatial axes of size 1 added to reach `axes`."""
        ones = (1,) * max(axes - self.axes, 0)
        return replace(
            self,
            x=(*self.x[:2], *ones, *self.x[2:]),
            w=(*self.w[:2], *ones, *self.w[2:]),
            y=(*self.y[:2], *ones, *self.y[2:]),
            stride=ones + self.stride,
            dilation=ones + self.dilation,
            pad_before=(0,) * len(ones) + self.pad_before,
        )


def operand_names(problem: Problem, pass_: Pass) -> tuple[str, str, str]:
    """The caller's names for the buffers, in the order of the geometry's `shapes`."""
    first, second, out = OPERANDS[pass_]
    if problem.transposed and pass_ is Pass.BACKWARD_FILTER:
        return second, first, out
    return first, second, out


def dense_strides(shape: Sizes, layout: Layout) -> Sizes:
    """Element strides from the layout alone: on an axis of size 1, others hide fast engines."""
    order = list(range(len(shape)))
    if layout is Layout.CHANNELS_LAST:
        order.append(order.pop(1))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)
