"""Each operation through the routes, the form and the command line, and a fused layer's passes."""

import json
import re
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from convtune.app.cli import cli
from convtune.client.files.plans import read_plans
from convtune.db.packing import pack
from convtune.tuner.operations.parsing import parse_problem, stored_problem
from convtune.tuner.operations.registry import OPERATIONS
from tests.app.commands.test_cli import convtune
from tests.app.helpers import fault
from tests.made_up_runs import GPU, LAYER, make_run

FUSED = {**LAYER, "bias": True, "activation": "relu"}
IMAGE = {"input": [1, 4, 8, 8]}
REQUESTS = {
    "conv": {**FUSED, "padding": [[0, 1], [1, 1]], "tf32": False},
    "bias_add": {"op": "bias_add", "input": [3, 5], "dtype": "float16"},
    "bias_grad": {"op": "bias_grad", **IMAGE, "layout": "channels_last"},
    "pool": {"op": "pool", **IMAGE, "pooling": "average", "window": 3, "padding": 1}
    | {"stride": 2, "count_include_pad": False},
    "lrn": {"op": "lrn", **IMAGE, "range": 1, "k": 2, "alpha": 1e-5, "beta": 0.75}
    | {"wrap_around": True},
}
MIXED_FILE = "\n".join(map(json.dumps, [LAYER, REQUESTS["bias_add"], REQUESTS["pool"]]))

each_operation = pytest.mark.parametrize("op", OPERATIONS)


def run_ids(client, request, **fields):
    response = client.post("/v1/tune", json=request | fields)
    assert response.status_code == 200, response.text
    assert parse_problem(response.json()["problem"]) == parse_problem(request)
    return [result["run_id"] for result in response.json()["results"].values()]


class Form(HTMLParser):
    """What a browser would post from a page's form, left as it is."""

    def __init__(self, html):
        super().__init__()
        self.data = {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "select":
            self.select = given["name"]
        elif tag == "option" and ("selected" in given or self.select not in self.data):
            self.data[self.select] = given["value"]
        elif tag == "input" and (given["type"] != "checkbox" or "checked" in given):
            self.data[given["name"]] = given.get("value", "on")


@each_operation
def test_the_routes_take_every_operation(client, tuner, op):
    request, problem = REQUESTS[op], parse_problem(REQUESTS[op])
    assert stored_problem(problem.model_dump_json()) == problem
    tuner.may_finish.clear()
    job = client.post("/v1/tune", json=request | {"wait_s": 0}).json()
    assert parse_problem(job["problem"]) == problem
    tuner.may_finish.set()
    answer = client.get(f"/v1/jobs/{job['id']}?wait_s=60").json()["answer"]
    assert tuple(answer["results"]) == problem.passes

    again = {"requests": [answer["problem"] | {"mode": "lookup"}]}
    (item,) = client.post("/v1/tune/batch", json=again).json()["items"]
    assert all(result["cached"] for result in item["results"].values())
    listing = client.post("/v1/algorithms", json=request).json()
    assert listing["problem"] == answer["problem"]
    assert tuple(listing["algorithms"]) == problem.passes
    runs = client.get("/v1/runs", params={"op": op, "order": "asc"}).json()["items"]
    assert runs[0]["problem"] == answer["problem"]
    found = client.get("/v1/runs", params={"shape": problem.describe()}).json()["items"]
    assert runs[0] in found
    report = client.post("/v1/import", content=client.get("/v1/export").content).json()
    assert report == {"imported": 0, "skipped": len(problem.passes)}


@pytest.mark.parametrize(
    ("op", "wrong", "cause"),
    [
        ("conv", {"window": 3}, "is not a field of conv, but of pool"),
        ("pool", {"filter": [4, 4, 3, 3]}, "is not a field of pool, but of conv"),
        ("bias_add", {"bias": False}, "is not a field of bias_add"),
        ("pool", {"passes": ["forward"]}, "'forward' is not one of backward_data"),
        ("pool", {"op": "softmax"}, "is not one of conv, "),
    ],
)
def test_what_an_operation_lacks_is_refused_by_name(client, op, wrong, cause):
    for route in ("/v1/tune", "/v1/algorithms"):
        response = client.post(route, json=REQUESTS[op] | wrong)
        assert fault(response) == (422, *wrong)
        assert cause in response.json()["error"]["cause"]


def test_the_schema_shows_each_operation(client):
    document = client.get("/openapi.json").json()
    body = document["paths"]["/v1/tune"]["post"]["requestBody"]["content"]["application/json"]
    names = [each["$ref"].rpartition("/")[2] for each in body["schema"]["anyOf"]]
    fields = [document["components"]["schemas"][name]["properties"] for name in names]
    assert [each["op"]["const"] for each in fields] == list(OPERATIONS)
    assert all("wait_s" in each for each in fields)


def test_a_fused_layer_shares_the_plain_ones_backward_runs(client, tuner):
    fused, plain = run_ids(client, FUSED), run_ids(client, LAYER)
    assert (fused, plain, tuner.calls) == ([1, 2, 3], [4, 2, 3], 4)
    assert run_ids(client, FUSED, mode="lookup") == fused

    # Each is in memory by now, and must notice the other's new runs.
    assert run_ids(client, LAYER, mode="force") == [5, 6, 7]
    assert run_ids(client, FUSED) == [1, 6, 7]
    assert run_ids(client, FUSED, mode="force") == [8, 9, 10]
    assert run_ids(client, LAYER) == [5, 9, 10]


def test_requests_in_flight_share_the_backward_jobs(serve, tuner, store):
    client = serve(tuner, max_queue=4)
    tuner.may_finish.clear()
    jobs = [client.post("/v1/tune", json=each | {"wait_s": 0}).json() for each in (FUSED, LAYER)]
    assert [job.problem.bias for job in store.jobs.active()] == [True, False, False, False]
    assert client.post("/v1/tune", json=FUSED | {"activation": "tanh"}).status_code == 429
    tuner.may_finish.set()
    answers = [client.get(f"/v1/jobs/{job['id']}?wait_s=60").json()["answer"] for job in jobs]
    assert [answer["problem"]["bias"] for answer in answers] == [True, False]
    assert answers[0]["results"]["backward_data"] == answers[1]["results"]["backward_data"]


def test_only_the_plain_layers_backward_pins_hold_for_a_fused_one(client):
    for run_id in run_ids(client, LAYER)[:2]:
        client.post("/v1/pins", json={"run_id": run_id, "algorithm": "direct"}).raise_for_status()
    for _ in ("tuned", "stored"):
        results = client.post("/v1/tune", json=FUSED).json()["results"]
        assert [result["pinned"] for result in results.values()] == [False, True, False]


def test_a_fused_layers_page_leads_to_the_shared_runs_and_back(client):
    def tabs(path):
        nav = client.get(path).text.partition('aria-label="Passes"')[2].partition("</nav>")[0]
        return re.findall(r'href="([^"]+)"', nav)

    run_ids(client, FUSED)
    run_ids(client, LAYER)
    assert tabs("/runs/1") == tabs("/runs/2?via=1") == ["/runs/1", "/runs/2?via=1", "/runs/3?via=1"]
    for path in ("/runs/2", "/runs/2?via=99", "/runs/4?via=1"):
        assert tabs(path) == ["/runs/4", "/runs/2", "/runs/3"]


@each_operation
def test_tune_again_repeats_the_problem(client, op):
    first, *_ = run_ids(client, REQUESTS[op])
    assert ("TFLOP/s" in client.get(f"/runs/{first}").text) == (op == "conv")
    form = Form(client.get(f"/tune?run={first}").text).data
    assert form.keys() - {"force"} >= {"op", "input", "dtype", "passes"}
    page = client.post("/tune", data=form)
    if "/jobs/" in page.url.path:
        client.get(f"/v1{page.url.path}?wait_s=60")
    newest = client.get("/v1/runs").json()["items"][0]
    assert newest["id"] > first
    assert parse_problem(newest["problem"]) == parse_problem(REQUESTS[op])


def test_the_form_offers_one_operations_fields(client):
    blank = client.get("/tune?op=pool").text
    form = Form(blank).data
    assert "filter" not in form
    assert form["count_include_pad"] == "on"
    # Pooling has one pass, so there is none to choose.
    assert 'type="checkbox" name="passes"' not in blank
    assert 'type="checkbox" name="passes"' in client.get("/tune").text
    page = client.post("/tune", data=form | {"input": "1,4,8,8"})
    assert page.status_code == 422
    assert 'id="window-error"' in page.text
    assert client.get("/tune?op=softmax").status_code == 422
    assert client.post("/tune", data=form | {"op": "softmax"}).status_code == 422


def test_a_run_that_cudnn_could_not_make_has_no_baseline(client, store):
    run = make_run(environment=GPU, problem=parse_problem(REQUESTS["bias_add"]), baseline=None)
    (run_id,) = store.runs.add([pack(run)])
    page = client.get(f"/runs/{run_id}").text
    assert "there is no baseline" in page
    assert "The baseline is" not in page


@each_operation
def test_flags_spell_every_operation(op):
    flags = []
    for name, value in REQUESTS[op].items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", value]
    assert parse_problem(convtune("tune", *flags, "--dry-run")) == parse_problem(REQUESTS[op])


def test_a_flag_of_another_operation_is_refused_for_one_problem():
    flags = ["--op", "bias_add", "--input", "3,5", "--window", "2"]
    assert CliRunner().invoke(cli, ["tune", *flags]).exception.field == "window"


def test_a_files_flags_reach_only_the_operations_that_have_them(caplog):
    def problems(*flags):
        lines = convtune("tune", "-", "--dry-run", *flags, stdin=MIXED_FILE).splitlines()
        return list(map(parse_problem, lines))

    conv, bias_add, pool = problems("--bias", "--stride", "3")
    assert (conv.bias, conv.stride, pool.stride) == (True, (3, 3), (2, 2))
    assert bias_add == parse_problem(REQUESTS["bias_add"])
    assert caplog.messages == []
    assert problems("--pass", "forward", "--window", "2") == [parse_problem(LAYER), bias_add]
    assert caplog.messages == [
        "line 3: left out, as it has none of the passes asked for",
        "not used, as no operation in the file has them: window",
    ]


def test_the_commands_take_a_file_of_several_operations(tmp_path):
    plans = tmp_path / "plans.jsonl"
    convtune("tune", "-", "--bias", "--effort", "quick", "--plans", plans, stdin=MIXED_FILE)
    lines = [line.problem.describe() for line in read_plans(plans)]
    assert [" bias " in line for line in lines] == [True, False, False, False, False]

    (run,) = json.loads(convtune("history", "--op", "pool", "--json"))["items"]
    assert f"backward_data of {lines[-1]}" in convtune("show", run["id"])
    assert len(convtune("export", "--op", "bias_add").splitlines()) == 1
    like = convtune("tune", "--like", "cpu", "--pass", "forward", "--dry-run").splitlines()
    assert {parse_problem(line).describe() for line in like} == {lines[0], lines[1], lines[3]}
    assert CliRunner().invoke(cli, ["tune", "--like", "cpu", "--bias"]).exception.field == "bias"


@each_operation
def test_no_value_of_any_field_gets_a_500(client, op):
    odd = [
        None,
        True,
        -1,
        0,
        0.5,
        2**31 - 1,
        10**400,
        1e308,
        "x",
        [],
        [[1, 2]],
        [2**31 - 1] * 4,
        {},
    ]
    for name in OPERATIONS[op].spec.model_fields:
        for value in odd:
            request = REQUESTS[op] | {name: value, "mode": "lookup"}
            assert client.post("/v1/tune", json=request).status_code in (404, 422), request
            assert client.post("/v1/algorithms", json=request).status_code in (200, 422), request
