import pytest
from harness import enabling, op_types
from layer_models import across_branch, check_by_reference, feeding, model, of_unknown_rank, with_argument

import onnxlathe

check = enabling("siblings")
TOKENS = "x[n,3,4]"
THREE = "a = MatMul(x, W[4,2]); b = MatMul(x, W[4,3]); c = MatMul(x, W[4,4])"


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        (TOKENS, THREE, "MatMul Split"),
        ("x[4]", THREE, "MatMul Split"),
        (
            TOKENS,
            "p = MatMul(x, W[4,2]); a = Add(W[2], p); e = Exp(a); b = MatMul(x, W[4,3]);"
            "q = MatMul(x, W[4,2]); r = Add(q, W[2]); c = Mul(e, r)",
            "MatMul Add Split Exp Mul",
        ),
        (
            "x[n,4]",
            "a = Gemm<transB=1>(x, W[2,4], W[2]); b = Gemm<transB=1>(x, W[3,4]);"
            "c = Gemm<transB=1>(x, W[4,4], W[1])",
            "Gemm Split",
        ),
    ],
)
def test_sibling_layers(inputs, body, left):
    check(model(inputs, body, outputs="a b c"), left)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (TOKENS, "a = MatMul(x, W[4,2]); b = MatMul(x, W[4,3]); c = Exp(x)"),
        ("x[n,3,4] w[4,2]", THREE.replace("W[4,2]", "w")),
        (TOKENS, THREE.replace("W[4,2]", "W[1,4,2]")),
        ("x[4,4]", THREE.replace("x, W[4,2]", "W[4,4], x")),
        (
            TOKENS,
            "a = MatMul(x, W[4,2]); b = MatMul(x, W[4,3]); m = MatMul(x, W1[4,4]); c = MatMul(m, W1[4,4])",
        ),
        ("x[n,4]", "a = Gemm(x, W[4,2]); b = Gemm(x, W[4,3]); c = Gemm<alpha=2.0>(x, W[4,4])"),
        ("x[2,4]", "a = Gemm(x, W[4,2]); b = Gemm(x, W[4,3]); c = Gemm(x, W[4,4], W[2,4])"),
        ("x[60000,4]", THREE),
    ],
)
def test_layers_stay_apart(inputs, body):
    check(model(inputs, body, outputs="a b c"), stays="sibling_layers", skip="work")


def test_a_kept_layer_stays():
    check(model(TOKENS, THREE, outputs="a b c"), stays="sibling_layers", keep=["b"])


@pytest.mark.parametrize(
    ("points", "scale", "products"),
    [
        (("#[1,0]", "#[2,1]"), "P[2]", 1),
        (("#0", "#0"), "P[]", 1),
        (("#0", "#1"), "P[]", 2),
        (("#0", "#0"), "P[3,2]", 2),
    ],
)
def test_dynamically_quantized_layers(points, scale, products):
    layers = "".join(
        f"""u{n} = Abs({weight}); w{n} = Cast<to=2>(u{n}); z{n} = Cast<to=2>({point});
        i{n} = MatMulInteger(q, w{n}, z, z{n}); f{n} = Cast<to=1>(i{n}); s{n} = Mul(s, {scale});
        m{n} = Mul(f{n}, s{n}); {n} = Add(m{n}, W[2]);"""
        for n, weight, point in zip("ab", ("W[4,2]", "P[4,2]"), points, strict=True)
    )
    result = check(model("x[2,3,4]", f"q, s, z = DynamicQuantizeLinear(x); {layers}", outputs="a b"))
    assert op_types(result).count("MatMulInteger") == products


SPLIT = "p, q, r = Split<axis=2>(x, @[2,4,6])"
HEADS = "a = Reshape(p, @[0,0,1,2]); b = Reshape(q, @[0,0,2,2])"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("p, c = Split<axis=2>(x, @[5,7]); a, b = Split<axis=-1>(p, @[1,4])", "Split"),
        ("p, c = Split<axis=2>(x, @[5,7]); a, b = Split<axis=1>(p, @[1,2])", "Split Split"),
        (
            "c, p = Split<axis=2>(x, @[5,7]); a, q = Split<axis=2>(p, @[1,6]); b = Mul(p, a)",
            "Split Split Mul",
        ),
        (f"{SPLIT}; a = Transpose(p); b = Transpose(q); c = Transpose(r)", "Transpose Split"),
        (
            f"{SPLIT}; a = Transpose(p); b = Transpose(q); c = Transpose<perm=[0,2,1]>(r)",
            "Split Transpose Transpose Transpose",
        ),
        (f"{SPLIT}; {HEADS}; c = Reshape(r, @[0,0,3,2])", "Reshape Split"),
        (
            f"{SPLIT}; a = Unsqueeze(p, @[0]); b = Unsqueeze(q, @[0]); c = Unsqueeze(r, @[0])",
            "Unsqueeze Split",
        ),
        (f"{SPLIT}; {HEADS}; c = Exp(r)", "Split Reshape Reshape Exp"),
        (
            f"{SPLIT}; a = Reshape(p, @[0,6]); b = Reshape(q, @[0,12]); c = Reshape(r, @[0,18])",
            "Split Reshape Reshape Reshape",
        ),
        (
            f"p, q, r, s = Split<axis=2>(x, @[2,4,4,2]); {HEADS}; t = Reshape(r, @[0,0,2,2]); e = Exp(s);"
            "c = ReduceSum(t, @[2]); y = Neg(e)",
            None,
        ),
    ],
)
def test_movement_after_a_split(body, left):
    outputs = "a b c" if left else "a b c y"
    fires = None if left else "reshape_before_split"
    check(model("x[n,3,12]", body, outputs=outputs), left, fires=fires, exact=True)


INTEGER = "i{0} = MatMulInteger(q, w{0}); f{0} = Cast<to=1>(i{0})"


@pytest.mark.parametrize(
    "rest",
    [
        "u = Mul(s, P[2]); a = Mul(fa, u); v = Mul(t, P[2]); b = Mul(fb, v)",
        "u = Mul(s, P[2]); a = Mul(fa, u); b = Mul(fb, s)",
        "u = Mul(s, P[2]); a = Mul(fa, u); v = Mul(s, P[2]); m = Mul(fb, v); b = Max(m, v)",
        "e = Exp(s); u = Mul(e, P[2]); a = Mul(fa, u); v = Mul(e, P[2]); b = Mul(fb, v)",
        "e = Exp(s); a = Mul(fa, e); b = Mul(fb, e)",
        "a = Mul(fa, P[2]); b = Max(fb, P[2])",
        "u = Mul(k, P[2]); a = Mul(fa, u); v = Mul(k, P[2]); b = Mul(fb, v)",
        "a = Mul(fa, P[2]); m = Mul(fb, P[2]); b = Max(m, fb)",
        "a = Mul(fa, P[2]); d = Cast<to=11>(ib); p = Cast<to=11>(P[2]); b = Mul(d, p)",
    ],
)
def test_integer_layers_with_unlike_scales(rest):
    weights = "wa = Cast<to=2>(P[4,2]); n = Mul(P[4,2], #9); wb = Cast<to=2>(n)"
    body = f"{weights}; {INTEGER.format('a')}; {INTEGER.format('b')}; {rest}"
    check(model("uint8 q[3,4] s[] t[] k[2]", body, outputs="a b"), stays="sibling_layers")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[2,4]", "a = Gemm(x, W[4,2], W1[2]); b = Gemm(x, W[4,2], W1[2]); c = Gemm(x, W[4,2], W1[2])"),
        ("x[2,4] s[]", "z = Gemm(x, W[4,2], s); b = Gemm(x, W[4,2], s); c = Gemm(x, W[4,2], s); a = Exp(z)"),
        ("x[2,6]", "p, c = Split<axis=1>(x, @[3,3]); a = Reshape(p, @[3,2]); b = Reshape(c, @[3,2])"),
        ("x[4,3]", "p, q = Split(x, @[1,3]); a = Reshape(p, @[3,1]); b = Reshape(q, @[9,1]); c = Exp(x)"),
        ("x[4,n]", "p, q = Split(x, @[2,2]); a = Unsqueeze(p, @[1]); b = Unsqueeze(q, @[1]); c = Exp(x)"),
        ("x[4,0]", "p, q = Split(x, @[2,2]); a = Unsqueeze(p, @[1]); b = Unsqueeze(q, @[1]); c = Exp(x)"),
        (
            "x[2,15]",
            "p, q, r, s = Split<axis=1>(x, @[4,4,4,3]); a = Reshape(p, @[2,2,2]); b = Reshape(q, @[2,2,2]);"
            "t = Reshape(r, @[2,2,2]); e = ReduceSum(s); c = Mul(t, e)",
        ),
    ],
)
def test_near_misses(inputs, body):
    check(model(inputs, body, outputs="a b c"))


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([2, 4], "a = MatMul(u, W[4,2]); b = MatMul(u, W[4,2]); c = MatMul(u, W[4,2]); r = Max(a, b, c)"),
        ([2, 4], "p, q = Split(u, @[1,1]); a = Transpose(p); b = Transpose(q); r = Max(a, b)"),
        ([2, 4], "p, q = Split(u, @[1,1]); a = Reshape(p, @[2,2]); b = Reshape(q, @[2,2]); r = Max(a, b)"),
        ([2, 4], "p, q = Split(u, @[1,1]); a, b = Split<axis=1>(p, @[2,2]); r = Concat<axis=1>(b, q, a)"),
        ([2, -1], "p, q = Split(x, @[4,4]); a = Reshape(p, s); b = Reshape(q, s); r = Max(a, b)"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ([1, 3], "p, q = Split<axis=1>(x, i); a = Transpose(p); b = Transpose(q); r = Concat<axis=1>(b, a)"),
        ([1, 3], "p, q = Split<axis=1>(x, @[4,0]); a, b = Split<axis=1>(p, i); r = Concat<axis=1>(b, a, q)"),
        ([1, 2], "p, q = Split<axis=1>(x, @[3,1]); a, b = Split<axis=1>(p, i); r = Concat<axis=1>(b, a, q)"),
        (
            [1, 3],
            "p, q = Split<axis=1>(x, i); a = Unsqueeze(p, @[0]); b = Unsqueeze(q, @[0]);"
            "r = Concat<axis=2>(b, a)",
        ),
        ([4, 5], "p, q = Split(x, @[1,1]); a = Reshape(p, i); b = Reshape(q, i); r = Max(a, b)"),
    ],
)
def test_a_computed_argument(given, body):
    source, feeds = with_argument(given, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    ("rule", "before", "inside"),
    [
        ("split_of_split", "a, z = Split(x, @[3,1])", "u, v = Split(a, @[1,2]); p = Concat<axis=0>(v, z, u)"),
        (
            "sibling_layers",
            "a = MatMul(x, W[4,4]); z = MatMul(x, W[4,4])",
            "u = Add(a, W[4]); v = Add(z, W[4]); p = Max(u, v)",
        ),
    ],
)
def test_work_does_not_cross_into_a_branch(rule, before, inside):
    check(across_branch(before, inside), stays=rule)


@pytest.mark.parametrize(
    ("shape", "body", "left"),
    [
        (
            "2,3,4",
            "a = Gemm(x, W[4,2]); b = Gemm(x, W[4,2], W[2]); c = Gemm(x, W[4,2]); y = Max(a, b, c)",
            "Gemm Split Max",
        ),
        (
            "2,4,3",
            "a = Gemm<transA=1>(x, W[4,2]); b = Gemm<transA=1>(x, W[4,2], W[2]); "
            "c = Gemm<transA=1>(x, W[4,2]); y = Max(a, b, c)",
            "Gemm Split Max",
        ),
        (
            "4",
            "a = Gemm<transA=1>(x, W[4,2]); b = Gemm<transA=1>(x, W[4,2], W[2]); "
            "c = Gemm<transA=1>(x, W[4,2]); y = Max(a, b, c)",
            "Gemm Split Max",
        ),
    ],
)
def test_a_gemm_of_any_rank(shape, body, left):
    check_by_reference(model(f"x[{shape}] w[3,4]", body, 29), left, enable=["siblings"])


def test_a_part_that_is_a_target_shape_is_not_reshaped():
    body = "p, q = Split(i, @[2,2]); a = Reshape(x, p); b = Reshape(x, q)"
    source = model("x[6] int64 i[4]", f"{body}; u = Softmax(a); v = Softmax(b); y = MatMul(u, v)")
    check(source, stays="reshape_before_split", feeds=feeding(source, i=[2, 3, 3, 2]))


def test_a_kept_part_keeps_its_split():
    body = f"{SPLIT}; a, b = Split<axis=2>(p, @[1,1]); c = Exp(q)"
    check(model("x[n,3,12]", body, outputs="a b c r"), stays="split_of_split", keep=["q"])


def test_heavy_layers_stay_apart(monkeypatch):
    monkeypatch.setattr("onnxlathe.passes.rules.siblings._MAX_JOINED_BYTES", 100)
    check(model(TOKENS, THREE, outputs="a b c"), stays="sibling_layers")


def test_biases_of_zeros_must_fit_the_budget():
    body = "a = Gemm(x, W[4,200], W[1]); b = Gemm(x, W[4,300]); c = Gemm(x, W[4,400])"
    check(model("x[n,4]", body, outputs="a b c"), stays="sibling_layers", size_threshold=0)


@pytest.mark.parametrize(
    "bias",
    [
        "W[3,1]",
        "v",
    ],
)
def test_only_a_bias_by_column_is_joined(bias):
    body = f"p = MatMul(x, W[4,3]); a = Add(p, {bias}); q = MatMul(x, W[4,3]); b = Add(q, W[3])"
    check(model("x[n,3,4] v[3]", body, outputs="a b"), stays="sibling_layers")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[4,3,4]", "a = MatMul(x, W[4,4,2]); b = MatMul(x, W[4,4,2]); c = MatMul(x, W[4,4,2])"),
        ("x[n,4]", "a = MatMul(x, W[4,2]); b = MatMul(x, W[4,2]); c = Gemm(x, W[4,2], W[2])"),
        (
            "uint8 x[3,4]",
            "; ".join(f"w{n} = Cast<to=2>(P[4,2]); {n} = MatMulInteger(x, w{n})" for n in "abc"),
        ),
    ],
)
def test_unlike_layers_stay_apart(inputs, body):
    check(model(inputs, body, outputs="a b c"), stays="sibling_layers", skip="work")


def test_products_of_constants_are_left_to_folding():
    source = model("z[1]", THREE.replace("x,", "W1[3,4],"), outputs="a b c")
    check(source, "MatMul MatMul MatMul", passes=["siblings"])


def test_weights_that_numpy_lacks_stay_apart():
    source = model(TOKENS, THREE, dtype="bfloat16", outputs="a b c")
    assert op_types(onnxlathe.optimize(source, enable=["siblings"])) == ["MatMul"] * 3


@pytest.mark.parametrize(
    ("inputs", "target"),
    [
        ("x[n,m,4]", "s = Shape(x); g = Gather(s, @[1,0]); t = Concat<axis=0>(g, @[2])"),
        ("x[0,3,4]", "t = Identity(@[0,7])"),
        ("x[0,3,4]", "t = Identity(@[0,7,0])"),
    ],
)
def test_reshapes_that_no_one_reshape_replaces(inputs, target):
    body = "p, q = Split<axis=2>(x, @[2,2]); a = Reshape<allowzero=1>(p, t); b = Reshape<allowzero=1>(q, t)"
    check(model(inputs, f"{target}; {body}", outputs="a b"), stays="reshape_before_split")


def test_a_permutation_that_lacks_the_split_axis_is_left_as_it_is():
    body = "p, q = Split<axis=2>(x, @[2,2]); a = Transpose<perm=[1,0]>(p); b = Transpose<perm=[1,0]>(q)"
    source = model("x[2,3,4]", body, outputs="a b", infer=False)
    assert op_types(onnxlathe.optimize(source, enable=["siblings"])) == op_types(source)


def test_an_infinite_coefficient_keeps_the_layers_apart():
    """A missing bias would become zeros, and their product with it NaN."""
    body = "a = Gemm<beta=inf>(x, w, c) b = Gemm<beta=inf>(x, w)"
    constants = "float[2,2] w = {1,2,3,4}, float[2] c = {1,1}"
    check(
        f"g (float[n,2] x) => (float[n,2] a, float[n,2] b) <{constants}> {{ {body} }}", stays="sibling_layers"
    )
