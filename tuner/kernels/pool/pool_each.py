"""The template of pool_each.cu."""

import math
from dataclasses import dataclass
from typing import ClassVar

from convtune.tuner.core.program import Program
from convtune.tuner.core.sizes import VECTOR_BYTES, ceil_div
from convtune.tuner.core.target import Target
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.pool.common import pool_arguments, pool_module
from convtune.tuner.kernels.template import Setting, Specialisation, Template
from convtune.tuner.operations.pool.gradient import PoolGradient

_SLOWNESS = 5


class PoolEach(Template):
    """Each element finds its own windows. It is slow, but serves every pooling."""

    name: ClassVar = "pool_each"
    version: ClassVar = 1

    def __init__(self, task: PoolGradient, target: Target) -> None:
        self._task = task
        super().__init__(task.dtype, target)

    def _options(self) -> dict[str, list[int]]:
        return {"run": [1, VECTOR_BYTES // self._task.dtype.itemsize]}

    def _specialise(self, setting: Setting) -> Specialisation:
        return _ElementLaunch(self._task, self.target, setting["run"])


@dataclass(frozen=True)
class _ElementLaunch:
    task: PoolGradient
    target: Target
    run: int

    def program(self) -> Program:
        module = pool_module(self.task, "pool/pool_element.cuh", "pool/pool_each.cu", RUN=self.run)
        runs = ceil_div(math.prod(self.task.x_shape), self.run)
        return Program((module.each_element("pool_each", runs, *pool_arguments(self.task)),))

    def estimate_us(self) -> float:
        """A run saves stores, but scatters the loads that every maximum needs."""
        suits = (self.run > 1) == self.task.averages
        slowness = _SLOWNESS * math.sqrt(self.task.overlap) * (1 if suits else 1.2)
        return (
            cost_model.LAUNCH_US
            + cost_model.memory_us(self.target, self.task.moved_bytes) * slowness
        )
