"""Print the pip requirements that give convtune the same cuDNN as the trainer.

This runs inside the trainer's image, so it needs nothing beyond Python 3.8. The build arguments
arrive as environment variables.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from importlib import metadata

CUDA_MAJORS = ("12", "13")
_INSTEAD = "give CUDNN_VERSION and CUDA_MAJOR instead of TRAINER_IMAGE"


def installed_cudnn() -> tuple[str, str]:
    """CUDA's major version and cuDNN's version. Frameworks prefer a wheel to a system library."""
    wheels = []
    for cuda in CUDA_MAJORS:
        try:
            wheels.append((cuda, metadata.version(f"nvidia-cudnn-cu{cuda}")))
        except metadata.PackageNotFoundError:
            continue
    if len(wheels) > 1:
        sys.exit(f"the trainer's image has cuDNN for both CUDA 12 and CUDA 13; {_INSTEAD}")
    return wheels[0] if wheels else system_cudnn()


def system_cudnn() -> tuple[str, str]:
    try:
        library = ctypes.CDLL("libcudnn.so.9")
    except OSError:
        sys.exit(f"python3 in the trainer's image finds no cuDNN 9; {_INSTEAD}")
    number = library.cudnnGetVersion()
    version = f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
    return str(library.cudnnGetCudartVersion() // 1000), version


def requirements(trainer_image: str, cudnn: str, cuda: str) -> str:
    # NVIDIA's images set a CUDNN_VERSION of their own, which need not be the one that is loaded.
    if trainer_image:
        cuda, cudnn = installed_cudnn()
    elif not cudnn:
        sys.exit("give one of the build arguments TRAINER_IMAGE and CUDNN_VERSION")
    if cuda not in CUDA_MAJORS:
        sys.exit(f"CUDA_MAJOR must be 12 or 13, as the trainer's is, but is {cuda!r}")
    if not re.fullmatch(r"9(\.\d+){2,3}", cudnn):
        sys.exit(f"cuDNN's version must be like 9.19.0, and of cuDNN 9, but is {cudnn!r}")
    # A wheel's version ends in a build number, which the library does not report.
    pin = cudnn if cudnn.count(".") == 3 else f"{cudnn}.*"
    return f".[cuda{cuda},postgres]\nnvidia-cudnn-cu{cuda}=={pin}"


if __name__ == "__main__":
    names = ("TRAINER_IMAGE", "CUDNN_VERSION", "CUDA_MAJOR")
    print(requirements(*(os.environ.get(name, "").strip() for name in names)))
