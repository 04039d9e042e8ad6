"""Stock's turns in an audit, in which the hook is out of the dispatcher."""

import itertools
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import convtune
from convtune.client.audit import STEPS_TO_DECIDE
from convtune.client.contest import CONTEST_STEPS, Way
from convtune.client.pytorch import hook
from convtune.client.pytorch.devices import Gpu
from convtune.client.pytorch.dispatch import Override
from tests.client.helpers import assert_same, running, small_net, step, warnings_in, write_plans

ENGINE = torch.autograd._engine_run_backward
STOCK_TURNS = CONTEST_STEPS - 2 * (CONTEST_STEPS // len(Way) - 1)


@pytest.fixture
def job(device, tmp_path, timings, monkeypatch):
    """A job whose estimate shows a loss. `seen` counts the calls that pass through the hook."""

    def counted(*arguments):
        job.seen += 1
        return key(*arguments)

    def start(work):
        job.expected = work()
        convtune.enable(plans=write_plans(tmp_path / "plans.jsonl", work, device))
        work()
        assert convtune.wait()
        job.session = convtune.client.training._session

    timings.tuned, key = timings.stock - 1, hook.convolution_key
    monkeypatch.setattr(hook, "convolution_key", counted)
    monkeypatch.setattr(Gpu, "keeps_up", lambda _: True)
    net, x = small_net(device)
    job = SimpleNamespace(net=net, x=x, step=lambda: step(net, x), start=start, seen=0)
    return job


def scripted_clock(monkeypatch):
    """From now on, the hook's time is whatever the test sets as `now`."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("convtune.client.pytorch.session.time", clock)
    return clock


def calls_seen(job, work, steps=STEPS_TO_DECIDE):
    """In each step, of which every one must give stock's result."""
    counts = []
    for _ in range(steps):
        job.seen = 0
        assert_same(work(), job.expected)
        counts.append(job.seen)
    return counts


def forward_of_a_stock_turn(job):
    job.start(job.step)
    for _ in range(STEPS_TO_DECIDE):
        y = job.net(job.x)
        if job.session._audit.times_stock:
            return y
        y.sum().backward()
    raise AssertionError("stock had no turn")


def ways_of_each_kind(job):
    return [set(ways) for ways in job.session._audit._contest._kinds.values()]


def plain(job):
    return job.step()


def checkpointed(job):
    job.net.zero_grad()
    x = job.x.clone().requires_grad_()
    checkpoint(job.net[1:], job.net[0](x), use_reentrant=True).square().sum().backward()
    return [x.grad, *(weight.grad for weight in job.net.parameters())]


def penalised(job):
    x = job.x.clone().requires_grad_()
    (dx,) = torch.autograd.grad(job.net(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), list(job.net.parameters()))


@pytest.mark.parametrize("work", [plain, checkpointed, penalised])
def test_only_its_first_call_passes_through_the_hook(job, work, caplog):
    job.start(lambda: work(job))
    counts = calls_seen(job, lambda: work(job), STEPS_TO_DECIDE - 2)
    assert set(counts) == {1, counts[0]}
    assert counts.count(1) in (STOCK_TURNS - 1, STOCK_TURNS)
    assert (ways_of_each_kind(job), warnings_in(caplog)) == ([set(Way)], [])
    assert convtune.report().auditing


@pytest.mark.parametrize("difference", ["size", "nodes", "model"])
def test_steps_that_differ_are_told_apart_alike_in_every_way(job, difference):
    def work():
        if difference == "model":
            job.net(job.x)
            torch.ones(1, requires_grad=True).sum().backward()
        else:
            other = job.net(job.x[:2]) if difference == "size" else job.net(job.x).tanh()
            other.square().sum().backward()
        return job.step()

    job.start(work)
    calls_seen(job, work, STEPS_TO_DECIDE // 2 - 1)
    assert ways_of_each_kind(job) == [set(Way)] * 2


@pytest.mark.parametrize("gpu_hides_it", [False, True])
@pytest.mark.parametrize(("hooked_s", "stays"), [(0.98, True), (1.02, False)])
def test_real_times_decide_whatever_putting_it_back_takes(
    job, monkeypatch, hooked_s, stays, gpu_hides_it
):
    def slow_install(*arguments):
        clock.now += 0.002
        install(*arguments)

    def work():
        began, result = clock.now, job.step()
        step_s = (1 if job.seen == 1 else hooked_s) / 100
        clock.now = (began if gpu_hides_it else clock.now) + step_s
        return result

    job.start(job.step)
    clock, install = scripted_clock(monkeypatch), Override.install
    monkeypatch.setattr(Override, "install", slow_install)
    assert calls_seen(job, work).count(1) >= STOCK_TURNS
    report = convtune.report()
    assert (all(running()), "took itself out" in str(report)) == (stays, not stays)
    assert {row.calls for row in report.passes[1:]} <= {report.steps, report.steps - 1}
    assert report.passes[0].calls == report.steps
    assert torch.autograd._engine_run_backward is ENGINE


def test_a_compiled_step_that_holds_its_backward_pass_is_not_compiled_again(job):
    def train():
        job.net.zero_grad()
        job.net(job.x).square().sum().backward()
        return [weight.grad for weight in job.net.parameters()]

    torch.compiler.reset()
    compiled = torch.compile(train, backend="eager")
    job.start(compiled)
    calls_seen(job, compiled, 2)
    frames = dict(torch._dynamo.utils.counters["frames"])
    assert 1 in calls_seen(job, compiled)
    assert dict(torch._dynamo.utils.counters["frames"]) == frames


def test_a_job_with_a_second_thread_is_judged_by_the_estimate(job):
    job.start(job.step)
    with ThreadPoolExecutor() as pool:
        pool.submit(job.step).result()
    counts = calls_seen(job, job.step)
    assert list(itertools.dropwhile(lambda count: count > 1, counts))[:2] == [1, 0]
    assert "took itself out" in convtune.report().removed


def test_a_job_that_goes_backward_on_another_thread_is_judged_by_the_estimate(job):
    def work():
        y, weights = job.net(job.x), list(job.net.parameters())
        return pool.submit(torch.autograd.grad, y.square().sum(), weights).result()

    with ThreadPoolExecutor() as pool:
        job.start(work)
        calls_seen(job, work)
    assert "took itself out" in convtune.report().removed


def test_a_job_whose_backward_pass_is_compiled_in_is_judged_by_the_estimate(job):
    def loss(w):
        return torch.nn.functional.conv2d(job.x, w).square().sum()

    torch.compiler.reset()
    gradient = torch.compile(torch.func.grad(loss), backend="aot_eager")
    w = job.net[0].weight.detach()
    job.start(lambda: [gradient(w)])
    calls_seen(job, lambda: [gradient(w)])
    assert "took itself out" in convtune.report().removed


def test_a_job_with_many_backward_passes_a_step_is_judged_by_the_estimate(job):
    def work():
        y, weights = job.net(job.x), list(job.net.parameters())
        for _ in range(9):
            gradients = torch.autograd.grad(y.square().sum(), weights, retain_graph=True)
        return gradients

    job.start(work)
    calls_seen(job, work, 14)
    assert "took itself out" in convtune.report().removed


@pytest.mark.parametrize("bursts", [[20], [20, 21, 23, 24, 26, 27]])
def test_steps_with_many_backward_passes_now_and_then_are_only_left_out(job, monkeypatch, bursts):
    job.start(job.step)
    clock = scripted_clock(monkeypatch)
    for number in range(STEPS_TO_DECIDE + len(bursts)):
        clock.now += 0.01 if calls_seen(job, job.step, 1) == [1] else 0.008
        for _ in range(9 * (number in bursts)):
            torch.ones(1, requires_grad=True).sum().backward()
    report = convtune.report()
    assert (report.removed, report.auditing, all(running())) == (None, False, True)


def test_the_report_says_that_the_audit_goes_on_after_a_pause_or_a_wait(job):
    forward_of_a_stock_turn(job).sum().backward()
    with convtune.paused():
        job.step()
    assert (convtune.report().auditing, convtune.wait(), convtune.report().auditing) == (True,) * 3


def test_inference_takes_no_turns_and_the_contest_goes_on_after_it(job, monkeypatch):
    monkeypatch.setattr(hook, "_MOST_CALLS_IN_A_STEP", 6)
    forward_of_a_stock_turn(job)
    convtune.wait()
    job.seen = 0
    with torch.no_grad():
        for _ in range(30):
            job.net(job.x)
    assert (job.seen, all(running())) == (90, True)
    assert (1 in calls_seen(job, job.step, 4), convtune.report().auditing) == (True, True)


def test_a_turn_ends_once_the_job_trains_only_other_layers(job):
    forward_of_a_stock_turn(job)
    for _ in range(9):
        torch.ones(1, requires_grad=True).sum().backward()
    assert torch.autograd._engine_run_backward is ENGINE
    assert calls_seen(job, job.step, 1) != [0]


def test_a_job_with_no_backward_pass_is_judged_by_the_estimate(job):
    def infer():
        with torch.no_grad():
            return [job.net(job.x)]

    job.start(infer)
    calls_seen(job, infer)
    assert "took itself out" in convtune.report().removed


def test_the_report_says_so_while_no_backward_pass_has_put_it_back(job):
    forward_of_a_stock_turn(job)
    assert "stock is being timed" in convtune.report().removed
    assert convtune.wait()
    assert (convtune.report().removed, calls_seen(job, job.step, 1) != [0]) == (None, True)


def test_a_backward_pass_that_raises_puts_it_back(job):
    y = forward_of_a_stock_turn(job)
    y.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()
    assert calls_seen(job, job.step, 1) != [0]


def test_a_fault_in_putting_it_back_does_not_reach_the_job(job, monkeypatch, caplog):
    y = forward_of_a_stock_turn(job)
    monkeypatch.setattr(Override, "install", lambda *_: 1 / 0)
    y.sum().backward()
    (warning,) = warnings_in(caplog)
    assert ("ZeroDivisionError" in warning, calls_seen(job, job.step, 1)) == (True, [0])


def test_no_backward_pass_puts_it_back_while_paused_or_after_disable(job):
    y = forward_of_a_stock_turn(job)
    with convtune.paused():
        y.sum().backward()
        assert calls_seen(job, job.step, 2) == [0, 0]
    convtune.disable()
    y = forward_of_a_stock_turn(job)
    convtune.disable()
    y.sum().backward()
    assert calls_seen(job, job.step, 2) == [0, 0]
    assert torch.autograd._engine_run_backward is ENGINE


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_meanwhile_never_gets_it_back(job):
    def train():
        assert calls_seen(job, job.step, 2) == [0, 0]

    forward_of_a_stock_turn(job)
    child = multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_anothers_wrapper_of_the_backward_pass_stays(job, monkeypatch):
    monkeypatch.setattr(torch.autograd, "_engine_run_backward", ENGINE)
    y, passes = forward_of_a_stock_turn(job), []
    ours = torch.autograd._engine_run_backward
    torch.autograd._engine_run_backward = lambda *a, **k: passes.append(0) or ours(*a, **k)
    y.sum().backward()
    assert (max(calls_seen(job, job.step, 6)), len(passes)) == (6, 7)


def test_a_warning_of_the_jobs_is_not_shown_again(job):
    def work():
        warnings.warn("of the job's own", stacklevel=1)
        return job.step()

    job.start(job.step)
    with warnings.catch_warnings(record=True, action="default") as shown:
        assert 1 in calls_seen(job, work)
    assert [str(warning.message) for warning in shown] == ["of the job's own"]
