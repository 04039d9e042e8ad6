"""Tunings that failed, and have not succeeded since."""

import sqlalchemy as sa

from convtune.db.database import Database
from convtune.db.jobs import JobState
from convtune.db.tables import jobs, runs

_KEY = ("environment_id", "problem_key", "pass")


def failed_job_ids(database: Database) -> list[int]:
    """The last failure of each key, the newest first."""
    later = jobs.alias("later")
    # By way of the runs, which are indexed by key where ended jobs are not.
    tuned_since = sa.exists().where(
        *(runs.c[name] == jobs.c[name] for name in _KEY),
        later.c.run_id == runs.c.id,
        later.c.id > jobs.c.id,
    )
    last = sa.func.max(jobs.c.id)
    query = (
        sa.select(last)
        .where(jobs.c.state == JobState.FAILED.value, ~tuned_since)
        .group_by(*jobs.c[_KEY])
        .order_by(last.desc())
    )
    with database.read() as connection:
        return list(connection.scalars(query))
