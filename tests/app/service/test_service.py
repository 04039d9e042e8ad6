import json
import logging

import pytest

from convtune.client.http.answers import Answer
from convtune.db.packing import pack
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.tuner import Tuner
from tests.app.helpers import FORWARD, eventually, fault, forward, post
from tests.made_up_runs import GPU, LAYER, PROBLEM, make_run, profile

OTHER = {"device": GPU.device, "cudnn": GPU.cudnn}


def winner(result):
    return result["best"]["algorithm"]["name"]


def test_a_problem_is_really_tuned_then_answered_from_the_store(serve, cpu_device):
    client = serve(Tuner(cpu_device))
    first = Answer.model_validate_json(client.post("/v1/tune", json=LAYER).content)
    assert (first.problem, first.environment) == (PROBLEM, cpu_device.environment)
    assert list(first.results) == ["forward", "backward_data", "backward_filter"]
    assert all(r.best.is_valid and not r.cached for r in first.results.values())

    canonical = first.problem.model_dump(mode="json")
    respelt = {**LAYER, "padding": "same", "dtype": "fp32", "layout": "NCHW", "label": "new"}
    for request in (canonical, respelt):
        again = Answer.model_validate_json(client.post("/v1/tune", json=request).content)
        assert again.results == {
            pass_: result.model_copy(update={"cached": True})
            for pass_, result in first.results.items()
        }
    run = client.get(f"/v1/runs/{first.results['forward'].run_id}").json()
    assert {p["algorithm"]["name"] for p in run["profiles"]} == {"direct", "im2col", "fft"}
    assert run["duration_s"] > 0


def test_a_new_limit_needs_no_tuning(client, tuner):
    assert winner(forward(client)) == "im2col"
    assert winner(forward(client, max_workspace_bytes=1023)) == "direct"
    assert winner(forward(client, max_workspace_bytes=1024)) == "im2col"
    assert tuner.calls == 1


def test_only_missing_passes_are_tuned(client, tuner):
    forward(client)
    answer = client.post("/v1/tune", json=LAYER).json()
    assert [result["cached"] for result in answer["results"].values()] == [True, False, False]
    assert tuner.calls == 3


def test_a_run_answers_its_own_effort_and_less(client):
    standard = forward(client)["run_id"]
    assert forward(client, effort="quick")["run_id"] == standard
    thorough = forward(client, effort="thorough")["run_id"]
    assert thorough != standard
    assert forward(client, effort="quick")["run_id"] == thorough


def test_lookup_never_tunes_and_force_always_does(client):
    assert fault(post(client, mode="lookup")) == (404, "mode")
    first = forward(client)["run_id"]
    assert forward(client, mode="lookup")["run_id"] == first
    second = forward(client, mode="force")["run_id"]
    assert forward(client, mode="lookup")["run_id"] == second
    assert [run["id"] for run in client.get("/v1/runs").json()["items"]] == [second, first]


def test_another_processs_run_replaces_a_remembered_answer(client, store):
    forward(client)
    assert forward(client)["cached"]
    (newer,) = store.runs.add([pack(make_run())])
    eventually(lambda: forward(client)["run_id"] == newer)
    assert forward(client)["run_id"] == newer


def test_a_clean_run_comes_before_a_newer_contended_one(client, store):
    clean, _ = store.runs.add([pack(make_run()), pack(make_run(contended=True))])
    assert forward(client)["run_id"] == clean


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
@pytest.mark.parametrize(("version", "stale"), [(3, True), (4, False)])
def test_a_run_that_lacks_the_hopper_templates_is_stale(client, store, effort, version, stale):
    store.runs.add([pack(make_run(effort=effort, search_version=version))])
    assert forward(client, mode="lookup", effort=effort)["stale"] is stale


def test_a_run_of_an_older_search_is_stale_and_tuned_again(client, store, tuner):
    (old,) = store.runs.add([pack(make_run(search_version=1))])
    looked_up = forward(client, mode="lookup")
    assert (looked_up["run_id"], looked_up["stale"]) == (old, True)
    assert forward(client)["run_id"] != old
    assert tuner.calls == 1


@pytest.mark.parametrize(("loser_us", "stale"), [(15, True), (90, False)])
def test_a_ban_means_tuning_again_only_if_a_loser_could_now_win(
    serve, store, tuner, loser_us, stale
):
    profiles = [profile("direct", 20), profile("im2col", 10), profile("fft", loser_us, "abandoned")]
    store.runs.add([pack(make_run(profiles=profiles))])
    client = serve(tuner, rules=lambda: Rules(bans=("im2*",)))
    looked_up = forward(client, mode="lookup")
    assert (winner(looked_up), looked_up["stale"]) == ("direct", stale)
    assert forward(client)["cached"] is not stale


def test_no_winner_comes_with_a_reason(client, store):
    store.runs.add([pack(make_run(profiles=[profile("fft", 1, "wrong_result")]))])
    result = forward(client)
    assert (result["best"], result["reason"]) == (None, "no candidate is usable (1 wrong_result)")


def test_another_environment_gets_its_own_runs_or_a_409(client, store, tuner):
    forward(client)
    refused = post(client, environment=OTHER)
    assert fault(refused) == (409, "environment")
    assert "Test GPU with cuDNN 9.19.0, and this service tunes on cpu" in refused.text

    # The cpu could never tune bfloat16, which is no reason to withhold a stored answer.
    (theirs,) = store.runs.add([pack(make_run(5, GPU, problem={**LAYER, "dtype": "bf16"}))])
    for spelling in (OTHER, {**OTHER, "cudnn": 91900}, GPU.model_dump()):
        assert forward(client, dtype="bf16", environment=spelling)["run_id"] == theirs
    for change in ({"cudnn": "9.20.0"}, {"device": "Other GPU"}):
        assert post(client, dtype="bf16", environment=OTHER | change).status_code == 409
    assert post(client, dtype="bf16", environment=OTHER, mode="force").status_code == 409
    assert fault(post(client, environment=OTHER, mode="lookup")) == (404, "environment")
    assert tuner.calls == 1


def test_a_node_without_a_device_serves_lookups(serve, store):
    (run_id,) = store.runs.add([pack(make_run(5, GPU))])
    client = serve()
    assert forward(client, environment=OTHER)["run_id"] == run_id
    assert fault(post(client)) == (422, "environment.device")


def test_a_selection_is_logged_as_one_line(client, caplog):
    with caplog.at_level(logging.INFO, "convtune.selection"):
        forward(client)
    assert caplog.messages == [
        "1x4x8x8 * 4x4x3x3 padding 1 float32 channels_first forward on cpu, run 1: "
        "best=cpu:im2col(10.0us,1024B) best_no_workspace=cpu:direct(20.0us,0B)"
    ]


def test_a_batch_keeps_its_order_and_fails_by_item(client, tuner):
    forward(client)
    tuner.may_finish.clear()
    requests = [
        {**FORWARD, "stride": 2, "wait_s": 0},
        {**FORWARD, "groups": 3},
        FORWARD,
        json.dumps(FORWARD),
        {**FORWARD, "dilation": 2, "mode": "lookup"},
    ]
    job, bad, answer, text, miss = client.post(
        "/v1/tune/batch", json={"requests": requests}
    ).json()["items"]
    assert job["problem"]["stride"] == [2, 2]
    assert (bad["error"]["status"], bad["error"]["field"]) == (422, "groups")
    assert answer["results"]["forward"]["cached"]
    assert (text["error"]["status"], miss["error"]["status"]) == (422, 404)

    tuner.may_finish.set()
    twice = [{**FORWARD, "stride": 3}] * 2
    items = client.post("/v1/tune/batch", json={"requests": twice}).json()["items"]
    assert len({item["results"]["forward"]["run_id"] for item in items}) == 1


@pytest.mark.parametrize(
    ("query", "skipped"), [("?cudnn=6.0.21", ["winograd_nonfused"]), ("?cudnn=9", []), ("", [])]
)
def test_algorithms_are_listed_under_a_versions_rules(client, query, skipped):
    large = {"input": [1, 128, 300, 300], "filter": [768, 128, 3, 3]}
    listed = client.post(f"/v1/algorithms{query}", json=large).json()["algorithms"]
    assert [len(algorithms) for algorithms in listed.values()] == [8, 6, 7]
    for algorithms in listed.values():
        assert [a["name"] for a in algorithms if a["skipped"]] == skipped
