"""Near misses of the rules in the control-flow pass."""

import pytest
from harness import check
from regions import branch, graph, loop

RULE = "loop_of_constants"
START = "k = Constant<value_floats = [1.0, 2.0, 3.0]>() "


def counted(body):
    return graph(START + loop("i2, go, k", body, "a") + "y = Mul(x, a)")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("f = Less(i, i1) " + branch("f", "p = Neg(s)", "r = Add(s, s)", "s2"), {}),
        ("h = Constant<value_float = 0.5>() u = QuantizeLinear(s, h) s2 = DequantizeLinear(u, h)", {}),
        ("t = Add(s, s) s2 = Mul(t, s)", {"keep": ["t"]}),
    ],
    ids=["region", "quantizer", "kept value"],
)
def test_a_body_that_cannot_be_folded_stays(body, options):
    check(counted(body), stays=RULE, **options)


def test_an_unused_op_in_the_body_is_not_evaluated():
    body = "unused = Sin(s) s2 = Add(s, s)"
    check(counted(body), fires=RULE, exact=True, skip=["dead-code"])


@pytest.mark.parametrize(("opset", "batch", "outcome"), [(9, "", "fires"), (8, "1,", "stays")])
def test_a_scan_with_a_batch_axis_stays(opset, batch, outcome):
    lengths = '"", ' if batch else ""
    text = f"""g (float[{batch}2] x) => (float[{batch}2] y)
        <float[{batch}2] k = {{1,2}}, float[{batch}2,2] rows = {{1,2,3,4}}> {{
        a = Scan({lengths}k, rows) <num_scan_inputs = 1,
            body = b (float[2] s, float[2] v) => (float[2] s2) {{ s2 = Add(s, v) }}>
        y = Mul(x, a) }}"""
    check(text, opset=opset, **{outcome: RULE})


@pytest.mark.parametrize(
    ("dtype", "to", "outcome"), [("float16", 10, "fires"), ("float8e4m3fn", 17, "stays")]
)
def test_a_single_trip_over_an_exotic_type_stays(dtype, to, outcome):
    body = f"""a = Loop(i1, go) <body = b (int64 i, bool d) => (bool d2, {dtype}[3] r) {{
        d2 = Identity(d) r = Cast<to = {to}>(x) }}> y = Cast<to = 1>(a)"""
    check(graph(body, "float[1,3] y"), opset=21, **{outcome: "single_trip"})
