"""A call of either kernel as plain data, and the problem that it poses."""

import hashlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convtune.tuner.errors import InvalidInputError
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.problem_spec import parse_problem
from convtune.tuner.spelling import Layout
from convtune.tuner.task import Sizes

Key = tuple[Any, ...]
"""A Call's fields in a bare tuple, which is quicker to make."""

_PLAIN = (Tensor, torch.nn.Parameter)
_is_tracing = torch._C._is_tracing
_cudnn_enabled = torch._C._get_cudnn_enabled
_cudnn_benchmark = torch._C._get_cudnn_benchmark
_cudnn_deterministic = torch._C._get_cudnn_deterministic
_all_deterministic = torch._C._get_deterministic_algorithms
# Unlike `cudnn.allow_tf32`, this holds whichever of PyTorch's two interfaces set it.
_precision = torch._C._get_fp32_precision_getter


class Switches(NamedTuple):
    """PyTorch's settings that bear on a convolution."""

    cudnn: bool
    benchmark: bool
    deterministic: bool
    tf32: bool


def switches() -> tuple[bool, bool, bool, bool]:
    return (
        _cudnn_enabled(),
        _cudnn_benchmark(),
        _cudnn_deterministic() or _all_deterministic(),
        _precision("cuda", "conv") == "tf32",
    )


def key_of(
    x: Tensor,
    w: Tensor,
    third: Tensor | None,
    parameters: tuple[Any, ...],
    mask: tuple[bool, ...] | None,
) -> Key | None:
    """None for subclasses, and for mixed types or devices, which are stock's to deal with."""
    dtype, device = x.dtype, x.get_device()
    # torch.jit.trace records what stock calls from here, and would not see a launch.
    if type(x) not in _PLAIN or type(w) not in _PLAIN or _is_tracing():
        return None
    if w.dtype is not dtype or w.get_device() != device:
        return None
    if third is not None and (
        type(third) not in _PLAIN or third.dtype is not dtype or third.get_device() != device
    ):
        return None
    stride, padding, dilation, transposed, output_padding, groups = parameters
    return (
        (x.shape, x.stride()),
        (w.shape, w.stride()),
        None if third is None else (third.shape, third.stride()),
        (tuple(stride), tuple(padding), tuple(dilation), transposed, tuple(output_padding), groups),
        mask,
        dtype,
        switches(),
        device,
    )


class Call(NamedTuple):
    """All that decides what stock does, but for the tensors' addresses and values."""

    x: tuple[Sizes, Sizes]
    """Its shape and strides."""
    w: tuple[Sizes, Sizes]
    third: tuple[Sizes, Sizes] | None
    """The bias going forward, and the output's gradient going backward."""
    parameters: tuple[Sizes, Sizes, Sizes, bool, Sizes, int]
    """In the order in which both kernels take them."""
    mask: tuple[bool, bool, bool] | None
    """Whether the gradients of x, w and the bias are wanted; None going forward."""
    dtype: torch.dtype
    switches: tuple[bool, bool, bool, bool]
    device: int

    @property
    def settings(self) -> Switches:
        return Switches(*self.switches)

    @property
    def filter(self) -> Key:
        """What stays the same when a layer's input changes its size."""
        return self.w[0], self.parameters, self.dtype

    @property
    def passes(self) -> list[Pass]:
        if self.mask is None:
            return [Pass.FORWARD]
        backward = zip((Pass.BACKWARD_DATA, Pass.BACKWARD_FILTER), self.mask, strict=False)
        return [pass_ for pass_, wanted in backward if wanted]

    def signature(self, pass_: Pass) -> str:
        """The same in every process, and on each GPU."""
        return hashlib.sha256(repr((*self[:-1], pass_.value)).encode()).hexdigest()[:32]

    def problem(self) -> Problem | None:
        """None for what convtune does not tune, such as an empty or a complex tensor."""
        stride, padding, dilation, transposed, output_padding, groups = self.parameters
        fields = {
            "input": list(self.x[0]),
            "filter": list(self.w[0]),
            "stride": list(stride),
            "padding": list(padding),
            "dilation": list(dilation),
            "groups": groups,
            "transposed": transposed,
            "output_padding": list(output_padding),
            "dtype": str(self.dtype),
            "tf32": self.settings.tf32,
            "layout": self._layout(),
        }
        try:
            problem = parse_problem(fields)
        except InvalidInputError:
            return None
        fitting = problem.output[1:2] if self.mask is None else problem.output
        fits = self.third is None or tuple(self.third[0]) == fitting
        return problem if fits and self.settings.cudnn else None

    def _layout(self) -> Layout:
        """The one that stock is expected to work in. A trial sees whether it does."""
        double_on_gpu = self.dtype is torch.float64 and self.device >= 0
        if not double_on_gpu and (_looks_channels_last(*self.x) or _looks_channels_last(*self.w)):
            return Layout.CHANNELS_LAST
        return Layout.CHANNELS_FIRST


def _looks_channels_last(shape: Sizes, strides: Sizes) -> bool:
    if len(shape) not in (4, 5):
        return False
    reach = 1
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return strides[1] < reach <= strides[0]
