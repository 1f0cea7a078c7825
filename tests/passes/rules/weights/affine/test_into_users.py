import pytest
from harness import check, op_types
from layer_models import across_branch, model

import onnxlathe

IMAGE = "x[n,4,5,6]"
ROWS = "x[n,4]"
TOKENS = "x[n,3,4]"
NORM = "BatchNormalization({}, W[4], W[4], W[4], P[4])"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, "s = Mul(x, #3); h = Shape(x); o = Expand(#2, h); y = Add(s, o)"),
        (ROWS, "s = Mul(x, #3); y = Div(s, #[1,2,3,1e38])"),
        (TOKENS, "s = Mul(x, W[3,1]); y = MatMul(s, W[4,2])"),
        ("x[n,4,4]", "s = Mul(x, W[4]); y = MatMul(s, W[4])"),
        ("x[4]", "s = Mul(x, W[4]); y = MatMul(W[3,4], s)"),
        ("x[4,4]", "s = Add(x, W[4,1]); m = MatMul(W[4,4], s); y = Add(m, W[4])"),
        (TOKENS, "s = Add(x, W[4]); m = MatMul(s, W[4,4]); a = Add(m, W[4]); y = Max(a, m)"),
        (TOKENS, "s = Add(x, W[4]); m = MatMul(s, W[4,4]); y = Add(m, x)"),
        (IMAGE, f"s = Mul(x, W[6]); y = {NORM.format('s')}"),
        (ROWS, f"s = Mul(x, #[1,2,3,0]); y = {NORM.format('s')}"),
        (
            "x[2,4,3]",
            "s = Mul(x, #3); y, m, v = BatchNormalization<training_mode=1>(s, W[4], W[4], W[4], P[4])",
        ),
        (ROWS, "t = Mul(x, #1e-30); a = Abs(t); s = Mul(a, #1e10); y = HardSigmoid<alpha=1e30>(s)"),
        ("x[n,4]", "s = Mul(x, #3); y = Mul(s, #[1,2,3,0])"),
        ("x[n,4] z[4,4]", "s = Add(x, #3); y = MatMul(s, z)"),
        ("x[n,4] z[4,4]", "s = Mul(x, W[4]); y = MatMul(s, z)"),
        ("x[n,4] v[4]", "s = Add(x, #3); y = BatchNormalization(s, W[4], v, W[4], P[4])"),
        ("x[2,4,4]", "s = Add(x, W[4]); m = MatMul(s, W[4,4]); y = Mul(m, W[4,1])"),
    ],
)
def test_a_map_before_other_ops(inputs, body):
    check(model(inputs, body))


def test_the_attributes_of_hard_sigmoid_do_not_round_a_double():
    source = model(ROWS, "s = Mul(x, #0.3); y = HardSigmoid(s)", dtype="double")
    assert op_types(onnxlathe.optimize(source)) == ["Mul", "HardSigmoid"]


def test_a_map_with_many_users_stays():
    layers = "; ".join(f"m{index} = MatMul(s, W[4,1])" for index in range(17))
    body = f"s = Mul(x, #3); {layers}; y = Max({', '.join(f'm{index}' for index in range(17))})"
    check(model(ROWS, body), stays="affine_before_weights")


def test_a_map_does_not_move_into_a_branch():
    check(across_branch("a = Mul(x, #2)", "p = MatMul(a, W[4,4])"), stays="affine_before_weights")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,4] z[4,4]", "s = Add(x, #3); m = MatMul(s, z); y = Gemm(m, W[4,4], W[4])"),
        ("x[n,4] z[4,4]", "s = Mul(x, W[4]); m = MatMul(s, z); y = MatMul(m, W[4,4])"),
        ("x[4,4]", "s = Mul(x, #3); m = MatMul(s, s); y = MatMul(m, W[4,4])"),
        ("x[4,4] z[4,4]", "s = Mul(x, #3); y = Gemm(z, W[4,4], s)"),
    ],
)
def test_a_map_that_a_later_weight_could_take_does_not_pass(inputs, body):
    check(model(inputs, body), stays="affine_before_weights")


def test_a_map_that_nothing_reads_is_left_to_dead_code_removal():
    source = model(ROWS, "s = Mul(x, #3); r = Relu(s); y = Exp(x)")
    check(source, passes=["affine_before_weights"], stays="affine_before_weights")


def test_a_filled_operand_of_dynamic_shape_takes_no_map():
    body = "s = Mul(x, #3); h = Shape(x); o = Expand(#2, h); y = Mul(s, o)"
    check(model(ROWS, body), passes=["affine_before_weights"], stays="affine_before_weights")
