"""Comparing the speed and the memory of two models in onnxruntime."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from ...passes.option_table import as_tuple
from ..runtime.runner import Feeds, Libraries, Runner

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 200
# Models are timed for at least so long and so many rounds, and for longer while the outcome is not clear.
_SECONDS, _CLEAR_ROUNDS, _UNCLEAR_SECONDS = 1.5, 3, 10
# Equal models differ by this much, whatever the rounds say.
_LEAST_NOISE = 0.005
_CHILD = """
import pickle, sys, onnxruntime
path, feeds, threads, libraries = pickle.load(sys.stdin.buffer)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
for library in libraries:
    options.register_custom_ops_library(library)
session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
session.run(None, feeds)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


class Ratio(NamedTuple):
    """One time as a share of another, and two standard errors of that."""

    share: float
    noise: float

    def then(self, other: Ratio) -> Ratio:
        return Ratio(self.share * other.share, math.hypot(self.noise, other.noise))


def compared(old: Runner, new: Runner, feeds: Feeds, deadline: float) -> Ratio | None:
    """The median ratio of rounds in which the two take turns. None if the time runs out first."""
    ratios: list[float] = []
    start = time.monotonic()
    while len(ratios) < _MOST_ROUNDS and time.monotonic() < deadline:
        seconds = {}
        for runner in (old, new)[:: 1 if len(ratios) % 2 else -1]:
            begin = time.perf_counter()
            runner.run(feeds)
            seconds[runner] = time.perf_counter() - begin
        ratios.append(seconds[new] / seconds[old])
        if len(ratios) >= _CLEAR_ROUNDS and time.monotonic() - start > _SECONDS:
            found = _summary(ratios)
            is_enough = len(ratios) >= _LEAST_ROUNDS and time.monotonic() - start > _UNCLEAR_SECONDS
            if is_enough or found.noise == _LEAST_NOISE or abs(found.share - 1) > 3 * found.noise:
                break
    return _summary(ratios) if len(ratios) >= _CLEAR_ROUNDS else None


def _summary(ratios: list[float]) -> Ratio:
    """For a normal distribution, the error of a median is 1.86 times the median deviation over √n."""
    middle = statistics.median(ratios)
    deviation = statistics.median(abs(ratio - middle) for ratio in ratios)
    return Ratio(middle, max(2 * 1.86 * deviation / math.sqrt(len(ratios)), _LEAST_NOISE))


def peak_memory(path: str, feeds: Feeds, threads: int, custom_ops: Libraries) -> int | None:
    """The KiB that a fresh process needs to load and run a model, where the system tells that."""
    given = pickle.dumps((path, feeds, threads, list(map(os.path.abspath, as_tuple(custom_ops)))))
    # Without the working folder on the path, as `-c` would put it.
    words = [sys.executable, "-c", f"import sys; sys.path.pop(0){_CHILD}"]
    with contextlib.suppress(ValueError):
        return int(subprocess.run(words, input=given, capture_output=True, check=False).stdout)
    return None
