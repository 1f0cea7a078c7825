"""Counts against brute force: on operands of ones, the results of a product sum to its multiply-adds."""

import itertools
import random

import numpy as np
import pytest
from harness import parse, run
from single_op import one_op

import onnxlathe
from onnxlathe.ir.analysis import OpCost, at_most, cost, op_cost
from onnxlathe.ir.dims.expressions import maximum, minimum, named, number_between

MS = "com.microsoft::"
ONE, ZERO = np.float32(1), np.uint8(0)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def u8(*shape):
    return ones(*shape, dtype=np.uint8)


def counted(model):
    return op_cost(onnxlathe.infer(onnxlathe.lower(model)).graph.ops[0]).multiply_adds


def cost_of(text, **header):
    return cost(onnxlathe.infer(onnxlathe.lower(parse(text, **header))))


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        *(
            ("MatMul", [ones(*a), ones(*b)], {})
            for a, b in itertools.product([(3,), (2, 3), (5, 1, 2, 3), (0, 3)], [(3,), (3, 4), (7, 3, 4)])
        ),
        ("Gemm", [ones(3, 2), ones(3, 5)], {"transA": 1}),
        ("Gemm", [ones(2, 3), ones(5, 3)], {"transB": 1}),
        ("MatMulInteger", [u8(5, 2, 3), u8(3, 4)], {}),
        ("QLinearMatMul", [u8(2, 3), ONE, ZERO, u8(3, 4), ONE, ZERO, ONE, ZERO], {}),
        ("Conv", [ones(2, 4, 9, 8), ones(6, 2, 3, 2)], {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
        ("ConvInteger", [u8(2, 3, 5, 5), u8(4, 3, 2, 2)], {}),
        ("QLinearConv", [u8(1, 3, 5, 5), ONE, ZERO, u8(4, 3, 2, 2), ONE, ZERO, ONE, ZERO], {}),
        ("ConvTranspose", [ones(2, 4, 5), ones(4, 3, 3)], {"group": 2, "strides": [2]}),
        ("Einsum", [ones(2, 3, 4), ones(2, 4, 5)], {"equation": "bij, bjk -> bik"}),
        ("Einsum", [ones(7, 1, 3, 4), ones(1, 2, 4, 5)], {"equation": "...ij,...jk"}),
        ("Einsum", [ones(3, 3), ones(3, 5)], {"equation": "ii,ij->j"}),
        ("ai.onnx.ml::LinearRegressor", [ones(5, 3)], {"coefficients": [1.0] * 6, "targets": 2}),
        (MS + "FusedMatMul", [ones(7, 3, 2), ones(5, 3)], {"transA": 1, "transB": 1}),
        (MS + "FusedMatMul", [ones(2, 7, 3), ones(3, 7, 5)], {"transBatchA": 1, "transBatchB": 1}),
        (MS + "MatMulIntegerToFloat", [u8(2, 3), u8(3, 4), ONE, ONE], {}),
        (MS + "QGemm", [u8(2, 3), ONE, ZERO, u8(4, 3), ONE, ZERO], {"transB": 1}),
        (
            MS + "MatMulNBits",
            [ones(2, 3, 32), np.full((5, 2, 8), 0x99, np.uint8), ones(10)],
            {"K": 32, "N": 5, "bits": 4, "block_size": 16},
        ),
    ],
)
def test_products(kind, operands, attributes):
    model = one_op(kind, *operands, **attributes)
    assert counted(model) == run(model, {})[0].sum()


def test_einsum_goes_pair_by_pair():
    a, b, c = ones(2, 3), ones(3, 5), ones(5, 7)
    assert (
        counted(one_op("Einsum", a, b, c, equation="ij,jk,kl->il")) == (a @ b).sum() + (ones(2, 5) @ c).sum()
    )
    assert counted(one_op("Einsum", a, b, equation="ij,jk->k")) == (ones(3) @ b).sum()
    assert counted(one_op("Einsum", a, equation="ij->i")) == 0


def attention(batch, heads, queries, keys, width, value_width):
    scores = ones(batch, heads, queries, width) @ ones(width, keys)
    return scores.sum() + (np.ones_like(scores) @ ones(keys, value_width)).sum()


def test_attention():
    want, cache = attention(2, 4, 3, 5 + 6, 8, 7), [None, ones(2, 2, 6, 8), ones(2, 2, 6, 7)]
    split = [ones(2, 4, 3, 8), ones(2, 2, 5, 8), ones(2, 2, 5, 7)]
    joined = [ones(2, 3, 32), ones(2, 5, 16), ones(2, 5, 14)]
    assert counted(one_op("Attention", *split, *cache, opset=23)) == want
    assert counted(one_op("Attention", *joined, *cache, opset=23, q_num_heads=4, kv_num_heads=2)) == want


def test_vendor_attention():
    query, want = ones(2, 3, 32), attention(2, 4, 3, 5, 8, 8)
    assert counted(one_op(MS + "MultiHeadAttention", query, *[ones(2, 5, 32)] * 2, num_heads=4)) == want
    for first in ([query, ones(2, 3, 16), ones(2, 3, 16)], [ones(2, 3, 64), None, None]):
        operands = *first, None, None, np.int32([4, 4]), np.int32(5)
        assert counted(one_op(MS + "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2)) == want
    projected = one_op(
        MS + "Attention", query, ones(32, 96), ones(96), None, ones(2, 2, 4, 2, 8), num_heads=4
    )
    assert counted(projected) == want + (query @ ones(32, 96)).sum()


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(kind, gates):
    x, w, r = ones(5, 2, 3), ones(2, gates * 4, 3), ones(2, gates * 4, 4)
    want = sum((step @ w[way].T).sum() + (ones(2, 4) @ r[way].T).sum() for step in x for way in (0, 1))
    assert counted(one_op(kind, x, w, r, hidden_size=4, direction="bidirectional")) == want


@pytest.mark.parametrize(
    "model",
    [
        one_op("some.vendor::MatMul", ones(2, 2), ones(2, 2)),
        one_op("Det", ones(2, 2)),
        one_op("MatMul", ONE, ONE),
        one_op("MatMul", ones(2, 2)),
        one_op("Einsum", ones(2, 2), ones(2), equation="ij,jk"),
        one_op(MS + "MatMulNBits", ones(2, 2), K="2", N=2),
    ],
)
def test_unfamiliar_and_malformed_ops_are_unknown(model):
    assert counted(model) is None


def test_bytes():
    found = cost_of("""g (float[100, 4] t, int64[n] i) => (float[n, 4] y, int64[2] s) {
        r = Gather(t, i)  y = Mul(r, r)  s = Shape(y) }""")
    n = named("n")
    assert list(found.ops.values()) == [OpCost(0, 40 * n), OpCost(0, 32 * n), OpCost(0, 16)]
    assert found.bytes == 72 * n + 16


def test_a_size_from_data_is_left_out_of_the_total():
    found = cost_of("""g (float[?, 4] x, float[4, 4] w, bool[?] c) => (float[?, 4] y) {
        h = MatMul(x, w)  some = Compress <axis = 0> (h, c)  y = MatMul(some, w) }""")
    first, _, last = found.ops
    assert (found.multiply_adds, found.uncounted) == (16 * first.result.shape[0], {last})


@pytest.mark.parametrize(("condition", "want"), [("c", [32, 80]), ("yes", [16, 80]), ("no", [32, 32])])
def test_branches(condition, want):
    found = cost_of(f"""g (float[n, 4] x, float[2, 4] z, float[4, 4] w, bool c) => (float[?, 4] y)
        <bool yes = {{1}}, bool no = {{0}}> {{ y = If({condition}) <
            then_branch = a () => (float[?, 4] p) {{ p = MatMul(x, w) }},
            else_branch = b () => (float[?, 4] q) {{ q = MatMul(z, w) }}> }}""")
    assert [found.evaluate(n=n).multiply_adds for n in (1, 5)] == want


@pytest.mark.parametrize(
    ("head", "going", "want"),
    [
        ("three, yes", "Identity(go)", 48),
        ("k, no", "Identity(go)", 0),
        ("k, yes", "Identity(go)", None),
        ("three, c", "Identity(go)", None),
        ("three, yes", "Identity(c)", None),
    ],
)
def test_loops(head, going, want):
    found = cost_of(f"""g (float[4] x, float[4, 4] w, int64 k, bool c) => (float[4] y)
        <int64 three = {{3}}, bool yes = {{1}}, bool no = {{0}}> {{ y = Loop({head}, x) <
            body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t) {{
                on = {going}  t = MatMul(s, w) }}> }}""")
    loop, _, product = found.ops
    assert (found.ops[loop].multiply_adds, found.ops[product].multiply_adds) == (want, 16)
    assert (found.multiply_adds, found.uncounted) == (want or 0, {loop} if want is None else set())


def test_scan():
    found = cost_of("""g (float[4, n] x, float[4, 4] w) => (float[n, 4] y) { y = Scan(x) <num_scan_inputs = 1,
        scan_input_axes = [1], body = b (float[4] s) => (float[4] t) { t = MatMul(s, w) }> }""")
    assert found.multiply_adds == 16 * named("n")


def test_calls():
    found = cost_of(
        """g (float[4, 4] x) => (float[4, 4] y) { h = d.Plain(x)  y = d.Square(h) }
        <domain: "d", opset_import: ["": 18]> Plain (a) => (b) { b = Relu(a) }
        <domain: "d", opset_import: ["": 18]> Square (a) => (b) { b = MatMul(a, a) }""",
        d=1,
    )
    assert (found.multiply_adds, found.uncounted) == (64, frozenset())


def test_calls_with_different_shapes_are_not_counted_as_one_of_them():
    found = cost_of(
        """g (float[4, 4] x, float[2, 2] z) => (float[4, 4] y, float[2, 2] w)
        { y = d.Square(x)  w = d.Square(z) }
        <domain: "d", opset_import: ["": 18]> Square (a) => (b) { b = MatMul(a, a) }""",
        d=1,
    )
    assert [op.op_type for op in found.uncounted] == ["Square"] * 2


def test_a_total_of_many_terms_stays_exact():
    inputs = ", ".join(f"float[n{i}, 2] x{i}" for i in range(50))
    body = "  ".join(f"y{i} = MatMul(x{i}, w)" for i in range(50))
    found = cost_of(f"g ({inputs}, float[2, 2] w) => (float[n0, 2] y0) {{ {body} }}")
    rest = {f"n{i}": i for i in range(1, 50)}
    assert found.multiply_adds.evaluate(n0=0).evaluate(rest) == 4 * sum(range(50))


def test_what_at_most_proves():
    n, m, short = named("n"), named("m"), named("short")
    short.atom.high = 512
    assert at_most(8 * n * m, 64 * n * m) and at_most(n * short, 512 * n)
    assert not at_most(n * short, 511 * n)
    assert not at_most(n + m, n * m, sizes_from=1) and at_most(n + m, n * m, sizes_from=2)
    assert n.atom.low == 0
    assert not at_most(1, number_between(0, 9), sizes_from=2)


def test_at_most_is_sound():
    rng, n, m = random.Random(0), named("n"), named("m")
    factors = [1, n, m, n // 2, (m + 2) // 3, minimum(n, 3), maximum(n, m), n // (m + 1)]
    proved = 0
    for _ in range(400):
        a, b = (
            sum(rng.randint(-1, 4) * rng.choice(factors) * rng.choice(factors) for _ in "xy") for _ in "ab"
        )
        start = rng.choice([0, 1, 2, 4])
        if at_most(a, b, sizes_from=start):
            proved += 1
            for x, y in itertools.product([start, start + 1, start + 2, 50], repeat=2):
                gap = b - a
                assert (gap if isinstance(gap, int) else gap.evaluate(n=x, m=y)) >= 0, (a, b, x, y)
    assert proved > 40
