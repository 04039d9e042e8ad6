"""One thread per device, which claims jobs, tunes them and stores the runs."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from convtune.app.lease import Lease, LeaseLostError
from convtune.db.errors import StoreError
from convtune.db.jobs import Job, Jobs
from convtune.db.packing import pack
from convtune.tuner.errors import ConvtuneError, DeviceBusyError, InvalidInputError
from convtune.tuner.rules import Rules
from convtune.tuner.tuning import Tuner

T = TypeVar("T")

_log = logging.getLogger(__name__)

LEASE_S = 10.0
_POLL_S = 0.5
_BUSY_DELAY_S = 5.0


class Scheduler:
    """This process's requests `wake` it; polling finds what other processes have queued."""

    def __init__(
        self,
        jobs: Jobs,
        tuner: Tuner,
        rules: Callable[[], Rules],
        on_change: Callable[[Job], None],
        lease_s: float = LEASE_S,
        poll_s: float = _POLL_S,
    ) -> None:
        self.tuner = tuner
        self._jobs = jobs
        self._rules = rules
        self._on_change = on_change
        self._lease_s = lease_s
        self._poll_s = poll_s
        self._bell = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._serve, name=f"scheduler-{tuner.device.index}", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End the worker, and put a job in progress back in the queue."""
        self._stopping.set()
        self.wake()
        self.tuner.close()
        if self._thread.is_alive():
            self._thread.join()

    def wake(self) -> None:
        self._bell.set()

    def _serve(self) -> None:
        while not self._stopping.is_set():
            try:
                self._step()
            except Exception:
                # Were the thread to end, the service would queue jobs that nothing takes.
                _log.exception("a job was dropped, and is taken again once its lease runs out")
                self._stopping.wait(self._lease_s)

    def _step(self) -> None:
        job = self._persist(partial(self._jobs.claim, self.tuner.device, self._lease_s))
        if job is None:
            self._bell.wait(self._poll_s)
            self._bell.clear()
            return
        with Lease(self._jobs, job, self._lease_s) as lease:
            self._persist(self._tune(job, lease))
        self._on_change(job)

    def _tune(self, job: Job, lease: Lease) -> Callable[[], object]:
        """Make the run, and return the write that records how it ended."""
        what = f"{job.problem.describe()} {job.pass_}"
        try:
            run = self.tuner.tune(job.problem, job.pass_, job.effort, self._rules(), lease)
            return partial(self._jobs.finish, job, pack(run, job.label))
        except DeviceBusyError as error:
            _log.info("%s is put off: %s", what, error)
            return partial(self._jobs.put_back, job, _BUSY_DELAY_S, str(error))
        except InvalidInputError as error:
            return partial(self._jobs.fail, job, error.cause, error.field)
        except Exception as error:
            if self._stopping.is_set() or isinstance(error, LeaseLostError):
                return partial(self._jobs.put_back, job)
            # A bug fails the job too: it would meet the same bug if it were taken again.
            expected = isinstance(error, ConvtuneError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            _log.error("%s could not be tuned: %s", what, cause, exc_info=not expected)
            return partial(self._jobs.fail, job, cause)

    def _persist(self, operation: Callable[[], T]) -> T | None:
        """Try until the database is back, so that a finished run is not lost to a short fault."""
        warned = False
        while True:
            try:
                return operation()
            except StoreError as error:
                if not warned:
                    _log.warning("%s; trying again until it can", error)
                warned = True
            if self._stopping.wait(self._poll_s):
                return None
