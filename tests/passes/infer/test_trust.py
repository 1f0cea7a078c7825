"""What inference does not take on trust: declarations, integer data, and its own functions."""

import numpy as np
import pytest
from harness import check, parse

import onnxlathe
from onnxlathe.ir.ops.activations import Activation


def behind_vendor_op(inputs, declared):
    text = f"g (float[{inputs}] x) => (int64[3] y) <float[{declared}] a> {{ a = v.Op(x) y = Shape(a) }}"
    shape = onnxlathe.infer(onnxlathe.lower(parse(text, v=1))).value("a").shape
    return [dim if isinstance(dim, int) else None for dim in shape]


@pytest.mark.parametrize(
    ("inputs", "declared", "believed"),
    [
        ("1,5,4", "1,5,4", [1, 5, 4]),
        ("b,t,4", "b,t,4", [None, None, 4]),
        ("b,t,4", "1,t,4", [None, None, None]),
        ("b,t,4", "b,128,4", [None, None, None]),
        ("b,5,4", "1,?,4", [None, None, 4]),
    ],
)
def test_a_declaration_behind_an_opaque_op(inputs, declared, believed):
    assert behind_vendor_op(inputs, declared) == believed


def test_the_products_of_a_loop_counter_may_overflow():
    text = """g (int64 n) => (bool[?] y) <bool go = {1}, int64 k = {2000000011}, int64 zero = {0}> {
        y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, bool w) {
            d = Identity(c) a = Mul(i, i) e = Mul(a, a) f = Mul(e, i) h = Mul(f, k) w = Less(h, zero)
        }>
    }"""
    check(text, feeds=[{"n": np.array(200)}])


@pytest.mark.parametrize(
    "node",
    [
        'y = Flatten <axis = "one"> (x)',
        "y = Concat <axis = [0]> (x, x)",
        "y = DepthToSpace(x)",
        "y = DepthToSpace <blocksize = 0> (x)",
        "y = Einsum <equation = 3> (x)",
        "y = Gather(x)",
        "y = MaxPool <kernel_shape = [2, 2], strides = [1]> (x)",
    ],
)
def test_a_malformed_op_stays_as_it_is(node):
    source = parse(f"g (float[1,4,2,2] x) => (float[?] y) {{ {node} }}")
    (kept,), (given,) = onnxlathe.optimize(source).graph.node, source.graph.node
    assert (kept.op_type, kept.input, kept.attribute) == (given.op_type, given.input, given.attribute)


@pytest.mark.parametrize("bug", [TypeError, AttributeError])
def test_a_bug_in_inference_is_not_taken_for_a_malformed_op(monkeypatch, bug):
    def broken(self):
        raise bug("ours")

    monkeypatch.setattr(Activation, "infer", broken)
    with pytest.raises(bug, match="ours"):
        onnxlathe.optimize(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))


def test_a_negative_scale_gives_no_negative_size():
    source = parse("""g (float[1,4] x) => (float[?,?] y) <float[2] s = {1,-2}> { y = Resize(x, "", s) }""")
    assert onnxlathe.infer(onnxlathe.lower(source)).graph.outputs[0].shape is None
