"""Running the programs that .ci/install-deploy-tools installs."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"


def check(name, *arguments, stdin=None, env=None):
    program = ROOT / "build/deploy-tools/bin" / name
    if not program.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is missing; run .ci/install-deploy-tools")
    return subprocess.run(
        [program, *arguments], input=stdin, env=env, capture_output=True, text=True, check=False
    )
