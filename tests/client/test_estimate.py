"""`convtune estimate`, as a user types it."""

import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from convtune.client.files.plans import read_plans
from convtune.client.tuning.node_service import connect_on_node
from convtune.tuner.core.environment import CPU_ENVIRONMENT
from tests.app.helpers import CONVTUNE, eventually
from tests.client.helpers import convtune_command, dead_service, torchrun

TRAINER = Path(__file__).with_name("guarded_trainer.py")


@pytest.fixture
def train(tmp_path, monkeypatch):
    """The script and its arguments."""
    # Or else the package `http` beside the script would hide the standard one.
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    (tmp_path / "checkpoint").write_text("a week's work")
    return lambda steps=10_000, device="cpu": [TRAINER, tmp_path, device, str(steps)]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_ended_without_a_handler(folder, processes):
    pids = [int(path.stem) for path in folder.glob("*.pid")]
    eventually(lambda: not any(map(is_alive, pids)))
    assert (len(pids), (folder / "checkpoint").read_text()) == (processes, "a week's work")


def test_it_warns_first_forecasts_and_keeps_the_winners(train, device, tmp_path):
    plans = tmp_path / "plans.jsonl"
    done = convtune_command(
        "estimate", "--plans", plans, "--", sys.executable, *train(device=device)
    )
    assert done.stderr.startswith("note: this runs the real script for up to 100 steps, and it may")
    assert done.stdout.startswith("A step takes ")
    assert sorted(line.pass_ for line in read_plans(plans)) == ["backward_filter", "forward"]
    assert {path.read_text() for path in tmp_path.glob("*.pid")} == {"disabled"}
    assert_ended_without_a_handler(tmp_path, processes=2)


def test_every_rank_is_ended_and_each_ones_winners_are_kept(train, tmp_path):
    plans = tmp_path / "plans.jsonl"
    done = convtune_command("estimate", "--plans", plans, "--", *torchrun(), *train())
    assert done.stdout.count("A step takes ") == 1
    assert sorted(line.problem.input[2] for line in read_plans(plans)) == [8, 8, 9, 9]
    assert_ended_without_a_handler(tmp_path, processes=4)


def test_a_service_that_the_job_started_is_left_to_other_jobs(train, tmp_path):
    convtune_command("estimate", "--steps", "40", "--", sys.executable, *train())
    (address,) = tmp_path.glob("convtune-*/*.json")
    before = address.read_text()
    assert connect_on_node(CPU_ENVIRONMENT, None).url in before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_estimate_ends_the_job_in_the_same_way(train, tmp_path, monkeypatch, number):
    with dead_service(hangs=True) as url:
        monkeypatch.setenv("CONVTUNE_URL", url)
        command = [*CONVTUNE, "estimate", "--", sys.executable, *train()]
        # A shell's background jobs ignore SIGINT, and so would this one's children.
        heed = partial(signal.signal, number, signal.SIG_DFL)
        with subprocess.Popen(command, start_new_session=True, preexec_fn=heed) as estimate:
            eventually(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            estimate.send_signal(number)
    assert estimate.returncode == 128 + number
    assert_ended_without_a_handler(tmp_path, processes=2)


@pytest.mark.parametrize(("steps", "status"), [(10, 1), (35, 0)])
def test_a_short_job_gives_what_there_is(train, url, monkeypatch, steps, status):
    monkeypatch.setenv("CONVTUNE_URL", url)
    done = convtune_command("estimate", "--", sys.executable, *train(steps), status=status)
    assert "the job ended by itself, with status 0" in done.stderr
    assert done.stdout.startswith("A step takes ") is not bool(status)


def test_a_job_with_no_convolution_is_ended_and_leaves_old_plans_alone(tmp_path):
    plans = tmp_path / "plans.jsonl"
    plans.write_text("earlier")
    done = convtune_command("estimate", "--timeout-s=1", "--plans", plans, "sleep", "600", status=1)
    assert ("had not made its steps in 1 s" in done.stderr, plans.read_text()) == (True, "earlier")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-program"], "no-such-program: cannot be run"),
        (["--plans", "no/such/folder/plans.jsonl", "--", "true"], "cannot be written"),
        (["--steps", "5", "--", "true"], "--steps"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    assert cause in convtune_command("estimate", *arguments, status=2).stderr
