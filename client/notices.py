"""What a training job is told on standard error."""

import logging
import os
import sys
import time

# Not `warnings`, which a job may have turned into errors.
_log = logging.getLogger("convtune")

_LINE_EVERY_S = 10.0


class Warnings:
    """One for each topic, since a fault usually strikes every layer alike."""

    def __init__(self) -> None:
        self.given: dict[str, str] = {}

    def once(self, topic: str, message: str) -> None:
        if topic not in self.given:
            self.given[topic] = message
            _log.warning("convtune: %s", message)


def speaks_for_node() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"


class ProgressLine:
    """Rewritten in place on a terminal, and repeated now and then in a log."""

    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._due = 0.0

    def show(self, text: str) -> None:
        if speaks_for_node() and time.monotonic() >= self._due:
            self._due = time.monotonic() + (0.2 if self._in_place else _LINE_EVERY_S)
            self._write(f"\r\x1b[Kconvtune: {text}" if self._in_place else f"convtune: {text}\n")

    def clear(self) -> None:
        if self._in_place and self._due:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
