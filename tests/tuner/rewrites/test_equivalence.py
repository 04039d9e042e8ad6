"""Every rewrite gives the oracle's result, on seeded random problems."""

import math
from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from convtune.tuner.core.problem import Pass
from convtune.tuner.core.task import dense_strides
from convtune.tuner.operations.convolution.dimensions import OPERANDS
from convtune.tuner.rewrites import InnerCall, every_choice, recipe
from convtune.tuner.rewrites.numpy_runner import offsets, run
from convtune.tuner.rewrites.registry import REWRITES
from tests.tuner.oracle import expected, random_storage, sums
from tests.tuner.rewrites.cases import moves, varied_problem
from tests.tuner.strategies import fused

PROBLEMS = 120
LEAST_USES = 8
NOT_FOR = {
    Pass.FORWARD: {"depth_to_space", "as_forward", "as_gemm"},
    Pass.BACKWARD_DATA: {"unfold"},
    Pass.BACKWARD_FILTER: {"depth_to_space", "as_forward"},
}


def convolve(g, first, second, out):
    assert not g.epilogue
    assert np.isfinite(first).all() and np.isfinite(second).all(), "an input was not all written"
    problem = SimpleNamespace(
        input=g.x,
        filter=g.w,
        output=g.y,
        stride=g.stride,
        dilation=g.dilation,
        padding=list(zip(g.pad_before, g.pad_after, strict=True)),
        groups=g.groups,
        transposed=False,
        shape_of=lambda name: getattr(g, name[-1]),
    )
    tensors = dict(zip(OPERANDS[g.direction], (first, second), strict=False))
    out[...] = sums(problem, g.direction, tensors)


def view(flat, shape, layout):
    strides = [step * flat.itemsize for step in dense_strides(shape, layout)]
    return np.ndarray(shape, flat.dtype, flat, strides=strides)


def assert_well_formed(steps):
    for step in steps.steps:
        if isinstance(step, InnerCall):
            assert all(place.offset_bytes % 16 == 0 for place in step.places)
    for move in moves(steps):
        assert move.source.place.offset_bytes % 16 == move.target.place.offset_bytes % 16 == 0
        (read, readable), (written, writable) = (
            offsets(move, side) for side in (move.source, move.target)
        )
        assert (read[readable & writable] >= 0).all()
        assert np.bincount(written[writable]).max() == 1, "two threads would race"


def sample(random, listed):
    """A few of each rewrite, so that the many splits do not crowd out the rest."""
    for name in REWRITES:
        own = [choice for choice in listed if choice.rewrite == name]
        yield from random.sample(own, min(len(own), 2 if name == "split" else 1))


@pytest.mark.parametrize("direction", Pass)
def test_rewrites_equal_the_oracle(direction):
    random, numbers, uses = Random(direction.value), np.random.default_rng(0), Counter()
    for _ in range(PROBLEMS):
        problem = varied_problem(random)
        pass_ = next(p for p in Pass if problem.task(p).direction is direction)
        g = problem.task(pass_)
        # Small integers in float64 make every order of summing exact.
        inputs = [numbers.integers(-9, 10, math.prod(s)).astype(float) for s in g.shapes[:2]]
        views = (view(flat, s, g.layout) for flat, s in zip(inputs, g.shapes, strict=False))
        wanted = expected(problem, pass_, dict(zip(problem.operands(pass_), views, strict=False)))
        for flat in inputs:
            flat.flags.writeable = False
        for choice in sample(random, every_choice(g)):
            steps = recipe(g, choice)
            assert_well_formed(steps)
            out = np.full(wanted.size, np.nan)
            temporary = np.full(steps.temporary_bytes // g.dtype.itemsize, np.nan)
            run(steps, [*inputs, out, temporary], convolve)
            assert np.array_equal(view(out, wanted.shape, g.layout), wanted), (g, choice)
            assert steps.inner.pad_before == steps.inner.pad_after, (g, choice)
            uses[choice.rewrite] += 1
    assert set(uses) == set(REWRITES) - NOT_FOR[direction] - {"unfused"}
    assert min(uses.values()) >= LEAST_USES, uses


def test_rewrites_apply_the_epilogue_once():
    random, uses = Random(0), Counter()
    for turn in range(PROBLEMS // 2):
        problem = fused(varied_problem(random, ["float16", "float32"]), turn)
        g = problem.task(Pass.FORWARD)
        flat = {n: v.astype(float) for n, v in random_storage(problem, Pass.FORWARD).items()}
        tensors = {n: view(flat[n], problem.shape_of(n), g.layout) for n in flat}
        wanted = expected(problem, Pass.FORWARD, tensors)
        for choice in sample(random, every_choice(g)):
            steps = recipe(g, choice)
            flat["y"][:] = np.nan
            temporary = np.full(steps.temporary_bytes // g.dtype.itemsize, np.nan)
            run(steps, [flat["x"], flat["w"], flat["y"], temporary, flat.get("b")], convolve)
            np.testing.assert_allclose(tensors["y"], wanted, 0, 1e-9, err_msg=f"{g} {choice}")
            uses[choice.rewrite, steps.trailing is not None] += 1
    assert {name for name, _ in uses} == set(REWRITES)
    assert uses["split", True] and uses["split", False]
