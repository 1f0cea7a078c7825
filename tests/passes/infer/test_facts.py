"""What inference finds, as the IR text shows it."""

import harness
import layer_models
import numpy as np
import pytest
from reality import false_facts

import onnxlathe
from onnxlathe.ir.ops.base.positive import is_positive

HALF = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1}, bool go = {1}>"
LOOP = """y = Loop(m, go, x) <body = b (int64 i, bool c, float[?,?] s) => (bool d, float[?,?] t) {{
  d = Identity(c) t = {} }}>"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Flatten<axis = 2>(x)", "f32[4*n, 1]"),
        ("y = Concat<axis = 0>(x, x, z)", "f32[k + 2*n, 4]"),
        ("y = Add(x, z)", "f32[broadcast(k, n), 4]"),
        ("y = Slice(x, zero, two)", "f32[min(n, 2), 4]"),
        ("y = Slice(x, one, last)", "f32[max(n - 2, 0), 4]"),
        ("y = Reshape(x, last)", "f32[4*n]"),
        ("s = Shape(x) t = Mul(s, two) y = ConstantOfShape(t)", "f32[2*n, 8]"),
        ("s = Shape(x) t = Div(s, two) y = ConstantOfShape(t)", "f32[n//2, 2]"),
        ("s = Shape(x) h = Cast<to = 3>(s) t = Cast<to = 7>(h) y = ConstantOfShape(t)", "f32[?2, 4]"),
        ("s = Shape(x) h = Cast<to = 6>(s) t = Cast<to = 7>(h) y = ConstantOfShape(t)", "f32[n, 4]"),
        ("y = Det(q)", "f32[n]"),  # by onnx's own inference
        (LOOP.format("Tanh(s)"), "f32[n, 4]"),
        (LOOP.format("Concat<axis = 0>(s, z)"), "f32[?2, 4]"),
        (
            """y = If(c0) <then_branch = a () => (float[?,?] p) { p = Neg(x) },
                           else_branch = b () => (float[?,?] r) { r = Neg(z) }>""",
            "f32[?1, 4]",
        ),
        (
            """y = Scan(q) <num_scan_inputs = 1, scan_output_axes = [1],
                            body = b (float[?,?] v) => (float[?] w) { w = Reshape(v, last) }>""",
            "f32[4, n]",
        ),
    ],
)
def test_result_type(body, expected):
    inputs = "float[n,4] x, float[k,4] z, float[n,2,2] q, int64 m, bool c0"
    model = harness.parse(f"g ({inputs}) => (float[] y) {HALF} {{ {body} }}")
    text = str(onnxlathe.infer(onnxlathe.lower(model)))
    (line,) = (line for line in text.splitlines() if line.startswith("  %y = "))
    assert line.rpartition(" : ")[2].rstrip("0123456789").replace("?2", "?1") == expected.replace("?2", "?1")
    assert (
        false_facts(model, [harness.make_feeds(model, trial) for trial in range(5)], skip_rejected=True) == []
    )


@pytest.mark.parametrize(
    ("options", "written"),
    [({}, [[0, 8]]), ({"value_info": "all"}, [["b*t", 8]]), ({"value_info": "none"}, [])],
)
def test_inferred_types_are_written_as_value_info(options, written):
    model = "g (float[b,t,8] x) => (float[?,8] y) { f = Flatten<axis = 2>(x) y = Relu(f) }"
    shapes = [info.type.tensor_type.shape for info in harness.check(model, **options).graph.value_info]
    assert [[dim.dim_param or dim.dim_value for dim in shape.dim] for shape in shapes] == written


def test_value_info_is_left_out_where_it_would_outgrow_the_budget():
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(400))
    source = harness.parse(f"g (float[batch,sequence] v0) => (float[?,?] v400) {{ {chain} }}")
    assert harness.check(source).ByteSize() <= source.ByteSize() + 4096


def test_stale_declarations_are_ignored_and_corrected():
    model = harness.parse(
        """g (float[n,4] x) => (int64[2] s, float[1,4] y) <float[1,4] r> { r = Relu(x) s = Shape(r)
           y = Neg(r) }"""
    )
    result = harness.check(model)
    assert result.graph.output[1].type.tensor_type.shape.dim[0].dim_param == "n"


@pytest.mark.parametrize(("x", "left"), [("float[2,4]", ["Trilu"]), ("float[n,4]", ["Trilu", "Shape"])])
def test_the_declared_shape_of_an_unknown_op_counts_unless_it_looks_stale(x, left):
    text = (
        f"g ({x} x) => (int64[2] s, float[?,4] y) <float[2,4] y>{{ y = com.microsoft.Trilu(x) s = Shape(y) }}"
    )
    harness.check(harness.parse(text, **{"com.microsoft": 1}), " ".join(left))


def test_a_malformed_op_stays_as_it_is():
    model = harness.parse("g (float[2] x) => (float[2] y) { y = Mul() }")
    assert harness.op_types(onnxlathe.optimize(model)) == ["Mul"]


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (3, 3)])
def test_a_pool_over_less_than_one_window(kernel, stride):
    pool = f"y = MaxPool<kernel_shape = [{kernel}], strides = [{stride}]>(x)"
    model = harness.parse(f"g (float[1,1,n] x) => (float[1,1,?] y) {{ {pool} }}")
    assert false_facts(model, [{"x": np.ones((1, 1, size), np.float32)} for size in range(1, 8)]) == []


def test_a_convolution_proves_its_input_long_enough_for_arithmetic_before_it():
    model = harness.parse("""g (float[1,1,n] x, float[1,1,5] w) => (float[?] y)
        <int64[1] five = {5}, int64[1] two = {2}, int64[1] one = {1}> {
        s = Shape<start = 2>(x) a = Sub(s, five) h = Div(a, two) size = Add(h, one)
        c = Conv<strides = [2]>(x, w) y = Reshape(c, size) }""")
    feeds = [
        {"x": np.ones((1, 1, n), np.float32), "w": np.ones((1, 1, 5), np.float32)} for n in (5, 6, 7, 12)
    ]
    harness.check(model, "Conv Reshape", feeds=feeds, stays="cheapest_shape_source")
    assert false_facts(model, feeds) == []


def test_a_convolution_proves_a_computed_length_positive():
    body = (
        "r = Range(@0, n, @1); f = Cast<to=1>(r); u = Unsqueeze(f, @[0,1]); y = Conv<pads=[1,1]>(u, W[1,1,3])"
    )
    for last, is_proved in [(body, True), (body.partition("; y")[0] + "; y = Relu(u)", False)]:
        module = onnxlathe.infer(onnxlathe.lower(layer_models.model("int64 n[]", last)))
        assert is_positive(module.value("u").shape[2]) == is_proved


def test_a_squeezed_first_element_proves_that_there_is_one():
    body = "s = Slice(x, @[0], @[1], @[1]); y = Squeeze(s, @[1])"
    module = onnxlathe.infer(onnxlathe.lower(layer_models.model("x[b,n]", body)))
    assert module.value("s").shape[1] == 1
