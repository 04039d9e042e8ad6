import pytest

from convtune.app.commands.connection.local import LocalConnection
from convtune.app.commands.submitting import submit_ahead
from convtune.app.commands.tuning import tune_all
from tests.app.helpers import FORWARD

REQUESTS = [FORWARD | {"input": [batch, 4, 8, 8], "mode": "force"} for batch in range(1, 13)]


def connection_to(client):
    return LocalConnection(client.app, None)


def queued_batches(store):
    return sorted(job.problem.input[0] for job in store.jobs.active())


@pytest.mark.parametrize("max_queue", [1, 100])
def test_each_request_is_tuned_once_and_answered_in_order(serve, tuner, max_queue):
    replies = tune_all(connection_to(serve(tuner, max_queue=max_queue)), REQUESTS)
    assert [reply.body["problem"]["input"][0] for reply in replies] == list(range(1, 13))
    assert (tuner.calls, {reply.results["forward"]["cached"] for reply in replies}) == (12, {False})


def test_only_a_few_wait_in_the_queue(client, store, tuner):
    tuner.may_finish.clear()
    items = submit_ahead(connection_to(client), REQUESTS)
    assert [(next(items), queued_batches(store))[1] for _ in range(2)] == [
        [1, 2, 3, 4, 5],
        [1, 2, 3, 4, 5, 6],
    ]
