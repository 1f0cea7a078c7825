"""Small models that describe something enormous are dealt with at once."""

import numpy as np
import pytest
from capped import optimize_capped
from harness import op_types, parse, run

import onnxlathe

HEAD = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def chain(first, step, count=60, x="float[n,m] x"):
    steps = " ".join(step.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count))
    constants = "int64[1] flat = {-1}, int64[1] zero = {0}, int64[1] one = {1}"
    model = parse(f"g ({x}) => (float v{count}) <{constants}> {{ v0 = {first} {steps} }}")
    model.graph.output[0].ClearField("type")
    return model


def doubling_calls():
    functions = ["f0 (v) => (r) { r = Sin(v) }"]
    functions += [f"f{i + 1} (v) => (r) {{ a = local.f{i}(v) r = local.f{i}(a) }}" for i in range(60)]
    return parse(
        "g (float[n] x) => (float[n] y) { y = local.f60(x) }" + "".join(HEAD + f for f in functions), local=1
    )


def nested_loops(depth=30):
    body = f"t{depth} = Concat<axis = 0>(s{depth}, s{depth})"
    for k in reversed(range(depth)):
        body = f"""t{k} = Loop(n, go, s{k}) <body = b (int64 i{k}, bool c{k}, float[?] s{k + 1})
                   => (bool d{k}, float[?] t{k + 1}) {{ d{k} = Identity(c{k}) {body} }}>"""
    return parse(f"g (float[2] s0, int64 n, bool go) => (float[?] t0) {{ {body} }}")


OUTER_PRODUCT = (
    "{b}r = Unsqueeze({a}, zero) {b}c = Unsqueeze({a}, one) {b}p = Sub({b}r, {b}c) {b} = Reshape({b}p, flat)"
)
MODELS = {
    "inlining": doubling_calls,
    "nested loops": nested_loops,
    "squared shape values": lambda: chain("Shape(x)", "{b}s = ReduceSum({a}) {b} = Mul({a}, {b}s)"),
    "nested min and max": lambda: chain(
        "Shape(x)", "{b}a = ReduceMin({a}) {b}b = ReduceMax({a}) {b}c = Sub({b}b, v0) {b} = Max({b}a, {b}c)"
    ),
    "squared static sizes": lambda: chain("Sin(x)", OUTER_PRODUCT, x="float[3] x"),
    "squared symbolic sizes": lambda: chain("Sin(x)", OUTER_PRODUCT, x="float[n] x"),
    "doubled ranks": lambda: chain("Neg(x)", "{b} = Gather({a}, {a})", x="int64[1,1] x"),
    "doubled shape values": lambda: chain("Shape(x)", "{b} = Concat<axis = 0>({a}, {a})"),
}


@pytest.mark.parametrize("name", MODELS)
def test_quick_and_small(name, tmp_path):
    source = MODELS[name]()
    (result,) = optimize_capped([source], tmp_path)
    assert 0 < len(op_types(result)) <= len(op_types(source))
    assert result.ByteSize() <= source.ByteSize() + 4096


def test_a_long_chain_of_loops_is_no_cycle_of_rules():
    """The state of each loop gets its shape only after the one before it is simplified."""
    step = """s{0} = Shape(v{0}) f{0} = Cast <to = 1> (s{0}) w{0} = Floor(f{0}) t{0} = Cast <to = 7> (w{0})
        r{0} = Reshape(v{0}, t{0})
        v{1} = Loop(n, "", r{0}) <body = b (int64 i, bool c, float[] p) => (bool d, float[] q) {{
            d = Identity(c) q = Relu(p)
        }}>"""
    steps = " ".join(step.format(index, index + 1) for index in range(100))
    result = onnxlathe.optimize(parse(f"g (float[2] v0, int64 n) => (float[?] v100) {{ {steps} }}"))
    assert run(result, {"v0": np.array([-1, 2], np.float32), "n": np.array(1)})[0].tolist() == [0, 2]
