"""kill -9 at seeded random moments, while jobs are being accepted, tuned and stored."""

import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.app.faults.nodes import answer_of, every_run, layer, living_members, node
from tests.app.helpers import eventually

ROUNDS = 20
REQUESTS_PER_ROUND = 5


class Ledger:
    """What the service has promised: jobs that it accepted, and runs that it answered with."""

    def __init__(self):
        self.accepted, self.acknowledged = [], {}
        self._numbers = itertools.count()

    def ask(self, client, wait_s):
        response = client.post("/v1/tune", json={**layer(next(self._numbers)), "wait_s": wait_s})
        assert response.status_code in (200, 202), response.text
        if response.status_code == 202:
            self.accepted.append(response.headers["Location"])
            return
        for result in response.json()["results"].values():
            self.acknowledged[result["run_id"]] = result["best"]

    def keep_asking(self, client):
        with suppress(httpx.TransportError):
            for index in range(REQUESTS_PER_ROUND):
                self.ask(client, 120 if index % 2 else 0)

    def settle(self, client):
        assert self.accepted and self.acknowledged
        for location in self.accepted:
            assert all(result["best"] for result in answer_of(client, location)["results"].values())
        for run_id, best in self.acknowledged.items():
            assert best in client.get(f"/v1/runs/{run_id}").json()["profiles"]
        keys = [(run["problem_key"], run["pass"]) for run in every_run(client)]
        assert len(keys) == len(set(keys))


def test_killing_the_server_loses_nothing_and_leaves_no_orphan(store):
    ledger, moments = Ledger(), random.Random(1)
    for round_ in range(ROUNDS):
        with node() as (process, client), ThreadPoolExecutor(1) as pool:
            # Half of the kills find the worker starting, and half find it at work.
            if round_ % 2:
                ledger.ask(client, 0)
                first = len(every_run(client))
                eventually(lambda client=client, first=first: len(every_run(client)) > first)
            asking = pool.submit(ledger.keep_asking, client)
            time.sleep(moments.uniform(0, 0.4))
            process.kill()
            asking.result()
        eventually(lambda: not living_members(process.pid))
    with node() as (process, client):
        ledger.ask(client, 120)
        ledger.settle(client)
        assert len(living_members(process.pid)) == 2, "a worker would have been seen"
    store.database.check()


def test_killing_the_worker_loses_nothing_and_leaves_no_orphan():
    ledger, moments, killed = Ledger(), random.Random(2), set()
    with node() as (process, client), ThreadPoolExecutor(1) as pool:
        for _ in range(ROUNDS):
            asking = pool.submit(ledger.keep_asking, client)
            (worker,) = eventually(lambda: set(living_members(process.pid)) - {process.pid})
            time.sleep(moments.uniform(0, 0.2))
            os.kill(worker, signal.SIGKILL)
            killed.add(worker)
            asking.result()
            ledger.ask(client, 120)
        ledger.settle(client)
        assert len(living_members(process.pid)) == 2
        assert len(killed) == ROUNDS
    assert not living_members(process.pid)
