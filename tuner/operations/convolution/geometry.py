"""One direction of a plain convolution, as a task. Every pass of every layer is one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from convtune.tuner.core.accuracy import Tolerance, sample_points
from convtune.tuner.core.algorithm import ClassicAlgorithm
from convtune.tuner.core.program import Program
from convtune.tuner.core.spelling import Layout
from convtune.tuner.core.task import Array, Cudnn, NumpyAlgorithm, Operand, Role, Sample, Task
from convtune.tuner.operations.convolution import accuracy, classic
from convtune.tuner.operations.convolution.classic_program import classic_program
from convtune.tuner.operations.convolution.dimensions import OPERANDS, Dimensions
from convtune.tuner.operations.convolution.numpy_algorithms import NUMPY_METHODS
from convtune.tuner.operations.convolution.reference import reference_at

_REFERENCE_MACS = 10**7
_LEAST_POINTS = 128
_NARROW_CHANNELS = 64


@dataclass(frozen=True)
class Geometry(Dimensions, Task):
    op: ClassVar = "conv"

    @property
    def operands(self) -> tuple[Operand, ...]:
        first, second, out = (
            Operand(name, shape, self.dtype)
            for name, shape in zip(OPERANDS[self.direction], self.shapes, strict=True)
        )
        bias = [Operand("b", out.shape[1:2], self.dtype)] * self.epilogue.bias
        return first, second, *bias, out._replace(role=Role.OUTPUT)

    @property
    def moved_bytes(self) -> int:
        """It need not read the positions that a stride skips."""
        along = zip(self.w[2:], self.stride, strict=True)
        visited = math.prod(min(1, taps / step) for taps, step in along)
        x = math.prod(self.x) * (1 if self.shapes[2] is self.x else visited)
        return int(x + math.prod(self.w) + math.prod(self.y)) * self.dtype.itemsize

    @property
    def macs(self) -> int:
        return math.prod(self.y) * math.prod(self.w[1:])

    @property
    def usual_gain(self) -> float:
        """cuDNN serves a wide dense layer well, but for the transposes of channels first."""
        fills_tensor_cores = self.x[1] % 8 == self.y[1] % 8 == 0
        if self.groups > 1 or self.epilogue or not fills_tensor_cores:
            return super().usual_gain
        is_last = self.layout is Layout.CHANNELS_LAST
        if math.prod(self.w[2:]) > 1:
            is_served_well = is_last and min(self.x[1], self.y[1]) > _NARROW_CHANNELS
        else:
            # A 1x1 over aligned images is a matrix product in either layout.
            is_aligned = self.x[2:] == self.y[2:] and math.prod(self.x[2:]) % 8 == 0
            is_served_well = is_last or is_aligned
        return 0.2 if is_served_well else 1.0

    @property
    def numpy_work(self) -> tuple[int, int, int]:
        taps = math.prod(self.w[2:])
        windows = self.y[0] * (self.x[1] + self.y[1]) * math.prod(self.y[2:]) * taps
        padded = self.x[0] * self.x[1] * math.prod(self.padded_image)
        return self.macs, windows + 4 * (padded + math.prod(self.w)), taps

    @property
    def input_scales(self) -> tuple[float, ...]:
        return accuracy.input_scales(self)

    @property
    def tolerance(self) -> Tolerance:
        return accuracy.tolerance(self)

    def expected(self, inputs: Sequence[Array]) -> Array:
        shape = self.output.shape
        return reference_at(self, inputs, np.arange(math.prod(shape))).reshape(shape)

    def expected_samples(self, inputs: Sequence[Array]) -> list[Sample]:
        affordable = max(_REFERENCE_MACS // accuracy.reduction_length(self), _LEAST_POINTS)
        points = sample_points(self.output.shape, affordable)
        return [Sample(points, reference_at(self, inputs, points))]

    def numpy_algorithms(self) -> Mapping[str, NumpyAlgorithm]:
        methods = {name: kind(self) for name, kind in NUMPY_METHODS.items()}
        return {name: NumpyAlgorithm(m.compute, m.scratch_bytes) for name, m in methods.items()}

    def classic_algorithms(self, environment: str) -> list[ClassicAlgorithm]:
        return classic.classic_algorithms(self.direction, environment)

    def classic_program(self, algorithm: ClassicAlgorithm, cudnn: Cudnn) -> Program:
        return classic_program(self, algorithm, cudnn)
