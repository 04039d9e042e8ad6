"""Answering requests: from the store where it can, and otherwise by way of the queue."""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Self

from convtune.app.jobs.busy_policy import Sharing
from convtune.app.jobs.scheduler import LEASE_S, Scheduler
from convtune.app.service.answers import JobStatus, answer_json
from convtune.app.service.database_threads import DatabaseThreads
from convtune.app.service.errors import ApiError
from convtune.app.service.job_status import failure_of, no_such_job, status_of
from convtune.app.service.job_watcher import JobWatcher
from convtune.app.service.label_recorder import LabelRecorder
from convtune.app.service.lookup import Lookup, LookupKey, LookupResult, PassKeys, keys_of
from convtune.app.service.metrics import Metrics
from convtune.app.service.policy import Policy
from convtune.app.service.tune_request import EnvironmentSpec, Mode, ParsedRequest
from convtune.app.service.winners import answer_from_run
from convtune.db.errors import OutageError, QueueFullError
from convtune.db.jobs import MAX_QUEUE, JobState, PassJob
from convtune.db.store import Store
from convtune.db.tickets import Ticket
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.environment import Environment
from convtune.tuner.core.problem import Pass, Problem
from convtune.tuner.core.results import Limits
from convtune.tuner.measure.devices import check_tunable
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.run import Run
from convtune.tuner.search.tuner import Tuner

_NOTHING = LookupResult({}, frozenset())
_RETRY_LATER = {"Retry-After": "10"}

_Followed = tuple[Ticket, dict[int, PassJob], str | None]


class Service:
    """A context manager, within which its threads run. With no tuners, it serves only lookups.

    An answer is returned as JSON text. Every method may raise a ConvtuneError.
    """

    def __init__(
        self,
        store: Store,
        tuners: Sequence[Tuner],
        rules: Callable[[], Rules] = Rules,
        lease_s: float = LEASE_S,
        sharing: Sharing | None = None,
        max_queue: int = MAX_QUEUE,
    ) -> None:
        self.store = store
        self.policy = Policy(store.overrides, rules)
        self.rules = self.policy.rules
        """This node's own rules, with the fleet's bans."""
        self.environment = tuners[0].device.environment if tuners else None
        self.lookup = Lookup(store.runs)
        self.watcher = JobWatcher(store.jobs, store.tickets)
        self.schedulers = [
            Scheduler(store, tuner, self.rules, self._changed, lease_s, sharing=sharing)
            for tuner in tuners
        ]
        self.metrics = Metrics(store.jobs, self.schedulers)
        self._labels = LabelRecorder(store.database)
        self._max_queue = max_queue
        self._devices = {tuner.device.environment.id: tuner.device for tuner in reversed(tuners)}
        # Resolving a named environment costs more than all the rest of a stored answer.
        self._environment_for = functools.lru_cache(64)(self._resolve)
        # Apart, so that writers stuck behind a lock cannot hold up stored answers.
        self._readers = DatabaseThreads("reader")
        self._writers = DatabaseThreads("writer")

    def __enter__(self) -> Self:
        self.policy.start()
        self.watcher.start()
        for scheduler in self.schedulers:
            scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.watcher.stop()
        for scheduler in self.schedulers:
            scheduler.stop()
        self.policy.stop()
        self._readers.shutdown()
        self._writers.shutdown()
        self._labels.close()

    async def tune(self, parsed: ParsedRequest) -> str | JobStatus:
        """The answer or, past the request's `wait_s`, the job that will give it."""
        asked_at = time.monotonic()
        deadline = asked_at + parsed.request.wait_s
        begun = await self.begin(parsed, asked_at)
        return await self.conclude(begun, deadline) if isinstance(begun, Ticket) else begun

    async def begin(self, parsed: ParsedRequest, asked_at: float | None = None) -> str | Ticket:
        """The stored answer, or a ticket for the jobs that were queued."""
        request = parsed.request
        environment = self._environment_for(request.environment)
        device = self._devices.get(environment.id)
        may_tune = device is not None and request.mode is not Mode.LOOKUP
        forced = request.mode is Mode.FORCE
        lookup_key = self._lookup_key(environment, parsed.keys, request.effort, parsed.limits)
        while True:
            found = _NOTHING if forced else await self._find(lookup_key, asked_at)
            usable = {
                pass_: answer.result_json
                for pass_ in parsed.passes
                if (answer := found.answers.get(pass_)) and not (answer.stale and may_tune)
            }
            if len(usable) == len(parsed.passes):
                self.metrics.hits.inc()
                self._labels.record(parsed, environment.id)
                return answer_json(parsed.problem_json, environment, usable)
            missing = [pass_ for pass_ in parsed.passes if pass_ not in usable]
            if device is None or not may_tune:
                self.metrics.misses.inc()
                raise self._cannot_tune(parsed, environment, missing)
            check_tunable(parsed.problem, device)
            seen_runs = None if forced else found.seen_runs
            ticket = await self._writers.call(
                self._enqueue, parsed, environment, missing, seen_runs, asked_at=asked_at
            )
            if ticket is not None:
                break
            self.lookup.invalidate(lookup_key.problem_keys)
        self.metrics.misses.inc()
        self._labels.record(parsed, environment.id)
        for scheduler in self.schedulers:
            scheduler.wake()
        return ticket

    async def conclude(self, ticket: Ticket, deadline: float) -> str | JobStatus:
        """Wait until `time.monotonic()` reaches the deadline, at most."""
        ticket, jobs, answer = await self._follow(ticket, deadline - time.monotonic())
        if answer is not None:
            return answer
        if fault := failure_of(ticket, jobs):
            raise ApiError(fault.status, fault.field, fault.cause)
        return status_of(ticket, jobs)

    async def job(self, ticket_id: str, wait_s: float = 0.0) -> JobStatus:
        ticket = await self._readers.call(self.store.tickets.get, ticket_id)
        if ticket is None:
            raise no_such_job(ticket_id)
        return status_of(*await self._follow(ticket, wait_s))

    def _enqueue(
        self,
        parsed: ParsedRequest,
        environment: Environment,
        passes: list[Pass],
        seen_runs: Collection[int] | None,
    ) -> Ticket | None:
        """None if the store changed meanwhile, so that the request must be looked up again."""
        problem, effort, label = parsed.problem, parsed.request.effort, parsed.request.label
        try:
            jobs = self.store.jobs.enqueue(
                environment.id, problem, passes, effort, label, seen_runs, self._max_queue
            )
        except QueueFullError as error:
            raise ApiError(429, "queue", f"is full: {error}", _RETRY_LATER) from None
        if jobs is None:
            return None
        ticket = Ticket(
            environment=environment,
            problem=problem,
            passes=parsed.passes,
            effort=effort,
            limits=parsed.limits,
            jobs=jobs,
            label=label,
            calls=parsed.request.calls,
            forced=parsed.request.mode is Mode.FORCE,
        )
        return self.store.tickets.add(ticket)

    def _lookup_key(
        self, environment: Environment, keys: PassKeys, effort: Effort, limits: Limits
    ) -> LookupKey:
        pins = self.policy.pins(environment.id, keys)
        return LookupKey(environment.id, keys, effort, limits, self.rules(), pins)

    async def _find(self, lookup_key: LookupKey, asked_at: float | None) -> LookupResult:
        if found := self.lookup.cached_if_fresh(lookup_key):
            return found
        try:
            return await self._readers.call(self.lookup.find, lookup_key, asked_at=asked_at)
        except OutageError:
            if found := self.lookup.cached(lookup_key):
                return found
            raise

    async def _follow(self, ticket: Ticket, wait_s: float) -> _Followed:
        """The ticket and its jobs after that long at most, and its answer if they are done."""

        def read() -> _Followed:
            jobs = self.store.jobs.get(ticket.jobs.values())
            now = self.store.tickets.get(ticket.id) or ticket
            return now, jobs, self._answer(now, jobs) if now.state(jobs) is JobState.DONE else None

        await self.watcher.wait(ticket, wait_s)
        return await self._readers.call(read)

    def _answer(self, ticket: Ticket, jobs: Mapping[int, PassJob]) -> str:
        runs, keys = self.store.runs, keys_of(ticket.problem, ticket.passes)
        lookup_key = self._lookup_key(ticket.environment, keys, ticket.effort, ticket.limits)
        # Another process may have made the runs, and the caller's next lookup must find them.
        self.lookup.invalidate(lookup_key.problem_keys)
        answers = self.lookup.pinned(lookup_key)
        for head in runs.heads([job.run_id for job in jobs.values() if job.run_id]):
            if head.pass_ not in answers:
                answers[head.pass_] = answer_from_run(
                    runs, head, ticket.limits, lookup_key.rules, cached=False
                )
        if rest := tuple((pass_, key) for pass_, key in keys if pass_ not in answers):
            stored = self._lookup_key(ticket.environment, rest, ticket.effort, ticket.limits)
            answers |= self.lookup.find(stored).answers
        if len(answers) < len(ticket.passes):
            raise ApiError(404, "id", "the job's runs are no longer stored; send the request again")
        results = {pass_: answers[pass_].result_json for pass_ in ticket.passes}
        return answer_json(ticket.problem.model_dump_json(), ticket.environment, results)

    def _changed(self, problem: Problem, run: Run | None) -> None:
        self.lookup.invalidate({problem.key})
        if run:
            self.metrics.count_run(run)
        self.watcher.wake()

    def _resolve(self, spec: EnvironmentSpec | None) -> Environment:
        if spec is None and self.environment is not None:
            return self.environment
        environment = (spec or EnvironmentSpec()).resolve(self.environment)
        device = self._devices.get(environment.id)
        return device.environment if device else environment

    def _cannot_tune(
        self, parsed: ParsedRequest, environment: Environment, missing: list[Pass]
    ) -> ApiError:
        lack = (
            f"no run of effort {parsed.request.effort} or more is stored for {', '.join(missing)} "
            f"of {parsed.problem.describe()} on {environment.describe()}"
        )
        if environment.id in self._devices:
            return ApiError(404, "mode", f"{lack}, and lookup never tunes")
        if parsed.request.mode is Mode.FORCE:
            lack = f"the request is to tune on {environment.describe()}"
        own = " and ".join(device.environment.describe() for device in self._devices.values())
        status = 404 if parsed.request.mode is Mode.LOOKUP else 409
        cause = f"{lack}, and this service tunes on {own or 'nothing'}"
        return ApiError(status, "environment", cause)
