import itertools

import pytest
from harness import check, fired_on_malformed, op_types, parse

import onnxlathe

RULE = "vectorize_loop"


def unknown(rank):
    return f"float[{','.join('?' * rank)}]" if rank else "float"


def scan(body, x="5,4", z="n,4", rank=1, attributes="", after="y = Identity(all)", opset=18):
    return parse(
        f"""g (float[{x}] x, float[{z}] z) => ({unknown(rank + 1)} y) <int64[1] one = {{1}}> {{
        all = Scan<num_scan_inputs=1 {attributes}, body = b (row) => ({unknown(rank)} out) {{ {body} }}>(x)
        {after} }}""",
        opset,
    )


DISTANCES = "d = Sub(z, row) out = ReduceSumSquare<keepdims=0>(d, one)"


def test_distances_to_stored_points():
    check(scan(DISTANCES), "Unsqueeze Sub ReduceSumSquare", fires=RULE)


def test_state_that_only_passes_through():
    check(
        """g (float[t,4] x, float[4] z) => (float[4] last, float[?,?] y) {
        last, y = Scan<num_scan_inputs=1, body = b (s, row) => (float[4] next, float[4] out) {
            next = Identity(s) out = Mul(s, row) }>(z, x) }""",
        "Mul Identity",
    )


@pytest.mark.parametrize("result", ["float[4] last,", ""])
def test_state_that_changes_stays(result):
    check(
        f"""g (float[3,4] x, float[4] z) => ({result} float[?,?] y) {{
        last, y = Scan<num_scan_inputs=1, body = b (s, row) => (float[4] next, float[4] out) {{
            next = Add(s, row) out = Mul(s, row) }}>(z, x) }}""",
        stays=RULE,
    )


@pytest.mark.parametrize("read, write, back, forth", list(itertools.product((0, -1), (0, 1), (0, 1), (0, 1))))
def test_axes_and_directions(read, write, back, forth):
    attributes = f""", scan_input_axes=[{read}], scan_output_axes=[{write}],
        scan_input_directions=[{back}], scan_output_directions=[{forth}]"""
    result = check(scan("out = Softmax(row)", attributes=attributes), fires=RULE)
    assert ("Slice" in op_types(result)) == (back != forth)


def test_opset_9_cannot_reverse():
    check(scan("out = Tanh(row)", opset=9), "Tanh")
    check(scan("out = Tanh(row)", attributes=", scan_input_directions=[1]", opset=9), stays=RULE)


def test_the_scan_of_opset_8_stays():
    model = """g (float[1,5,4] x) => (float[1,5,4] y) {
        y = Scan<num_scan_inputs=1, body = b (float[4] row) => (float[4] out) { out = Tanh(row) }>("", x) }"""
    check(model, stays=RULE, opset=8)


@pytest.mark.parametrize(
    "body, x, z, rank",
    [
        ("out = MatMul(row, z)", "t,4", "4,3", 1),
        ("out = MatMul(z, row)", "t,4,2", "3,4", 2),
        ("out = Gemm<transB=1>(row, z)", "t,1,4", "3,4", 2),
        ("out = Gemm<transB=1>(row, z)", "5,2,4", "3,4", 2),
        ("out = Conv(row, z)", "t,1,2,5", "3,2,3", 3),
        ("a, b = Split<num_outputs=2>(row) out = Concat<axis=0>(b, a)", "t,4", "1", 1),
        ("s = ReduceSum<keepdims=0>(row) out = Mul(s, z)", "t,4", "n,3", 2),
        ("c = Constant<value_ints=[2,2]>() r = Reshape(row, c) out = Transpose(r)", "t,4", "1", 2),
    ],
)
def test_bodies(body, x, z, rank):
    check(scan(body, x, z, rank), fires=RULE)


def test_an_addend_for_each_row_of_a_batch_stays():
    check(scan("out = Gemm(row, z, z)", "5,2,2", "2,2", 2), stays=RULE)


def test_random_ops_stay():
    result = onnxlathe.optimize(scan("r = RandomUniformLike(row) out = Add(r, row)"))
    assert "Scan" in op_types(result)


@pytest.mark.parametrize("z, fires", [("n,16", True), ("n,64", False), ("3,64", True), ("n,k", False)])
def test_the_bound_on_memory(z, fires):
    check(scan(DISTANCES, x="600," + z.split(",")[1], z=z), **{"fires" if fires else "stays": RULE})


def test_the_arithmetic_before_a_step_stays():
    check(scan("out = Exp(row)", after="y = Floor(all)"), stays=RULE)
    check(scan(DISTANCES, after="y = Floor(all)"), fires=RULE)


def test_an_axis_out_of_range_stays():
    assert RULE not in fired_on_malformed(scan("out = Tanh(row)", attributes=", scan_output_axes=[2]"))


def loop(body="out = Tanh(row)", x="t,4", axis=0, out="4", count=None, going="Identity(c)"):
    count = count or "sizes = Shape(x) count = Gather(sizes, axis)"
    return f"""g (float[{x}] x, float[4,4] w) => (float[?,{",".join("?" for _ in out.split(","))}] y)
        <int64 axis = {{{axis}}}, bool yes = {{1}}> {{ {count}
        y = Loop<body = b (int64 i, bool c) => (bool go, float[{out}] out) {{
            go = {going} row = Gather<axis={axis}>(x, i) {body} }}>(count, yes) }}"""


def test_a_loop_over_rows():
    check(loop(), "Tanh")
    check(loop(x="4,t", axis=1), fires=RULE)
    check(loop("out = MatMul(row, w)"), "MatMul")
    check(loop(x="3,n", out="?"), "Tanh")


@pytest.mark.parametrize(
    "change",
    [
        {"x": "5,4", "count": "count = Constant<value_int=3>()"},
        {"x": "5,4", "going": "Less(i, axis)"},
        {"body": "f = Cast<to=1>(i) out = Add(row, f)"},
        {"x": "t,n", "out": "?"},
        {"x": "t,4,4", "out": "4,4", "body": "out = MatMul(w, row)"},
    ],
)
def test_other_loops_stay(change):
    check(loop(**change), stays=RULE)


@pytest.mark.parametrize(
    ("body", "x", "z", "rank"),
    [
        ("out = Concat<axis=1>(row, z)", "5,1,4", "1,3", 2),
        ("i = Constant<value=int64[1,2] {3,0}>() out = GatherElements<axis=1>(row, i)", "5,1,4", "1", 2),
        ("out = GridSample(row, z)", "5,1,2,3,3", "1,2,2,2", 4),
    ],
)
def test_outer_batch_of_one_that_the_op_does_not_broadcast(body, x, z, rank):
    check(scan(body, x, z, rank), stays=RULE)


@pytest.mark.parametrize(
    "use",
    [
        "out = DequantizeLinear(q, z, zero)",
        "w = Constant<value=uint8[2,2] {1,2,3,4}>() m = MatMulInteger(q, w, , zero) out = Cast<to=1>(m)",
    ],
)
def test_zero_points_of_each_trip_stay_vectors(use):
    body = f"a = Abs(row) q = Cast<to=2>(a) zero = ReduceMax<keepdims=0, axes=[0]>(q) {use}"
    check(scan(body, "5,3,2", "2", 2, opset=17), stays=RULE)
