"""The queue: one row for each pass to tune, claimed under a lease."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.packing import PackedRun
from convtune.db.runs import insert_run
from convtune.db.tables import JOB_IS_ACTIVE, current_runs, jobs
from convtune.tuner.effort import Effort
from convtune.tuner.environment import Device
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.search import Progress

_IDS_PER_QUERY = 500
_NO_PROGRESS = {"stage": None, "candidates_done": 0, "candidates_total": 0}


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Job:
    id: int
    environment_id: str
    problem: Problem
    pass_: Pass
    effort: Effort
    """The most that anyone waiting for it has asked."""
    label: str | None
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

    def satisfies(self, effort: Effort) -> bool:
        """A job that is queued again for more effort already answers those who asked for less."""
        return self.run_effort is not None and self.run_effort.rank >= effort.rank


_INSERT = jobs.insert().returning(jobs.c.id)
_BY_IDS = sa.select(jobs).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
_others = jobs.alias("others")
_NEXT = sa.select(sa.func.min(jobs.c.id)).where(
    JOB_IS_ACTIVE,
    jobs.c.environment_id == sa.bindparam("environment_id"),
    jobs.c.claimable_at <= sa.bindparam("now"),
    # Two processes that tuned on one GPU at once would spoil each other's times.
    ~sa.exists().where(
        _others.c.state == JobState.RUNNING.value,
        _others.c.device_uuid == sa.bindparam("device_uuid"),
        _others.c.claimable_at > sa.bindparam("now"),
    ),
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
    ) -> dict[Pass, int] | None:
        """Join each pass's active job, or add one, and return their ids.

        `seen_runs` are the problem's current runs as the caller found them. If another has been
        stored since, nothing is queued and None is returned: the caller should look again.
        """
        key = {"environment_id": environment_id, "problem_key": problem.key}
        with self._database.write() as connection:
            if seen_runs is not None:
                current = connection.scalars(sa.select(current_runs.c.run_id).filter_by(**key))
                if set(current) - set(seen_runs):
                    return None
            rows = connection.execute(sa.select(jobs).filter_by(**key).where(JOB_IS_ACTIVE))
            active = {job.pass_: job for job in map(_job, rows.mappings())}
            ids = {}
            for pass_ in passes:
                if job := active.get(pass_):
                    if job.effort.rank < effort.rank:
                        connection.execute(_update(job).values(effort=effort.value))
                    ids[pass_] = job.id
                    continue
                row = {
                    **key,
                    **_NO_PROGRESS,
                    "pass": pass_.value,
                    "problem": problem.model_dump_json(),
                    "effort": effort.value,
                    "label": label,
                    "state": JobState.QUEUED.value,
                    "created_at": datetime.now(UTC),
                    "claimable_at": 0.0,
                    "attempts": 0,
                }
                ids[pass_] = connection.execute(_INSERT, row).scalar_one()
            return ids

    def get(self, ids: Collection[int]) -> dict[int, Job]:
        wanted, found = list(ids), {}
        with self._database.read() as connection:
            for start in range(0, len(wanted), _IDS_PER_QUERY):
                chunk = {"ids": wanted[start : start + _IDS_PER_QUERY]}
                for job in map(_job, connection.execute(_BY_IDS, chunk).mappings()):
                    found[job.id] = job
        return found

    def active(self, limit: int = 100) -> list[Job]:
        """The running jobs, then the queue in order."""
        query = (
            sa.select(jobs)
            .where(JOB_IS_ACTIVE)
            .order_by(jobs.c.state.desc(), jobs.c.id)
            .limit(limit)
        )
        with self._database.read() as connection:
            return [_job(row) for row in connection.execute(query).mappings()]

    def claim(self, device: Device, lease_s: float) -> Job | None:
        """Take the oldest job of the device's environment that is queued or has lost its node."""
        # Idle nodes ask again and again, and should not take the write lock to learn nothing.
        with self._database.read() as connection:
            if self._next_id(connection, device) is None:
                return None
        with self._database.write() as connection:
            job_id = self._next_id(connection, device)
            if job_id is None:
                return None
            claimed = connection.execute(
                jobs.update()
                .where(jobs.c.id == job_id)
                .values(
                    **_NO_PROGRESS,
                    state=JobState.RUNNING.value,
                    lease=secrets.token_hex(8),
                    claimable_at=self._database.dialect.now(connection) + lease_s,
                    device_uuid=device.uuid,
                    attempts=jobs.c.attempts + 1,
                    cause=None,
                )
                .returning(jobs)
            )
            return _job(claimed.mappings().one())

    def renew(self, job: Job, lease_s: float, progress: Progress | None = None) -> bool:
        """Extend the lease. False means that it ran out and another node has the job."""
        if progress is None:
            return self._change(job, lease_s)
        return self._change(
            job,
            lease_s,
            stage=progress.stage,
            candidates_done=progress.done,
            candidates_total=progress.total,
        )

    def put_back(self, job: Job, delay_s: float = 0.0, cause: str | None = None) -> None:
        queued = JobState.QUEUED.value
        self._change(job, delay_s, state=queued, lease=None, cause=cause, **_NO_PROGRESS)

    def fail(self, job: Job, cause: str, field: str | None = None) -> None:
        self._change(job, 0.0, state=JobState.FAILED.value, lease=None, cause=cause, field=field)

    def finish(self, job: Job, packed: PackedRun) -> int | None:
        """Store the run and end the job, as one. With the lease lost, store nothing."""
        made = Effort(packed.summary["effort"])
        with self._database.write() as connection:
            wanted = connection.scalar(
                sa.select(jobs.c.effort).filter_by(id=job.id, lease=job.lease)
            )
            if wanted is None:
                return None
            run_id, _ = insert_run(connection, packed)
            # Someone may have asked for more effort while this run was being made.
            state = JobState.DONE if made.rank >= Effort(wanted).rank else JobState.QUEUED
            connection.execute(
                _update(job).values(
                    **_NO_PROGRESS,
                    state=state.value,
                    lease=None,
                    claimable_at=0.0,
                    run_id=run_id,
                    run_effort=made.value,
                )
            )
            return run_id

    def _change(self, job: Job, claimable_in_s: float, **values: Any) -> bool:
        with self._database.write() as connection:
            values["claimable_at"] = self._database.dialect.now(connection) + claimable_in_s
            change = _update(job).where(jobs.c.lease == job.lease).values(values)
            return connection.execute(change).rowcount == 1

    def _next_id(self, connection: sa.Connection, device: Device) -> int | None:
        asking = {
            "environment_id": device.environment.id,
            "device_uuid": device.uuid,
            "now": self._database.dialect.now(connection),
        }
        job_id: int | None = connection.scalar(_NEXT, asking)
        return job_id


def _update(job: Job) -> sa.Update:
    return jobs.update().where(jobs.c.id == job.id)


def _job(row: Mapping[Any, Any]) -> Job:
    stage, made = row["stage"], row["run_effort"]
    return Job(
        id=row["id"],
        environment_id=row["environment_id"],
        problem=Problem.model_validate_json(row["problem"]),
        pass_=Pass(row["pass"]),
        effort=Effort(row["effort"]),
        label=row["label"],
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
