"""Seeded problems and settings for each template, and their check in the emulator or on a GPU."""

import math
import random

from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE
from convtune.tuner.core.target import H100
from convtune.tuner.kernels.registry import KERNELS
from convtune.tuner.runtime.cuda.gpu import gpu_of
from convtune.tuner.runtime.executor.executable import Executable
from tests.tuner.emulator import emulate
from tests.tuner.oracle import assert_storage_right, random_storage
from tests.tuner.strategies import fused, random_thin_problem

TEMPLATES = {kind.name: kind for kind in KERNELS["conv"].templates}
WITH_AN_EPILOGUE = ["stencil", "mma"]
# With so few processors, a block that stays takes many tiles of a small problem.
FEW_PROCESSORS = H100._replace(processors=2)

_MOST_PRODUCTS = 300_000


def random_case(kind, seed, epilogue=False):
    """A problem, a pass and a random setting that the template supports."""
    source = random.Random(seed)
    while True:
        problem, pass_ = random_thin_problem(source, largest=24), source.choice(list(Pass))
        if epilogue:
            problem, pass_ = fused(problem, seed), Pass.FORWARD
        geometry = problem.task(pass_)
        try:
            template = kind(geometry, H100)
        except UnsupportedError:
            continue
        for _ in range(20 if geometry.macs <= _MOST_PRODUCTS else 0):
            setting = template.random_setting(source)
            if template.estimate_us(setting) < math.inf:
                return problem, pass_, template.program(setting)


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
