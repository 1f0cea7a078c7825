"""Amplified rounding and bisection by a command, as a user's program sees them."""

import shlex
import sys
from pathlib import Path

import onnxlathe
from onnxlathe.debug import bisect, check

SOURCE = Path(__file__).parents[2] / "examples" / "amplifier.onnxtxt"


def test_a_verdict_names_the_amplifier():
    result = onnxlathe.optimize(SOURCE)
    assert check(SOURCE, result).amplifier == "Sin 'wave'"
    assert check(SOURCE, result, rtol=1e-4).status == "failed"
    assert check(SOURCE, onnxlathe.optimize(SOURCE, exact=True)).amplifier is None


def test_bisect_takes_a_command():
    script = "import sys; sys.exit(b'frequency' not in open(sys.argv[1], 'rb').read())"
    culprit = bisect(SOURCE, command=shlex.join([sys.executable, "-S", "-c", script]) + " {}")
    assert "%frequency" in culprit.before[0]
