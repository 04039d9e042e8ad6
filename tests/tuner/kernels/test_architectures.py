"""Most users have no H100, so each template is compiled for every GPU that it claims."""

import re

import pytest

from convtune.tuner import rewrites
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.program import Program
from convtune.tuner.core.target import H100, Target
from convtune.tuner.kernels.move.rewrite_program import rewrite_program
from convtune.tuner.kernels.registry import KERNELS, templates_for
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.cuda.nvrtc import compile_with_log

KIB = 1024
TARGETS = {
    "A100": Target(80, 108, 163 * KIB, 2048),
    "A10": Target(86, 72, 99 * KIB, 1536),
    "L4": Target(89, 58, 99 * KIB, 1536),
    "H100": H100,
    "B200": Target(100, 148, 227 * KIB, 2048),
    "RTX 5090": Target(120, 170, 99 * KIB, 1536),
}
IMAGES = {"input": [128, 64, 112, 112], "dtype": "bfloat16"}
STEM = {**IMAGES, "input": [128, 3, 224, 224], "filter": [64, 3, 7, 7], "stride": 2, "padding": 3}
DEPTHWISE = {**IMAGES, "filter": [64, 1, 7, 7], "groups": 64, "layout": "channels_last"}
# Full-sized, since small problems get small tiles.
LAYERS = {
    "conv": [STEM, DEPTHWISE, {**DEPTHWISE, "dtype": "float32", "tf32": True}],
    "bias_add": [IMAGES],
    "bias_grad": [IMAGES],
    "pool": [{**IMAGES, "pooling": "max", "window": 3, "stride": 2}],
    "lrn": [IMAGES, {**IMAGES, "range": 20}],
}
HOPPER_ONLY = {"wgmma", "wgmma_filter"}
REGISTERS = 65536

each_gpu = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def assert_fits(program, target):
    architecture = "sm_90a" if target is H100 else f"sm_{target.architecture}"
    options = [f"-arch={architecture}", "--diag-suppress=177", "--ptxas-options=-v"]
    for module in {step.module for step in program.steps}:
        log = compile_with_log(module.text, ["--std=c++17", *options])[1]
        assert "warning" not in log, log
        for step in (step for step in program.steps if step.module is module):
            usage = re.search(
                rf"(?s)function '{step.function}'.*?Used (\d+) registers([^\n]*)", log
            )
            static = re.search(r"(\d+) bytes smem", usage[2])
            assert step.shared_bytes + int(static[1] if static else 0) <= target.shared_bytes
            assert step.threads * int(usage[1]) <= REGISTERS


@each_gpu
@pytest.mark.parametrize("op", KERNELS)
def test_every_templates_first_choice_compiles_and_fits(op, target):
    templates = {}
    for problem in (parse_problem({"op": op, **layer}) for layer in LAYERS[op]):
        for pass_ in problem.passes:
            for name, template in templates_for(problem.task(pass_), target).items():
                if shortlist := template.shortlist(1):
                    key = name, pass_ is Pass.BACKWARD_FILTER, problem.dtype
                    templates[key] = template.program(shortlist[0])
    declined = set() if target is H100 else HOPPER_ONLY
    assert {name for name, *_ in templates} == {t.name for t in KERNELS[op].templates} - declined
    for program in templates.values():
        assert_fits(program, target)


@each_gpu
def test_a_rewrites_moves_compile_and_fit(target):
    stem = parse_problem(STEM).task(Pass.FORWARD)
    recipe = rewrites.recipe(stem, rewrites.choices(stem)[0])
    assert_fits(rewrite_program(stem, recipe, Program(())), target)
