"""Seeded problems and settings for each template, and their check in the emulator or on a GPU."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE
from convtune.tuner.core.target import H100
from convtune.tuner.kernels.registry import KERNELS
from convtune.tuner.runtime.cuda.gpu import gpu_of
from convtune.tuner.runtime.executor.executable import Executable
from tests.tuner.emulator import emulate, module_of
from tests.tuner.oracle import assert_storage_right, random_storage
from tests.tuner.strategies import (
    fused,
    random_dense_problem,
    random_depthwise_problem,
    random_thin_problem,
)

TEMPLATES = {kind.name: kind for kind in KERNELS["conv"].templates}
WITH_AN_EPILOGUE = ["stencil", "mma", "wgmma", "toeplitz"]
# With so few processors, a block that stays takes many tiles of a small problem.
FEW_PROCESSORS = H100._replace(processors=2)


class _Family(NamedTuple):
    problems: list[Callable]
    most_products: int
    blocks_stay: bool


_THIN = partial(random_thin_problem, largest=24)
_DENSE = partial(random_dense_problem, largest=24)
_DEPTHWISE = [partial(random_depthwise_problem, largest=size) for size in (12, 40, 70)]
_FAMILIES = {
    "stencil": _Family([_THIN], 300_000, blocks_stay=False),
    "mma": _Family([_THIN], 300_000, blocks_stay=False),
    "wgmma": _Family([_DENSE, _DENSE, _THIN], 20_000_000, blocks_stay=True),
    "toeplitz": _Family(_DEPTHWISE, 5_000_000, blocks_stay=True),
}


def template_for(family, problem, pass_, target=FEW_PROCESSORS):
    name = f"{family}_filter" if pass_ is Pass.BACKWARD_FILTER else family
    return TEMPLATES[name](problem.task(pass_), target)


def random_case(kind, seed, epilogue=False):
    """A problem, a pass and the program of a random setting that the template supports."""
    source = random.Random(seed)
    problems, most_products, blocks_stay = _FAMILIES[kind.name.removesuffix("_filter")]
    grid = {"processors": FEW_PROCESSORS.processors} if blocks_stay else {}
    while True:
        problem, pass_ = problems[seed % len(problems)](source), source.choice(list(Pass))
        if epilogue:
            problem, pass_ = fused(problem, seed), Pass.FORWARD
        geometry = problem.task(pass_)
        try:
            template = kind(geometry, H100._replace(**grid))
        except UnsupportedError:
            continue
        for _ in range(20 if geometry.macs <= most_products else 0):
            setting = {**template.random_setting(source), **grid}
            if template.estimate_us(setting) == math.inf:
                continue
            program = template.program(setting)
            if not blocks_stay or math.prod(module_of(program).constants["TILES"]) > seed % 7:
                return problem, pass_, program


def assert_emulates_right(problem, pass_, program):
    flat = random_storage(problem, pass_)
    emulate(program, **dict(zip(problem.task(pass_).names, flat.values(), strict=True)))
    assert_storage_right(problem, pass_, flat)


def assert_runs_right(gpu_device, problem, pass_, program):
    import cupy

    names, flat = problem.task(pass_).names, random_storage(problem, pass_)
    buffers = dict(zip(names, map(cupy.asarray, flat.values()), strict=True))
    executable = Executable(program, names, gpu_of(gpu_device))
    buffers[WORKSPACE] = cupy.full(executable.workspace_bytes, 255, "uint8")
    executable.run({name: buffer.data.ptr for name, buffer in buffers.items()}, 0)
    results = dict(zip(flat, (buffers[name].get() for name in names), strict=True))
    assert_storage_right(problem, pass_, results)
