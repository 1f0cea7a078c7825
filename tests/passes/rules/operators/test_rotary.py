import numpy as np
import pytest
from harness import enabling, make_feeds, op_types, parse
from templates import template

import onnxlathe

check = enabling("operators")
CONSTANTS = """int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] i9 = {99},
    int64[1] last = {-1}, int64[4] flat = {0,0,0,4}, int64[5] twice = {1,1,1,1,2},
    int64[5] paired = {0,0,0,2,2}, int64 zero = {0}, int64 one = {1},
    int64[1] i3 = {3}, int64[1] before = {-99}, int64[5] triples = {0,0,0,2,3}, int64[5] rows = {1,1,1,2,1},
    float[3] three = {1,2,3}, int64[4] order = {0,2,1,3}, float half = {0.5},
    float[3,4] even = {1,2,1,2, 3,4,3,4, 5,6,5,6}, float[3,4] odd = {1,2,1,2, 3,4,3,4, 5,6,5,7}"""
DOUBLED = "e = Concat<axis=-1>(f, f) cos = Cos(e) sin = Sin(e) "
REPEATED = "u = Unsqueeze(f, last) w = Expand(u, twice) e = Reshape(w, flat) cos = Cos(e) sin = Sin(e) "
SINGLE = "cos = Cos(f) sin = Sin(f) "
HALVES = "Xa = Slice(X, i0, i2, last) Xb = Slice(X, i2, i9, last) "
SPLIT = "Xa, Xb = Split<axis=-1, num_outputs=2>(X) "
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


def rotating(tables, body, shape="b,2,s,4", angles="1,1,s,2", names="qk", result=None):
    """A model that applies `body` to each of the inputs `names`, with tables made from the angles `f`."""
    inputs = "".join(f"float[{shape}] {name}, " for name in names) + f"float[{angles}] f"
    outputs = ", ".join(f"float[{result or shape}] {name}y" for name in names)
    return template(inputs, outputs, CONSTANTS, tables)(" ".join(body.replace("X", name) for name in names))


@pytest.mark.parametrize(
    ("tables", "body"),
    [
        (DOUBLED, ROTATE),
        (DOUBLED, SPLIT + TURN + JOIN + SUM),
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
    result = check(rotating(tables, body, shape, angles), opset=23)
    assert op_types(result).count("RotaryEmbedding") == 2


@pytest.mark.parametrize(("shape", "angles"), [("b,2,s,4", "s,2"), ("b,s,4", "1,s,2"), ("2,3,3,4", "3,1,2")])
def test_tables_of_lower_rank(shape, angles):
    check(rotating(DOUBLED, ROTATE, shape, angles, "qkrt"), opset=23, fires="rotary_embedding")


def test_tables_cut_from_a_longer_one():
    tables = "n = Shape<start=2, end=3>(q) k3 = Slice(even, i0, n, i0) cos = Cos(k3) sin = Sin(k3) "
    check(rotating(tables, ROTATE, angles="1", names="qkr"), opset=23, fires="rotary_embedding")


def test_constant_tables():
    tables = "cos = Identity(even) sin = Neg(even) "
    check(rotating(tables, ROTATE, "2,2,3,4", "1"), "RotaryEmbedding RotaryEmbedding", opset=23)
    check(
        rotating(tables.replace("Neg(even", "Neg(odd"), ROTATE, "2,2,3,4", "1"),
        opset=23,
        stays="rotary_embedding",
    )


@pytest.mark.parametrize(
    "text",
    [
        rotating(SINGLE, ROTATE, angles="1,1,s,4"),
        rotating(REPEATED, ROTATE),
        rotating(DOUBLED, ALTERNATE + TURN + STACK + SUM),
        rotating("g = Neg(f) " + DOUBLED.replace("f, f", "f, g"), ROTATE),
        rotating(DOUBLED, ROTATE, angles="1,2,s,2"),
        rotating(DOUBLED, ROTATE.replace("Neg(Xb)", "Neg(Xa)").replace("Identity(Xa)", "Identity(Xb)")),
        rotating(DOUBLED, ROTATE.replace("i2", "i1")),
        rotating(DOUBLED, ROTATE.replace("Mul(X, cos)", "Mul(cos, cos)")),
        rotating(DOUBLED, ROTATE, names="q"),
        rotating(DOUBLED, ROTATE).replace("float", "double"),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Mul(Xa, sin)", "Mul(Xa, cos)")),
        rotating(SINGLE, pairs(HALVES, STACK)),
        rotating(SINGLE, pairs(GATHERED, JOIN)),
        rotating(SINGLE, pairs(GATHERED.replace("axis=4", "axis=3"), STACK)),
        rotating(DOUBLED, ROTATE, "1,2,s,4", "3,1,s,2", result="3,2,s,4"),
        rotating(SINGLE, pairs(ALTERNATE, JOIN)),
        rotating(DOUBLED, ROTATE.replace("Neg(Xb)", "Abs(Xb)")),
        rotating(DOUBLED, "Xo = Abs(X) " + ROTATE.replace("Slice(X, i2", "Slice(Xo, i2")),
        rotating(DOUBLED, ROTATE.replace("i0, i2, last", "i1, before, last, last")),
        rotating(DOUBLED, ROTATE.replace("last", "i2").replace("=-1", "=2"), "b,2,4,4", "1,1,4,2"),
        rotating(
            DOUBLED, SPLIT.replace("-1", "2") + TURN + JOIN.replace("-1", "2") + SUM, "b,2,4,4", "1,1,4,2"
        ),
        rotating(DOUBLED, ROTATE, "b,h,s,4"),
        rotating(DOUBLED, ROTATE, "b,0,s,4"),
        rotating(DOUBLED, ROTATE, "s,4", "s,2"),
        rotating(DOUBLED, ROTATE, "b,2,2,s,4", "s,2"),
        rotating(SINGLE, ROTATE, angles="1,1,s,1"),
        rotating(SINGLE, ROTATE, "b,2,s,n", "1,1,s,1"),
        rotating("cos = Neg(three) sin = Abs(three) ", ROTATE.replace("i2", "i1"), "b,2,s,3"),
        rotating(SINGLE, pairs(HALVES, JOIN), angles="1,1,s,1"),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Xp, Xq", "Xq, Xp")),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Add(", "Mul(")),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Mul(cos, Xb)", "Mul(f, Xb)")),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Mul(Xa, sin)", "Mul(Xa, f)")),
        rotating(
            SINGLE + "t = ReduceMin<keepdims=0>(f) i = Cast<to=7>(t) z = Mod(i, last) n = Squeeze(z) ",
            pairs(GATHERED.replace("zero", "n"), STACK),
        ),
        rotating(REPEATED, ALTERNATE + TURN + STACK + SUM, "b,2,s,6")
        .replace("0,0,0,4", "0,0,0,6")
        .replace("1,1,1,1,2", "1,1,1,1,3"),
        rotating(
            "u = Slice(f, i0, i1, last) w = Expand(u, i2) " + DOUBLED.replace("f, f", "w, f"),
            ALTERNATE + TURN + STACK + SUM,
        ),
        rotating("cos = Cos(half) sin = Sin(half) ", ROTATE),
        rotating(DOUBLED, ROTATE.replace("Xy =", "Xz =") + "Xy = Mul(Xz, Xj)"),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Mul(Xa, cos)", "Add(Xa, cos)")),
        rotating(SINGLE, pairs(HALVES, JOIN).replace("Mul(Xb, sin)", "Add(Xb, sin)")),
        rotating(SINGLE, pairs(HALVES, "Xj = Mul(Xp, Xq) "), result="b,2,s,2"),
        rotating(SINGLE, pairs(ALTERNATE, STACK), "b,2,s,n", "1,1,s,1").replace("0,0,0,4", "0,0,0,-1"),
        rotating(SINGLE, pairs(GATHERED.replace("zero", "one"), STACK)),
        rotating(SINGLE, pairs(GATHERED.replace("Xr, one", "Xr, zero"), STACK)),
        rotating(SINGLE, pairs(UNBOUND.replace("Xm, Xn", "Xn, Xm"), STACK)),
        rotating(SINGLE, pairs(ALTERNATE, STACK.replace("last", "i3").replace("-1", "3"))),
        rotating(SINGLE, pairs(ALTERNATE, STACK.replace("last", "i3"))),
        rotating(SINGLE, pairs(GATHERED.replace("paired", "triples"), STACK), "b,2,s,6", result="b,2,s,4"),
        rotating(SINGLE, pairs(HALVES, JOIN), "1,2,s,4", "3,1,s,2", result="3,2,s,4"),
        rotating(REPEATED.replace("last", "i3").replace("twice", "rows"), ALTERNATE + TURN + STACK + SUM),
        rotating(
            REPEATED.replace("Expand(u, twice)", "Concat<axis=-1>(u, z)").replace("w =", "z = Neg(u) w ="),
            ALTERNATE + TURN + STACK + SUM,
        ),
    ],
)
def test_lookalikes_stay(text):
    check(text, opset=23, stays="rotary_embedding")


def test_pairs_that_are_reshaped_to_an_unknown_rank_stay():
    text = rotating(SINGLE, pairs(ALTERNATE, STACK.replace("flat", "sizes")), "2,2,3,4", "1,1,3,2")
    text = text.replace(") => (", ", int64[n] sizes) => (")
    given = make_feeds(parse(text), 0) | {"sizes": np.array([2, 3, 2, 4])}
    check(
        text.replace("[2,2,3,4] qy", "[?,?,?,?] qy").replace("[2,2,3,4] ky", "[?,?,?,?] ky"),
        opset=23,
        stays="rotary_embedding",
        feeds=[given],
    )


def test_a_column_that_is_kept_holds_its_rotation():
    text = rotating(SINGLE, pairs(ALTERNATE, STACK), "1,2,3,4", "1,1,3,2", names="q")
    check(text, opset=23, fires="rotary_embedding")
    check(text, opset=23, keep="qv", stays="rotary_embedding")


def test_an_empty_cut_is_no_column():
    cut = """Xr = Reshape(X, paired) Xm = Slice(Xr, i0, i0, last) Xn = Slice(Xr, i1, i2, last)
        Xa = Reshape(Xm, column) Xb = Squeeze(Xn, last) """
    tables = SINGLE + "column = Constant<value_ints=[0,2,3,2]>() "
    text = rotating(tables, pairs(cut, STACK), "0,2,3,4", "1,1,3,2")
    check(text, opset=23, passes="operators", stays="rotary_embedding")


def test_one_rotation_after_another():
    text = rotating(DOUBLED, ROTATE + "X_ = Identity(Xy) " + ROTATE.replace("X", "X_"), names="q")
    result = check(text.replace("] qy)", "] q_y)"), opset=23)
    assert op_types(result).count("RotaryEmbedding") == 2


@pytest.mark.parametrize(("start", "rest", "fires"), [("i4", 6, True), ("i2", 8, False)])
def test_partial_rotation(start, rest, fires):
    text = f"""g (float[b,2,s,6] x, float[b,s,2] cos, float[b,s,2] sin) => (float[b,2,s,{rest}] y)
        <{CONSTANTS}> {{
        a = Slice(x, i0, i4, last) z = Slice(x, {start}, i9, last)
        r = RotaryEmbedding(a, cos, sin) y = Concat<axis=3>(r, z) }}"""
    assert (op_types(check(text, opset=23)) == ["RotaryEmbedding"]) == fires


@pytest.mark.parametrize(
    ("step", "fires"),
    [
        ("e = Mul(half, d)", True),
        ("e = Transpose<perm=[1,0,2,3]>(d)", True),
        ("e = Gather<axis=2>(d, order)", True),
        ("e = Slice(d, last, before, i2, last)", True),
        ("e = Transpose<perm=[0,1,3,2]>(d)", False),
        ("e = Gather<axis=3>(d, order)", False),
        ("e = CumSum(d, last)", False),
        ("c = Concat<axis=-1>(d, f) e = Slice(c, i1, five, last)", False),
        ("c = Concat<axis=2>(f, f) e = Reshape(c, square)", False),
        ("c = Concat<axis=-1>(g, g) e = Reshape(c, square)", False),
    ],
)
def test_steps_between_the_doubling_and_the_tables(step, fires):
    tables = f"""five = Constant<value_ints=[5]>() square = Constant<value_ints=[1,1,4,4]>() g = Flatten(f)
        d = Concat<axis=-1>(f, f) {step} cos = Cos(e) sin = Sin(e) """
    result = check(rotating(tables, ROTATE, "1,2,4,4", "1,1,4,2"), opset=23)
    assert ("RotaryEmbedding" in op_types(result)) == fires


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("zy = Mul(z, sin)", "b,2,s,4"),
        ("zy = Add(z, sin)", "b,2,s,4"),
        ("m = Mul(z, sin) zy = Div(m, z)", "b,2,s,4"),
        ("m = Mul(z, sin) zy = Add(m, m)", "b,2,s,4"),
        ("other = Neg(cos) " + ROTATE.replace("cos", "other"), "b,2,s,4"),
        (ROTATE, "3,2,s,4"),
        (ROTATE, "b,h,s,4"),
    ],
)
def test_other_users_of_a_table_do_not_share_it(body, shape):
    text = rotating(DOUBLED + body.replace("X", "z"), ROTATE)
    text = text.replace(") => (", f", float[{shape}] z) => (float[{shape}] zy, ")
    assert op_types(check(text, opset=23)).count("RotaryEmbedding") == 2


def test_a_table_may_be_an_output():
    text = rotating(DOUBLED, ROTATE).replace("=> (", "=> (float[1,1,s,4] sin, ")
    check(text, opset=23, fires="rotary_embedding")


def test_a_kept_rotation_does_not_join_the_others():
    result = check(rotating(DOUBLED, ROTATE, names="qkr"), opset=23, keep="ry")
    assert op_types(result).count("RotaryEmbedding") == 2


PARTIAL = """a = Slice(x, i0, i4, last) z = Slice(x, i4, i9, last)
    r = RotaryEmbedding(a, cos, sin) y = Concat<axis=-1>(r, z)"""
TWO_AXES = """s = Constant<value_ints=[0,0]>() m = Constant<value_ints=[4,2]>()
    e = Constant<value_ints=[6,4]>() axes = Constant<value_ints=[3,1]>()
    a = Slice(x, s, m, axes) z = Slice(x, m, e, axes)"""


@pytest.mark.parametrize(
    ("body", "shape", "pairs"),
    [
        (PARTIAL.replace("Embedding", "Embedding<rotary_embedding_dim=2>"), "2,2,3,6", 1),
        (PARTIAL.replace("Embedding", "Embedding<num_heads=2>"), "2,3,8", 1),
        (PARTIAL, "2,2,3,7", 2),
        (PARTIAL.replace("z = Slice(x", "o = Abs(x) z = Slice(o"), "2,2,3,6", 2),
        (PARTIAL.replace("Slice(x, i4, i9, last)", "Abs(x)"), "2,2,3,6", 2),
        (PARTIAL.replace("Slice(x, i0, i4, last)", "Abs(x)"), "2,2,3,6", 3),
        (PARTIAL.replace("r, z", "r, z, z"), "2,2,3,6", 2),
        (PARTIAL.replace("-1", "1"), "2,2,3,8", 2),
        (PARTIAL.replace("i4", "i2").replace("last", "i1"), "2,4,3,4", 2),
        ("a, z = Split<axis=1, num_outputs=2>(x) " + PARTIAL.splitlines()[1], "2,4,3,4", 2),
        ("s = Concat<axis=0>(i4, n) a, z = Split<axis=3>(x, s) " + PARTIAL.splitlines()[1], "2,2,3,7", 2),
        (TWO_AXES + PARTIAL.splitlines()[1], "2,4,3,6", 2),
        (PARTIAL.replace("x, i4, i9", "x, n, i9"), "2,2,3,6", 2),
        (PARTIAL.replace("x, i4, i9", "x, i4, n"), "2,2,3,6", 2),
        (PARTIAL.replace("i9, last", "i9, last, n"), "2,2,3,8", 2),
        (PARTIAL.replace("i9, last", "i9, n"), "2,2,3,6", 2),
    ],
)
def test_other_concatenations_are_no_partial_rotation(body, shape, pairs):
    source = partial(body, shape, pairs)
    check(source, stays="partial_rotary_embedding", feeds=[make_feeds(source, 0) | {"n": np.array([3])}])


def partial(body, shape, pairs):
    free = ",".join("?" * len(shape.split(",")))
    tables = f"float[2,3,{pairs}] cos, float[2,3,{pairs}] sin"
    return parse(
        f"g (float[{shape}] x, {tables}, int64[1] n) => (float[{free}] y) <{CONSTANTS}> {{ {body} }}", 23
    )


@pytest.mark.parametrize(
    "body",
    [
        PARTIAL.replace("i4", "i2").replace("last", "i1"),
        PARTIAL.replace("i4, i9, last", "before, before, last, last"),
    ],
)
def test_slices_that_no_other_pass_has_simplified_are_no_partial_rotation(body):
    check(partial(body, "2,4,3,4", 2), passes="operators", stays="partial_rotary_embedding")


def test_an_empty_front_is_no_partial_rotation():
    """A rotary_embedding_dim of 0 would mean all of x."""
    source = partial(PARTIAL.replace("i4", "i0"), "2,2,3,4", 0)
    assert op_types(onnxlathe.optimize(source, passes="operators")) == op_types(source)


def test_an_odd_width_is_not_made_partial():
    """onnxruntime leaves the last element unwritten, so there are no values to compare."""
    source = """g (float[b,2,s,6] x, float[b,s,2] cos, float[b,s,2] sin) => (float[b,2,s,6] y)
        <int64[2] sizes = {5,1}> {
        a, z = Split<axis=3>(x, sizes) r = RotaryEmbedding(a, cos, sin) y = Concat<axis=3>(r, z) }"""
    assert op_types(onnxlathe.optimize(parse(source, 23))) == ["Split", "RotaryEmbedding", "Concat"]
