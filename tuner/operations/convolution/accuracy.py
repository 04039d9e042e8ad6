"""How a convolution's test data is scaled, and how far its output may then stray."""

import math

from convtune.tuner.core.accuracy import LOSS_PER_ROOT_TERM, ROUNDOFF, Tolerance
from convtune.tuner.core.epilogue import Activation
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.sizes import ceil_div
from convtune.tuner.core.spelling import DType
from convtune.tuner.operations.convolution.dimensions import Dimensions

_TF32_ROUNDOFF = 2.0**-11
# In accumulator roundoffs. Winograd and FFT transforms lose this much at any length.
_TRANSFORM_LOSS = 4096
# A sum may be rounded before its bias is added, and the tolerance has room for a bias this small.
_BIAS_SCALE = 0.3
_RECTIFIED_SPREAD = 3.0


def reduction_length(geometry: Dimensions) -> int:
    """The most products that are summed into one output element."""
    g = geometry
    along = list(zip(g.x[2:], g.w[2:], g.y[2:], g.stride, g.dilation, strict=True))
    if g.direction is Pass.FORWARD:
        return g.w[1] * math.prod(min(k, ceil_div(x, d)) for x, k, _, _, d in along)
    if g.direction is Pass.BACKWARD_DATA:
        taps = (min(y, ceil_div(k * math.gcd(s, d), s)) for _, k, y, s, d in along)
        return g.w[0] // g.groups * math.prod(taps)
    return g.x[0] * math.prod(min(y, ceil_div(x, s)) for x, _, y, s, _ in along)


def input_scales(geometry: Dimensions) -> tuple[float, ...]:
    """Standard deviations for the inputs that give the sums one of about `_spread`."""
    scale = reduction_length(geometry) ** -0.25
    # Values beyond float16's range expose a candidate that narrows its inputs to it.
    skew = 1.0 if geometry.dtype is DType.FLOAT16 else 2.0**24
    spread = _spread(geometry)
    return scale * skew * spread, scale / skew, *[_BIAS_SCALE * spread] * geometry.epilogue.bias


def _spread(geometry: Dimensions) -> float:
    """Only sums that pass 6 can tell relu6 from relu."""
    rectified = geometry.epilogue.activation in (Activation.RELU, Activation.RELU6)
    return _RECTIFIED_SPREAD if rectified else 1.0


def tolerance(geometry: Dimensions) -> Tolerance:
    """The bound for data scaled by `input_scales`, where a lost product is far larger.

    Losing one of H rows of every image moves a filter gradient by about 1 / sqrt(H), which
    bfloat16's bound catches until H nears 10,000.
    """
    accumulator = ROUNDOFF[DType.FLOAT64 if geometry.dtype is DType.FLOAT64 else DType.FLOAT32]
    summing = _TRANSFORM_LOSS + LOSS_PER_ROOT_TERM * math.sqrt(reduction_length(geometry))
    # TF32 rounds both factors of every product; the other types round only the result.
    rounding = 5 * _TF32_ROUNDOFF if geometry.tf32 else ROUNDOFF[geometry.dtype]
    absolute = (2 * rounding + summing * accumulator) * _spread(geometry)
    return Tolerance(relative=2 * rounding, absolute=absolute)
