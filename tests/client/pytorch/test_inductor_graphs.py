"""Graphs that torch.compile recorded before the winners came."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch._inductor import cudagraph_trees as trees

import convtune
from convtune.client.pytorch.inductor_graphs import RecordingSchedule, inductor_graphs
from tests.app.helpers import eventually
from tests.client.helpers import (
    assert_same,
    running,
    small_net,
    step,
    tuned_calls,
    warnings_in,
    write_plans,
)
from tests.client.pytorch.conftest import Node


@pytest.fixture
def job(tmp_path, timings, hook_kind):
    net, x = small_net()
    convtune.enable(plans=write_plans(tmp_path / "plans.jsonl", lambda: step(net, x)))
    return lambda: step(net, x)


def test_a_job_that_only_replays_takes_its_winners_up_and_counts_its_steps(job, graphed):
    replay, steps = graphed(job), [None]

    def runs_every_winner():
        before = tuned_calls()
        steps.append(replay())
        return tuned_calls() - before == 8

    eventually(runs_every_winner)
    for _ in range(3):
        assert runs_every_winner()
    report = convtune.report()
    assert {report.steps, *(row.calls for row in report.passes)} == {len(steps)}
    recordings = Node.recordings
    for _ in range(5):
        replay()
    assert Node.recordings == recordings


def test_a_paused_block_replays_stock(job, graphed):
    replay = graphed(job)
    assert convtune.wait()
    for paused in (False, True, False):
        before = tuned_calls()
        with convtune.paused() if paused else nullcontext():
            for _ in range(4):
                replay()
        assert tuned_calls() - before == (0 if paused else 4 * 8)
    assert Node.recordings == 3


def test_stock_is_warmed_up_before_it_is_recorded(job, graphed):
    job()
    assert convtune.wait()
    replay = graphed(job)
    with convtune.paused():
        recordings = [(replay(), Node.recordings)[1] for _ in range(2)]
    assert recordings == [0, 1]


def test_a_replay_counts_only_its_own_threads_calls(job, graphed):
    def with_a_neighbour():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(torch.conv1d, torch.ones(1, 2, 4), torch.ones(2, 2, 3)).result()
        return job()

    job()
    assert convtune.wait()
    replay = graphed(with_a_neighbour)
    for _ in range(6):
        replay()
    assert [row.calls for row in convtune.report().passes if len(row.problem.input) == 3] == [2]


def test_a_winner_that_runs_from_its_first_call_outdates_no_graph(tmp_path, graphed, hook_kind):
    layers = [partial(torch.conv1d, torch.ones(1, 2, n), torch.ones(2, 2, 3)) for n in (4, 5, 6)]
    plans = write_plans(tmp_path / "plans.jsonl", lambda: [layer() for layer in layers])
    convtune.enable(plans=plans, force=True)
    replays = []
    for layer in layers:
        replays.append(graphed(layer))
        for replay in replays * 4:
            replay()
    assert (Node.recordings, running()) == (3, [True] * 3)


def test_graphs_follow_the_winners_once_a_minute_while_tuning_and_once_at_its_end(monkeypatch):
    graphs, clock = Mock(are_in_use=True), Mock()
    monkeypatch.setattr("convtune.client.pytorch.inductor_graphs.inductor_graphs", graphs)
    monkeypatch.setattr("convtune.client.pytorch.inductor_graphs.time", clock)
    schedule, behind = RecordingSchedule(), []
    moments = [(1, 1, True), (2, 2, True), (3, 2, False), (4, 3, False), (63, 3, False)]
    for clock.monotonic.return_value, revision, tuning in moments:
        behind.append(schedule.follow_if_due(revision, tuning=tuning))
    assert (behind, graphs.outdate.call_count) == ([False, True, False, True, False], 3)


@pytest.mark.parametrize("eager_steps", [0, 9])
def test_an_untested_pytorch_gets_one_warning(job, tmp_path, monkeypatch, caplog, eager_steps):
    monkeypatch.setattr(inductor_graphs, "is_tested", False)
    convtune.enable(plans=tmp_path / "plans.jsonl")
    for _ in range(eager_steps):
        job()
    assert warnings_in(caplog) == []
    monkeypatch.setitem(trees.local.tree_manager_containers, 0, object())
    job(), job()
    (warning,) = warnings_in(caplog)
    assert "keep what they recorded" in warning


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_real_graphs_take_the_winners_up_with_no_change_to_the_script(mode, timings, caplog):
    net, x = small_net("cuda", torch.channels_last)
    expected = step(net, x)
    torch.compiler.reset()
    convtune.enable(effort="quick")
    with torch._inductor.config.patch(compile_threads=1):
        compiled = torch.compile(net, mode=mode, fullgraph=True)
        steps = [assert_same(step(compiled, x), expected)]

    def train():
        before = tuned_calls()
        steps.append(assert_same(step(compiled, x), expected))
        return tuned_calls() - before == len(convtune.report().passes)

    with torch.compiler.set_stance("fail_on_recompile"):
        eventually(train)
        for _ in range(4):
            assert train()
    assert trees.get_manager(0, create_if_none_exists=False).path_state.name == "EXECUTION"
    assert (convtune.report().steps, warnings_in(caplog)) == (len(steps), [])
    torch.compiler.reset()
