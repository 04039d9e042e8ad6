"""The templates on the CPU: their results in the emulator, their support and their settings."""

import math
from dataclasses import replace

import pytest

from convtune.tuner import rewrites
from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.target import H100, Target
from convtune.tuner.kernels.catalogue import KernelCatalogue
from convtune.tuner.kernels.module import Module
from convtune.tuner.kernels.registry import templates_for
from convtune.tuner.operations.parsing import parse_problem
from tests.made_up_runs import GPU
from tests.tuner.emulator import module_of
from tests.tuner.kernels.cases import (
    TEMPLATES,
    WITH_AN_EPILOGUE,
    assert_emulates_right,
    assert_runs_right,
    random_case,
)
from tests.tuner.strategies import EPILOGUES

DEPTHWISE = {"input": [2, 6, 9, 12], "filter": [6, 1, 3, 3], "padding": 1, "groups": 6}
VIDEO_STEM = {"input": [8, 3, 16, 160, 160], "filter": [48, 3, 5, 7, 7], "stride": [1, 2, 2]}
RESIDUAL = {"input": [128, 64, 56, 56], "filter": [64, 64, 3, 3]}


def geometry(pass_="forward", **fields):
    return parse_problem({**DEPTHWISE, **fields}).task(Pass(pass_))


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("seed", range(30))
def test_random_setting_gives_the_right_result(name, seed):
    assert_emulates_right(*random_case(TEMPLATES[name], seed))


@pytest.mark.parametrize("name", WITH_AN_EPILOGUE)
@pytest.mark.parametrize("seed", range(len(EPILOGUES)))
def test_random_setting_applies_the_epilogue(name, seed):
    assert_emulates_right(*random_case(TEMPLATES[name], seed, epilogue=True))


@pytest.mark.gpu
@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("seed", range(30))
def test_random_setting_gives_the_right_result_on_a_gpu(gpu_device, name, seed):
    """The oracle is not the tuner's, and a block that stays has more tiles than in the sweep."""
    problem, pass_, program = random_case(TEMPLATES[name], seed)
    if name not in templates_for(problem.task(pass_), gpu_device.target):
        pytest.skip("it declines this GPU")
    assert_runs_right(gpu_device, problem, pass_, program)


@pytest.mark.parametrize("name", ["stencil", "mma", "wgmma"])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_transposed_layer_has_a_bias_even_where_no_tap_reaches(name, layout):
    layer = {"input": [2, 4, 5, 6], "filter": [4, 21, 2, 2], "groups": 2, "transposed": True}
    problem = parse_problem(layer | {"stride": 3, "layout": layout, "bias": True, "dtype": "fp16"})
    template = TEMPLATES[name](problem.task(Pass.FORWARD), H100)
    assert_emulates_right(problem, Pass.FORWARD, template.program(template.shortlist(1)[0]))


@pytest.mark.parametrize("name", TEMPLATES)
def test_emulator_catches_a_short_allocation(name):
    problem, pass_, program = random_case(TEMPLATES[name], 0)
    steps = tuple(replace(step, shared_bytes=0) for step in program.steps)
    with pytest.raises(AssertionError, match="AddressSanitizer"):
        assert_emulates_right(problem, pass_, replace(program, steps=steps))


@pytest.mark.parametrize("pass_", Pass)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("sizes", "taps", "stride", "dilation"),
    [
        ([1001], 31, 1, 1),
        ([4096], 3, 1, 512),
        ([57, 33], 3, 2, 1),
        ([7, 7], 5, 1, 2),
        ([35, 35], 13, 3, 2),
        ([56, 56], 31, 2, 1),
        ([5, 19, 23], 7, 2, 1),
        ([24, 24, 24], 21, 1, 1),
    ],
)
def test_every_depthwise_layer_has_kernels_to_try(sizes, taps, stride, dilation, layout, pass_):
    layer = {"input": [4, 30, *sizes], "filter": [30, 1, *[taps] * len(sizes)], "groups": 30}
    settings = {"stride": stride, "dilation": dilation, "padding": "same", "layout": layout}
    catalogue = KernelCatalogue(GPU.id, geometry(pass_, **layer, **settings, tf32=False), H100)
    listed = catalogue.shortlist(math.inf, 8)
    assert len({module_of(catalogue.program(algorithm)).text for algorithm in listed}) >= 4


def test_nothing_is_compiled_against_a_time_that_it_could_not_beat():
    catalogue = KernelCatalogue(GPU.id, geometry(input=[128, 6, 256, 256]), H100)
    assert catalogue.shortlist(10_000, 8)
    assert not catalogue.shortlist(10, 8)


def test_a_template_that_is_slow_to_compile_or_seems_to_lose_gets_fewer_places():
    task = geometry(**RESIDUAL, groups=1, dtype="bfloat16")
    catalogue = KernelCatalogue(GPU.id, task, H100)
    listed = catalogue.shortlist(math.inf, 8)
    assert [algorithm.template for algorithm in listed].count("wgmma") == 4
    best_us = catalogue.templates["wgmma"].estimate_us(listed[0].parameters)
    assert catalogue.shortlist(0.95 * best_us, 8) == listed[:2]


@pytest.mark.parametrize(
    ("layer", "pass_", "helps"),
    [
        (VIDEO_STEM, "backward_filter", True),
        (RESIDUAL, "backward_data", False),
        (RESIDUAL | {"input": [96, 64, 513, 513]}, "forward", False),
    ],
)
def test_a_template_is_tried_in_a_rewrite_only_where_that_helps_it(layer, pass_, helps):
    task = geometry(pass_, **layer, groups=1, dtype="bfloat16", layout="channels_last")
    recipe = rewrites.recipe(task, rewrites.choices(task)[0])
    outer, inner = (KernelCatalogue(GPU.id, each, H100) for each in (task, recipe.inner))
    assert inner.shortlist(math.inf, 4)
    assert bool(inner.shortlist_within(outer, recipe, math.inf, 8)) is helps


@pytest.mark.parametrize(
    ("name", "fields", "rule"),
    [
        ("stencil", {"dtype": "float64"}, "too little for float64"),
        ("stencil", {"filter": [600, 6, 3, 3], "groups": 1}, "inputs times its outputs"),
        ("stencil", {"input": [2**15, 6, 256, 256]}, "32 bits"),
        ("mma", {"tf32": False}, "TF32"),
        ("mma", {"stride": 17}, "stride"),
        ("mma_filter", {}, "only the filter gradient"),
        ("wgmma", {}, "not be depthwise"),
    ],
)
def test_unsupported_problem_names_the_rule(name, fields, rule):
    assert name not in templates_for(geometry(**fields), H100)
    with pytest.raises(UnsupportedError, match=rule):
        TEMPLATES[name](geometry(**fields), H100)


@pytest.mark.parametrize("setting", [{"w": 0}, {"w": 2**30}, {"threads": -128}, {"unknown": 1}])
def test_setting_outside_the_options_is_refused(setting):
    with pytest.raises(UnsupportedError, match="is not an option"):
        TEMPLATES["stencil"](geometry(), H100).program(setting)


@pytest.mark.parametrize("constants", [{"A": "1; evil()"}, {"A": (1, "2")}, {"A = 1; int B": 1}])
def test_no_text_reaches_the_compiler(constants):
    with pytest.raises((TypeError, ValueError), match="constant"):
        _ = Module((), DType.FLOAT32, constants).text


A100 = Target(architecture=80, processors=108, shared_bytes=163 * 1024, threads=2048)
THIN = {"input": [128, 32, 56, 56], "filter": [32, 1, 3, 3], "groups": 32, "dtype": "float16"}


def grids(template, setting):
    return [(step.blocks, step.threads) for step in template.program(setting).steps]


@pytest.mark.parametrize("name", ["stencil", "mma_filter"])
def test_a_stored_name_has_one_grid_on_every_gpu_and_a_new_one_can_fit_its_own(name):
    task = parse_problem(THIN).task(Pass.BACKWARD_FILTER)
    large, small = (TEMPLATES[name](task, target) for target in (H100, A100))
    (setting,) = large.shortlist(1)
    assert grids(small, setting) == grids(large, setting)
    assert grids(small, {**setting, "processors": 108})[0] < grids(small, setting)[0]


def test_a_template_fits_the_targets_shared_memory_and_declines_an_old_gpu():
    task = parse_problem(THIN).task(Pass.FORWARD)
    for template in templates_for(task, A100._replace(shared_bytes=8192)).values():
        programs = [template.program(setting) for setting in template.shortlist(8)]
        assert max(step.shared_bytes for p in programs for step in p.steps) <= 8192
    with pytest.raises(UnsupportedError, match="need sm_80"):
        TEMPLATES["stencil"](task, A100._replace(architecture=75))
