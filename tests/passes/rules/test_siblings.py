import pytest
from harness import enabling, op_types
from layer_models import model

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
    check(model(inputs, body, outputs="a b c"), stays="sibling_layers")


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
