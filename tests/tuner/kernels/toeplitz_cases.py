"""Seeded problems and settings for the Toeplitz templates."""

import math
import random

from convtune.tuner.core.problem import Pass
from convtune.tuner.kernels.conv.toeplitz_filter import ToeplitzFilter
from convtune.tuner.kernels.conv.toeplitz_images import ToeplitzImages
from tests.tuner.kernels.cases import FEW_PROCESSORS
from tests.tuner.strategies import fused, random_depthwise_problem

_DRAWS = 40
_MOST_PRODUCTS = 5_000_000


def template_for(problem, pass_, target=FEW_PROCESSORS):
    kind = ToeplitzFilter if pass_ is Pass.BACKWARD_FILTER else ToeplitzImages
    return kind(problem.task(pass_), target)


def random_case(seed):
    """A problem, a pass and the program of a random setting. Every fourth has an epilogue."""
    source, pass_ = random.Random(seed), [*Pass, Pass.FORWARD][seed % 4]
    while True:
        problem = random_depthwise_problem(source, largest=[12, 40, 70][seed % 3])
        if seed % 4 == 3:
            problem = fused(problem, seed)
        template = template_for(problem, pass_)
        for _ in range(_DRAWS if problem.task(pass_).macs <= _MOST_PRODUCTS else 0):
            setting = {**template.random_setting(source), "processors": FEW_PROCESSORS.processors}
            if template.estimate_us(setting) < math.inf:
                return problem, pass_, template.program(setting)
