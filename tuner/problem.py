"""A canonical problem: one layer's shapes and types, with one spelling and one key."""

import hashlib
import json
import math
from enum import StrEnum
from typing import Literal

from convtune.tuner.record import Record
from convtune.tuner.spelling import DType, Layout


class Pass(StrEnum):
    FORWARD = "forward"
    BACKWARD_DATA = "backward_data"
    BACKWARD_FILTER = "backward_filter"


OPERANDS: dict[Pass, tuple[str, str, str]] = {
    Pass.FORWARD: ("x", "w", "y"),
    Pass.BACKWARD_DATA: ("dy", "w", "dx"),
    Pass.BACKWARD_FILTER: ("x", "dy", "dw"),
}
"""Each pass's buffers: the two that it reads, then the one that it writes."""


class Problem(Record):
    """A convolution in canonical form. Make one with `parse_problem`, which checks it."""

    op: Literal["conv"] = "conv"
    input: tuple[int, ...]
    filter: tuple[int, ...]
    output: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int
    transposed: bool
    output_padding: tuple[int, ...]
    dtype: DType
    tf32: bool
    layout: Layout
    bias: bool = False
    activation: str = "none"

    @property
    def key(self) -> str:
        """A hash that names the problem in the store."""
        # Fields at their default stay out, so that adding a field changes no stored key.
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def passes(self) -> tuple[Pass, ...]:
        return tuple(Pass)

    @property
    def flops(self) -> int:
        """Floating-point operations in any one pass, padding included."""
        positions = self.input if self.transposed else self.output
        return 2 * math.prod(positions) * math.prod(self.filter[1:])

    @property
    def tensor_bytes(self) -> int:
        """The size of the three tensors together."""
        shapes = (self.input, self.filter, self.output)
        return sum(math.prod(shape) for shape in shapes) * self.dtype.itemsize

    def shape_of(self, operand: str) -> tuple[int, ...]:
        """The shape of `x`, `w`, `y` or a gradient of one, in channels-first order."""
        return {"x": self.input, "w": self.filter, "y": self.output}[operand[-1]]

    def describe(self) -> str:
        """One line for people, which leaves defaults out."""
        parts = [f"{_joined(self.input)} * {_joined(self.filter)}"]
        if self.transposed:
            parts.append("transposed")
        if any(before != after for before, after in self.padding):
            parts.append("padding " + ",".join(f"{b}+{a}" for b, a in self.padding))
        elif any(before for before, _ in self.padding):
            parts.append(f"padding {_brief(tuple(before for before, _ in self.padding))}")
        for name, values, default in (
            ("stride", self.stride, 1),
            ("dilation", self.dilation, 1),
            ("output_padding", self.output_padding, 0),
            ("groups", (self.groups,), 1),
        ):
            if set(values) != {default}:
                parts.append(f"{name} {_brief(values)}")
        exact = self.dtype is DType.FLOAT32 and not self.tf32
        return " ".join([*parts, self.dtype, *(["no-tf32"] if exact else []), self.layout])


def _joined(values: tuple[int, ...]) -> str:
    return "x".join(map(str, values))


def _brief(values: tuple[int, ...]) -> str:
    return _joined(values[:1] if len(set(values)) == 1 else values)
