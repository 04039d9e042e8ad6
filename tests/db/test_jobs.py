from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from convtune.db import tables
from convtune.db.errors import QueueFullError, StoreError
from convtune.db.packing import pack
from convtune.db.tables import jobs
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import CPU_ENVIRONMENT, Device
from convtune.tuner.core.problem import Pass
from convtune.tuner.search.trials import Progress
from tests.made_up_runs import GPU, PROBLEM, make_run

LONG, EXPIRED = 600, -1


def enqueue(store, effort=Effort.STANDARD, pass_=Pass.FORWARD, environment=CPU_ENVIRONMENT, **more):
    ids = store.jobs.enqueue(environment.id, PROBLEM, [pass_], effort, **more)
    return ids and ids[pass_]


def reread(store, job):
    return store.jobs.get([job.id])[job.id]


def gpu(uuid):
    return Device(index=0, uuid=uuid, environment=GPU, memory_bytes=1)


def test_requests_at_once_share_a_job_and_one_node_claims_it(store, cpu_device):
    with ThreadPoolExecutor(6) as pool:
        (job_id,) = set(pool.map(lambda _: enqueue(store), range(12)))
        claims = list(pool.map(lambda _: store.jobs.claim(cpu_device, LONG), range(12)))
    assert [job.id for job in claims if job] == [job_id]
    assert enqueue(store) == job_id


def test_the_database_itself_refuses_a_second_active_job(store):
    enqueue(store)
    columns = [column for column in jobs.c if column.name != "id"]
    with pytest.raises(StoreError, match=r"(?i)unique"), store.database.write() as connection:
        connection.execute(jobs.insert().from_select(columns, sa.select(*columns)))


def test_a_node_takes_only_its_environments_jobs_and_a_gpu_only_one(store, cpu_device):
    first, second = (enqueue(store, pass_=pass_, environment=GPU) for pass_ in list(Pass)[:2])
    assert store.jobs.claim(cpu_device, LONG) is None
    assert store.jobs.claim(gpu("GPU-1"), LONG).id == first
    assert store.jobs.claim(gpu("GPU-1"), LONG) is None
    assert [job.state for job in store.jobs.active()] == ["running", "queued"]
    assert store.jobs.claim(gpu("GPU-2"), LONG).id == second


def test_a_lease_that_ran_out_passes_to_another_node(store, cpu_device):
    enqueue(store)
    dead = store.jobs.claim(cpu_device, EXPIRED)
    heir = store.jobs.claim(cpu_device, LONG)
    assert (heir.id, heir.attempts) == (dead.id, 2)
    assert not store.jobs.renew(dead, LONG)
    store.jobs.fail(dead, "too late")
    assert store.jobs.finish(dead, pack(make_run())) is None
    run_id = store.jobs.finish(heir, pack(make_run()))
    assert (reread(store, heir).state, reread(store, heir).run_id) == ("done", run_id)
    assert [run.run_id for run in store.runs.added_after(0, 10)] == [run_id]


def test_renewing_keeps_the_job_and_records_progress(store, cpu_device):
    enqueue(store)
    job = store.jobs.claim(cpu_device, EXPIRED)
    assert store.jobs.renew(job, LONG, Progress("screening", 3, 40))
    assert store.jobs.claim(cpu_device, LONG) is None
    assert reread(store, job).progress == Progress("screening", 3, 40)


def test_more_effort_asked_in_mid_run_queues_the_job_again(store, cpu_device):
    enqueue(store, Effort.QUICK)
    job = store.jobs.claim(cpu_device, LONG)
    assert enqueue(store, Effort.THOROUGH) == enqueue(store, Effort.QUICK) == job.id
    store.jobs.finish(job, pack(make_run(effort="quick")))
    again = store.jobs.claim(cpu_device, LONG)
    assert (again.id, again.effort) == (job.id, Effort.THOROUGH)
    assert again.satisfies(Effort.QUICK)
    assert not again.satisfies(Effort.STANDARD)


def test_a_run_stored_since_the_lookup_stops_a_second_tuning(store):
    (run_id,) = store.runs.add([pack(make_run())])
    assert enqueue(store, seen_runs=[]) is None
    assert store.jobs.active() == []
    assert enqueue(store, seen_runs=[run_id])


def test_a_deferred_job_lets_later_ones_by(store, cpu_device):
    _, later = (enqueue(store, pass_=pass_) for pass_ in list(Pass)[:2])
    store.jobs.put_back(store.jobs.claim(cpu_device, LONG), LONG, "no memory")
    assert store.jobs.claim(cpu_device, LONG).id == later
    assert store.jobs.claim(cpu_device, LONG) is None


def test_a_failed_job_does_not_block_a_new_one(store, cpu_device):
    failed = enqueue(store)
    store.jobs.fail(store.jobs.claim(cpu_device, LONG), "broken")
    assert enqueue(store) != failed


def test_a_full_queue_takes_no_new_job_but_can_be_joined(store):
    first = enqueue(store, max_queue=1)
    with pytest.raises(QueueFullError):
        enqueue(store, pass_=Pass.BACKWARD_DATA, max_queue=1)
    assert enqueue(store, max_queue=1) == first
    assert enqueue(store, environment=GPU, max_queue=1)
    assert store.jobs.counts() == {(CPU_ENVIRONMENT.id, "queued"): 1, (GPU.id, "queued"): 1}


def test_measuring_again_needs_an_idle_device_and_comes_last(store, cpu_device):
    store.runs.add([pack(make_run(contended=True))])
    assert not store.jobs.enqueue_remeasurement(GPU.id)
    assert store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    assert not store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    assert store.jobs.claim(cpu_device, LONG) is None
    asked_for = enqueue(store, pass_=Pass.BACKWARD_DATA)
    assert store.jobs.claim(cpu_device, LONG, idle=True).id == asked_for
    again = store.jobs.claim(cpu_device, LONG, idle=True)
    assert (again.idle_only, again.effort) == (True, Effort.STANDARD)
    store.jobs.fail(again, "broken")
    assert not store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)


@pytest.mark.parametrize("column", ["pass", "effort", "problem"])
def test_a_damaged_contended_run_is_passed_over(store, cpu_device, column):
    damaged, _ = store.runs.add(
        pack(make_run(contended=True, pass_=pass_)) for pass_ in ("forward", "backward_data")
    )
    with store.database.write() as connection:
        connection.execute(tables.runs.update().filter_by(id=damaged).values({column: "junk"}))
    assert store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    assert not store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    assert store.jobs.claim(cpu_device, LONG, idle=True).pass_ is Pass.BACKWARD_DATA


def test_a_request_that_joins_a_remeasurement_need_not_wait_for_idleness(store, cpu_device):
    store.runs.add([pack(make_run(contended=True))])
    store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    joined = enqueue(store, Effort.QUICK)
    job = store.jobs.claim(cpu_device, LONG)
    assert (job.id, job.effort) == (joined, Effort.STANDARD)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("effort", "due"), [("quick", True), ("standard", False)])
def test_a_later_clean_run_of_enough_effort_settles_a_contended_one(store, effort, due, order):
    runs = [make_run(contended=True), make_run(effort=effort)]
    store.runs.add(map(pack, runs[::order]))
    assert store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id) is due


def test_waiting_jobs_are_told_why(store):
    job_id = enqueue(store)
    store.jobs.explain_wait(GPU.id, "not theirs")
    store.jobs.explain_wait(CPU_ENVIRONMENT.id, "busy")
    assert store.jobs.get([job_id])[job_id].cause == "busy"


def test_a_contended_run_from_a_fast_clock_is_not_measured_until_it_can_be_replaced(store):
    ahead = datetime.now(UTC) + timedelta(hours=12)
    store.runs.add([pack(make_run(contended=True, started_at=ahead))])
    assert not store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    store.runs.add([pack(make_run(contended=True, pass_="backward_data"))])
    assert store.jobs.enqueue_remeasurement(CPU_ENVIRONMENT.id)
    assert [job.pass_ for job in store.jobs.active()] == [Pass.BACKWARD_DATA]
