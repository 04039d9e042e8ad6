"""A convolution's templates by name, and those of any task."""

from contextlib import suppress

from convtune.tuner.errors import UnsupportedError
from convtune.tuner.kernels.mma_filter import MmaFilter
from convtune.tuner.kernels.mma_images import MmaImages
from convtune.tuner.kernels.stencil import Stencil
from convtune.tuner.kernels.template import Template
from convtune.tuner.operation import Operation
from convtune.tuner.task import Task

_KINDS: tuple[type[Template], ...] = (Stencil, MmaImages, MmaFilter)
TEMPLATES = {kind.name: kind for kind in _KINDS}


def kinds_for(task: Task) -> dict[str, type[Template]]:
    return (
        {kind.name: kind for kind in task.templates} if isinstance(task, Operation) else TEMPLATES
    )


def templates_for(task: Task) -> dict[str, Template]:
    supported = {}
    for name, kind in kinds_for(task).items():
        with suppress(UnsupportedError):
            supported[name] = kind.of(task)
    return supported
