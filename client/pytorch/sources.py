"""Where a job's winners come from: a plan file, a service that it was given, or its own."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

from convtune.client.files.plans import PlanLine, Plans, read_plans
from convtune.client.http.api import Client
from convtune.client.pytorch.devices import device_of
from convtune.client.pytorch.sites import Slot
from convtune.client.tuning.node_service import connect_on_node
from convtune.client.tuning.notices import Warnings
from convtune.client.tuning.options import Options
from convtune.client.tuning.requester import Question, Requester
from convtune.tuner.core.algorithm import KernelAlgorithm, innermost
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.problem import Pass, Problem
from convtune.tuner.core.spelling import DType, Layout
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.registry import SLOW_TEMPLATES

_PING_TIMEOUT_S = 5.0
# A standard search takes about a second, which this repays in 20,000 steps at best.
_LEAST_STAKE_US = 50
# It gains little on cuDNN's best, or on a template that it does not vary. Of what another
# generated kernel is above its floor, it gains about a third.
_LEAST_KERNEL_STAKE_US = 12


class Sources:
    """`on_answer` is called on any thread, for each answer that has come."""

    def __init__(self, options: Options, warnings: Warnings, on_answer: Callable[[], None]) -> None:
        self._options = options
        self._on_answer = on_answer
        self._warnings = warnings
        self._requesters: dict[str, Requester] = {}
        self._answers: dict[Question, Future[PlanLine]] = {}
        self._awaited: list[Future[PlanLine]] = []
        self._channels_last: dict[Slot, Future[PlanLine]] = {}
        self._is_waiting = False
        self.plans = Plans([])
        if options.plans:
            try:
                self.plans = Plans(read_plans(options.plans))
            except InvalidInputError as error:
                warnings.once("plans", f"the plan file {options.plans} is not used: {error}")
        if options.strict and self._url and not options.record:
            # Or else a job that is shorter than the requester's patience would pass.
            Client(self._url, timeout_s=_PING_TIMEOUT_S).ping()

    @property
    def purpose(self) -> str:
        """What the hook does with the calls that it meets, for people."""
        if self._options.record:
            return f"records layers in {self._options.record}"
        if self.plans.lines:
            return f"runs the winners of {self._options.plans}"
        if self._options.plans and not self._url:
            return "has no winners to run"
        tuner = self._url or "this node"
        if self._options.wait:
            return f"the job will pause while {tuner} tunes its layers"
        return f"layers run as stock while {tuner} tunes them"

    @property
    def progress(self) -> tuple[int, int]:
        """How many questions have been answered, and how many asked."""
        self._awaited = [answer for answer in self._awaited if not answer.done()]
        return len(self._answers) - len(self._awaited), len(self._answers)

    @property
    def stalled(self) -> bool:
        return any(requester.stalled for requester in self._requesters.values())

    @property
    def all_are_queued(self) -> bool:
        return all(requester.all_are_queued for requester in self._requesters.values())

    @property
    def all_refused(self) -> bool:
        answers = list(self._answers.values())
        return bool(answers) and all(answer.done() and answer.exception() for answer in answers)

    @property
    def deferred(self) -> str | None:
        return next(
            (requester.deferred for requester in self._requesters.values() if requester.deferred),
            None,
        )

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Only then does each rank's GPU tune: while they train, any that did would slow all."""
        try:
            self._is_waiting = True
            yield
        finally:
            self._is_waiting = False

    def planned(self, slot: Slot) -> PlanLine | None:
        if not self.plans.lines:
            return None
        here, exact = device_of(slot.call.device).environment, slot.call.settings.deterministic
        line = self.plans.find(here, slot.problem, slot.pass_, exact)
        if line is None and all(other.environment.id != here.id for other in self.plans.lines):
            self._warnings.once(
                "plans",
                f"the plan file {self._options.plans} is for "
                f"{self.plans.lines[0].environment.describe()}, but this is {here.describe()}",
            )
        elif line is None and self.plans.find(here, slot.problem, slot.pass_, False):
            self._warnings.once(
                "plans",
                f"{slot.describe()} runs as stock, as its plan is not deterministic; "
                "make the plan file with --deterministic",
            )
        elif line is None and (near := self._nearly_planned(slot)):
            differs = "layouts" if near.layout != slot.problem.layout else "biases"
            self._warnings.once(
                "plans",
                f"{slot.describe()} has no plan, as the {differs} differ: {self._options.plans} "
                f"has {near.describe()}. torch.compile changes layouts and splits biases off, "
                "so record the job just as it will run",
            )
        return line

    def may_ask(self, slot: Slot) -> bool:
        options = self._options
        if options.plans:
            return options.url is not None and not slot.call.settings.deterministic
        return options.record is None

    def ask(self, slot: Slot) -> Future[PlanLine]:
        """Unless the job names an effort, every pass begins with a quick search."""
        effort = self._options.effort or Effort.QUICK
        return self._ask(slot, _question(slot, effort, best_us=None))

    def ask_deeper(self, slot: Slot, first: PlanLine) -> Future[PlanLine] | None:
        """None if the first answer is near enough to its floor."""
        question = _question(slot, Effort.STANDARD, first.elapsed_us)
        inner = innermost(first.algorithm)
        is_varied = isinstance(inner, KernelAlgorithm) and inner.template not in SLOW_TEMPLATES
        least_us = _LEAST_KERNEL_STAKE_US if is_varied else _LEAST_STAKE_US
        is_worthwhile = not self._options.effort and question.stake_us >= least_us
        return self._ask(slot, question) if is_worthwhile else None

    def ask_channels_last(self, slot: Slot) -> None:
        """Only for the report, so a quick search will do."""
        if self.may_ask(slot) and (in_last := _in_channels_last(slot.problem)):
            question = replace(_question(slot, Effort.QUICK, best_us=None), problem=in_last)
            self._channels_last[slot] = self._ask(slot, question)

    def channels_last(self, slot: Slot) -> PlanLine | None:
        if answer := self._channels_last.get(slot):
            return answer.result() if answer.done() and not answer.exception() else None
        in_last, here = _in_channels_last(slot.problem), device_of(slot.call.device).environment
        return self.plans.find(here, in_last, slot.pass_, False) if in_last else None

    def forget_failures(self) -> None:
        for question, answer in list(self._answers.items()):
            if answer.done() and answer.exception():
                del self._answers[question]
        for requester in self._requesters.values():
            requester.start_afresh()

    def stop(self) -> None:
        for requester in self._requesters.values():
            requester.stop()

    @property
    def _url(self) -> str | None:
        """A job with a plan file uses only a service that `enable` was given."""
        ambient = None if self._options.plans else os.environ.get("CONVTUNE_URL")
        return self._options.url or ambient

    @functools.cached_property
    def _outlines(self) -> dict[tuple[str, Problem, Pass], Problem]:
        return {
            (line.environment.id, _outline(line.problem), line.pass_): line.problem
            for line in self.plans.lines
        }

    def _nearly_planned(self, slot: Slot) -> Problem | None:
        here = device_of(slot.call.device).environment
        return self._outlines.get((here.id, _outline(slot.problem), slot.pass_))

    def _ask(self, slot: Slot, question: Question) -> Future[PlanLine]:
        here = question.environment
        if here.id not in self._requesters:
            uuid = device_of(slot.call.device).uuid
            requester = Requester(
                lambda: connect_on_node(here, uuid, own_gpu=self._is_waiting), self._warnings
            )
            if url := self._url:
                requester = Requester(
                    functools.partial(Client, url, retries=0), self._warnings, requester
                )
            self._requesters[here.id] = requester
        if question not in self._answers:
            self._answers[question] = question.winner
            self._awaited.append(question.winner)
            self._requesters[here.id].ask(question)
        answer = self._answers[question]
        answer.add_done_callback(lambda _: self._on_answer())
        return answer


def is_near_floor(slot: Slot) -> bool:
    """Whether its offer leaves too little for a search among cuDNN's engines to repay."""
    if slot.offer is None:
        return False
    return _question(slot, Effort.STANDARD, slot.offer.elapsed_us).stake_us < _LEAST_STAKE_US


def _question(slot: Slot, effort: Effort, best_us: float | None) -> Question:
    device, calls = device_of(slot.call.device), slot.site.calls_a_step
    room_us = cost_model.room_us(device.target, slot.problem.task(slot.pass_), best_us)
    return Question(
        device.environment,
        slot.problem,
        slot.pass_,
        slot.call.settings.deterministic,
        effort,
        calls,
        stake_us=calls * room_us,
        has_quick_winner=best_us is not None,
    )


def _outline(problem: Problem) -> Problem:
    """What is left of a layer without its layout and its bias."""
    plain = problem.for_pass(Pass.BACKWARD_DATA)
    return plain.model_copy(update={"layout": Layout.CHANNELS_FIRST})


def _in_channels_last(problem: Problem) -> Problem | None:
    """The same layer, if it is channels first and PyTorch could run it channels last."""
    could = len(problem.input) > 3 and problem.dtype is not DType.FLOAT64
    if could and problem.layout is Layout.CHANNELS_FIRST:
        return problem.model_copy(update={"layout": Layout.CHANNELS_LAST})
    return None
