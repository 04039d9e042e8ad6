"""A stored result is launched on the strength of its version, so a change must raise that."""

import hashlib
import re

import pytest

from convtune.tuner import rewrites
from convtune.tuner.kernels.move import program_of
from convtune.tuner.kernels.registry import TEMPLATES
from tests.tuner.kernels.cases import random_case
from tests.tuner.sweep import sweep_geometry

# When this fails, raise the version and add its digest. Change an old digest only if the
# generators of random cases have changed, and nothing else.
DIGESTS = {
    ("stencil", 1): "a553da3b05dc",
    ("mma", 1): "014e486c1105",
    ("mma_filter", 1): "1290ddcaf7fd",
    ("rewrites", 1): "83b8b3efef58",
}


def digest(programs):
    code = (re.sub(r"//.*|\s", "", p.source()) + repr(p.stages) for p in programs)
    return hashlib.sha256("".join(code).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", TEMPLATES)
def test_template_is_what_its_version_was(name):
    programs = [random_case(TEMPLATES[name], seed)[2] for seed in range(12)]
    assert digest(programs) == DIGESTS[name, TEMPLATES[name].version]


def test_rewrites_are_what_their_version_was():
    programs = [
        program_of(step, g.dtype)[0]
        for g in map(sweep_geometry, range(6))
        for choice in rewrites.every_choice(g)
        for step in rewrites.recipe(g, choice).steps
        if isinstance(step, rewrites.Transfer)
    ]
    assert digest(programs) == DIGESTS["rewrites", rewrites.VERSION]
