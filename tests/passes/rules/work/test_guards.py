"""Pairs of models that differ in one thing, where a rule fires on the first and a guard stops the second."""

import numpy as np
import onnx
import pytest
from harness import check, fired_on_malformed
from layer_models import feeding, model


def pair(text, good, bad, **options):
    """The text is `inputs | body`, and each model has its own words in place of `$`."""
    return [model(*text.replace("$", words).split("|"), **options) for words in (good, bad)]


def check_pair(rule, models, given=None, **options):
    """The rule runs without the others, which could remove the difference before the guard sees it."""
    for source, outcome in zip(models, ("fires", "stays"), strict=True):
        feeds = feeding(source, **given) if given else None
        check(source, passes=["shapes", rule], feeds=feeds, **{outcome: rule}, **options)


def cases(**named):
    return pytest.mark.parametrize(("text", "good", "bad"), named.values(), ids=named)


def ones(*shape):
    return np.ones(shape, np.float32)


def declare_output(source, shape):
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape))


def test_a_quantized_product_keeps_its_expand():
    text = "a[8,16] b[4,16,5] | e = Expand(a, @[4,1,1]); m = MatMul(e, b); y = $"
    check_pair("broadcast_product", pair(text, "Mul(m, #100)", "QuantizeLinear(m, #100)"))


@cases(
    empty_reshape=(
        "x[$,6,4] | a = MatMul(x, W[4,8]); r = Reshape(a, @[0,2,3,8]); y = MatMul(r, W[8,3])",
        "1",
        "0",
    ),
    merged_channels=(
        "x[n,2,4] | a = MatMul(x, W[4,$]); r = Reshape(a, @[0,-1,8]); y = MatMul(r, W[8,3])",
        "8",
        "4",
    ),
    two_windows_around_a_transpose=(
        "x[n,4,6,6] | a = Conv(x, W[4,4,3,3]); t = Transpose<perm=[0,1,3,2]>(a); y = Conv(t, W[4,4,$])",
        "1,1",
        "3,1",
    ),
    scale_along_another_axis=(
        "x[n,8,4] | a = MatMul(x, W[4,8]); b = Mul(a, E[$]); y = MatMul(b, W[8,3])",
        "8",
        "8,1",
    ),
    large_product_of_the_bias=("x[n,4] | a = Gemm(x, W[4,8], #[$]); y = Gemm(a, P[8,3])", "1", "100"),
    large_bias=("x[n,4] | a = Gemm(x, W[4,8]); y = Gemm(a, W[8,3], #[$])", "1", "1000"),
    computed_bias=("x[n,4,5] b[3] | a = Conv(x, W[8,4,1]); y = Conv(a, W[3,8,1], $)", "W[3]", "b"),
    batch_of_weights=("x[2,5,4] | a = MatMul(x, W[4,8]); y = MatMul(a, W[$])", "8,3", "2,8,3"),
    huge_alpha=("x[n,4] | a = Gemm<alpha=$>(x, W[4,8]); y = Gemm(a, W[8,3])", "0.5", "1e20"),
    scaled_addend=("x[n,4] z[n,3] | a = Gemm(x, W[4,8]); y = Gemm<beta=$>(a, W[8,3], z)", "1.0", "2.0"),
)
def test_layer_chain(text, good, bad):
    check_pair("layer_chain", pair(text, good, bad))


def test_a_target_that_may_have_a_zero_where_the_channels_were():
    text = """x[n,4,h,w] | a = Conv(x, W[8,4,1,1]); n = Shape<end=1>(x); hw = Shape<start=2>(x)
        h, w = Split<num_outputs=2>(hw); p = Mul(h, w); s = Concat<axis=0>($, @[8], p)
        r = Reshape<allowzero=1>(a, s); t = Transpose<perm=[0,1,3,2]>(r); y = MatMul(t, W[8,3])"""
    check_pair("layer_chain", pair(text, "n, @[1]", "@[1], n"))


@pytest.mark.parametrize(("good", "bad"), [((1e-10, 1e10), (1e-20, 1e10)), ((1, 1e-10), (1e-10, 1e-10))])
def test_weights_or_their_product_near_underflow(good, bad):
    def scaled(factors):
        source = model("x[n,4]", "a = MatMul(x, W[4,8]); y = MatMul(a, W[8,3])")
        for weight, factor in zip(source.graph.initializer, factors, strict=True):
            data = onnx.numpy_helper.to_array(weight) * np.float32(factor)
            weight.CopyFrom(onnx.numpy_helper.from_array(data, weight.name))
        return source

    check_pair("layer_chain", [scaled(good), scaled(bad)])


def test_layers_whose_channels_do_not_match():
    good, bad = pair("x[n,4] | a = MatMul(x, W[4,8]); y = MatMul(a, W[$,3])", "8", "6", infer=False)
    for source in (good, bad):
        declare_output(source, ["n", 3])
    check(good, fires="layer_chain")
    assert "layer_chain" not in fired_on_malformed(bad)


@cases(
    computed_index_with_a_cache=(
        """q[1,2,9,16] k[1,2,9,16] c[1,2,3,16] int64 i[1] | o, pk, pv = Attention(q, k, k, , c, c)
        g = Gather<axis=2>(o, $); y = Concat<axis=2>(g, pk, pv)""",
        "@[1]",
        "i",
    ),
    too_many_elements_to_regroup=(
        f"x[{3 << 19}] | t = Abs(x); r = Reshape(t, @[24,-1]); y = Slice(r, @[0], @[$], @[0])",
        "1",
        "17",
    ),
    backward_slice_of_a_symbolic_axis=(
        "x[b,s,16] | h = MatMul(x, W[16,16]); y = Slice(h, @[0], @[3], @[1], @[$])",
        "1",
        "-1",
    ),
    no_indices=("x[b,9,16] | h = MatMul(x, W[16,16]); y = Gather<axis=1>(h, @[$])", "1", ""),
)
def test_unread_elements(text, good, bad):
    check_pair("unread_elements", pair(text, good, bad, opset=23))


def test_an_index_that_may_be_negative_is_not_counted_from_the_end():
    """With one row, `s - 2` is -1 and reads that row, while -2 would be out of range."""
    body = """h = MatMul(x, W[16,16]); l = Shape<start=1, end=2>(x); i = Sub(l, @2)
        y = Gather<axis=1>(h, i)"""
    feeds = [{"x": np.random.default_rng(0).random((2, rows, 16), np.float32)} for rows in (1, 5)]
    check(model("x[b,s,16]", body), fires="unread_elements", feeds=feeds)


def test_split_of_a_symbolic_axis():
    text = "x[$,16] | h = MatMul(x, W[16,16]); y, rest = Split<axis=0>(h, @[2,3])"
    check_pair("unread_elements", pair(text, "5", "n"), {"x": ones(5, 16)})


def test_causal_attention_on_keys_of_unknown_rank():
    text = """q[1,2,90,16] k[1,2,90,16] int64 s[m] | u = Reshape(k, s); o = Attention<is_causal=1>(q, $, k)
        y = Gather<axis=2>(o, @-1)"""
    models = pair(text, "k", "u", opset=23)
    models[1].graph.output[0].CopyFrom(models[0].graph.output[0])
    check_pair("unread_elements", models, {"s": [1, 2, 90, 16]})


def test_an_index_out_of_range():
    good, bad = pair("x[2,9,16] | h = MatMul(x, W[16,16]); y = Gather<axis=1>(h, @[$])", "8", "9")
    check(good, fires="unread_elements")
    assert "unread_elements" not in fired_on_malformed(bad)


def test_an_operand_that_a_concat_drops_is_not_read():
    body = "h = MatMul(x, W[16,16]); t = Tanh(h); c = Concat<axis=0>(h, t); y = Slice(c, @[9], @[11], @[0])"
    check(model("x[9,16]", body), "Slice MatMul Tanh", fires="unread_elements")


def test_in_exact_mode_a_slice_does_not_wait_for_one_behind_a_layer():
    body = """e = Abs(x); a = Slice(e, @[0], @[6], @[0]); m = MatMul(a, W[4,4])
        y = Slice(m, @[0], @[3], @[0])"""
    check(model("x[8,4]", body), "Slice Abs MatMul")
    check(model("x[8,4]", body), "Slice Abs MatMul Slice", exact=True)


@cases(
    added_axes_before_an_op_of_fixed_rank=(
        "x[$] | u = Expand(x, @[2,4,6]); y = BatchNormalization(u, W[4], W[4], W[4], P[4])",
        "1,4,1",
        "4,1",
    ),
    operand_with_other_axes=(
        'x[1,6] | u = Expand(x, @[6,6]); y = Einsum<equation="ij,$->ij">(u, u)',
        "ij",
        "ji",
    ),
)
def test_elementwise_before_copying(text, good, bad):
    check_pair("elementwise_before_copying", pair(text, good, bad))


@cases(
    cast_to_a_small_float=(
        """int64 i[n] | k = OneHot(i, @32, @[0,1]); c = Cast<to=$>(k)
        h = Cast<to=1>(c); y = MatMul(h, W[32,24])""",
        "3",
        "17",
    ),
    shared_weight=(
        """int64 i[n] x[1,64] | h = OneHot(i, @64, #[0,1]); a = MatMul(h, W1[64,256])
        b = MatMul(x, $[64,256]); y = Mul(a, b)""",
        "W2",
        "W1",
    ),
)
def test_one_hot_product(text, good, bad):
    check_pair("one_hot_product", pair(text, good, bad, opset=19))


def test_one_hot_of_a_computed_depth():
    text = "int64 i[n] int64 d[] | h = OneHot(i, $, #[0,1]); y = MatMul(h, W[32,24])"
    check_pair("one_hot_product", pair(text, "@32", "d"), {"d": 32})


@cases(
    pool_that_rounds_up=(
        """x[n,4,6,6] | a = Conv<strides=[2,2]>(x, W[4,4,2,2])
        p = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=$>(x); y = Add(a, p)""",
        "0",
        "1",
    ),
    scale_that_spreads_the_channels=(
        "x[n,5,16] | a = MatMul(x, W[16,16]); b = MatMul(x, W[16,16]); s = Mul(b, $[16]); y = Add(a, s)",
        "E",
        "W",
    ),
)
def test_parallel_layers(text, good, bad):
    check_pair("parallel_layers", pair(text, good, bad))


@cases(
    shuffle_of_a_symbolic_axis=(
        """x[n,6,4] | s = Reshape(x, @[0,2,3,4]); t = Transpose<perm=[$]>(s); p = Reshape(t, @[-1,6,4])
        y = Conv(p, W[2,6,1])""",
        "0,2,1,3",
        "1,0,2,3",
    ),
    shuffle_across_two_axes=(
        """x[n,6,4] | s = Reshape(x, @[0,2,3,4]); t = Transpose<perm=[$]>(s); p = Reshape(t, @[0,6,4])
        y = Conv(p, W[2,6,1])""",
        "0,2,1,3",
        "0,1,3,2",
    ),
    shared_weight=(
        f"""x[2,64] z[2,64] | p = Gather<axis=1>(x, @{[*range(1, 64), 0]}); a = MatMul(p, W1[64,512])
        b = MatMul(z, $[64,512]); y = Concat<axis=0>(a, b)""",
        "W2",
        "W1",
    ),
    reshape_that_regroups_the_channels=(
        "x[1,2,6] | c = Conv(x, W[$,2,1]); r = Reshape(c, @[1,3,2,-1]); y = Gather<axis=1>(r, @[1,2,0])",
        "3",
        "6",
    ),
)
def test_permutation_into_weights(text, good, bad):
    check_pair("permutation_into_weights", pair(text, good, bad))


def test_a_pool_that_may_leave_no_pixels():
    text = "x[n,16,h,w] | c = Conv(x, W[8,16,1,1]); y = AveragePool<kernel_shape=[$], strides=[2,2]>(c)"
    check_pair("layer_after_pooling", pair(text, "2,2", "3,3"), {"x": ones(1, 16, 1, 1)})


def scan(inputs, body, attributes=""):
    return f"{inputs} | y = Scan<num_scan_inputs=1 {attributes}, body = b (row) => (out) {{ {body} }}>(x)"


@cases(
    reshape_that_changes_the_batch=(scan("x[$,2,n,3]", "out = Reshape(row, @[-1,3])"), "5", "t"),
    batch_that_cannot_be_split_again=(scan("x[t,$,2,5]", "out = Conv(row, W[3,2,3])"), "2", "n"),
)
def test_vectorize_loop(text, good, bad):
    check_pair("vectorize_loop", pair(text, good, bad))


def test_a_counter_that_is_a_vector():
    text = """x[5,4] | yes = Constant<value=bool {1}>()
        y = Loop<body = b (int64$ i, bool c) => (bool go, out) {
            go = Identity(c); row = Gather(x, i); out = Tanh(row) }>(@5, yes)"""
    models = pair(text, "", "[1]")
    for source, shape in zip(models, ([5, 4], [5, 1, 4]), strict=True):
        declare_output(source, shape)
    check_pair("vectorize_loop", models)


def test_a_direction_that_does_not_exist():
    good, bad = pair(scan("x[5,4]", "out = Tanh(row)", ", scan_input_directions=[$]"), "1", "2")
    check(good, fires="vectorize_loop")
    assert "vectorize_loop" not in fired_on_malformed(bad)
