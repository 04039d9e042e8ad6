"""Logging, to standard error."""

import logging


def configure_logging(level: str) -> None:
    """Other libraries log only their warnings."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("convtune").setLevel(level.upper())
