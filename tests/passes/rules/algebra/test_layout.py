import numpy as np
import onnx
import pytest
from harness import check, in_branch, typed, untyped


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        (
            "transpose_across_elementwise",
            """t = Transpose<perm = [0,2,1]>(x) k = Cast<to = 1>([1,2,3,4]) a = Mul(t, k) r = Tanh(a)
               y = Transpose<perm = [0,2,1]>(r)""",
            "Mul Tanh",
        ),
        ("transpose_across_elementwise", "t = Transpose(x) a = Clip(t, , half) y = Transpose(a)", "Clip"),
        (
            "transpose_across_elementwise",
            "t = Transpose(x) m = ReduceMax<keepdims = 0>(z) s = Neg(m) a = Clip(t, s) y = Transpose(a)",
            "ReduceMax Neg Clip",
        ),
        (
            "elementwise_of_transposes",
            "s = Sin(x) a = Transpose(x) b = Transpose(s) y = Max(a, half, b)",
            "Sin Max Transpose",
        ),
        (
            "reshape_across_unary",
            "a = Unsqueeze(x, [1]) s = Sin(a) c = Cos(s) y = Squeeze(c, [1])",
            "Sin Cos",
        ),
        ("reshape_across_unary", "a = Unsqueeze(x, [1]) s = Sin(a) y = Flatten(s)", "Reshape Sin"),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("transpose_across_elementwise", "t = Transpose(x) a = Softmax(t) y = Transpose(a)"),
        (
            "transpose_across_elementwise",
            "t = Transpose(x) a = Sin(t) b = Transpose(a) c = ReduceMax(a) y = Add(b, c)",
        ),
        ("transpose_across_elementwise", "a = Sin(x) y = Transpose(a)"),
        (
            "transpose_across_elementwise",
            """t = Transpose(x) m = ReduceMax<keepdims = 0>(x, [1,2]) s = Neg(m) a = Sub(t, s)
               y = Transpose(a)""",
        ),
        ("transpose_across_elementwise", "u = Squeeze(x) t = Transpose(u) a = Sin(t) y = Transpose(a)"),
        (
            "transpose_across_elementwise",
            "t = Transpose(x) s = Sin(t) b = Transpose<perm = [1,0,2]>(s) m = ReduceMax(t) y = Add(b, m)",
        ),
        ("elementwise_of_transposes", "a = Transpose(x) y = Sub(a, half)"),
        (
            "elementwise_of_transposes",
            """r = ReduceMax(x) a = Transpose(x) s = Sub(x, r) b = Transpose(s) d = Sub(a, b)
               y = Concat<axis = 0>(d, a)""",
        ),
        (
            "elementwise_of_transposes",
            "q = Slice(x, [0], [4], [2]) a = Transpose<perm = [1,2,0]>(q) b = Transpose(q) y = Sub(a, b)",
        ),
        (
            "elementwise_of_transposes",
            """s = Sin(x) a = Transpose(x) b = Transpose(s) m = ReduceMax(z) u = Unsqueeze(m, [0])
               y = Max(a, b, u)""",
        ),
        (
            "elementwise_of_transposes",
            """s = Sin(x) a = Transpose(x) b = Transpose(s) m = ReduceMax<keepdims = 0>(x, [1,2])
               y = Max(a, b, m)""",
        ),
        ("reshape_across_unary", "a = Unsqueeze(x, [1]) s = Softmax(a) y = Squeeze(s, [1])"),
        (
            "reshape_across_unary",
            "a = Unsqueeze(x, [1]) s = Sin(a) q = Squeeze(s, [1]) m = ReduceMax(s) y = Sub(q, m)",
        ),
        ("reshape_across_unary", "u = Squeeze(x) a = Unsqueeze(u, [0]) s = Sin(a) y = Unsqueeze(s, [0])"),
        (
            "reshape_across_unary",
            "a = Unsqueeze(x, [1]) s = Sin(a) f = Flatten(s) m = ReduceMax(a) y = Sub(f, m)",
        ),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


def test_a_large_constant_is_transposed_by_an_op():
    source = untyped(
        "s = Sin(x) a = Transpose(x) b = Transpose(s) c = Sum(a, b, w) y = Transpose(c)", "float[9,40,60]"
    )
    source.graph.initializer.append(
        onnx.numpy_helper.from_array(np.arange(21600.0, dtype="f").reshape(60, 40, 9), "w")
    )
    source.graph.output[0].type.CopyFrom(source.graph.input[0].type)
    check(source, "Sin Sum", fires="transpose_across_elementwise")


@pytest.mark.parametrize(
    ("rule", "outside", "inside"),
    [
        ("transpose_across_elementwise", "t = Transpose(x) a = Sin(t)", "p = Transpose(a)"),
        ("elementwise_of_transposes", "s = Sin(x) a = Transpose(x) b = Transpose(s)", "p = Sub(a, b)"),
        ("reshape_across_unary", "u = Unsqueeze(x, [1]) a = Sin(u)", "p = Squeeze(a, [1])"),
    ],
)
def test_work_does_not_cross_into_a_branch(rule, outside, inside):
    check(typed(outside + in_branch(inside)), stays=rule)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Transpose(x) a = Neg(t) y = Transpose(a)", "Neg"),
        ("t = Transpose(x) a = Tanh(t) y = Transpose(a)", "Transpose Tanh Transpose"),
        ("s = Abs(x) a = Transpose(s) b = Transpose(x) y = Sub(a, b)", "Abs Sub Transpose"),
        ("s = Abs(x) a = Transpose(s) b = Transpose(x) y = Pow(a, b)", "Abs Transpose Transpose Pow"),
    ],
)
def test_exact_mode_moves_only_ops_that_round_alike_in_any_layout(body, left):
    check(typed(body), left, exact=True)


def test_a_kept_tensor_is_not_computed_in_both_layouts():
    check(typed("t = Transpose(x) a = Sin(t) y = Transpose(a)"), "Transpose Sin Transpose", keep="a")
