"""The user's own list of faulty engines, in the file that cudnn-frontend and PyTorch read."""

import functools
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter

from convtune.tuner.core.algorithm import EngineAlgorithm
from convtune.tuner.core.environment import Version, version_number
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.record import Record, abridged, parse
from convtune.tuner.core.text import decode
from convtune.tuner.operations.convolution.geometry import Geometry

ERRATA_VARIABLE = "CUDNN_ERRATA_JSON_FILE"

_NO_END = -1
_LONGEST_ID = 100
_OPERATIONS = {
    Pass.FORWARD: "ConvFwd",
    Pass.BACKWARD_DATA: "ConvBwdData",
    Pass.BACKWARD_FILTER: "ConvBwdFilter",
}


def _as_list(knobs: Any) -> Any:
    """XLA writes {"k2": "4"} where NVIDIA writes ["k2=4"]."""
    return [f"{k}={value}" for k, value in knobs.items()] if isinstance(knobs, dict) else knobs


class Erratum(Record):
    """It covers at least what it does in PyTorch, which also ignores a rule's shapes."""

    model_config = ConfigDict(extra="ignore")

    rule_id: str | int | None = None
    operation: str
    engine: int
    knob: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    cudnn_version_start: int = Field(default=0, ge=0)
    cudnn_version_end: int = Field(default=_NO_END, ge=_NO_END)

    @property
    def reason(self) -> str:
        name = str(self.rule_id or f"{self.operation}_eng{self.engine}")
        return f"rule {abridged(name, _LONGEST_ID)!r} of {ERRATA_VARIABLE} forbids it"

    def covers(self, geometry: Geometry, algorithm: EngineAlgorithm, cudnn: Version) -> bool:
        # Each framework builds and spells the steps of a fusion in its own way, so any will do.
        convolution, _, fused_steps = self.operation.partition("_")
        number = version_number(cudnn)
        return (
            (convolution, self.engine) == (_OPERATIONS[geometry.direction], algorithm.engine)
            and bool(fused_steps) == bool(geometry.epilogue)
            and self.cudnn_version_start <= number
            and (self.cudnn_version_end == _NO_END or number < self.cudnn_version_end)
            # As text, like cudnn-frontend: "k2=" is any value, and "k2=1" is also k2=14.
            and all(knob in algorithm.name for knob in self.knob)
        )


class _ErrataFile(Record):
    model_config = ConfigDict(extra="ignore")

    rules: tuple[Erratum, ...] = Field(fail_fast=True)


def configured_errata() -> tuple[Erratum, ...]:
    """Those of the file that the variable names, if any. Raises InvalidInputError."""
    path = os.environ.get(ERRATA_VARIABLE)
    return _read(path) if path else ()


# Once in a process, as in PyTorch, so that a half-saved edit cannot upset a running service.
@functools.cache
def _read(path: str) -> tuple[Erratum, ...]:
    try:
        text = decode(Path(path).read_bytes())
        return parse(TypeAdapter(_ErrataFile), text, "its content", long_list="rules").rules
    except OSError as error:
        raise InvalidInputError(ERRATA_VARIABLE, f"cannot read {path}: {error.strerror}") from None
    except InvalidInputError as error:
        raise InvalidInputError(ERRATA_VARIABLE, f"in {path}, {error}") from None
