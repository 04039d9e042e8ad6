from convtune.tuner.runtime.cuda.nvrtc import compile_with_log


def assert_compiles_cleanly(module, architecture):
    # A shape can leave any constant or helper of a template unused, which warning 177 reports.
    options = ["--std=c++17", f"-arch={architecture}", "--diag-suppress=177"]
    log = compile_with_log(module.text, options)[1]
    # The first NVRTCs of CUDA 12 note that they run some wgmmas one by one, which only costs time.
    assert not [line for line in log.splitlines() if "(C7516)" not in line], log
