"""One pass of one layer on PyTorch tensors, run by PyTorch or by a convtune algorithm."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

import convtune
from benchmarks.timing import time_by_turns
from convtune.tuner.geometry import OPERANDS
from convtune.tuner.problem import Pass, Problem
from convtune.tuner.spelling import DType
from convtune.tuner.task import dense_strides

# The root-mean-square difference that two right answers may show, each with its own rounding.
_RMS_LIMITS = {
    DType.BFLOAT16: 1.5e-2,
    DType.FLOAT16: 3e-3,
    DType.FLOAT32: 2e-3,
    DType.FLOAT64: 1e-9,
}
_WORST_OVER_RMS_LIMIT = 10
_CHUNK = 2**27


class TorchCase:
    def __init__(self, problem: Problem, pass_: Pass) -> None:
        if any(before != after for before, after in problem.padding):
            raise ValueError("PyTorch has no uneven padding to compare with")
        self.problem, self.pass_ = problem, pass_
        self._x, self._w, self._dy = (self._empty(name).normal_() for name in ("x", "w", "y"))
        # Keeps sums over a whole batch within float16's range.
        self._dy *= 0.01

    def pytorch(self) -> torch.Tensor:
        p = self.problem
        torch.backends.cudnn.allow_tf32 = p.tf32
        padding = [before for before, _ in p.padding]
        layer = (p.stride, padding, p.dilation, p.transposed, p.output_padding, p.groups)
        if self.pass_ is Pass.FORWARD:
            return torch.convolution(self._x, self._w, None, *layer)
        wanted = [self.pass_ is Pass.BACKWARD_DATA, self.pass_ is Pass.BACKWARD_FILTER, False]
        gradients = torch.ops.aten.convolution_backward(
            self._dy, self._x, self._w, None, *layer, wanted
        )
        return gradients[wanted.index(True)]

    def convtune(self, algorithm: Any) -> Callable[[], torch.Tensor]:
        launch = convtune.load(self.problem, self.pass_, algorithm)
        first, second, written = OPERANDS[self.pass_]
        inputs = {"x": self._x, "w": self._w, "dy": self._dy}
        out = self._empty(written).fill_(math.nan)
        buffers = {first: inputs[first], second: inputs[second], written: out}
        workspace = torch.empty(launch.workspace_bytes, dtype=torch.uint8, device="cuda")

        def run() -> torch.Tensor:
            launch(**buffers, workspace=workspace)
            return out

        return run

    def disagreement(self, ours: torch.Tensor, theirs: torch.Tensor) -> float:
        """The larger of the overall and the worst difference, each over its limit."""
        errors, values, worst = 0.0, 0.0, 0.0
        for a, b in zip(*(t.flatten().split(_CHUNK) for t in (ours, theirs)), strict=True):
            difference = (a.double() - b.double()).nan_to_num(math.inf)
            errors += difference.square().sum().item()
            values += b.double().square().sum().item()
            worst = max(worst, difference.abs().max().item())
        rms = math.sqrt(values / ours.numel())
        ratios = (math.sqrt(errors / values), worst / rms / _WORST_OVER_RMS_LIMIT)
        return max(ratios) / _RMS_LIMITS[self.problem.dtype]

    def _empty(self, operand: str) -> torch.Tensor:
        shape = self.problem.shape_of(operand)
        strides = dense_strides(shape, self.problem.layout)
        dtype = getattr(torch, self.problem.dtype.value)
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def compare_with_pytorch(
    problem: Problem, pass_: Pass, algorithms: Mapping[str, Any], deterministic: bool, timed: bool
) -> dict[str, Any]:
    """Check each algorithm's output against PyTorch's and, if asked, time them all by turns."""
    torch.backends.cudnn.benchmark = timed
    torch.backends.cudnn.deterministic = deterministic
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    case = TorchCase(problem, pass_)
    torch.cuda.synchronize()
    start = time.perf_counter()
    theirs = case.pytorch()
    torch.cuda.synchronize()
    warmup_s = time.perf_counter() - start
    ours = {name: case.convtune(algorithm) for name, algorithm in algorithms.items()}
    return {
        "pytorch": torch.__version__,
        "warmup_s": warmup_s,
        "disagreement": {name: case.disagreement(run(), theirs) for name, run in ours.items()},
        "us": time_by_turns({"pytorch": case.pytorch, **ours}) if timed else {},
    }
