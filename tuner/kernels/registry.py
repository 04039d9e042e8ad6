"""Each operation's kernels, by the name that a task's `op` gives."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.program import Program
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import Task
from convtune.tuner.kernels.bias.bias_grad import Native, Reduction
from convtune.tuner.kernels.bias.elementwise import Elementwise
from convtune.tuner.kernels.bias.reference import (
    bias_add_reference,
    bias_grad_derivation,
    bias_grad_reference,
)
from convtune.tuner.kernels.checks import Reference
from convtune.tuner.kernels.conv.mma_filter import MmaFilter
from convtune.tuner.kernels.conv.mma_images import MmaImages
from convtune.tuner.kernels.conv.reference import convolution_reference
from convtune.tuner.kernels.conv.stencil import Stencil
from convtune.tuner.kernels.conv.toeplitz_filter import ToeplitzFilter
from convtune.tuner.kernels.conv.toeplitz_images import ToeplitzImages
from convtune.tuner.kernels.conv.wgmma_filter import WgmmaFilter
from convtune.tuner.kernels.conv.wgmma_images import WgmmaImages
from convtune.tuner.kernels.lrn.reference import lrn_reference
from convtune.tuner.kernels.lrn.templates import Fused, Looped
from convtune.tuner.kernels.pool.pool_each import PoolEach
from convtune.tuner.kernels.pool.pool_tiles import PoolTiles
from convtune.tuner.kernels.pool.reference import pool_derivation, pool_reference
from convtune.tuner.kernels.template import Template


class Kernels(NamedTuple):
    templates: tuple[type[Template], ...]
    reference: Callable[[Any], Reference]
    """What the task's `expected` is on the cpu."""
    derivation: Callable[[Any], Program | None] = lambda _: None
    """What its `derive` is."""


KERNELS = {
    "conv": Kernels(
        (Stencil, MmaImages, MmaFilter, WgmmaImages, WgmmaFilter, ToeplitzImages, ToeplitzFilter),
        convolution_reference,
    ),
    "bias_add": Kernels((Elementwise,), bias_add_reference),
    "bias_grad": Kernels((Native, Reduction), bias_grad_reference, bias_grad_derivation),
    "pool": Kernels((PoolTiles, PoolEach), pool_reference, pool_derivation),
    "lrn": Kernels((Fused, Looped), lrn_reference),
}

SLOW_TEMPLATES = {t.name for each in KERNELS.values() for t in each.templates if t.compiles_slowly}


def templates_for(task: Task, target: Target) -> dict[str, Template]:
    """Those that support the task on that GPU, by name."""
    supported = {}
    for kind in KERNELS[task.op].templates:
        with suppress(UnsupportedError):
            supported[kind.name] = kind.of(task, target)
    return supported


def template_named(task: Task, name: str, target: Target) -> Template:
    """Raises UnsupportedError."""
    for kind in KERNELS[task.op].templates:
        if kind.name == name:
            return kind.of(task, target)
    raise UnsupportedError(f"there is no kernel template named {name}")
