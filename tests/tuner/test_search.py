"""The search and the selection, on a bench that answers from a table."""

import random
from datetime import UTC, datetime

import pytest

from convtune.tuner.algorithm import RUNTIME_COMPILED, EngineAlgorithm, KernelAlgorithm
from convtune.tuner.backend import Candidate
from convtune.tuner.bench import Built
from convtune.tuner.classic import classic_algorithms
from convtune.tuner.effort import BUDGETS, Effort, Tier
from convtune.tuner.environment import BackendName, Environment
from convtune.tuner.geometry import Geometry
from convtune.tuner.knobs import one_knob_changed
from convtune.tuner.problem import Pass
from convtune.tuner.problem_spec import parse_problem
from convtune.tuner.results import ProfileResult, Run, Status
from convtune.tuner.rules import Rules, WinogradMode
from convtune.tuner.search import Search
from convtune.tuner.selection import Limits, select

GPU = Environment.of(BackendName.CUDA, "A GPU", "9.19.0")
PROBLEM = parse_problem({"input": [8, 16, 10, 10], "filter": [16, 16, 3, 3]})
CLASSIC = {a.name: a for a in classic_algorithms(Pass.FORWARD, GPU.id)}
DIRECT = KernelAlgorithm(name="direct_kernel", environment=GPU.id)


def engine(index, notes=(), **knobs):
    return EngineAlgorithm.of(GPU.id, index, knobs, notes)


class TableBench:
    """Rows are (algorithm, tier, microseconds, workspace, deterministic); no tier: unlisted."""

    def __init__(self, rows, final_us=None, screen_s=0.001, compile_s=0.5):
        self._rows = {row[0].name: row for row in rows}
        self._final_us, self._screen_s, self._compile_s = final_us or {}, screen_s, compile_s
        self._now, self._ready_at = 0.0, {}
        self.screened, self.rounds = [], []

    def elapsed_s(self):
        return self._now

    def candidates(self):
        listed = (row for row in self._rows.values() if row[1] is not None)
        return [Candidate(a, tier, a.kind == "cudnn_engine") for a, tier, *_ in listed]

    def challengers(self, rival_us, count):
        return []

    def variants(self, algorithm):
        changed = one_knob_changed(algorithm.knobs, dict.fromkeys(algorithm.knobs, range(8)))
        named = (engine(algorithm.engine, algorithm.notes, **knobs) for knobs in changed)
        return [a for a in named if a.name in self._rows]

    def build(self, algorithms, wait_s):
        for a in algorithms:
            slow = RUNTIME_COMPILED in getattr(a, "notes", ())
            self._ready_at.setdefault(a.name, self._now + self._compile_s * slow)
        last = max(self._ready_at[a.name] for a in algorithms)
        self._now = max(self._now, min(last, self._now + wait_s))
        ready = (a for a in algorithms if self._ready_at[a.name] <= self._now)
        return [Built(a, Limits(*self._rows[a.name][3:])) for a in ready]

    def screen(self, algorithm, rival_us):
        self._now += self._screen_s
        self.screened.append(algorithm.name)
        _, _, elapsed_us, workspace_bytes, deterministic = self._rows[algorithm.name]
        return ProfileResult(
            algorithm=algorithm,
            status=Status.OK,
            is_valid=True,
            elapsed_us=elapsed_us,
            workspace_bytes=workspace_bytes,
            deterministic=deterministic,
        )

    def confirm(self, algorithm):
        return None

    def sample(self, batches):
        self.rounds.append([a.name for a, _ in batches])
        return [self._final_us.get(a.name, self._rows[a.name][2]) for a, _ in batches]


def run_of(bench, effort=Effort.STANDARD, rules=None):
    geometry, rules = Geometry.of(PROBLEM, Pass.FORWARD), rules or Rules()
    search = Search(
        bench, BUDGETS[effort], lambda a: rules.objection(geometry, a, (9, 19, 0)), lambda _: None
    )
    profiles = search.run()
    return Run(
        environment=GPU,
        problem=PROBLEM,
        pass_=Pass.FORWARD,
        effort=effort,
        started_at=datetime.now(UTC),
        duration_s=bench.elapsed_s(),
        baseline=search.baseline,
        profiles=profiles,
    )


def winner(run, limits=None, rules=None):
    return select(run, limits or Limits(), rules or Rules()).best.algorithm.name


@pytest.mark.parametrize("seed", range(20))
def test_any_limit_is_answered_from_the_run(seed):
    draw = random.Random(seed)
    rows = [
        (
            engine(i),
            Tier.LIKELY,
            draw.uniform(50, 500),
            draw.randrange(8) * 100,
            draw.random() < 0.6,
        )
        for i in range(1, 40)
    ]
    run = run_of(TableBench([*rows, (DIRECT, Tier.LAST_RESORT, 9000, 0, True)]))
    for workspace in range(0, 900, 100):
        for deterministic in (False, True):
            fitting = [us for _, _, us, ws, det in rows if ws <= workspace and det >= deterministic]
            best = select(run, Limits(workspace, deterministic), Rules()).best
            assert best.workspace_bytes <= workspace
            assert best.deterministic >= deterministic
            assert best.elapsed_us <= min(fitting, default=9000) * 1.061


def test_knob_search_climbs_one_knob_at_a_time_but_not_at_quick():
    rows = [
        (engine(1, k2=a, k14=b), None if a or b else Tier.ESSENTIAL, us, 0, True)
        for a in range(8)
        for b in range(8)
        for us in [100 + 10 * abs(a - 5) + 10 * abs(b - 3)]
    ]
    bench = TableBench(rows)
    run = run_of(bench)
    assert winner(run) == "eng1_k2=5_k14=3"
    assert select(run, Limits(), Rules()).speedup_vs_heuristic == 1.8
    assert len(bench.screened) == len(set(bench.screened)) < len(rows)
    assert winner(run_of(TableBench(rows), Effort.QUICK)) == "eng1_k2=0_k14=0"


def test_final_decides_afresh_and_by_turns():
    rows = [(engine(i), Tier.ESSENTIAL, us, 0, True) for i, us in ((1, 100), (2, 104), (3, 300))]
    bench = TableBench(rows, final_us={"eng1": 110})
    run = run_of(bench)
    assert winner(run) == "eng2"
    assert bench.rounds[:2] == [["eng1", "eng2"], ["eng2", "eng1"]]
    assert [p.status for p in run.profiles] == ["ok", "ok", "abandoned"]


@pytest.mark.parametrize(("lean_us", "name"), [(100.9, "eng2"), (102, "eng1")])
def test_tie_goes_to_less_workspace(lean_us, name):
    rows = [(engine(1), Tier.LIKELY, 100, 4096, True), (engine(2), Tier.LIKELY, lean_us, 16, True)]
    assert winner(run_of(TableBench(rows))) == name


def test_late_candidate_runs_only_if_a_limit_needs_it():
    rows = [
        (engine(1), Tier.ESSENTIAL, 100, 4096, True),
        (engine(2), Tier.LONG_SHOT, 50, 8192, True),
        (engine(3), Tier.LONG_SHOT, 900, 0, True),
        (DIRECT, Tier.LAST_RESORT, 9000, 0, True),
    ]
    run = run_of(TableBench(rows, screen_s=5))
    assert [p.status for p in run.profiles] == ["ok", "skipped", "ok"]
    assert "time ran out" in run.profiles[1].reason


@pytest.mark.parametrize(
    ("tier", "compile_s", "name"),
    [(Tier.ESSENTIAL, 3, "eng2"), (Tier.LONG_SHOT, 0.5, "eng2"), (Tier.LONG_SHOT, 3, "eng1")],
)
def test_compiling_is_waited_for_as_long_as_its_tier_deserves(tier, compile_s, name):
    compiled = engine(2, (RUNTIME_COMPILED,))
    rows = [(engine(1), Tier.ESSENTIAL, 100, 0, True), (compiled, tier, 50, 0, True)]
    assert winner(run_of(TableBench(rows, compile_s=compile_s))) == name


WITH_WINOGRAD = [
    (engine(1), Tier.ESSENTIAL, 400, 0, True),
    (CLASSIC["winograd_nonfused"], Tier.LIKELY, 100, 64, True),
    (engine(2), Tier.LIKELY, 200, 64, True),
]


def test_rule_keeps_a_candidate_from_being_run():
    bench = TableBench(WITH_WINOGRAD)
    run = run_of(bench, rules=Rules(WinogradMode.OFF))
    assert bench.screened == ["eng1", "eng2"]
    assert (run.profiles[1].status, "=off" in run.profiles[1].reason) == ("skipped", True)


def test_rule_that_removes_a_stored_winner_asks_for_a_new_run():
    run = run_of(TableBench(WITH_WINOGRAD))
    before = select(run, Limits(), Rules())
    assert (before.best_classic, before.finalists_removed) == (before.best, False)
    after = select(run, Limits(), Rules(WinogradMode.OFF))
    assert (after.best.algorithm.name, after.finalists_removed) == ("eng1", True)
    assert after.best_classic is None
    assert not select(run, Limits(), Rules(bans=("eng2",))).finalists_removed


@pytest.mark.parametrize(
    ("limits", "words"),
    [(Limits(10), "the least needed is 64"), (Limits(deterministic=True), "is deterministic")],
)
def test_no_winner_comes_with_the_reason(limits, words):
    selection = select(
        run_of(TableBench([(engine(1), Tier.LIKELY, 9, 64, False)])), limits, Rules()
    )
    assert selection.best is None
    assert words in selection.reason
