"""Small models, and ways to run and read them that use public names only."""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

import onnxlathe
from onnxlathe import emit
from onnxlathe.ir import (
    Module,
)
from onnxlathe.testing import parse

X = np.float32([[1, -2, 3, -4], [-5, 6, -7, 8]])


def basic():
    return parse("""g (float[n,4] x) => (float[n,4] y)
        <float one = {1}, float zero = {0}, float[4] w = {1,2,3,4}> {
        [root] k = Sqrt(w)  a = Mul(x, one)  b = Add(a, zero)  r = Relu(b)
        s = Sigmoid(r)  dead = Exp(x)  y = Add(s, k) }""")


def nested():
    return parse("""g (float[2] x, bool c, int64 n) => (float[2] y) { a = Relu(x)  dead = Exp(x)
        y = Loop(n, c, x) <body = body (int64 i, bool ci, float[2] s) => (bool co, float[2] so) {
          co = Identity(ci)
          so = If(ci) <then_branch = yes () => (float[2] t) { t = Add(s, a) },
                       else_branch = no () => (float[2] e) {
                           e = Constant<value = float[2] {1, 1}>() }> }> }""")


def calling():
    return parse(
        """g (float[n,4] x) => (float[n,4] y) { a = local.f(x)  y = local.f(a) }
        <domain: "local", opset_import: ["": 18]> f (p) => (q) { t = Identity(p)  q = Tanh(t) }""",
        local=1,
    )


def defaulted():
    return parse("""g (float[n,4] x, float[4] w) => (float[n,4] y) <float[4] w = {1,2,3,4}> {
        k = Sqrt(w)  y = Add(x, k) }""")


def growing():
    return parse("""g (float[128,128] x) => (float[128,128] y)
        <float[2] w = {1,2}, int64[1] r = {8192}, int64[2] s = {128,128}>
        { t = Tile(w, r)  e = Reshape(t, s)  y = MatMul(x, e) }""")


def heavy():
    proto = parse("g (float[n,4] x) => (float[n,8192] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(
        numpy_helper.from_array(np.arange(4 * 8192, dtype="f4").reshape(4, -1), "w")
    )
    return proto


def gelu():
    return parse("g (float[n,4] x) => (float[n,4] y) { a = Gelu(x)  y = Neg(a) }", opset=20)


def layer():
    return parse("""g (float[1,4] x, float[1] spare) => (float[1,2] y)
        <float[4,2] w = {1,2,3,4,5,6,7,8}, int64[2] s = {1,4}>
        { r = Reshape(x, s)  [dense] y = MatMul(r, w) }""")


def proto_of(thing):
    if isinstance(thing, (str, Path)):
        return onnx.load(thing)
    return emit(thing) if isinstance(thing, Module) else thing


def run(thing, **feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto_of(thing).SerializeToString(), options).run(None, feeds)


def same(a, b, **feeds):
    for one, other in zip(run(a, **feeds), run(b, **feeds), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def kinds(thing):
    return {node.op_type for node in proto_of(thing).graph.node}


def names(items):
    return [item.name for item in items]


def dims(info):
    return [d.dim_value if d.HasField("dim_value") else d.dim_param for d in info.type.tensor_type.shape.dim]


def is_external(path):
    return any(
        t.data_location == TensorProto.EXTERNAL
        for t in onnx.load(path, load_external_data=False).graph.initializer
    )


def has_keys(data, keys):
    assert set(keys.split()) <= set(data), set(keys.split()) - set(data)


@contextlib.contextmanager
def raises(kind):
    """Requires one of onnxlathe's errors, with a message of one line."""
    with pytest.raises(kind, match=r"\A.+\Z") as caught:
        yield
    assert isinstance(caught.value, onnxlathe.Error)


def cli(*words, status=0):
    """`python -m onnxlathe`, in this process for speed. Returns stdout and stderr."""
    out, err, argv, code = io.StringIO(), io.StringIO(), sys.argv, 0
    sys.argv = ["onnxlathe", *map(str, words)]
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            runpy.run_module("onnxlathe", run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    finally:
        sys.argv = argv
    assert code == status, (words, code, err.getvalue())
    return out.getvalue(), err.getvalue()


def cli_json(*words, status=0):
    return json.loads(cli(*words, "--json", status=status)[0])


def file(proto, path="in.onnx"):
    onnx.save(proto, path)
    return path


WRONG = '''
import onnxlathe
@onnxlathe.rule("Sigmoid")
def wrong(op, build):
    """Sigmoid(x) -> Tanh(x), which is wrong."""
    return build.op("Tanh", op.operands[0])
'''


def wrong_rule():
    exec(WRONG, scope := {})
    return scope["wrong"]
