"""Time steps of torchvision's models with the hook, beside cudnn.benchmark=True.

python -m benchmarks.training --results training.jsonl
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.fresh_process import FreshProcesses, empty_caches, forget_settings
from benchmarks.layer_report import Row, read_lines
from benchmarks.resuming import resume
from benchmarks.training_cases import CASES, Case
from benchmarks.training_report import report
from convtune.tuner.core.effort import Effort

_WORKER = "benchmarks.training_case"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, help="appended to, and resumed")
    parser.add_argument("--filter", default="", help="a regular expression over row names")
    parser.add_argument("--effort", choices=[e.value for e in Effort], help="for every pass")
    parser.add_argument(
        "--stop-after", type=float, default=math.inf, metavar="SECONDS", help="begin no model later"
    )
    parser.add_argument(
        "--compile-only", action="store_true", help="fill Inductor's cache, side by side"
    )
    parser.add_argument("--commit", help="needed where git cannot tell")
    return parser.parse_args()


def _compile_ahead(cases: list[Case]) -> None:
    def compile_group(group: list[Case]) -> None:
        order = json.dumps([["compile_ahead", group], {}])
        subprocess.run([sys.executable, "-m", _WORKER], input=order, text=True, check=True)

    # These two modes share their kernels, and the GPU has no room for every row at once.
    groups = defaultdict(list)
    for case in (case for case in cases if case.is_compiled):
        groups[case.model, case.mode.replace("reduce-overhead", "compiled")].append(case)
    with ThreadPoolExecutor(len(CASES)) as pool:
        list(pool.map(compile_group, groups.values()))


def _first_step_name(case: Case) -> str:
    return f"{case.name} first step"


def _measure(
    cases: list[Case], first_steps: list[Case], args: argparse.Namespace, processes: FreshProcesses
) -> None:
    """Rows of one model and layout, which share a store that begins empty."""
    facts = {"commit": args.commit, "effort": args.effort or "default"}
    with empty_caches() as environ:
        folder = environ["CONVTUNE_CACHE_DIR"]
        shapes, plans = f"{folder}/shapes.jsonl", f"{folder}/plans.jsonl"
        processes.run(["rows", cases, args.effort, shapes, str(args.results), facts], environ)
        for case in first_steps:
            tune = [sys.executable, "-m", "convtune.app.cli", "tune", shapes, "--plans", plans]
            lookup = [*tune, "--effort", "quick", "--mode", "lookup"]
            # A pass without a winner makes it fail, but the others are written.
            subprocess.run(lookup, env=os.environ | environ, stdout=subprocess.DEVNULL, check=False)
            row: Row = {"case": _first_step_name(case), **facts}
            row["tuned"] = processes.run(["first_step", case, plans], environ)
            row["stock"] = processes.run(["first_step", case], environ)
            with args.results.open("a") as results:
                results.write(json.dumps(row) + "\n")


def main() -> None:
    args = _arguments()
    args.commit, lines = resume(args.results, args.commit)
    done = {row["case"] for row in lines}
    wanted = [case for case in CASES if re.search(args.filter, case.name)]
    first_steps = {
        case
        for case in wanted
        if case.has_first_step and re.search(args.filter, _first_step_name(case))
        if _first_step_name(case) not in done
    }
    # A first step needs the store that its row fills.
    pending = [case for case in wanted if case.name not in done or case in first_steps]
    if args.compile_only:
        _compile_ahead(pending)
        return
    deadline, failed = time.monotonic() + args.stop_after, []
    forget_settings()
    with FreshProcesses(_WORKER) as processes:
        for job in dict.fromkeys(case[:2] for case in pending):
            if time.monotonic() > deadline:
                break
            print(*job, file=sys.stderr, flush=True)
            cases = [case for case in pending if case[:2] == job]
            try:
                _measure(cases, [c for c in cases if c in first_steps], args, processes)
            except subprocess.CalledProcessError:
                failed.append(" ".join(job))
    print(report({row["case"]: row for row in read_lines(args.results)}))
    if failed:
        sys.exit(f"These failed, as shown above, and will be tried again: {', '.join(failed)}")


if __name__ == "__main__":
    main()
