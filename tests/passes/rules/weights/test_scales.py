import numpy as np
import onnx
import pytest
from harness import op_types, skipping
from layer_models import model

import onnxlathe

# It would move or merge the layers that these models have only to take a scale.
check = skipping("work")
AFTER, BEFORE = "affine_after_weights", "affine_before_weights"
IMAGE, ROWS, TOKENS = "x[n,4,5,6]", "x[n,4]", "x[n,3,4]"
NORM = "BatchNormalization({}, W[4], W[4], W[4], P[4])"
LINEAR = "m = MatMul(x, W[4,6]); a = Add(W[6], m)"
CONV = "c = Conv(x, W[4,4,1,1], W[4])"

# Each layer has four output channels, which a constant of the given shape spans.
LAYERS = [
    (IMAGE, "Conv(x, W[4,4,3,3])", "4,1,1"),
    (IMAGE, "Conv<group=2, pads=[1,1,1,1]>(x, W[4,2,3,3], W[4])", "1,4,1,1"),
    ("x[n,2,7]", "Conv(x, W[4,2,3], W[4])", "4,1"),
    (IMAGE, "ConvTranspose<strides=[2,2]>(x, W[4,4,2,2])", "4,1,1"),
    ("x[n,6,3,3]", "ConvTranspose<group=2>(x, W[6,2,2,2], W[4])", "4,1,1"),
    (IMAGE, "ConvTranspose<group=4>(x, W[4,1,2,2])", "4,1,1"),
    (ROWS, "Gemm(x, W[4,4])", "4"),
    (ROWS, "Gemm<alpha=0.5, beta=2.0, transB=1>(x, W[4,4], W[4])", "1,4"),
    ("x[3,n]", "Gemm<transA=1, beta=0.0>(x, W[3,4], W[1])", "4"),
    (IMAGE, "InstanceNormalization(x, W[4], W[4])", "4,1,1"),
    (ROWS, "LayerNormalization(x, W[4])", "4"),
    (IMAGE, NORM.format("x"), "4,1,1"),
]
MAPS = [
    "Mul({}, E[S])",
    "Mul(#-1.5, {})",
    "Div({}, E[S])",
    "Add(W[S], {})",
    "Add({}, #2)",
    "Sub({}, W[S])",
    "Sub(W[S], {})",
    "Neg({})",
    NORM,
]


@pytest.mark.parametrize("mapping", MAPS)
@pytest.mark.parametrize(("inputs", "layer", "channels"), LAYERS)
def test_a_map_enters_the_layer_before_it(inputs, layer, channels, mapping):
    body = f"t = {layer}; y = {mapping.format('t').replace('[S]', f'[{channels}]')}"
    assert len(op_types(check(model(inputs, body)))) == 1


@pytest.mark.parametrize("mapping", MAPS)
@pytest.mark.parametrize(
    ("inputs", "layer", "channels", "left"),
    [
        (IMAGE, "y = Conv(t, W[3,4,3,3])", "4,1,1", "Conv"),
        (IMAGE, "y = Conv<group=2, strides=[2,2]>(t, W[6,2,3,3], W[6])", "4,1,1", "Conv"),
        (IMAGE, 'y = Conv<group=4, auto_pad="SAME_UPPER">(t, W[8,1,1,1])', "4,1,1", "Conv"),
        (ROWS, "y = Gemm<alpha=0.5, beta=2.0>(t, W[4,3], W[3])", "4", "Gemm"),
        (ROWS, "y = Gemm<transB=1>(t, W[4,4])", "4", "Gemm"),
        ("x[4,4]", "y = Gemm<transA=1>(t, W[4,3])", "1,1", "Gemm"),
        (ROWS, "m = MatMul(t, W[4,3]); y = Add(m, W[3])", "4", "Gemm"),
    ],
)
def test_a_map_enters_the_layer_after_it(inputs, layer, channels, left, mapping):
    if "transA" in layer and mapping is NORM:
        left = f"BatchNormalization {left}"
    check(model(inputs, f"t = {mapping.format('x').replace('[S]', f'[{channels}]')}; {layer}"), left)


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        (ROWS, f"m = MatMul(x, W[4,4]); y = {NORM.format('m')}", "Gemm"),
        (TOKENS, "m = MatMul(x, W[4,6]); y = Mul(m, E[6])", "MatMul"),
        (TOKENS, "m = MatMul(W[5,3], x); y = Mul(m, E[5,1])", "MatMul"),
        (TOKENS, "m = MatMul(x, W[4]); y = Mul(m, #3)", "MatMul"),
        (TOKENS, f"{LINEAR}; s = Mul(a, E[6]); y = Sub(s, W[6])", "MatMul Add"),
        ("x[n,4] z[4,3] b[3]", "g = Gemm(x, z, b); y = Mul(g, #3)", "Gemm"),
        (TOKENS, f"{LINEAR}; t = Transpose<perm=[2,0,1]>(a); y = Mul(t, E[6,1,1])", "MatMul Add Transpose"),
        (TOKENS, f"{LINEAR}; r = Reshape(a, @[0,3,2,3]); y = Mul(r, E[2,1])", "MatMul Add Reshape"),
        (IMAGE, f"{CONV}; r = Reshape(c, @[0,4,30]); y = {NORM.format('r')}", "Conv Reshape"),
        (IMAGE, f"{CONV}; r = Relu(c); y = Mul(r, P[4,1,1])", "Conv Relu"),
        (IMAGE, f"{CONV}; p = MaxPool<kernel_shape=[2,2]>(c); y = Add(p, W[4,1,1])", "Conv MaxPool"),
        (IMAGE, f"{CONV}; p = GlobalAveragePool(c); y = {NORM.format('p')}", "Conv GlobalAveragePool"),
        (IMAGE, f'{CONV}; r = Resize<mode="linear">(c, , #[1,1,2,2]); y = {NORM.format("r")}', "Conv Resize"),
        (IMAGE, f"{CONV}; p = Pad(c, @[0,0,1,1,0,0,1,1]); y = Mul(p, #2)", "Conv Pad"),
        (IMAGE, f"{CONV}; s = Slice(c, @[1], @[3], @[2]); y = {NORM.format('s')}", "Conv Slice"),
        (
            IMAGE,
            f"{CONV}; d = Conv<group=4>(x, W[4,1,1,1]); s = Sub(c, d); y = {NORM.format('s')}",
            "Conv Conv Sub",
        ),
        (IMAGE, f"{CONV}; s = Sub(x, c); y = Add(s, W[4,1,1])", "Conv Sub"),
        (IMAGE, f"{CONV}; s = Mul(x, c); y = Mul(s, W[4,1,1])", "Conv Mul"),
        (
            IMAGE,
            "a = Conv(x, W[1,4,1,1]); b = Conv(x, W[3,4,3,3]); p = Pad(b, @[0,0,1,1,0,0,1,1]);"
            "c = Concat<axis=1>(a, p); y = Mul(c, #2)",
            "Conv Conv Pad Concat",
        ),
        (
            "x[n,4,5] z[n,4,5]",
            f"a = Conv(x, W[1,4,1]); b = Conv(z, W[3,4,1]); c = Concat<axis=1>(a, b); y = {NORM.format('c')}",
            "Conv Conv Concat",
        ),
        ("int64 i[n]", "g = Gather(W[4,3], i); y = Mul(g, #8)", "Gather"),
        ("bool c[n]", "w = Where(c, #2, #3); y = Mul(w, #8)", "Where"),
        (
            TOKENS,
            f"{LINEAR}; p, q = Split<axis=-1>(a, @[3,3]); s = Add(q, #1); e = Exp(s); y = Mul(p, e)",
            "MatMul Add Split Exp Mul",
        ),
    ],
)
def test_a_map_moves_up(inputs, body, left):
    check(model(inputs, body), left, fires=AFTER)


def test_a_scale_passes_a_spelled_out_rotation():
    body = """q = MatMul(x, W[4,4]); a = Slice(q, @[0], @[2], @[2]); b = Slice(q, @[2], @[4], @[2]);
        m = Neg(b);
        r = Concat<axis=2>(m, a); u = Mul(q, c); v = Mul(r, s); t = Add(u, v); y = Mul(t, #0.25)"""
    result = check(model("x[n,3,4] c[3,4] s[3,4]", body), fires=AFTER)
    assert op_types(result).count("Mul") == 2


def test_the_scale_of_attention_scores_reaches_the_queries():
    body = f"""{LINEAR}; r = Reshape(a, @[0,3,2,3]); q = Transpose<perm=[0,2,1,3]>(r); s = MatMul(q, k);
        y = Div(s, #1.7)"""
    check(model("x[n,3,4] k[n,2,3,5]", body), "MatMul Add Reshape Transpose MatMul")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, f"{CONV}; y = Mul(c, W[6])"),
        ("x[n,4,4,4]", f"{CONV}; y = Add(c, W[4])"),
        (IMAGE, f"{CONV}; y = Mul(c, W[1,1,4,1,1])"),
        (IMAGE, "c = Conv(x, W[1,4,1,1]); y = Mul(c, W[4,1,1])"),
        (IMAGE, f"{CONV}; y = Div(W[4,1,1], c)"),
        (IMAGE, f"{CONV}; y = Div(c, #0)"),
        (IMAGE, f"{CONV}; y = Mul(c, #inf)"),
        (IMAGE, f"{CONV}; y = Add(c, #nan)"),
        (IMAGE, f"{CONV}; y = Mul(c, #1e-30)"),
        (IMAGE, f"{CONV}; y = BatchNormalization(c, W[4], W[4], W[4], #[1,1,-1,1])"),
        (IMAGE, f"{CONV}; m = Mul(c, #2); y = Max(m, c)"),
        ("x[n,4,5,6] w[4,4,1,1]", "c = Conv(x, w); y = Mul(c, #2)"),
        ("x[n,4,5,6] b[4]", "c = Conv(x, W[4,4,1,1], b); y = Mul(c, #2)"),
        ("x[n,2]", "m = MatMul(x, #[3e37,1]); y = Mul(m, #100)"),
        (TOKENS, "m = MatMul(x, W[4,6]); y = Mul(m, E[3,1])"),
        ("x[n,4,4]", "m = MatMul(x, W[4]); y = Mul(m, E[4])"),
        ("x[3,4]", "m = Gemm(x, W[4,3], W[3]); y = Mul(m, E[3,1])"),
        (TOKENS, "m = LayerNormalization(x, W[4], W[4]); y = Mul(m, E[3,1])"),
        (IMAGE, f"{CONV}; r = Relu(c); y = Mul(r, #-2)"),
        (IMAGE, f"{CONV}; r = Relu(c); y = Add(r, #2)"),
        (IMAGE, f"{CONV}; p = MaxPool<kernel_shape=[2,2]>(c); y = Mul(p, #2)"),
        (
            IMAGE,
            f"{CONV}; p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(c);"
            "y = Add(p, #2)",
        ),
        (IMAGE, f"{CONV}; p = Pad(c, @[0,0,1,1,0,0,1,1]); y = Add(p, #2)"),
        (IMAGE, f"{CONV}; p = Pad(c, @[0,0,1,1,0,0,1,1], #1); y = Mul(p, #2)"),
        (IMAGE, f"{CONV}; s = Slice(c, @[-1], @[-9], @[1], @[-1]); y = Mul(s, W[4,1,1])"),
        (IMAGE, f"{CONV}; r = Resize(c, , #[1,1.2,1,1]); y = Mul(r, W[4,1,1])"),
        (IMAGE, f"{CONV}; r = Reshape(c, @[0,30,4]); y = Mul(r, W[4])"),
        (IMAGE, f"{CONV}; r = ReduceSum(c, @[2]); y = Add(r, #2)"),
        (IMAGE, f"{CONV}; s = Add(c, x); y = Mul(s, #2)"),
    ],
)
def test_a_map_stays_after(inputs, body):
    check(model(inputs, body), stays=f"{AFTER} {BEFORE}")


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        (IMAGE, "s = Mul(x, W[4,1,1]); y = Conv<pads=[1,1,1,1]>(s, W[3,4,3,3])", "Conv"),
        (IMAGE, "s = Mul(x, W[4,1,1]); y = ConvTranspose<group=2>(s, W[4,3,2,2])", "ConvTranspose"),
        (IMAGE, "s = Mul(x, #3); t = Add(s, #2); y = Conv<pads=[1,1,1,1]>(t, W[3,4,3,3])", "Add Conv"),
        (IMAGE, "s = Mul(x, #3); t = Sub(#2, s); y = Conv<pads=[1,1,1,1]>(t, W[3,4,3,3])", "Sub Conv"),
        (IMAGE, "s = Sub(x, W[4,1,1]); t = Div(s, P[4,1,1]); y = Conv(t, W[3,4,3,3])", "Conv"),
        (TOKENS, "s = Mul(x, E[4]); t = Add(s, W[4]); m = MatMul(t, W[4,6]); y = Add(m, W[6])", "MatMul Add"),
        (TOKENS, "s = Mul(x, E[3,1]); y = MatMul(W[5,3], s)", "MatMul"),
        (ROWS, "s = Sub(x, W[4]); y = MatMul(s, W[4,3])", "Gemm"),
        (
            "x[n,5,6,4]",
            "s = Add(x, W[4]); t = Transpose<perm=[0,3,1,2]>(s); y = Conv(t, W[3,4,1,1])",
            "Transpose Conv",
        ),
        (IMAGE, f"s = {NORM.format('x')}; f = Flatten(s); y = Gemm(f, W[120,3])", "Flatten Gemm"),
        (
            IMAGE,
            f"s = {NORM.format('x')}; p = AveragePool<kernel_shape=[2,2]>(s); y = Conv(p, W[3,4,1,1])",
            "AveragePool Conv",
        ),
        (
            IMAGE,
            "s = Mul(x, #2); a = Conv(s, W[4,4,1,1]); b = Conv(s, W[4,4,1,1]); y = Mul(a, b)",
            "Conv Conv Mul",
        ),
        (ROWS, "s = Mul(x, #3); t = Add(s, #1); y = HardSigmoid(t)", "HardSigmoid"),
        (ROWS, "s = Neg(x); y = Div(s, W[4])", "Div"),
    ],
)
def test_a_map_moves_down(inputs, body, left):
    check(model(inputs, body), left, fires=BEFORE)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, "s = Add(x, #2); y = Conv<pads=[0,1,0,0]>(s, W[3,4,3,3])"),
        (IMAGE, 's = Add(x, #2); y = Conv<auto_pad="SAME_LOWER">(s, W[3,4,3,3])'),
        (IMAGE, "s = Add(x, #2); y = ConvTranspose(s, W[4,3,2,2])"),
        (IMAGE, "s = Mul(x, W[6]); y = Conv(s, W[3,4,1,1])"),
        (IMAGE, "s = Mul(x, #2); c = Conv(s, W[4,4,1,1]); y = Max(c, s)"),
        (TOKENS, "s = Add(x, W[4]); y = MatMul(s, W[4,3])"),
        ("x[4,4]", "s = Mul(x, #2); y = MatMul(s, s)"),
        (ROWS, "s = Mul(x, W[4]); y = HardSigmoid(s)"),
        (ROWS, "s = Sub(x, #1e6); y = MatMul(s, W[4,3])"),
    ],
)
def test_a_map_stays_before(inputs, body):
    check(model(inputs, body), stays=BEFORE)


@pytest.mark.parametrize(
    "body",
    [
        "d = Div(x, #1.4142135); e = Erf(d); a = Add(e, #1); m = Mul(x, a); t = Mul(m, #0.5)",
        """u = ReduceMean<axes=[-1]>(x); d = Sub(x, u); p = Pow(d, #2); v = ReduceMean<axes=[-1]>(p);
        e = Add(v, #1e-5); r = Sqrt(e); q = Div(d, r); g = Mul(q, W[4]); t = Add(g, W[4])""",
    ],
)
def test_patterns_that_runtimes_fuse_stay_whole(body):
    check(model(TOKENS, f"{body}; z = MatMul(t, W[4,3]); y = Add(z, W[3])", 13), stays=BEFORE)


@pytest.mark.parametrize(("dtype", "left"), [("double", "Gemm"), ("float16", "Mul Gemm Mul")])
def test_only_wide_floats_are_reassociated(dtype, left):
    check(model(ROWS, "s = Mul(x, #0.3); g = Gemm(s, W[4,3], W[3]); y = Mul(g, #0.1)", dtype=dtype), left)


def test_integer_division_stays():
    check(model(ROWS, "m = MatMul(x, #[3,5,7,9]); y = Div(m, #2)", dtype="int32"), "MatMul Div")


def test_exact_mode_keeps_the_map():
    check(model(IMAGE, f"{CONV}; y = Mul(c, #3)"), "Conv Mul", exact=True)


def test_batch_statistics_are_no_constant_map():
    body = f"{CONV}; y, m, v = BatchNormalization<training_mode=1>(c, W[4], W[4], W[4], P[4])"
    check(model("x[2,4,5,6]", body), "Conv BatchNormalization")


@pytest.mark.parametrize(("size", "left"), [(4, "MatMul MatMul Max"), (40, "MatMul Mul MatMul Max")])
def test_only_a_small_shared_weight_is_copied(size, left):
    body = (
        f"a = MatMul(x, W1[{size},{size}]); s = Mul(a, #2); b = MatMul(z, W1[{size},{size}]); y = Max(s, b)"
    )
    check(model(f"x[n,2,{size}] z[n,2,{size}]", body), left, size_threshold=10**6)


def test_a_copy_must_fit_the_budget():
    body = "a = MatMul(x, W1[9,9]); s = Mul(a, #2); b = MatMul(z, W1[9,9]); y = Max(s, b)"
    check(model("x[n,2,9] z[n,2,9]", body), stays=AFTER, size_threshold=0)


def test_a_large_weight_is_scaled():
    check(model("x[n,2,40]", "a = MatMul(x, W[40,50]); y = Mul(a, E[50])"), "MatMul", size_threshold=0)


@pytest.mark.parametrize("kept", ["c", "r"])
def test_a_kept_value_keeps_its_numbers(kept):
    check(model(IMAGE, f"{CONV}; r = Relu(c); y = Mul(r, #2)"), "Conv Relu Mul", keep=[kept])


def test_no_name_survives_with_other_numbers():
    result = check(model(IMAGE, f"{CONV}; r = Relu(c); y = Mul(r, #2)"), "Conv Relu")
    assert "c" not in [name for node in result.graph.node for name in node.output]


def test_a_layer_is_not_pulled_into_a_branch():
    branches = """then_branch = t () => (float[n,4,5,6] p) { p = Mul(c, #2) },
        else_branch = e () => (float[n,4,5,6] q) { q = Abs(x) }"""
    check(model(f"{IMAGE} bool b[]", f"{CONV}; y = If(b) <{branches}>"), stays=AFTER)


def test_an_overridable_weight_stays():
    source = model(IMAGE, "c = Conv(x, W1[4,4,1,1]); y = Mul(c, #2)")
    source.graph.input.append(onnx.helper.make_tensor_value_info("W1", onnx.TensorProto.FLOAT, [4, 4, 1, 1]))
    check(source, "Conv Mul")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Mul(x, #0.3); b = Mul(z, #0.3); y = MatMul(a, b)", "Mul MatMul"),
        ("a = MatMul(x, W[4,4]); b = Div(z, #3); y = MatMul(a, b)", "MatMul MatMul"),
        ("a = Mul(x, #0.3); b = Add(z, #1); y = MatMul(a, b)", "Mul Add MatMul"),
        ("a = Mul(x, W[4]); b = Mul(z, W[4]); y = MatMul(a, b)", "Mul Mul MatMul"),
    ],
)
def test_scale_other_factor(body, left):
    check(model("x[n,3,4] z[n,4,4]", body), left)


@pytest.mark.parametrize(
    ("gate", "rest", "left"),
    [
        ("Conv(p, W[4,4,1,1])", "m = Mul(x, s); y = Add(x, m)", "Conv Clip Mul"),
        ("Conv(p, W[4,4,1,1], W[4])", "m = Mul(s, x); y = Add(m, x)", "Conv Clip Mul"),
        ("Exp(p)", "m = Mul(x, s); y = Add(x, m)", "Exp HardSigmoid Mul Add"),
        ("Conv(p, W[4,4,1,1])", "m = Mul(x, s); y = Add(p, m)", "Conv HardSigmoid Mul Add"),
    ],
)
def test_residual_gate(gate, rest, left):
    body = f"p = GlobalMaxPool(x); z = {gate}; s = HardSigmoid<alpha=0.3>(z); {rest}"
    check(model(IMAGE, body), f"GlobalMaxPool {left}")


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "operands"),
    [
        (IMAGE, "y = Conv(x, W[2,4,1,1], #[0,0])", 18, 2),
        (IMAGE, "y = ConvTranspose(x, W[4,2,1,1], #[0,0])", 18, 2),
        ("x[1,4,5,6] w[m,4,1,1]", "s = Shape<end=1>(w); b = Expand(#0, s); y = Conv(x, w, b)", 18, 2),
        (ROWS, "y = Gemm(x, W[4,2], #[0,0])", 11, 2),
        (ROWS, "y = Gemm(x, W[4,2], #[0,0])", 9, 3),
        (IMAGE, "y = Conv(x, W[2,4,1,1], #[0,1e-30])", 18, 3),
        (ROWS, "y = LayerNormalization(x, W[4], #[0,0,0,0])", 18, 3),
        (
            "x[3,n,4]",
            """b = Shape<start=1, end=2>(x); s = Concat<axis=0>(@[1], b, @[2]); h = ConstantOfShape(s);
            y = LSTM<hidden_size=2>(x, W[1,8,4], W[1,8,2], W[1,16], , h, h)""",
            18,
            4,
        ),
    ],
)
def test_zero_bias(inputs, body, opset, operands):
    source = model(inputs, body, opset)
    sizes = [[dim.dim_value or 2 for dim in each.type.tensor_type.shape.dim] for each in source.graph.input]
    feeds = {
        each.name: np.ones(size, np.float32) for each, size in zip(source.graph.input, sizes, strict=True)
    }
    (node,) = check(source, feeds=[feeds]).graph.node
    assert len(node.input) == operands


def test_a_long_chain_is_searched_no_further_than_a_limit():
    steps = "; ".join(f"t{i + 1} = LeakyRelu(t{i})" for i in range(2000))
    source = model(ROWS, f"t0 = MatMul(x, W[4,4]); {steps}; y = Mul(t2000, #2)")
    assert op_types(onnxlathe.optimize(source))[-1] == "Mul"


@pytest.mark.parametrize(("factor", "expectation"), [(0.125, "fires"), (0.3, "stays")])
def test_a_quantized_layer_takes_only_a_power_of_two(factor, expectation):
    body = f"i = MatMulInteger(x, w); c = Cast<to=1>(i); m = Mul(c, W[3]); y = Mul(m, #{factor})"
    check(model("uint8 x[2,4] uint8 w[4,3]", body), **{expectation: "constant_chain"})


def test_a_zero_times_an_infinite_beta_stays():
    source = model(ROWS, "y = Gemm<beta=2.0>(x, W[4,2], #[0,0])")
    source.graph.node[0].attribute[0].f = np.inf
    check(source, stays="zero_bias")


@pytest.mark.parametrize(
    ("alpha", "rest"), [("0.3", "a = Add(x, m); y = Max(a, s)"), ("0.0", "y = Add(x, m)")]
)
def test_a_gate_stays(alpha, rest):
    body = f"{CONV}; s = HardSigmoid<alpha={alpha}>(c); m = Mul(x, s); {rest}"
    check(model(IMAGE, body), stays="residual_gate")


@pytest.mark.parametrize(("last", "left"), [("Erf", []), ("Log", ["Add"])])
def test_a_tiny_trained_shift_is_merged_unless_it_is_magnified(last, left):
    text = f"""g (float[n,3,7] x) => (float[n,3,7] y)
        <float[3] s = {{1,2,3}}, float[3] z = {{0,0,0}}, float[3,1] b = {{0.03,-0.01,0.000009}}>
        {{ i = InstanceNormalization(x, s, z)  a = Add(i, b)  y = {last}(a) }}"""
    check(text, " ".join(["InstanceNormalization", *left, last]))
