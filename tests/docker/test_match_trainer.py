"""Choosing the image's cuDNN, with a folder standing in for the trainer's image."""

import shutil
import subprocess
import sys

import pytest

from tests.docker.checkers import DOCKER

TRAINER = {"TRAINER_IMAGE": "trainer:1"}


@pytest.fixture
def match(tmp_path):
    # Any cuDNN of this machine stays hidden behind a file that cannot be loaded.
    (tmp_path / "libcudnn.so.9").write_text("not a library")

    def run(arguments, wheels=()):
        for name, version in wheels:
            info = tmp_path / f"{name}-{version}.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        env = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path), **arguments}
        command = [sys.executable, "-S", DOCKER / "match_trainer.py"]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_a_version_is_pinned_up_to_its_build_number(match):
    printed = match({"CUDNN_VERSION": "9.19.0", "CUDA_MAJOR": "13", "TRAINER_IMAGE": ""}).stdout
    assert printed.split() == [".[cuda13,postgres]", "nvidia-cudnn-cu13==9.19.0.*"]


def test_the_trainers_wheel_gives_both_versions_whatever_its_image_sets(match):
    printed = match(
        {**TRAINER, "CUDNN_VERSION": "9.5.1.17"}, [("nvidia_cudnn_cu12", "9.10.2.21")]
    ).stdout
    assert printed.split() == [".[cuda12,postgres]", "nvidia-cudnn-cu12==9.10.2.21"]


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_without_a_wheel_the_system_library_is_asked(match, tmp_path):
    source = "long cudnnGetVersion() {return 91002;} long cudnnGetCudartVersion() {return 12090;}"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcudnn.so.9"]
    subprocess.run(command, input=source, text=True, check=True)
    assert match(TRAINER).stdout.split() == [".[cuda12,postgres]", "nvidia-cudnn-cu12==9.10.2.*"]


@pytest.mark.parametrize(
    ("arguments", "wheels", "cause"),
    [
        ({}, [], "give one of"),
        ({"CUDNN_VERSION": "9.19.0"}, [], "CUDA_MAJOR must be 12 or 13"),
        ({"CUDNN_VERSION": "91900", "CUDA_MAJOR": "13"}, [], "must be like 9.19.0"),
        (TRAINER, [], "finds no cuDNN 9"),
        (TRAINER, [("nvidia_cudnn_cu12", "8.9.2.26")], "but is '8.9.2.26'"),
        (TRAINER, [("nvidia_cudnn_cu12", "9.1.0.70"), ("nvidia_cudnn_cu13", "9.19.0.56")], "both"),
    ],
)
def test_the_build_stops_rather_than_guess(match, arguments, wheels, cause):
    result = match(arguments, wheels)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
