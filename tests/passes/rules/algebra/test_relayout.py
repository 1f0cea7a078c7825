"""Transposes that cancel across other ops."""

import cProfile

import pytest
from harness import check, in_branch, op_types, typed
from layer_models import model

import onnxlathe

RULES = "transpose_across_elementwise elementwise_of_transposes"
IN, OUT = "t = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(a)"


def between(body, inputs="", opset=18):
    return model(f"x[n,4,h,6] {inputs}", f"{IN}; {body}; {OUT}", opset)


@pytest.mark.parametrize("rule", RULES.split())
@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("m = Mul(t, W[4]); a = Tanh(m)", "Mul Tanh"),
        ("a = Clip(t, , #0.5)", "Clip"),
        ("s = Sigmoid(t); a = Mul(t, s)", "Sigmoid Mul"),
        ("a = Pad(t, @[0,1,2,0,0,3,0,0])", "Pad"),
        ("s = Sin(t); a = Concat<axis=3>(t, s)", "Sin Concat"),
        ("a = Slice(t, @[1], @[3], @[-1])", "Slice"),
        ("a = Gather<axis=2>(t, @[3,1])", "Gather"),
        ("a = Softmax(t)", "Softmax"),
        ("p, q = Split<axis=3, num_outputs=2>(t); a = Mul(p, q)", "Split Mul"),
        ("m = ReduceMean(t, @[3]); a = Sub(t, m)", "ReduceMean Sub"),
        ("m = ReduceSum<keepdims=0>(t, @[2]); u = Sin(m); a = Unsqueeze(u, @[1])", "ReduceSum Sin Unsqueeze"),
        ("a = Resize(t, , #[1,2,2,1])", "Resize"),
        ("a = Tile(t, @[1,1,2,1])", "Tile"),
    ],
)
def test_a_pair_cancels_from_either_end(rule, body, left):
    check(between(body), left, fires=rule, skip=set(RULES.split()) - {rule})


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("x[n,4,6] z[n,4,6]", "a = Transpose(x); b = Transpose(z); y = Max(a, #0.5, b)", "Max Transpose"),
        ("x[n,4,6]", "t = Transpose<perm=[0,2,1]>(x); y = ArgMax<axis=2, keepdims=0>(t)", "ArgMax"),
        ("x[n,4,6]", "t = Transpose(x); y = ReduceSum<keepdims=0>(t)", "ReduceSum"),
        (
            "x[2,4,6]",
            "t = Transpose<perm=[1,0,2]>(x); r = Reshape(t, @[4,2,3,2]); y = Transpose<perm=[1,2,0,3]>(r)",
            "Reshape Transpose",
        ),
        (
            "x[n,s,4]",
            """t = Transpose<perm=[1,0,2]>(x); l = LayerNormalization(t, W[4]); m = MatMul(l, W[4,3])
               y = Transpose<perm=[1,0,2]>(m)""",
            "LayerNormalization MatMul",
        ),
        (
            "x[n,4,6] c[4]",
            "t = Transpose<perm=[0,2,1]>(x); a = Sub(t, c); y = Transpose<perm=[0,2,1]>(a)",
            "Unsqueeze Sub",
        ),
        ("x[9,40,60]", "t = Transpose(x); a = Add(t, W[60,40,9]); y = Transpose(a)", "Add"),
    ],
)
def test_fewer_remain(inputs, body, left):
    check(model(inputs, body), left)


def test_another_user_keeps_one_transpose():
    source = model(
        "x[n,4,6]", "t = Transpose(x); a = Sin(t); y = Transpose(a); z = Softmax(a)", outputs="y z"
    )
    assert op_types(check(source)).count("Transpose") == 1


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,4,6]", "a = Sin(x); y = Transpose(a)"),
        ("x[n,4,6]", "a = Transpose(x); y = Sub(a, #0.5)"),
        ("x[n,4,6] z[6,4,n]", "a = Transpose(x); y = Sub(a, z)"),
        ("x[n,4,4]", "a = Transpose<perm=[1,2,0]>(x); b = Transpose(x); y = Sub(a, b)"),
        # The op cannot work in the other layout.
        ("x[2,4,6]", "t = Transpose(x); a = LayerNormalization(t, W[2]); y = Transpose(a)"),
        ("x[2,4,6]", "t = Transpose(x); a = MatMul(t, W[2,3]); y = Transpose(a)"),
        ("x[2,4,6]", "t = Transpose(x); a = Reshape(t, @[8,6]); y = Transpose(a)"),
        (
            "x[2,4,5,6]",
            "t = Transpose<perm=[0,3,1,2]>(x); a = Resize(t, , #[1,1,2,2]); y = Transpose<perm=[0,2,3,1]>(a)",
        ),
        # The operand of a lower rank would need two ops.
        ("x[2,4,6] c[4,2]", "t = Transpose(x); a = Sub(t, c); y = Transpose(a)"),
        # One Transpose would move more than the two do.
        ("x[1,4,6] z[5,1,6]", "a = Transpose(x); b = Transpose(z); y = Sub(a, b)"),
        # Softmax would transpose twice to save one.
        ("x[2,4,6]", "t = Transpose(x); a = Softmax(t); y = Transpose<perm=[0,2,1]>(a)"),
        ("x[2,4,6]", "t = Transpose(x); q = QuantizeLinear(t, #0.5); y = Transpose(q)"),
    ],
)
def test_stays(inputs, body):
    check(model(inputs, body), stays=RULES)


def test_an_old_softmax_mixes_all_later_axes():
    check(between("a = Softmax<axis=2>(t)", opset=11), stays=RULES)


def test_an_unknown_rank_is_not_followed():
    check(typed("u = Squeeze(x) t = Transpose(u) a = Sin(t) y = Transpose(a)"), stays=RULES)


def test_a_shared_weight_is_not_stored_twice():
    body = "t = Transpose(x); a = Add(t, W1[60,40,9]); y = Transpose(a); z = Mul(v, W1[60,40,9])"
    check(model("x[9,40,60] v[9]", body, outputs="y z"), stays=RULES)


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ("t = Transpose(x) a = Sin(t)", "p = Transpose(a)"),
        ("s = Sin(x) a = Transpose(x) b = Transpose(s)", "p = Sub(a, b)"),
    ],
)
def test_work_does_not_cross_into_a_branch(outside, inside):
    check(typed(outside + in_branch(inside)), stays=RULES)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Neg(t)", "Neg"),
        ("a = Pad(t, @[0,1,2,0,0,3,0,0])", "Pad"),
        ("a = Tanh(t)", "Transpose Tanh Transpose"),
        ("a = ReduceSum(t, @[3])", "Transpose ReduceSum Transpose"),
    ],
)
def test_exact_mode_moves_only_ops_that_round_alike_in_any_layout(body, left):
    check(between(body), left, exact=True)


def test_a_kept_tensor_is_not_computed_in_both_layouts():
    check(between("a = Sin(t)"), "Transpose Sin Transpose", keep="a")


def test_a_layer_keeps_its_name():
    source = model(
        "x[n,s,4]", "t = Transpose<perm=[1,0,2]>(x); m = MatMul(t, W[4,3]); y = Transpose<perm=[1,0,2]>(m)"
    )
    source.graph.node[1].name = "v_proj"
    assert [node.name for node in onnxlathe.optimize(source).graph.node] == ["v_proj"]


def test_resize_whose_scales_also_stand_for_the_unused_region():
    source = between("s = Constant<value_floats=[1.0,2.0,3.0,1.0]>(); a = Resize(t, s, s)", opset=13)
    check(source, "Resize")


def branches(count, join, tail):
    lines = [f"a{k} = Pow(x, #{k + 3}.5); t{k} = Transpose(a{k}); v{k} = Sin(t{k})" for k in range(count)]
    names = ", ".join(f"v{k}" for k in range(count))
    return model("x[n,4]", "; ".join([*lines, f"j = {join}({names})", f"y = {tail}(j)"]))


def calls_to_optimize(source):
    profile = cProfile.Profile()
    profile.runcall(onnxlathe.optimize, source)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("join", ["Concat<axis=0>", "Sum"])
def test_all_branches_of_a_wide_op_change_their_layout_together(join):
    check(branches(100, join, "Transpose"), "Pow Sin " * 100 + join.partition("<")[0])


@pytest.mark.parametrize("tail", ["Transpose", "Trilu"])
@pytest.mark.parametrize("join", ["Concat<axis=0>", "Max"])
def test_the_work_for_a_wide_op_is_linear(join, tail):
    calls_to_optimize(branches(2, join, tail))  # the first run imports modules
    small, large = (calls_to_optimize(branches(count, join, tail)) for count in (50, 200))
    assert large < 5 * small
