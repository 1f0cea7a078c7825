import numpy as np
import pytest
from harness import check, op_types, parse

RULE = "grouped_product"
CONSTANTS = """int64[1] two = {2}, int64[5] thrice = {1,1,3,1,1}, int64[4] along = {1,1,3,1},
    int64[4] heads = {1,3,1,1}, int64[6] picks = {0,0,0,1,1,1}, int64[6] turns = {0,1,0,1,0,1},
    int64[4] six = {1,3,1,1}, float half = {0.5}, int64[6] bounds = {0,0,0,0,0,0}"""
EXPAND = "u = Unsqueeze(k, two) e = Expand(u, thrice) r = Reshape<allowzero=1>(e, target)"
SCORES = "t = Transpose<perm=[0,1,3,2]>(r) y = MatMul(q, t)"


def grouped(body, q="b,6,s,64", k="b,2,t,64", opset=18, more=""):
    return parse(
        f"""g (float[{q}] q, float[{k}] k {more}) => (float[?,?,?,?] y) <{CONSTANTS}> {{
            sizes = Shape(k) target = Mul(sizes, six) {body} }}""",
        opset,
    )


def feeds(*sizes):
    random = np.random.default_rng(0)
    return [
        {"q": random.random((b, 6, s, 64), np.float32), "k": random.random((b, 2, t, 64), np.float32)}
        for b, s, t in sizes
    ]


EDGES = feeds((2, 3, 5), (1, 1, 1), (0, 2, 3), (2, 0, 3), (2, 3, 0), (0, 0, 0))


@pytest.mark.parametrize(
    "repeat",
    [
        EXPAND,
        EXPAND.replace("Expand", "Tile"),
        EXPAND.replace("Expand(u, thrice)", "Concat<axis=2>(u, u, u)"),
        "e = Tile(k, along) r = Reshape<allowzero=1>(e, target)",
        "r = Gather<axis=1>(k, picks)",
    ],
)
def test_each_way_to_repeat_heads(repeat):
    result = check(grouped(f"{repeat} {SCORES}"), fires=RULE, feeds=EDGES)
    assert not {"Expand", "Tile"} & set(op_types(result))


@pytest.mark.parametrize(
    "repeat",
    [
        "r = Tile(k, heads)",
        "r = Gather<axis=1>(k, turns)",
        "n = Neg(k) u = Unsqueeze(k, two) w = Unsqueeze(n, two) e = Concat<axis=2>(u, w, u) "
        "r = Reshape<allowzero=1>(e, target)",
        "at = Constant<value_ints=[3]>() by = Constant<value_ints=[1,1,1,3,1]>() "
        "u = Unsqueeze(k, at) e = Expand(u, by) r = Reshape<allowzero=1>(e, target)",
    ],
)
def test_other_orders_stay(repeat):
    check(grouped(f"{repeat} {SCORES}"), stays=RULE, feeds=EDGES[:2])


def test_a_whole_attention_with_a_mask():
    body = f"""{EXPAND} t = Transpose<perm=[0,1,3,2]>(r) p = MatMul(q, t) m = Add(p, mask)
        w = Softmax(m) y = MatMul(w, r)"""
    assert "Expand" not in op_types(check(grouped(body, more=", float[b,1,s,t] mask"), fires=RULE))


def test_a_factor_stays_next_to_the_product():
    body = f"{EXPAND} t = Transpose<perm=[0,1,3,2]>(r) p = MatMul(q, t) y = Mul(p, half)"
    assert op_types(check(grouped(body, "1,6,2,64", "1,2,90,64"), fires=RULE))[-3:] == [
        "MatMul",
        "Mul",
        "Reshape",
    ]


def test_steps_after_the_copy_work_on_the_original():
    body = f"{EXPAND} a = Tanh(r) t = Transpose<perm=[0,1,3,2]>(a) c = Mul(half, t) y = MatMul(q, c)"
    assert "Expand" not in op_types(check(grouped(body), fires=RULE, feeds=EDGES))


def test_a_step_that_tells_the_heads_apart_stays():
    check(
        grouped(f"{EXPAND} c = Mul(r, f) {SCORES.replace('(r)', '(c)')}", more=", float[6,1,1] f"), stays=RULE
    )


def test_a_query_that_is_broadcast_over_the_heads_stays():
    check(grouped(f"{EXPAND} {SCORES}", q="b,1,s,64"), stays=RULE)


def test_a_quantized_product_stays():
    body = f"{EXPAND} i = QuantizeLinear(q, half) d = DequantizeLinear(i, half) {SCORES.replace('(q', '(d')}"
    check(grouped(body), stays=RULE)


def test_one_head_for_all():
    check(grouped(f"r = Expand(k, heads) {SCORES}", "b,3,s,64", "b,1,t,64"), fires=RULE)


def test_an_opset_without_allowzero():
    body = "fixed = Constant<value_ints=[0,6,-1,64]>() " + EXPAND.replace(
        "<allowzero=1>(e, target)", "(e, fixed)"
    )
    check(grouped(f"{body} {SCORES}", opset=13), fires=RULE, feeds=[EDGES[0], EDGES[1], EDGES[3]])


MERGED = """last = Shape<start=2>(k) any = Constant<value_ints=[-1]>() flat = Concat<axis=0>(any, last)
    m = Reshape(r, flat) t = Transpose<perm=[0,2,1]>(m) order = Constant<value_ints=[0,1,3,2]>()
    back = Gather(target, order) w = Reshape(t, back) y = MatMul(q, w)"""


@pytest.mark.parametrize("k", ["b,2,t,64", "b,2,5,64"])
def test_keys_transposed_on_three_dimensions(k):
    result = check(
        grouped(f"{EXPAND} {MERGED}", k=k), fires=RULE, feeds=feeds((2, 3, 5), (1, 0, 5), (0, 1, 5))
    )
    assert "Expand" not in op_types(result)


def test_attention_still_forms():
    body = f"{EXPAND} t = Transpose<perm=[0,1,3,2]>(r) p = MatMul(q, t) w = Softmax(p) y = MatMul(w, r)"
    result = check(grouped(body), fires="attention", stays=RULE, target_opset=23, feeds=EDGES[:2])
    assert op_types(result) == ["Attention"]


def product(a, b, target, body="e = Expand(a, to) y = MatMul(e, b)"):
    return f"""g (float[{a}] a, float[{b}] b) => (float[?,?,?] y)
        <int64[3] to = {{{target}}}> {{ {body} }}"""


@pytest.mark.parametrize("a", ["8,16", "1,8,16"])
def test_an_expand_that_the_product_implies(a):
    check(product(a, "4,16,n", "4,1,1"), "MatMul", fires="broadcast_product")


def test_an_expand_before_a_transpose():
    body = "e = Expand(a, to) t = Transpose<perm=[0,2,1]>(e) y = MatMul(t, b)"
    assert "Expand" not in op_types(
        check(product("16,8", "4,16,n", "4,1,1", body), fires="broadcast_product")
    )


@pytest.mark.parametrize(
    "a, b, target", [("8,16", "1,16,n", "4,1,1"), ("1,16", "4,16,n", "4,8,1"), ("8,16", "16,n", "1,1,1")]
)
def test_an_expand_that_gives_the_shape_stays(a, b, target):
    check(product(a, b, target), stays="broadcast_product")


def test_only_a_second_matrix_is_broadcast_to_a_batch_that_may_be_empty():
    expand = """n = Shape<end=1>(b) one = Constant<value_ints=[1,1]>() all = Concat<axis=0>(n, one)
        e = Expand(a, all)"""
    check(product("16,16", "n,16,16", "1,1,1", f"{expand} y = MatMul(b, e)"), "MatMul")
    check(product("16,16", "n,16,16", "1,1,1", f"{expand} y = MatMul(e, b)"), stays="broadcast_product")


ATTENTION = f"""{EXPAND} t = Transpose<perm=[0,1,3,2]>(r) p = MatMul(q, t) c = Mul(p, half) m = Add(c, mask)
    w = Softmax(m) o = MatMul(w, r)"""


def test_unread_queries_are_dropped_before_the_rows_are_folded():
    body = f"{ATTENTION} from = Constant<value_ints=[1]>() y = Slice(o, from, two, two)"
    source = grouped(body, q="b,6,9,64", more=", float[b,1,1,t] mask")
    assert op_types(check(source, fires=f"{RULE} unread_elements"))[-1] != "Slice"
    assert op_types(check(source)).index("Slice") < op_types(check(source)).index("MatMul")


@pytest.mark.parametrize("q, k, mask", [("b,6,s,64", "b,2,t,64", "s,t"), ("b,6,3,64", "b,2,5,64", "3,5")])
def test_attention_forms_in_a_later_run(q, k, mask):
    first = check(grouped(f"{ATTENTION} y = Identity(o)", q, k, more=f", float[{mask}] mask"), fires=RULE)
    fed = EDGES[0] | {"mask": np.arange(15, dtype=np.float32).reshape(3, 5) % 4}
    second = check(first, fires="attention_of_folded_heads", target_opset=23, feeds=fed)
    assert not {"MatMul", "Expand"} & set(op_types(second))


def test_folded_heads_stay_where_no_attention_forms():
    body = f"{ATTENTION.replace('Softmax', 'Softmax<axis=2>')} y = Identity(o)"
    source = grouped(body, more=", float[s,t] mask")
    result = check(source, fires=RULE, stays="attention_of_folded_heads", target_opset=23)
    assert "Expand" not in op_types(result)


@pytest.mark.parametrize("product", ["m = MatMul(q, t) y = Mul(m, c)", "m = Mul(q, c) y = MatMul(m, t)"])
def test_factor_that_is_repeated_for_each_head_stays_outside_the_fold(product):
    factor = "c = Constant<value=float[6,1,1] {2,2,2,2,2,2}>()"
    body = f"{EXPAND} {factor} t = Transpose<perm=[0,1,3,2]>(r) {product}"
    check(grouped(body, q="1,6,4,64", k="1,2,32,64"), fires=RULE)
