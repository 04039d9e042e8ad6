"""What a request to tune is answered with."""

import functools
from collections.abc import Mapping

from pydantic import Field

from convtune.app.errors import Fault
from convtune.db.jobs import JobState
from convtune.tuner.effort import Effort
from convtune.tuner.environment import Environment
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.record import Record
from convtune.tuner.results import ProfileResult


class PassResult(Record):
    run_id: int
    cached: bool = Field(description="The run was stored before this request came")
    effort: Effort
    stale: bool = Field(description="Tuning again could do better")
    contended: bool
    imported: bool
    pinned: bool = Field(description="An operator chose the best")
    speedup_vs_heuristic: float | None = Field(description="The baseline's time over the best's")
    speedup_vs_best_cudnn: float | None = Field(description="best_cudnn's time over the best's")
    best: ProfileResult | None
    best_no_workspace: ProfileResult | None
    best_cudnn: ProfileResult | None
    best_classic: ProfileResult | None
    baseline: ProfileResult | None
    reason: str | None = Field(description="Why best is null")


class Answer(Record):
    problem: Problem
    environment: Environment
    results: dict[Pass, PassResult]


class JobProgress(Record):
    passes_done: int
    passes_total: int
    pass_: Pass | None = Field(alias="pass", description="The one being tuned, or next to be")
    stage: str | None = Field(description="screening, searching or timing")
    candidates_done: int
    candidates_total: int = Field(description="Grows while the search goes on")
    deferred: str | None = Field(description="Why the pass was put off, if it was")


class JobStatus(Record):
    """A request that is being tuned. `answer` is present once done, and `error` once failed."""

    id: str
    state: JobState
    progress: JobProgress
    problem: Problem
    environment: Environment
    answer: Answer | None = None
    error: Fault | None = None

    def to_json(self) -> str:
        absent = {name for name in ("answer", "error") if getattr(self, name) is None}
        return self.model_dump_json(exclude=absent)


def answer_json(problem_json: str, environment: Environment, results: Mapping[Pass, str]) -> str:
    """An `Answer`, joined from parts that are JSON already, as a stored one must be cheap."""
    passes = ",".join([f'"{pass_}":{result}' for pass_, result in results.items()])
    return (
        f'{{"problem":{problem_json},"environment":{_environment_json(environment)},'
        f'"results":{{{passes}}}}}'
    )


@functools.lru_cache(64)
def _environment_json(environment: Environment) -> str:
    return environment.model_dump_json()
