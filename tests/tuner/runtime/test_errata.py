import json

import pytest

from convtune.app.settings import Settings
from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import Choice, EngineAlgorithm, RewriteAlgorithm
from convtune.tuner.core.effort import Tier
from convtune.tuner.core.environment import Device
from convtune.tuner.core.errors import InvalidInputError, LoadError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.results import Limits, Status
from convtune.tuner.operations.parsing import parse_problem
from convtune.tuner.runtime.errata import ERRATA_VARIABLE, configured_errata
from convtune.tuner.runtime.load import build
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.selection import select
from tests.made_up_runs import GPU, LAYER, PROBLEM
from tests.tuner.search.table_profiler import TableProfiler, engine, run_of

RULE = {"rule_id": "mine", "operation": "ConvFwd", "engine": 12}
ENGINE = EngineAlgorithm.of(GPU.id, 12, {"k2": 14, "k3": 0})
FORWARD = PROBLEM.task(Pass.FORWARD)
REASON = "rule 'mine' of CUDNN_ERRATA_JSON_FILE forbids it"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv(ERRATA_VARIABLE, str(tmp_path / "errata.json"))
    return tmp_path / "errata.json"


def rules_from(path, *rules):
    path.write_text(json.dumps({"version": 1, "rules": rules}))
    return Settings().rules()


@pytest.mark.parametrize(
    ("change", "layer", "covered"),
    [
        ({}, {}, True),
        ({"engine": 1}, {}, False),
        ({"operation": "ConvBwdData"}, {}, False),
        ({"operation": "ConvBwdData"}, {"transposed": True}, True),
        ({"operation": "Matmul"}, {}, False),
        ({}, {"bias": True}, False),
        ({"operation": "ConvFwd_Add_Add_ReluFwd"}, {"bias": True}, True),
        ({"operation": "ConvFwd_Add_Add_ReluFwd"}, {}, False),
        ({"knob": ["k3=0", "k2=14"]}, {}, True),
        ({"knob": ["k3=1", "k2=14"]}, {}, False),
        ({"knob": ["k2=1"]}, {}, True),
        ({"knob": {"k2": "14"}}, {}, True),
        ({"knob": {"k3": "14"}}, {}, False),
        ({"cudnn_version_start": 91900, "cudnn_version_end": 91901}, {}, True),
        ({"cudnn_version_start": 8000, "cudnn_version_end": -1}, {}, True),
        ({"cudnn_version_start": 91901}, {}, False),
        ({"cudnn_version_end": 91900}, {}, False),
        ({"cudnn_version_end": 10000}, {}, False),
        ({"shape_format": "NCHW", "input_shape": [9, 9, 9, 9]}, {}, True),
    ],
)
def test_what_a_rule_covers(path, change, layer, covered):
    geometry = parse_problem(LAYER | layer).task(Pass.FORWARD)
    reason = rules_from(path, RULE | change).objection(geometry, ENGINE, GPU)
    assert reason == (REASON if covered else None)


def test_a_rule_follows_its_engine_into_a_rewrite(path):
    rewritten = RewriteAlgorithm.of(Choice("channels_last"), rewrites.VERSION, ENGINE)
    assert rules_from(path, RULE).objection(FORWARD, rewritten, GPU) == REASON


def test_the_engine_is_neither_tried_nor_selected_nor_loaded(path):
    rules = rules_from(path, RULE)
    table = [(engine(12), Tier.ESSENTIAL, 10, 0, True), (engine(13), Tier.ESSENTIAL, 11, 0, True)]
    skipped, _ = run_of(TableProfiler(table), rules=rules).profiles
    assert (skipped.status, skipped.reason) == (Status.SKIPPED, REASON)

    stored = run_of(TableProfiler(table))
    winners = [select(stored, Limits(), each).best.algorithm.name for each in (Rules(), rules)]
    assert winners == ["eng12", "eng13"]

    with pytest.raises(LoadError, match=REASON):
        build(FORWARD, ENGINE, Device(index=0, uuid="GPU-0", environment=GPU, memory_bytes=1))


def test_a_long_file_is_read_whole_and_only_once(path):
    rules = rules_from(path, *(RULE | {"engine": index} for index in range(200)))
    path.write_text("{")
    assert len(rules.errata) == 200
    assert Settings().rules() == rules


def test_an_empty_variable_counts_as_unset(monkeypatch):
    monkeypatch.setenv(ERRATA_VARIABLE, "")
    assert configured_errata() == ()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "Invalid JSON"),
        (b"\xff\xfe{\0", "Invalid JSON"),
        (b"[]", "must be an object"),
        (b'{"rule": []}', "rules: this field is required"),
        (b'{"rules": [{"operation": "ConvFwd"}]}', "rules.0.engine: this field is required"),
        (b'{"rules": [{"operation": "ConvFwd", "engine": "eng1"}]}', "rules.0.engine: .* integer"),
        (b'{"rules": [{"operation": "ConvFwd", "engine": 1, "knob": 2}]}', "knob: must be a list"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(path, content, words):
    if content is not None:
        path.write_bytes(content)
    message = f"^{ERRATA_VARIABLE}: .*{path.name}.*{words}"
    with pytest.raises(InvalidInputError, match=message):
        Settings().rules()
    with pytest.raises(LoadError, match=message):
        build(FORWARD, ENGINE, Device(index=0, uuid="GPU-0", environment=GPU, memory_bytes=1))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_is_decoded_as_any_other_is(path, encoding):
    path.write_text(json.dumps({"version": 1, "rules": [RULE]}), encoding=encoding)
    assert Settings().rules().objection(FORWARD, ENGINE, GPU) == REASON
