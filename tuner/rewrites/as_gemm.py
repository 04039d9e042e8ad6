"""A gradient as one matrix product, for which one of the images is copied once for each tap."""

import math
from dataclasses import replace

from convtune.tuner.core.errors import require
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.sizes import ceil_div, round_up
from convtune.tuner.core.spelling import Layout
from convtune.tuner.operations.convolution.geometry import Geometry
from convtune.tuner.rewrites.links import Index, Link, Links, Restatement, Side, digit, flattened
from convtune.tuner.rewrites.rewrite import (
    FLAG,
    Offers,
    Rewrite,
    inner_layout,
    taps,
    vector_channels,
)
from convtune.tuner.rewrites.split import INDEX_LIMIT

_LEAST_INPUTS = 512
"""With fewer, the copies of `dy` take longer than the product."""
_INPUTS_PER_OUTPUT = 4
_MOST_GROWTH = 4
"""How many times larger than `x` the copies of `dy` may be."""
_LEAST_WIDTH = 256


def restate(g: Geometry, dy: int, last: int) -> Restatement:
    """The inner problem is a 1x1 over one row of pixels. `dy` says which image is unfolded."""
    require(g.direction is not Pass.FORWARD, "the pass must be a gradient")
    require(g.groups == 1, "the layer must have no groups")
    require(dy or g.direction is Pass.BACKWARD_FILTER, "the copies of a pixel cannot be summed")
    require(not dy or max(g.stride) == 1, "every stride must be 1")
    image, vector = (g.x if dy else g.y)[2:], vector_channels(g)
    pixels = round_up(g.x[0] * math.prod(image), vector)
    batch = digit(ceil_div(pixels, math.prod(image)))
    positions, tap = [digit(size) for size in image], [digit(size) for size in g.w[2:]]
    places = list(zip(positions, image, strict=True))
    # Planes are written in whole vectors only if their innermost digit is a multiple of one.
    if not last and g.x[0] % vector == 0 and image[-1] % vector:
        pixel = flattened([*places, (batch, g.x[0])])
    else:
        pixel = flattened([(batch, g.x[0]), *places])

    outputs, inputs = (round_up(count, vector) if last else count for count in g.w[:2])
    output, channel = digit(outputs), digit(inputs)
    unfolded = list(zip(tap, g.w[2:], strict=True))
    offsets = [t * gap - pad for t, gap, pad in zip(tap, g.dilation, g.pad_before, strict=True)]
    if dy:
        x_at, y_at = positions, [p - by for p, by in zip(positions, offsets, strict=True)]
        row, column = flattened([*unfolded, (output, outputs)]), channel
        outputs *= taps(g)
    else:
        along = zip(positions, g.stride, offsets, strict=True)
        x_at, y_at = [p * step + by for p, step, by in along], positions
        row, column = output, flattened([*unfolded, (channel, inputs)])
        inputs *= taps(g)

    inner = replace(
        g,
        x=(1, inputs, pixels),
        w=(outputs, inputs, 1),
        y=(1, outputs, pixels),
        stride=(1,),
        dilation=(1,),
        pad_before=(0,),
        layout=inner_layout(last),
    )
    if g.direction is Pass.BACKWARD_DATA:
        inner = replace(inner, direction=Pass.FORWARD, x=inner.y, w=(inputs, outputs, 1), y=inner.x)
    only = Index()
    weight = (column, row, only) if g.direction is Pass.BACKWARD_DATA else (row, column, only)
    links = Links(
        Link(Side((batch, channel, *x_at)), Side((only, column, pixel))),
        Link(Side((output, channel, *tap)), Side(weight)),
        Link(Side((batch, output, *y_at)), Side((only, row, pixel))),
    )
    return Restatement(inner, [links])


def offers(g: Geometry) -> Offers:
    if g.direction is Pass.FORWARD or g.groups > 1 or not g.may_use_tensor_cores:
        return
    outputs, inputs = g.w[:2]
    # Hopper multiplies TF32 at full speed only where both matrices hold a sum's terms in a row.
    needs_planes = g.dtype.itemsize == 4 and g.direction is Pass.BACKWARD_FILTER
    if all(size <= step for size, step in zip(g.w[2:], g.stride, strict=True)):
        is_wide = min(outputs, inputs * taps(g)) >= _LEAST_WIDTH
        if needs_planes and is_wide and g.layout is Layout.CHANNELS_FIRST:
            yield {"dy": 0, "last": 0}
    elif max(g.stride) == 1 and inputs >= max(_LEAST_INPUTS, _INPUTS_PER_OUTPUT * outputs):
        copied = outputs * taps(g)
        copied_bytes = copied * math.prod(g.x) // inputs * g.dtype.itemsize
        if copied <= _MOST_GROWTH * inputs and copied_bytes < INDEX_LIMIT:
            yield {"dy": 1, "last": int(not needs_planes)}


REWRITE = Rewrite("as_gemm", restate, offers, {"dy": FLAG, "last": FLAG})
