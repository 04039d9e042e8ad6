"""A geometry as a one-operation cuDNN graph."""

from convtune.tuner.backend import ALIGNMENT
from convtune.tuner.cuda import cudnn
from convtune.tuner.cuda import descriptor as d
from convtune.tuner.cuda.descriptor import Attribute, Descriptor, Kind, Type
from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.problem import Pass
from convtune.tuner.spelling import DType
from convtune.tuner.task import dense_strides

TENSOR_IDS = (1, 2, 3)
"""In the order of the geometry's `shapes`."""

# For each operation: its kind; the attributes of alpha, beta and the convolution; and
# those of its tensors, in the order of `shapes`.
_OPERATIONS = {
    Pass.FORWARD: (Kind.FORWARD, (700, 701, 702), (704, 703, 705)),
    Pass.BACKWARD_DATA: (Kind.BACKWARD_DATA, (706, 707, 708), (711, 709, 710)),
    Pass.BACKWARD_FILTER: (Kind.BACKWARD_FILTER, (712, 713, 714), (716, 717, 715)),
}


def build_graph(handle: cudnn.Handle, geometry: Geometry) -> Descriptor:
    g = geometry.with_axes(2)
    if min(g.pad_after) < 0:
        raise UnsupportedError("cuDNN has no output padding that is as large as the stride")
    convolution = Descriptor.finalized(
        Kind.CONVOLUTION,
        {
            d.CONVOLUTION_COMPUTE_TYPE: cudnn.compute_type(g.dtype),
            d.CONVOLUTION_MODE: cudnn.CROSS_CORRELATION,
            d.CONVOLUTION_AXES: g.axes,
            d.CONVOLUTION_PAD_BEFORE: g.pad_before,
            d.CONVOLUTION_PAD_AFTER: g.pad_after,
            d.CONVOLUTION_DILATIONS: g.dilation,
            d.CONVOLUTION_STRIDES: g.stride,
        },
    )
    kind, (alpha, beta, parameters), slots = _OPERATIONS[g.direction]
    tensors = {
        Attribute(slot, Type.DESCRIPTOR): Descriptor.finalized(
            Kind.TENSOR,
            {
                d.TENSOR_DATA_TYPE: cudnn.DATA_TYPES[g.dtype],
                d.TENSOR_SIZES: shape,
                d.TENSOR_STRIDES: dense_strides(shape, g.layout),
                d.TENSOR_ID: identity,
                d.TENSOR_ALIGNMENT: ALIGNMENT,
            },
        )
        for slot, shape, identity in zip(slots, g.shapes, TENSOR_IDS, strict=True)
    }
    scalar = Type.DOUBLE if g.dtype is DType.FLOAT64 else Type.FLOAT
    operation = Descriptor.finalized(
        kind,
        {
            **tensors,
            Attribute(parameters, Type.DESCRIPTOR): convolution,
            Attribute(alpha, scalar): 1.0,
            Attribute(beta, scalar): 0.0,
        },
    )
    return Descriptor.finalized(
        Kind.GRAPH, {d.GRAPH_OPERATIONS: operation, d.GRAPH_HANDLE: handle.pointer}
    )
