"""Where a step begins in a job that does not train, and what a trial between steps costs it."""

from itertools import accumulate

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

import convtune
from tests.client.helpers import running, write_plans

pytestmark = pytest.mark.usefixtures("hook_kind")

OPENINGS = {
    "another dtype": lambda net, x: torch.autocast("cpu", torch.bfloat16)(net)(x),
    "another layer": lambda _, x: torch.conv1d(x, torch.ones(2, 1, 3), groups=2),
    "training": lambda net, x: net(x).sum().backward(),
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_inference_is_counted_by_its_own_first_layer_whatever_came_before(tmp_path, opening):
    net = nn.Sequential(nn.Conv1d(2, 4, 1), *(nn.Conv1d(4, 4, 1) for _ in range(6)))
    x = torch.ones(1, 2, 4)
    convtune.enable(record=tmp_path / "shapes.jsonl")
    OPENINGS[opening](net, x)

    @torch.inference_mode()
    def steps_after(passes):
        for _ in range(passes):
            net(x)
        return convtune.report().steps

    assert steps_after(600) + 50 == steps_after(50)


def peak_bytes(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def test_a_trial_holds_one_output_at_a_time(tmp_path, timings):
    x, w = torch.randn(8, 1, 4096), torch.randn(64, 1, 1)
    output_bytes = 64 * x.nbytes

    def work():
        torch.conv1d(x, w)

    stock_bytes = peak_bytes(work)
    convtune.enable(plans=write_plans(tmp_path / "plans.jsonl", work))
    work()
    assert peak_bytes(convtune.wait) < stock_bytes + 0.1 * output_bytes
    assert running() == [True]
