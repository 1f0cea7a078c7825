import pytest
from harness import enabling
from layer_models import across_branch, check_by_reference, model, of_unknown_rank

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


ROWS = "x[n,4]"
TOKENS = "x[n,3,4]"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, "g = Gemm(x, W[4,3]); y = Reshape(g, @[-1,1,3])"),
        (TOKENS, "f = Reshape(x, @[-1,4]); g = Gemm(f, W[4,3]); y = Reshape(g, @[-1])"),
        ("x[2,3,4]", "f = Reshape(x, @[6,4]); g = MatMul(f, W[4]); y = Reshape(g, @[2,3,1])"),
        ("x[2,3,4]", "f = Reshape(x, @[6,4]); g = Gemm(f, W[4,0]); y = Reshape<allowzero=1>(g, @[5,7,0])"),
        ("x[4,6]", "f = Reshape(x, @[6,4]); g = Gemm(f, W[4,6]); r = Reshape(g, @[2,3,6]); y = MatMul(r, f)"),
        (
            "x[2,3,40]",
            "f = Reshape(x, @[6,40]); g = Gemm<transB=1>(f, W1[40,40]); r = Reshape(g, @[2,3,40]);"
            "e = Tanh(r); y = MatMul(e, W1[40,40])",
        ),
    ],
)
def test_a_gemm_stays_flat(inputs, body):
    check(model(inputs, body), stays="flattened_gemm_to_matmul")


def test_a_transposed_weight_stays_beside_its_dequantization():
    body = "w = DequantizeLinear(q, #0.5); t = Transpose(w); y = MatMul(x, t)"
    check(model("x[n,4] int8 q[3,4]", body), stays="transpose_into_gemm")


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([2, 4], "f = Reshape(u, @[2,4]); g = Gemm(f, W[4,3]); r = Reshape(g, @[1,2,3]); z = Abs(r)"),
        ([2, 4], "f = Reshape(x, @[2,4]); g = Gemm(f, W[4,4]); r = Reshape(g, s)"),
        ([4, 2], "f = Reshape(x, @[2,4]); g = MatMul(f, u); t = Reshape(g, @[1,2,2]); r = Exp(t)"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


def test_integer_products_stay_flat():
    body = "f = Reshape(x, @[6,4]); g = MatMul(f, w); y = Reshape(g, @[2,3,3])"
    check(model("x[2,3,4] w[4,3]", body, dtype="int32"), stays="flattened_gemm_to_matmul")


def test_a_product_does_not_move_into_a_branch():
    check(across_branch("a = MatMul(x, W[4,4])", "p = Add(a, x)"), stays="matmul_add_to_gemm")


@pytest.mark.parametrize(
    ("shape", "body", "left"),
    [
        ("2,3,4", "t = Transpose(w); y = Gemm(x, t)", None),
        ("2,3,4", "f = Reshape(x, @[3,2,4]); g = Gemm(f, W[4,3], W[3,2,3]); y = Reshape(g, @[2,3,3])", None),
        ("2,3,4", "g = Gemm(x, W[4,4]); y = Add(g, w)", None),
        ("4", "g = Gemm<transB=1>(x, w); y = Add(g, W[1,3])", None),
    ],
)
def test_a_gemm_of_any_rank(shape, body, left):
    check_by_reference(
        model(f"x[{shape}] w[3,4]", body, 29), left, enable=["transpose_into_gemm", "matmul_add_to_gemm"]
    )


def test_rows_that_no_constant_target_gives_stay_flat():
    body = """f = Reshape(x, @[-1,4]); g = MatMul(f, W[4,3]); s = Shape(x); p = Gather(s, @[1,0]);
        t = Concat<axis=0>(p, @[3]); y = Reshape<allowzero=1>(g, t)"""
    check(model("x[n,m,4]", body), stays="flattened_gemm_to_matmul")


def test_a_reshape_that_divides_the_columns_stays():
    body = "f = Reshape(x, @[6,4]); g = MatMul(f, W[4,6]); y = Reshape(g, @[2,6,3])"
    check(model("x[2,3,4]", body), stays="flattened_gemm_to_matmul")
