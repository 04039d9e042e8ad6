import threading
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from convtune.app.application import create_app
from convtune.app.service.service import Service
from convtune.db.store import Store
from convtune.tuner.core.errors import TuningError
from convtune.tuner.search.tuner import Tuner
from tests.made_up_runs import make_run
from tests.own_settings import isolate


class ScriptedTuner(Tuner):
    """Raises whatever `errors` holds, and then makes a run as soon as `may_finish` is set."""

    def __init__(self, device):
        super().__init__(device)
        self.may_finish, self.entered = threading.Event(), threading.Event()
        self.may_finish.set()
        self.errors = []
        self.calls = 0
        self.stopped = False

    def tune(self, problem, pass_, effort, rules, observer, guesses):
        self.calls += 1
        self.observer, self.guesses = observer, guesses
        self.entered.set()
        self.may_finish.wait()
        if self.stopped:
            raise TuningError("the tuner was stopped")
        if self.errors:
            raise self.errors.pop(0)
        environment = self.device.environment
        return make_run(environment=environment, problem=problem, pass_=pass_, effort=effort)

    def close(self):
        self.stopped = True
        self.may_finish.set()


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    """No test reaches the developer's own database or service."""
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("CONVTUNE_BACKEND", "cpu")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store.db") as store:
        yield store


@pytest.fixture
def serve(store):
    """Starts a service on the store, and returns its client."""
    with ExitStack() as stack:

        def start(*tuners, **options):
            service = stack.enter_context(Service(store, tuners, **options))
            return stack.enter_context(TestClient(create_app(service), "http://localhost"))

        yield start


@pytest.fixture
def tuner(cpu_device):
    return ScriptedTuner(cpu_device)


@pytest.fixture
def client(serve, tuner):
    return serve(tuner)
