"""What is particular to the Hopper templates; test_templates.py has their random cases."""

import math
import re

import pytest

from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.target import H100
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.cuda.nvrtc import compile_with_log, compiled
from tests.tuner import emulator
from tests.tuner.emulator import module_of
from tests.tuner.kernels.cases import assert_emulates_right, assert_runs_right, template_for

DENSE = {"input": [3, 48, 16, 16], "filter": [96, 48, 3, 3], "padding": 1, "dtype": "bfloat16"}
FULL_SIZED = {
    "resnet": {"input": [128, 64, 56, 56], "filter": [64, 64, 3, 3], "padding": 1},
    "vae": {"input": [2, 128, 256, 256], "filter": [128, 128, 3, 3], "padding": 1},
    "stem": {"input": [128, 3, 224, 224], "filter": [64, 3, 7, 7], "stride": 2, "padding": 3},
}
# Random settings of small problems seldom have so many sums, and real layers nearly always do.
MANY_SUMS = [
    (Pass.FORWARD, {"cells": 2, "outs": 128, "pixels": 256}),
    (Pass.FORWARD, {"cells": 2, "outs": 256, "pixels": 128, "producers": 1, "prefetch": 1}),
    (Pass.BACKWARD_DATA, {"cells": 2, "outs": 48, "pixels": 256, "producers": 3, "prefetch": 1}),
    (Pass.BACKWARD_FILTER, {"cells": 3, "outs": 128, "pixels": 128}),
    (Pass.BACKWARD_FILTER, {"cells": 1, "outs": 256, "pixels": 64, "producers": 1, "prefetch": 1}),
]


def many_sums_case(pass_, setting, **fields):
    problem = parse_problem({**DENSE, "filter": [256, 48, 3, 3], **fields})
    program = template_for("wgmma", problem, pass_).program({"w": 16, "processors": 2, **setting})
    constants = module_of(program).constants
    assert constants["CONSUMER_REGISTERS"] > constants["LAUNCH_REGISTERS"]
    return problem, pass_, program


def small_case(pass_, **fields):
    """Each block has several tiles, and one that writes images changes its job among them."""
    problem = parse_problem({**DENSE, **fields})
    setting = {"w": 16, "cells": 4, "outs": 32, "pixels": 128, "processors": 2}
    return problem, pass_, template_for("wgmma", problem, pass_).program(setting)


@pytest.mark.parametrize("pass_", Pass)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_rings_wrap_round(pass_, layout):
    assert_emulates_right(*small_case(pass_, layout=layout))


@pytest.mark.parametrize(("pass_", "setting"), MANY_SUMS)
def test_many_sums_are_right(pass_, setting):
    assert_emulates_right(*many_sums_case(pass_, setting))


@pytest.mark.parametrize(
    ("pass_", "right", "wrong", "sign"),
    [
        (Pass.FORWARD, "filters.wait();", "", "Not equal|two bulk copies|deadlock"),
        (Pass.FORWARD, "outputs.acquire();", "", "Not equal|deadlock"),
        (Pass.FORWARD, "windows.wait();", "", "Not equal|deadlock"),
        (Pass.FORWARD, "outputs.release();", "", "deadlock"),
        (Pass.FORWARD, "finish_products<1>();", "finish_products<2>();", "Not equal"),
        (Pass.BACKWARD_FILTER, "finish_products<0>();", "", "Not equal"),
        (Pass.BACKWARD_FILTER, "tiles.acquire();", "", "Not equal|deadlock"),
    ],
)
def test_emulator_catches_a_fault_in_the_pipeline(monkeypatch, pass_, right, wrong, sign):
    text_of = emulator.text_of
    monkeypatch.setattr(emulator, "text_of", lambda name: text_of(name).replace(right, wrong))
    with pytest.raises(AssertionError, match=sign):
        assert_emulates_right(*small_case(pass_))


@pytest.mark.parametrize("pass_", [Pass.FORWARD, Pass.BACKWARD_FILTER])
@pytest.mark.parametrize("architecture", [80, 89, 100, 120])
def test_another_gpu_is_declined(pass_, architecture):
    with pytest.raises(UnsupportedError, match="only sm_90 has wgmma"):
        template_for("wgmma", parse_problem(DENSE), pass_, H100._replace(architecture=architecture))


@pytest.mark.parametrize("pass_", [Pass.FORWARD, Pass.BACKWARD_FILTER])
@pytest.mark.parametrize(
    ("layer", "dtype", "layout"),
    [
        ("resnet", "float32", "channels_first"),
        ("vae", "bfloat16", "channels_first"),
        ("stem", "float16", "channels_last"),
    ],
)
def test_first_choice_has_the_registers_that_it_shares_out(layer, dtype, layout, pass_):
    problem = parse_problem({**FULL_SIZED[layer], "dtype": dtype, "layout": layout})
    template = template_for("wgmma", problem, pass_, H100)
    program = template.program(template.shortlist(1)[0])
    module = module_of(program)
    options = ["--std=c++17", "-arch=sm_90a", "--diag-suppress=177", "--ptxas-options=-v"]
    log = compile_with_log(module.text, options)[1]
    assert not re.search("warning|Performance Loss", log), log
    assert max(step.shared_bytes for step in program.steps) <= H100.shared_bytes
    used = int(re.search(r"(?s)entry function 'multiply'.*?Used (\d+) registers", log)[1])
    sizes = module.constants
    producers, consumers = sizes["PRODUCERS"], sizes["CONSUMERS"]
    assert used * 128 * (producers + consumers) <= 2**16
    if sizes["CONSUMER_REGISTERS"] != sizes["LAUNCH_REGISTERS"]:
        shared = producers * sizes["PRODUCER_REGISTERS"] + consumers * sizes["CONSUMER_REGISTERS"]
        assert shared <= (producers + consumers) * used


def test_it_compiles_as_the_runtime_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path))
    *_, program = small_case(Pass.FORWARD, bias=True, activation="relu")
    assert compiled(module_of(program).text, 90).startswith(b"\x7fELF")


def test_settings_that_differ_have_different_estimates():
    """The search takes equal estimates for one program."""
    template = template_for(
        "wgmma", parse_problem(FULL_SIZED["resnet"] | {"dtype": "fp16"}), Pass.FORWARD
    )
    usual = {"w": 64, "cells": 2, "outs": 64, "pixels": 256}
    changes = [{}, {"prefetch": 1}, {"stages": 3}, {"producers": 1}, {"consumers": 1}]
    estimates = {template.estimate_us(usual | change) for change in changes} - {math.inf}
    assert len(estimates) == len(changes)


@pytest.mark.gpu
@pytest.mark.parametrize(("pass_", "setting"), MANY_SUMS)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_warpgroups_trade_registers_on_a_gpu(gpu_device, pass_, setting, layout):
    if gpu_device.target.architecture != H100.architecture:
        pytest.skip("only sm_90 has wgmma")
    assert_runs_right(gpu_device, *many_sums_case(pass_, setting, layout=layout))
