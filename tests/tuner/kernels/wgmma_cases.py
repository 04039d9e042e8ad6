"""Seeded problems and settings for the Hopper templates."""

import math
import random

from convtune.tuner.core.problem import Pass
from convtune.tuner.kernels.conv.wgmma_filter import WgmmaFilter
from convtune.tuner.kernels.conv.wgmma_images import WgmmaImages
from tests.tuner.emulator import module_of
from tests.tuner.kernels.cases import FEW_PROCESSORS
from tests.tuner.strategies import fused, random_dense_problem, random_thin_problem

_DRAWS = 40
_MOST_PRODUCTS = 20_000_000


def template_for(problem, pass_, target=FEW_PROCESSORS):
    kind = WgmmaFilter if pass_ is Pass.BACKWARD_FILTER else WgmmaImages
    return kind(problem.task(pass_), target)


def random_case(seed):
    """A problem, a pass and the program of a random setting. Every fourth has an epilogue, and
    most have several tiles.
    """
    source, pass_ = random.Random(seed), [*Pass, Pass.FORWARD][seed % 4]
    draw = random_thin_problem if seed % 3 == 2 else random_dense_problem
    while True:
        problem = draw(source, largest=24)
        if seed % 4 == 3:
            problem = fused(problem, seed)
        geometry = problem.task(pass_)
        if not geometry.may_use_tensor_cores or geometry.macs > _MOST_PRODUCTS:
            continue
        template = template_for(problem, pass_)
        for _ in range(_DRAWS):
            setting = {**template.random_setting(source), "processors": FEW_PROCESSORS.processors}
            if template.estimate_us(setting) == math.inf:
                continue
            program = template.program(setting)
            if math.prod(module_of(program).constants["TILES"]) > seed % 7:
                return problem, pass_, program
