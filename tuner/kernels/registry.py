"""The searchable templates, by name."""

from contextlib import suppress

from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.kernels.mma_filter import MmaFilter
from convtune.tuner.kernels.mma_images import MmaImages
from convtune.tuner.kernels.stencil import Stencil
from convtune.tuner.kernels.template import Template

_KINDS: tuple[type[Template], ...] = (Stencil, MmaImages, MmaFilter)
TEMPLATES = {kind.name: kind for kind in _KINDS}


def templates_for(geometry: Geometry) -> dict[str, Template]:
    supported = {}
    for name, kind in TEMPLATES.items():
        with suppress(UnsupportedError):
            supported[name] = kind(geometry)
    return supported
