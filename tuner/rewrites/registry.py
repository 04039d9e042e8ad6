"""The list of rewrites: which to try for a geometry, and the steps of one."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping

from convtune.tuner.core.algorithm import Choice
from convtune.tuner.core.errors import UnsupportedError, require
from convtune.tuner.core.spelling import DType
from convtune.tuner.core.task import Task
from convtune.tuner.operations.convolution.geometry import Geometry
from convtune.tuner.rewrites import (
    as_forward,
    as_gemm,
    depth_to_space,
    layouts,
    merge_groups,
    pad_channels,
    space_to_depth,
    split,
    subsample,
    unfold,
    unfused,
)
from convtune.tuner.rewrites.assembly import assemble
from convtune.tuner.rewrites.links import Restatement
from convtune.tuner.rewrites.steps import Recipe

REWRITES = {
    rewrite.name: rewrite
    for rewrite in (
        split.REWRITE,
        depth_to_space.REWRITE,
        space_to_depth.REWRITE,
        subsample.REWRITE,
        unfold.REWRITE,
        merge_groups.REWRITE,
        pad_channels.REWRITE,
        layouts.CHANNELS_LAST,
        layouts.CHANNELS_FIRST,
        as_forward.REWRITE,
        as_gemm.REWRITE,
        unfused.REWRITE,
    )
}
"""Where several apply, the earlier tends to gain more."""

_MOST_CHOICES = 4
_SWEPT_PIECES = (2, 3)


def choices(g: Geometry) -> list[Choice]:
    """Those that are worth a trial, most promising first."""
    only_split = g.dtype is DType.FLOAT64 or split.largest_tensor(g) >= split.INDEX_LIMIT
    rewrites = [split.REWRITE] if only_split else REWRITES.values()
    offered = (_choice(r.name, values) for r in rewrites for values in r.offers(g.plain))
    return _distinct(g, offered)[:_MOST_CHOICES]


def every_choice(g: Geometry) -> list[Choice]:
    """A broad list of valid choices, promising or not, for checking."""
    listed = choices(g)
    for rewrite in REWRITES.values():
        ranges = dict(rewrite.parameters)
        if "pieces" in ranges:
            ranges["pieces"] = _SWEPT_PIECES
        for values in itertools.product(*ranges.values()):
            listed.append(_choice(rewrite.name, dict(zip(ranges, values, strict=True))))
    return _distinct(g, listed)


def recipe(g: Geometry, choice: Choice) -> Recipe:
    """Raises UnsupportedError, with the rule that the choice or the geometry breaks."""
    return assemble(g, _restated(g, choice))


@functools.lru_cache(maxsize=4096)
def inner_geometry(task: Task, choice: Choice) -> Geometry:
    """The recipe's, at far less cost. It never has an epilogue."""
    if not isinstance(task, Geometry):
        raise UnsupportedError(f"{task.op} has no rewrites")
    return _restated(task, choice).inner


def _restated(g: Geometry, choice: Choice) -> Restatement:
    require(choice.rewrite in REWRITES, f"the rewrite must be one of {', '.join(REWRITES)}")
    rewrite, values = REWRITES[choice.rewrite], dict(choice.parameters)
    try:
        require(
            len(values) == len(choice.parameters) and values.keys() == rewrite.parameters.keys(),
            f"the parameters must be exactly: {', '.join(rewrite.parameters) or 'none'}",
        )
        for name, allowed in rewrite.parameters.items():
            span = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else allowed
            require(type(values[name]) is int and values[name] in allowed, f"{name} takes {span}")
        needless = rewrite is unfused.REWRITE and not g.epilogue
        require(not needless, "the pass must have a bias or an activation")
        return rewrite.restate(g.plain, **values)
    except UnsupportedError as error:
        raise UnsupportedError(f"{rewrite.name}: {error}") from None


def _choice(name: str, values: Mapping[str, int]) -> Choice:
    return Choice(name, tuple(sorted(values.items())))


def _distinct(g: Geometry, listed: Iterable[Choice]) -> list[Choice]:
    """The valid ones, less each that takes the same steps as an earlier one."""
    first: dict[Recipe, Choice] = {}
    for choice in listed:
        with contextlib.suppress(UnsupportedError):
            first.setdefault(recipe(g, choice), choice)
    return list(first.values())
