import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from pydantic import TypeAdapter, ValidationError

from convtune.app.commands.connection.http import HttpConnection
from convtune.app.http.middleware import MAX_BODY_BYTES
from convtune.app.http.routes import transfer
from convtune.app.http.routes.tune import MAX_BATCH
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.record import MAX_ITEMS
from tests.app.helpers import FORWARD, fault, post, running_server
from tests.app.http.test_transfer import EXPORT


def test_sizes_are_limited_whether_declared_or_not():
    body = json.dumps(FORWARD).encode().ljust(MAX_BODY_BYTES)
    with (
        running_server(CONVTUNE_MAX_IMPORT_BYTES="2MiB") as (_, url),
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        assert client.post("/v1/algorithms", content=body).status_code == 200
        for content in (body + b" ", iter([body, b" "])):
            assert fault(client.post("/v1/algorithms", content=content)) == (413, "body")
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60) as raw:
            raw.sendall(b"POST /v1/tune HTTP/1.1\r\nHost: localhost\r\n")
            raw.sendall(b"Content-Length: 999999999\r\n\r\n")
            assert raw.recv(12) == b"HTTP/1.1 413", "the body is not waited for"
        with pytest.raises(InvalidInputError, match="CONVTUNE_MAX_IMPORT_BYTES"):
            HttpConnection(url, None).call("POST", "/v1/import", body=EXPORT.encode().ljust(2**24))
        assert client.get("/v1/runs").json()["items"] == []
        assert (
            client.post("/v1/import", content=EXPORT.encode().ljust(2**21)).json()["imported"] == 2
        )


@pytest.mark.parametrize("path", ["tune", "tune/batch", "import", "pins", "bans", "prune"])
@pytest.mark.parametrize("depth", [202, 960, 100_000])
def test_deep_nesting_is_a_422(client, path, depth):
    nested = "[" * depth + "]" * depth
    response = client.post(f"/v1/{path}", content=f'{{"format":"convtune-run","run":{nested}}}')
    assert response.status_code == 422
    assert "recursion limit" in response.text or "200 levels" in response.text


@pytest.mark.parametrize("path", ["tune", "tune/batch", "algorithms", "pins", "bans", "prune"])
def test_a_body_of_brackets_is_refused_before_it_is_decoded(client, path):
    response = client.post(f"/v1/{path}", content='{"padding":[' + "[[]]," * 100_000 + "oops")
    assert (fault(response), "131,072 lists" in response.text) == ((422, "body"), True)


def test_brackets_within_labels_do_not_count(client):
    requests = [{**FORWARD, "mode": "lookup", "label": '"[{' * 100}] * MAX_BATCH
    assert client.post("/v1/tune/batch", json={"requests": requests}).status_code == 200


def test_a_batch_has_a_longest_length(client, store):
    def batch(length, mode):
        return client.post(
            "/v1/tune/batch", json={"requests": [{**FORWARD, "mode": mode}] * length}
        )

    assert fault(batch(MAX_BATCH + 1, "auto")) == (422, "requests")
    assert store.jobs.active() == []
    assert len(batch(MAX_BATCH, "lookup").json()["items"]) == MAX_BATCH


def test_a_full_queue_is_a_429_until_it_drains(serve, tuner):
    client = serve(tuner, max_queue=2)
    tuner.may_finish.clear()
    statuses = [post(client, stride=stride, wait_s=0).status_code for stride in (1, 2, 3, 2)]
    assert statuses == [202, 202, 429, 202]
    refused = post(client, stride=3)
    assert (fault(refused), refused.headers["Retry-After"]) == ((429, "queue"), "10")
    tuner.may_finish.set()
    assert [post(client, stride=stride).status_code for stride in (2, 3)] == [200, 200]


def test_one_import_is_applied_at_a_time(client, monkeypatch):
    entered, may_finish, read_export = threading.Event(), threading.Event(), transfer.read_export

    def held(*args, **keywords):
        entered.set()
        may_finish.wait(60)
        return read_export(*args, **keywords)

    monkeypatch.setattr(transfer, "read_export", held)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/v1/import", content=EXPORT)
        assert entered.wait(60)
        second = client.post("/v1/import", content=EXPORT)
        may_finish.set()
    assert (first.result().status_code, fault(second)) == (200, (429, "import"))
    assert client.post("/v1/import", content=EXPORT).json()["skipped"] == 2


def places(value, path=()):
    """The path of every value within it, and of an unknown field of every object."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else [0]:
            yield from places(value[key], (*path, key))
    if isinstance(value, dict):
        yield (*path, "unknown")


def replaced(value, path, new):
    if not path:
        return new
    copy, key = value.copy(), path[0]
    copy[key] = replaced(value[key], path[1:], new) if path[1:] else new
    return copy


FULL_REQUEST = {**FORWARD, "stride": [1, 1], "padding": [[1, 1], 1], "environment": {"cudnn": "9"}}
BODIES = [
    ("tune", FULL_REQUEST),
    ("tune", {"op": "bias_grad", "input": [1, 4, 8, 8], "output": [4]}),
    ("tune/batch", {"requests": [FULL_REQUEST]}),
    ("algorithms", FORWARD),
    ("pins", {"run_id": 1, "algorithm": "fft"}),
    ("bans", {"pattern": "fft"}),
    ("prune", {"older_than_days": 1}),
    ("import", json.loads(EXPORT.splitlines()[0])),
]


@pytest.mark.parametrize(("route", "body"), BODIES, ids=[route for route, _ in BODIES])
@pytest.mark.parametrize(
    "flood",
    [[1] * 2000, [{}] * 2000, {f"a{number}": 0 for number in range(2000)}],
    ids=["numbers", "objects", "fields"],
)
def test_a_long_list_or_object_anywhere_costs_few_errors(client, monkeypatch, route, body, flood):
    counts = []

    validate = TypeAdapter.validate_python

    def counting(*args, **keywords):
        try:
            return validate(*args, **keywords)
        except ValidationError as failure:
            counts.append(failure.error_count())
            raise

    monkeypatch.setattr(TypeAdapter, "validate_python", counting)
    for path in places(body):
        response = client.post(f"/v1/{route}", json=replaced(body, path, flood))
        assert '"status":422' in response.text, path
        assert len(response.text) < 1000, path
    assert max(counts, default=0) <= MAX_ITEMS


def test_a_long_list_is_named_and_fails_alone_in_a_batch(client):
    flood = {**FORWARD, "passes": [1] * 100_000}
    refused, answer = client.post("/v1/tune/batch", json={"requests": [flood, FORWARD]}).json()[
        "items"
    ]
    assert refused["error"] == {
        "status": 422,
        "field": "passes",
        "cause": "has 100,000 items, and the most is 64",
    }
    assert answer["results"]["forward"]["best"]


def test_only_the_start_of_a_long_text_is_quoted(client):
    long = "k" * 60_000
    assert fault(post(client, **{long: 1})) == (422, "k" * 60 + "...")
    replies = [
        client.post("/v1/import", content=EXPORT.replace('"kind":"cpu"', f'"kind":"{long}"')),
        client.post("/v1/import", content=f'{{"{long}":1,"{long}":2}}'),
        client.get("/v1/runs", params={long: 1}),
        client.get(f"/v1/{long}"),
        client.get("/v1/runs", headers={"Host": long}),
    ]
    assert [reply.status_code for reply in replies] == [422, 422, 422, 404, 403]
    assert max(len(reply.content) for reply in replies) < 5000


def test_a_query_and_a_form_have_limits(client):
    assert fault(client.get("/v1/runs", params=dict.fromkeys(map(str, range(65))))) == (
        422,
        "query",
    )
    assert fault(client.post("/tune", data={"padding": "1," * 50_000})) == (413, "body")
