"""Real servers, and looking at their processes."""

from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.app.helpers import running_server


@contextmanager
def node(*args, **environ):
    """A server's process, and a client of it."""
    with (
        running_server(*args, **environ) as (process, url),
        httpx.Client(base_url=url, timeout=180) as client,
    ):
        yield process, client


def layer(number):
    """A different small problem for each number."""
    return {"input": [1, 2, 8, 8 + number], "filter": [2, 2, 3, 3], "effort": "quick"}


def living_members(group):
    """The processes of a server's group, which its workers stay in even as orphans."""
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, own_group, *_ = stat.read_text().rpartition(")")[2].split()
            if int(own_group) == group and state != "Z":
                members.append(int(stat.parent.name))
    return members


def every_run(client):
    return client.get("/v1/runs", params={"limit": 1000}).json()["items"]


def answer_of(client, location):
    job = client.get(location, params={"wait_s": 150}).json()
    assert job["state"] == "done", job
    return job["answer"]
