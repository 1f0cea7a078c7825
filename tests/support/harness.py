"""The harness of `onnxlathe.testing`, with the additions that only the project's own tests need."""

import functools
import re

import onnx
import pytest

import onnxlathe
from onnxlathe.debug.inputs.small import make_feeds
from onnxlathe.debug.inputs.text import nodes as nodes
from onnxlathe.debug.runtime.runner import session
from onnxlathe.testing import Fired, check, parse
from onnxlathe.testing import assert_equivalent as assert_equivalent
from onnxlathe.testing import assert_same as assert_same
from onnxlathe.testing import op_types as op_types

MAX = 2**63 - 1
NEWEST_IN_RUNTIME = 28


def run(model, feeds):
    return session(model).run(None, feeds)


def enabling(*names):
    """`check`, with these passes or rules turned on."""
    return functools.partial(check, enable=names)


def untyped(body, x="float[n,4,6]", opset=18):
    """A model of these nodes. `[1, 2]` among an op's operands is an int64 constant.

    The input `j` holds a number below 4, and `Squeeze(x)` is a value of unknown rank.
    """
    constants = {}

    def constant(match):
        count = match[2].count(",") + bool(match[2])
        return match[1] + constants.setdefault(
            f"int64[{count}] {{}} = {{{{{match[2]}}}}}", f"k{len(constants)}"
        )

    body = re.sub(r"((?<!= )(?:, |\())\[([-\d,]*)\]", constant, body)
    declared = "int64 i0 = {0}, int64 i1 = {1}, float half = {0.5}"
    declared += "".join(f", {text.format(name)}" for text, name in constants.items())
    inputs = f"{x} x, float[m,4,6] z, int64[1] j, bool flag"
    parsed = parse(f"g ({inputs}) => (float y) <{declared}> {{ {body} }}", opset)
    parsed.graph.output[0].ClearField("type")
    return parsed


def typed(body, x="float[n,4,6]", opset=18):
    """Like `untyped`, with the element type and rank that `y` has in a run."""
    parsed = untyped(body, x, opset)
    want = run(parsed, make_feeds(parsed, 0))[0]
    dtype = onnx.helper.np_dtype_to_tensor_dtype(want.dtype)
    parsed.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * want.ndim))
    return parsed


def in_branch(body, otherwise="q = Neg(x)", result="y"):
    """An If that gives the `p` of one branch or the `q` of the other."""
    return f""" {result} = If(flag) <then_branch = t () => (p) {{ {body} }},
                              else_branch = e () => (q) {{ {otherwise} }}>"""


def fired_on_malformed(source, **options):
    """The rules that fire on a model that onnxruntime rejects."""
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(source, make_feeds(source, 0))
    fired = Fired()
    onnxlathe.optimize(source, observers=[fired], **options)
    return fired.rules


def skipping(*names):
    """`check`, without these passes or rules."""
    return functools.partial(check, skip=names)
