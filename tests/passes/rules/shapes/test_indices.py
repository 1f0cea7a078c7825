import numpy as np
import pytest
from harness import check, op_types
from templates import template

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 minus = {-1}, int64[1] last = {-1},
    int64[3] after = {1,2,3}, int64[3] before = {0,1,2}, int64[1] axis = {1}"""
model = template("$inputs", "float[$result] y", CONSTANTS, inputs="float[b,t] x", result="?,?,?,?")
RANGES = """size = Shape(x) b = Gather(size, zero) t = Gather(size, one) rows = Range(zero, b, one)
    columns = Range(zero, t, one) r = Unsqueeze(rows, after) c = Unsqueeze(columns, before) """
GRID = """both = Max(r, c) full = Shape(both) wr = Expand(r, full) wc = Expand(c, full)
    first = Unsqueeze(wr, last) second = Unsqueeze(wc, last) i = Concat<axis=-1>(first, second) """
GATHER = RANGES + GRID + "y = GatherND(x, i)"
FLAT = RANGES + "f = Flatten<axis=2>(x) o = Mul(r, t) i = Add(c, o) g = Gather(f, i) y = Squeeze(g, last)"
BACKWARDS = "end = Sub(t, one) columns = Range(end, minus, minus)"


def data(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(("body", "rule"), [(GATHER, "gather_by_ranges"), (FLAT, "gather_in_order")])
@pytest.mark.parametrize("shape", ["b,t", "1,t", "3,70"])
def test_ranges_over_everything(body, rule, shape):
    result = check(model(body, f"float[{shape}] x"), fires=rule)
    assert op_types(result) in (["Unsqueeze"], ["Reshape"])


@pytest.mark.parametrize(
    "body",
    [
        GATHER.replace("(first, second)", "(second, first)"),
        GATHER.replace("columns = Range(zero, t, one)", BACKWARDS),
        GATHER.replace("Range(zero, t, one)", "Range(zero, t, two)"),
        GATHER.replace("Range(zero, t, one)", "Range(one, t, one)"),
        GATHER.replace("Expand(c, full)", "Expand(r, full)"),
        FLAT.replace("Mul(r, t)", "Mul(r, two)"),
        FLAT.replace("Mul(r, t)", "Mul(r, c)"),
        FLAT.replace("Add(c, o)", "Sub(o, c)"),
        FLAT.replace("Range(zero, b, one)", "Range(zero, two, one)"),
        FLAT.replace("columns = Range(zero, t, one)", BACKWARDS),
    ],
)
def test_other_ranges_stay(body):
    check(model(body, "float[t,t] x"), stays="gather_by_ranges gather_in_order", feeds={"x": data(3, 3)})


@pytest.mark.parametrize("batch", ["b", "1"])
def test_ranges_over_a_corner(batch):
    text = model(GATHER.replace("Shape(x)", "Shape(z)"), f"float[{batch},n] x, float[{batch},t] z")
    sizes = [(1, 3, 3), (1, 5, 2), (1, 2, 0), *([(2, 5, 3), (0, 2, 4)] if batch == "b" else [])]
    feeds = [{"x": data(b, n), "z": data(b, t)} for b, n, t in sizes]
    assert "GatherND" not in op_types(check(text, fires="gather_by_ranges", feeds=feeds))
    check(text, opset=13, stays="gather_by_ranges", feeds=feeds)


def test_a_range_that_may_be_broadcast_stays():
    body = RANGES.replace("Range(zero, t, one)", "Range(zero, n, one)") + GRID.replace(
        "Max(r, c)", "Max(r, e)"
    )
    body = f"n = Size(z) f = Cast<to=7>(x) e = Unsqueeze(f, middle) {body} y = GatherND(x, i)"
    text = model("middle = Constant<value_ints=[1,2]>() " + body, "float[b,t] x, float[n] z")
    check(text, stays="gather_by_ranges", feeds={"x": data(2, 3), "z": data(1)})


def test_batch_dimensions_stay():
    text = "g (float[2,2] x) => (float[2] y) <int64[2,1] i = {0,1}> { y = GatherND<batch_dims=1>(x, i) }"
    check(text, stays="gather_by_ranges")


def scatter(indices, updates="2,3", attributes=""):
    return f"""g (float[2,3] x, float[{updates}] u) => (float[2,3] y) <{indices}>
        {{ s = ScatterND{attributes}(x, i, u) y = Relu(s) }}"""


def test_scatter_over_everything():
    check(scatter("int64[2,1] i = {0,1}"), "Relu")
    check(scatter("int64[2,3,2] i = {0,0, 0,1, 0,2, 1,0, 1,1, 1,2}"), "Relu")
    body = RANGES + GRID + "y = ScatterND(x, i, u)"
    check(model(body, "float[b,t] x, float[b,1,1,t] u", "b,t"), "Squeeze")


@pytest.mark.parametrize(
    "text",
    [
        scatter("int64[2,1] i = {1,0}"),
        scatter("int64[1,1] i = {0}", "1,3"),
        scatter("int64[2,1] i = {0,1}", attributes='<reduction="add">'),
        scatter("int64[2,3,2] i = {0,0, 0,1, 0,2, 1,0, 1,2, 1,1}"),
        scatter("int64[2,3,2] i = {1,-3, 1,-2, 1,-1, 1,0, 1,1, 1,2}"),
    ],
)
def test_other_scatters_stay(text):
    check(text, stays="scatter_over_everything")


def mask_reader(batch="2", rows="2", stride="n"):
    return f"""g (float[{batch},m] x, float[t] z) => (float[?,?,?] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
         int64[2] axes = {{1,2}}, int64[1] flat = {{-1}}> {{
        shape = Shape(x) b = Gather(shape, zero) n = Gather(shape, one) t = Size(z)
        rows = Range(zero, {"b" if rows == batch else rows}, one) columns = Range(zero, t, one)
        r = Unsqueeze(rows, axes) offsets = Mul(r, {stride}) i = Add(columns, offsets)
        f = Reshape(x, flat) y = Gather(f, i) }}"""


@pytest.mark.parametrize("opset", [13, 18])
def test_the_first_columns_of_every_row(opset):
    feeds = [{"x": data(2, m), "z": data(t)} for m, t in [(3, 3), (5, 2), (1, 1), (2, 0)]]
    assert "Range" not in op_types(
        check(mask_reader(), fires="gather_of_row_starts", feeds=feeds, opset=opset)
    )


@pytest.mark.parametrize(
    ("text", "rows", "count"),
    [
        (mask_reader("b", "b"), 0, 4),
        (mask_reader("3", "two"), 3, 4),
        (mask_reader(stride="two"), 2, 3),
    ],
    ids=["no row", "not all rows", "another stride"],
)
def test_columns_that_may_lie_beyond_a_row_stay(text, rows, count):
    check(text, stays="gather_of_row_starts", feeds={"x": data(rows, 3), "z": data(count)})
