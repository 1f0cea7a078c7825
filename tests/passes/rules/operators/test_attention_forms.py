"""Attention in float16, with a cache, and with a causal mask."""

import numpy as np
import pytest
from harness import check, make_feeds, nodes, op_types, parse
from templates import template

import onnxlathe

CONSTANTS = """float c = {0.5}, float zero = {0}, float one = {1}, float void = {-inf}, float mild = {-3},
    float lowest = {-3.4028234663852886e38}, float billion = {-1e9}, float low = {-65504}, int64 i0 = {0},
    int64 i1 = {1}, int64 i2 = {2}, int64[1] a1 = {1}, int64[4] heads = {0,0,2,4}, int64[3] merged = {0,0,8},
    float[3,3] causal = {0,-inf,-inf, 0,0,-inf, 0,0,0},
    float[3,3] holed = {0,-inf,-inf, 0,0,-inf, 0,-inf,0}"""
model = template("$inputs", "$outputs", CONSTANTS, inputs="", outputs="float[b,2,?,4] y")
TARGET = {"opset": 23, "target_opset": 23}


def fitting(text, *sizes, **given):
    """Inputs for each dictionary of sizes, since Attention takes no empty ones."""
    random, feeds = np.random.default_rng(0), []
    for each in sizes or ({},):
        each, feed = {"b": 2, "s": 3, "t": 5, "p": 2} | each, {}
        for value in parse(text, 23).graph.input:
            tensor = value.type.tensor_type
            shape = [each.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            feed[value.name] = random.standard_normal(shape).astype("f2" if tensor.elem_type == 10 else "f4")
        feeds.append(feed | given)
    return feeds


def fused(result):
    (node,) = (node for node in nodes(result.graph) if node.op_type == "Attention")
    return node, {attribute.name: attribute.i for attribute in node.attribute}


def refusals(text):
    found = []

    class Listener(onnxlathe.Observer):
        def refused(self, rule, op, reason):
            found.append(f"{rule}: {reason}")

    onnxlathe.optimize(parse(text, 23), target_opset=23, observers=[Listener()])
    return "\n".join(found)


HALVES = "float16[b,2,s,4] q, float16[b,2,t,4] k, float16[b,2,t,4] v"
HALF = "float16[b,2,s,4] y"
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k) r = MatMul(q, kt) "
MIX = "p = Softmax(m) y = MatMul(p, v)"
GUARDED = "p = Softmax(m) n = IsNaN(p) z = CastLike(zero, p) w = Where(n, z, p) y = MatMul(w, v)"
WIDE_SOFTMAX = "u = Cast<to=1>(m) p = Softmax(u) w = Cast<to=10>(p) y = MatMul(w, v)"


@pytest.mark.parametrize(("tail", "precision"), [(MIX, None), (WIDE_SOFTMAX, 1)])
def test_float16(tail, precision):
    text = model(SCORES + "h = Cast<to=10>(c) m = Mul(r, h) " + tail, HALVES, HALF)
    result = check(text, "Attention", feeds=fitting(text), **TARGET)
    assert fused(result)[1].get("softmax_precision") == precision


@pytest.mark.parametrize("tail", [MIX, GUARDED, WIDE_SOFTMAX])
@pytest.mark.parametrize("fill", [-65504, -1e4, -np.inf])
def test_fully_masked_rows_in_float16(tail, fill):
    mask = np.array([[fill] * 5, [0.3, fill, -1, 0, 0], [-np.inf, *[fill] * 4]], np.float16)
    text = model(SCORES + "m = Add(r, mask) " + tail, HALVES + ", float16[s,t] mask", HALF)
    # The source's own sum keeps 8 bits of a score's fraction beside 65504, so the scores are whole.
    feeds = [f | {"q": f["q"].round(), "k": f["k"].round()} for f in fitting(text, mask=mask)]
    check(text, fires="attention", feeds=feeds, **TARGET)


@pytest.mark.parametrize(("fill", "outcome"), [("void", "fires"), ("low", "stays")])
def test_a_selected_fill_in_float16(fill, outcome):
    text = model(
        f"{SCORES} f = Cast<to=10>({fill}) m = Where(mask, r, f) {GUARDED}", HALVES + ", bool[s,t] mask", HALF
    )
    check(text, feeds=fitting(text, mask=np.tri(3, 5, -1, bool)), **TARGET, **{outcome: "attention"})


def test_float16_scores_with_a_float32_result_are_not_narrowed():
    body = SCORES + "u = Cast<to=1>(r) m = Add(u, mask) v = Cast<to=1>(h) " + GUARDED
    text = model(body, HALVES.replace("] v", "] h") + ", float[s,t] mask")
    feeds = [f | {"q": f["q"].round(), "k": f["k"].round()} for f in fitting(text)]
    check(text, "Cast Mul Cast Cast Attention", feeds=feeds, **TARGET)


def test_a_rounding_of_float32_scores_stays():
    body = SCORES + "h = Cast<to=10>(r) m = Cast<to=1>(h) " + MIX
    text = model(body, HALVES.replace("float16", "float"))
    check(text, stays="attention", feeds=fitting(text), **TARGET)


@pytest.mark.parametrize("masking", ["a = Where(mask, zero, void) m = Add(r, a)", "m = Where(mask, r, void)"])
def test_a_guarded_switch_is_a_boolean_mask(masking):
    text = model(f"{SCORES} {masking} {GUARDED}", HALVES.replace("float16", "float") + ", bool[s,t] mask")
    check(text, "Attention", feeds=fitting(text, mask=np.tri(3, 5, -1, bool)), **TARGET)


@pytest.mark.parametrize(
    ("body", "inputs", "reason"),
    [
        ("m = Identity(r) " + MIX, HALVES.replace("float16", "bfloat16"), "has no Attention for bf"),
        ("m = Identity(r) " + MIX, HALVES.replace("[b,2,s", "[a,2,s"), "may differ in batch"),
        ("m = Add(r, mask) " + MIX, HALVES + ", float16[n,t] mask", "may broadcast the scores"),
        ("p = Softmax<axis=2>(r) y = MatMul(p, v)", HALVES, "not over the keys"),
        ("p = Softmax(r) o = MatMul(p, v) e = ReduceMax(p) y = Add(o, e)", HALVES, "another use"),
    ],
)
def test_a_near_miss_gives_its_reason(body, inputs, reason):
    assert reason in refusals(model(SCORES + body, inputs, inputs.split("[")[0] + "[?,?,?,?] y"))


NEW = "float[b,2,s,4] q, float[b,2,s,4] k0, float[b,2,s,4] v0"
PAST = ", float[b,2,p,4] pk, float[b,2,p,4] pv"
PRESENT = "float[b,2,?,4] y, float[b,2,?,4] k, float[b,2,?,4] v"
APPEND = "k = Concat<axis=2>(pk, k0) v = Concat<axis=-2>(pv, v0) "
CACHED = APPEND + "y = Attention(q, k, v)"
STEPS = {}, {"p": 0}, {"s": 1}, {"s": 1, "p": 0}


def test_cache():
    text = model(CACHED, NEW + PAST, PRESENT)
    check(text, "Attention", opset=23, feeds=fitting(text, *STEPS))


@pytest.mark.parametrize("past", ["t,2,p,4", "b,t,p,4", "b,2,p,t"])
def test_an_empty_past_may_have_another_shape(past):
    text = model(CACHED, NEW + PAST.replace("b,2,p,4", past), PRESENT)
    check(text, opset=23, stays="attention_cache", feeds=fitting(text, {"p": 0}))


@pytest.mark.parametrize(
    ("body", "inputs", "outputs"),
    [
        (CACHED.replace("Attention", "Attention<is_causal=1>"), NEW + PAST, PRESENT),
        (CACHED, NEW + PAST, "float[b,2,s,4] y"),
        (CACHED, NEW.replace("s,4] q", "t,4] q") + PAST, PRESENT),
        (CACHED.replace("(pv, v0)", "(v0, pv)"), NEW + PAST, PRESENT),
        (CACHED.replace("(pv, v0)", "(pv, v0, v0)").replace("(pk, k0)", "(pk, k0, k0)"), NEW + PAST, PRESENT),
        (APPEND + "e = ReduceMax(k) f = Add(q, e) y = Attention(f, k, v)", NEW + PAST, PRESENT),
        (APPEND + "y = Attention(q, k, k)", NEW + PAST, PRESENT),
        (
            "k = Concat<axis=0>(k0, v0) v = Concat<axis=0>(v0, k0) "
            "f = Concat<axis=0>(q, q) y = Attention(f, k, v)",
            NEW,
            PRESENT.replace("b", "?"),
        ),
    ],
)
def test_other_concats_are_no_cache(body, inputs, outputs):
    text = model(body, inputs, outputs)
    check(text, opset=23, stays="attention_cache", feeds=fitting(text))


@pytest.mark.parametrize(("scaled", "left"), [("", "Attention"), ("q", "Attention"), ("k0", "Mul Attention")])
@pytest.mark.parametrize("length", "s1")
def test_packed_heads_with_a_cache(scaled, left, length):
    body = ""
    for name in ("q", "k0", "v0"):
        body += f"X2 = {'Mul(X3, c)' if name == scaled else 'Identity(X3)'} ".replace("X", name)
        body += "X4 = Reshape(X2, heads) X = Transpose<perm=[0,2,1,3]>(X4) ".replace("X", name)
    body += APPEND + "o = Attention(q, k, v) u = Transpose<perm=[0,2,1,3]>(o) y = Reshape(u, merged)"
    inputs = "float[b,s,8] q3, float[b,s,8] k03, float[b,s,8] v03" + PAST
    text = model(body, inputs, PRESENT.replace("b,2,?,4] y", "b,s,8] y")).replace("b,s,8", f"b,{length},8")
    check(text, left, opset=23, feeds=fitting(text, *STEPS))


POSITIONS = """ps = Shape(pk) past = Gather(ps, i2) ks = Shape(k) total = Gather(ks, i2) qs = Shape(q)
    length = Gather(qs, i2) at = Range(past, total, i1) rows = Unsqueeze(at, a1)
    columns = Range(i0, total, i1) """
DECODER = APPEND + SCORES + POSITIONS
SEEN = "seen = LessOrEqual(columns, rows) "
ONES = """h = Shape<start=2, end=3>(q) w0 = Shape<start=2, end=3>(pk) w1 = Add(h, w0)
    size = Concat<axis=0>(h, w1) full = Expand(lowest, size) next = Add(past, i1) """


@pytest.mark.parametrize(
    "masking",
    [
        SEEN + "m = Where(seen, r, void) ",
        SEEN + "a = Where(seen, zero, lowest) m = Add(r, a) ",
        "seen = GreaterOrEqual(rows, columns) m = Where(seen, r, billion) ",
        "late = Greater(columns, rows) f = Cast<to=1>(late) a = Mul(f, lowest) m = Add(r, a) ",
        "late = Less(rows, columns) m = Where(late, lowest, r) ",
        ONES + "a = Trilu(full, next) m = Add(r, a) ",
    ],
)
@pytest.mark.parametrize("tail", [MIX, GUARDED])
def test_causal(masking, tail):
    text = model(DECODER + masking + tail, NEW + PAST, PRESENT)
    assert fused(check(text, "Attention", feeds=fitting(text, *STEPS), **TARGET))[1]["is_causal"]


@pytest.mark.parametrize(
    "masking",
    [
        "seen = Less(columns, rows) m = Where(seen, r, lowest) ",
        "seen = GreaterOrEqual(columns, rows) m = Where(seen, r, lowest) ",
        "top = Sub(rows, past) seen = LessOrEqual(columns, top) m = Where(seen, r, lowest) ",
        "far = Mul(columns, i2) seen = LessOrEqual(far, rows) m = Where(seen, r, lowest) ",
        SEEN + "a = Where(seen, zero, mild) m = Add(r, a) ",
        SEEN + "m = Where(seen, lowest, r) ",
        SEEN + "real = Greater(columns, i0) both = And(seen, real) m = Where(both, r, lowest) ",
        ONES + "a = Trilu(full, past) m = Add(r, a) ",
        ONES + "a = Trilu<upper=0>(full, next) m = Add(r, a) ",
    ],
)
def test_other_masks_are_not_causal(masking):
    text = model(DECODER + masking + GUARDED, NEW + PAST, PRESENT)
    check(text, fires="attention", stays="causal_attention", feeds=fitting(text, *STEPS), **TARGET)


def test_a_past_that_is_no_operand_shifts_the_diagonal():
    text = model(DECODER + SEEN + "m = Where(seen, r, void) " + MIX, NEW + PAST)
    check(text, fires="attention", stays="causal_attention", feeds=fitting(text, *STEPS), **TARGET)


def test_causal_with_a_past_needs_a_target_opset():
    text = model(APPEND + POSITIONS + SEEN + "y = Attention(q, k, v, seen)", NEW + PAST, PRESENT)
    check(text, opset=23, fires="attention_cache", stays="causal_attention", feeds=fitting(text, *STEPS))
    check(text, "Attention", feeds=fitting(text, *STEPS), **TARGET)


def test_causal_in_float16():
    body = DECODER + SEEN + "f = Cast<to=10>(low) m = Where(seen, r, f) " + WIDE_SOFTMAX
    text = model(body, (NEW + PAST).replace("float", "float16"), PRESENT.replace("float", "float16"))
    check(text, "Attention", fires="causal_attention", feeds=fitting(text, *STEPS), **TARGET)


@pytest.mark.parametrize(("mask", "outcome"), [("causal", "fires"), ("holed", "stays")])
def test_a_constant_mask(mask, outcome):
    text = model(f"y = Attention(q, k0, v0, {mask})", NEW.replace("s,", "3,").replace("b", "2"))
    result = check(text, opset=25, feeds=make_feeds(parse(text), 0), **{outcome: "causal_attention"})
    assert op_types(result) == ["Attention"]


@pytest.mark.parametrize(
    ("mask", "options", "outcome"),
    [
        ("float[2,2] c = {0, -inf, 0, 0}", {}, "stays"),
        ("float[2,2] c = {0, -inf, 0, 0}", {"target_opset": 23}, "fires"),
        ("bool[2,2] c = {1, 0, 1, 1}", {}, "fires"),
    ],
)
def test_an_infinite_score_under_a_float_mask_stays_nan(mask, options, outcome):
    inputs = ", ".join(f"float[1,1,2,1] {name}" for name in "qkv")
    text = f"g ({inputs}) => (float[1,1,2,1] y) <{mask}> {{ y = Attention(q, k, v, c) }}"
    feeds = dict.fromkeys("qkv", np.ones((1, 1, 2, 1), np.float32))
    infinite = feeds | {"k": np.float32([1, np.inf]).reshape(1, 1, 2, 1)}
    check(text, opset=23, feeds=feeds if options else infinite, **{outcome: "causal_attention"}, **options)


def test_a_fill_that_a_score_may_outweigh_needs_a_target_opset():
    body = "seen = Equal(causal, zero) m = Where(seen, zero, billion) y = Attention(q, k0, v0, m)"
    text = model(body, NEW.replace("s,", "3,"))
    check(text, opset=23, stays="causal_attention", feeds=fitting(text))
    check(text, fires="causal_attention", feeds=fitting(text), **TARGET)


@pytest.mark.parametrize(("batch", "outcome"), [("b", "stays"), ("2", "fires")])
def test_packed_heads_of_doubles_cannot_be_empty(batch, outcome):
    text = f"""g (double[{batch},3,8] x) => (double[{batch},3,8] y)
        <int64[4] heads = {{0,0,2,4}}, int64[3] merged = {{0,0,8}}> {{
        r = Reshape(x, heads) q = Transpose<perm=[0,2,1,3]>(r) o = Attention(q, q, q)
        u = Transpose<perm=[0,2,1,3]>(o) y = Reshape(u, merged) }}"""
    check(text, opset=23, **{outcome: "attention_packed_heads"})
