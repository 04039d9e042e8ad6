"""A results file is resumed at one commit only, so that its parts can be published together."""

import subprocess
import sys
from pathlib import Path

from benchmarks.layer_report import Row, read_lines


def resume(results: Path, commit: str | None) -> tuple[str, list[Row]]:
    """The commit, from git unless it is given, and the lines so far."""
    describe = ["git", "describe", "--always", "--dirty"]
    commit = commit or subprocess.check_output(describe, text=True).strip()
    lines = read_lines(results)
    if others := {line["commit"] for line in lines} - {commit}:
        sys.exit(f"{results} holds results of commit {min(others)}; name a new file")
    return commit, lines
