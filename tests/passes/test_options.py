"""Each option is declared once, for Python and the command line."""

import subprocess
import sys

import attrs

from onnxlathe.cli.flags import COMMANDS
from onnxlathe.passes.option_table import USAGES
from onnxlathe.passes.options import Options


def test_every_option_with_a_usage_is_a_flag():
    flags = {flag.names for group in COMMANDS["optimize"].groups.values() for flag in group}
    assert {f"--{name.replace('_', '-')}" for name in USAGES} <= flags
    assert attrs.fields_dict(Options).keys() - USAGES.keys() == {
        "ranges",
        "rules",
        "kernels",
        "shapes",
        "observers",
    }


def test_the_flags_need_neither_numpy_nor_attrs():
    code = "import sys, onnxlathe.cli.arguments; assert not {'numpy', 'attr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
