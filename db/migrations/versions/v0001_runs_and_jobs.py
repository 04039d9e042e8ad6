"""Runs, jobs, tickets, pins and bans."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    _create_runs()
    _create_jobs()
    _create_overrides()


def _create_runs() -> None:
    op.create_table(
        "environments",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "backend device"),
        *_optional(sa.Text, "cudnn"),
    )
    op.create_table(
        "runs",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False, unique=True),
        sa.Column("environment_id", sa.Text, sa.ForeignKey("environments.id"), nullable=False),
        *_required(sa.Text, "problem_key pass effort op dtype layout shape"),
        *_required(sa.Integer, "search_version candidate_count wrong_count failed_count"),
        *_required(sa.Boolean, "contended imported"),
        *_required(_TIME, "started_at"),
        *_required(sa.Double, "duration_s"),
        *_optional(sa.Text, "label winner_kind winner_name"),
        *_optional(sa.Double, "winner_us winner_spread_us"),
        *_optional(sa.BigInteger, "winner_workspace_bytes"),
        *_optional(sa.Double, "speedup_vs_heuristic speedup_vs_best_cudnn"),
        *_required(sa.Text, "problem"),
        sqlite_autoincrement=True,
    )
    filters = "problem_key environment_id label op pass dtype layout winner_kind winner_name"
    for name in filters.split():
        op.create_index(f"runs_by_{name}", "runs", [name, "started_at", "id"])
    orders = "started_at duration_s shape winner_us speedup_vs_heuristic speedup_vs_best_cudnn"
    for name in orders.split():
        op.create_index(f"runs_by_{name}", "runs", [name, "id"])
    op.create_index(
        "runs_with_faults", "runs", ["started_at", "id"], **_where("wrong_count + failed_count > 0")
    )
    op.create_table(
        "run_documents",
        sa.Column("run_id", _ID, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        *_required(sa.LargeBinary, "finalists whole"),
    )
    op.create_table(
        "current_runs",
        *_required(sa.Text, "problem_key environment_id pass effort"),
        *_required(sa.Boolean, "contended"),
        sa.Column("run_id", _ID, sa.ForeignKey("runs.id"), nullable=False, unique=True),
        sa.PrimaryKeyConstraint("problem_key", "environment_id", "pass", "effort", "contended"),
    )
    op.create_index(
        "awaiting_an_idle_gpu", "current_runs", ["environment_id", "run_id"], **_where("contended")
    )


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", _ID, primary_key=True),
        *_required(sa.Text, "environment_id problem_key pass problem effort state"),
        *_required(_TIME, "created_at"),
        *_required(sa.Double, "claimable_at"),
        sa.Column("idle_only", sa.Boolean, nullable=False, server_default=sa.false()),
        *_required(sa.Integer, "attempts candidates_done candidates_total"),
        *_optional(sa.Text, "label lease device_uuid stage run_effort field cause"),
        sa.Column("run_id", _ID, sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "one_active_job",
        "jobs",
        ["environment_id", "problem_key", "pass"],
        unique=True,
        **_where("state IN ('queued', 'running')"),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "environment_id", "id"])
    op.create_table(
        "tickets",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(_TIME, "created_at"),
        *_required(sa.Text, "document"),
    )


def _create_overrides() -> None:
    op.create_table(
        "pins",
        sa.Column("id", _ID, primary_key=True),
        *_required(sa.Text, "environment_id problem_key pass algorithm"),
        sa.Column("run_id", _ID, sa.ForeignKey("runs.id"), nullable=False, unique=True),
        *_required(_TIME, "created_at"),
        sa.UniqueConstraint("environment_id", "problem_key", "pass"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bans",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("pattern", sa.Text, nullable=False, unique=True),
        *_required(_TIME, "created_at"),
        sqlite_autoincrement=True,
    )
