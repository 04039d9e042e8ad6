"""Run by Python as it starts under `convtune run`: enables convtune once PyTorch is imported.

Every Python that the command starts runs this, so it imports little, and nothing of ours yet.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType


def _enable() -> None:
    try:
        import json

        from convtune.client.training import enable_for_run

        enable_for_run(json.loads(os.environ["CONVTUNE_RUN"]))
    except Exception as error:
        sys.stderr.write(f"convtune: cannot start in {sys.executable}, so stock runs: {error}\n")


class _AfterTorch:
    """A finder that lets the others find PyTorch, and follows its import with `_enable`."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_enable(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _enable()

            spec.loader.exec_module = execute_and_enable  # type: ignore[method-assign]
        return spec


def _run_the_hidden_sitecustomize() -> None:
    here = str(Path(__file__).parent)
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "CONVTUNE_RUN" in os.environ:
        sys.meta_path.insert(0, _AfterTorch())
    _run_the_hidden_sitecustomize()
