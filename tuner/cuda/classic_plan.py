"""Plans on cuDNN's classic convolution functions."""

import ctypes
import weakref

from convtune.tuner.algorithm import ClassicAlgorithm
from convtune.tuner.backend import Addresses
from convtune.tuner.classic import is_deterministic
from convtune.tuner.cuda import cudnn
from convtune.tuner.errors import RefusedError, UnsupportedError
from convtune.tuner.geometry import OPERANDS, Geometry
from convtune.tuner.problem import Pass
from convtune.tuner.spelling import MAX_SIZE, DType, Layout
from convtune.tuner.task import Sizes, dense_strides

# TENSOR_OP_MATH_ALLOW_CONVERSION is never used: it would run float32 as float16.
_TENSOR_OP_MATH = 1
_FMA_MATH = 3
_FORMATS = {Layout.CHANNELS_FIRST: 0, Layout.CHANNELS_LAST: 1}
_DIRECTIONS = {
    Pass.FORWARD: "Forward",
    Pass.BACKWARD_DATA: "BackwardData",
    Pass.BACKWARD_FILTER: "BackwardFilter",
}


def _ints(values: Sizes) -> "ctypes.Array[ctypes.c_int]":
    if max(values) > MAX_SIZE:
        raise UnsupportedError("the classic API takes only 32-bit sizes and strides")
    return (ctypes.c_int * len(values))(*values)


class ClassicPlan:
    def __init__(
        self, handle: cudnn.Handle, geometry: Geometry, algorithm: ClassicAlgorithm
    ) -> None:
        g = geometry.with_axes(2)
        if g.pad_before != g.pad_after:
            raise UnsupportedError("the classic API takes only even padding")
        if algorithm.tensor_cores and not g.may_use_tensor_cores:
            raise RefusedError("tensor cores would use TF32, which this problem forbids")
        if algorithm.id == 0 and g.direction is not Pass.FORWARD and g.dtype.itemsize == 2:
            raise RefusedError("algorithm 0 adds partial sums in the output's 16 bits")
        self.deterministic = is_deterministic(g.direction, algorithm.id)
        self._handle = handle
        self._value = algorithm.id
        self._function = f"cudnnConvolution{_DIRECTIONS[g.direction]}"
        # Only this function takes the filter before the activations.
        self._swapped = g.direction is Pass.BACKWARD_DATA
        scalar = ctypes.c_double if g.dtype is DType.FLOAT64 else ctypes.c_float
        self._one, self._zero = ctypes.byref(scalar(1)), ctypes.byref(scalar(0))
        self._convolution = self._describe_convolution(g, algorithm.tensor_cores)
        first, second, self._out = (self._describe(g, name) for name in OPERANDS[g.direction])
        self._inputs = (second, first) if self._swapped else (first, second)
        size = ctypes.c_size_t()
        cudnn.call(
            f"cudnnGetConvolution{_DIRECTIONS[g.direction]}WorkspaceSize",
            handle.pointer,
            *self._inputs,
            self._convolution,
            self._out,
            self._value,
            ctypes.byref(size),
        )
        self.workspace_bytes = size.value

    def run(self, addresses: Addresses, stream: int) -> None:
        first, second = addresses[1::-1] if self._swapped else addresses[:2]
        self._handle.launch(
            stream,
            self._function,
            self._one,
            self._inputs[0],
            first,
            self._inputs[1],
            second,
            self._convolution,
            self._value,
            addresses.workspace,
            self.workspace_bytes,
            self._zero,
            self._out,
            addresses.out,
        )

    def _create(self, kind: str) -> ctypes.c_void_p:
        descriptor = ctypes.c_void_p()
        cudnn.call(f"cudnnCreate{kind}Descriptor", ctypes.byref(descriptor))
        destroy = cudnn.function(f"cudnnDestroy{kind}Descriptor")
        weakref.finalize(self, destroy, descriptor).atexit = False
        return descriptor

    def _describe(self, g: Geometry, operand: str) -> ctypes.c_void_p:
        shape, data_type = getattr(g, operand[-1]), cudnn.DATA_TYPES[g.dtype]
        if operand.endswith("w"):
            descriptor = self._create("Filter")
            arguments = (data_type, _FORMATS[g.layout], len(shape), _ints(shape))
            cudnn.call("cudnnSetFilterNdDescriptor", descriptor, *arguments)
        else:
            descriptor = self._create("Tensor")
            sizes, strides = _ints(shape), _ints(dense_strides(shape, g.layout))
            cudnn.call(
                "cudnnSetTensorNdDescriptor", descriptor, data_type, len(shape), sizes, strides
            )
        return descriptor

    def _describe_convolution(self, g: Geometry, tensor_cores: bool) -> ctypes.c_void_p:
        descriptor = self._create("Convolution")
        cudnn.call(
            "cudnnSetConvolutionNdDescriptor",
            descriptor,
            g.axes,
            *map(_ints, (g.pad_before, g.stride, g.dilation)),
            cudnn.CROSS_CORRELATION,
            cudnn.compute_type(g.dtype),
        )
        cudnn.call("cudnnSetConvolutionGroupCount", descriptor, g.groups)
        math_type = _TENSOR_OP_MATH if tensor_cores else _FMA_MATH
        cudnn.call("cudnnSetConvolutionMathType", descriptor, math_type)
        return descriptor
