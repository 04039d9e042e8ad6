"""What tuning produces: one result per candidate, gathered in a run."""

from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AwareDatetime, Field, model_validator

from convtune.tuner.algorithm import Algorithm, Name
from convtune.tuner.effort import SEARCH_VERSION, Effort
from convtune.tuner.environment import Environment
from convtune.tuner.errors import InvalidInputError
from convtune.tuner.problem import Pass
from convtune.tuner.problem_spec import AnyProblem
from convtune.tuner.record import Record
from convtune.tuner.versions import version_fault

MAX_REASON_CHARS = 500
_Quantity = Annotated[int, Field(ge=0, lt=2**63)]


class Status(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    SKIPPED = "skipped"
    ABANDONED = "abandoned"
    WRONG_RESULT = "wrong_result"
    FAILED = "failed"


class ProfileResult(Record):
    """What became of one candidate. Only an `ok` one can win."""

    algorithm: Algorithm
    status: Status
    is_valid: bool = Field(description="It passed every check and was timed among the finalists")
    elapsed_us: float | None = Field(
        default=None, ge=1e-3, le=1e12, description="The median; if abandoned, the screening time"
    )
    spread_us: float | None = Field(default=None, ge=0, description="The interquartile range")
    samples: _Quantity = 0
    workspace_bytes: _Quantity | None = None
    deterministic: bool | None = None
    error_ratio: float | None = Field(
        default=None, ge=0, description="The worst error over its tolerance; above 1 is wrong"
    )
    reason: str | None = Field(default=None, max_length=MAX_REASON_CHARS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_valid != (self.status is Status.OK):
            raise InvalidInputError("is_valid", "must be true exactly when status is ok")
        if self.is_valid and None in (self.elapsed_us, self.workspace_bytes, self.deterministic):
            raise InvalidInputError(
                "status", "an ok result needs elapsed_us, workspace_bytes and deterministic"
            )
        if not self.is_valid and not self.reason:
            raise InvalidInputError("reason", f"is required when status is {self.status}")
        return self

    @classmethod
    def rejected(cls, algorithm: Algorithm, status: Status, reason: str, **known: Any) -> Self:
        """A result that cannot win, with whatever is known of the candidate."""
        brief = " ".join(reason.split())[:MAX_REASON_CHARS]
        return cls(algorithm=algorithm, status=status, is_valid=False, reason=brief, **known)


class Run(Record):
    """Every candidate's result for one problem, pass and environment."""

    environment: Environment
    problem: AnyProblem
    pass_: Pass = Field(alias="pass")
    effort: Effort
    search_version: Annotated[int, Field(ge=1, lt=2**31)] = SEARCH_VERSION
    started_at: AwareDatetime
    duration_s: float = Field(ge=0)
    contended: bool = False
    baseline: Name | None = Field(description="The name of cuDNN's first choice that ran")
    profiles: tuple[ProfileResult, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.problem.for_pass(self.problem.require_pass(self.pass_)) != self.problem:
            raise InvalidInputError("pass", "shares the runs of another problem, and has none here")
        if any(p.algorithm.environment != self.environment.id for p in self.profiles):
            raise InvalidInputError("profiles", "hold an algorithm of another environment")
        return self

    @property
    def stale(self) -> bool:
        """Whether the search has grown or a template changed, so that tuning could find more."""
        outdated = (version_fault(p.algorithm) for p in self.profiles if p.is_valid)
        return self.search_version < SEARCH_VERSION or any(outdated)
