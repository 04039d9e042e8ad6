"""The GPU sweep's problems. As a program, it launches small ones for compute-sanitizer."""

import math
import random

from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import DIRECT_NAME, KernelAlgorithm, RewriteAlgorithm
from convtune.tuner.core.effort import BUDGETS, Effort
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import WORKSPACE
from convtune.tuner.kernels.conv.direct import DIRECT_VERSION
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.cuda.driver import current_gpu
from convtune.tuner.runtime.cuda.registry import catalogue_for
from tests.tuner.strategies import (
    fused,
    random_dense_problem,
    random_depthwise_problem,
    random_thin_problem,
)

SHORTLIST = BUDGETS[Effort.STANDARD].shortlist

_SANITIZED_ONE_IN = 10
_DRAWS = 30
_CHOICES = 3


def sweep_geometry(seed, largest=72):
    return random_thin_problem(random.Random(seed), largest).task(list(Pass)[seed % 3])


def fused_geometry(seed, largest=72):
    return fused(random_thin_problem(random.Random(seed), largest), seed).task(Pass.FORWARD)


def dense_geometry(seed, largest=72):
    return _in_turn(random_dense_problem(random.Random(seed), largest), seed)


def depthwise_geometry(seed, largest=72):
    return _in_turn(random_depthwise_problem(random.Random(seed), largest), seed)


def _in_turn(problem, seed):
    """Each pass, and then one with an epilogue. Larger batches put many images in a tile."""
    fields = problem.model_dump(mode="json", exclude={"output"})
    fields["input"][0] *= [1, 8, 5][seed % 3]
    problem = parse_problem(fields)
    if seed % 4 == 3:
        return fused(problem, seed // 4).task(Pass.FORWARD)
    return problem.task(list(Pass)[seed % 4])


PROBLEMS = {sweep_geometry: 320, fused_geometry: 90, dense_geometry: 80, depthwise_geometry: 60}


def generated_algorithms(device, geometry, source):
    """Some that no estimate favours: a random setting of each template, and random rewrites."""
    here, found = device.environment.id, []
    catalogue = catalogue_for(device, geometry).kernels
    for template in catalogue.templates.values():
        settings = (template.random_setting(source) for _ in range(_DRAWS))
        usable = [s for s in settings if template.estimate_us(s) < math.inf]
        found += [catalogue.named(template, setting) for setting in usable[:1]]
    direct = KernelAlgorithm.of(here, DIRECT_NAME, DIRECT_VERSION, {})
    choices = rewrites.every_choice(geometry)
    drawn = source.sample(choices, min(_CHOICES, len(choices)))
    return found + [RewriteAlgorithm.of(choice, rewrites.VERSION, direct) for choice in drawn]


def sanitized_cases(device):
    for draw, count in PROBLEMS.items():
        for seed in range(count // _SANITIZED_ONE_IN):
            geometry = draw(seed, largest=15)
            yield geometry, generated_algorithms(device, geometry, random.Random(seed))


def main():
    import cupy

    device, launched = current_gpu(), 0
    for geometry, algorithms in sanitized_cases(device):
        for algorithm in algorithms:
            executable = catalogue_for(device, geometry).build(algorithm)
            sizes = {operand.name: operand.nbytes for operand in geometry.operands}
            sizes[WORKSPACE] = executable.workspace_bytes
            # No pool and no guard zones: the sanitizer must see where each buffer ends.
            buffers = {name: cupy.cuda.Memory(size) for name, size in sizes.items()}
            executable.run({name: buffer.ptr for name, buffer in buffers.items()}, 0)
            cupy.cuda.runtime.deviceSynchronize()
            launched += 1
    print(f"{launched} programs launched")


if __name__ == "__main__":
    main()
