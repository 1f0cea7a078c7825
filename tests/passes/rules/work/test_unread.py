"""Slices, Gathers and Splits that move up to where less is computed."""

import cProfile

import numpy as np
import pytest
from harness import assert_equivalent, check, op_types
from layer_models import model

import onnxlathe
from onnxlathe.ir import analysis

RULE = "unread_elements"
FIRST, LAST = "y = Gather<axis=1>(h, @0)", f"y = Slice(h, @[-1], @[{2**63 - 1}], @[1])"
LAYER = "h = MatMul(x, W[16,16])"
BLOCK = """n = LayerNormalization(x, W[16]); u = MatMul(n, W[16,32]); g = Relu(u); d = MatMul(g, W[32,16])
    h = Add(d, x)"""
HEADS = "; ".join(
    f"{k}0 = MatMul(x, W[16,16]); {k}1 = Reshape({k}0, @[0,0,2,8]); {k} = Transpose<perm={perm}>({k}1)"
    for k, perm in [("q", "[0,2,1,3]"), ("k", "KEYS"), ("v", "[0,2,1,3]")]
)
MERGED = "t = Transpose<perm=[0,2,1,3]>(o); r = Reshape(t, @[0,0,16]); h = MatMul(r, W[16,16])"
DECOMPOSED = "s = MatMul(q, k); m = Add(s, mask); p = Softmax(m); o = MatMul(p, v)"


def work(result, **sizes):
    return analysis.cost(onnxlathe.infer(onnxlathe.lower(result))).evaluate(sizes).multiply_adds


def attention(middle, end, inputs="", opset=18):
    keys = "[0,2,1,3]" if "Attention" in middle else "[0,2,3,1]"
    return model(f"x[b,s,16] {inputs}", f"{HEADS.replace('KEYS', keys)}; {middle}; {MERGED}; {end}", opset)


@pytest.mark.parametrize(
    ("end", "rows"),
    [
        (FIRST, 1),
        (LAST, 1),
        ("y = Gather<axis=1>(h, @-1)", 1),
        ("y = Gather<axis=1>(h, @[1,0,1])", 2),
        ("y = Slice(h, @[0], @[2], @[1])", 2),
        ("l = Shape<start=1, end=2>(x); i = Sub(l, @1); y = Gather<axis=1>(h, i)", 1),
        ("a = Gather<axis=1>(h, @0); c = Gather<axis=1>(h, @1); y = Sub(a, c)", 2),
        ("a = Gather<axis=1>(h, @-1); c = Gather<axis=1>(h, @-2); y = Sub(a, c)", 2),
    ],
)
def test_a_block_runs_on_the_positions_that_are_read(end, rows):
    result = check(model("x[b,s,16]", f"{BLOCK}; {end}"), fires=RULE)
    assert work(result, b=1, s=9) == rows * 2 * 16 * 32


@pytest.mark.parametrize("indices", ["i[]", "i[2]"])
def test_positions_that_are_computed_after_the_layer(indices):
    source = model(f"x[2,90,16] int64 {indices}", f"{BLOCK}; j = Neg(i); y = Gather<axis=1>(h, j)")
    assert work(check(source, fires=RULE)) == 2 * (1 + ("2" in indices)) * 2 * 16 * 32


@pytest.mark.parametrize("end", [FIRST, LAST])
@pytest.mark.parametrize(
    ("middle", "mask", "opset"),
    [
        (DECOMPOSED, "mask[b,1,s,s]", 18),
        (DECOMPOSED, "mask[b,1,1,s]", 18),
        ("o = Attention(q, k, v, mask)", "mask[s,s]", 23),
    ],
)
def test_attention_keeps_all_keys_and_values(middle, mask, opset, end):
    result = check(attention(middle, end, mask, opset), fires=RULE)
    assert work(result, b=1, s=9) == (2 * 9 + 2) * 16 * 16 + 2 * 9 * 16


@pytest.mark.parametrize(("end", "queries"), [(LAST, 1), (FIRST, 9)])
def test_causal_attention_lets_only_the_last_query_through(end, queries):
    result = check(attention("o = Attention<is_causal=1>(q, k, v)", end, opset=23), fires=RULE)
    assert work(result, b=1, s=9) == (2 * 9 + queries + 1) * 16 * 16 + 2 * 9 * 16 * queries


def test_the_last_query_of_fewer_than_there_are_keys_does_not_see_them_all():
    body = "o = Attention<is_causal=1>(q, k, k); y = Gather<axis=2>(o, @-1)"
    check(model("q[1,2,6,16] k[1,2,9,16]", body, 23), stays=RULE)


def test_the_cache_of_attention_stays_whole():
    body = "o, pk, pv = Attention(q, k, k, , c, c); y = Gather<axis=2>(o, @-1)"
    check(model("q[1,2,90,16] k[1,2,90,16] c[1,2,3,16]", body, 23, outputs="y pk pv"), fires=RULE)


IMAGE, CONV = "x[1,4,6,6]", "c = Conv<pads=[1,1,1,1]>(x, W[8,4,3,3], W[8])"


@pytest.mark.parametrize(
    ("body", "left", "channels"),
    [
        ("r = Relu(c); y = Slice(r, @[2], @[5], @[1])", "Conv Relu", 3),
        ("y = Slice(c, @[7], @[0], @[1], @[-3])", "Conv Gather", 3),
        ("y = Slice(c, @[0,1], @[2,4], @[1,2])", "Conv Slice", 2),
        ("p = PRelu(c, W[8,1,1]); y = Gather<axis=1>(p, @[1,2,6])", "Conv PRelu", 3),
        ("u, y, w = Split<axis=1>(c, @[1,3,4])", "Conv", 3),
        (
            "p = GlobalAveragePool(c); f = Flatten(p); y = Slice(f, @[0], @[2], @[1])",
            "Conv GlobalAveragePool Flatten",
            2,
        ),
        ("r = Reshape(c, @[1,4,2,36]); y = Slice(r, @[1], @[2], @[1])", "Conv Reshape", 2),
        ("f = Flatten(c); y = Slice(f, @[36], @[108], @[1])", "Conv Flatten", 2),
        ("j = Concat<axis=1>(x, c); y = Slice(j, @[0], @[6], @[1])", "Conv Concat", 2),
    ],
)
def test_unread_channels_go_with_their_weights(body, left, channels):
    result = check(model(IMAGE, f"{CONV}; {body}"), fires=RULE)
    assert work(result) == channels * 36 * 36
    assert len(op_types(result)) <= len(left.split())


@pytest.mark.parametrize(("kept", "fires"), [(16, True), (7, True), (24, False)])
def test_a_depthwise_convolution_keeps_its_blocks_of_channels(kept, fires):
    source = model("x[1,32,6,6]", f"c = Conv<group=32>(x, W[32,1,3,3]); y = Slice(c, @[0], @[{kept}], @[1])")
    check(source, **{"fires" if fires else "stays": RULE})


def test_a_value_that_one_user_needs_whole_stays_whole():
    body = f"a = MatMul(x, W[16,16]); z = Tanh(a); h = MatMul(a, W[16,16]); {FIRST}"
    result = check(model("x[b,s,16]", body, outputs="y z"), fires=RULE)
    assert work(result, b=1, s=9) == 10 * 16 * 16


def test_an_operand_that_may_be_broadcast_passes_only_an_end_of_the_axis():
    body = "a = MatMul(x, W[16,64]); s = Add(a, z); h = MatMul(s, W[64,16]); y = Gather<axis=1>(h, @{})"
    feeds = [
        {"x": np.ones((1, n, 16), "f"), "z": np.ones((1, m, 64), "f")} for n, m in [(4, 1), (1, 4), (4, 4)]
    ]
    first, third = (check(model("x[1,n,16] z[1,m,64]", body.format(i)), feeds=feeds) for i in (0, 2))
    assert (work(first, n=4, m=4), work(third, n=4, m=4)) == (2 * 1024, 5 * 1024)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        # The op mixes the axis.
        ("x[b,s,16]", f"h = Softmax<axis=1>(x); {FIRST}"),
        ("x[1,9,16]", "h = LayerNormalization(x, W[16]); y = Slice(h, @[0], @[2], @[2])"),
        (IMAGE, f"{CONV}; y = Slice(c, @[0], @[1], @[2])"),
        (IMAGE, "c = Conv<group=2>(x, W[8,2,3,3]); y = Slice(c, @[0], @[2], @[1])"),
        (IMAGE, f"{CONV}; f = Flatten(c); y = Slice(f, @[30], @[108], @[1])"),
        # All of it is read.
        (
            "x[b,s,16]",
            f"{LAYER}; a = Gather<axis=1>(h, @0); m = ReduceMax<keepdims=0>(h, @[1]); y = Add(a, m)",
        ),
        ("x[b,s,16]", f"{LAYER}; a = Gather<axis=1>(h, @0); c = Gather<axis=1>(h, @-1); y = Add(a, c)"),
        ("x[4,4,16]", f"{LAYER}; a = Gather<axis=1>(h, @0); c = Gather<axis=0>(h, @0); y = Add(a, c)"),
        ("x[b,s,16]", f"{LAYER}; y = Gather<axis=1>(h, @[0,-1])"),
        ("x[b,4,16] int64 i[k]", f"{LAYER}; y = Gather<axis=1>(h, i)"),
        ("x[b,4,16] int64 i[6]", f"{LAYER}; y = Gather<axis=1>(h, i)"),
        # The part may be empty where the whole is not, or is nearly all.
        ("x[b,s,16]", f"{LAYER}; y = Slice(h, @[2], @[3], @[1])"),
        ("x[b,s,16]", f"{LAYER}; y = Slice(h, @[0], @[-1], @[1])"),
        # Two Slices for one, and no layer to gain from.
        ("x[b,s,16] z[b,s,16]", f"h = Mul(x, z); {FIRST}"),
        ("x[b,s,16]", f"h = Unsqueeze(x, @[2]); {FIRST}"),
        ("x[1,9,16] int8 q[16,16]", f"w = DequantizeLinear(q, #0.5); h = MatMul(x, w); {FIRST}"),
        ("x[1,9,16]", f"m = MatMul(x, W[16,16]); h = QuantizeLinear(m, #0.5); {FIRST}"),
    ],
)
def test_stays(inputs, body):
    check(model(inputs, body), stays=RULE)


def test_nothing_moves_out_of_a_branch():
    branches = (
        "then_branch = t () => (p) { p = Gather<axis=1>(h, @0) }, else_branch = e () => (q) { q = Neg(z) }"
    )
    check(model("x[2,9,16] z[2,16] bool c[]", f"{LAYER}; y = If(c) <{branches}>"), stays=RULE)


def test_a_shared_weight_is_not_stored_twice():
    body = "z = MatMul(v, W1[64,256]); h = MatMul(x, W1[64,256]); y = Slice(h, @[0], @[64], @[2])"
    source = model("x[8,s,64] v[1,64]", body, outputs="y z")
    assert check(source).ByteSize() < 1.02 * source.ByteSize()


def test_exact_mode_and_steps_keep_their_layers_whole():
    check(model("x[b,s,16]", f"{LAYER}; {FIRST}"), stays=RULE, exact=True)
    check(model("x[1,999,16]", f"h = Mul(x, W[16]); {FIRST}"), "Slice Mul Squeeze", exact=True)


def test_a_chain_of_slices_settles():
    steps = [f"m{i} = Tanh(x{i}); x{i + 1} = Slice(m{i}, @[0], @[{2000 - 50 * i}], @[0])" for i in range(30)]
    check(model("x0[4000,16]", "; ".join(steps), outputs="x30"), "Slice " + "Tanh " * 30)


@pytest.mark.parametrize(("end", "first"), [(50, "Slice"), (51, "Tanh")])
def test_a_long_chain_is_narrowed_only_by_half_or_more(end, first):
    steps = "; ".join(f"x{i + 1} = Tanh(x{i})" for i in range(130))
    source = model("x0[100,16]", f"{steps}; y = Slice(x130, @[0], @[{end}], @[0])")
    result = onnxlathe.optimize(source)
    assert op_types(result)[0] == first
    assert_equivalent(source, result)


ROWS = "f = Reshape(x, @[-1,16]); g = Gemm(f, W[16,32], W[32]); t = Tanh(g); d = Gemm(t, W[32,16], W[16])"


@pytest.mark.parametrize(("axis", "rows"), [(1, 3), (0, 90)])
@pytest.mark.parametrize("shape", ["3,90,16", "b,90,16", "3,s,16"])
def test_rows_that_a_reshape_merged_for_gemm(shape, axis, rows):
    body = f"{ROWS}; s = Shape(x); h = Reshape(d, s); y = Gather<axis={axis}>(h, @-1)"
    result = check(model(f"x[{shape}]", body), fires=RULE)
    assert work(result, **{k: n for k, n in [("b", 3), ("s", 90)] if k in shape}) == rows * 2 * 16 * 32


@pytest.mark.parametrize("source", ["x[27,16]", "x[9,3,16]"])
def test_rows_that_are_not_merged_from_the_same_axes(source):
    check(model(source, f"{ROWS}; h = Reshape(d, @[3,9,16]); y = Gather<axis=1>(h, @-1)"), stays=RULE)


def calls(source):
    profile = cProfile.Profile()
    profile.runcall(onnxlathe.optimize, source, passes=["shapes", "unread_elements"])
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("producer", ["{} = Tanh(x)", "{} = Split<axis=0, num_outputs={}>(x)"])
def test_many_slices_of_one_op_take_linear_work(producer):
    def source(count):
        parts = [f"m{i}" for i in range(count if "Split" in producer else 1)]
        cuts = [f"p{i} = Gather<axis=1>({parts[i % len(parts)]}, @{i})" for i in range(count)]
        total = f"y = Sum({', '.join(f'p{i}' for i in range(count))})"
        return model(
            f"x[{count},{count}]", "; ".join([producer.format(", ".join(parts), count), *cuts, total])
        )

    small, large = source(100), source(400)
    onnxlathe.optimize(small)
    assert calls(large) < 4.4 * calls(small)


@pytest.mark.parametrize(
    ("between", "left"),
    [("m = Tanh(a)", "Slice Exp Tanh"), ("m = Softmax<axis=0>(a)", "Slice Exp Softmax Slice")],
)
def test_a_slice_waits_only_for_one_that_can_reach_it(between, left):
    body = f"e = Exp(x); a = Slice(e, @[0], @[6], @[0]); {between}; y = Slice(m, @[0], @[3], @[0])"
    check(model("x[8,4]", body), left)


def test_a_chain_of_slices_is_rebuilt_once():
    def source(count):
        steps = [f"m{i} = Tanh(x{i}); x{i + 1} = Slice(m{i}, @[0], @[-1], @[0])" for i in range(count)]
        return model("x0[200,4]", "; ".join(steps), outputs=f"x{count}")

    onnxlathe.optimize(source(2))
    assert calls(source(80)) < 4.4 * calls(source(20))


def test_a_saving_that_is_smaller_than_the_cost_of_an_added_op():
    check(model("x[1,8,16]", f"{LAYER}; {FIRST}"), stays=RULE)


@pytest.mark.parametrize(("narrow", "wide"), [((0, 1), (0, 2)), ((-1, 2**31), (-2, 2**31))])
def test_two_spans_of_a_dynamic_axis_are_read_from_one(narrow, wide):
    a, b = (f"Slice(r, @[{start}], @[{end}], @[0])" for start, end in (narrow, wide))
    body = f"m = MatMul(x, W[256,256]); r = Relu(m); a = {a}; b = {b}; y = Concat<axis=0>(a, b)"
    source = model("x[n,256]", body)
    feeds = [{"x": np.random.default_rng(0).random((n, 256), np.float32)} for n in (0, 1, 2, 9)]
    check(source, fires="unread_elements", feeds=feeds)
