"""How rewrites and generated kernels are searched, on a profiler that answers from a table."""

import pytest

from convtune.tuner import rewrites
from convtune.tuner.core.algorithm import (
    RUNTIME_COMPILED,
    Choice,
    KernelAlgorithm,
    RewriteAlgorithm,
)
from convtune.tuner.core.effort import BUDGETS, Effort, Tier
from convtune.tuner.core.results import Limits, ProfileResult, Status
from convtune.tuner.kernels.conv.stencil import Stencil
from convtune.tuner.kernels.conv.wgmma_images import WgmmaImages
from convtune.tuner.runtime.rules import Rules
from convtune.tuner.search.selection import select
from tests.tuner.search.table_profiler import GPU, TableProfiler, engine, run_of, winner

CUDNN = engine(1)


def kernel(width):
    return KernelAlgorithm.of(GPU.id, "stencil", Stencil.version, {"w": width})


def rewritten(inner):
    return RewriteAlgorithm.of(Choice("channels_last"), rewrites.VERSION, inner)


def profiler_of(shortlist, times, neighbours=(), **options):
    rows = [(CUDNN, Tier.ESSENTIAL, 100, 0, True), *((a, None, us, 64, True) for a, us in times)]
    return TableProfiler(rows, shortlist=shortlist, neighbours=dict(neighbours), **options)


def test_kernel_wins_by_measurement_and_cudnn_keeps_its_place():
    profiler = profiler_of([kernel(1), kernel(2)], [(kernel(1), 300), (kernel(2), 40)])
    selection = select(run_of(profiler), Limits(), Rules())
    assert profiler.shortlisted_at_us == 100
    assert selection.best.algorithm == kernel(2)
    assert selection.best_cudnn.algorithm == selection.best_no_workspace.algorithm == CUDNN
    assert selection.speedup_vs_best_cudnn == 2.5


def test_a_quick_search_compiles_only_for_a_clear_gain():
    profiler = profiler_of([], [])
    run_of(profiler, Effort.QUICK)
    assert profiler.shortlisted_at_us == 80


def test_leader_is_varied_while_that_gains():
    times = [(kernel(1), 80), (kernel(2), 60), (kernel(4), 40)]
    steps = [(kernel(1).name, [kernel(2)]), (kernel(2).name, [kernel(4)])]
    assert winner(run_of(profiler_of([kernel(1)], times, steps))) == kernel(4).name


@pytest.mark.parametrize(("effort", "best"), [(Effort.STANDARD, 0), (Effort.THOROUGH, 1)])
def test_only_a_thorough_search_varies_a_template_that_compiles_slowly(effort, best):
    slow = [KernelAlgorithm.of(GPU.id, "wgmma", WgmmaImages.version, {"w": w}) for w in (8, 16)]
    profiler = profiler_of(slow[:1], zip(slow, (80, 60), strict=True), [(slow[0].name, slow[1:])])
    assert winner(run_of(profiler, effort)) == slow[best].name


def test_clear_loser_is_not_varied():
    profiler = profiler_of(
        [kernel(1)], [(kernel(1), 200), (kernel(2), 5)], [(kernel(1).name, [kernel(2)])]
    )
    assert winner(run_of(profiler)) == CUDNN.name


def test_inner_problem_is_tuned_without_needless_compiles():
    first, better, compiled = map(rewritten, (engine(7), engine(8), engine(9, (RUNTIME_COMPILED,))))
    times = [(first, 90), (better, 70), (compiled, 80)]
    profiler = profiler_of([first], times, [(first.name, [better, compiled])])
    assert winner(run_of(profiler)) == better.name
    assert compiled.name not in profiler.screened


def test_endless_compile_is_given_up():
    run = run_of(profiler_of([kernel(1)], [(kernel(1), 5)], compile_s=1000))
    assert winner(run) == CUDNN.name
    assert run.profiles[-1].status is Status.SKIPPED
    assert run.duration_s < BUDGETS[Effort.STANDARD].kernel_search_s + 1


def test_an_engines_variant_that_compiles_while_kernels_are_awaited_is_still_tried():
    parent, variant = (engine(2, (RUNTIME_COMPILED,), k2=k2) for k2 in (0, 1))
    rows = [(parent, Tier.ESSENTIAL, 100, 0, True), (variant, None, 80, 0, True)]
    rows += [(kernel(1), None, 105, 0, True), (kernel(2), None, 110, 0, True)]
    neighbours = {kernel(1).name: [kernel(2)]}
    profiler = TableProfiler(rows, shortlist=[kernel(1)], neighbours=neighbours, compile_s=2)
    assert winner(run_of(profiler)) == variant.name


def test_quick_tries_the_best_estimates_and_varies_none():
    times, steps = [(kernel(1), 50), (kernel(2), 5)], [(kernel(1).name, [kernel(2)])]
    assert winner(run_of(profiler_of([kernel(1)], times, steps), Effort.QUICK)) == kernel(1).name


def test_slow_screening_of_cudnn_takes_no_time_from_the_kernels():
    times, steps = [(kernel(1), 80), (kernel(2), 60)], [(kernel(1).name, [kernel(2)])]
    profiler = profiler_of([kernel(1)], times, steps)
    screen = profiler.screen

    def crawl(algorithm, rival_us):
        profiler.now_s += 9 * (algorithm == CUDNN)
        return screen(algorithm, rival_us)

    profiler.screen = crawl
    assert winner(run_of(profiler)) == kernel(2).name


@pytest.mark.parametrize(("first_us", "tried"), [(50_000, True), (1_000_000, False)])
def test_rewrite_that_crawls_gets_no_other_engine(first_us, tried):
    first, second, own = map(rewritten, (engine(7), engine(8), kernel(1)))
    profiler = profiler_of([first, second, own], [(first, first_us), (second, 900), (own, 20)])
    assert winner(run_of(profiler)) == own.name
    assert (second.name in profiler.screened) is tried


@pytest.mark.parametrize(
    ("effort", "kernel_us", "compile_s", "tried"),
    [
        (Effort.STANDARD, 40, 0, {"lean"}),
        (Effort.STANDARD, 40, 0.0015, {"first", "lean"}),
        (Effort.STANDARD, 60, 0, {"first", "second", "lean", "naive"}),
        (Effort.THOROUGH, 40, 0, {"first", "second", "lean", "naive"}),
    ],
)
def test_long_shots_end_once_a_kernel_is_far_ahead_but_not_for_a_limit_that_it_misses(
    effort, kernel_us, compile_s, tried
):
    long_shots = {
        "first": (engine(2), Tier.LONG_SHOT, 9000, 64, True),
        "second": (engine(3), Tier.LONG_SHOT, 9000, 64, True),
        "lean": (engine(4), Tier.LONG_SHOT, 90, 0, True),
        "naive": (engine(0), Tier.NAIVE, 9000, 64, True),
    }
    rows = [(CUDNN, Tier.ESSENTIAL, 100, 0, True), (kernel(1), None, kernel_us, 64, True)]
    profiler = TableProfiler(
        [*rows, *long_shots.values()], shortlist=[kernel(1)], compile_s=compile_s, screen_s=0.002
    )
    run = run_of(profiler, effort)
    assert {name for name, row in long_shots.items() if row[0].name in profiler.screened} == tried
    assert (winner(run), winner(run, Limits(0))) == (kernel(1).name, engine(4).name)


def test_a_compiled_engine_is_varied_though_a_kernel_is_a_little_ahead():
    first, better = (engine(9, (RUNTIME_COMPILED,), k1=value) for value in (0, 1))
    rows = [
        (CUDNN, Tier.ESSENTIAL, 100, 0, True),
        (first, Tier.ESSENTIAL, 90, 0, True),
        (engine(2), Tier.LONG_SHOT, 200, 0, True),
        (kernel(1), None, 80, 0, True),
        (better, None, 60, 0, True),
    ]
    assert winner(run_of(TableProfiler(rows, shortlist=[kernel(1)], compile_s=0))) == better.name


def test_an_engine_that_compiles_late_is_still_tried_and_varied():
    first, better = (engine(9, (RUNTIME_COMPILED,), k1=value) for value in (0, 1))
    rows = [
        (CUDNN, Tier.ESSENTIAL, 100, 0, True),
        (first, Tier.LONG_SHOT, 70, 0, True),
        (kernel(1), None, 80, 0, True),
        (better, None, 60, 0, True),
    ]
    profiler = TableProfiler(rows, shortlist=[kernel(1)], compile_s=1.5)
    assert winner(run_of(profiler)) == better.name


def outrun(*rows):
    """The kernel is over twice as fast as cuDNN's first choice. Both need workspace."""
    rows = [(CUDNN, Tier.ESSENTIAL, 100, 64, True), (kernel(1), None, 40, 64, True), *rows]
    return TableProfiler(rows, shortlist=[kernel(1)], compile_s=0)


@pytest.mark.parametrize(
    ("kernel_us", "compile_s", "tried"), [(40, 0.9, False), (60, 0.9, True), (40, 2, True)]
)
def test_quick_waits_a_while_for_a_kernel_that_may_spare_it_cudnns_likely_choices(
    kernel_us, compile_s, tried
):
    rows = [
        (CUDNN, Tier.ESSENTIAL, 100, 0, True),
        (engine(2), Tier.LIKELY, 9000, 64, True),
        (kernel(1), None, kernel_us, 64, True),
    ]
    profiler = TableProfiler(rows, shortlist=[kernel(1)], compile_s=compile_s)
    assert winner(run_of(profiler, Effort.QUICK)) == kernel(1).name
    assert (engine(2).name in profiler.screened) is tried


@pytest.mark.parametrize(
    ("effort", "tier"), [(Effort.QUICK, Tier.LIKELY), (Effort.STANDARD, Tier.LONG_SHOT)]
)
def test_the_outrun_get_their_turn_if_the_kernel_then_fails_a_check(effort, tier):
    profiler = outrun((engine(2), tier, 75, 64, True))
    wrong = ProfileResult.rejected(kernel(1), Status.WRONG_RESULT, "off")

    def confirm(algorithm):
        profiler.now_s = 2
        return wrong if algorithm == kernel(1) else None

    profiler.confirm = confirm
    assert winner(run_of(profiler, effort)) == engine(2).name


def test_cudnn_keeps_an_answer_under_each_limit():
    profiler = outrun((kernel(1), None, 40, 0, True), (engine(2), Tier.LONG_SHOT, 120, 0, True))
    assert select(run_of(profiler), Limits(0), Rules()).best_cudnn.algorithm == engine(2)


@pytest.mark.parametrize(("workspace_bytes", "varied"), [(0, True), (64, False)])
def test_an_outrun_engine_is_varied_only_for_a_limit_that_the_kernel_misses(
    workspace_bytes, varied
):
    first, better = (engine(9, k1=value) for value in (0, 1))
    profiler = outrun(
        (first, Tier.LIKELY, 100, workspace_bytes, True),
        (better, None, 60, workspace_bytes, True),
        (engine(2), Tier.LONG_SHOT, 900, 64, True),
    )
    run_of(profiler)
    assert (better.name in profiler.screened) is varied
