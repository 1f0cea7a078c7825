"""Sizes keep their identity through the forms that exporters write, and only where that is true."""

import itertools

import harness
import numpy as np
import pytest
from reality import false_facts

import onnxlathe
from onnxlathe.ir.dims.expressions import dim_text

CONSTANTS = """<int64[1] k0 = {0}, int64[1] k1 = {1}, int64[1] k2 = {2}, int64[1] k4 = {4},
    int64[1] m1 = {-1}, int64[1] m3 = {-3}, int64[1] far = {9223372036854775807}, int32 i2 = {2},
    int32 huge = {1000000000}, float f2 = {2}, float half = {0.5}, float odd = {1.1}, double d3 = {3}>"""
SIZES = "n = Shape<end = 1>(x) k = Shape<end = 1>(z)"
INT32 = "a = Cast<to = 6>(n) b = Cast<to = 6>(k) c = {} d = Cast<to = 7>(c) y = Slice(z, k0, k0, k0, k1)"
RESIZE = """f = Cast<to = 1>(n) g = {} h = Floor(g) d = Cast<to = 7>(h)
    t = Concat<axis = 0>(d, k4) y = Resize(x, , , t)"""
JOINED = """c = Concat<axis = 0>(x, z) u = Unsqueeze(c, k1) s = Add(n, k)
    t = Concat<axis = 0>(m1, s, k2) y = Reshape(u, t)"""


def inferred(body, name):
    model = harness.parse(f"g (float[n,4] x, float[k,4] z) => (float[] y) {CONSTANTS} {{ {SIZES} {body} }}")
    pairs = itertools.product((0, 1, 2, 5), repeat=2)
    feeds = [{"x": np.ones((n, 4), np.float32), "z": np.ones((k, 4), np.float32)} for n, k in pairs]
    assert false_facts(model, feeds[-1:]) + false_facts(model, feeds, skip_rejected=True) == []
    value = onnxlathe.infer(onnxlathe.lower(model)).value(name)
    return ", ".join(map(dim_text, value.shape if name == "y" else value.contents or ()))


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("d = Mul(n, k2) t = Concat<axis = 0>(d, m1) y = Reshape(x, t)", "2*n, 2"),
        ("t = Concat<axis = 0>(k, m1) y = Reshape(x, t)", "?, ?"),
        ("d = Neg(n) y = Slice(x, d, far)", "n, 4"),
        ("d = Neg(k) y = Slice(x, d, far)", "?, 4"),
        (JOINED, "?, ?, 2"),
        (JOINED + " v = Concat<axis = 0>(k2, k2, s) w = Reshape(c, v)", "2, k + n, 2"),
        ("g = Gather(x, k1) y = Slice(x, k0, k2)", "2, 4"),
        ("g = Gather(x, m3) y = Slice(x, k0, k2)", "2, 4"),
        ("g = Gather(x, k0) y = Slice(x, k0, k2)", "min(n, 2), 4"),
        ("g = Gather<axis = 1>(x, k2) y = Slice(x, k0, k2)", "min(n, 2), 4"),
        (RESIZE.format("Mul(f, f2)"), "2*n, 4"),
        (RESIZE.format("Mul(half, f)"), "n//2, 4"),
        (RESIZE.format("Div(f, f2)"), "n//2, 4"),
        (RESIZE.format("Mul(f, odd)"), "?, 4"),
        (RESIZE.format("Mul(f, f)"), "?, 4"),
        ("f = Cast<to = 1>(n) g = Mul(f, f2) d = Cast<to = 7>(g) y = ConstantOfShape(d)", "?"),
        ("f = Cast<to = 11>(n) g = Mul(f, d3) d = Cast<to = 7>(g) y = ConstantOfShape(d)", "3*n"),
        (
            """d = Sub(k, n) a = Div(d, k2) b = Sub(d, a) t = Concat<axis = 0>(a, k0, b, k0)
               y = Pad(x, t)""",
            "k, 4",
        ),
    ],
)
def test_shape(body, shape):
    assert inferred(body, "y") == shape


@pytest.mark.parametrize(
    ("step", "number"),
    [
        ("Mul(a, i2)", "2*n"),
        ("Add(a, b)", "k + n"),
        ("Mul(a, huge)", "?"),
        ("Mul(a, a)", "?"),
        ("Mul(a, b)", "?"),
    ],
)
def test_int32_arithmetic(step, number):
    assert inferred(INT32.format(step), "d") == number


@pytest.mark.parametrize("name", ["past + seq", "2*seq", "past + 1"])
def test_a_name_that_is_a_formula_is_only_a_label(name):
    model = harness.parse(
        f'g (float["{name}"] mask, float[past] p, float[seq] s) => (float[?] y) {{ y = Neg(p) }}'
    )
    (found,) = onnxlathe.infer(onnxlathe.lower(model)).value("mask").shape
    assert found.atom.name == name
    assert onnxlathe.optimize(model).graph.input == model.graph.input


def test_an_output_gets_numbers_and_keeps_its_names_and_denotations():
    model = harness.parse("g (float[n,4,3] x) => (float[rows,columns,?] y) { y = Concat<axis = 1>(x, x) }")
    model.graph.output[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    dims = harness.check(model).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["rows", 8, 3]
    assert dims[1].denotation == "DATA_FEATURE"
