import csv
import html
import io
import json
import re
import shlex
from datetime import timedelta

import pytest

from convtune.app.commands.example import EXAMPLE
from convtune.app.service.export_reader import read_export
from convtune.db.pruning import prune
from convtune.tuner.core.algorithm import KernelAlgorithm
from convtune.tuner.core.environment import CPU_ENVIRONMENT
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.results import ProfileResult, Status
from convtune.tuner.operations.convolution.classic import classic_algorithms
from tests.app.dashboard.seeds import MARKUP, NEW, OLD, add, add_upgrade, text
from tests.made_up_runs import EPOCH, profile

FORM = {"input": "1,4,8,8", "filter": "4,4,3,3", "passes": "forward"}


def timed(algorithm, elapsed_us):
    return profile("any", elapsed_us).model_copy(update={"algorithm": algorithm})


def test_the_overview_counts_each_key_once_and_puts_gains_over_cudnn_first(client, store):
    first, second, *_ = classic_algorithms(Pass.FORWARD, OLD.id)
    ours = KernelAlgorithm(name="stencil", environment=OLD.id)
    for label, batch, profiles in [
        ("superseded", 1, [timed(first, 900), timed(ours, 10)]),
        ("own kernel", 1, [timed(first, 40), timed(ours, 10)]),
        ("better engine", 2, [timed(first, 90), timed(second, 10)]),
    ]:
        add(store, label, batch, profiles=profiles, baseline=first.name)
    shown = text(client.get("/"))
    assert "Problems tuned 2 2 passes, 3 runs" in shown
    assert "Over the best of cuDNN 2.00" in shown
    assert "Over cuDNN's heuristic 6.00" in shown
    assert "beat cuDNN's best in 1 of 2 passes" in shown
    assert re.findall("superseded|own kernel|better engine", shown) == [
        "own kernel",
        "better engine",
    ]


def test_the_overview_follows_other_writers_older_runs_and_a_prune(client, store):
    def store_on(day, speedup):
        profiles = [profile(*timing, environment=OLD) for timing in [("direct", speedup), ("b", 1)]]
        add(store, profiles=profiles, started_at=EPOCH + timedelta(day))

    def figures():
        return re.search(
            r"(\d+) runs? Over cuDNN's heuristic (\d+)", text(client.get("/"))
        ).groups()

    store_on(1, 2)
    assert figures() == ("1", "2")
    store_on(0, 5)
    assert figures() == ("2", "2")
    # One goes and one comes, so the store holds as many as before.
    assert prune(store.database, EPOCH + timedelta(9)).runs == 1
    store_on(2, 3)
    assert figures() == ("2", "3")


def test_a_run_explains_its_winner_and_the_rest(client, store):
    first, second, *_, winograd = classic_algorithms(Pass.FORWARD, OLD.id)
    roomy = timed(first, 2.0).model_copy(update={"workspace_bytes": 2048})
    skipped = ProfileResult.rejected(winograd, Status.SKIPPED, MARKUP)
    run_id = add(store, profiles=[roomy, timed(second, 2.01), skipped], baseline=first.name)
    shown = text(client.get(f"/runs/{run_id}"))
    assert "needs 2.0 KiB less workspace" in shown
    assert f"Winograd-nonfused winograd_nonfused skipped {MARKUP}" in shown
    # 18,432 operations and 2,624 bytes in 2.01 microseconds.
    assert "TFLOP/s 0.009" in shown
    assert "GB/s 1.31" in shown


def test_a_gain_says_when_a_tie_decided_what_it_is_measured_against(client, store):
    first, second, *_ = classic_algorithms(Pass.FORWARD, OLD.id)
    roomy = timed(first, 200).model_copy(update={"workspace_bytes": 2048})
    ours = timed(KernelAlgorithm(name="stencil", environment=OLD.id), 10)
    run_id = add(store, profiles=[roomy, timed(second, 201), ours], baseline=first.name)
    assert (
        f"The best of cuDNN is {second.name}, although {first.name} took 200.0 µs: within 1% is a "
        "tie, and the first needs 2.0 KiB less workspace."
    ) in text(client.get(f"/runs/{run_id}"))
    run_id = add(store, profiles=[roomy, timed(second, 209), ours], baseline=first.name)
    assert "although" not in text(client.get(f"/runs/{run_id}"))


def test_a_tie_that_a_classic_call_lost_is_not_put_down_to_workspace(client, store):
    classic = timed(classic_algorithms(Pass.FORWARD, OLD.id)[0], 200)
    ours = timed(KernelAlgorithm(name="stencil", environment=OLD.id), 201)
    run_id = add(store, profiles=[classic, ours], baseline=None)
    assert "less time to launch than a classic call" in text(client.get(f"/runs/{run_id}"))


def test_an_overview_with_no_baseline_claims_no_comparison(client, store):
    add(store, environment=CPU_ENVIRONMENT, baseline=None)
    shown = text(client.get("/"))
    assert "nothing to measure a gain against" in shown
    assert not re.search("beaten|counts as no gain", shown)


def test_all_runs_goes_on_in_the_order_of_the_largest_gains(client, store):
    store.runs.add(read_export(EXAMPLE.read_bytes(), any_size=True).runs)
    first, second, *_ = classic_algorithms(Pass.FORWARD, OLD.id)
    for batch, baseline_us in enumerate([30, 50, 40], 1):
        profiles = [timed(first, baseline_us), timed(second, 10)]
        add(store, batch=batch, profiles=profiles, baseline=first.name)
    for environment in ("H100", OLD.id):
        overview = client.get("/", params={"environment": environment}).text
        history = client.get(html.unescape(re.search('href="([^"]*)">All runs', overview)[1])).text
        gains, runs = (re.findall(r'href="/runs/(\d+)"', page) for page in (overview, history))
        assert len(gains) >= 3
        assert runs[: len(gains)] == gains


def test_a_tab_names_the_run_that_it_opens(client, store):
    old, new = add(store, "stem"), add(store, "stem")
    other = add(store, "head", pass_="backward_data")
    shown = text(client.get(f"/runs/{old}"))
    assert f"forward run {old} backward data run {other}, head" in shown
    assert f"The current run of this pass is run {new}" in shown
    assert "The current run" not in text(client.get(f"/runs/{new}"))


def test_a_comparison_lists_what_only_one_side_has(client, store):
    add(store, "early", 1)
    for batch in range(2, 28):
        add(store, f"late{batch}", batch, environment=NEW)
    before = text(client.get("/compare"))
    assert re.search(f"only before 1 only after 26 .* --like {OLD.id} .* early", before)
    after = client.get("/compare?show=only_in_b")
    assert re.search(f"--like {NEW.id} .* late2 ", text(after))
    rest = client.get(html.unescape(re.search('href="([^"]*)">Next', after.text)[1]))
    assert re.findall(r"late\d+|Next", text(rest)) == ["late27"]


def test_a_huge_gain_is_not_rounded_away(client, store):
    add(store, best_us=100_000)
    add(store, best_us=1, environment=NEW)
    assert len(re.findall("100,000. as fast", text(client.get("/compare")))) == 2


def test_the_api_answers_a_mistake_in_json(client):
    in_a_browser = client.get("/v1/nothing", headers={"Accept": "text/html"})
    for response in (in_a_browser, client.get("/histroy")):
        assert (response.status_code, response.json()["error"]["field"]) == (404, "path")
    assert "environment's id" in client.get("/v1/runs?environment=H100").json()["error"]["cause"]


def test_the_baselines_bar_and_tile_show_one_figure(client, store):
    profiles = [profile("direct", 100.52, environment=OLD), profile("im2col", 100, environment=OLD)]
    shown = text(client.get(f"/runs/{add(store, profiles=profiles)}"))
    assert re.findall(r"(?:heuristic|baseline 100.5 µs) (\d\.\d+)", shown) == ["1.00", "1.00"]


def test_every_run_of_a_key_shows_its_pin(client, store):
    pinned, newer, other_pass = add(store), add(store), add(store, pass_="backward_data")
    client.post("/v1/pins", json={"run_id": pinned, "algorithm": "direct"})
    for run_id in (pinned, newer):
        shown = text(client.get(f"/runs/{run_id}"))
        assert f"pinned direct , from run {pinned}" in shown
        assert "in place of this run's winner" in shown
    assert "pinned" not in text(client.get(f"/runs/{other_pass}"))
    client.post("/v1/bans", json={"pattern": "direct"})
    assert "a ban or setting overrides the pin" in text(client.get(f"/runs/{newer}"))
    client.delete(f"/v1/pins/{pinned}")
    assert "pinned" not in text(client.get(f"/runs/{newer}"))


def test_a_winner_is_called_ruled_out_only_when_it_is(client, store):
    # b wins its tie with a. Without a, c ties with b and needs less workspace still.
    tied = [("a", 100, 30), ("b", 100.9, 20), ("c", 101.5, 10)]
    run_id = add(store, profiles=[profile(name, us, "ok", size, OLD) for name, us, size in tied])
    client.post("/v1/bans", json={"pattern": "a"})
    assert "rules out" not in text(client.get(f"/runs/{run_id}"))
    client.post("/v1/bans", json={"pattern": "b"})
    shown = text(client.get(f"/runs/{run_id}"))
    assert "rules out this run's winner. The best that remains is c" in shown


@pytest.mark.parametrize("elapsed_us", [1e-3, 1e12])
def test_extreme_and_winnerless_runs_can_be_shown(client, store, elapsed_us):
    huge = profile("a", elapsed_us, workspace_bytes=2**63 - 1, environment=OLD)
    ids = [add(store, profiles=profiles) for profiles in ([huge], [huge], [])]
    add(store, environment=NEW)
    for path in ("/", "/history", "/compare", f"/runs/{ids[0]}"):
        assert client.get(path).status_code == 200
    assert "There is no winner" in text(client.get(f"/runs/{ids[2]}"))


def test_every_candidate_of_the_example_is_on_its_runs_page(client, store):
    for run_id in store.runs.add(read_export(EXAMPLE.read_bytes(), any_size=True).runs):
        page = text(client.get(f"/runs/{run_id}"))
        assert not re.search(r"CUDNN_STATUS|\d bytes|\d{7}", page.partition("Repeat this")[2])
        shown = set(re.split(r"[ ,]+", page))
        assert {"imported", *(p.algorithm.name for p in store.runs.whole(run_id).profiles)} <= shown


def test_the_curl_line_repeats_the_request(client, store):
    run_id = add(store, MARKUP)
    line = re.search("<pre><code>(.*?)</code>", client.get(f"/runs/{run_id}").text)[1]
    _, url, *_, body = shlex.split(html.unescape(line))
    assert json.loads(body)["label"] == MARKUP
    assert client.post(url, content=body).json()["results"]["forward"]["run_id"] == run_id


def test_history_pages_keep_their_filter(client, store):
    for batch in range(1, 28):
        add(store, "kept", batch)
    add(store, "other")
    first = client.get("/history?label=kept&dtype=")
    second = client.get(html.unescape(re.search('href="([^"]*)">Next', first.text)[1]))
    assert "27 of 28 runs" in text(second)
    assert re.findall(r'href="/runs/(\d+)"', second.text) == ["2", "1"]


def test_csv_holds_the_selection_and_no_formula(client, store):
    for number, label in enumerate(["=1+1", " @x", "-2", "a;+b", 'plain, "µ"'], 1):
        add(store, label, best_us=number)
    add(store, "elsewhere", environment=NEW)
    reply = client.get(f"/history.csv?environment={OLD.id}&sort=winner_us&order=asc")
    rows = csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")))
    assert [row["label"] for row in rows] == ["'=1+1", "' @x", "'-2", "a;'+b", 'plain, "µ"']


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/runs/99", 404, "no run 99"),
        ("/runs/" + "9" * 5000, 404, "no run"),
        ("/runs/²", 404, "no run"),
        ("/jobs/none", 404, "no job"),
        ("/jobs/%00", 404, "no such job"),
        ("/tune?run=x", 404, "no run x"),
        ("/tune?job=%00", 404, "no such job"),
        ("/tune?effort=quick&tab=x", 422, "not one of conv"),
        ("/layers", 422, "label"),
        ("/layers?label=%00", 422, "control character"),
        ("/layers?label=none", 404, "nothing has been tuned as"),
        ("/layers?label=worse&page=9", 200, "Page 1 of 1"),
        ("/histroy", 404, "there is no page /histroy"),
        ("/jobs/abc/cancel", 404, "there is no page /jobs/abc/cancel"),
        ("/queue?seen=x", 422, "That request cannot be used seen"),
        ("/failures?page=9", 200, "No failed pass"),
        ("/static/none.css", 404, "there is no page"),
        ("/?environment=x", 422, "names no environment with runs"),
        ("/history?environment=H100", 422, f"Choose from: {OLD.id}"),
        ("/history?environment=gpu+9.19", 200, "3 of 6 runs"),
        ("/?environment=9.19", 200, "Test GPU cuDNN 9.19.0"),
        ("/history?since=soon", 422, "valid date"),
        ("/history?since=2026", 422, "YYYY-MM-DD"),
        ("/history?until=20260131", 422, "YYYY-MM-DD"),
        ("/history?label=%00", 422, "control character"),
        ("/history?colour=red", 422, "colour: unknown field"),
        ("/history?label=' OR 1=1 --", 200, "No run matches"),
        ("/history?page=999", 200, "Page 1 of 1"),
        ("/history.csv?sort=x", 422, "sort"),
        ("/compare?a=9.1&b=9.1", 422, "same environment"),
        ("/compare?a=test", 422, "more than one environment"),
        ("/compare?offset=-1", 422, "offset"),
    ],
)
def test_bad_addresses_get_a_page_with_the_cause(client, store, path, status, says):
    add_upgrade(store)
    response = client.get(path, headers={"Accept": "text/html"})
    assert says in text(response, status)
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"input": ""},
        {"input": "NaN,4,8,8"},
        {"filter": "three"},
        {"stride": "0"},
        {"padding": "lots"},
        {"groups": "1,2"},
        {"dtype": "int3"},
        {"label": "\0"},
        {"passes": []},
    ],
)
def test_the_form_puts_an_error_beside_its_field(client, store, wrong):
    response = client.post("/tune", data=FORM | wrong)
    assert response.status_code == 422
    assert re.findall(r'id="(\w*)-error"', response.text) == list(wrong)
    assert store.jobs.active() == []


def test_a_node_without_a_device_says_that_it_cannot_tune(serve):
    assert "this node has no device" in text(serve().post("/tune", data=FORM), 422)
