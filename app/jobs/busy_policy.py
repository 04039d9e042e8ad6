"""What one device's scheduler does about a busy GPU."""

import threading
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Literal

from convtune.app.jobs.nvml import NvmlDevice, NvmlUnavailableError
from convtune.app.jobs.utilisation import LAG_S, REST_PER_BUSY, UtilisationMonitor
from convtune.tuner.core.errors import ConvtuneError, DeviceBusyError, InvalidInputError
from convtune.tuner.core.problem import Problem
from convtune.tuner.search.tuner import Tuner

WhenBusy = Literal["bursts", "wait", "refuse", "ignore"]

WORKER_BYTES = 2**30
_EXTRA_REST_PER_BUSY = 40
# A rest holds the device against every other job.
_LONGEST_EXTRA_REST_S = 2.0


@dataclass(frozen=True)
class Sharing:
    when_busy: WhenBusy = "bursts"
    idle_s: float = 30.0
    """How long a worker without a job is kept."""
    workers: int = 1
    """How many may search on one idle GPU at once."""


@dataclass
class Contention:
    """What one run has met of others' work on the GPU."""

    puts_off: bool
    """The run is for an idle GPU only."""
    has_low_stake: bool = False
    was_seen: bool = False
    began_at: float = inf
    ended_at: float = 0.0

    def rest_s(self, busy_s: float) -> float:
        extra_s = min(_EXTRA_REST_PER_BUSY * busy_s, _LONGEST_EXTRA_REST_S)
        return REST_PER_BUSY * busy_s + (extra_s if self.has_low_stake else 0)


class BusyRefusalError(ConvtuneError):
    """The GPU is busy, and the operator chose to refuse rather than wait."""


class BusyPolicy:
    """A run is `begin`, a `rest` after each burst, and `end`."""

    def __init__(self, tuner: Tuner, when_busy: WhenBusy, stopping: threading.Event) -> None:
        self._tuner = tuner
        self._when_busy = when_busy
        self._stopping = stopping
        self._gpu: NvmlDevice | None = None
        self._monitor: UtilisationMonitor | None = None
        self._unmonitored = "CONVTUNE_WHEN_BUSY=ignore"
        self._device_lock = tuner.workers.device_lock
        self._in_doubt: dict[int, float] = {}
        """When each run ended that was stored as clean, until it is known to have been."""
        reserve = tuner.options.memory.keep_free_fraction * tuner.device.memory_bytes
        self._reserve_bytes = int(reserve)
        uuid = tuner.device.uuid
        if uuid is None:
            return
        try:
            self._gpu = NvmlDevice(uuid)
        except NvmlUnavailableError as error:
            self._unmonitored = str(error)
        if self._gpu and when_busy != "ignore":
            started = partial(tuner.workers.pids, starting=False)
            self._monitor = UtilisationMonitor(self._gpu, started, stopping.wait)
            self._monitor.poll()

    @property
    def busy(self) -> str | None:
        """Why the GPU was busy when it was last read."""
        return self._monitor.cause if self._monitor else None

    @property
    def long_idle(self) -> bool:
        return self._monitor is not None and self._monitor.long_idle

    @property
    def allows_several(self) -> bool:
        return self._monitor is None or self._monitor.seen_quiet

    @property
    def waits(self) -> bool:
        return self._when_busy == "wait"

    def cannot_see(self) -> list[str]:
        if self._gpu and self._monitor:
            return [f"{what} (NVML says: {why})" for what, why in self._gpu.unreadable.items()]
        if self._tuner.device.uuid is None:
            return []
        return [
            f"other processes or throttling, so no run is marked contended ({self._unmonitored})"
        ]

    def spare_bytes(self) -> int | None:
        """What is free beyond the reserve."""
        free = self._gpu.free_bytes() if self._gpu else None
        return None if free is None else max(free - self._reserve_bytes, 0)

    def poll(self) -> None:
        if self._monitor:
            with self._device_lock:
                self._monitor.poll()

    def begin(self, contention: Contention, problem: Problem) -> None:
        """Raises DeviceBusyError to put the job off, and other errors to fail it."""
        self._require_room(problem)
        self._measure(contention, strict=True)
        if self._monitor:
            contention.began_at = self._monitor.clock()

    def rest(self, contention: Contention, busy_s: float) -> None:
        """The caller holds the device."""
        if self._monitor is None:
            return
        paced = self.busy is not None
        self._monitor.worked(paced=paced)
        if paced:
            self._rest_while_busy(self._monitor, contention.rest_s(busy_s))
        self._measure(contention, strict=False)

    def end(self, contention: Contention) -> None:
        if self._monitor and not contention.was_seen:
            contention.ended_at = self._monitor.clock()
            self._measure(contention, strict=True)

    def stored(self, contention: Contention, run_id: int) -> None:
        if self._monitor and not contention.was_seen:
            self._in_doubt[run_id] = contention.ended_at

    def overlapped(self) -> list[int]:
        """The runs that a trainer turns out to have overlapped, each given once."""
        if self._monitor is None:
            return []
        busy = {run: self._monitor.was_busy(at) for run, at in self._in_doubt.copy().items()}
        for run, was_busy in busy.items():
            if was_busy is not None:
                del self._in_doubt[run]
        return [run for run, was_busy in busy.items() if was_busy]

    def _rest_while_busy(self, monitor: UtilisationMonitor, left_s: float) -> None:
        """A long rest ends early if the trainer pauses, as it does to wait for tuning."""
        while left_s > LAG_S:
            left_s -= LAG_S
            if self._stopping.wait(LAG_S):
                return
            monitor.poll()
            if self.busy is None:
                return
        self._stopping.wait(left_s)

    def _measure(self, contention: Contention, *, strict: bool) -> None:
        if self._monitor is None:
            return
        with self._device_lock:
            self._monitor.measure(strict=strict)
            # Another run may have met a trainer that has left again.
            cause = self.busy or self._monitor.cause_after(contention.began_at)
        if cause is None:
            return
        if contention.puts_off or self.waits:
            raise DeviceBusyError(cause)
        if self._when_busy == "refuse":
            raise BusyRefusalError(f"{cause}, and CONVTUNE_WHEN_BUSY=refuse")
        contention.was_seen = True

    def _require_room(self, problem: Problem) -> None:
        """The worker checks too, but only once its context has taken memory from the trainer."""
        if self._tuner.device.uuid is None:
            return
        total, reserve = self._tuner.device.memory_bytes, self._reserve_bytes
        if problem.tensor_bytes + WORKER_BYTES + reserve > total:
            raise InvalidInputError(
                "input",
                f"its tensors take {_gib(problem.tensor_bytes)} of the GPU's {_gib(total)}, "
                f"and CONVTUNE_KEEP_FREE_FRACTION keeps {_gib(reserve)} free",
            )
        needed = problem.tensor_bytes + (0 if self._tuner.worker_pid else WORKER_BYTES)
        if (spare := self.spare_bytes()) is not None and needed > spare:
            raise DeviceBusyError(
                f"tuning needs {_gib(needed)} of GPU memory, and only "
                f"{_gib(spare)} is free beyond the reserve"
            )


def _gib(nbytes: float) -> str:
    return f"{nbytes / 2**30:.1f} GiB"
