"""The cases of the rules' own tests, as `recorder.py` records them."""

import itertools
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import onnx

TESTS = Path(__file__).parents[1]
_SOURCES = ["passes/rules", "passes/convert/decompose", "passes/convert/opset", "consumers/test_targets.py"]
# These test kernels and large weights.
_IGNORED = [f"passes/rules/fold/test_{name}.py" for name in ("kernels", "pieces", "reference")]
_LARGEST_MODEL = 200_000


class Case(NamedTuple):
    test: str
    serialized: bytes
    options: dict
    # The rules that the test names, or else all that fired.
    fires: list
    feeds: object

    @property
    def model(self):
        return onnx.load_from_string(self.serialized)


def recorded(path, sources=_SOURCES, sample=0):
    """The cases in this file, which is written first if it does not exist."""
    if not Path(path).exists():
        path = Path(path).resolve()
        # Some options name a file that the test wrote, so those files are kept beside the recording.
        plugin = [
            "-p",
            "exploration.recorder",
            f"--record={path}",
            f"--sample={sample}",
            f"--basetemp={path}.files",
        ]
        command = [
            sys.executable,
            "-m",
            "pytest",
            *plugin,
            *sources,
            *(f"--ignore={name}" for name in _IGNORED),
        ]
        # Workers of pytest-xdist would keep their recordings to themselves.
        environment = os.environ | {"PYTHONPATH": str(TESTS), "PYTEST_ADDOPTS": ""}
        done = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True)
        assert Path(path).exists(), done.stdout + done.stderr
    cases = [Case(**fields) for fields in pickle.loads(Path(path).read_bytes())]
    return [case for case in cases if len(case.serialized) <= _LARGEST_MODEL]


def in_turns(cases, seed):
    """Each firing case once, with a rule to explore. The rules take turns, so any prefix is a fair sample."""
    by_rule = {}
    for case in random.Random(seed).sample(cases, len(cases)):
        if case.fires:
            rarest = min(case.fires, key=lambda rule: len(by_rule.get(rule, ())))
            by_rule.setdefault(rarest, []).append((rarest, case))
    return [pair for turn in itertools.zip_longest(*by_rule.values()) for pair in turn if pair]
