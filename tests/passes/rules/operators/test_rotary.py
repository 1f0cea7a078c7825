import pytest
from harness import enabling, op_types

check = enabling("operators")
CONSTANTS = """int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] i9 = {99},
    int64[1] last = {-1}, int64[4] flat = {0,0,0,4}, int64[5] twice = {1,1,1,1,2},
    int64[5] paired = {0,0,0,2,2}, int64 zero = {0}, int64 one = {1},
    float[3,4] even = {1,2,1,2, 3,4,3,4, 5,6,5,6}, float[3,4] odd = {1,2,1,2, 3,4,3,4, 5,6,5,7}"""
DOUBLED = "e = Concat<axis=-1>(f, f) cos = Cos(e) sin = Sin(e) "
REPEATED = "u = Unsqueeze(f, last) w = Expand(u, twice) e = Reshape(w, flat) cos = Cos(e) sin = Sin(e) "
SINGLE = "cos = Cos(f) sin = Sin(f) "
HALVES = "Xa = Slice(X, i0, i2, last) Xb = Slice(X, i2, i9, last) "
ALTERNATE = "Xa = Slice(X, i0, i9, last, i2) Xb = Slice(X, i1, i9, last, i2) "
GATHERED = "Xr = Reshape(X, paired) Xa = Gather<axis=4>(Xr, zero) Xb = Gather<axis=-1>(Xr, one) "
UNBOUND = """Xr = Reshape(X, paired) Xm, Xn = Split<axis=-1, num_outputs=2>(Xr)
    Xa = Squeeze(Xm, last) Xb = Squeeze(Xn, last) """
JOIN = "Xj = Concat<axis=-1>(Xp, Xq) "
STACK = (
    "Xu = Unsqueeze(Xp, last) Xv = Unsqueeze(Xq, last) Xw = Concat<axis=-1>(Xu, Xv) Xj = Reshape(Xw, flat) "
)
TURN = "Xp = Neg(Xb) Xq = Identity(Xa) "
SUM = "Xc = Mul(X, cos) Xs = Mul(sin, Xj) Xy = Add(Xc, Xs) "
PAIRS = """X1 = Mul(Xa, cos) X2 = Mul(Xb, sin) Xp = Sub(X1, X2)
    X3 = Mul(cos, Xb) X4 = Mul(Xa, sin) Xq = Add(X3, X4) Xend """
ROTATE = HALVES + TURN + JOIN + SUM


def pairs(cut, join):
    return cut + PAIRS.replace("Xend", join) + "Xy = Identity(Xj) "


def model(tables, body, shape="b,2,s,4", angles="1,1,s,2", names="qk"):
    inputs, outputs = (", ".join(f"float[{shape}] {name}{end}" for name in names) for end in ("", "y"))
    bodies = " ".join(body.replace("X", name) for name in names)
    return f"g ({inputs}, float[{angles}] f) => ({outputs}) <{CONSTANTS}> {{ {tables} {bodies} }}"


@pytest.mark.parametrize(
    ("tables", "body"),
    [
        (DOUBLED, ROTATE),
        (REPEATED, ALTERNATE + TURN + STACK + SUM),
        (SINGLE, pairs(HALVES, JOIN)),
        (SINGLE, pairs(ALTERNATE, STACK)),
        (SINGLE, pairs(GATHERED, STACK)),
        (SINGLE, pairs(UNBOUND, STACK)),
    ],
)
@pytest.mark.parametrize(
    ("shape", "angles"), [("b,2,s,4", "1,1,s,2"), ("b,2,s,4", "b,1,s,2"), ("b,s,3,4", "b,s,1,2")]
)
def test_forms(tables, body, shape, angles):
    result = check(model(tables, body, shape, angles), opset=23)
    assert op_types(result).count("RotaryEmbedding") == 2


@pytest.mark.parametrize(("shape", "angles"), [("b,2,s,4", "s,2"), ("b,s,4", "1,s,2"), ("2,3,3,4", "3,1,2")])
def test_tables_of_lower_rank(shape, angles):
    check(model(DOUBLED, ROTATE, shape, angles, "qkrt"), opset=23, fires="rotary_embedding")


def test_tables_cut_from_a_longer_one():
    tables = "n = Shape<start=2, end=3>(q) k3 = Slice(even, i0, n, i0) cos = Cos(k3) sin = Sin(k3) "
    check(model(tables, ROTATE, angles="1", names="qkr"), opset=23, fires="rotary_embedding")


def test_constant_tables():
    tables = "cos = Identity(even) sin = Neg(even) "
    check(model(tables, ROTATE, "2,2,3,4", "1"), "RotaryEmbedding RotaryEmbedding", opset=23)
    check(
        model(tables.replace("Neg(even", "Neg(odd"), ROTATE, "2,2,3,4", "1"),
        opset=23,
        stays="rotary_embedding",
    )


@pytest.mark.parametrize(
    "text",
    [
        model(SINGLE, ROTATE, angles="1,1,s,4"),
        model(REPEATED, ROTATE),
        model(DOUBLED, ALTERNATE + TURN + STACK + SUM),
        model("g = Neg(f) " + DOUBLED.replace("f, f", "f, g"), ROTATE),
        model(DOUBLED, ROTATE, angles="1,2,s,2"),
        model(DOUBLED, ROTATE.replace("Neg(Xb)", "Neg(Xa)").replace("Identity(Xa)", "Identity(Xb)")),
        model(DOUBLED, ROTATE.replace("i2", "i1")),
        model(DOUBLED, ROTATE.replace("Mul(X, cos)", "Mul(cos, cos)")),
        model(DOUBLED, ROTATE, names="q"),
        model(DOUBLED, ROTATE).replace("float", "double"),
        model(SINGLE, pairs(HALVES, JOIN).replace("Mul(Xa, sin)", "Mul(Xa, cos)")),
        model(SINGLE, pairs(HALVES, STACK)),
        model(SINGLE, pairs(GATHERED, JOIN)),
        model(SINGLE, pairs(GATHERED.replace("axis=4", "axis=3"), STACK)),
        model(DOUBLED, ROTATE, "1,2,s,4", "3,1,s,2")
        .replace("[1,2,s,4] qy", "[3,2,s,4] qy")
        .replace("[1,2,s,4] ky", "[3,2,s,4] ky"),
        model(SINGLE, pairs(ALTERNATE, JOIN)),
    ],
)
def test_lookalikes_stay(text):
    check(text, opset=23, stays="rotary_embedding")


def test_one_rotation_after_another():
    text = model(DOUBLED, ROTATE + "X_ = Identity(Xy) " + ROTATE.replace("X", "X_"), names="q")
    result = check(text.replace("] qy)", "] q_y)"), opset=23)
    assert op_types(result).count("RotaryEmbedding") == 2


@pytest.mark.parametrize(("start", "rest", "fires"), [("i4", 6, True), ("i2", 8, False)])
def test_partial_rotation(start, rest, fires):
    text = f"""g (float[b,2,s,6] x, float[b,s,2] cos, float[b,s,2] sin) => (float[b,2,s,{rest}] y)
        <{CONSTANTS}> {{
        a = Slice(x, i0, i4, last) z = Slice(x, {start}, i9, last)
        r = RotaryEmbedding(a, cos, sin) y = Concat<axis=3>(r, z) }}"""
    assert (op_types(check(text, opset=23)) == ["RotaryEmbedding"]) == fires
