"""Every line of a released plan file still loads, and computes its pass."""

import pytest
import torch

import convtune
from convtune.client.files.plans import read_plans
from convtune.tuner.runtime.versions import setting_fault, version_fault
from tests.release.harness import FIXTURES, json_lines
from tests.release.reference import example


def lines_of(backend):
    return [
        pytest.param(line, id=f"{line['problem']['op']}-{line['pass']}-{line['algorithm']['name']}")
        for line in json_lines(FIXTURES / "plans.jsonl")
        if line["environment"]["backend"] == backend
    ]


def laid_out(tensor, problem):
    """With the problem's dtype and strides."""
    tensor = tensor.detach()
    if tensor.is_floating_point():
        tensor = tensor.to(getattr(torch, problem["dtype"]))
    if problem["layout"] == "channels_last" and tensor.ndim > 2:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return tensor.contiguous()


def check(line, device):
    problem = line["problem"]
    launch = convtune.load(problem, line["pass"], line["algorithm"])
    inputs, written, expected = example(problem, line["pass"], device)
    operands = {**inputs, written: torch.full_like(expected, torch.nan)}
    operands = {name: laid_out(tensor, problem) for name, tensor in operands.items()}
    operands["workspace"] = torch.empty(launch.workspace_bytes, dtype=torch.uint8, device=device)
    launch(**{name: each if each.is_cuda else each.numpy() for name, each in operands.items()})

    tolerance = 0.05 if problem["dtype"] == "bfloat16" else 0.02
    typical = expected.square().mean().sqrt().item()
    actual = operands[written].double()
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * typical)


@pytest.mark.parametrize("line", lines_of("cpu"))
def test_cpu_line_runs(line):
    check(line, "cpu")


def test_no_line_is_refused_for_its_template():
    """Without their GPU, this is all that can be checked of most lines."""
    faults = [
        version_fault(line.algorithm)
        or setting_fault(line.problem.task(line.pass_), line.algorithm)
        for line in read_plans(FIXTURES / "plans.jsonl")
    ]
    assert faults == [None] * 57


@pytest.mark.gpu
@pytest.mark.parametrize("line", lines_of("cuda"))
def test_gpu_line_runs(line, gpu_device):
    if line["environment"]["id"] != gpu_device.environment.id:
        pytest.skip("it was tuned on {device} with cuDNN {cudnn}".format(**line["environment"]))
    check(line, "cuda")
    torch.cuda.empty_cache()
