import pytest
from harness import check, fired_on_malformed, op_types, parse, run
from regions import loop, scan
from templates import template

import onnxlathe

RULE = "loop_of_constants"
model = template(
    "float[3] x",
    "float[$result] y",
    """bool go = {1}, int64 five = {5}, int64 many = {100000}, float top = {20}, float[3] k = {1,2,3},
    float[2,3] rows = {1,2,3,4,5,6}, float[3,2] columns = {1,2,3,4,5,6}, int64[1] wide = {1000}""",
    result="3",
)


def counted(body, operands="five, go, k", end="y = Mul(x, a)"):
    return model(loop(operands, body, "a") + end)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "body", ["s2 = Add(s, s)", "f = Cast<to = 1>(i) g = Mul(f, k) s2 = Sub(s, g)", "s2 = Div(top, s)"]
)
def test_state(body, exact):
    check(counted(body), "Mul", fires=RULE, exact=exact)


def test_rows():
    body = loop("five, go, k", "s2 = Add(s, k) r2 = Mul(s, s)", "a, b", rows="r") + "y = Mul(x, b)"
    check(model(body, "5,3"), "Mul", fires=RULE)


UNTIL = "s2 = Add(s, s) m = ReduceMax<keepdims = 0>(s2) d2 = Less(m, top)"


@pytest.mark.parametrize("operands", ["many, go, k", '"", go, k'])
def test_the_body_ends_the_loop(operands):
    check(counted(UNTIL, operands).replace("d2 = Identity(d)", ""), "Mul", fires=RULE)


def test_a_condition_that_runtimes_may_ignore():
    check(counted(UNTIL, 'five, "", k').replace("d2 = Identity(d)", ""), stays=RULE)


@pytest.mark.parametrize(
    ("whole", "attributes", "result"),
    [
        ("rows", "", "2,3"),
        ("rows", "scan_input_directions = [1], scan_output_directions = [0,1],", "2,3"),
        ("columns", "scan_input_axes = [-1], scan_output_axes = [0,1],", "3,2"),
    ],
)
def test_scan(whole, attributes, result):
    body = scan(f"k, {whole}", "s2 = Mul(s, v) a = Neg(s) w = Sub(s, v)", "e, f, g", attributes)
    check(model(body + "m = ReduceMax(x) y = Mul(m, g)", result), "ReduceMax Mul", fires=RULE)


def test_approximate_kernels_run_only_where_the_last_bit_is_free():
    check(counted("s2 = Sin(s)"), "Mul", fires=RULE)
    check(counted("s2 = Sin(s)"), stays=RULE, exact=True)
    check(counted("s2 = Sin(s)", end="b = Mul(x, a) y = Floor(b)"), stays=RULE)
    check(counted("t = Exp(s) u = Floor(t) s2 = Div(k, u)"), stays=RULE)


@pytest.mark.parametrize(
    ("body", "operands"),
    [("s2 = Add(s, x)", "five, go, k"), ("s2 = Add(s, k)", "five, go, x"), ("s2 = Add(s, k)", "many, go, k")],
)
def test_inputs_and_long_loops_stay(body, operands):
    check(counted(body, operands), stays=RULE)


def test_random_ops_stay():
    source = parse(counted("r = RandomUniformLike(s) s2 = Add(s, r)"))
    assert "Loop" in op_types(onnxlathe.optimize(source))


def test_an_endless_loop_stays():
    assert "Loop" in op_types(onnxlathe.optimize(parse(counted("s2 = Add(s, k)", '"", go, k'))))


def test_a_result_past_the_budget_stays():
    body = loop(
        "five, go, k", "s2 = Add(s, k) t = Concat<axis = 0>(s, s) r2 = Tile(t, wide)", "a, b", rows="r"
    )
    source = model(body.replace("float[3] r2", "float[6000] r2") + "m = ReduceMax(x) y = Mul(m, b)", "5,6000")
    assert "Loop" in op_types(check(source, stays=RULE))


def test_a_trip_that_fails_stays():
    assert RULE not in fired_on_malformed(parse(counted("g = Gather(k, i) s2 = Add(s, g)")))


def test_a_loop_of_constants_whose_body_holds_a_shared_constant():
    text = """g () => (float[1] y) <int64 n = {2}, float[1] s = {3}> {
        y = Loop(n, , s) <body = b (int64 i, bool c, float[1] p) => (bool d, float[1] q)
                          <float two = {2}, float ten = {10}, float five = {5}, float one = {1.5}> {
            d = Identity(c) m = Pow(p, two) t = Mod<fmod=1>(m, ten) u = Max(t, five) q = Pow(u, one) }>
    }"""
    assert run(check(text, ""), {})[0].tolist() == [pytest.approx(27)]
