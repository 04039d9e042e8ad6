"""NVRTC needs no GPU, so every kernel file is compiled here."""

import ctypes
from importlib.resources import files

import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

from convtune.tuner import kernels
from convtune.tuner.spelling import DType

MODULES = [kernels.CHECKING, kernels.DIRECT]


def compile_log(source, architecture):
    nvrtc = ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None) == 0
    )
    options = (ctypes.c_char_p * 2)(b"--std=c++17", f"-arch={architecture}".encode())
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status, log.value.decode()


@pytest.mark.parametrize("names", MODULES, ids="+".join)
@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_compiles_without_a_warning(names, dtype, architecture):
    assert compile_log(kernels.kernel_source(names, dtype), architecture) == (0, "")


def test_every_file_is_in_a_module():
    present = {path.name for path in files(kernels).iterdir() if path.name.endswith(".cu")}
    assert present == {name for names in MODULES for name in names}
