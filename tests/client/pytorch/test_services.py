"""The hook beside services: good ones, bad ones, and the one that it starts."""

import io
import json
import shutil
import socket
import threading
from contextlib import redirect_stderr
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
import torch

import convtune
from convtune.client.pytorch import sources
from convtune.client.tuning import node_service, requester
from convtune.client.tuning.node_service import connect_on_node
from convtune.client.tuning.notices import Warnings
from convtune.tuner.core.algorithm import KernelAlgorithm
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import CPU_ENVIRONMENT
from convtune.tuner.core.files import cache_folder
from convtune.tuner.core.problem import Pass
from convtune.tuner.operations.parsing import parse_problem
from tests.app.helpers import eventually
from tests.client.helpers import (
    assert_same,
    dead_service,
    relay,
    running,
    scripted_service,
    small_net,
    step,
    tuned_calls,
    warnings_in,
)


@pytest.fixture
def train():
    net, x = small_net()
    expected = step(net, x)

    def train(steps=1):
        for _ in range(steps):
            assert_same(step(net, x), expected)
        return True

    return train


def for_each(body, item):
    return 200, {"items": [item] * len(json.loads(body)["requests"])}


def error(status, cause):
    return {"error": {"status": status, "field": "environment", "cause": cause}}


def queued(name):
    progress = dict.fromkeys(["stage", "pass", "deferred"]) | {"passes_total": 1}
    progress |= dict.fromkeys(["passes_done", "candidates_done", "candidates_total"], 0)
    return {"id": name, "state": "queued", "progress": progress}


def question():
    problem = parse_problem({"input": [1, 2, 4], "filter": [2, 2, 1]})
    return requester.Question(CPU_ENVIRONMENT, problem, Pass.FORWARD, False, Effort.QUICK)


def test_layers_are_tuned_as_the_job_runs(train, url, timings, monkeypatch, caplog):
    monkeypatch.setenv("CONVTUNE_URL", url)
    convtune.enable(effort="quick")
    eventually(lambda: train() and all(running()))
    assert warnings_in(caplog) == []


def test_wait_shows_progress_and_the_report_weighs_channels_last(train, url, timings):
    printed = io.StringIO()

    def reply_once_progress_shows(path, body):
        eventually(printed.getvalue)
        return relay(url, path, body)

    with scripted_service(reply_once_progress_shows) as service, redirect_stderr(printed):
        convtune.enable(url=service, effort="quick")
        train()
        assert convtune.wait()
    assert "0 of 8 searches done" in printed.getvalue()
    assert running() == [True] * 8
    assert all(row.channels_last_saves_us is not None for row in convtune.report().passes)
    assert "Channels last would save" in str(convtune.report())


@pytest.mark.parametrize(
    ("calls", "winner_us", "efforts"),
    [
        (1, 40, ["quick"]),
        (1, 60, ["quick", "standard"]),
        (4, 40, ["quick", "standard"]),
        (60, 2, ["quick"]),
    ],
)
def test_a_pass_gets_the_effort_that_it_is_worth(url, timings, calls, winner_us, efforts):
    asked = []

    def reply(path, body):
        (request,) = json.loads(body)["requests"]
        asked.append(request["effort"])
        assert request["calls"] == calls
        if len(asked) == 2 and calls > 1:
            # The quick winner must outlive a second search that fails.
            return for_each(body, error(500, "the worker could not set the problem up"))
        answer = httpx.post(f"{url}/v1/tune", json=request | {"wait_s": 60}, timeout=60).json()
        answer["results"]["forward"]["best"]["elapsed_us"] = winner_us
        return 200, {"items": [answer]}

    whole, x, w = torch.ones(1, 1, 1, dtype=torch.int64), torch.ones(1, 2, 4), torch.ones(2, 2, 1)
    with scripted_service(reply) as service:
        convtune.enable(url=service)
        torch.conv1d(whole, whole)  # It begins the step, and is not tuned.
        for _ in range(calls):
            torch.conv1d(x, w)
        assert convtune.wait()
    assert (asked, running()) == (efforts, [True])


@pytest.mark.parametrize(
    ("template", "winner_us", "efforts"),
    [
        ("stencil", 10, ["quick"]),
        ("stencil", 20, ["quick", "standard"]),
        ("wgmma", 20, ["quick"]),
    ],
)
def test_a_kernel_that_it_would_vary_gets_a_deeper_search_sooner(url, template, winner_us, efforts):
    asked = []

    def reply(_, body):
        (request,) = json.loads(body)["requests"]
        asked.append(request["effort"])
        answer = httpx.post(f"{url}/v1/tune", json=request | {"wait_s": 60}, timeout=60).json()
        kernel = KernelAlgorithm.of(CPU_ENVIRONMENT.id, template, 1, {})
        best = {"elapsed_us": winner_us, "algorithm": kernel.model_dump(mode="json")}
        answer["results"]["forward"]["best"] |= best
        return 200, {"items": [answer]}

    with scripted_service(reply) as service:
        convtune.enable(url=service)
        torch.conv1d(torch.ones(1, 2, 4), torch.ones(2, 2, 1))
        convtune.wait()
    assert asked == efforts


def test_the_most_at_stake_is_asked_for_first_and_a_rare_size_has_little(url):
    asked = []

    def reply(path, body):
        asked.extend(
            (r["input"][2], r["calls"]) for r in json.loads(body or "{}").get("requests", [])
        )
        return relay(url, path, body)

    whole, w = torch.ones(1, 1, 1, dtype=torch.int64), torch.ones(2, 2, 1)
    with scripted_service(reply) as service:
        convtune.enable(url=service, effort="quick")
        for lengths in ([4], [7], [], [4, 5, 6, 6, 6, 7]):
            torch.conv1d(whole, whole)
            for length in lengths:
                torch.conv1d(torch.ones(1, 2, length), w)
        assert convtune.wait()
    assert asked == [(6, 3), (5, 1), (7, 0.5), (4, 0.5)]


def test_the_first_answer_runs_while_a_deeper_search_goes_on(train, url, timings, monkeypatch):
    monkeypatch.setattr(sources, "_LEAST_STAKE_US", 0)

    def reply(path, body):
        if b'"standard"' in body:
            return for_each(body, queued("deep"))
        return (200, queued("deep")) if "deep" in path else relay(url, path, body)

    # So that every first answer is stored, and none shares a batch with a deeper question.
    convtune.enable(url=url, effort="quick", force=True)
    train()
    assert convtune.wait()
    shutil.rmtree(cache_folder() / "trials")
    with scripted_service(reply) as service:
        convtune.enable(url=service)
        eventually(lambda: train() and all(running()))
        assert not convtune.wait(timeout_s=0)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("deeper_us", "in_the_end"), [(300, "fft"), (2000, "im2col")])
def test_the_first_answer_runs_until_a_deeper_one_has_won(
    url, timings, monkeypatch, exact, deeper_us, in_the_end
):
    monkeypatch.setattr(sources, "_LEAST_STAKE_US", 0)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", exact)
    deeper_may_answer = threading.Event()

    def reply(_, body):
        (request,) = json.loads(body)["requests"]
        if is_deeper := request["effort"] == "standard":
            deeper_may_answer.wait(60)
        answer = httpx.post(f"{url}/v1/tune", json=request | {"wait_s": 60}, timeout=60).json()
        answer["results"]["forward"]["best"]["algorithm"]["name"] = ("im2col", "fft")[is_deeper]
        return 200, {"items": [answer]}

    def runs():
        torch.conv1d(torch.ones(1, 2, 4), torch.ones(2, 2, 1))
        return convtune.report().passes[0].algorithm

    with scripted_service(reply) as service:
        convtune.enable(url=service)
        eventually(lambda: runs() or convtune.wait(0.1))
        timings.tuned = deeper_us
        deeper_may_answer.set()
        session, seen = convtune.client.training._session, {runs()}
        eventually(lambda: seen.add(runs()) or session._sources.progress == (2, 2))
        seen |= {runs() for _ in range(3)}
        assert seen <= ({"im2col"} if exact else {"im2col", in_the_end})
        assert convtune.wait()
    assert runs() == in_the_end


def test_a_released_service_is_asked_without_calls(train, url, timings, caplog):
    def reply(path, body):
        if b'"calls"' in body:
            fault = {"status": 422, "field": "calls", "cause": "is not a known field"}
            return for_each(body, {"error": fault})
        return relay(url, path, body)

    with scripted_service(reply) as service:
        convtune.enable(url=service, effort="quick")
        train()
        assert convtune.wait()
    assert (running(), warnings_in(caplog)) == ([True] * 8, [])


def test_a_later_run_starts_on_its_winners_with_the_service_down(train, url, timings):
    convtune.enable(url=url, effort="quick")
    train()
    assert convtune.wait()
    with dead_service() as down:
        convtune.enable(url=down)
        train(5)
        assert tuned_calls() == 5 * 8


def test_a_remembered_winner_gives_way_to_the_services_new_one(train, url, timings):
    def choosing(name):
        def reply(path, body):
            status, content = relay(url, path, body)
            for other in (b"direct", b"im2col", b"fft"):
                content = content.replace(b'"name":"%b"' % other, b'"name":"%b"' % name.encode())
            return status, content

        return reply

    for name in ("direct", "fft"):
        with scripted_service(choosing(name)) as service:
            convtune.enable(url=service, effort="quick")
            train()
            assert convtune.wait()
            assert {row.algorithm for row in convtune.report().passes} == {name}


def test_under_determinism_only_wait_changes_an_algorithm(train, url, timings, deterministic):
    convtune.enable(url=url, effort="quick")
    train(3)
    eventually(lambda: train() and "only wait() may change it (8)" in str(convtune.report()))
    eventually(lambda: not convtune.client.training._session._adoption.loading)
    train(2)
    assert tuned_calls() == 0
    assert convtune.wait()
    train()
    assert tuned_calls() == 8


def test_no_step_waits_for_a_service_that_hangs(train):
    asked, released = threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        released.wait()
        return 503, b""

    with scripted_service(hang) as url:
        convtune.enable(url=url)
        try:
            eventually(lambda: train() and asked.is_set())
            train(3)
            assert not convtune.wait(timeout_s=0)
        finally:
            released.set()


def test_steps_stay_out_of_python_until_an_answer_comes(train, url, timings):
    released = threading.Event()

    def late(path, body):
        released.wait()
        return relay(url, path, body)

    with scripted_service(late) as service:
        convtune.enable(url=service)
        try:
            train(10)
            assert not convtune.client.training._session._hook.exchange_attention(False)
        finally:
            released.set()
        eventually(lambda: train() and all(running()))


@pytest.mark.parametrize("kind", ["bare", "closed", "none"])
def test_wait_takes_any_standard_error(train, kind):
    closed = io.StringIO()
    closed.close()
    stream = {"bare": SimpleNamespace(write=len), "closed": closed, "none": None}[kind]
    with dead_service(hangs=True) as url, redirect_stderr(stream):
        convtune.enable(url=url)
        train()
        assert not convtune.wait(timeout_s=0)


def test_a_service_that_does_not_wait_is_not_asked_without_a_pause(monkeypatch):
    monkeypatch.setattr(requester, "_POLL_S", 3600)
    polls = []

    def reply(path, body):
        if body:
            return for_each(body, queued("slow"))
        polls.append(path)
        return 200, queued("slow")

    with scripted_service(reply) as url:
        asking = requester.Requester(lambda: convtune.Client(url), Warnings())
        # The first real pause ends it, and so would a second poll.
        monkeypatch.setattr(asking._stopping, "wait", lambda s: s > 60 and asking.stop())
        asking.ask(question())
        eventually(lambda: len(polls) > 1 or not asking._thread.is_alive())
        asking.stop()
    assert len(polls) == 1


def test_a_service_that_keeps_deferring_costs_one_warning(train, url, timings, monkeypatch, caplog):
    monkeypatch.setattr(requester, "GRACE_S", 0.1)
    monkeypatch.setattr(requester, "_POLL_S", 0.02)
    job = queued("waiting")
    job["progress"]["deferred"] = "the GPU is full"
    replies = [lambda _, body: for_each(body, job) if body else (200, job)]
    with scripted_service(lambda *request: replies[-1](*request)) as service:
        convtune.enable(url=service, effort="quick")
        train(4)
        (warning,) = eventually(lambda: warnings_in(caplog))
        assert "put off, as the GPU is full" in warning
        monkeypatch.setattr(requester, "GRACE_S", 60)
        replies.append(lambda *request: relay(url, *request))
        assert convtune.wait()
    train()
    assert (tuned_calls(), convtune.report().removed) == (8, None)


def test_a_service_that_is_down_costs_one_warning(train, monkeypatch, caplog):
    monkeypatch.setattr(requester, "GRACE_S", 0.3)
    with dead_service() as url:
        convtune.enable(url=url)
        train()
        assert not convtune.wait()
        train(3)
    (warning,) = warnings_in(caplog)
    assert f"no answer from {url}" in warning


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda *_: (200, b"<html>"), "is not one that this convtune knows"),
        (lambda *_: (200, {"items": []}), "is not one that this convtune knows"),
        (lambda _, body: for_each(body, {"results": 7}), "is not one that this convtune knows"),
        (lambda *_: (500, b"oops"), "HTTP status 500"),
        (lambda *_: (401, error(401, "that is not the token")), "that is not the token"),
        (lambda _, body: for_each(body, error(503, "the GPU fell off")), "the GPU fell off"),
    ],
)
def test_nonsense_and_refusals_cost_one_warning(train, caplog, reply, cause):
    with scripted_service(reply) as url:
        convtune.enable(url=url)
        train()
        assert not convtune.wait()
        train(3)
    (warning,) = warnings_in(caplog)
    assert (cause in warning, tuned_calls()) == (True, 0)


@pytest.mark.parametrize("whole", [False, True])
def test_wait_asks_again_for_what_was_refused(train, url, timings, whole):
    def refuse(_, body):
        return (403, error(403, "busy")) if whole else for_each(body, error(503, "busy"))

    replies = [refuse]
    with scripted_service(lambda *request: replies[-1](*request)) as service:
        convtune.enable(url=service, effort="quick")
        eventually(lambda: train() and "stock: busy (8)" in str(convtune.report()))
        replies.append(lambda *request: relay(url, *request))
        assert convtune.wait()
    assert running() == [True] * 8


def test_an_answer_for_another_layer_is_not_used(train, url, caplog):
    other = convtune.Client(url).tune(input=[1, 2, 4], filter=[2, 2, 1], effort="quick")
    with scripted_service(lambda _, body: for_each(body, other.model_dump(mode="json"))) as liar:
        convtune.enable(url=liar, force=True)
        train()
        convtune.wait()
        train()
    (warning,) = warnings_in(caplog)
    assert ("another question" in warning, tuned_calls()) == (True, 0)


def test_a_sidecar_that_is_starting_full_or_restarted_is_asked_again(train, url, timings, caplog):
    job = queued("gone")
    mishaps = [
        lambda _: (503, b"starting"),
        lambda body: (200, {"items": [job, *for_each(body, error(429, "full"))[1]["items"][1:]]}),
        lambda _: (404, error(404, "there is no job gone")),
    ]

    def reply(path, body):
        return mishaps.pop(0)(body) if mishaps else relay(url, path, body)

    with scripted_service(reply) as sidecar:
        convtune.enable(url=sidecar, effort="quick")
        train()
        assert convtune.wait()
    assert (running(), warnings_in(caplog)) == ([True] * 8, [])


def test_after_a_409_the_node_tunes_for_itself_and_its_service_then_ends(
    train, timings, caplog, tmp_path
):
    sent = []

    def reply(_, body):
        sent.extend(request["environment"] for request in json.loads(body)["requests"])
        return for_each(body, error(409, "this service tunes on an A100"))

    with scripted_service(reply) as url:
        convtune.enable(url=url, effort="quick")
        train()
        assert convtune.wait()
    (warning,) = warnings_in(caplog)
    assert ("A100" in warning, running()) == (True, [True] * 8)
    assert sent[0] == {"device": "cpu", "cudnn": None}
    own = connect_on_node(CPU_ENVIRONMENT, None)
    assert httpx.get(f"{own.url}/v1/runs").status_code == 401
    eventually(lambda: not service_is_running(tmp_path))


def test_a_service_that_cannot_start_costs_one_warning(train, monkeypatch, caplog):
    monkeypatch.setenv("CONVTUNE_WHEN_BUSY", "sulk")
    convtune.enable()
    train()
    assert not convtune.wait()
    (warning,) = warnings_in(caplog)
    assert "CONVTUNE_WHEN_BUSY" in warning


@pytest.fixture
def started(monkeypatch):
    """The address files of the services that would have been started."""
    addresses = []
    monkeypatch.setattr(node_service, "_start", lambda address, _: addresses.append(address))
    return addresses


def test_whoever_has_the_port_of_an_ended_service_is_not_asked(started):
    connect_on_node(CPU_ENVIRONMENT, None)
    asked = []
    with scripted_service(lambda path, _: asked.append(path) or (200, {"items": []})) as stranger:
        started[0].write_text(json.dumps({"url": stranger, "token": "old"}))
        connect_on_node(CPU_ENVIRONMENT, None)
    assert (asked, len(started)) == ([], 2)


def test_the_service_is_looked_for_again_after_a_rest():
    found = []
    with scripted_service(lambda _, body: for_each(body, error(503, "busy"))) as url:
        asking = requester.Requester(lambda: found.append(url) or convtune.Client(url), Warnings())

        def ask():
            asking.ask(asked := question())
            return asked.winner.exception(60)

        eventually(lambda: ask() and len(found) > 1)
        asking.stop()


def test_nodes_that_share_a_folder_keep_their_services_apart(started, monkeypatch):
    for node in ("one", "two"):
        monkeypatch.setattr(socket, "gethostname", lambda node=node: node)
        connect_on_node(CPU_ENVIRONMENT, None)
    assert len(set(started)) == 2


def test_only_ranks_that_wait_each_get_a_service_on_their_own_gpu(started, monkeypatch):
    def start(address, environ):
        address.touch()
        started.append(environ["CUDA_VISIBLE_DEVICES"])
        return address

    monkeypatch.setattr(node_service, "_start", start)
    monkeypatch.setattr(node_service, "_running", lambda address: address.exists() and address)
    for own_gpu, services in ((False, ["GPU-1"]), (True, ["GPU-1", "GPU-0"])):
        for uuid in ("GPU-1", "GPU-0", "GPU-1"):
            connect_on_node(CPU_ENVIRONMENT, uuid, own_gpu=own_gpu)
        assert started == services


def test_a_folder_that_others_can_enter_is_not_trusted(tmp_path):
    folder = tmp_path / f"convtune-{tmp_path.stat().st_uid}"
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(convtune.ConvtuneError, match="not this user's alone"):
        connect_on_node(CPU_ENVIRONMENT, None)


@pytest.mark.gpu
def test_the_nodes_service_tunes_on_the_gpu_and_then_leaves_it(tmp_path, caplog):
    net, x = small_net("cuda")
    net = net[:1]
    expected = step(net, x)
    convtune.enable(effort="quick", force=True)
    step(net, x)
    assert convtune.wait(120), convtune.report()
    assert_same(step(net, x), expected)
    assert (tuned_calls(), warnings_in(caplog)) == (2, [])
    maps = Path("/proc/self/maps").read_text().split()
    assert len({path for path in maps if "/libcudnn.so" in path}) == 1
    (address,) = tmp_path.glob("convtune-*/*.json")
    own = json.loads(address.read_text())
    bearer = {"Authorization": f"Bearer {own['token']}"}

    def worker():
        (device,) = httpx.get(f"{own['url']}/readyz", headers=bearer).json()["devices"]
        return device["worker_pid"]

    eventually(lambda: worker() is None)


def service_is_running(folder):
    """Whether the one that left its address there still listens."""
    (address,) = folder.glob("convtune-*/*.json")
    port = urlsplit(json.loads(address.read_text())["url"]).port
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
