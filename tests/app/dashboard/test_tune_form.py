"""What is typed in the form outlasts a failed tuning and a change of tab."""

import html
import re

import pytest

from convtune.tuner.core.errors import TuningError
from tests.app.dashboard.seeds import text
from tests.app.helpers import post

FORM = {"input": "1,4,8,8", "filter": "4,4,3,3", "stride": "2", "label": "stem", "effort": "quick"}


def follow(client, response, link):
    return client.get(html.unescape(re.search(f'href="([^"]*)">{link}<', response.text)[1]))


def filled(response):
    """What a browser would send."""
    inputs = re.findall(
        r'<input[^>]* name="(\w+)"[^>]* value="([^"]+)"(?: placeholder|>)', response.text
    )
    ticked = re.findall(r'"checkbox" name="(\w+)"(?: value="(\w+)")? checked', response.text)
    passes = [value for name, value in ticked if name == "passes"]
    passes += re.findall(r'"hidden" name="passes" value="(\w+)"', response.text)
    return dict(inputs) | {name: "on" for name, _ in ticked} | {"passes": passes}


@pytest.fixture
def failed_job(client, tuner):
    """The page of a tuning that has failed."""
    tuner.may_finish.clear()
    tuner.errors = [TuningError("the worker did not start")] * 10
    page = client.post("/tune", data=FORM | {"passes": "forward", "force": "on"})
    tuner.may_finish.set()
    assert client.get(f"/v1{page.url.path}?wait_s=60").json()["state"] == "failed"
    return client.get(page.url)


def test_back_to_the_form_refills_it(client, failed_job):
    values = filled(follow(client, failed_job, "Back to the form"))
    assert (values["label"], values["passes"], values["force"]) == ("stem", ["forward"], "on")
    assert [re.findall(r"\d+", values[name]) for name in ("input", "stride")] == [
        [*"1488"],
        [*"22"],
    ]


def test_the_overview_shows_a_failure_until_its_pass_is_tuned(client, tuner, failed_job):
    overview = client.get("/")
    assert re.search("Could not be tuned stem forward .*the worker did not start", text(overview))
    again = filled(follow(client, overview, "Try again"))
    tuner.errors.clear()
    page = client.post("/tune", data=again)
    client.get(f"/v1{page.url.path}?wait_s=60")
    assert "1 pass, 1 run" in text(client.get("/"))
    assert "Could not be tuned" not in text(client.get("/")) + text(client.get("/failures?live=1"))


def test_a_visit_to_another_tab_loses_nothing(client):
    typed = FORM | {"op": "conv", "bias": "on", "passes": ["forward", "backward_data"]}
    pool = filled(client.get("/tune", params=typed | {"tab": "pool"}))
    assert (pool["op"], pool["input"], pool["count_include_pad"]) == ("pool", "1,4,8,8", "on")
    back = filled(client.get("/tune", params=pool | {"effort": "quick", "tab": "conv"}))
    assert (back["filter"], back["bias"], back["label"]) == ("4,4,3,3", "on", "stem")
    assert "tf32" not in back


@pytest.mark.parametrize("tab", ["pool", "bias_add", "lrn"])
@pytest.mark.parametrize("passes", [["backward_data"], ["forward", "backward_filter"]])
def test_the_chosen_passes_outlast_a_tab_that_has_others(client, tab, passes):
    away = filled(client.get("/tune", params=FORM | {"passes": passes, "tab": tab}))
    back = filled(client.get("/tune", params=away | {"effort": "quick", "tab": "conv"}))
    assert back["passes"] == passes


@pytest.mark.parametrize(("op", "tuned"), [("bias_add", "forward"), ("lrn", "backward_data")])
def test_passes_that_are_kept_for_another_tab_are_not_asked_for(client, op, tuned):
    kept = {"op": op, "passes": ["backward_data", "backward_filter"]}
    sent = client.post(
        "/tune", data={"input": "1,8,4,4", "effort": "quick"} | kept, follow_redirects=False
    )
    job = client.get(f"/v1{sent.headers['location']}?wait_s=60").json()
    assert list(job["answer"]["results"]) == [tuned]


def test_failures_that_the_overview_has_no_room_for_are_a_click_away(client, tuner):
    tuner.errors = [TuningError("the worker did not start")] * 100
    labels = [f"layer{batch}" for batch in range(1, 8)]
    for batch, label in enumerate(labels, 1):
        assert post(client, input=[batch, 4, 8, 8], label=label).is_error
    overview = client.get("/")
    assert re.findall(r"layer\d", text(overview)) == labels[:1:-1]
    assert re.findall(r"layer\d", text(follow(client, overview, "All 7"))) == labels[::-1]
