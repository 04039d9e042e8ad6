"""The export format: JSON Lines, one run a line. Every later release must read every version."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field, ValidationError

from convtune.app.service.damage_line import DamageLine
from convtune.app.terminal import printable
from convtune.db.errors import CorruptionError, DamagedRunError
from convtune.db.history import RunFilter, Text
from convtune.db.overrides import BAN_PATTERN
from convtune.db.store import Store
from convtune.db.transfer import labelled_ids
from convtune.tuner.core.algorithm import Name
from convtune.tuner.core.record import Record
from convtune.tuner.search.run import Run

RUN_FORMAT = "convtune-run"
BAN_FORMAT = "convtune-ban"
VERSION = 1


class ExportQuery(RunFilter):
    pins_and_bans: bool = Field(default=False, description="Add these runs' pins, and every ban")


class ExportLine(Record):
    """Each line carries the version, so that exports can be joined, split and filtered."""

    format: Literal["convtune-run"]
    version: int
    label: Text | None = None
    pin: Name | None = None
    run: Run


class BanLine(Record):
    format: Literal["convtune-ban"] = "convtune-ban"
    version: int = VERSION
    pattern: str = Field(pattern=BAN_PATTERN)


def export_lines(store: Store, wanted: ExportQuery) -> Iterator[str]:
    pins = {}
    if wanted.pins_and_bans:
        pins = {pin.run_id: pin.algorithm for pin in store.overrides.pins()}
        for ban in store.overrides.bans():
            yield BanLine(pattern=ban.pattern).model_dump_json() + "\n"
    for run_id, label in labelled_ids(store.database, wanted):
        try:
            if run := store.runs.whole(run_id):  # It may have been pruned since it was listed.
                yield export_line(run, label, pins.get(run_id))
        except (DamagedRunError, CorruptionError, ValidationError):
            yield DamageLine(run_id=run_id).model_dump_json() + "\n"


def export_line(run: Run, label: str | None, pin: str | None = None) -> str:
    line = ExportLine(format="convtune-run", version=VERSION, label=label, pin=pin, run=run)
    # The first release refuses a line with a pin, even a null one.
    return printable(line.model_dump_json(exclude=None if pin else {"pin"})) + "\n"
