"""Compiling the kernels of passes that are still queued, into the cache that the worker reads.

It has a process of its own: that opens no CUDA context, and shares no GIL with what is timed.
"""

import fcntl
import os
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from convtune.tuner.core.algorithm import Algorithm
from convtune.tuner.core.errors import LoadError
from convtune.tuner.core.files import cache_folder
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import Task
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.checks import checking_module
from convtune.tuner.kernels.likely_sources import likely_sources
from convtune.tuner.measure.cores import usable_cores
from convtune.tuner.measure.profiling import WorkerLostError
from convtune.tuner.measure.worker import Worker

_MOST_THREADS = 12
_NICENESS = 19
_TIMEOUT_S = 60


class CompileOrder(NamedTuple):
    task: Task
    guesses: tuple[Algorithm, ...]
    shortlist: int
    rival_share: float

    def sources(self, target: Target) -> list[str]:
        rival_us = self.rival_share * cost_model.usual_us(target, self.task)
        return likely_sources(self.task, target, self.guesses, self.shortlist, rival_us)


class Precompiler:
    """Any thread may use it. Its faults cost only time, as the worker compiles what it lacks."""

    def __init__(self, target: Target, environ: Mapping[str, str]) -> None:
        self._target = target
        self._environ = environ
        self._sender = ThreadPoolExecutor(1, "precompiler")
        self._sending: Future[None] = Future()
        self._worker: Worker | None = None
        self._lock = threading.Lock()

    def follow(self, orders: Sequence[CompileOrder]) -> None:
        """Work on these from now on, the first ones first. It returns at once."""
        with self._lock:
            self._sending.cancel()
            if orders and not (self._worker and self._worker.alive):
                self._worker = Worker(self._environ)
                self._sender.submit(_start, self._worker, self._target)
            if self._worker:
                self._sending = self._sender.submit(_send, self._worker, orders)

    def stop(self) -> None:
        """The next orders start it again."""
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.stop()


def _start(worker: Worker, target: Target) -> None:
    with suppress(WorkerLostError):
        worker.call(_Compiler, target, timeout_s=_TIMEOUT_S, keep=True)


def _send(worker: Worker, orders: Sequence[CompileOrder]) -> None:
    with suppress(WorkerLostError):
        worker.call(_Compiler.follow, orders, timeout_s=_TIMEOUT_S)


class _Compiler:
    """The child's side. Each thread takes one pass at a time."""

    def __init__(self, target: Target) -> None:
        os.nice(_NICENESS)
        self._target = target
        self._threads = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
        self._begun: list[tuple[CompileOrder, Future[None]]] = []
        self._checked_dtypes: set[DType] = set()
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._turn = (cache_folder() / f"precompiler-{socket.gethostname()}.lock").open("w")

    def follow(self, orders: Sequence[CompileOrder]) -> None:
        try:
            fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return  # Another GPU's is at work on the same queue, for as long as it lives.
        # First, since the workers that are now starting will need it at once.
        for dtype in {order.task.dtype for order in orders[:1]} - self._checked_dtypes:
            self._checked_dtypes.add(dtype)
            self._threads.submit(self._compile, [checking_module(dtype).text])
        # Those that have not begun are queued again in the new order, or else dropped.
        self._begun = [(o, work) for o, work in self._begun if not work.cancel() and o in orders]
        begun = [order for order, _ in self._begun]
        self._begun += [(o, self._threads.submit(self._fill, o)) for o in orders if o not in begun]

    def _fill(self, order: CompileOrder) -> None:
        self._compile(order.sources(self._target))

    def _compile(self, sources: Sequence[str]) -> None:
        # Only here, since the service has no need of NVRTC.
        from convtune.tuner.runtime.cuda.nvrtc import compiled

        for source in sources:
            with suppress(LoadError):
                compiled(source, self._target.architecture)
