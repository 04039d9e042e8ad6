"""The CUDA sources that a search is likely to compile, found without a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import Algorithm, KernelAlgorithm, RewriteAlgorithm
from convtune.tuner.core.errors import LoadError
from convtune.tuner.core.program import KernelLaunch, Program
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import Task
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.catalogue import KernelCatalogue
from convtune.tuner.kernels.move.rewrite_program import rewrite_program
from convtune.tuner.operations.convolution.geometry import Geometry

# An environment names an algorithm, and has no part in its source.
_ANYWHERE = "0" * 16


def likely_sources(
    task: Task, target: Target, guesses: Sequence[Algorithm], count: int, rival_us: float
) -> list[str]:
    """Of the guesses, and then of a shortlist of `count` against that time."""
    programs = [program for guess in guesses for program in _programs_of(guess, task, target)]
    if count:
        programs += _shortlisted(task, target, count, rival_us)
    steps = (step for program in programs for step in program.steps)
    return list(dict.fromkeys(s.module.text for s in steps if isinstance(s, KernelLaunch)))


def _programs_of(algorithm: Algorithm, task: Task, target: Target) -> Iterator[Program]:
    # The search will say why it cannot be built.
    with suppress(LoadError):
        if isinstance(algorithm, KernelAlgorithm):
            yield KernelCatalogue(_ANYWHERE, task, target).program(algorithm)
        elif isinstance(algorithm, RewriteAlgorithm) and isinstance(task, Geometry):
            recipe = rewrites.recipe(task, algorithm.choice)
            yield rewrite_program(task, recipe, Program(()))
            yield from _programs_of(algorithm.inner, recipe.inner, target)


def _shortlisted(task: Task, target: Target, count: int, rival_us: float) -> Iterator[Program]:
    kernels = KernelCatalogue(_ANYWHERE, task, target)
    yield from map(kernels.program, kernels.shortlist(rival_us, count))
    if not isinstance(task, Geometry):
        yield from map(kernels.program, kernels.likeliest())
        return
    for choice in rewrites.choices(task):
        recipe = rewrites.recipe(task, choice)
        if cost_model.rewrite_may_beat(target, recipe, rival_us):
            yield rewrite_program(task, recipe, Program(()))
            inner = KernelCatalogue(_ANYWHERE, recipe.inner, target)
            yield from map(inner.program, inner.shortlist_within(kernels, recipe, rival_us, count))
