from datetime import UTC, datetime, timedelta

import pytest

from convtune.db.backlog import Backlog, backlogs
from convtune.db.packing import pack
from convtune.db.pruning import Pruned, prune
from convtune.db.tickets import Ticket
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import CPU_ENVIRONMENT, Device
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.results import Limits
from convtune.tuner.operations.parsing import parse_problem
from tests.made_up_runs import GPU, make_run

LONG = 600


def layer(batch):
    return parse_problem({"input": [batch, 64, 56, 56], "filter": [64, 64, 3, 3]})


def unstored(
    store, batch=1, effort="standard", passes=(Pass.FORWARD,), environment=GPU, problem=None, **more
):
    problem = problem or layer(batch)
    jobs = store.jobs.enqueue(environment.id, problem, passes, Effort(effort))
    asked = {"problem": problem, "passes": passes, "effort": effort, "limits": Limits()}
    return Ticket(environment=environment, jobs=jobs, **asked, **more)


def ask(store, *args, **more):
    return store.tickets.add(unstored(store, *args, **more))


def state(store, ticket):
    return store.tickets.get(ticket.id).state(store.jobs.get(ticket.jobs.values()))


def claim(store, uuid="GPU-1"):
    return store.jobs.claim(Device(index=0, uuid=uuid, environment=GPU, memory_bytes=1), LONG)


def finish(store, job):
    run = make_run(environment=GPU, problem=job.problem, pass_=job.pass_, effort=job.next_effort)
    return store.jobs.finish(job, pack(run))


def batches_in_order(store):
    """The same in the list as in the claims, which empty the queue."""
    listed = [ticket.problem.input[0] for ticket in store.tickets.waiting(99)]
    claimed = []
    while job := claim(store):
        claimed.append(job.problem.input[0])
        finish(store, job)
    assert listed == claimed
    return claimed


def test_less_effort_comes_first_then_time_at_stake_then_age(store):
    ask(store, 1, "thorough", calls=10**6)
    ask(store, 2)
    ask(store, 900)
    ask(store, 100, calls=3)
    ask(store, 200, calls=2)
    ask(store, 10, calls=500)
    ask(store, 3, "quick")
    assert batches_in_order(store) == [3, 10, 200, 100, 2, 900, 1]


def test_a_measured_layer_has_at_stake_only_its_distance_from_the_floor(store):
    runs = [
        make_run(us, environment=GPU, problem=layer(batch), effort="quick")
        for batch, us in ((900, 1), (1, 5000))
    ]
    store.runs.add(map(pack, runs))
    for batch in (900, 100, 1):
        ask(store, batch, calls=1)
    assert batches_in_order(store) == [1, 100, 900]


@pytest.mark.parametrize(
    "kind",
    [
        {"filter": [128, 1, 3, 3], "groups": 128},
        {"input": [32, 3, 112, 112], "filter": [64, 3, 3, 3]},
        {"input": [32, 64, 56, 56], "filter": [256, 64, 3, 3]},
        {"bias": True},
        {"layout": "channels_first"},
        {"layout": "channels_first", "filter": [2048, 128, 1, 1], "stride": 2},
        {"layout": "channels_first", "filter": [512, 128, 1, 1], "padding": 1},
        {"layout": "channels_first", "filter": [512, 128, 1, 1], "input": [32, 128, 49, 49]},
    ],
)
def test_a_kind_that_usually_gains_comes_before_a_larger_dense_layer(store, kind):
    dense = {"input": [64, 128, 56, 56], "filter": [128, 128, 3, 3], "layout": "channels_last"}
    for fields in (dense, dense | {"input": [32, 128, 56, 56]} | kind):
        ask(store, problem=parse_problem(fields), calls=1)
    assert batches_in_order(store) == [32, 64]


def test_a_1x1_that_needs_no_transpose_comes_after_a_smaller_layer_that_does(store):
    pointwise = {"input": [64, 64, 56, 56], "filter": [64, 64, 1, 1]}
    for fields in (pointwise, {"input": [32, 64, 56, 56], "filter": [64, 64, 2, 2]}):
        ask(store, problem=parse_problem(fields), calls=1)
    assert batches_in_order(store) == [32, 64]


def test_a_shared_job_has_the_place_of_whoever_still_needs_it_most(store):
    ask(store, 1, calls=5)
    ask(store, 2, calls=1)
    urgent = ask(store, 2, calls=100)
    assert [job.problem.input[0] for job in store.jobs.active()] == [2, 1]
    store.tickets.cancel(urgent.id)
    assert batches_in_order(store) == [1, 2]


def test_cancelling_stops_only_the_passes_that_nobody_else_waits_for(store):
    everything, forward_only = ask(store, passes=tuple(Pass)), ask(store)
    shared, own = claim(store), claim(store, "GPU-2")
    store.tickets.cancel(everything.id)
    assert (store.jobs.renew(shared, LONG), store.jobs.renew(own, LONG)) == (True, False)
    assert (finish(store, own), claim(store, "GPU-2")) == (None, None)
    assert store.tickets.waiting(9) == [forward_only]
    assert store.tickets.cancelled_among([everything.id, forward_only.id]) == {everything.id}
    finish(store, shared)
    assert (state(store, everything), state(store, forward_only)) == ("cancelled", "done")


def test_cancelling_takes_back_the_effort_that_it_added(store):
    ask(store)
    store.tickets.cancel(ask(store, effort="thorough").id)
    assert claim(store).effort is Effort.STANDARD


def test_a_request_made_again_after_its_cancelling_is_a_new_job(store):
    ask(store, label="keeps the pass queued")
    first = ask(store)
    assert ask(store).id == first.id
    store.tickets.cancel(first.id)
    again = ask(store)
    assert ask(store).id == again.id != first.id
    assert (state(store, first), state(store, again)) == ("cancelled", "queued")


def test_a_request_that_joins_a_job_as_it_is_cancelled_must_queue_again(store):
    first, joining = ask(store), unstored(store, label="late")
    store.tickets.cancel(first.id)
    assert store.tickets.add(joining) is None
    assert state(store, ask(store, label="late")) == "queued"


def test_a_job_that_has_ended_is_not_cancelled(store):
    ticket = ask(store)
    finish(store, claim(store))
    store.tickets.cancel(ticket.id)
    assert state(store, ticket) == "done"


def test_cancelled_jobs_are_pruned(store):
    store.tickets.cancel(ask(store).id)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert prune(store.database, tomorrow) == Pruned(runs=0, jobs=1, tickets=1)


@pytest.mark.parametrize("efforts", [("quick", "thorough"), ("thorough", "quick")])
def test_a_pass_wanted_both_quick_and_thorough_gets_the_quick_search_first(store, efforts):
    tickets = {effort: ask(store, effort=effort) for effort in efforts}
    finish(store, claim(store))
    assert store.tickets.waiting(9) == [tickets["thorough"]]
    assert state(store, tickets["quick"]) == "done"
    assert claim(store).next_effort is Effort.THOROUGH
    store.tickets.cancel(tickets["thorough"].id)
    assert (store.jobs.active(), state(store, tickets["quick"])) == ([], "done")


def test_one_thorough_job_gives_way_and_none_if_a_shorter_one_runs(store):
    for batch in (1, 2):
        ask(store, batch, "thorough")
    running = [claim(store, uuid) for uuid in ("GPU-1", "GPU-2")]
    ask(store, 3)
    ask(store, 4, "quick", environment=CPU_ENVIRONMENT)
    assert list(map(store.jobs.delays_quick, running)) == [False, False]
    standard = claim(store, "GPU-3")
    ask(store, 5, "quick")
    assert list(map(store.jobs.delays_quick, running)) == [False, False]
    finish(store, standard)
    assert list(map(store.jobs.delays_quick, running)) == [False, True]


def test_the_estimate_follows_the_environments_own_runs_of_each_effort(store):
    for batch, effort in enumerate(["quick", "standard", "standard", "standard"], 1):
        ask(store, batch, effort)
    ask(store, 4, label="shares a pass")
    timed = [(GPU, "standard", 4), (GPU, "standard", 8), (CPU_ENVIRONMENT, "quick", 100)]
    runs = [make_run(environment=e, effort=effort, duration_s=s) for e, effort, s in timed]
    store.runs.add(map(pack, runs))
    queue = {"environment_id": GPU.id, "running": 0, "queued": 4}
    assert backlogs(store.database) == [Backlog(**queue, estimate_s=None)]
    store.runs.add([pack(make_run(environment=GPU, effort="quick", duration_s=2))])
    assert backlogs(store.database) == [Backlog(**queue, estimate_s=20)]
    claim(store), claim(store, "GPU-2")
    queue |= {"running": 2, "queued": 2}
    assert backlogs(store.database) == [Backlog(**queue, estimate_s=10)]
