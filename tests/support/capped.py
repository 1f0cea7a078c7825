"""Optimize models in a process of its own, which is killed if it takes too much memory or CPU time."""

import subprocess
import sys

import onnx
import pytest

CHILD = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
import onnxlathe

class Strict(onnxlathe.Observer):
    def refused(self, rule, op, reason):
        assert "MemoryError" not in reason, op

for path in sys.argv[1:]:
    onnxlathe.save(onnxlathe.optimize(onnxlathe.load(path), observers=[Strict()]), path)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
assert int(peak.split()[1]) < 400_000, peak
"""


def optimize_capped(models, folder):
    if sys.platform != "linux":
        pytest.skip("needs RLIMIT_AS and VmHWM")
    paths = [folder / f"{index}.onnx" for index in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        onnx.save(model, path)
    subprocess.run([sys.executable, "-c", CHILD, *paths], check=True)
    return [onnx.load(path) for path in paths]
