"""A new process for each measurement, which does its imports while the one before it runs."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, Self


class FreshProcesses:
    """Of a module that calls `read_order` when it is ready, and prints its result as JSON."""

    def __init__(self, module: str) -> None:
        self._command = [sys.executable, "-m", module]
        self._spare = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spare.kill()
        self._spare.communicate()

    def run(self, arguments: list[Any], environ: Mapping[str, str]) -> Any:
        """Raises CalledProcessError."""
        process, self._spare = self._spare, self._start()
        output, _ = process.communicate(json.dumps([arguments, environ]))
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, self._command)
        return json.loads(output)

    def _start(self) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen(self._command, stdin=pipe, stdout=pipe, text=True)


def read_order() -> Any:
    """Wait for the arguments, and take on the environment that comes with them."""
    arguments, environ = json.load(sys.stdin)
    os.environ.update(environ)
    return arguments
