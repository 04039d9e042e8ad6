from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from convtune.db.errors import StoreError
from convtune.db.packing import pack
from convtune.db.tables import jobs
from convtune.tuner.effort import Effort
from convtune.tuner.environment import CPU_ENVIRONMENT, Device
from convtune.tuner.problem import Pass
from convtune.tuner.search import Progress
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
