"""Real servers that share one PostgreSQL."""

import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from convtune.db.store import Store
from tests.app.faults.nodes import answer_of, every_run, layer, node
from tests.app.helpers import eventually, post
from tests.postgres import empty_database

SERVERS, CLIENTS, PROBLEMS, PASSES = 4, 32, 50, 3


@pytest.fixture
def database():
    with empty_database() as url:
        yield url


def test_however_many_ask_each_problem_and_pass_is_tuned_once(database):
    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        # They start together, on a database that has no tables yet.
        nodes = [node(CONVTUNE_DB=database) for _ in range(SERVERS)]
        clients = [client for _, client in pool.map(stack.enter_context, nodes)]

        def ask_for_all(index):
            # Half go in one order, as a job's ranks do, and half in their own.
            numbers = list(range(PROBLEMS))
            if index % 8 >= SERVERS:
                random.Random(index).shuffle(numbers)
            given = {}
            with httpx.Client(base_url=clients[index % SERVERS].base_url, timeout=400) as client:
                for number in numbers:
                    response = client.post("/v1/tune", json={**layer(number), "wait_s": 300})
                    assert response.status_code == 200, response.text
                    for pass_, result in response.json()["results"].items():
                        given[number, pass_] = result["run_id"], result["best"]
            return given

        first, *others = pool.map(ask_for_all, range(CLIENTS))
        assert all(given == first for given in others)
        stored = Counter((run["problem_key"], run["pass"]) for run in every_run(clients[0]))
        assert list(stored.values()) == [1] * PROBLEMS * PASSES
        # A run that was made and thrown away would not show in the store.
        made = [
            float(line.split()[-1])
            for client in clients
            for line in client.get("/metrics").text.splitlines()
            if line.startswith("convtune_tuning_seconds_count")
        ]
        assert sum(made) == PROBLEMS * PASSES
        assert len(made) > 1


def test_another_node_takes_over_from_a_dead_one(database):
    with Store(database) as store, node(CONVTUNE_DB=database) as (process, client):
        slow = {"input": [8, 4, 128, 128], "effort": "thorough"}
        location = post(client, **slow, wait_s=0).headers["Location"]
        eventually(lambda: store.jobs.active()[0].state == "running")
        process.send_signal(signal.SIGKILL)
        (held,) = store.jobs.active()
        with node(CONVTUNE_DB=database) as (_, heir):
            assert answer_of(heir, location)["results"]["forward"]["best"]
        assert store.jobs.get([held.id])[held.id].attempts == 2
