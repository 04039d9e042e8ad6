"""Every rewrite and generated kernel that tuning would try, on random problems."""

import math
import random
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from convtune.tuner.algorithm import is_generated
from convtune.tuner.devices import open_backend
from convtune.tuner.profiler import MemoryPolicy, Profiler
from convtune.tuner.results import ProfileResult, Status
from convtune.tuner.rules import Rules
from tests.tuner.sweep import SHORTLIST, generated_algorithms, sweep_geometry

pytestmark = pytest.mark.gpu

PROBLEMS = 320
GROUP = 20


@pytest.fixture(scope="module")
def profiler(gpu_device):
    return Profiler(open_backend, gpu_device)


@pytest.mark.parametrize("first", range(0, PROBLEMS, GROUP))
def test_no_candidate_is_wrong(gpu_device, profiler, first, record_property):
    faults, checked, cudnn = [], Counter(), gpu_device.environment.cudnn_version
    for seed in range(first, first + GROUP):
        geometry = sweep_geometry(seed)
        profiler.open(geometry, MemoryPolicy())
        listed = profiler.challengers(math.inf, SHORTLIST)
        listed += generated_algorithms(gpu_device, geometry, random.Random(seed))
        allowed = {a.name: a for a in listed if not Rules().objection(geometry, a, cudnn)}
        for built in profiler.build(list(allowed.values()), wait_s=600):
            assert is_generated(built.algorithm)
            result = built
            if not isinstance(built, ProfileResult):
                result = profiler.screen(built.algorithm, math.inf)
            if result.is_valid:
                checked[built.algorithm.kind] += 1
                result = profiler.confirm(built.algorithm) or result
            declined = result.status in (Status.UNSUPPORTED, Status.SKIPPED)
            if not result.is_valid and not (declined and built.algorithm.kind == "rewrite"):
                faults.append(f"seed {seed}, {geometry}: {built.algorithm.name}: {result.reason}")
        profiler.close()
    for kind, count in checked.items():
        record_property(kind, count)
    assert not faults, "\n".join(faults)
    assert min(checked["kernel"], checked["rewrite"]) >= GROUP


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_finds_nothing(tool):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += [sys.executable, "-m", "tests.tuner.sweep"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(done.stdout[-300:])
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert "programs launched" in done.stdout
