"""Seeded problems and settings for each template, and their check in the emulator."""

import math
import random

import numpy as np

from convtune.tuner.errors import UnsupportedError
from convtune.tuner.geometry import Geometry
from convtune.tuner.problem import Pass
from tests.tuner.emulator import emulate
from tests.tuner.oracle import assert_close, expected
from tests.tuner.storage import decode, encode
from tests.tuner.strategies import random_thin_problem

_MOST_PRODUCTS = 300_000


def random_case(kind, seed):
    """A problem, a pass and a random setting that the template supports."""
    source = random.Random(seed)
    while True:
        problem, pass_ = random_thin_problem(source, largest=24), source.choice(list(Pass))
        geometry = Geometry.of(problem, pass_)
        try:
            template = kind(geometry)
        except UnsupportedError:
            continue
        for _ in range(20 if geometry.macs <= _MOST_PRODUCTS else 0):
            setting = template.random_setting(source)
            if template.estimate_us(setting) < math.inf:
                return problem, pass_, template.program(setting)


def assert_emulates_right(problem, pass_, program):
    names, generator = problem.operands(pass_), np.random.default_rng(0)
    values = {name: generator.normal(size=math.prod(problem.shape_of(name))) for name in names}
    values[names[2]][:] = np.nan
    flat = {name: encode(values[name], problem.dtype.value) for name in names}
    emulate(program, [*flat.values(), np.full(program.workspace_bytes, 0xFF, np.uint8)])
    tensors = {name: decode(flat[name], problem.shape_of(name), problem.layout) for name in names}
    assert_close(problem, tensors[names[2]], expected(problem, pass_, tensors))
