"""The tuner: it makes runs on one device, through workers that it starts as needed."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from convtune.tuner.core.effort import BUDGETS, Effort
from convtune.tuner.core.environment import Device
from convtune.tuner.core.files import FOLDER_VARIABLE
from convtune.tuner.core.problem import Pass, Problem
from convtune.tuner.core.task import Task
from convtune.tuner.kernels.module import OLDEST_ARCHITECTURE
from convtune.tuner.measure.devices import check_tunable, open_backend
from convtune.tuner.measure.precompiler import CompileOrder, Precompiler
from convtune.tuner.measure.profiler import BackendFactory, MemoryPolicy
from convtune.tuner.measure.remote_profiler import HANG_TIMEOUT_S, RemoteProfiler
from convtune.tuner.measure.worker_pool import WorkerPool
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.guesses import NO_GUESSES, Guesses
from convtune.tuner.search.run import Run
from convtune.tuner.search.search import Search
from convtune.tuner.search.trials import Progress


@dataclass(frozen=True)
class TunerOptions:
    memory: MemoryPolicy = field(default_factory=MemoryPolicy)
    cache_dir: Path | None = None
    """Where compiled kernels are kept; None means the user's cache folder."""
    hang_timeout_s: float = HANG_TIMEOUT_S
    """What a call to the worker is given; large problems add to it."""
    backend_factory: BackendFactory = open_backend


class UpcomingPass(NamedTuple):
    task: Task
    effort: Effort
    guesses: Guesses

    def compile_order(self) -> CompileOrder:
        budget = BUDGETS[self.effort]
        shortlist = 0 if self.guesses.may_suffice(budget) else budget.shortlist
        return CompileOrder(self.task, self.guesses.algorithms, shortlist, budget.rival_share)


class Observer:
    """Hooks that are called on the tuning thread. An exception from one ends the run."""

    def progress(self, progress: Progress) -> None:
        """A candidate has been dealt with."""

    def rest(self, busy_s: float) -> None:
        """The device worked for `busy_s`, and no run can use it until this returns.

        Time spent here does not count against the effort's budget.
        """


class Tuner:
    """Any thread may use it. Runs that are made at once have a worker each, and take turns."""

    def __init__(self, device: Device, options: TunerOptions | None = None) -> None:
        self.device = device
        self.options = options or TunerOptions()
        self._closed = False
        self._lock = threading.Lock()
        cache, target = self.options.cache_dir, device.target
        environ = {FOLDER_VARIABLE: str(cache)} if cache else {}
        self.workers = WorkerPool(device, self.options.backend_factory, environ)
        runs_kernels = target and target.architecture >= OLDEST_ARCHITECTURE
        self._precompiler = Precompiler(target, environ) if target and runs_kernels else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def worker_pid(self) -> int | None:
        """Of the oldest worker."""
        return next(iter(self.workers.pids(starting=True)), None)

    def tune(
        self,
        problem: Problem,
        pass_: Pass,
        effort: Effort = Effort.STANDARD,
        rules: Rules | None = None,
        observer: Observer | None = None,
        guesses: Guesses = NO_GUESSES,
    ) -> Run:
        """Raises InvalidInputError, DeviceBusyError, BackendUnavailableError or TuningError."""
        check_tunable(problem, self.device)
        started_at, start = datetime.now(UTC), time.monotonic()
        task, environment = problem.task(pass_), self.device.environment
        rules, observer = rules or Rules(), observer or Observer()
        memory, hang_timeout_s = self.options.memory, self.options.hang_timeout_s
        with RemoteProfiler(self.workers, task, memory, hang_timeout_s, observer.rest) as profiler:
            search = Search(
                profiler,
                BUDGETS[effort],
                guesses,
                lambda algorithm: rules.objection(task, algorithm, environment),
                observer.progress,
            )
            profiles = search.run()
        return Run(
            environment=environment,
            problem=problem,
            pass_=pass_,
            effort=effort,
            started_at=started_at,
            duration_s=round(time.monotonic() - start, 3),
            baseline=search.baseline,
            profiles=tuple(profiles),
        )

    @property
    def compiles_ahead(self) -> bool:
        return self._precompiler is not None

    def expect(self, upcoming: Sequence[UpcomingPass]) -> None:
        """Compile for these on the free cores, until others are expected. It returns at once."""
        with self._lock:
            if self._precompiler and not self._closed:
                self._precompiler.follow([each.compile_order() for each in upcoming])

    def release(self, idle_s: float = 0.0) -> None:
        """Stop the workers that have had no run for so long, which frees all their memory."""
        self.workers.stop_idle(idle_s)

    def stop_compiling(self) -> None:
        with self._lock:
            if self._precompiler:
                self._precompiler.stop()

    def close(self) -> None:
        """Stop for good. A run in progress raises TuningError."""
        self._closed = True
        self.workers.close()
        self.stop_compiling()
