"""Algorithms as plain data: names and bounded integers, never code."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from convtune.tuner.environment import EnvironmentId
from convtune.tuner.errors import InvalidInputError, LoadError
from convtune.tuner.record import Record, parse

RUNTIME_COMPILED = "runtime_compiled"

Name = Annotated[str, Field(pattern=r"^[a-z0-9_=+-]{1,400}$")]
Bounded = Annotated[int, Field(ge=-(2**31), lt=2**31, strict=True)]
KnobName = Annotated[str, Field(pattern=r"^k[0-9]{1,3}$")]


class _Algorithm(Record):
    kind: str
    name: Name = Field(description="Unique among the candidates of a run")
    environment: EnvironmentId = Field(description="Where it was checked, and may be launched")
    version: Bounded = Field(default=1, description="The version of its template")

    def require_version(self, present: int) -> None:
        if self.version != present:
            raise LoadError(
                f"{self.name} was tuned with version {self.version} of its template, "
                f"but this convtune has version {present}; tune the problem again"
            )


class ClassicAlgorithm(_Algorithm):
    """One value of cuDNN's classic algorithm enum for the pass."""

    kind: Literal["cudnn_classic"] = "cudnn_classic"
    id: Annotated[int, Field(ge=0, le=7, strict=True)]
    tensor_cores: bool


class EngineAlgorithm(_Algorithm):
    """A graph-API engine with its knobs, named as cuDNN's own plan tags name it."""

    kind: Literal["cudnn_engine"] = "cudnn_engine"
    engine: Bounded = Field(description="The engine's global index")
    knobs: dict[KnobName, Bounded] = Field(
        max_length=64, description="Keyed by k and the value of cudnnBackendKnobType_t"
    )
    notes: tuple[Name, ...] = Field(
        default=(), max_length=32, description="What cuDNN says of the engine's numerics"
    )

    @classmethod
    def of(
        cls, environment: str, engine: int, knobs: Mapping[str, int], notes: tuple[str, ...] = ()
    ) -> Self:
        ordered = dict(sorted(knobs.items(), key=lambda item: int(item[0][1:])))
        name = _engine_name(engine, ordered)
        return cls(name=name, environment=environment, engine=engine, knobs=ordered, notes=notes)

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        # Bans and pins go by name, so a name must not hide other parameters.
        if self.name != _engine_name(self.engine, self.knobs):
            raise InvalidInputError("name", "does not match the engine and its knobs")
        return self


def _engine_name(engine: int, knobs: Mapping[str, int]) -> str:
    ordered = sorted(knobs, key=lambda knob: int(knob[1:]))
    return "_".join([f"eng{engine}", *(f"{knob}={knobs[knob]}" for knob in ordered)])


class KernelAlgorithm(_Algorithm):
    """One of convtune's own CUDA kernels."""

    kind: Literal["kernel"] = "kernel"


class CpuAlgorithm(_Algorithm):
    """A NumPy algorithm of the cpu back end."""

    kind: Literal["cpu"] = "cpu"


Algorithm = Annotated[
    ClassicAlgorithm | EngineAlgorithm | KernelAlgorithm | CpuAlgorithm,
    Field(discriminator="kind"),
]
_ALGORITHM: TypeAdapter[Algorithm] = TypeAdapter(Algorithm)


def parse_algorithm(data: Algorithm | Mapping[str, Any] | str | bytes) -> Algorithm:
    """Read an answer's `algorithm`, or its JSON. Raises InvalidInputError."""
    return parse(_ALGORITHM, data, "algorithm")


def runs_on_cudnn_alone(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, ClassicAlgorithm | EngineAlgorithm)


def is_slow_to_build(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, EngineAlgorithm) and RUNTIME_COMPILED in algorithm.notes


def is_classic(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, ClassicAlgorithm)
