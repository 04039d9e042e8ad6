"""Tune one layer, and launch its winner on CuPy arrays. Start `convtune serve` first."""

import cupy

import convtune

answer = convtune.Client().tune(
    input=[8, 64, 56, 56], filter=[128, 64, 3, 3], dtype="float16", passes=["forward"]
)
problem, result = answer.problem, answer.results["forward"]
if result.best is None:
    raise SystemExit(f"no winner: {result.reason}")
launch = convtune.load(problem, "forward", result.best.algorithm)

x = cupy.sin(cupy.arange(8 * 64 * 56 * 56)).astype(cupy.float16).reshape(problem.input)
w = cupy.cos(cupy.arange(128 * 64 * 3 * 3)).astype(cupy.float16).reshape(problem.filter)
y = cupy.empty(problem.output, cupy.float16)
workspace = cupy.empty(launch.workspace_bytes, cupy.uint8)
launch(x=x, w=w, y=y, workspace=workspace)

corner = (x[0, :, :3, :3].astype(cupy.float32) * w).sum(axis=(1, 2, 3))
cupy.testing.assert_allclose(y[0, :, 0, 0], corner, rtol=0.01, atol=0.05)
print(f"{result.best.algorithm.name} matches a sum in CuPy")
