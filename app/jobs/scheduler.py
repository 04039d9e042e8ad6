"""One thread per device claims jobs, and gives each a thread that tunes and stores it."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from convtune.app.jobs.admission import Admission
from convtune.app.jobs.busy_policy import BusyPolicy, Contention, Sharing
from convtune.app.jobs.job_runner import JobRunner
from convtune.app.jobs.lease import Lease
from convtune.app.jobs.look_ahead import LookAhead
from convtune.db.errors import DamagedRunError, StoreError
from convtune.db.jobs import PassJob
from convtune.db.store import Store
from convtune.tuner.core.problem import Problem
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.run import Run
from convtune.tuner.search.tuner import Tuner

T = TypeVar("T")

_log = logging.getLogger(__name__)

LEASE_S = 10.0
_POLL_S = 0.5


class Scheduler:
    """This process's requests `wake` it; polling finds what other processes have queued."""

    def __init__(
        self,
        store: Store,
        tuner: Tuner,
        rules: Callable[[], Rules],
        on_change: Callable[[Problem, Run | None], None],
        lease_s: float = LEASE_S,
        poll_s: float = _POLL_S,
        sharing: Sharing | None = None,
    ) -> None:
        self.tuner = tuner
        self._store = store
        self._jobs = store.jobs
        self._look_ahead = LookAhead(store, tuner, rules)
        self._on_change = on_change
        self._lease_s = lease_s
        self._poll_s = poll_s
        self._wakeup = threading.Event()
        self._stopping = threading.Event()
        sharing = sharing or Sharing()
        self.busy_policy = BusyPolicy(tuner, sharing.when_busy, self._stopping)
        self._runner = JobRunner(store, tuner, rules, self.busy_policy, self._stopping)
        self._admission = Admission(sharing.workers, self.busy_policy.spare_bytes)
        self._idle_s = sharing.idle_s
        self._queue_was_empty = True
        self._searches = ThreadPoolExecutor(sharing.workers, f"search-{tuner.device.index}")
        self._thread = threading.Thread(
            target=self._serve, name=f"scheduler-{tuner.device.index}", daemon=True
        )

    def start(self) -> None:
        for unseen in self.busy_policy.cannot_see():
            _log.warning("on GPU %d, convtune cannot see %s", self.tuner.device.index, unseen)
        self._thread.start()

    def stop(self) -> None:
        """End the workers, and put the jobs in progress back in the queue."""
        self._stopping.set()
        self.wake()
        self.tuner.close()
        if self._thread.is_alive():
            self._thread.join()
        self._searches.shutdown()

    def wake(self) -> None:
        self._wakeup.set()

    def _serve(self) -> None:
        while not self._stopping.is_set():
            with self._surviving_bugs():
                self._step()

    @contextmanager
    def _surviving_bugs(self) -> Iterator[None]:
        """Or else the service would queue jobs that nothing takes."""
        try:
            yield
        except Exception:
            _log.exception("a job was dropped, and is taken again once its lease runs out")
            self._stopping.wait(self._lease_s)

    def _step(self) -> None:
        for run_id in self.busy_policy.overlapped():
            if marked := self._persist(partial(self._mark_contended, run_id)):
                self._on_change(marked.problem, None)
        if job := self._persist(self._claim):
            if self._admission.enter(job):
                self._searches.submit(self._search, job)
                self._look_ahead.update(busy=self.busy_policy.busy is not None)
            else:
                self._persist(partial(self._jobs.put_back, job))
            return
        if self._admission.jobs:
            # Most of a batch is queued only after its first jobs have been claimed.
            self._look_ahead.update(busy=self.busy_policy.busy is not None)
        self._release_if_idle()
        self._wakeup.wait(self._poll_s)
        self._wakeup.clear()
        if not self._admission.jobs:
            self.busy_policy.poll()

    def _search(self, job: PassJob) -> None:
        contention = Contention(job.idle_only, job.has_low_stake)
        rest = partial(self.busy_policy.rest, contention)
        with self._surviving_bugs(), Lease(self._jobs, job, self._lease_s, rest) as lease:
            run, record = self._runner.tune(job, lease, contention)
            self._persist(record)
            self._on_change(job.problem, run)
        self._admission.leave(job)
        self.wake()

    def _mark_contended(self, run_id: int) -> Run | None:
        with suppress(DamagedRunError):
            return self._store.runs.mark_contended(run_id)
        return None

    def _claim(self) -> PassJob | None:
        device, running = self.tuner.device, self._admission.jobs
        if not self._admission.has_room() or (running and not self.busy_policy.allows_several):
            return None
        if cause := self.busy_policy.busy:
            if self.busy_policy.waits:
                self._jobs.explain_wait(device.environment.id, cause)
                return None
            if self._queue_was_empty:
                # An idle GPU of the fleet, if there is one, should get to a new job first.
                self._stopping.wait(self._poll_s)
        idle = self.busy_policy.long_idle and not running
        job = self._jobs.claim(device, self._lease_s, idle=idle, beside=running)
        if job is None and idle and self._jobs.enqueue_remeasurement(device.environment.id):
            job = self._jobs.claim(device, self._lease_s, idle=idle)
        self._queue_was_empty = job is None
        return job

    def _release_if_idle(self) -> None:
        self.tuner.release(self._idle_s)
        if not (self._admission.jobs or self.tuner.worker_pid):
            self.tuner.stop_compiling()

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
            self._release_if_idle()
            if self._stopping.wait(self._poll_s):
                return None
