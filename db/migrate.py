"""Bringing a database's schema up to this release's."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from convtune.db.database import Database
from convtune.db.errors import SchemaError

_SCRIPTS = Path(__file__).parent / "migrations"


def migrate(database: Database) -> str:
    """Upgrade in one transaction, and return the revision. What is not ours is left untouched."""
    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    newest = known[0]
    if _revision(database, known) != newest:
        # Alembic reads the revision again under the lock, so nodes starting together migrate once.
        with database.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    database.dialect.adopt()
    database.revision = newest
    return newest


def _revision(database: Database, known: list[str]) -> str | None:
    with database.read() as connection:
        # Tables first: those of a migration that commits between the two reads are not foreign.
        tables = inspect(connection).get_table_names()
        revisions = MigrationContext.configure(connection).get_current_heads()
    if unknown := [revision for revision in revisions if revision not in known]:
        raise SchemaError(
            f"the database {database.name} has schema {unknown[0]}, from a newer release or "
            f"another program; this convtune knows up to {known[0]}. It was left untouched. "
            "Upgrade convtune, or set CONVTUNE_DB to another database."
        )
    if tables and not revisions:
        raise SchemaError(
            f"the database {database.name} holds another program's tables, such as {tables[0]}. "
            "It was left untouched. Set CONVTUNE_DB to another database."
        )
    return revisions[0] if revisions else None
