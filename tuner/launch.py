"""`convtune.load`: an answer's algorithm, made ready to run on the caller's buffers."""

from collections.abc import Mapping
from typing import Any

from convtune.tuner.algorithm import Algorithm, CpuAlgorithm, parse_algorithm
from convtune.tuner.backend import Addresses, Catalogue, Plan
from convtune.tuner.buffers import stream_handle, tensor_address, workspace_address
from convtune.tuner.cpu.catalogue import CpuCatalogue
from convtune.tuner.cuda.driver import current_gpu
from convtune.tuner.environment import CPU_ENVIRONMENT
from convtune.tuner.errors import BackendUnavailableError, InvalidInputError, LoadError
from convtune.tuner.geometry import Geometry, operand_names
from convtune.tuner.problem import OPERANDS, Pass, Problem
from convtune.tuner.problem_spec import parse_problem
from convtune.tuner.rules import Rules
from convtune.tuner.versions import version_fault


class Launch:
    """Runs one pass of one problem. It neither allocates on the GPU nor waits for it."""

    def __init__(self, problem: Problem, pass_: Pass, plan: Plan, gpu: int | None) -> None:
        self.workspace_bytes = plan.workspace_bytes
        self.plan = plan
        """Runs on addresses, and checks nothing."""
        self._problem = problem
        self._pass = pass_
        self._names = operand_names(problem, pass_)
        self._gpu = gpu

    def __call__(self, *, workspace: Any = None, stream: Any = None, **buffers: Any) -> None:
        """Overwrite the output. Raises InvalidInputError for a buffer that does not fit."""
        problem, gpu = self._problem, self._gpu
        for name in sorted(buffers.keys() ^ set(self._names)):
            first, second, out = OPERANDS[self._pass]
            fault = "is not expected" if name in buffers else "is missing"
            raise InvalidInputError(
                name, f"{fault}: {self._pass} takes {first} and {second}, and writes {out}"
            )
        tensors = [
            tensor_address(
                name, buffers[name], problem.shape_of(name), problem.dtype, problem.layout, gpu
            )
            for name in self._names
        ]
        scratch = workspace_address(workspace, self.workspace_bytes, gpu)
        handle = 0 if gpu is None else stream_handle(stream, buffers[self._names[2]])
        self.plan.run(Addresses(tensors[0], tensors[1], tensors[2], scratch), handle)


def load(
    problem: Problem | Mapping[str, Any] | str | bytes,
    pass_: Pass | str,
    algorithm: Algorithm | Mapping[str, Any] | str | bytes,
) -> Launch:
    """Prepare an answer's `algorithm` for its `problem`, on the current GPU.

    Raises InvalidInputError for malformed arguments, and LoadError where the algorithm was
    tuned in another environment, comes from another template version or is known to be bad.
    """
    canonical, chosen = parse_problem(problem), parse_algorithm(algorithm)
    if pass_ not in canonical.passes:
        raise InvalidInputError("pass", f"{pass_!r} is not one of {', '.join(canonical.passes)}")
    geometry = Geometry.of(canonical, Pass(pass_))
    catalogue: Catalogue
    if isinstance(chosen, CpuAlgorithm):
        gpu, environment, catalogue = None, CPU_ENVIRONMENT, CpuCatalogue(geometry)
    else:
        try:
            device = current_gpu()
        except BackendUnavailableError as error:
            raise LoadError(f"{chosen.name} needs a GPU: {error}") from None
        from convtune.tuner.cuda.catalogue import CudaCatalogue

        gpu, environment = device.index, device.environment
        catalogue = CudaCatalogue(device, geometry)
    if chosen.environment != environment.id:
        raise LoadError(
            f"{chosen.name} was tuned in environment {chosen.environment}, but this is "
            f"{environment.id} ({environment.describe()}); tune the problem here"
        )
    if fault := version_fault(chosen):
        raise LoadError(fault)
    if reason := Rules().objection(geometry, chosen, environment.cudnn_version):
        raise LoadError(f"{chosen.name} is known to be bad: {reason}")
    return Launch(canonical, Pass(pass_), catalogue.build(chosen), gpu)
