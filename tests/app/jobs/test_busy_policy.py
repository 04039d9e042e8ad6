"""The service on a mock GPU, under each choice of CONVTUNE_WHEN_BUSY."""

import sys

import pytest

from convtune.app.jobs import utilisation
from convtune.app.jobs.busy_policy import BusyPolicy, Sharing
from convtune.app.settings import load_settings
from convtune.db.packing import pack
from convtune.tuner.core.environment import Device
from convtune.tuner.search.tuner import Tuner
from tests.app.conftest import ScriptedTuner
from tests.app.helpers import eventually, fault, forward, post
from tests.app.jobs.conftest import GIB, UUID
from tests.made_up_runs import GPU, make_run


def on_gpu(uuid=UUID):
    device = Device(index=0, uuid=uuid, environment=GPU, memory_bytes=80 * GIB)
    tuner = ScriptedTuner(device)
    tuner.options = load_settings().tuner_options(device)
    return tuner


def state(client):
    return client.get("/readyz").json()["devices"][0]


@pytest.fixture
def trainer(gpu, monkeypatch):
    """Call it with a load. It starts at full load, and the monitor's waits are shortened."""
    for name in ("LAG_S", "_SHORTEST_IDLE_S", "_LONG_IDLE_S"):
        monkeypatch.setattr(utilisation, name, 0.05)

    def work(percent):
        gpu.trainer_bytes, gpu.percent = 20 * GIB, lambda: percent

    work(100)
    return work


def test_a_contended_run_is_measured_again_once_and_only_on_an_idle_gpu(serve, store, trainer):
    tuner = on_gpu()
    client = serve(tuner)
    assert forward(client, label="stem")["contended"]
    assert (forward(client)["cached"], tuner.calls) == (True, 1)
    assert state(client)["busy"] == "another process is using the GPU"
    trainer(0)
    eventually(lambda: not forward(client)["contended"])
    assert not store.jobs.enqueue_remeasurement(GPU.id)
    assert [run["label"] for run in client.get("/v1/runs").json()["items"]] == ["stem"] * 2


def test_a_run_is_marked_afterwards_if_the_trainer_had_already_resumed(serve, trainer, monkeypatch):
    trainer(0)
    monkeypatch.setattr(utilisation, "LAG_S", 3600)
    client = serve(on_gpu())
    clean = forward(client)
    assert not clean["contended"]
    monkeypatch.setattr(utilisation.UtilisationMonitor, "_most_that_is_ours", lambda _: 0)
    trainer(100)
    eventually(lambda: forward(client)["contended"])
    assert forward(client)["run_id"] == clean["run_id"]


def test_a_contended_run_never_replaces_a_clean_one(serve, store, trainer):
    (clean,) = store.runs.add([pack(make_run(environment=GPU))])
    client = serve(on_gpu())
    assert forward(client, mode="force")["contended"]
    assert forward(client)["run_id"] == clean


def test_measuring_again_gives_way_when_the_trainer_returns(serve, store, trainer):
    store.runs.add([pack(make_run(environment=GPU, contended=True))])
    trainer(0)
    tuner = on_gpu()
    tuner.may_finish.clear()
    client = serve(tuner)
    assert tuner.entered.wait(60)
    trainer(100)
    tuner.may_finish.set()
    eventually(lambda: store.jobs.active()[0].state == "queued")
    assert len(client.get("/v1/runs").json()["items"]) == 1


@pytest.mark.parametrize(
    ("fields", "expected_s"),
    [
        ({"effort": "quick", "calls": 0.1}, [0.49, 11]),
        ({"effort": "quick", "calls": 100}, [0.09, 9]),
        ({"effort": "quick"}, [0.09, 9]),
        ({"effort": "standard", "calls": 0.1}, [0.09, 9]),
    ],
)
def test_a_quick_search_with_little_at_stake_rests_longer(
    serve, trainer, monkeypatch, fields, expected_s
):
    rests_s = []
    monkeypatch.setattr(BusyPolicy, "_rest_while_busy", lambda *args: rests_s.append(args[-1]))
    tuner = on_gpu()
    tuner.may_finish.clear()
    post(serve(tuner), wait_s=0, **fields)
    assert tuner.entered.wait(60)
    tuner.observer.rest(0.01)
    tuner.observer.rest(1)
    assert rests_s == pytest.approx(expected_s)


def test_wait_says_why_and_tunes_once_the_gpu_is_idle(serve, trainer):
    tuner = on_gpu()
    client = serve(tuner, sharing=Sharing("wait"))
    location = post(client, wait_s=0).headers["Location"]
    assert "another process" in eventually(
        lambda: client.get(location).json()["progress"]["deferred"]
    )
    assert tuner.calls == 0
    trainer(0)
    answer = client.get(location, params={"wait_s": 60}).json()["answer"]
    assert not answer["results"]["forward"]["contended"]


def test_refuse_gives_a_503_that_names_the_setting(serve, trainer):
    tuner = on_gpu()
    refused = post(serve(tuner, sharing=Sharing("refuse")))
    assert (fault(refused), tuner.calls) == ((503, "device"), 0)
    assert "CONVTUNE_WHEN_BUSY=refuse" in refused.text


@pytest.mark.parametrize(
    ("lack", "cause"),
    [("setting", "WHEN_BUSY=ignore"), ("library", "nvidia-ml-py"), ("device", "Not Found")],
)
def test_without_nvml_it_works_and_says_what_it_cannot_see(
    serve, trainer, monkeypatch, caplog, lack, cause
):
    if lack == "library":
        monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setenv("CONVTUNE_WHEN_BUSY", "ignore" if lack == "setting" else "bursts")
    tuner = on_gpu("GPU-other" if lack == "device" else UUID)
    client = serve(tuner, sharing=load_settings().sharing())
    assert not forward(client)["contended"]
    assert cause in state(client)["cannot_see"][0]
    assert cause in caplog.text


def test_no_worker_starts_in_memory_that_is_kept_for_the_trainer(serve, gpu):
    gpu.trainer_bytes = int(75.5 * GIB)
    tuner = on_gpu()
    client = serve(tuner)
    location = post(client, wait_s=0).headers["Location"]
    reason = eventually(lambda: client.get(location).json()["progress"]["deferred"])
    assert (
        reason == "tuning needs 1.0 GiB of GPU memory, and only 0.5 GiB is free beyond the reserve"
    )
    assert tuner.calls == 0


def test_a_problem_that_could_never_leave_the_reserve_is_refused(serve, gpu, monkeypatch):
    monkeypatch.setenv("CONVTUNE_KEEP_FREE_FRACTION", "0.9")
    refused = post(serve(on_gpu()), input=[1024, 4, 512, 512])
    assert fault(refused) == (422, "input")
    assert "CONVTUNE_KEEP_FREE_FRACTION keeps 72.0 GiB free" in refused.text


def test_each_gpu_has_its_own_worker(serve, gpu):
    tuners = [on_gpu(), on_gpu("GPU-other")]
    for tuner in tuners:
        tuner.may_finish.clear()
    post(serve(*tuners), passes=["forward", "backward_data"], wait_s=0)
    assert all(tuner.entered.wait(60) for tuner in tuners)


def test_the_worker_starts_on_demand_and_exits_when_idle(serve, cpu_device):
    tuner = Tuner(cpu_device)
    client = serve(tuner, sharing=Sharing(idle_s=0.1))
    assert state(client)["worker_pid"] is None
    for stride in (1, 2):
        assert forward(client, stride=stride)["best"]
        eventually(lambda: state(client)["worker_pid"] is None)
    assert tuner.workers.restarts == 0
