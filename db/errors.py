"""The store's errors."""

from convtune.tuner.errors import ConvtuneError


class StoreError(ConvtuneError):
    """The database cannot be used now: it is locked, full, unreachable or damaged."""


class SchemaError(StoreError):
    """The database belongs to a newer release, or to another program."""
