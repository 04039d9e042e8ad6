"""Making a running service from the settings."""

from collections.abc import Iterator
from contextlib import contextmanager

from convtune.app.service import Service
from convtune.app.settings import Settings
from convtune.db.store import Store
from convtune.tuner.devices import find_devices
from convtune.tuner.tuning import Tuner


@contextmanager
def open_service(settings: Settings, *, tunes: bool = True) -> Iterator[Service]:
    """Without `tunes`, no device is looked for, so a broken GPU does not hide the history."""
    with Store(settings.db) as store:
        devices = find_devices(settings.backend) if tunes else []
        tuners = [Tuner(device, settings.tuner_options()) for device in devices]
        rules = settings.rules()
        with Service(store, tuners, lambda: rules) as service:
            yield service
