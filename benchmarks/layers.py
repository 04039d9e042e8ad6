"""Tune a workload over HTTP, then time each winner beside PyTorch with cudnn.benchmark=True.

python -m benchmarks.layers benchmarks/workloads/hard_layers.jsonl --results layers.jsonl
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from benchmarks.layer_report import read_results, report
from benchmarks.server import fetch, fresh_server
from benchmarks.timing import time_by_turns
from benchmarks.torch_case import TorchCase
from convtune.app.tune_request import TuneRequest
from convtune.app.workloads import read_requests
from convtune.tuner.problem import Pass, Problem

# Each tuning's name and effort. Tunings of one effort share a server.
_TUNINGS = {"quick": "quick", "standard": "standard", "again": "standard"}
# PyTorch uses the GPU only between tunings, but NVML would take it for a busy neighbour.
_SETTINGS = {"CONVTUNE_BACKEND": "cuda", "CONVTUNE_WHEN_BUSY": "ignore"}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--results", type=Path, required=True, help="appended to, and resumed")
    parser.add_argument("--filter", default="", help="a regular expression over case names")
    parser.add_argument("--tunings", nargs="+", choices=list(_TUNINGS), default=list(_TUNINGS))
    parser.add_argument("--defaults", type=json.loads, default={}, help="fields, as JSON")
    parser.add_argument("--stop-after", type=float, default=float("inf"), metavar="SECONDS")
    parser.add_argument("--check-only", action="store_true", help="compare outputs; time nothing")
    parser.add_argument("--export", type=Path, help="write the standard runs here")
    parser.add_argument("--commit", help="needed where git cannot tell")
    return parser.parse_args()


def _cases(args: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any], Problem, Pass]]:
    for request in read_requests(args.workload.read_bytes(), args.defaults):
        problem = TuneRequest.model_validate(request).canonical()
        for pass_ in map(Pass, request.get("passes") or problem.passes):
            name = f"{request.get('label', '')} {problem.describe()} {pass_}".strip()
            if re.search(args.filter, name):
                yield name, request, problem, pass_


def _tune(url: str, request: dict[str, Any], pass_: Pass, effort: str) -> dict[str, Any]:
    body = {**request, "passes": [pass_], "effort": effort, "mode": "force", "wait_s": 600}
    start = time.perf_counter()
    answer = json.loads(fetch(f"{url}/v1/tune", body))
    seconds = time.perf_counter() - start
    result = answer["results"][pass_]
    if result["best"] is None:
        raise RuntimeError(f"no winner: {result['reason']}")
    return {
        "tuning_s": seconds,
        "algorithm": result["best"]["algorithm"],
        "tuner_us": result["best"]["elapsed_us"],
        "contended": result["contended"],
        "environment": answer["environment"],
    }


def _measure(case: TorchCase, tunings: dict[str, dict[str, Any]], timed: bool) -> dict[str, Any]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    theirs = case.pytorch()
    torch.cuda.synchronize()
    row: dict[str, Any] = {"pytorch_warmup_s": time.perf_counter() - start, "tunings": tunings}
    ours = {name: case.convtune(tuning["algorithm"]) for name, tuning in tunings.items()}
    for name, run in ours.items():
        tunings[name]["disagreement"] = case.disagreement(run(), theirs)
    if timed:
        times = time_by_turns({"pytorch": case.pytorch, **ours})
        row["pytorch_us"] = times["pytorch"]
        for name in ours:
            tunings[name]["us"] = times[name]
    return row


def main() -> None:
    args = _arguments()
    deadline = time.monotonic() + args.stop_after
    describe = ["git", "describe", "--always", "--dirty"]
    commit = args.commit or subprocess.check_output(describe, text=True).strip()
    done = read_results(args.results)
    if others := {row["commit"] for row in done} - {commit}:
        sys.exit(f"{args.results} holds results of commit {min(others)}; name a new file")
    names = {row["case"] for row in done}
    torch.backends.cudnn.benchmark = not args.check_only
    torch.manual_seed(0)
    with ExitStack() as stack, args.results.open("a", buffering=1) as results:
        efforts = {_TUNINGS[name] for name in args.tunings}
        urls = {e: stack.enter_context(fresh_server(**_SETTINGS)) for e in efforts}
        for name, request, problem, pass_ in _cases(args):
            if name in names or time.monotonic() > deadline:
                continue
            tunings = {
                t: _tune(urls[_TUNINGS[t]], request, pass_, _TUNINGS[t]) for t in args.tunings
            }
            torch.backends.cudnn.deterministic = bool(request.get("deterministic"))
            row = {
                "case": name,
                "label": request.get("label") or problem.describe(),
                "problem": problem.model_dump(mode="json"),
                "pass": pass_,
                "commit": commit,
                "pytorch": torch.__version__,
                **_measure(TorchCase(problem, pass_), tunings, not args.check_only),
            }
            torch.cuda.empty_cache()
            results.write(json.dumps(row) + "\n")
        if args.export:
            args.export.write_bytes(fetch(f"{urls['standard']}/v1/export"))
    rows = read_results(args.results)
    print(report(rows))
    if any(not t["disagreement"] <= 1 for row in rows for t in row["tunings"].values()):
        sys.exit("some outputs differ from PyTorch's")


if __name__ == "__main__":
    main()
