"""The rows of benchmarks.training."""

from typing import NamedTuple

FIRST, LAST = "channels_first", "channels_last"
_IN_EVERY_MODE = ("resnet50", "mobilenet_v2", "convnext_tiny", "efficientnet_b0")
_MODELS = (*_IN_EVERY_MODE, "densenet121", "vgg16", "r3d_18")


class Case(NamedTuple):
    model: str
    layout: str
    batch: int
    mode: str

    @property
    def name(self) -> str:
        return " ".join(map(str, self))

    @property
    def is_first(self) -> bool:
        """It comes first for its model and layout, and so begins with an empty store."""
        return self.mode == "eager" and self.batch > 8

    @property
    def is_compiled(self) -> bool:
        return self.mode not in ("eager", "inference")

    @property
    def has_host_times(self) -> bool:
        return self == ("resnet50", LAST, 8, "eager")

    @property
    def has_first_step(self) -> bool:
        return self.is_first and self.layout == LAST and self.model in ("mobilenet_v2", "resnet50")


CASES = [
    *(
        Case(model, layout, 16 if model == "r3d_18" else 128, mode)
        for layout, mode in ((LAST, "eager"), (FIRST, "eager"), (LAST, "compiled"))
        for model in _MODELS
    ),
    *(
        Case(model, LAST, 128, mode)
        for mode in ("reduce-overhead", "compiled-inference")
        for model in _IN_EVERY_MODE
    ),
    *(Case(model, LAST, 1, "inference") for model in _IN_EVERY_MODE),
    Case("resnet50", LAST, 8, "eager"),
    Case("mobilenet_v2", LAST, 128, "max-autotune"),
]
