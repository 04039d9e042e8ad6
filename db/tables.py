"""The present schema. A change here needs a migration, and a test compares the two."""

from collections.abc import Callable
from datetime import UTC, datetime

import sqlalchemy as sa

metadata = sa.MetaData()


class UtcDateTime(sa.TypeDecorator[datetime]):
    """SQLite drops a time's zone, so every time goes in and comes out as UTC.

    It also holds whatever is put there. What is no time comes out as None.
    """

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def result_processor(
        self, dialect: sa.Dialect, coltype: object
    ) -> Callable[[object], datetime | None]:
        return _read_time


def _read_time(stored: object) -> datetime | None:
    try:
        time = stored if isinstance(stored, datetime) else datetime.fromisoformat(str(stored))
    except ValueError:
        return None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


# SQLite numbers rows only in a column of exactly this type, which there has 64 bits.
_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

HAS_FAULTS = sa.text("wrong_count + failed_count > 0")
IS_CONTENDED = sa.text("contended")
JOB_IS_ACTIVE = sa.text("state IN ('queued', 'running')")
"""Conditions of partial indexes, which a query uses only if it repeats them to the letter."""

environments = sa.Table(
    "environments",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("backend", sa.Text, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("cudnn", sa.Text),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False, unique=True),
    sa.Column("environment_id", sa.ForeignKey("environments.id"), nullable=False),
    sa.Column("problem_key", sa.Text, nullable=False),
    sa.Column("pass", sa.Text, nullable=False),
    sa.Column("effort", sa.Text, nullable=False),
    sa.Column("search_version", sa.Integer, nullable=False),
    sa.Column("contended", sa.Boolean, nullable=False),
    sa.Column("imported", sa.Boolean, nullable=False),
    sa.Column("started_at", UtcDateTime, nullable=False),
    sa.Column("duration_s", sa.Double, nullable=False),
    sa.Column("label", sa.Text),
    sa.Column("op", sa.Text, nullable=False),
    sa.Column("dtype", sa.Text, nullable=False),
    sa.Column("layout", sa.Text, nullable=False),
    sa.Column("shape", sa.Text, nullable=False),
    sa.Column("winner_kind", sa.Text),
    sa.Column("winner_name", sa.Text),
    sa.Column("winner_us", sa.Double),
    sa.Column("winner_spread_us", sa.Double),
    sa.Column("winner_workspace_bytes", sa.BigInteger),
    sa.Column("speedup_vs_heuristic", sa.Double),
    sa.Column("speedup_vs_best_cudnn", sa.Double),
    sa.Column("candidate_count", sa.Integer, nullable=False),
    sa.Column("wrong_count", sa.Integer, nullable=False),
    sa.Column("failed_count", sa.Integer, nullable=False),
    sa.Column("problem", sa.Text, nullable=False),
    sa.Column("shape_words", sa.Text, nullable=False, server_default=""),
    sa.Column("representative", sa.Boolean, nullable=False, server_default=sa.false()),
    *(
        sa.Index(f"runs_by_{name}", name, "started_at", "id")
        for name in (
            *("problem_key", "environment_id", "label", "op", "pass", "dtype", "layout"),
            *("winner_kind", "winner_name"),
        )
    ),
    *(
        sa.Index(f"runs_by_{name}", name, "id")
        for name in (
            *("started_at", "duration_s", "shape", "winner_us"),
            *("speedup_vs_heuristic", "speedup_vs_best_cudnn"),
        )
    ),
    sa.Index(
        "runs_with_faults", "started_at", "id", sqlite_where=HAS_FAULTS, postgresql_where=HAS_FAULTS
    ),
    sa.Index("runs_by_key", "problem_key", "environment_id", "pass", "started_at", "id"),
    sa.Index("runs_by_shape_words", "shape_words"),
    sa.Index("runs_by_origin", "environment_id", "imported"),
    # It holds all that totals and comparisons read, so that they never visit the table.
    sa.Index(
        "runs_by_representative",
        *("representative", "environment_id", "problem_key", "pass", "contended", "winner_us"),
        *("winner_spread_us", "speedup_vs_best_cudnn", "speedup_vs_heuristic", "candidate_count"),
        *("wrong_count", "failed_count", "winner_kind", "winner_name", "id"),
    ),
    # An id stays in answers and bookmarks, so a deleted run's is never given again.
    sqlite_autoincrement=True,
)
"""One narrow row per run: all that a history page needs, and no profiles.

One run of each key is `representative`: a clean one before a contended one, then one of at least
standard effort, then the newest. It is always among `current_runs`, and so is never pruned.
"""


def measured(name: str) -> sa.ColumnElement[float]:
    """A run's time or speed-up, or NULL where damage has left SQLite with text in its place."""
    return sa.func.nullif(sa.cast(runs.c[name], sa.Double), 0, type_=sa.Double)


run_documents = sa.Table(
    "run_documents",
    metadata,
    sa.Column("run_id", _Id, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("finalists", sa.LargeBinary, nullable=False),
    sa.Column("whole", sa.LargeBinary, nullable=False),
)
"""Each run as compressed JSON: whole, and cut down to the few profiles that can win."""

current_runs = sa.Table(
    "current_runs",
    metadata,
    sa.Column("problem_key", sa.Text, primary_key=True),
    sa.Column("environment_id", sa.Text, primary_key=True),
    sa.Column("pass", sa.Text, primary_key=True),
    sa.Column("effort", sa.Text, primary_key=True),
    sa.Column("contended", sa.Boolean, primary_key=True),
    sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), nullable=False, unique=True),
    sa.Index(
        "awaiting_an_idle_gpu",
        "environment_id",
        "run_id",
        sqlite_where=IS_CONTENDED,
        postgresql_where=IS_CONTENDED,
    ),
)
"""The newest run of each sort, less contended ones that have been measured again.

No other can answer a request unless it is pinned, however long the history.
"""

labels = sa.Table(
    "labels",
    metadata,
    *(
        sa.Column(name, sa.Text, primary_key=True)
        for name in ("label", "environment_id", "problem_key", "pass", "asked_key")
    ),
    sa.Column("calls", sa.Double),
)
"""Each pass that was asked for under a label, whether or not that made a run.

`problem_key` is its runs'. `asked_key` is the request's, as several problems can share a run.
"""

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("environment_id", sa.Text, nullable=False),
    sa.Column("problem_key", sa.Text, nullable=False),
    sa.Column("pass", sa.Text, nullable=False),
    sa.Column("problem", sa.Text, nullable=False),
    sa.Column("effort", sa.Text, nullable=False),
    sa.Column("label", sa.Text),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("claimable_at", sa.Double, nullable=False),
    sa.Column("idle_only", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("quick_wanted", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("stake_us", sa.Double, nullable=False, server_default="0"),
    sa.Column("lease", sa.Text),
    sa.Column("device_uuid", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("candidates_done", sa.Integer, nullable=False),
    sa.Column("candidates_total", sa.Integer, nullable=False),
    sa.Column("run_id", _Id, sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
    sa.Column("run_effort", sa.Text),
    sa.Column("field", sa.Text),
    sa.Column("cause", sa.Text),
    sa.Index(
        "one_active_job",
        "environment_id",
        "problem_key",
        "pass",
        unique=True,
        sqlite_where=JOB_IS_ACTIVE,
        postgresql_where=JOB_IS_ACTIVE,
    ),
    sa.Index("jobs_by_state", "state", "environment_id", "id"),
    sqlite_autoincrement=True,
)
"""One pass to tune. `claimable_at` ends a running job's lease, or a queued job's deferral."""

tickets = sa.Table(
    "tickets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("document", sa.Text, nullable=False),
    sa.Column("cancelled", sa.Boolean, nullable=False, server_default=sa.false()),
)
"""Requests that needed tuning."""

waits = sa.Table(
    "waits",
    metadata,
    sa.Column("ticket_id", sa.ForeignKey("tickets.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True, index=True),
    sa.Column("effort", sa.Text, nullable=False),
    sa.Column("stake_us", sa.Double, nullable=False),
)
"""What a ticket asks of one of its jobs. `stake_us` is what tuning might save in a step."""

pins = sa.Table(
    "pins",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("environment_id", sa.Text, nullable=False),
    sa.Column("problem_key", sa.Text, nullable=False),
    sa.Column("pass", sa.Text, nullable=False),
    sa.Column("run_id", _Id, sa.ForeignKey("runs.id"), nullable=False, unique=True),
    sa.Column("algorithm", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.UniqueConstraint("environment_id", "problem_key", "pass"),
    sqlite_autoincrement=True,
)
"""An operator's choice for a key, and the run that checked it."""

bans = sa.Table(
    "bans",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("pattern", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sqlite_autoincrement=True,
)
"""Patterns of algorithm names that no node may try or answer with."""
