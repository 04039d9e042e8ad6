"""Which rewrites are offered, which are refused, and what they cost."""

import math
from random import Random

import pytest

from convtune.tuner.core.algorithm import Choice
from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.rewrites import Buffer, InnerCall, Place, choices, recipe
from convtune.tuner.rewrites.registry import REWRITES
from tests.tuner.rewrites.cases import geometry, moves, varied_problem
from tests.tuner.strategies import fused

LAST = {"layout": "channels_last"}
DENSE = {"input": [32, 64, 28, 28], "filter": [64, 64, 3, 3], "padding": 1}
STEM = {"input": [32, 3, 224, 224], "filter": [64, 3, 7, 7], "stride": 2, "padding": 3}
PATCH = {"input": [32, 3, 224, 224], "filter": [768, 3, 16, 16], "stride": 16}
POINTWISE = {"input": [32, 64, 56, 56], "filter": [128, 64, 1, 1]}
DILATED = {"input": [8, 2048, 33, 33], "filter": [256, 2048, 3, 3], "padding": 12, "dilation": 12}
GROUPED = {"input": [32, 128, 28, 28], "filter": [128, 4, 3, 3], "groups": 32}
WIDE_DEPTHWISE = {"input": [8, 64, 28, 28], "filter": [64, 1, 9, 9], "groups": 64}
HUGE_BATCH = {"input": [64, 128, 513, 513], "filter": [128, 128, 3, 3], "stride": 2}
HUGE_VOLUME = {"input": [1, 16, 124, 1282, 1500], "filter": [16, 16, 3, 3, 3], "padding": 1}
HUGE_STEM = {**STEM, "input": [4099, 3, 224, 224]}


def choice(name, **parameters):
    return Choice(name, tuple(parameters.items()))


@pytest.mark.parametrize(
    ("direction", "fields", "names"),
    [
        ("forward", DENSE | LAST, []),
        ("forward", DENSE, ["channels_last"]),
        ("forward", POINTWISE, []),
        ("forward", DENSE | {"dtype": "float64"}, []),
        ("backward_data", DENSE | LAST, ["as_forward"]),
        ("forward", STEM | LAST, ["space_to_depth", "unfold"]),
        ("backward_data", STEM | LAST, ["depth_to_space", "space_to_depth"]),
        ("forward", PATCH, ["space_to_depth"] * 2),
        ("backward_data", POINTWISE | LAST | {"stride": 2}, ["subsample"]),
        ("forward", DENSE | LAST | {"filter": [3, 64, 3, 3]}, ["pad_channels"]),
        ("backward_filter", GROUPED | LAST, ["merge_groups"] * 3),
        ("backward_data", WIDE_DEPTHWISE | LAST, ["channels_first"]),
        ("forward", WIDE_DEPTHWISE, []),
        ("forward", DILATED | LAST, []),
        ("backward_filter", DILATED | LAST, ["as_gemm"]),
        ("backward_filter", DILATED | LAST | {"filter": [256, 2048, 7, 7], "dilation": 1}, []),
        ("backward_filter", DILATED | LAST | {"input": [460, 2048, 33, 33]}, []),
        ("backward_filter", PATCH | {"dtype": "float32"}, [*["space_to_depth"] * 2, "as_gemm"]),
        ("forward", HUGE_BATCH | {"dtype": "float64"}, ["split"]),
    ],
)
def test_what_is_offered(direction, fields, names):
    assert [c.rewrite for c in choices(geometry(direction, **fields))] == names


def test_epilogue_changes_no_offer_and_no_inner_problem():
    random = Random(0)
    for turn in range(40):
        g = fused(varied_problem(random, ("bfloat16", "float32")), turn).task(Pass.FORWARD)
        assert choices(g) == choices(g.plain)
        assert all(recipe(g, c).inner == recipe(g.plain, c).inner for c in choices(g))
        unfused = recipe(g, choice("unfused"))
        assert (unfused.inner, len(unfused.steps), unfused.temporary_bytes) == (g.plain, 1, 0)
        assert unfused.trailing.epilogue == g.epilogue


def test_no_rewrite_offers_what_it_then_refuses():
    random = Random(0)
    for _ in range(300):
        problem = varied_problem(random, ("bfloat16", "float32"))
        g = problem.task(random.choice(list(Pass)))
        for name, rewrite in REWRITES.items():
            for parameters in rewrite.offers(g):
                recipe(g, choice(name, **parameters))


@pytest.mark.parametrize(
    ("bad", "rule"),
    [
        (choice("winograd"), "must be one of"),
        (choice("unfused"), "must have a bias or an activation"),
        (choice("channels_last", tile=1), "exactly: none"),
        (choice("split", axis=0, form=0), "exactly: axis, pieces, form"),
        (Choice("pad_channels", (("multiple", 8), ("multiple", 16))), "exactly: multiple"),
        (choice("pad_channels", multiple=0), "multiple takes"),
        (choice("pad_channels", multiple=8.0), "multiple takes"),
        (choice("split", axis=0, form=0, pieces=10**9), "pieces takes 2 to 256"),
        (choice("split", axis=3, form=0, pieces=2), "at most 2"),
        (choice("split", axis=0, form=2, pieces=2), "must have a stride"),
        (choice("space_to_depth", axes=4, last=1), "2 spatial axes"),
        (choice("space_to_depth", axes=1, last=1), "must have a stride"),
        (choice("as_forward"), "data gradient"),
        (choice("as_gemm", dy=1, last=1), "must be a gradient"),
        (choice("depth_to_space"), "data gradient"),
        (choice("subsample", last=1), "one tap"),
        (choice("pad_channels", multiple=8), "need padding"),
        (choice("merge_groups", channels=64), "must have groups"),
        (choice("channels_first"), "must be channels last"),
    ],
)
def test_a_bad_choice_is_refused_with_its_rule(bad, rule):
    with pytest.raises(UnsupportedError, match=rule):
        recipe(geometry(**DENSE), bad)


@pytest.mark.parametrize(("fields", "last"), [(PATCH | LAST, 1), (PATCH, 0)])
def test_a_patch_embedding_moves_only_its_image(fields, last):
    g = geometry(**fields)
    steps = recipe(g, choice("space_to_depth", axes=3, last=last))
    assert steps.inner.w == (768, 768, 1, 1)
    assert steps.steps[-1].places[1:] == (Place(Buffer.SECOND, 0), Place(Buffer.OUT, 0))
    assert steps.temporary_bytes == steps.moved_bytes // 2 == 2 * math.prod(g.x)


@pytest.mark.parametrize("direction", ["backward_data", "backward_filter"])
def test_a_product_in_channels_last_leaves_the_wide_image_in_place(direction):
    g = geometry(direction, **DILATED, **LAST)
    steps = recipe(g, choice("as_gemm", dy=1, last=1))
    assert steps.temporary_bytes == 2 * (9 * math.prod(g.y) + math.prod(g.w))


def test_a_split_by_batch_can_run_in_place():
    g = geometry(**HUGE_BATCH, **LAST)
    steps = recipe(g, choices(g)[0])
    assert (steps.temporary_bytes, moves(steps)) == (0, [])
    piece_bytes = 2 * math.prod(steps.inner.x)
    starts = [step.places[0].offset_bytes for step in steps.steps]
    assert starts == list(range(0, 2 * math.prod(g.x), piece_bytes))


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("fields", [HUGE_BATCH, HUGE_VOLUME, HUGE_STEM])
def test_huge_problems_are_split_within_their_buffers(fields, layout, direction):
    g = geometry(direction, **fields, layout=layout)
    assert {c.rewrite for c in choices(g)} == {"split"}
    for steps in (recipe(g, c) for c in choices(g)):
        inner_sizes = [math.prod(shape) for shape in steps.inner.shapes]
        assert 2 * max(inner_sizes) < 2**31
        calls = [step.places for step in steps.steps if isinstance(step, InnerCall)]
        spans = [span for places in calls for span in zip(places, inner_sizes, strict=True)]
        spans += [(s.place, s.elements) for m in moves(steps) for s in (m.source, m.target)]
        ends = [
            max(place.offset_bytes + 2 * size for place, size in spans if place.buffer is buffer)
            for buffer in (Buffer.FIRST, Buffer.SECOND, Buffer.OUT)
        ]
        assert ends == [2 * math.prod(shape) for shape in g.shapes]
        for place, size in spans:
            if place.buffer is Buffer.TEMPORARY:
                assert place.offset_bytes + 2 * size <= steps.temporary_bytes
