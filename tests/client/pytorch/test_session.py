"""What a job is told: its lines on standard error, its report's file, and errors under strict."""

import json
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import convtune
from convtune.client.http import api
from convtune.client.pytorch import job_files
from convtune.client.pytorch.session import Session
from convtune.client.tuning.notices import Warnings
from tests.app.helpers import eventually
from tests.client.helpers import (
    dead_service,
    running,
    scripted_service,
    small_net,
    step,
    write_plans,
)


@pytest.fixture
def job(tmp_path):
    net, x = small_net()

    def train(steps=1):
        return [step(net, x) for _ in range(steps)]

    return SimpleNamespace(train=train, plans=write_plans(tmp_path / "plans.jsonl", train))


def test_one_line_says_that_the_hook_starts_and_one_that_tuning_ends(job, url, timings, capsys):
    capsys.readouterr()
    convtune.enable(url=url, effort="quick")
    assert capsys.readouterr().err == "", "a launcher or a data loader would say it too"
    job.train(3)
    started = f"convtune: the hook is in, and layers run as stock while {url} tunes them\n"
    assert capsys.readouterr().err == started
    ended = eventually(lambda: job.train() and capsys.readouterr().err)
    assert ended.startswith("convtune: tuning ended at step ")
    assert running() == [True] * 8
    assert convtune.wait()
    # It tunes the layers channels last for the report, and may show how far that has come.
    also, _, progress = capsys.readouterr().err.partition("\n")
    assert also == "convtune: also tuning 8 passes in channels last, to compare the layouts"
    assert re.fullmatch(r"(convtune: \d+ of 16 searches done\n)*", progress)


def test_a_job_with_none_of_the_flags_is_left_alone_once_it_is_tuned(job, timings, monkeypatch):
    convtune.enable(plans=job.plans)
    eventually(lambda: job.train(5) and all(running()))
    job.train(2)
    monkeypatch.setattr(Session, "step_begins", attended := Mock())
    job.train(3)
    attended.assert_not_called()


def test_the_reports_file_is_kept_current(job, timings, hook_kind, tmp_path, monkeypatch):
    path, clock = tmp_path / "report.json", SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(job_files, "time", clock)
    convtune.enable(plans=job.plans, report=path)
    job.train()
    assert convtune.wait()
    job.train(19)
    assert json.loads(path.read_text())["steps"] == 3
    clock.monotonic = lambda: 2
    job.train(2)
    assert json.loads(path.read_text())["steps"] == 20
    convtune.disable()
    last = json.loads(path.read_text())
    assert (last["steps"], last["saved_us_per_step"], last["removed"]) == (22, 4800, None)


def test_only_a_nodes_first_rank_speaks(job, tmp_path, monkeypatch, capsys):
    capsys.readouterr()
    monkeypatch.setenv("LOCAL_RANK", "1")
    convtune.enable(plans=job.plans, report=tmp_path / "report.json")
    job.train(2)
    convtune.disable()
    assert (capsys.readouterr().err, (tmp_path / "report.json").exists()) == ("", False)


def test_a_report_that_can_no_longer_be_written_costs_one_warning(job, tmp_path):
    convtune.enable(plans=job.plans, force=True, report=tmp_path / "report.json")
    (tmp_path / "report.json").mkdir()
    job.train(3)
    (warning,) = convtune.report().warnings
    assert ("report.json cannot be written" in warning, all(running())) == (True, True)


def test_the_report_is_not_written_over_the_plans(job):
    with pytest.raises(convtune.InvalidInputError, match="two purposes"):
        convtune.enable(plans=job.plans, report=job.plans)


def test_strict_refuses_a_missing_plan_file(tmp_path):
    with pytest.raises(convtune.ConvtuneError, match=r"lost\.jsonl.*No such file"):
        convtune.enable(plans=tmp_path / "lost.jsonl", strict=True)


def test_strict_refuses_a_dead_service_that_the_job_would_use(job, monkeypatch):
    monkeypatch.setattr(api, "_FIRST_PAUSE_S", 0)
    with dead_service() as url:
        monkeypatch.setenv("CONVTUNE_URL", url)
        with pytest.raises(convtune.ServiceError, match=f"no answer from {url}"):
            convtune.enable(strict=True)
        convtune.enable(plans=job.plans, force=True, strict=True)
        job.train(4)
    assert running() == [True] * 8


@pytest.mark.parametrize("waits", [False, True])
def test_strict_stops_a_job_whose_service_fails_later(job, hook_kind, waits):
    replies = [(200, {"items": []})]
    with scripted_service(lambda *_: replies.pop() if replies else (500, b"oops")) as url:
        convtune.enable(url=url, strict=True)
        job.train()
        with pytest.raises(convtune.ConvtuneError, match=r"strict.*HTTP status 500"):
            convtune.wait() if waits else eventually(lambda: not job.train())


def test_strict_stops_at_a_call_that_just_misses_its_plan(job, hook_kind):
    job.plans.write_text(job.plans.read_text().replace("channels_first", "channels_last"))
    convtune.enable(plans=job.plans, strict=True)
    with pytest.raises(convtune.ConvtuneError, match="the layouts differ"):
        job.train()


def test_strict_lets_pass_a_warning_after_which_winners_still_run():
    warnings = Warnings(strict=True)
    warnings.once("native", "the hook is Python")
    warnings.raise_if_strict()
    warnings.once("winner", "it failed")
    with pytest.raises(convtune.ConvtuneError, match="it failed"):
        warnings.raise_if_strict()
