"""A stored result is launched on the strength of its version, so its code must not change."""

import hashlib
import math
import random
import re
from functools import partial

import pytest

from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import DIRECT_NAME
from convtune.tuner.core.program import Pointer, Program
from convtune.tuner.core.target import H100
from convtune.tuner.kernels.bias.elementwise import epilogue_steps
from convtune.tuner.kernels.move.move import transfer_launch
from convtune.tuner.kernels.registry import KERNELS, templates_for
from tests.tuner.kernels.cases import TEMPLATES, WITH_AN_EPILOGUE, random_case
from tests.tuner.operations.cases import OPS, random_task
from tests.tuner.rewrites.cases import geometry
from tests.tuner.runtime.sweep import fused_geometry, sweep_geometry

# A released template must stay as it is, so add a changed one under a new name. Change a digest
# only if the generators of random cases have changed, or what the kernels compute provably has not.
DIGESTS = {
    ("stencil", 1): "7f49d580eb7c",
    ("mma", 1): "c6cb19c91304",
    ("mma_filter", 1): "34194602a940",
    ("fused stencil", 1): "5362e2c486ba",
    ("fused mma", 1): "53b70554f5c8",
    ("rewrites", 1): "ff371173d727",
    ("fused rewrites", 1): "d441c5e5d28f",
    ("wgmma", 1): "e396c932afd5",
    ("wgmma_filter", 1): "080701ddd49d",
    ("toeplitz", 1): "1f6ecfbb97d8",
    ("toeplitz_filter", 1): "826b32c3ee2e",
    ("fused wgmma", 1): "c4d79fbd4416",
    ("fused toeplitz", 1): "e43c73a5b69e",
    ("as_gemm", 1): "75104e8cce66",
    ("bias_add elementwise", 1): "54e3f4779785",
    ("bias_grad native", 1): "821311169bdb",
    ("bias_grad reduction", 1): "5d0ad8fa341b",
    ("pool pool_tiles", 1): "47cb8f5a1d5f",
    ("pool pool_each", 1): "82a0d8194db5",
    ("lrn fused", 1): "b2871f93e64e",
    ("lrn looped", 1): "346cbee43782",
}

_DRAWS = 12


def template_programs(name, epilogue=False):
    return [random_case(TEMPLATES[name], seed, epilogue)[2] for seed in range(_DRAWS)]


def pointer(place):
    return Pointer(place.buffer.name, place.offset_bytes)


def move_programs(g, choices):
    for recipe in (rewrites.recipe(g, choice) for choice in choices):
        moving = (step for step in recipe.steps if isinstance(step, rewrites.Transfer))
        yield from (Program((transfer_launch(step, g.dtype, pointer),)) for step in moving)
        if recipe.trailing:
            yield Program(epilogue_steps(g, H100))


def rewrite_programs(geometries):
    for g in map(geometries, range(6)):
        yield from move_programs(g, [c for c in rewrites.every_choice(g) if c.rewrite != "as_gemm"])


def as_gemm_programs():
    """Random problems seldom suit it. The inner problems are fixed by a template's source."""
    for stride, pass_ in ((1, "backward_data"), (1, "backward_filter"), (2, "backward_filter")):
        for batch in (3, 8):
            layer = {"input": [batch, 5, 9, 7], "filter": [6, 5, 3, 2], "stride": stride}
            g = geometry(pass_, **layer, padding=1, dilation=2)
            choices = [c for c in rewrites.every_choice(g) if c.rewrite == "as_gemm"]
            yield from move_programs(g, choices)
            for choice in choices:
                yield TEMPLATES["stencil"](rewrites.inner_geometry(g, choice), H100).program({})


def operation_programs(op, name):
    for seed in range(_DRAWS):
        if template := templates_for(random_task(op, seed), H100).get(name):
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
    ("as_gemm", rewrites.VERSION): as_gemm_programs,
    **{
        (f"{op} {kind.name}", kind.version): partial(operation_programs, op, kind.name)
        for op in OPS
        for kind in KERNELS[op].templates
    },
}


def digest(programs):
    code = [
        re.sub(r"//.*|\s", "", s.module.text)
        + repr((str(s.function), s.arguments, s.blocks, s.threads, s.shared_bytes))
        for program in programs
        for s in program.steps
    ]
    assert code, "no random case reaches this template"
    return hashlib.sha256("".join(code).encode()).hexdigest()[:12]


@pytest.mark.parametrize(("name", "version"), PROGRAMS)
def test_code_is_what_its_version_was(name, version):
    assert digest(PROGRAMS[name, version]()) == DIGESTS[name, version]


def test_no_two_templates_share_a_name():
    """A stored algorithm names its template, but not its operation."""
    names = [DIRECT_NAME, *(kind.name for op in KERNELS.values() for kind in op.templates)]
    assert len(set(names)) == len(names)
