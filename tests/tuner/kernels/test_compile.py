"""NVRTC needs no GPU, so every kernel file is compiled here."""

import random
from importlib.resources import files

import pytest

from convtune.tuner import kernels
from convtune.tuner.core.spelling import DType
from convtune.tuner.kernels.checks import checking_module
from convtune.tuner.kernels.module import Module
from convtune.tuner.kernels.registry import KERNELS
from convtune.tuner.runtime.cuda.nvrtc import compiled
from tests.tuner.emulator import module_of
from tests.tuner.kernels.cases import TEMPLATES, WITH_AN_EPILOGUE, random_case
from tests.tuner.kernels.nvrtc import assert_compiles_cleanly
from tests.tuner.operations.cases import OPS, random_task
from tests.tuner.operations.harness import reference_of, some_programs

MODULES = [checking_module(DType.FLOAT32).files, ("conv/direct.cu",)]
SEEDS = range(6)
COMPILED_WITH_THE_REWRITES = {"move/move.cu"}


def architectures_of(name):
    return ["sm_90a"] if name.startswith("wgmma") else ["sm_80", "sm_90a"]


@pytest.mark.parametrize("names", MODULES, ids="+".join)
@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_fixed_kernel_compiles_without_a_warning(names, dtype, architecture):
    assert_compiles_cleanly(Module(names, dtype), architecture)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("seed", range(8))
def test_template_compiles_without_a_warning(name, seed):
    *_, program = random_case(TEMPLATES[name], seed)
    for architecture in architectures_of(name):
        assert_compiles_cleanly(module_of(program), architecture)


@pytest.mark.parametrize("name", WITH_AN_EPILOGUE)
@pytest.mark.parametrize("seed", [1, 3, 8])
def test_template_with_an_epilogue_compiles_without_a_warning(name, seed):
    *_, program = random_case(TEMPLATES[name], seed, epilogue=True)
    for architecture in architectures_of(name):
        assert_compiles_cleanly(module_of(program), architecture)


def test_every_file_is_compiled():
    present = {f"{path.parent.name}/{path.name}" for path in files(kernels).glob("*/*.cu")}
    programs = [random_case(kind, seed)[2] for kind in TEMPLATES.values() for seed in SEEDS]
    for task in (random_task(op, seed) for op in OPS for seed in SEEDS):
        programs += [reference_of(task), *some_programs(task, random.Random(0))]
        programs += filter(None, [KERNELS[task.op].derivation(task)])
    compiled = {
        name for names in (*MODULES, *(module_of(p).files for p in programs)) for name in names
    }
    assert present - compiled == COMPILED_WITH_THE_REWRITES


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path))
    source = 'extern "C" __global__ void nothing() {}'
    assert compiled(source, 90).startswith(b"\x7fELF")
    assert b".target sm_90" in compiled(source, 91)
