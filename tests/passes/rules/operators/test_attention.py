import numpy as np
import pytest
from harness import enabling, make_feeds, op_types, parse

check = enabling("operators")
LOWEST = np.finfo(np.float32).min
CONSTANTS = """float c = {0.5}, float minus = {-0.5}, float zero = {0}, float one = {1}, float void = {-inf},
    float lowest = {-3.4028234663852886e38}, float billion = {-1e9}, float mild = {-3},
    float[3,3] causal = {0,-inf,-inf, 0,0,-inf, 0,0,0}, float[3,3] holed = {-inf,-inf,-inf, 0,0,-inf, 0,0,0},
    int64[4] heads = {0,0,4,2}, int64[4] pairs = {0,0,2,2}, int64[3] merged = {0,0,8}, int64[1] two = {2},
    int64[1] first = {1}, int64[5] twice = {1,1,2,1,1}, int64[5] tiled = {1,2,1,1,1},
    int64[4] flat = {2,4,3,2}"""
QKV = "float[2,4,3,2] q, float[2,4,3,2] k, float[2,4,3,2] v"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) r = MatMul(q, t) s = Mul(r, c) "
MIX = "p = Softmax(m) y = MatMul(p, v)"
GUARDED = "p = Softmax(m) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
PLAIN = SCORES + "p = Softmax(s) y = MatMul(p, v)"


def model(body, inputs=QKV, result="2,4,3,2"):
    return f"g ({inputs}) => (float[{result}] y) <{CONSTANTS}> {{ {body} }}"


def feeds(**given):
    random = np.random.default_rng(0)
    return [{name: random.standard_normal((2, 4, 3, 2), np.float32) for name in "qkv"} | given]


@pytest.mark.parametrize(
    "body",
    [
        PLAIN,
        PLAIN.replace("Mul(r, c)", "Div(r, c)"),
        PLAIN.replace("Mul(r, c)", "Identity(r)"),
        "t = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, c) b = Mul(c, t) m = MatMul(a, b) " + MIX,
        SCORES + "m = Add(causal, s) " + MIX,
    ],
)
def test_attention(body):
    check(model(body), "Attention", opset=23)
    check(model(body), opset=22, stays="attention")


def test_keys_that_come_transposed():
    inputs = "float[2,4,3,2] q, float[2,4,2,5] t, float[2,4,5,2] v"
    check(model("m = MatMul(q, t) " + MIX, inputs), "Transpose Attention", opset=23)


def test_one_head_without_an_axis():
    inputs = "float[2,3,4] q, float[2,5,4] k, float[2,5,6] v, float[2,3,5] mask"
    body = SCORES.replace("0,1,3,2", "0,2,1") + "m = Add(s, mask) " + GUARDED
    check(model(body, inputs, "2,3,6"), opset=23, target_opset=23, fires="attention")


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        (PLAIN.replace("Softmax", "Softmax<axis=2>"), QKV),
        (PLAIN.replace("r, c", "r, minus"), QKV),
        (SCORES + "a = Add(s, causal) m = Mul(a, c) " + MIX, QKV),
        (SCORES + "p = Softmax(s) o = MatMul(p, v) u = ReduceMax(p) y = Add(o, u)", QKV),
        (SCORES + "p = Softmax(s) o = MatMul(p, v) u = ReduceMax(s) y = Add(o, u)", QKV),
        (SCORES + "m = Identity(s) " + GUARDED.replace("zero", "one"), QKV),
        (SCORES + "m = Where(mask, s, mild) " + MIX, QKV + ", bool[3,3] mask"),
        (PLAIN, "float[2,4,3,2] q, float[1,4,3,2] k, float[1,4,3,2] v"),
        (PLAIN, "float[2,1,3,2] q, float[2,4,3,2] k, float[2,4,3,2] v"),
        (PLAIN, "float[2,4,3,2] q, float[2,1,3,2] k, float[2,4,3,2] v"),
        (SCORES + "m = Add(s, mask) " + GUARDED, QKV.replace("4,3,2] q", "4,1,2] q") + ", float[3,3] mask"),
        (SCORES + "m = Add(s, mask) " + GUARDED, QKV.replace("4,3,2] k", "4,1,2] k") + ", float[3,3] mask"),
    ],
)
def test_lookalikes_stay(body, inputs):
    check(model(body, inputs), opset=23, target_opset=23, stays="attention")


def test_doubles_have_no_kernel():
    check(model(PLAIN).replace("float", "double"), opset=23, stays="attention")


def test_sizes_that_may_be_zero_need_a_target_opset():
    text = model(PLAIN, QKV.replace("[2,", "[b,"), "b,4,3,2")
    check(text, opset=23, stays="attention")
    check(text, "Attention", opset=23, target_opset=23, feeds=feeds())


def test_a_guard_against_nan_scores_needs_a_target_opset():
    text = model(SCORES + "m = Add(s, holed) " + GUARDED)
    check(text, opset=23, stays="attention", feeds=feeds(q=np.full((2, 4, 3, 2), np.nan, np.float32)))
    check(text, "Attention", opset=23, target_opset=23)


@pytest.mark.parametrize("tail", [MIX, GUARDED])
@pytest.mark.parametrize("fill", [LOWEST, -np.inf, -1e9])
def test_fully_masked_rows_keep_their_values(tail, fill):
    mask = np.array([[fill, fill, fill], [0.3, fill, -1], [-np.inf, fill, fill]], np.float32)
    text = model(SCORES + "m = Add(s, mask) " + tail, QKV + ", float[3,3] mask")
    check(text, opset=23, target_opset=23, fires="attention", feeds=feeds(mask=mask))


def test_a_constant_row_of_minus_infinity_stays_nan():
    check(model(SCORES + "m = Add(s, holed) " + MIX), opset=23, fires="attention")


@pytest.mark.parametrize("shape", [(3, 3), (2, 1, 1, 3), (4, 3, 3), (3,), (2, 4, 3, 1)])
@pytest.mark.parametrize(
    "masking",
    [
        "b = Where(mask, zero, lowest) m = Add(s, b) " + MIX,
        "b = Where(mask, zero, void) m = Add(s, b) " + GUARDED,
        "f = Cast<to=1>(mask) i = Sub(one, f) b = Mul(i, lowest) m = Add(s, b) " + MIX,
        "m = Where(mask, s, lowest) " + MIX,
        "m = Where(mask, billion, s) " + MIX,
        "a = Add(s, causal) m = Where(mask, a, lowest) " + GUARDED,
    ],
)
def test_masks(masking, shape):
    text = model(SCORES + masking, f"{QKV}, bool{list(shape)} mask")
    masks = np.zeros(shape, bool), np.ones(shape, bool), np.random.default_rng(1).random(shape) < 0.5
    given = [feeds(mask=mask)[0] for mask in masks]
    check(text, opset=23, target_opset=23, fires="attention", feeds=given)


def test_a_mask_that_takes_more_ops_than_are_saved():
    inputs = "float[2,4,l,2] q, float[2,4,2,n] t, float[2,4,n,2] v, float[n] mask"
    text = model("s = MatMul(q, t) m = Add(s, mask) " + MIX, inputs, "2,4,l,2")
    check(text, opset=23, target_opset=23, stays="attention")


def test_layers_share_the_ops_that_prepare_their_mask():
    layer = "sN = MatMul(qM, t) mN = Add(sN, mask) pN = Softmax(mN) qN = MatMul(pN, v) "
    body = "".join(layer.replace("N", str(n + 1)).replace("qM", f"q{n}") for n in range(5)) + "y = Neg(q5)"
    text = model(body, "float[2,4,l,2] q0, float[2,4,2,n] t, float[2,4,n,2] v, float[n] mask", "2,4,l,2")
    source = parse(text, 23)
    result = check(source, target_opset=23, feeds=[make_feeds(source, 0)])
    assert op_types(result).count("Attention") == 5
    assert len(op_types(result)) < len(op_types(source))


def repeat(name, axis="two", times="twice"):
    return f"X5 = Unsqueeze(X0, {axis}) Xe = Expand(X5, {times}) X = Reshape(Xe, flat) ".replace("X", name)


GROUPED = "float[2,4,3,2] q, float[2,2,3,2] k0, float[2,2,3,2] v0"


def test_grouped_heads():
    check(model(repeat("k") + repeat("v") + PLAIN, GROUPED), "Attention", opset=23)
    check(model(PLAIN, "float[2,4,3,2] q, float[2,1,3,2] k, float[2,1,3,2] v"), "Attention", opset=23)


@pytest.mark.parametrize("keys", [repeat("k"), repeat("k", "first", "tiled")])
def test_heads_that_are_tiled_are_not_groups(keys):
    text = model(keys + repeat("v", "first", "tiled") + PLAIN, GROUPED)
    check(text, opset=23, fires="attention", stays="attention_grouped_heads")


def split(name, source, shape="heads"):
    return f"{name}4 = Reshape({source}, {shape}) {name} = Transpose<perm=[0,2,1,3]>({name}4) "


MERGE = "p = Softmax(s) o = MatMul(p, v) u = Transpose<perm=[0,2,1,3]>(o) y = Reshape(u, merged)"
PACKED = "float[2,3,8] a, float[2,5,8] b, float[2,5,8] d"


@pytest.mark.parametrize("length", "13")
def test_packed_heads(length):
    body = "e = Mul(a, c) " + split("q", "e") + split("k", "b") + split("v", "d") + SCORES + MERGE
    check(model(body, PACKED.replace("3", length), f"2,{length},8"), "Attention", opset=23)


def test_packed_grouped_and_rotated_heads():
    inputs = "float[2,3,8] a, float[2,3,4] b, float[2,3,4] d, float[2,3,1] cos, float[2,3,1] sin"
    body = split("q0", "a") + split("k1", "b", "pairs") + split("v0", "d", "pairs")
    body += "q = RotaryEmbedding(q0, cos, sin) k0 = RotaryEmbedding(k1, cos, sin) "
    body += repeat("k") + repeat("v") + SCORES + MERGE
    check(model(body, inputs, "2,3,8"), "RotaryEmbedding RotaryEmbedding Attention", opset=23)


def test_the_transposes_that_go_pay_for_the_mask():
    body = (
        split("q", "a")
        + split("k", "b")
        + split("v", "d")
        + SCORES.replace("Mul(r, c)", "Add(r, mask)")
        + MERGE
    )
    check(model(body, PACKED + ", float[3,5] mask", "2,3,8"), "Mul ReduceMax Sub Add Attention", opset=23)


def test_heads_that_are_split_otherwise_stay():
    body = "q = Reshape(a, flat) " + split("k", "b") + split("v", "d") + SCORES + MERGE
    result = check(model(body, PACKED, "2,3,8"), opset=23, stays="attention_packed_heads")
    assert "Attention" in op_types(result)


def test_a_factor_on_the_values_stays():
    body = "e = Mul(d, c) " + split("q", "a") + split("k", "b") + split("v", "e") + SCORES + MERGE
    check(model(body, PACKED, "2,3,8"), "Mul Attention", opset=23)
