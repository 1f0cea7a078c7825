import pytest
from harness import enabling
from layer_models import model

check = enabling("transpose_into_gemm")


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("x[n,4]", "m = MatMul(x, W[4,3]); y = Add(W[3], m)", "Gemm"),
        ("x[n,4] w[4,3] c[n,3]", "m = MatMul(x, w); y = Add(m, c)", "Gemm"),
        ("x[n,4] c[n,1]", "m = Gemm<alpha=2.0, beta=3.0, transB=1>(x, W[3,4]); y = Add(m, c)", "Gemm"),
        ("x[n,4] c[3]", "m = Gemm(x, W[4,3], W[3]); y = Add(m, c)", "Gemm Add"),
        ("x[n,2,4]", "m = MatMul(x, W[4,3]); y = Add(m, W[3])", "MatMul Add"),
        ("x[1,4]", "m = MatMul(x, W[4,3]); y = Add(m, W[2,3])", "MatMul Add"),
        ("x[n,4]", "m = MatMul(x, W[4,3]); y = Add(m, W[1,1,3])", "MatMul Add"),
        ("x[n,4]", "m = MatMul(x, W[4,3]); a = Add(m, W[3]); y = Mul(a, m)", "MatMul Add Mul"),
        ("int32 x[n,4] int32 w[4,3] int32 c[3]", "m = MatMul(x, w); y = Add(m, c)", "MatMul Add"),
        (
            "x[n,4] int8 q[4,3]",
            "w = DequantizeLinear(q, #0.5); m = MatMul(x, w); y = Add(m, W[3])",
            "DequantizeLinear MatMul Add",
        ),
    ],
)
def test_matmul_add_to_gemm(inputs, body, left):
    check(model(inputs, body), left, enable="matmul_add_to_gemm")


def test_a_computed_addend_is_not_broadcast_by_gemm_by_default():
    check(model("x[n,4] c[n,1]", "m = MatMul(x, W[4,3]); y = Add(m, c)"), "MatMul Add")
    check(model("x[n,4] c[n,3]", "m = MatMul(x, W[4,3]); y = Add(m, c)"), "Gemm")


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "left"),
    [
        ("x[4,n]", "t = Transpose(x); y = Gemm(t, W[4,3], W[3])", 9, "Gemm"),
        ("x[n,4] w[4,3]", "t = Transpose(w); y = Gemm<transB=1>(x, t)", 18, "Gemm"),
        ("x[3,3]", "t = Transpose(x); y = Gemm<transA=1>(t, t)", 18, "Gemm"),
        ("x[n,4]", "t = Transpose<perm=[1,0]>(x); y = MatMul(x, t)", 18, "Gemm"),
        ("x[n,4]", "t = Transpose(x); y = MatMul(x, t)", 10, "Transpose MatMul"),
        ("x[3,3]", "t = Transpose(x); y = Gemm(x, x, t)", 18, "Transpose Gemm"),
        ("x[3,3]", "t = Transpose(x); m = MatMul(x, t); y = Mul(m, t)", 18, "Transpose MatMul Mul"),
        ("x[n,2,4] w[3,4]", "t = Transpose(w); y = MatMul(x, t)", 18, "Transpose MatMul"),
        ("int32 x[3,4]", "t = Transpose(x); y = MatMul(x, t)", 18, "Transpose MatMul"),
    ],
)
def test_transpose_into_gemm(inputs, body, opset, left):
    check(model(inputs, body, opset), left)


FLAT = "f = Reshape(x, @[-1,4])"
BACK = "s = Shape<end=2>(x); t = Concat<axis=0>(s, @[3]); y = Reshape<allowzero=1>(g, t)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{FLAT}; g = Gemm(f, W[4,3], W[3])", "MatMul Add"),
        ("f = Flatten<axis=2>(x); g = Gemm<transB=1>(f, W[3,4], W[1,3])", "MatMul Add"),
        (f"{FLAT}; g = MatMul(f, W[4,3])", "MatMul"),
    ],
)
def test_flattened_gemm_to_matmul(body, left):
    check(model("x[n,m,4]", f"{body}; {BACK}"), left)


def test_merged_heads_lose_their_computed_target():
    body = f"{FLAT}; g = Gemm(f, W[4,3], W[3]); {BACK}"
    check(model("x[n,m,2,2]", body), "Reshape MatMul Add")


@pytest.mark.parametrize(
    "body",
    [
        f"{FLAT}; g = Gemm<alpha=2.0>(f, W[4,3], W[3]); {BACK}",
        f"{FLAT}; g = Gemm<beta=2.0>(f, W[4,3], W[3]); {BACK}",
        f"{FLAT}; g = Gemm(f, W[4,3], W[4,3]); {BACK}",
        f"{FLAT}; g = Gemm<transA=1>(f, W[4,3], W[3]); {BACK}",
        f"{FLAT}; g = Gemm<transB=1>(f, w, W[3]); {BACK}",
        f"{FLAT}; g = Gemm(f, W[4,3], W[3]); y = Reshape(g, @[1,4,3])",
        "f = Reshape(x, @[2,8]); g = Gemm(f, W[8,6], W[6]); y = Reshape(g, @[2,2,3])",
    ],
)
def test_flattened_gemm_stays(body):
    check(model("x[2,2,4] w[3,4]", body), stays="flattened_gemm_to_matmul")
