import numpy as np
import pytest
from harness import enabling, fired_on_malformed, make_feeds, op_types, parse
from templates import template

check = enabling("operators")
LOWEST = np.finfo(np.float32).min
CONSTANTS = """float c = {0.5}, float minus = {-0.5}, float zero = {0}, float one = {1}, float void = {-inf},
    float lowest = {-3.4028234663852886e38}, float billion = {-1e9}, float mild = {-3},
    float[3,3] causal = {0,-inf,-inf, 0,0,-inf, 0,0,0}, float[3,3] holed = {-inf,-inf,-inf, 0,0,-inf, 0,0,0},
    int64[4] heads = {0,0,4,2}, int64[4] pairs = {0,0,2,2}, int64[3] merged = {0,0,8}, int64[1] two = {2},
    int64[1] first = {1}, int64[1] three = {3}, int64[5] twice = {1,1,2,1,1}, int64[5] tiled = {1,2,1,1,1},
    int64[4] flat = {2,4,3,2}, float huge = {1e30}, double nearly = {-3.4028234e38},
    float[1,1,1,1,1] deep = {0}"""
QKV = "float[2,4,3,2] q, float[2,4,3,2] k, float[2,4,3,2] v"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) r = MatMul(q, t) s = Mul(r, c) "
MIX = "p = Softmax(m) y = MatMul(p, v)"
GUARDED = "p = Softmax(m) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
PLAIN = SCORES + "p = Softmax(s) y = MatMul(p, v)"


model = template("$inputs", "float[$result] y", CONSTANTS, inputs=QKV, result="2,4,3,2")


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
        (PLAIN.replace("r, c", "r, huge"), QKV),
        (PLAIN.replace("Mul(r, c)", "Div(c, r)"), QKV),
        (
            SCORES
            + "m = Identity(s) "
            + GUARDED.replace("zero, p", "zero, u").replace("y =", "o =")
            + " e = ReduceMax(p) y = Add(o, e)",
            QKV + ", float[2,4,3,3] u",
        ),
        (
            SCORES + "m = Identity(s) " + GUARDED.replace("y =", "o =") + " e = ReduceMax(p) y = Add(o, e)",
            QKV,
        ),
        (SCORES + "p = Softmax(s) y = MatMul(v, p)", QKV.replace("2] v", "3] v")),
        (SCORES + "p = Softmax(s) n = IsNaN(p) w = Where(n, p, zero) y = MatMul(w, v)", QKV),
        (SCORES + "m = Identity(s) " + GUARDED.replace("IsNaN", "IsInf"), QKV),
        (SCORES + "m = Where(mask, s, fill) " + MIX, QKV + ", bool[3,3] mask, float fill"),
        (SCORES + "a = Add(s, causal) m = Where(mask, a, billion) " + MIX, QKV + ", bool[3,3] mask"),
        (SCORES + "m = Add(s, mask) " + MIX, QKV + ", float mask"),
        (SCORES + "a = Add(s, w) b = Add(a, w) d = Add(b, w) m = Add(d, w) " + MIX, QKV + ", float[3,3] w"),
        (PLAIN, "float[2,4,3,2] q, float[2,4,3,2] k, float[4,3,2] v"),
        (PLAIN, "float[4,3,2] q, float[2,4,3,2] k, float[2,4,3,2] v"),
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
    check(model(body, inputs, "2,4,3,?"), opset=23, target_opset=23, stays="attention")


@pytest.mark.parametrize("batch", ["", "2,2,2,"])
def test_other_ranks_stay(batch):
    inputs = ", ".join(f"float[{batch}3,3] {name}" for name in "qtv")
    check(model("m = MatMul(q, t) " + MIX, inputs, batch + "3,3"), opset=23, stays="attention")


@pytest.mark.parametrize("name", "qkv")
def test_an_unknown_rank_stays(name):
    body = f"{name} = Squeeze(u) " + PLAIN
    text = model(body, QKV.replace(f"2,4,3,2] {name}", "b,4,3,2] u"))
    check(text, opset=23, target_opset=23, stays="attention", feeds=[make_feeds(parse(text), 0)])


def test_keys_of_unknown_rank_stay():
    text = model("t = Squeeze(u) m = MatMul(q, t) " + MIX, QKV.replace("2,4,3,2] k", "b,4,2,3] u"))
    check(text, opset=23, target_opset=23, stays="attention", feeds=[make_feeds(parse(text), 0)])


def test_keys_and_values_of_lower_rank_stay():
    text = model("m = MatMul(q, t) " + MIX, "float[2,2,3,2] q, float[2,2,3] t, float[2,3,2] v", "2,2,3,2")
    check(text, opset=23, stays="attention")


@pytest.mark.parametrize("shapes", ["0,4,3,2 0,4,3,2", "2,4,0,2 2,4,3,2"])
def test_empty_tensors_stay_even_with_a_target_opset(shapes):
    queries, keys = shapes.split()
    text = model(PLAIN, f"float[{queries}] q, float[{keys}] k, float[{keys}] v", queries)
    check(text, opset=23, target_opset=23, stays="attention")


def test_kept_weights_hold_their_guard():
    text = model(SCORES + "m = Identity(s) " + GUARDED)
    for name in "pnw":
        check(text, opset=23, target_opset=23, keep=name, stays="attention")


def test_a_guard_in_a_branch_stays():
    branch = GUARDED.removeprefix("p = Softmax(m)").replace("y =", "z =")
    body = f"""{SCORES} p = Softmax(s) y = If(b) <then_branch = a () => (float[2,4,3,2] z) {{ {branch} }},
        else_branch = e () => (float[2,4,3,2] f) {{ f = Abs(v) }}>"""
    check(model(body, QKV + ", bool b"), opset=23, target_opset=23, stays="attention")


def test_a_constant_condition_that_hides_a_whole_row():
    body = "seen = Equal(holed, zero) m = Where(seen, s, lowest) "
    check(model(SCORES + body + MIX), opset=23, target_opset=23, fires="attention")


def test_a_guard_that_adds_rank_stays():
    body = SCORES + "m = Identity(s) " + GUARDED.replace("zero", "deep")
    check(model(body, result="1,2,4,3,2"), opset=23, target_opset=23, stays="attention")


@pytest.mark.parametrize("shape", ["3", "2,1,1,3", "3,1"])
def test_a_fill_does_not_lend_its_shape_to_the_mask(shape):
    body = "size = Shape(causal) fill = Expand(billion, size) m = Where(mask, s, fill) "
    text = model(SCORES + body + MIX, f"{QKV}, bool[{shape}] mask")
    check(text, opset=23, target_opset=23, fires="attention")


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
        "f = Cast<to=11>(mask) d = Mul(f, nearly) b = Cast<to=1>(d) m = Add(s, b) " + MIX,
        "f = Cast<to=1>(mask) b = Log(f) m = Add(s, b) " + GUARDED,
        "f = Cast<to=11>(mask) l = Log(f) b = Cast<to=1>(l) m = Add(s, b) " + GUARDED,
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
    source = layers("y = Neg(q5)")
    result = check(source, target_opset=23, feeds=[make_feeds(source, 0)])
    assert op_types(result).count("Attention") == 5
    assert len(op_types(result)) < len(op_types(source))


def layers(rest, inputs="", count=5, masking="Add(sN, mask)", length="l", keys="n"):
    """Layers that only pay for their mask together. `rest` reads the result of the last, such as q5."""
    layer = f"sN = MatMul(qM, t) mN = {masking} pN = Softmax(mN) qN = MatMul(pN, v) "
    body = "".join(layer.replace("N", str(n + 1)).replace("qM", f"q{n}") for n in range(count))
    given = f"float[2,4,{length},2] q0, float[2,4,2,{keys}] t, float[2,4,{keys},2] v, float[{keys}] mask"
    return parse(model(body + rest, given + inputs, "2,4,?,?"), 23)


def test_too_few_layers_do_not_pay_for_their_mask():
    check(layers("y = Neg(q3)", count=3), target_opset=23, stays="attention")


def test_a_layer_that_may_be_empty_does_not_join_the_others():
    source = layers(SIXTH + MIX.replace("v)", "w)"), ", float[2,4,3,e] w", length=3, keys=3)
    assert op_types(check(source)).count("Attention") == 5


def test_a_mask_is_shared_on_either_side_of_its_add():
    source = layers("s = MatMul(q5, t) m = Add(mask, s) " + MIX)
    assert op_types(check(source, target_opset=23, feeds=[make_feeds(source, 0)])).count("Attention") == 6


def test_a_mask_that_is_the_queries_of_another_attention():
    rest = "m = MatMul(row, t) p = Softmax(m) o = MatMul(p, v) y = Add(o, q5)"
    source = layers(rest, ", float[2,4,1,2] row", masking="Add(sN, row)", keys=2)
    assert op_types(check(source, target_opset=23, feeds=[make_feeds(source, 0)])).count("Attention") == 6


def test_a_condition_is_not_shared_with_its_opposite():
    rest = "s = MatMul(q5, t) m = Where(seen, billion, s) " + MIX
    source = layers(rest, ", bool[n] seen", masking="Where(seen, sN, billion)")
    given = make_feeds(source, 0) | {"seen": np.array([True, False, True])}
    assert op_types(check(source, target_opset=23, feeds=[given])).count("Attention") == 5


SIXTH = "s = MatMul(q5, t) m = Add(s, mask) "
BRANCH = """y = If(b) <then_branch = a () => (float[2,4,l,2] z) {{ {} p = Softmax(m) z = MatMul(p, v) }},
    else_branch = e () => (float[2,4,l,2] f) {{ f = Abs(q5) }}>"""


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        (SIXTH.replace("Add", "Mul") + MIX, ""),
        (SIXTH + "p = Relu(m) y = MatMul(p, v)", ""),
        (SIXTH + MIX.replace("Softmax", "Softmax<axis=2>"), ""),
        ("o = Concat<axis=2>(q5, q5) " + SIXTH.replace("q5", "o") + MIX, ""),
        (BRANCH.format(SIXTH), ", bool b"),
    ],
)
def test_other_users_of_a_mask_do_not_share_it(body, inputs):
    source = layers(body, inputs=inputs)
    result = check(source, target_opset=23, feeds=[make_feeds(source, 0), make_feeds(source, 1)])
    assert op_types(result).count("Attention") == 5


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


FUSED = "y = Attention(q, k, v)"
ONE_HEAD = "float[2,4,3,2] q, float[2,1,3,2] k0, float[2,1,3,2] v0"
BROADCAST = "k = Expand(k0, flat) v = Expand(v0, flat) "


def test_one_head_that_is_broadcast():
    check(model(BROADCAST + FUSED, ONE_HEAD), "Attention", opset=23)


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        (BROADCAST + FUSED, ONE_HEAD.replace("[2,1", "[1,1")),
        (BROADCAST + "y = Attention<q_num_heads=4, kv_num_heads=4>(q, k, v)", ONE_HEAD),
        (repeat("k") + repeat("v") + FUSED, GROUPED.replace("2,2,3,2", "1,4,3,2")),
        (repeat("k", "three") + repeat("v", "three") + FUSED, GROUPED.replace("2,2,3,2", "2,1,2,3,2")),
        (BROADCAST + "o, keys, values = Attention(q, k, v) y = Add(o, keys)", ONE_HEAD),
        (BROADCAST + 'y, keys, values = Attention(q, k, v, "", q, q)', ONE_HEAD),
        (repeat("k") + "v = Expand(v0, flat) " + FUSED, GROUPED.replace("2,3,2] v0", "1,3,2] v0")),
        (repeat("k") + repeat("v") + FUSED, GROUPED.replace("2,2,3,2", "2,2,1,6")),
    ],
)
def test_other_repeats_are_not_groups(body, inputs):
    check(model(body, inputs), opset=23, stays="attention_grouped_heads")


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


SPLIT = split("q", "a") + split("k", "b") + split("v", "d")
AROUND = SPLIT + "o = Attention(q, k, v) y = Transpose<perm=[0,2,1,3]>(o)"


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        (AROUND.replace("[0,2,1,3]>(o)", "[2,0,1,3]>(o)"), PACKED),
        (SPLIT + "o = Attention(q, k, v) s = Constant<value_ints=[2,3,4,2]>() y = Reshape(o, s)", PACKED),
        (SPLIT + FUSED, PACKED.replace("3", "1")),
        (AROUND.replace("o = Attention(q, k, v)", "o, keys, values = Attention(q, k, v)"), PACKED),
    ],
)
def test_heads_that_are_not_merged_stay(body, inputs):
    check(model(body, inputs, "?,?,?,?"), opset=23, stays="attention_packed_heads")


@pytest.mark.parametrize("name", ["q", "k4", "o"])
def test_heads_that_are_kept_stay(name):
    check(model(AROUND, PACKED, "2,3,4,2"), opset=23, keep=name, stays="attention_packed_heads")


def test_empty_heads_stay():
    inputs = ", ".join(f"float[2,3,0] {name}" for name in "abd")
    body = "none = Constant<value_ints=[2,3,4,0]>() " + AROUND.replace("heads", "none")
    body = body.replace("Reshape", "Reshape<allowzero=1>")
    source = parse(model(body, inputs, "2,3,4,0"), 23)
    assert "attention_packed_heads" not in fired_on_malformed(source, passes="operators")


def test_queries_from_a_transpose_of_unknown_rank():
    text = model(
        "z = Squeeze(u) e = Transpose(z) q = Reshape(e, flat) " + PLAIN, QKV.replace("2,4,3,2] q", "b,24] u")
    )
    check(text, "Squeeze Transpose Reshape Attention", opset=23, feeds=[make_feeds(parse(text), 0)])


def test_a_repeat_of_unknown_rank_is_no_group():
    body = "e = Expand(k0, sizes) k = Reshape(e, flat) v = Expand(v0, flat) " + FUSED
    text = model(body, ONE_HEAD + ", int64[n] sizes")
    given = make_feeds(parse(text), 0) | {"sizes": np.array([4, 1, 1, 1, 1])}
    check(text, opset=23, stays="attention_grouped_heads", feeds=[given])


@pytest.mark.parametrize("factor", ["minus", "huge"])
def test_a_negative_or_extreme_factor_stays_out_of_the_scale(factor):
    body = f"e = Mul({factor}, a) " + AROUND.replace("(a,", "(e,")
    check(model(body, PACKED, "2,3,4,2"), "Mul Attention Reshape", opset=23)


@pytest.mark.parametrize("shapes", ["h,1 1,1 1,1", "4,1 h,1 h,1", "1,n 1,n 1,2", "1,2 1,2 1,n"])
def test_heads_of_unknown_number_or_size_stay(shapes):
    inputs, body = [], ""
    for name, (heads, _, size) in zip("qkv", shapes.split(), strict=True):
        hidden, axis = (heads, "three") if size == "1" else (size, "two")
        inputs.append(f"float[2,3,{hidden}] {name}3")
        body += split(name, f"{name}3", axis).replace("Reshape", "Unsqueeze")
    text = model(body + AROUND.removeprefix(SPLIT), ", ".join(inputs), "2,3,?,?")
    check(text, opset=23, stays="attention_packed_heads", feeds=[make_feeds(parse(text), 0)])


@pytest.mark.parametrize(
    ("shape", "perm"), [("2,4,2,3", "0,1,3,2"), ("8,6", "1,0"), ("2,4,6", "1,0,2"), ("2,3,4,2", "0,2,1,3")]
)
def test_queries_that_are_transposed_and_then_reshaped(shape, perm):
    body = f"e = Transpose<perm=[{perm}]>(u) w = Reshape(e, flat) q = Mul(w, c) " + PLAIN
    result = check(model(body, QKV.replace("2,4,3,2] q", shape + "] u")), opset=23, fires="attention")
    assert "Mul" not in op_types(result)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[0,2,1,3]>(o)", "[2,0,1,3]>(o)"),
        (split("v", "d"), "v = Reshape(d, rows) "),
        ("(d, heads)", "(w, heads)"),
    ],
)
def test_transposes_that_stay_do_not_pay_for_the_mask(old, new):
    body = (
        "rows = Constant<value_ints=[2,4,5,2]>() "
        + SPLIT
        + SCORES.replace("Mul(r, c)", "Add(r, mask)")
        + MERGE
    )
    text = model(body.replace(old, new), PACKED + ", float[3,5] mask, float[2,5,4,2] w", "?,?,8")
    check(text, opset=23, stays="attention")


def test_key_lengths_stay_with_their_heads():
    text = model(BROADCAST + 'y = Attention(q, k, v, "", "", "", n)', ONE_HEAD + ", int64[2] n")
    given = make_feeds(parse(text), 0) | {"n": np.array([2, 3])}
    check(text, opset=24, stays="attention_grouped_heads", feeds=[given])


HALF_SCORES = "t = Transpose<perm=[0,1,3,2]>(k) r = MatMul(q, t)"


def test_a_mask_that_is_cast_from_integers():
    text = f"""g (float16[1,2,3,4] q, float16[1,2,3,4] k, uint8[3,3] i) => (float16[1,2,3,4] y) {{
        {HALF_SCORES} b = Cast<to=10>(i) m = Add(r, b) p = Softmax(m) y = MatMul(p, k) }}"""
    check(text, fires="attention", opset=23)


def test_a_mask_in_a_narrower_type_than_the_values():
    text = f"""g (float16[1,2,3,4] q, float16[1,2,3,4] k, float16[3,3] b, float[1,2,3,4] v)
        => (float[1,2,3,4] y) {{
        {HALF_SCORES} m = Add(r, b) w = Cast<to=1>(m) p = Softmax(w) y = MatMul(p, v) }}"""
    assert "Attention" not in op_types(check(text, opset=23))
