"""Compiling ahead needs no GPU, so the real NVRTC does it here."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from convtune.app.workloads import read_requests
from convtune.tuner.core.algorithm import KernelAlgorithm
from convtune.tuner.core.effort import BUDGETS, Effort
from convtune.tuner.core.environment import Device
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.target import H100
from convtune.tuner.kernels.checks import checking_module
from convtune.tuner.kernels.cost_model import usual_us
from convtune.tuner.kernels.likely_sources import likely_sources
from convtune.tuner.measure import precompiler
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.cuda import nvrtc
from convtune.tuner.runtime.cuda.catalogue import CudaCatalogue
from convtune.tuner.runtime.cuda.convolution_catalogue import ConvolutionCatalogue
from convtune.tuner.runtime.cuda.engine_catalogue import EngineCatalogue
from convtune.tuner.search.guesses import NO_GUESSES, Guesses
from convtune.tuner.search.tuner import Tuner, TunerOptions, UpcomingPass
from tests.app.helpers import eventually
from tests.made_up_runs import GPU
from tests.tuner.operations.cases import OPS, random_task

HARD = read_requests(Path("benchmarks/workloads/hard_layers.jsonl").read_bytes(), {})
DEPTHWISE = {"input": [2, 8, 9, 9], "filter": [8, 1, 3, 3], "groups": 8}
STENCIL = KernelAlgorithm.of(GPU.id, "stencil", 1, {"h": 2})
DESCRIBED_GPU = SimpleNamespace(environment=GPU, target=H100)


def foreseen_at_quick(task, guesses=NO_GUESSES):
    return set(UpcomingPass(task, Effort.QUICK, guesses).compile_order().sources(H100))


def sources_of(catalogue, algorithms):
    return {step.module.text for each in algorithms for step in catalogue.program(each).steps}


@pytest.mark.parametrize("layer", HARD[::5], ids=lambda layer: layer["label"])
def test_it_foresees_what_the_worker_compiles_for_a_convolution(layer, monkeypatch):
    monkeypatch.setattr(EngineCatalogue, "candidates", [])
    problem = parse_problem({name: value for name, value in layer.items() if name != "label"})
    budget = BUDGETS[Effort.QUICK]
    for task in map(problem.task, Pass):
        catalogue = ConvolutionCatalogue(DESCRIBED_GPU, task)
        foreseen = foreseen_at_quick(task)
        slowest_us = min(budget.rival_share * usual_us(H100, task), 10_000)
        for rival_us in (min(slowest_us, 100), slowest_us):
            shortlist = catalogue.shortlist(rival_us, budget.shortlist)
            assert sources_of(catalogue, shortlist) <= foreseen
            guessed = likely_sources(task, H100, shortlist, 0, rival_us)
            assert set(guessed) == sources_of(catalogue, shortlist)


@pytest.mark.parametrize("op", OPS)
def test_it_foresees_what_the_worker_compiles_for_any_operation(op):
    task = random_task(op, 1)
    catalogue = CudaCatalogue(DESCRIBED_GPU, task)
    tried = [*catalogue.kernels.likeliest(), *catalogue.shortlist(10_000, 2)]
    assert set() < sources_of(catalogue, tried) <= set(likely_sources(task, H100, (), 2, 10_000))


def test_nothing_is_compiled_ahead_for_a_layer_that_cudnn_serves_well():
    wide = {"input": [128, 256, 14, 14], "filter": [256, 256, 3, 3], "layout": "channels_last"}
    task = parse_problem(wide | {"padding": 1, "dtype": "bfloat16"}).task(Pass.BACKWARD_DATA)
    assert len(likely_sources(task, H100, (), 2, 10_000)) == 2, "a kernel and a move"
    assert not foreseen_at_quick(task)


def test_a_narrow_dense_layers_kernel_is_compiled_ahead():
    narrow = {"input": [128, 64, 56, 56], "filter": [64, 64, 3, 3], "layout": "channels_last"}
    task = parse_problem(narrow | {"padding": 1, "dtype": "bfloat16"}).task(Pass.FORWARD)
    assert any("PRODUCERS" in source for source in foreseen_at_quick(task))


def test_a_trusted_guess_is_all_that_is_compiled():
    task = parse_problem(DEPTHWISE).task(Pass.FORWARD)
    unknown = KernelAlgorithm.of(GPU.id, "stencil", 1, {"h": 77})
    assert len(foreseen_at_quick(task, Guesses((unknown, STENCIL), True))) == 1


def test_the_worker_finds_the_kernels_compiled_even_after_a_stop(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compile_with_log", None)
    device = Device(index=0, uuid=None, environment=GPU, memory_bytes=0, target=H100)
    sources = [checking_module(parse_problem(DEPTHWISE).dtype).text]

    def all_are_cached():
        return len(list(tmp_path.glob("cubins/[!.]*"))) == len(set(sources))

    with Tuner(device, TunerOptions(cache_dir=tmp_path)) as tuner:
        for task in map(parse_problem(DEPTHWISE).task, (Pass.FORWARD, Pass.BACKWARD_FILTER)):
            tuner.expect([UpcomingPass(task, Effort.QUICK, NO_GUESSES)])
            sources += foreseen_at_quick(task)
            assert foreseen_at_quick(task)
            eventually(all_are_cached)
            tuner.stop_compiling()
    assert {nvrtc.compiled(source, 90)[:4] for source in sources} == {b"\x7fELF"}


def test_only_one_of_a_nodes_gpus_compiles_for_the_queue(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(precompiler.os, "nice", lambda _: 0)
    compiled_by = []
    monkeypatch.setattr(precompiler._Compiler, "_compile", lambda own, _: compiled_by.append(own))
    first, second = (precompiler._Compiler(H100) for _ in range(2))
    order = UpcomingPass(parse_problem(DEPTHWISE).task(Pass.FORWARD), Effort.QUICK, NO_GUESSES)
    for compiler in (first, second):
        compiler.follow([order.compile_order()])
        compiler._threads.shutdown()
    assert set(compiled_by) == {first}


def test_the_checks_are_compiled_once_however_often_the_queue_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(precompiler.os, "nice", lambda _: 0)
    sources = []
    monkeypatch.setattr(precompiler._Compiler, "_compile", lambda _, some: sources.extend(some))
    compiler, problem = precompiler._Compiler(H100), parse_problem(DEPTHWISE)
    for task in map(problem.task, Pass):
        compiler.follow([UpcomingPass(task, Effort.QUICK, NO_GUESSES).compile_order()])
    compiler._threads.shutdown()
    assert sources.count(checking_module(problem.dtype).text) == 1
