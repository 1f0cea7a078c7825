import harness
import numpy as np
import onnx
import pytest
from harness import check

import onnxlathe


def binary(call, constant, x="float[n,3]", y=None):
    return f"g ({x} x) => ({y or x} y) <{constant}> {{ r = {call} y = Concat<axis = 0>(r, r) }}".replace(
        f"({y or x} y)", f"({(y or x).split('[')[0]}[?,3] y)"
    )


@pytest.mark.parametrize(
    ("call", "constant", "x"),
    [
        ("Add(x, c)", "float c = {0}", "float[n,3]"),
        ("Add(c, x)", "float[1,3] c = {0,0,0}", "float[n,3]"),
        ("Add(c, x)", "int32 c = {0}", "int32[n,3]"),
        ("Sub(x, c)", "double[3] c = {0,0,0}", "double[n,3]"),
        ("Mul(c, x)", "float[1] c = {1}", "float[n,3]"),
        ("Div(x, c)", "int64 c = {1}", "int64[n,3]"),
        ("Pow(x, c)", "int64 c = {1}", "float[n,3]"),
        ("And(c, x)", "bool c = {1}", "bool[n,3]"),
        ("Or(x, c)", "bool c = {0}", "bool[n,3]"),
        ("Xor(x, c)", "bool c = {0}", "bool[n,3]"),
        ("BitwiseAnd(x, c)", "int32 c = {-1}", "int32[n,3]"),
        ("BitwiseAnd(c, x)", "uint8 c = {255}", "uint8[n,3]"),
        ("BitwiseOr(c, x)", "int32 c = {0}", "int32[n,3]"),
        ("BitwiseXor(x, c)", "int32 c = {0}", "int32[n,3]"),
        ('BitShift<direction = "LEFT">(x, c)', "uint8 c = {0}", "uint8[n,3]"),
        ("Max(x)", "float c = {0}", "float[n,3]"),
        ("Identity(x)", "float c = {0}", "float[n,3]"),
        ("Dropout(x, c)", "float c = {0.5}", "float[n,3]"),
    ],
)
def test_goes(call, constant, x):
    check(binary(call, constant, x), "Concat")


@pytest.mark.parametrize(
    ("call", "constant", "x"),
    [
        ("Add(x, c)", "double c = {1e-15}", "double[n,3]"),
        ("Mul(x, c)", "double c = {1.000000000000001}", "double[n,3]"),
        ("Add(x, c)", "float[3] c = {0,0,1}", "float[n,3]"),
        ("Add(x, c)", "float[0,3] c = {}", "float[1,3]"),
        ("Mul(x, c)", "float[2,1] c = {1,1}", "float[n,3]"),
        ("Sub(c, x)", "float c = {0}", "float[n,3]"),
        ("Div(c, x)", "float c = {1}", "float[n,3]"),
        ("Pow(c, x)", "float c = {1}", "float[n,3]"),
        ("Xor(x, c)", "bool c = {1}", "bool[n,3]"),
        ("BitwiseAnd(x, c)", "int32 c = {255}", "int32[n,3]"),
        ('BitShift<direction = "LEFT">(c, x)', "uint8 c = {0}", "uint8[n,3]"),
    ],
)
def test_stays(call, constant, x):
    check(binary(call, constant, x), stays="add_zero add_exact_zero multiply_by_one logical_identity")


@pytest.mark.parametrize(
    ("call", "zero", "left"),
    [
        ("Add", "0.0", "Add Concat"),
        ("Add", "-0.0", "Concat"),
        ("Sub", "0.0", "Concat"),
        ("Sub", "-0.0", "Sub Concat"),
    ],
)
def test_exact_mode_keeps_the_sign_of_zero(call, zero, left):
    feeds = [{"x": np.array([[-0.0, 0.0, 1]], np.float32)}]
    check(binary(f"{call}(x, c)", f"float c = {{{zero}}}"), left, feeds=feeds, exact=True)


def test_an_output_keeps_its_name():
    result = check("g (float[n] x) => (float[n] y) <float c = {1}> { r = Relu(x) y = Mul(r, c) }", "Relu")
    assert result.graph.node[0].output == ["y"]


def test_a_scalar_needs_no_shape_of_its_partner():
    check(
        "g (float[n,m] x) => (float[?,?] y) <float c = {1}> { s = Squeeze(x) r = Mul(s, c) y = Flatten(r) }",
        "Squeeze Flatten",
    )


def test_dropout_stays_for_its_mask_or_an_unknown_mode():
    check("g (float[n] x) => (float[n] y, bool[n] m) { y, m = Dropout(x) }", stays="inference_dropout")
    text = "g (float[n] x, bool t) => (float[n] y) <float r = {0}> { y = Dropout(x, r, t) }"
    check(harness.parse(text), "Dropout")


@pytest.mark.parametrize(("last", "left"), [(1, "Identity"), (2, "Mul")])
def test_every_element_of_a_large_constant_counts(last, left):
    source = harness.parse("g (float[70000] x) => (float[70000] y) { y = Mul(x, c) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1] * 69999 + [last]), "c"))
    check(source, left)


@pytest.mark.parametrize(("call", "left"), [("(x, c)", ["Identity"]), ("(c, x)", ["Add"])])
def test_before_opset_7_only_the_second_operand_broadcasts(call, left):
    """onnxruntime has no Add of that age."""
    text = f"g (float[n] x) => (float[?] y) <float[2] c = {{0,0}}> {{ y = Add<broadcast = 1>{call} }}"
    assert harness.op_types(onnxlathe.optimize(harness.parse(text, 6))) == left
