"""Accepted requests. What the API calls a job is a ticket for up to one `PassJob` per pass."""

import hashlib
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import Field

from convtune.db.database import Database
from convtune.db.jobs import JobState, PassJob, read_jobs
from convtune.db.tables import tickets
from convtune.db.waits import PLACE_IN_QUEUE, add_wait, remove_waits
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import Environment
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.record import Record
from convtune.tuner.core.results import Limits
from convtune.tuner.operations.parsing import AnyProblem

_BY_ID = sa.select(tickets).where(tickets.c.id == sa.bindparam("id"))
_WAITING = (
    sa.select(tickets)
    .join(PLACE_IN_QUEUE, PLACE_IN_QUEUE.c.ticket_id == tickets.c.id)
    .order_by(PLACE_IN_QUEUE.c.place, tickets.c.created_at, tickets.c.id)
)


class Ticket(Record):
    """All that any node needs to answer the request once its jobs are done."""

    environment: Environment
    problem: AnyProblem
    passes: tuple[Pass, ...]
    effort: Effort
    limits: Limits
    jobs: dict[Pass, int]
    """A pass without a job is answered from the store."""
    label: str | None = None
    calls: float | None = None
    forced: bool = False
    id: str = Field(default="", exclude=True)
    """Given when it is stored. Identical requests in flight get the same one."""
    cancelled: bool = Field(default=False, exclude=True)

    def state(self, jobs: Mapping[int, PassJob]) -> JobState:
        pending = self.pending(jobs)
        states = {job.state for job in pending}
        if self.cancelled or JobState.CANCELLED in states:
            return JobState.CANCELLED
        if not pending:
            return JobState.DONE
        if JobState.FAILED in states:
            return JobState.FAILED
        begun = JobState.RUNNING in states or len(pending) < len(self.jobs)
        return JobState.RUNNING if begun else JobState.QUEUED

    def pending(self, jobs: Mapping[int, PassJob]) -> list[PassJob]:
        """Its jobs that have no run for it yet. One that is no longer stored ended long ago."""
        own = (jobs[job_id] for job_id in self.jobs.values() if job_id in jobs)
        return [job for job in own if not job.satisfies(self.effort)]


class Tickets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ticket: Ticket) -> Ticket | None:
        """Store it, so that it waits for its jobs, and return it with its id.

        None means that another's cancelling has cut a job short since it was joined: the caller
        should queue it again.
        """
        document = ticket.model_dump_json()
        ticket_id = _digest(document)
        with self._database.write() as connection:
            pending = ticket.pending(read_jobs(connection, ticket.jobs.values()))
            if any(job.state in (JobState.CANCELLED, JobState.DONE) for job in pending):
                return None
            # What was cancelled stays so, and the same request made again is a new job.
            while (stored := _read(connection, ticket_id)) and stored.cancelled:
                ticket_id = _digest(ticket_id)
            if stored is None:
                row = {"id": ticket_id, "created_at": datetime.now(UTC), "document": document}
                connection.execute(tickets.insert(), row)
                for job in pending:
                    add_wait(connection, ticket_id, job, ticket.effort, ticket.calls)
        return ticket.model_copy(update={"id": ticket_id})

    def get(self, ticket_id: str) -> Ticket | None:
        with self._database.read() as connection:
            return _read(connection, ticket_id)

    def waiting(self, limit: int, offset: int = 0) -> list[Ticket]:
        """Those with a pass still to tune, in the order of the queue."""
        with self._database.read() as connection:
            rows = connection.execute(_WAITING.limit(limit).offset(offset))
            return [_ticket(row) for row in rows.mappings()]

    def cancel(self, ticket_id: str) -> None:
        """Stop the jobs that only this ticket waits for. One that has ended is left as it is."""
        with self._database.write() as connection:
            if remove_waits(connection, ticket_id):
                connection.execute(tickets.update().filter_by(id=ticket_id).values(cancelled=True))

    def cancelled_among(self, ids: Collection[str]) -> set[str]:
        # Written into the statement, as more requests can wait than it could have parameters.
        wanted = sa.bindparam("ids", list(ids), sa.Text, expanding=True, literal_execute=True)
        query = sa.select(tickets.c.id).where(tickets.c.cancelled, tickets.c.id.in_(wanted))
        with self._database.read() as connection:
            return set(connection.scalars(query))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _read(connection: sa.Connection, ticket_id: str) -> Ticket | None:
    row = connection.execute(_BY_ID, {"id": ticket_id}).mappings().first()
    return None if row is None else _ticket(row)


def _ticket(row: sa.RowMapping) -> Ticket:
    columns = {"id": row["id"], "cancelled": row["cancelled"]}
    return Ticket.model_validate_json(row["document"]).model_copy(update=columns)
