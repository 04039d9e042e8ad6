"""Alembic's scripts. A released revision is never edited; add another."""
