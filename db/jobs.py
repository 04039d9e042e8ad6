"""The queue: one row for each pass to tune, claimed under a lease."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.errors import QueueFullError
from convtune.db.packing import PackedRun
from convtune.db.runs import current_heads, insert_run, withdraw
from convtune.db.tables import JOB_IS_ACTIVE, current_runs, jobs, runs
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import Device
from convtune.tuner.core.problem import Pass, Problem
from convtune.tuner.operations.parsing import stored_problem
from convtune.tuner.search.trials import Progress

MAX_QUEUE = 10_000
_IDS_PER_QUERY = 500
_NO_PROGRESS = {"stage": None, "candidates_done": 0, "candidates_total": 0}

# A quick search costs a trainer about 70 ms, which less than this repays only after 6,000 steps.
_LOW_STAKE_US = 12


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class PassJob:
    id: int
    environment_id: str
    problem: Problem
    pass_: Pass
    effort: Effort
    """The most that anyone waiting for it has asked."""
    quick_wanted: bool
    """Someone who asked for a quick search is waiting for it."""
    stake_us: float
    """What tuning might save in a step, or 0 if nobody has said how often it is called."""
    label: str | None
    idle_only: bool
    """It measures a contended run again, and nobody is waiting for it."""
    state: JobState
    lease: str | None
    """Names one claim. Only its holder can renew or end the job."""
    attempts: int
    progress: Progress | None
    run_id: int | None
    run_effort: Effort | None
    field: str | None
    """The request's field at fault, if that is why it failed."""
    cause: str | None
    """Why it failed, or was put off."""

    @property
    def next_effort(self) -> Effort:
        """A thorough search takes minutes, so a quick one that is waited for is made first."""
        too_slow = self.quick_wanted and self.effort is Effort.THOROUGH
        return Effort.QUICK if too_slow else self.effort

    @property
    def has_low_stake(self) -> bool:
        return self.next_effort is Effort.QUICK and 0 < self.stake_us < _LOW_STAKE_US

    def satisfies(self, effort: Effort) -> bool:
        """A job that is queued again for more effort already answers those who asked for less."""
        return self.run_effort is not None and self.run_effort.rank >= effort.rank


_INSERT = jobs.insert().returning(jobs.c.id)
_BY_IDS = sa.select(jobs).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
_IN_ENVIRONMENT = jobs.c.environment_id == sa.bindparam("environment_id")
_LENGTH = sa.select(sa.func.count()).where(JOB_IS_ACTIVE, _IN_ENVIRONMENT)
_ACTIVE_OF_KEY = sa.select(jobs).where(
    JOB_IS_ACTIVE, _IN_ENVIRONMENT, jobs.c.problem_key == sa.bindparam("problem_key")
)
_THE_JOB = jobs.c.id == sa.bindparam("job")
_STILL_HELD = jobs.c.lease == sa.bindparam("held")
_CHANGE = jobs.update().where(_THE_JOB)
_CHANGE_HELD = _CHANGE.where(_STILL_HELD)
_CLAIM = _CHANGE.values(attempts=jobs.c.attempts + 1).returning(jobs)
_WANTED_EFFORT = sa.select(jobs.c.effort).where(_THE_JOB, _STILL_HELD)
_TO_REMEASURE = (
    sa.select(*runs.c["id", "environment_id", "problem_key", "pass", "problem", "effort", "label"])
    .join_from(current_runs, runs)
    .where(
        sa.text("current_runs.contended"),
        current_runs.c.environment_id == sa.bindparam("environment_id"),
        # No run made now could replace one dated later, so it would be measured again and again.
        runs.c.started_at <= sa.bindparam("now"),
        ~sa.exists().where(
            *(jobs.c[name] == runs.c[name] for name in ("environment_id", "problem_key", "pass")),
            jobs.c.state.in_(
                [JobState.QUEUED.value, JobState.RUNNING.value, JobState.FAILED.value]
            ),
            # One that failed would fail again, and would keep the worker alive for ever.
            sa.or_(jobs.c.state != JobState.FAILED.value, jobs.c.idle_only),
        ),
    )
    .order_by(current_runs.c.run_id)
    .limit(1)
)
_others = jobs.alias("others")
_OWN_IDS: sa.BindParameter[list[int]] = sa.bindparam("own_ids", expanding=True)
_CLAIMABLE = sa.select(jobs.c.id).where(
    JOB_IS_ACTIVE,
    _IN_ENVIRONMENT,
    jobs.c.idle_only <= sa.bindparam("idle"),
    jobs.c.claimable_at <= sa.bindparam("now"),
    # An outage can outlast a lease whose job is still being tuned.
    jobs.c.id.not_in(_OWN_IDS),
    # Two processes that tuned on one GPU at once would spoil each other's times.
    ~sa.exists().where(
        _others.c.state == JobState.RUNNING.value,
        _others.c.device_uuid == sa.bindparam("device_uuid"),
        _others.c.claimable_at > sa.bindparam("now"),
        _others.c.id.not_in(_OWN_IDS),
    ),
)
_QUEUE_ORDER: tuple[sa.ColumnElement[Any], ...] = (
    jobs.c.idle_only,
    ~jobs.c.quick_wanted,
    jobs.c.effort == Effort.THOROUGH.value,
    jobs.c.stake_us.desc(),
    jobs.c.id,
)
ACTIVE_ORDER = (jobs.c.state.desc(), *_QUEUE_ORDER)
"""The running jobs, and then the queue."""
_NEXT = _CLAIMABLE.order_by(*_QUEUE_ORDER).limit(1)
_QUICK_IS_WAITING = sa.exists().where(
    _IN_ENVIRONMENT,
    jobs.c.state == JobState.QUEUED.value,
    jobs.c.quick_wanted,
    jobs.c.claimable_at <= sa.bindparam("now"),
)
# One device is enough to make room, and none need if another will soon be free.
_ANOTHER_MAKES_ROOM = sa.exists().where(
    _IN_ENVIRONMENT,
    jobs.c.state == JobState.RUNNING.value,
    jobs.c.claimable_at > sa.bindparam("now"),
    ~_THE_JOB,
    sa.or_(
        jobs.c.effort != Effort.THOROUGH.value, jobs.c.quick_wanted, jobs.c.id > sa.bindparam("job")
    ),
)
_DELAYS_QUICK = sa.select(
    sa.exists().where(_THE_JOB, jobs.c.quick_wanted) | (_QUICK_IS_WAITING & ~_ANOTHER_MAKES_ROOM)
)


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enqueue(
        self,
        environment_id: str,
        problem: Problem,
        passes: Collection[Pass],
        effort: Effort,
        label: str | None = None,
        seen_runs: Collection[int] | None = None,
        max_queue: int = MAX_QUEUE,
    ) -> dict[Pass, int] | None:
        """Join each pass's active job, or add one, and return their ids. Raises QueueFullError.

        A pass is queued under `problem.for_pass`. `seen_runs` are those problems' current runs as
        the caller found them. If another has been stored since, nothing is queued and None is
        returned: the caller should look again.
        """
        shares = problem.shares(passes)
        where = {"environment_id": environment_id}
        # Nothing is promised to a caller until its ticket or its run is written, durably.
        with self._database.write(durable=False) as connection:
            active: dict[Pass, PassJob] = {}
            new: dict[Pass, dict[str, str]] = {}
            for problem_key, (owner, own) in shares.items():
                key = {**where, "problem_key": problem_key}
                if seen_runs is not None:
                    current = current_heads(connection, environment_id, problem_key)
                    if any(head.id not in seen_runs for head in current):
                        return None
                rows = connection.execute(_ACTIVE_OF_KEY, key).mappings()
                active |= {job.pass_: job for job in map(_job, rows) if job.pass_ in own}
                stored = {**key, "problem": owner.model_dump_json()}
                new |= {pass_: stored for pass_ in own if pass_ not in active}
            if new:
                length = connection.execute(_LENGTH, where).scalar_one()
                if length + len(new) > max_queue:
                    raise QueueFullError(f"it has {length} jobs, and the limit is {max_queue}")
            ids = {}
            for pass_ in passes:
                if job := active.get(pass_):
                    if job.idle_only or job.effort.rank < effort.rank:
                        most = max(job.effort, effort, key=lambda each: each.rank)
                        change = {"effort": most.value, "idle_only": False}
                        connection.execute(_CHANGE, {"job": job.id, **change})
                    ids[pass_] = job.id
                else:
                    row = {"pass": pass_.value, "effort": effort.value, "label": label}
                    ids[pass_] = _insert(connection, {**new[pass_], **row})
            return ids

    def enqueue_remeasurement(self, environment_id: str) -> bool:
        """Queue the oldest contended run for an idle GPU, and say whether there was one."""
        asking = {"environment_id": environment_id, "now": datetime.now(UTC)}
        with self._database.read() as connection:
            if connection.execute(_TO_REMEASURE, asking).first() is None:
                return False
        with self._database.write(durable=False) as connection:
            while run := connection.execute(_TO_REMEASURE, asking).mappings().first():
                job = {name: value for name, value in run.items() if name != "id"}
                try:
                    # Read back, as a job copied from a damaged run would stop the queue.
                    with connection.begin_nested():
                        read_jobs(connection, [_insert(connection, job | {"idle_only": True})])
                    return True
                except ValueError:
                    withdraw(connection, run["id"])
            return False

    def explain_wait(self, environment_id: str, cause: str) -> None:
        """Give the environment's queued jobs a cause, where they have none."""
        unexplained = sa.and_(
            jobs.c.state == JobState.QUEUED.value,
            jobs.c.environment_id == environment_id,
            jobs.c.cause.is_(None),
        )
        with self._database.read() as connection:
            if not connection.scalar(sa.select(sa.exists().where(unexplained))):
                return
        with self._database.write(durable=False) as connection:
            connection.execute(jobs.update().where(unexplained).values(cause=cause))

    def counts(self) -> dict[tuple[str, JobState], int]:
        """How many jobs are queued and running, by environment."""
        group = jobs.c["environment_id", "state"]
        query = sa.select(*group, sa.func.count()).where(JOB_IS_ACTIVE).group_by(*group)
        with self._database.read() as connection:
            return {(row[0], JobState(row[1])): row[2] for row in connection.execute(query)}

    def get(self, ids: Collection[int]) -> dict[int, PassJob]:
        with self._database.read() as connection:
            return read_jobs(connection, ids)

    def active(self, environment_id: str | None = None, limit: int = 100) -> list[PassJob]:
        """The running jobs, then the queue in order."""
        query = sa.select(jobs).where(JOB_IS_ACTIVE).order_by(*ACTIVE_ORDER).limit(limit)
        if environment_id:
            query = query.filter_by(environment_id=environment_id)
        with self._database.read() as connection:
            return [_job(row) for row in connection.execute(query).mappings()]

    def claim(
        self,
        device: Device,
        lease_s: float,
        *,
        idle: bool = False,
        beside: Collection[PassJob] = (),
    ) -> PassJob | None:
        """Take the first job of the device's environment that is queued or has lost its node.

        Less effort comes first, then more time at stake, then age. Jobs that are `idle_only`
        come last, and only if the device is `idle`. No job may be running on the device but the
        caller's own, which it is to run `beside`.
        """
        # Nodes ask again and again, and should not take the write lock to learn nothing.
        with self._database.read() as connection:
            if self._next_id(connection, device, idle, beside) is None:
                return None
        with self._database.write(durable=False) as connection:
            job_id = self._next_id(connection, device, idle, beside)
            if job_id is None:
                return None
            claim = {
                **_NO_PROGRESS,
                "job": job_id,
                "state": JobState.RUNNING.value,
                "lease": secrets.token_hex(8),
                "claimable_at": self._database.dialect.now(connection) + lease_s,
                "device_uuid": device.uuid,
                "cause": None,
            }
            return _job(connection.execute(_CLAIM, claim).mappings().one())

    def renew(self, job: PassJob, lease_s: float, progress: Progress | None = None) -> bool:
        """Extend the lease. False means that the job was cancelled, or another node has it."""
        if progress is None:
            return self._change(job, lease_s)
        return self._change(
            job,
            lease_s,
            stage=progress.stage,
            candidates_done=progress.done,
            candidates_total=progress.total,
        )

    def delays_quick(self, job: PassJob) -> bool:
        """Whether this running job is the one that keeps a quick search waiting."""
        with self._database.read() as connection:
            now = self._database.dialect.now(connection)
            asking = {"job": job.id, "environment_id": job.environment_id, "now": now}
            return bool(connection.scalar(_DELAYS_QUICK, asking))

    def put_back(self, job: PassJob, delay_s: float = 0.0, cause: str | None = None) -> None:
        queued = JobState.QUEUED.value
        self._change(job, delay_s, state=queued, lease=None, cause=cause, **_NO_PROGRESS)

    def fail(self, job: PassJob, cause: str, field: str | None = None) -> None:
        self._change(job, 0.0, state=JobState.FAILED.value, lease=None, cause=cause, field=field)

    def finish(self, job: PassJob, packed: PackedRun) -> int | None:
        """Store the run and end the job, as one. With the lease lost, store nothing."""
        made = Effort(packed.summary["effort"])
        with self._database.write() as connection:
            wanted = connection.scalar(_WANTED_EFFORT, {"job": job.id, "held": job.lease})
            if wanted is None:
                return None
            run_id, _ = insert_run(connection, packed)
            # Someone may have asked for more effort while this run was being made.
            state = JobState.DONE if made.rank >= Effort(wanted).rank else JobState.QUEUED
            ending = {
                **_NO_PROGRESS,
                "state": state.value,
                "lease": None,
                "claimable_at": 0.0,
                "run_id": run_id,
                "run_effort": made.value,
                "quick_wanted": False,
            }
            connection.execute(_CHANGE, {"job": job.id, **ending})
            return run_id

    def _change(self, job: PassJob, claimable_in_s: float, **values: Any) -> bool:
        with self._database.write(durable=False) as connection:
            values["claimable_at"] = self._database.dialect.now(connection) + claimable_in_s
            changed = connection.execute(_CHANGE_HELD, {"job": job.id, "held": job.lease, **values})
            return changed.rowcount == 1

    def _next_id(
        self, connection: sa.Connection, device: Device, idle: bool, beside: Collection[PassJob]
    ) -> int | None:
        asking = {
            "environment_id": device.environment.id,
            "device_uuid": device.uuid,
            "now": self._database.dialect.now(connection),
            "idle": idle,
            "own_ids": [job.id for job in beside],
        }
        job_id: int | None = connection.scalar(_NEXT, asking)
        return job_id


def read_jobs(connection: sa.Connection, ids: Collection[int]) -> dict[int, PassJob]:
    wanted, found = list(ids), {}
    for start in range(0, len(wanted), _IDS_PER_QUERY):
        chunk = {"ids": wanted[start : start + _IDS_PER_QUERY]}
        for job in map(_job, connection.execute(_BY_IDS, chunk).mappings()):
            found[job.id] = job
    return found


def _insert(connection: sa.Connection, row: Mapping[Any, Any]) -> int:
    fresh = {
        **_NO_PROGRESS,
        "state": JobState.QUEUED.value,
        "created_at": datetime.now(UTC),
        "claimable_at": 0.0,
        "attempts": 0,
    }
    job_id: int = connection.execute(_INSERT, {**fresh, **row}).scalar_one()
    return job_id


def _job(row: Mapping[Any, Any]) -> PassJob:
    stage, made = row["stage"], row["run_effort"]
    return PassJob(
        id=row["id"],
        environment_id=row["environment_id"],
        problem=stored_problem(row["problem"]),
        pass_=Pass(row["pass"]),
        effort=Effort(row["effort"]),
        quick_wanted=row["quick_wanted"],
        stake_us=row["stake_us"],
        label=row["label"],
        idle_only=row["idle_only"],
        state=JobState(row["state"]),
        lease=row["lease"],
        attempts=row["attempts"],
        progress=Progress(stage, row["candidates_done"], row["candidates_total"])
        if stage
        else None,
        run_id=row["run_id"],
        run_effort=Effort(made) if made else None,
        field=row["field"],
        cause=row["cause"],
    )
