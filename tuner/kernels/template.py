"""What every searchable template offers, and how a few of its many settings are picked."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Protocol

from convtune.tuner.core.errors import UnsupportedError, require
from convtune.tuner.core.program import Program
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.target import H100, Target
from convtune.tuner.core.task import Task
from convtune.tuner.kernels.module import OLDEST_ARCHITECTURE

Setting = Mapping[str, int]

_SAMPLES = 150
_DESCENTS = 4
_LIKENESS_PENALTY = 0.2
# Larger tiles would leave a multiprocessor one block, with no other to hide its waits.
_MOST_SHARED_BYTES = 99 * 1024


def most_shared_bytes(target: Target) -> int:
    return min(target.shared_bytes, _MOST_SHARED_BYTES)


def grid_options(target: Target) -> dict[str, list[int]]:
    """For a template whose grid is a multiple of the GPU's size.

    A name without `processors` means an H100's count on every GPU, as stored names always have.
    """
    counts = [H100.processors, target.processors]
    return {"processors": counts} if target.processors != H100.processors else {}


def grid_processors(setting: Setting) -> int:
    return setting.get("processors", H100.processors)


class Specialisation(Protocol):
    """What one setting makes of a template."""

    def program(self) -> Program: ...

    def estimate_us(self) -> float: ...


class Template(ABC):
    """A template for one task and GPU. Making it raises UnsupportedError, naming the broken rule.

    All of it is pure: it needs neither a GPU nor a compiler.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it with any change to the source, or to what a setting means."""
    compiles_slowly: ClassVar = False
    """Whether a setting takes seconds, so that a search tries fewer."""

    def __init__(self, dtype: DType, target: Target) -> None:
        require(
            target.architecture >= OLDEST_ARCHITECTURE,
            f"convtune's kernels need sm_{OLDEST_ARCHITECTURE} or later",
        )
        require(dtype is not DType.FLOAT64, "it sums in float32, too little for float64")
        self.target = target
        self.options = self._options()
        self._estimates: dict[tuple[int, ...], float] = {}

    @classmethod
    def of(cls, task: Task, target: Target) -> "Template":
        """A subclass is made from its own kind of task."""
        make: Callable[[Any, Target], Template] = cls
        return make(task, target)

    @abstractmethod
    def _options(self) -> dict[str, list[int]]:
        """Each parameter's values. The first is the default, which a name leaves out."""

    @abstractmethod
    def _specialise(self, setting: Setting) -> Specialisation:
        """Raises UnsupportedError for a setting that cannot run."""

    def check(self, setting: Setting) -> None:
        """Raises UnsupportedError for a parameter or a value that it does not have."""
        for name, value in setting.items():
            require(value in self.options.get(name, ()), f"{name}={value} is not an option here")

    def program(self, setting: Setting) -> Program:
        """A parameter that is left out has its default. Raises UnsupportedError."""
        self.check(setting)
        return self._specialise(self._whole(setting)).program()

    def estimate_us(self, setting: Setting) -> float:
        """A rough time that only orders and prunes settings; infinite if it cannot run."""
        whole = self._whole(setting)
        key = tuple(whole.values())
        if key not in self._estimates:
            try:
                self._estimates[key] = self._specialise(whole).estimate_us()
            except UnsupportedError:
                self._estimates[key] = math.inf
        return self._estimates[key]

    def neighbours(self, setting: Setting) -> list[Setting]:
        """Those that can run and differ in one parameter, the most promising first."""
        distinct = self._distinct(self._changes(setting))
        return [distinct[us] for us in sorted(distinct) if us != self.estimate_us(setting)]

    def random_setting(self, source: random.Random) -> Setting:
        return self._brief({name: source.choice(values) for name, values in self.options.items()})

    def shortlist(self, count: int) -> list[Setting]:
        """Promising settings that are unlike each other, since the estimate is rough."""
        source = random.Random(0)
        samples = [{}, *(self.random_setting(source) for _ in range(_SAMPLES))]
        for setting in sorted(samples, key=self.estimate_us)[:_DESCENTS]:
            while better := [
                s for s in self._changes(setting) if self.estimate_us(s) < self.estimate_us(setting)
            ]:
                setting = min(better, key=self.estimate_us)
        seen = self._distinct(dict(zip(self.options, key, strict=True)) for key in self._estimates)
        scores = {tuple(self._whole(setting).values()): us for us, setting in seen.items()}
        chosen: list[Setting] = []
        while scores and len(chosen) < count:
            best = min(scores, key=scores.__getitem__)
            del scores[best]
            chosen.append(self._brief(dict(zip(self.options, best, strict=True))))
            for key in scores:
                scores[key] *= 1 + _LIKENESS_PENALTY / sum(map(int.__ne__, key, best)) ** 2
        return chosen

    def _distinct(self, settings: Iterable[Setting]) -> dict[float, Setting]:
        """Those that can run, by estimate: equal ones are one program under several names."""
        longest_first = sorted(map(self._brief, settings), key=len, reverse=True)
        return {us: s for s in longest_first if (us := self.estimate_us(s)) < math.inf}

    def _whole(self, setting: Setting) -> Setting:
        return {name: setting.get(name, values[0]) for name, values in self.options.items()}

    def _brief(self, setting: Setting) -> Setting:
        return {name: value for name, value in setting.items() if value != self.options[name][0]}

    def _changes(self, setting: Setting) -> Iterator[Setting]:
        whole = self._whole(setting)
        for name, values in self.options.items():
            yield from ({**whole, name: value} for value in values if value != whole[name])
