"""What the manual tells a user with a GPU to do."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.server import fresh_server

pytestmark = pytest.mark.gpu

MANUAL = Path(__file__).parents[1] / "docs" / "python.md"


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_example_in_the_manual_computes_the_convolution():
    pytest.importorskip("torch")
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    check = "torch.testing.assert_close(y, torch.conv2d(x, w, padding=1), rtol=0.01, atol=0.1)"
    with fresh_server(CONVTUNE_WHEN_BUSY="ignore") as url:
        run("-c", example.replace("http://127.0.0.1:8420", url) + check)


def test_doctor_finds_the_gpu_healthy(gpu_device, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_DB", str(tmp_path / "store.db"))
    monkeypatch.setenv("COLUMNS", "200")
    assert gpu_device.environment.device in run("-m", "convtune.app.cli", "doctor")
