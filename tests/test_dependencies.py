"""What only a GPU would otherwise show of a dependency's version. See .ci/lowest-versions."""

import operator
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from convtune.tuner.core.problem import Pass
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.cuda import cudnn, graph
from convtune.tuner.runtime.cuda.descriptor import Descriptor, DescriptorKind

TUNER = Path(__file__).parents[1] / "tuner"

needs_a_cuda_extra = pytest.mark.skipif(not find_spec("cupy"), reason="needs a cuda extra")


def found_in(folder, pattern):
    names = {n for path in folder.rglob("*.py") for n in re.findall(pattern, path.read_text())}
    assert names
    return names


@pytest.mark.parametrize("library", ["cudnn", "nvrtc"])
def test_the_finder_of_nvidias_libraries_knows_it(library):
    # In a process of its own, since a cuDNN that is loaded stays so.
    code = f"from cuda import pathfinder; pathfinder.load_nvidia_dynamic_lib({library!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 or "DynamicLibNotFoundError: " in done.stderr, done.stderr


def test_cuda_bindings_has_every_name_that_is_used():
    from cuda.bindings import driver

    assert operator.attrgetter(*found_in(TUNER, r"\bdriver\.((?:cu|CU)[\w.]+)"))(driver)


@needs_a_cuda_extra
def test_cupy_has_every_name_that_is_used():
    import cupy

    names = found_in(TUNER / "measure", r"\bcupy\.cuda\.(\w+)")
    names |= found_in(TUNER / "measure", r"(?<![\w.])(runtime\.\w+)")
    names |= {"Stream.begin_capture", "Stream.end_capture", "Graph.upload", "Event.done"}
    assert operator.attrgetter(*names)(cupy.cuda)


@needs_a_cuda_extra
def test_cudnn_has_every_function_that_is_named():
    names = found_in(TUNER, r'"(cudnn[A-Z]\w+)"')
    assert [name for name in names if not hasattr(cudnn.library(), name)] == []


@needs_a_cuda_extra
@pytest.mark.parametrize(
    ("pass_", "fused", "operations"),
    [*((pass_, {}, 1) for pass_ in Pass), (Pass.FORWARD, {"bias": True, "activation": "relu6"}, 3)],
)
def test_cudnn_accepts_the_operations_of_a_graph(pass_, fused, operations, monkeypatch):
    finalized = Descriptor.finalized

    def up_to_the_graph(kind, attributes):
        # Only a whole graph needs a GPU.
        return attributes if kind is DescriptorKind.GRAPH else finalized(kind, attributes)

    monkeypatch.setattr(Descriptor, "finalized", up_to_the_graph)
    layer = {"input": [2, 8, 9, 9], "filter": [16, 8, 3, 3], "dtype": "bfloat16", **fused}
    described = graph.build_graph(0, parse_problem(layer).task(pass_))
    assert len(described[graph.d.GRAPH_OPERATIONS]) == operations
