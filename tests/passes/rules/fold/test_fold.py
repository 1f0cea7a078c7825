"""The folding rules: Constant, the budget, the limits, quantizers and users' kernels."""

import numpy as np
import onnx
import pytest
from capped import optimize_capped
from harness import check, op_types, parse
from single_op import folded, one_op, sample

import onnxlathe
from onnxlathe.ir.tensors.recipe import Recipe
from onnxlathe.passes.rule import kernel
from onnxlathe.passes.rules.fold import limits


class Refusals(onnxlathe.Observer):
    def __init__(self):
        self.reasons = []

    def refused(self, rule, op, reason):
        self.reasons.append(reason)


@pytest.mark.parametrize(
    ("attribute", "type_"),
    [
        ("value = int8[2] {1,2}", "int8[2]"),
        ("value_int = 3", "int64"),
        ("value_ints = [3,4]", "int64[2]"),
        ("value_ints: ints = []", "int64[0]"),
        ("value_float = 0.1", "float"),
        ("value_floats = [0.1,2.0]", "float[2]"),
        ('value_string = "a"', "string"),
        ('value_strings = ["a","b"]', "string[2]"),
    ],
)
def test_constant_forms(attribute, type_):
    result = check(f"g () => ({type_} y) {{ y = Constant<{attribute}>() }}", fires="constant_op", exact=True)
    assert len(result.graph.initializer) == 1


def test_folds_in_a_region_from_captured_constants():
    text = """g (bool c, float[2] x) => (float[2] y) <float[2] w = {1,2}> { y = If(c) <
        then_branch = t () => (float[2] a) { n = Neg(w)  a = Add(x, n) },
        else_branch = e () => (float[2] b) { b = Sqrt(w) }> }"""
    assert not {"Neg", "Sqrt"} & set(op_types(check(text, fires="fold_constants")))


def test_an_overridable_initializer_is_no_constant():
    check("g (float[2] w = {1,2}) => (float[2] y) { y = Neg(w) }", "Neg", stays="fold_constants")


def test_quantizers_stay_in_front_of_other_ops():
    text = """g (float[2] x) => (float[2] y) <float[2] w = {1.2,2}, float s = {0.5}, int8 z = {0}> {
        q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)  y = Mul(x, d) }"""
    check(text, "QuantizeLinear DequantizeLinear Mul", opset=21)


@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_exact_mode_does_not_turn_computed_weights_into_an_initializer(product):
    model = parse(
        f"g (float[1,600] x) => (float[1,40] y) {{ n = Neg(w)  s = Mul(n, n)  y = {product}(x, s) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(sample(600, 40), "w"))
    check(model, f"Mul {product}", exact=True)
    check(model, product)


RAMP = "<float a = {0}, float b = {5000}, float c = {1}, int64[1] i = {4321}>"


def test_the_size_threshold_decides():
    text, seen = f"g () => (float[5000] y) {RAMP} {{ y = Range(a, b, c) }}", Refusals()
    check(text, "Range")
    check(text, "", size_threshold=20000)
    onnxlathe.optimize(parse(text), observers=[seen])
    assert "20,000 bytes" in seen.reasons[0]


def test_a_result_over_budget_still_feeds_a_fold_that_shrinks_it():
    check(f"g () => (float[1] y) {RAMP} {{ r = Range(a, b, c)  s = Mul(r, r)  y = Gather(s, i) }}", "")


def test_a_shared_weight_is_not_copied():
    model = one_op("Transpose", sample(100, 100))
    model.graph.output.add().name = "x0"
    assert op_types(onnxlathe.optimize(model)) == ["Transpose"]


@pytest.mark.parametrize(
    "model",
    [
        one_op("Transpose", sample(100, 100)),
        one_op("Cast", sample(100, 100), to=onnx.TensorProto.FLOAT16),
        one_op("Mul", sample(100, 100), np.float32(3)),
        one_op("Slice", sample(100, 100), [0], [50]),
        one_op("Concat", sample(100, 100), sample(3, 100), axis=0),
    ],
)
def test_large_results_are_recipes(model):
    (output,) = onnxlathe.optimize(onnxlathe.lower(model)).graph.outputs
    assert isinstance(output.tensor.storage, Recipe)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("MAX_HELD_BYTES", "memory"), ("MAX_TOTAL_WORK", "budget of operations"), ("MAX_WORK", "operations")],
)
def test_limits(monkeypatch, limit, reason):
    model, seen = one_op("MatMul", sample(300, 2), sample(2, 300)), Refusals()
    assert folded(model) is not None
    monkeypatch.setattr(limits, limit, 1000)
    assert folded(model, observers=[seen]) is None
    assert reason in seen.reasons[0]


HUGE = "int64[2] big = {1000000,1000000}, int64[2] wide = {4000,4000}, float[1,1] one = {1}"
BOMBS = [
    ("", "y = ConstantOfShape(big)"),
    ("", "e = Expand(one, big)  y = ReduceSum(e)"),
    ("", "y = Tile(one, big)"),
    (", int64[4] p = {0,0,1000000,1000000}", "y = Pad(one, p)"),
    (", int64 a = {0}, int64 b = {1000000000000}, int64 c = {1}", "y = Range(a, b, c)"),
    (", int64[2] r = {1,1000000}", "a = Expand(one, r)  b = Transpose(a)  y = Add(a, b)"),
    (", int64[2] r = {0,1000000000000}, int64[1] k = {0}", "a = ConstantOfShape(r)  y = ReduceSum(a, k)"),
    (", int64 d = {1000000000000}, float[2] v = {0,1}", "y = OneHot(big, d, v)"),
    (", int64 d = {1000000000000}", "y = HannWindow(d)"),
    ("", f"e = Expand(one, wide)  a = Neg(e)  y = Sum({', '.join('a' * 60)})"),
    ("", "a = Expand(one, wide)  m = MatMul(a, a)  y = ReduceMax(m)"),
    ("", 'a = Expand(one, wide)  y = Einsum<equation="ab,cd,ef->">(a, a, a)'),
    (", float[1,1,1] w = {1}", "y = Conv<pads=[9000000000,0], strides=[9000000000]>(w, w)"),
    (", float[1,1,1] w = {1}", "y = MaxPool<kernel_shape=[9000000000], pads=[8999999999,0]>(w)"),
    (", float[2] s = {1000000,1000000}", 'y = Resize(one, "", s)'),
    (", float[1,2,1] w = {1,2}, int64 d = {1000000000000}", "y = DFT(w, d)"),
    (
        "",
        "t0 = Neg(one) "
        + " ".join(f"t{k + 1} = Concat<axis=0>(t{k}, t{k})" for k in range(40))
        + " y = Abs(t40)",
    ),
]


def test_a_tiny_model_of_a_huge_constant_stays_tiny(tmp_path):
    models = [parse(f"g () => (float y) <{HUGE}{constants}> {{ {body} }}") for constants, body in BOMBS]
    for model in models:
        model.graph.output[0].ClearField("type")
    assert max(result.ByteSize() for result in optimize_capped(models, tmp_path)) < 10000


X = np.float32([1, 2])


@kernel("my.ops::Shift")
def shift(x, unused=None, y=0, *, by):
    return x + y + by, x - by


def test_a_user_kernel_gets_operands_and_attributes():
    model = one_op("my.ops::Shift", X, None, X, by=np.float32([10]), outputs=2)
    assert [array.tolist() for array in folded(model, kernels=[shift])] == [[12, 14], [-9, -8]]
    assert folded(model) is None
    assert folded(model, kernels=[shift], exact=True) is None


def test_a_user_kernel_wins_within_its_versions():
    assert folded(one_op("Neg", X), kernels=[kernel("Neg")(lambda x: x * 7)])[0].tolist() == [7, 14]
    assert folded(one_op("Neg", X), kernels=[kernel("Neg", since=22)(lambda x: x * 7)])[0].tolist() == [
        -1,
        -2,
    ]


@pytest.mark.parametrize(
    ("kind", "function", "message"),
    [
        ("Neg", lambda x: x.astype(np.float64), "not the result's type"),
        ("Neg", lambda x: x[:1], "not the result's type"),
        ("my.ops::Odd", lambda x: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_user_kernel_leaves_the_op_with_one_warning(caplog, kind, function, message):
    assert folded(one_op(kind, X), kernels=[kernel(kind)(function)]) is None
    assert [message in record.message for record in caplog.records] == [True]


def test_a_user_kernel_may_decline_and_never_folds_a_random_op(caplog):
    assert folded(one_op("my.ops::Odd", X), kernels=[kernel("my.ops::Odd")(lambda x: None)]) is None
    assert folded(one_op("RandomNormalLike", X), kernels=[kernel("RandomNormalLike")(lambda x: x)]) is None
    assert not caplog.records


def test_exact_mode_leaves_a_where_that_picks_a_negative_zero():
    model = """g () => (float[2] y) <bool[2] c = {1, 1}, float[2] a = {-0.0, 1}, float[2] b = {2, 3}> {
        y = Where(c, a, b)
    }"""
    check(model, "Where", exact=True)
    check(model.replace("-0.0", "0.0"), "", exact=True)
