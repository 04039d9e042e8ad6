"""A problem as a user writes it, and the checks that make it canonical."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, StrictBool, TypeAdapter

from convtune.tuner.errors import InvalidInputError
from convtune.tuner.problem import Problem
from convtune.tuner.record import Record, parse
from convtune.tuner.spelling import (
    MAX_SIZE,
    Count,
    DType,
    DTypeName,
    Layout,
    LayoutName,
    Margins,
    Padding,
    Shape,
    Steps,
)

T = TypeVar("T")


class ProblemSpec(Record):
    """A convolution, in any accepted spelling."""

    op: Literal["conv"] = "conv"
    input: Shape = Field(description="[N, C, *spatial], in this order whatever the layout")
    filter: Shape = Field(
        description="[K, C/groups, *kernel]; when transposed, [C, K/groups, *kernel]"
    )
    stride: Steps = Field(default=1, description="A number, or one per axis")
    padding: Padding = Field(
        default=0,
        description="A number, one per axis, a [before, after] pair per axis, valid or same",
    )
    dilation: Steps = Field(default=1, description="A number, or one per axis")
    groups: Count = 1
    transposed: StrictBool = False
    output_padding: Margins = Field(default=0, description="For transposed layers only")
    dtype: DTypeName = DType.FLOAT32
    tf32: StrictBool = Field(default=True, description="Whether float32 may use TF32")
    layout: LayoutName = Layout.CHANNELS_FIRST
    bias: StrictBool = Field(default=False, description="Only false is supported")
    activation: str = Field(default="none", description="Only none is supported")
    output: Shape | None = Field(default=None, description="Computed; checked if given")

    def canonical(self) -> Problem:
        """Check the fields against one another. Raises InvalidInputError."""
        if self.bias:
            raise InvalidInputError("bias", "a fused bias is not supported; leave it out")
        if self.activation.lower() != "none":
            raise InvalidInputError("activation", "only 'none' is supported; leave it out")
        if len(self.filter) != len(self.input):
            raise InvalidInputError(
                "filter", f"has {len(self.filter)} axes, but input has {len(self.input)}"
            )
        channels = self._output_channels()
        stride = self._each_axis("stride", self.stride)
        dilation = self._each_axis("dilation", self.dilation)
        extents = tuple(d * (k - 1) + 1 for d, k in zip(dilation, self.filter[2:], strict=True))
        padding = self._padding_pairs(stride, extents)
        output_padding = self._output_padding(stride, dilation)
        sizes = [
            self._output_size(axis, *along)
            for axis, along in enumerate(zip(extents, stride, padding, output_padding, strict=True))
        ]
        output = (self.input[0], channels, *sizes)
        if max(*output, *(max(pair) for pair in padding)) > MAX_SIZE:
            raise InvalidInputError("output", f"it or its padding would exceed {MAX_SIZE}")
        if self.output not in (None, output):
            raise InvalidInputError("output", f"these fields give {list(output)}")
        return Problem(
            input=self.input,
            filter=self.filter,
            output=output,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=self.groups,
            transposed=self.transposed,
            output_padding=output_padding,
            dtype=self.dtype,
            tf32=self.tf32 and self.dtype is DType.FLOAT32,
            layout=self.layout,
        )

    def _output_channels(self) -> int:
        channels, (leading, per_group) = self.input[1], self.filter[:2]
        expected = leading if self.transposed else per_group * self.groups
        looks_last = channels != expected == self.input[-1]
        if channels % self.groups and not looks_last:
            raise InvalidInputError(
                "groups", f"{self.groups} does not divide the input's {channels} channels"
            )
        if channels != expected:
            order = "[C, K/groups, *kernel]" if self.transposed else "[K, C/groups, *kernel]"
            cause = f"has {channels} channels, but the filter, read as {order}, takes {expected}"
            if looks_last:
                reordered = [self.input[0], self.input[-1], *self.input[1:-1]]
                cause += (
                    f". The input looks like NHWC order: write it as {reordered}"
                    " and set layout to channels_last"
                )
            raise InvalidInputError("input", cause)
        if leading % self.groups:
            raise InvalidInputError(
                "groups", f"{self.groups} does not divide the filter's {leading} output channels"
            )
        return per_group * self.groups if self.transposed else leading

    def _each_axis(self, field: str, value: int | tuple[T, ...]) -> tuple[T | int, ...]:
        axes = len(self.input) - 2
        values = (value,) if isinstance(value, int) else value
        if len(values) not in (1, axes):
            cause = f"has {len(values)} values, but the input has {axes} spatial axes"
            if field == "padding" and len(values) == 2 * axes:
                cause += "; write uneven padding as one nested [before, after] pair per axis"
            raise InvalidInputError(field, cause)
        return values * (axes // len(values))

    def _padding_pairs(
        self, stride: tuple[int, ...], extents: tuple[int, ...]
    ) -> tuple[tuple[int, int], ...]:
        if not isinstance(self.padding, str):
            sides = self._each_axis("padding", self.padding)
            return tuple((side, side) if isinstance(side, int) else side for side in sides)
        if self.padding == "valid":
            return ((0, 0),) * len(stride)
        if self.transposed:
            raise InvalidInputError("padding", "'same' is not defined for a transposed layer")
        totals = (
            max((size - 1) // step * step + extent - size, 0)
            for size, step, extent in zip(self.input[2:], stride, extents, strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    def _output_padding(
        self, stride: tuple[int, ...], dilation: tuple[int, ...]
    ) -> tuple[int, ...]:
        extra = self._each_axis("output_padding", self.output_padding)
        if any(extra) and not self.transposed:
            raise InvalidInputError("output_padding", "applies only when transposed is true")
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
            raise InvalidInputError("output_padding", "must be less than the stride or dilation")
        return extra

    def _output_size(
        self, axis: int, extent: int, step: int, padding: tuple[int, int], extra: int
    ) -> int:
        size = self.input[2 + axis]
        if self.transposed:
            whole = (size - 1) * step + extent + extra
            if whole <= sum(padding):
                raise InvalidInputError(
                    "padding",
                    f"the output is empty: on spatial axis {axis} padding crops "
                    f"{sum(padding)} from a size of {whole}",
                )
            return whole - sum(padding)
        padded = size + sum(padding)
        if extent > padded:
            raise InvalidInputError(
                "filter",
                f"the output is empty: on spatial axis {axis} the filter spans {extent}, "
                f"but the padded input only {padded}",
            )
        return (padded - extent) // step + 1


_SPEC = TypeAdapter(ProblemSpec)


def parse_problem(data: Problem | Mapping[str, Any] | str | bytes) -> Problem:
    """Make a canonical problem from a mapping or its JSON. Raises InvalidInputError."""
    if isinstance(data, Problem):
        return data
    return parse(_SPEC, data, "problem").canonical()
