"""What every rewrite declares, and the facts about a geometry that several of them ask for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from convtune.tuner.core.errors import require
from convtune.tuner.core.sizes import VECTOR_BYTES
from convtune.tuner.core.spelling import Layout
from convtune.tuner.operations.convolution.geometry import Geometry
from convtune.tuner.rewrites.links import Restatement

Offers = Iterable[dict[str, int]]

FLAG = (0, 1)
AXIS_MASKS = range(1, 8)
"""Bit 0 stands for the last spatial axis."""


@dataclass(frozen=True)
class Rewrite:
    name: str
    restate: Callable[..., Restatement]
    """Takes the geometry, then the parameters by name. Raises UnsupportedError."""
    offers: Callable[[Geometry], Offers]
    """The parameters that are worth a trial, most promising first."""
    parameters: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The values that each may take."""


def vector_channels(g: Geometry) -> int:
    """Tensor-core engines want channel counts that are multiples of this."""
    return VECTOR_BYTES // g.dtype.itemsize


def group_channels(g: Geometry) -> tuple[int, int]:
    """Inputs and outputs."""
    return g.w[1], g.w[0] // g.groups


def taps(g: Geometry) -> int:
    return math.prod(g.w[2:])


def is_depthwise(g: Geometry) -> bool:
    return g.groups > 1 and g.w[1] == 1


def masked_axes(g: Geometry, mask: int) -> list[bool]:
    require(mask < 1 << g.axes, f"axes must name only the problem's {g.axes} spatial axes")
    return [bool(mask >> (g.axes - 1 - axis) & 1) for axis in range(g.axes)]


def mask_of(chosen: Iterable[bool]) -> int:
    return sum(1 << bit for bit, on in enumerate(reversed(list(chosen))) if on)


def inner_layout(last: int) -> Layout:
    return Layout.CHANNELS_LAST if last else Layout.CHANNELS_FIRST


def pointwise_layouts(g: Geometry) -> list[int]:
    """Values of `last` for an inner 1x1, which cuDNN runs as fast in channels first.

    That saves transposing `y`, but the fast engines need planes of whole vectors.
    """
    if g.layout is Layout.CHANNELS_LAST:
        return [1]
    return [1, 0] if math.prod(g.y[2:]) % vector_channels(g) else [0, 1]
