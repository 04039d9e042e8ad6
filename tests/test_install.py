"""convtune works when installed away from the checkout. No package index is needed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ["pyproject.toml", "README.md", "src", "app", "client", "db", "tuner"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def environ(tmp_path):
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(("CONVTUNE_", "GIT_", "PYTHON"))
    }
    return {**kept, "CONVTUNE_DB": str(tmp_path / "store.db"), "CONVTUNE_BACKEND": "cpu"}


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources, so that building leaves nothing in the real ones."""
    copy = tmp_path / "checkout"

    def unwanted(folder, names):
        if Path(folder) == ROOT:
            return set(names) - set(SOURCES)
        return shutil.ignore_patterns("__pycache__", "*.egg-info")(folder, names)

    return shutil.copytree(ROOT, copy, symlinks=True, ignore=unwanted)


def built_wheel(checkout, environ):
    # By way of a source distribution, which must hold the files that the links point to.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout, env=environ)
    return next((checkout / "dist").glob("*.whl"))


def git_url(checkout, environ):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run(*git, *step, cwd=checkout, env=environ)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_tunes(source, checkout, tmp_path, environ):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    packages = next(home.glob("lib/python*/site-packages"))
    # This lends our dependencies, but not our editable install: a path's .pth files are not read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source(checkout, environ), env=environ)
    sources = {
        path.relative_to(checkout)
        for folder in ("app", "client", "db", "tuner")
        for path in (checkout / folder).rglob("*.*")
    }
    shutil.rmtree(checkout)
    assert [path for path in sources if not (packages / "convtune" / path).exists()] == []

    # A trainer's own modules must not be mistaken for ours.
    work = tmp_path / "trainer"
    work.mkdir()
    for name in ("app", "db", "tuner"):
        (work / f"{name}.py").write_text("raise SystemExit('the trainer was imported')")
    where = run(python, "-c", "import convtune; print(convtune.__file__)", cwd=work, env=environ)
    assert Path(where.strip()).is_relative_to(packages)
    flags = ["--input", "1,4,8,8", "--filter", "4,4,3,3", "--json"]
    answer = json.loads(run(home / "bin/convtune", "tune", *flags, cwd=work, env=environ))
    assert [result["best"]["is_valid"] for result in answer["results"].values()] == [True] * 3


def test_make_runs_script_tunes_over_http_and_keeps_serving(environ):
    command = [sys.executable, ROOT / "examples/first_run.py", "--port", "0"]
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as script:
        try:
            printed = ""
            for line in script.stdout:
                printed += line
                if line.startswith("Serving on"):
                    break
            assert printed.count("backward_filter") == 3
            url = line.split()[2].rstrip(",")
            assert len(httpx.get(f"{url}/v1/runs").json()["items"]) == 9
        finally:
            script.send_signal(signal.SIGTERM)
    assert script.returncode == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/healthz")
