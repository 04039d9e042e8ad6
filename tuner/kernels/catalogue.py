"""The generated kernels for one task, as algorithms. It needs no GPU."""

import functools
from math import inf

from convtune.tuner.core.algorithm import KernelAlgorithm
from convtune.tuner.core.program import Program
from convtune.tuner.core.sizes import ceil_div
from convtune.tuner.core.spelling import Layout
from convtune.tuner.core.target import Target
from convtune.tuner.core.task import Task
from convtune.tuner.kernels import cost_model
from convtune.tuner.kernels.registry import template_named, templates_for
from convtune.tuner.kernels.template import Setting, Template
from convtune.tuner.rewrites.steps import Recipe

# How far an estimate may be above the time to beat, or above another template's.
_DOUBT_FACTOR = 1.25
_RIVAL_TEMPLATE_FACTOR = 1.6
# How many of a template's settings may be above the time to beat.
_DOUBTED_PLACES = 2


class KernelCatalogue:
    def __init__(self, environment: str, task: Task, target: Target) -> None:
        self._target = target
        self._environment = environment
        self._task = task

    @functools.cached_property
    def templates(self) -> dict[str, Template]:
        return templates_for(self._task, self._target)

    def named(self, template: Template, setting: Setting) -> KernelAlgorithm:
        return KernelAlgorithm.of(self._environment, template.name, template.version, setting)

    def likeliest(self) -> list[KernelAlgorithm]:
        """One of each template."""
        return [
            self.named(t, setting) for t in self.templates.values() for setting in t.shortlist(1)
        ]

    def shortlist(self, rival_us: float, count: int) -> list[KernelAlgorithm]:
        """Up to `count` settings of each of the two likeliest templates."""
        if not cost_model.may_beat(self._target, self._task, rival_us):
            return []
        lists = [(t, settings) for t in self.templates.values() if (settings := t.shortlist(count))]
        lists.sort(key=lambda pair: pair[0].estimate_us(pair[1][0]))
        chosen: list[KernelAlgorithm] = []
        least_us = inf
        for template, settings in lists[:2]:
            first_us = template.estimate_us(settings[0])
            least_us = min(least_us, first_us)
            is_behind = first_us > least_us * _DOUBT_FACTOR
            # Seeming to lose halves a template's places, and so does compiling slowly.
            places = ceil_div(count, 2 ** (is_behind + template.compiles_slowly))
            for rank, setting in enumerate(settings[:places]):
                doubt = _DOUBT_FACTOR if rank < _DOUBTED_PLACES else 1
                most_us = min(rival_us * doubt, least_us * _RIVAL_TEMPLATE_FACTOR)
                if template.estimate_us(setting) < most_us:
                    chosen.append(self.named(template, setting))
        return chosen

    def shortlist_within(
        self, outer: "KernelCatalogue", recipe: Recipe, rival_us: float, count: int
    ) -> list[KernelAlgorithm]:
        """For the inner problem of a rewrite of `outer`'s, against a time for the whole."""
        left_us = cost_model.inner_us(self._target, recipe, rival_us)
        # The templates pad, fold and merge for themselves, so a rewrite seldom helps, and gets no
        # benefit of the doubt. But some do better channels first.
        if (outer._task.layout, self._task.layout) != (Layout.CHANNELS_LAST, Layout.CHANNELS_FIRST):
            alone_us = cost_model.inner_us(self._target, recipe, outer._least_estimate_us)
            left_us = min(left_us, (alone_us - cost_model.LAUNCH_US) / _DOUBT_FACTOR)
        return self.shortlist(left_us, count // 2)

    @functools.cached_property
    def _least_estimate_us(self) -> float:
        estimates = (t.estimate_us(s) for t in self.templates.values() for s in t.shortlist(1))
        return min(estimates, default=inf)

    def variants(self, algorithm: KernelAlgorithm) -> list[KernelAlgorithm]:
        template = self.templates[algorithm.template]
        return [self.named(template, s) for s in template.neighbours(algorithm.parameters)]

    def program(self, algorithm: KernelAlgorithm) -> Program:
        """Raises LoadError."""
        template = template_named(self._task, algorithm.template, self._target)
        algorithm.require_version(template.version)
        return template.program(algorithm.parameters)
