"""What the reader of a format is given, and what it must offer."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from convtune.app.workloads.entry import Entry
from convtune.tuner.core.text import decode

_MARKDOWN_FENCE = re.compile(r"```(?<![^\n]```)\w* *$", re.MULTILINE)


@dataclass(frozen=True)
class ShapeFile:
    data: bytes
    defaults: Mapping[str, Any]
    """The fields that flags give for the whole file."""
    axes: Mapping[str, int]
    """By name, the sizes of a model's dynamic axes."""

    @functools.cached_property
    def text(self) -> str:
        """With line feeds for line ends, and no byte-order mark or Markdown fence."""
        # Files that were joined have marks in the middle, and DOS tools end one with Ctrl-Z.
        text = decode(self.data).replace("\ufeff", "").rstrip("\x1a")
        # What is copied from a web page has no-break spaces.
        text = text.replace("\u00a0", " ")
        return _MARKDOWN_FENCE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


class Reader(Protocol):
    """A module of `readers`."""

    def recognises(self, file: ShapeFile) -> bool: ...

    def read(self, file: ShapeFile) -> Iterable[Entry]:
        """Raises InvalidInputError, and logs a warning of whatever it leaves out."""
