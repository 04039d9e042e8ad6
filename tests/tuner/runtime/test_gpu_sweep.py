"""Every rewrite and generated kernel that tuning would try, on random problems."""

import math
import random
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from convtune.tuner.core.algorithm import innermost, runs_on_cudnn_alone
from convtune.tuner.core.results import ProfileResult, Status
from convtune.tuner.measure.devices import open_backend
from convtune.tuner.measure.profiler import MemoryPolicy, Profiler
from convtune.tuner.runtime.rules import Rules
from tests.tuner.runtime.sweep import PROBLEMS, SHORTLIST, generated_algorithms

pytestmark = pytest.mark.gpu

DECLINED = (Status.UNSUPPORTED, Status.SKIPPED)


@pytest.fixture(scope="module")
def profiler(gpu_device):
    return Profiler(open_backend, gpu_device)


def checked(profiler, outcome):
    if isinstance(outcome, ProfileResult):
        return outcome
    result = profiler.screen(outcome.algorithm, math.inf)
    return (result.is_valid and profiler.confirm(outcome.algorithm)) or result


@pytest.mark.parametrize(
    ("draw", "seed"), [(draw, seed) for draw, count in PROBLEMS.items() for seed in range(count)]
)
def test_no_candidate_is_wrong(gpu_device, profiler, draw, seed, record_property):
    here, geometry = gpu_device.environment, draw(seed)
    profiler.open(geometry, MemoryPolicy())
    listed = profiler.shortlist(math.inf, SHORTLIST)
    listed += generated_algorithms(gpu_device, geometry, random.Random(seed))
    allowed = {a.name: a for a in listed if not Rules().objection(geometry, a, here)}
    results = [checked(profiler, o) for o in profiler.build(list(allowed.values()), wait_s=600)]
    profiler.close()
    record_property("results", dict(Counter(f"{r.algorithm.kind} {r.status}" for r in results)))
    faults = [
        f"{r.algorithm.name}: {r.reason}"
        for r in results
        if not r.is_valid
        and not (r.status in DECLINED and runs_on_cudnn_alone(innermost(r.algorithm)))
    ]
    assert not faults, "\n".join([str(geometry), *faults])
    assert any(r.is_valid for r in results)


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_finds_nothing(tool):
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        "1",
        "--report-api-errors",
        "no",
    ]
    command += [sys.executable, "-m", "tests.tuner.runtime.sweep"]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=900)
    print(done.stdout[-300:])
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert "programs launched" in done.stdout
