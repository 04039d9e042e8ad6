"""A stored result is launched on the strength of its version, so a change must raise that."""

import hashlib
import math
import random
import re
from functools import partial

import pytest

from convtune.tuner import rewrites
from convtune.tuner.kernels.elementwise import Elementwise
from convtune.tuner.kernels.move import program_of
from convtune.tuner.kernels.registry import TEMPLATES, templates_for
from convtune.tuner.operations.registry import OPERATIONS
from tests.tuner.kernels.cases import WITH_AN_EPILOGUE, random_case
from tests.tuner.operations.cases import OPS, random_task
from tests.tuner.sweep import fused_geometry, sweep_geometry

# When this fails, raise the version and add its digest. Change an old digest only if the
# generators of random cases have changed, or the compiler's output provably has not.
DIGESTS = {
    ("stencil", 1): "39da3075faaa",
    ("mma", 1): "2daf6eeede40",
    ("mma_filter", 1): "c802cd7eec98",
    ("fused stencil", 1): "2894d220cd09",
    ("fused mma", 1): "5fe9a77e6c9b",
    ("rewrites", 1): "c708d0b6eec5",
    ("fused rewrites", 1): "db013a329b99",
    ("bias_add elementwise", 1): "68f790c0713d",
    ("bias_grad native", 1): "7a92bef0ad76",
    ("bias_grad reduction", 1): "0b39f6edeff3",
    ("pool pool_tiles", 1): "55da39add80c",
    ("pool pool_each", 1): "0e414ac5e7b4",
    ("lrn fused", 1): "15ca181183ae",
    ("lrn looped", 1): "7bb89761d9ee",
}

_DRAWS = 12


def template_programs(name, epilogue=False):
    return [random_case(TEMPLATES[name], seed, epilogue)[2] for seed in range(_DRAWS)]


def rewrite_programs(geometries):
    for g in map(geometries, range(6)):
        for recipe in (rewrites.recipe(g, choice) for choice in rewrites.every_choice(g)):
            moving = (step for step in recipe.steps if isinstance(step, rewrites.Transfer))
            yield from (program_of(step, g.dtype)[0] for step in moving)
            if recipe.trailing:
                yield Elementwise(g).likeliest()


def operation_programs(op, name):
    for seed in range(_DRAWS):
        if template := templates_for(random_task(op, seed)).get(name):
            source = random.Random(seed)
            drawn = [template.random_setting(source) for _ in range(_DRAWS)]
            yield from (template.program(s) for s in drawn if template.estimate_us(s) < math.inf)


PROGRAMS = {
    **{(name, kind.version): partial(template_programs, name) for name, kind in TEMPLATES.items()},
    **{
        (f"fused {name}", TEMPLATES[name].version): partial(template_programs, name, epilogue=True)
        for name in WITH_AN_EPILOGUE
    },
    ("rewrites", rewrites.VERSION): partial(rewrite_programs, sweep_geometry),
    ("fused rewrites", rewrites.VERSION): partial(rewrite_programs, fused_geometry),
    **{
        (f"{op} {kind.name}", kind.version): partial(operation_programs, op, kind.name)
        for op in OPS
        for kind in OPERATIONS[op].templates
    },
}


def digest(programs):
    code = [re.sub(r"//.*|\s", "", p.source()) + repr(p.stages) for p in programs]
    assert code, "no random case reaches this template"
    return hashlib.sha256("".join(code).encode()).hexdigest()[:12]


@pytest.mark.parametrize(("name", "version"), PROGRAMS)
def test_code_is_what_its_version_was(name, version):
    assert digest(PROGRAMS[name, version]()) == DIGESTS[name, version]
