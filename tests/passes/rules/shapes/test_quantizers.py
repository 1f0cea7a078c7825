"""Transposes and repeats among quantizers."""

import pytest
from harness import check

CONSTANTS = """float s = {0.05}, float t = {0.1}, uint8 p = {128}, uint8 o = {3}, int8 i = {0},
    float[3] ss = {0.05, 0.1, 0.2}, uint8[3] pp = {1, 2, 3}, float[3,2] w = {0, 0.9, -0.7, 0.3, -0.4, 0.2}"""


def model(body, y="3,3"):
    return f"g (float[3,3] x) => (float[{y}] y) <{CONSTANTS}> {{ {body} }}"


def twice(first, second, axes=(1, 1)):
    a, b = (f"<axis={axis}>" for axis in axes)
    return model(f"""q = QuantizeLinear{a}(x, {first})  d = DequantizeLinear{a}(q, {first})
        r = QuantizeLinear{b}(d, {second})  y = DequantizeLinear{b}(r, {second})""")


@pytest.mark.parametrize("given", ["s, p", "s", "ss, pp"])
def test_a_repeated_pair_goes(given):
    check(twice(given, given), "QuantizeLinear DequantizeLinear", fires="repeated_quantization")


@pytest.mark.parametrize(
    "source",
    [twice("s, p", "t, p"), twice("s, p", "s, o"), twice("s", "s, i"), twice("ss, pp", "ss, pp", (0, 1))],
)
def test_another_pair_stays(source):
    check(source, stays="repeated_quantization")


@pytest.mark.parametrize("given", ["s, p", "ss, pp"])
def test_transposes_cancel_across_a_pair(given):
    body = (
        f"a = Transpose(x) q = QuantizeLinear(a, {given}) d = DequantizeLinear(q, {given}) y = Transpose(d)"
    )
    check(model(body), "QuantizeLinear DequantizeLinear", fires="transpose_across_quantizers")


def test_a_transpose_folds_into_quantized_weights():
    body = """q = QuantizeLinear<axis=0>(w, ss, pp)  d = DequantizeLinear<axis=0>(q, ss, pp)
        e = Transpose(d)  y = MatMul(e, x)"""
    check(model(body, "2,3"), "QuantizeLinear DequantizeLinear MatMul", fires="transpose_across_quantizers")


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, s, p) d = DequantizeLinear(q, s, p) y = Transpose(d)",
        """a = Transpose(x)  q = QuantizeLinear(a, s, p)  d = DequantizeLinear(q, s, p)
        e = Transpose(d)  y = Add(d, e)""",
    ],
)
def test_a_transpose_stays_unless_it_vanishes(body):
    check(model(body), stays="transpose_across_quantizers")


@pytest.mark.parametrize(("inputs", "constants"), [(", float s", ""), ("", "<float16 s = {11878}>")])
def test_a_repeated_pair_needs_a_constant_scale_of_float32(inputs, constants):
    text = f"""g (uint8[4] q{inputs}) => (uint8[4] y) {constants} {{
        d = DequantizeLinear(q, s) y = QuantizeLinear(d, s) }}"""
    check(text, stays="repeated_quantization", opset=21)
