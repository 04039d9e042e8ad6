"""Tune a workload over HTTP, then time each winner beside PyTorch with cudnn.benchmark=True.

python -m benchmarks.layers benchmarks/workloads/hard_layers.jsonl --results layers.jsonl
"""

import argparse
import importlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import convtune
from benchmarks.layer_kinds import floor_us, kind_of
from benchmarks.layer_report import COMPARISON, Row, faults_of, merge, read_lines, report
from benchmarks.resuming import resume
from benchmarks.server import fetch, fresh_server
from convtune.app.tune_request import TuneRequest
from convtune.app.workloads import read_requests
from convtune.tuner.problem import Pass, Problem

# Each tuning's name and effort. Each goes through the whole workload on a server of its own.
_TUNINGS = {"quick": "quick", "standard": "standard", "again": "standard"}


class Case(NamedTuple):
    name: str
    request: dict[str, Any]
    problem: Problem
    pass_: Pass


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--results", type=Path, required=True, help="appended to, and resumed")
    parser.add_argument("--filter", default="", help="a regular expression over case names")
    parser.add_argument("--tunings", nargs="+", choices=list(_TUNINGS), default=list(_TUNINGS))
    parser.add_argument("--defaults", type=json.loads, default={}, help="fields, as JSON")
    parser.add_argument("--stop-after", type=float, default=float("inf"), metavar="SECONDS")
    parser.add_argument("--check-only", action="store_true", help="compare outputs; time nothing")
    parser.add_argument("--export", type=Path, help="append the standard runs here")
    parser.add_argument("--commit", help="needed where git cannot tell")
    return parser.parse_args()


def _cases(args: argparse.Namespace) -> Iterator[Case]:
    for request in read_requests(args.workload.read_bytes(), args.defaults):
        problem = TuneRequest.model_validate(request).canonical()
        for pass_ in map(Pass, request.get("passes") or problem.passes):
            name = f"{request.get('label', '')} {problem.describe()} {pass_}".strip()
            if re.search(args.filter, name):
                yield Case(name, request, problem, pass_)


def _tune(url: str, effort: str, case: Case) -> Row:
    body = case.request | {"passes": [case.pass_], "effort": effort, "mode": "force", "wait_s": 600}
    start = time.perf_counter()
    answer = json.loads(fetch(f"{url}/v1/tune", body))
    seconds = time.perf_counter() - start
    result = answer["results"][case.pass_]
    if result["best"] is None:
        raise RuntimeError(f"no winner: {result['reason']}")
    return {
        "tuning_s": seconds,
        "algorithm": result["best"]["algorithm"],
        "tuner_us": result["best"]["elapsed_us"],
        "speedup_vs_best_cudnn": result["speedup_vs_best_cudnn"],
        "contended": result["contended"],
        "environment": answer["environment"],
    }


def _compare(tuned: dict[str, Row], timed: bool, case: Case) -> Row:
    # Imported only now, so that PyTorch shares nothing with the tunings.
    from benchmarks.torch_case import compare_with_pytorch

    algorithms = {name: t["algorithm"] for name, t in tuned[case.name]["tunings"].items()}
    deterministic = bool(case.request.get("deterministic"))
    return compare_with_pytorch(case.problem, case.pass_, algorithms, deterministic, timed)


def _compile_kernels(tuned: dict[str, Row], cases: list[Case]) -> None:
    """Side by side, which saves minutes. cuDNN's engines wait, so as not to warm PyTorch's up."""
    # First, so that its cuDNN is the one that is loaded.
    importlib.import_module("torch")
    with ThreadPoolExecutor() as pool:
        for case in cases:
            for tuning in tuned[case.name]["tunings"].values():
                if tuning["algorithm"]["kind"] == "kernel":
                    pool.submit(convtune.load, case.problem, case.pass_, tuning["algorithm"])


class Journal:
    """A results file, with one line for each step of each case."""

    def __init__(self, path: Path, commit: str | None, stop_after_s: float) -> None:
        self._path = path
        self._deadline = time.monotonic() + stop_after_s
        self._commit, lines = resume(path, commit)
        self._done = {(line["case"], line["step"]) for line in lines}

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def pending(self, step: str, cases: list[Case]) -> list[Case]:
        return [] if self.out_of_time else [c for c in cases if (c.name, step) not in self._done]

    def run(self, step: str, cases: list[Case], measure: Callable[[Case], Row]) -> None:
        """A case that fails is recorded as such, so that it cannot hold up the rest."""
        for case in self.pending(step, cases):
            if self.out_of_time:
                return
            try:
                outcome = measure(case)
            except Exception as error:
                outcome = {"error": f"{type(error).__name__}: {error}"}
            line = {
                "case": case.name,
                "step": step,
                "commit": self._commit,
                "label": case.request.get("label") or case.problem.describe(),
                "dtype": case.problem.dtype,
                "layout": case.problem.layout,
                "kind": kind_of(case.problem),
                "floor_us": floor_us(case.problem),
            }
            with self._path.open("a") as results:
                results.write(json.dumps(line | outcome) + "\n")
            if "error" in outcome and step == COMPARISON:
                sys.exit(f"{case.name}: {outcome['error']}\nThe context may be broken: run again.")


def main() -> None:
    args = _arguments()
    cases = list({case.name: case for case in _cases(args)}.values())
    journal = Journal(args.results, args.commit, args.stop_after)
    for name in args.tunings:
        if journal.pending(name, cases):
            with fresh_server(CONVTUNE_BACKEND="cuda") as url:
                journal.run(name, cases, partial(_tune, url, _TUNINGS[name]))
                if args.export and name == "standard":
                    with args.export.open("ab") as export:
                        export.write(fetch(f"{url}/v1/export"))
    tuned = merge(read_lines(args.results))
    ready = [c for c in cases if c.name in tuned and tuned[c.name]["tunings"]]
    _compile_kernels(tuned, journal.pending(COMPARISON, ready))
    journal.run(COMPARISON, ready, partial(_compare, tuned, not args.check_only))
    rows = merge(read_lines(args.results))
    print(report(list(rows.values())))
    finished = sum(case.name in rows and rows[case.name]["compared"] for case in cases)
    print(f"\n{finished} of {len(cases)} cases are finished.")
    if any(map(faults_of, rows.values())):
        sys.exit(1)


if __name__ == "__main__":
    main()
