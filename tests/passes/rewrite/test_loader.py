"""What the passes made constant must not mislead the shape inference that a runtime runs at load."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_equivalent, check, op_types, parse

import onnxlathe


def pooled(kind, opset):
    return parse(
        f"""g (float[5] x, float[1,1,3] z) => (float[?,?,?] y) <int64[2] lead = {{1,1}}> {{
            s = Shape(x) a = Abs(s) t = Concat<axis=0>(lead, a) r = Reshape(x, t)
            p = {kind}<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(r) y = Add(p, z) }}""",
        opset,
    )


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
def test_a_wrong_number_is_hidden(kind):
    assert op_types(check(pooled(kind, 18), skip="miscounted_ceil_mode")).count("Shape") == 2


def test_nothing_is_hidden_where_onnx_is_right():
    check(pooled("MaxPool", 22), "Reshape MaxPool Add")


def test_a_slope_that_enlarges_its_input():
    check("""g (float[1,4] x, float[3,2] z) => (float[?,?] y) <float[3,1] slope = {0.5,-0.3,2}> {
        s = Shape(x) a = Abs(s) r = Reshape(x, a) p = PRelu(r, slope) y = Concat<axis=1>(p, z) }""")


SLICED = """g (float[n,4] x) => (float[?,?] y{outputs})
    <int64[1] a = {{1}}, int64[1] b = {{3}}, int64[1] zero = {{0}}> {{
    start = Add(a, zero) s = Slice(x, start, b, zero) t = Cos(s) m = ReduceSum<axes=[0]>(t)
    u = Add(x, m) v = Sin(u) w = Mul(v, u) y = Cos(w) }}"""


@pytest.mark.parametrize("value_info", ["static", "none", "all"])
@pytest.mark.parametrize("outputs", ["", ", float[?,?] s"])
def test_a_sliced_dimension_gets_its_own_name(outputs, value_info):
    feeds = {"x": np.ones((5, 4), "f")}
    source = parse(SLICED.format(outputs=outputs), 10)
    result = check(source, "Slice Cos ReduceSum Add Sin Mul Cos", feeds=feeds, value_info=value_info)
    (y, *_) = onnxruntime.InferenceSession(result.SerializeToString()).run(None, feeds)
    assert y.shape == (5, 4)


def test_no_name_is_needed_at_opset_11():
    assert "unk__" not in onnx.printer.to_text(check(parse(SLICED.format(outputs=""), 11)))


def test_a_concat_with_a_dummy_of_another_width():
    text = """g (float[0,4] z, float[2,3] x) => (float[?,?] y) {
        s = Shape(z) a = Abs(s) o = ConstantOfShape(a) y = Concat<axis=0>(o, x) }"""
    check(text, feeds={"z": np.ones((0, 4), "f"), "x": np.ones((2, 3), "f")})


def test_branches_of_different_shapes_below_opset_11():
    text = """g (float[2] x, float[3] z, bool c) => (float[?] y) <float k = {1.1}> {
        s = Shape(z) f = Cast<to=1>(s) g = Mul(f, k) m = Cast<to=7>(g) r = Reshape(z, m)
        y = If(c) <then_branch = a () => (float[?] p) { p = Neg(x) },
                   else_branch = b () => (float[?] q) { q = Neg(r) }>
    }"""
    check(text, opset=10)


def test_a_fault_that_a_fixed_input_reveals():
    source = parse("""g (float[2,3] x, int64[1] k, bool c) => (float[?,?] y) {
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Neg(x) },
                   else_branch = b () => (float[?,?] q) { q, at = TopK(x, k) }> }""")
    result = onnxlathe.optimize(source, input_values={"k": 4}, skip="control-flow")
    feeds = {"x": np.ones((2, 3), "f"), "c": np.array(True)}
    assert (onnxruntime.InferenceSession(result.SerializeToString()).run(None, feeds)[0] == -1).all()


def test_no_value_info_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[n, 6, 2] x, int64[3] s, float[2, ?] v) => (float[?, ?, ?] y) {
        r = Reshape(v, s)
        y = If(c) <else_branch = e () => (float[] q) { q = Neg(x) },
                then_branch = t () => (float[] p) <float[1, 1, 6] k = {1, 2, 3, 4, 5, 6}> { p = Mul(r, k) }>
    }"""
    feeds = {
        "c": np.array(True),
        "x": np.ones((1, 6, 2), "f"),
        "s": np.array([1, 2, 6]),
        "v": np.ones((2, 6), "f"),
    }
    check(model, opset=8, feeds=[feeds])


def test_no_fold_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[2] x) => (float[?] y) {
        y = If(c) <else_branch = e () => (float[] q) { q = Neg(x) },
                   then_branch = t () => (float[] p) { s = Shape(x) r = Abs(s) p = Tile(x, r) }>
    }"""
    check(model, opset=8)


def test_no_declared_output_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[n, 1] x) => (float[?, ?] e, float[?, ?] y) {
        s = Shape(x) r = Abs(s) e = ConstantOfShape(r)
        y = If(c) <else_branch = a () => (float[] q) { q = Neg(e) },
                   then_branch = b () => (float[] p) { p = Concat <axis = 1> (e, e) }>
    }"""
    check(model, opset=10)


def test_an_einsum_that_stretches_its_first_operand_stays_valid():
    model = """g (float[1, 4] a, float[9, 4] b) => (float[?] y) {
        e = Einsum <equation = "ij,ij->i"> (a, b) y = Neg(e)
    }"""
    assert op_types(check(model))[-3:] == ["Reshape", "Einsum", "Neg"]


def revealing(constant, node, opset=20):
    """A model in which only the passes make `k` a constant of a known rank."""
    return parse(
        f"""g (float[3,4] x, float[3,4,1] signal, float[1] z) => (float[?] y)
            <{constant}, int64[1] flat = {{-1}}, int64 one = {{1}}, float far = {{9e3}},
            int64[4] pads = {{1,2,0,1}}> {{
            s = Shape(c) r = Shape(s) a = Abs(r) t = Reshape(s, a) k = Reshape(c, t)
            {node} f = Cast<to=1>(w) u = Reshape(f, flat) y = Add(u, z) }}""",
        opset,
    )


@pytest.mark.parametrize(
    ("constant", "node"),
    [
        ("float[1] c = {1}", "w = Range(k, far, k)"),
        ("int64[1,4] c = {1,0,0,2}", "w = Pad(x, k)"),
        ("int32[2] c = {1,0}", "w = Pad(x, pads, , k)"),
        ("int64 c = {4}", "w = Expand(x, k)"),
        ("int64[1,2] c = {3,4}", "w = Expand(z, k)"),
        ("int64[1] c = {9000}", "w = HannWindow(k)"),
        ("int64[1] c = {4}", "w = DFT(signal, k)"),
        ("int64[1] c = {2}", "w = STFT(signal, one, , k)"),
        ("int64[0] c = {}", "w, v = Split<axis=1>(x, k)"),
        ("int64[1] c = {0}", "w, v = TopK(x, k)"),
        ("int64[2] c = {-1,-1}", "p = CenterCropPad(x, k) w = Concat<axis=0>(p, p)"),
        ("float[1] c = {0}", "b = Greater(far, far) h = Not(b) w = Dropout(x, k, h)"),
    ],
)
def test_an_argument_that_only_the_runtime_accepts(constant, node):
    opset = 13 if "Split" in node else 20
    source = revealing(constant, node, opset)
    assert_equivalent(source, onnxlathe.optimize(source))


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ("", "w = ArgMax(r)"),
        ("", "w = ReduceMax<axes=[1]>(r)"),
        ("", "w = NonZero(r)"),
        ("[1,3]", "e = Constant<value=int64[0] {}>() q = Squeeze(r, e) w = Concat<axis=0>(q, q)"),
        ("[1,1,5]", "w = MaxPool<kernel_shape=[2], strides: ints = []>(r)"),
        ("[1,1,5]", 'w = MaxPool<kernel_shape=[3], strides=[2], dilations=[2], auto_pad="SAME_UPPER">(r)'),
        ("[1,1,5]", "k = Constant<value=float[1,1,2] {1,2}>() w = Conv<pads=[-1,0]>(r, k)"),
        ("[1,1,5]", "p = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=2>(r) w = Add(p, pair)"),
        ("[2]", "k = Constant<value=float[1,2] {1,2}>() w = Gemm<transB=2>(r, k)"),
        ("[4]", "w, v = Split<num_outputs=-1>(r)"),
        ("[1,8,1]", "k = Constant<value=int64 {4}>() w = STFT<onesided=2>(r, k, , k)"),
        ("[3,2]", 'k = Constant<value=int64[1] {1}>() w = SoftmaxCrossEntropyLoss<reduction="none">(r, k)'),
    ],
)
def test_a_shape_that_only_the_runtime_accepts(shape, node):
    source = parse(
        f"""g (float{shape} x) => (float[?] y) <int64[1] flat = {{-1}}, float[2] pair = {{1,2}}> {{
            s = Shape(x) n = Shape(s) a = Abs(n) t = Reshape(s, a) r = Reshape(x, t)
            {node} f = Cast<to=1>(w) y = Reshape(f, flat) }}""",
        18 if "num_outputs" in node else 17,
    )
    result = onnxlathe.optimize(source)
    assert_equivalent(source, result)
    assert "Transpose" in op_types(result)


def test_a_branch_that_reduces_a_scalar_can_run():
    check("""g (float x, int64[n] sizes, bool c) => (float y) <int64[1] axes = {1}> {
        y = If(c) <then_branch = a () => (float p) { p = Neg(x) },
            else_branch = b () => (float q) { s = Shape(x) n = Shape(s) k = Abs(n) t = Reshape(s, k)
                r = Reshape(x, t) q = ReduceSum(r, axes) }> }""")


def test_a_gemm_of_a_constant_vector_gives_a_matrix():
    check("""g (float[1] x) => (float[?,?] y) <float[2] v = {1,2}, float[2,3] w = {1,2,3,4,5,6}> {
        s = Shape(v) n = Shape(s) k = Abs(n) t = Reshape(s, k) a = Reshape(v, t)
        p = Gemm(a, w) y = Add(p, x) }""")


def test_a_loss_with_a_column_of_weights_has_the_shape_that_it_runs_with():
    check("""g (float[2,3] x, float[3,1] w) => (int64[?] y) <int64[2] t = {0,1}> {
        s = Shape(w) n = Shape(s) a = Abs(n) k = Reshape(s, a) r = Reshape(w, k)
        loss = SoftmaxCrossEntropyLoss<reduction="none">(x, t, r) y = Shape(loss) }""")


@pytest.mark.parametrize(
    ("wrap", "unwrap", "state"),
    [("Neg", "Abs", "float[3]"), ("Optional", "OptionalGetElement", "optional(float[3])")],
)
def test_a_corrected_declaration_shows_no_fault_of_a_loop_that_never_runs(wrap, unwrap, state):
    source = parse(f"""g (float[4] x, int64 n, float[3] z) => (float[?] y) <bool go = {{1}}> {{
        first = {wrap}(x)
        w, y = Loop(n, go, first, z) <body = b (int64 i, bool c, {state} s, float[3] u) => (d, t, v) {{
            a = {unwrap}(s) v = Sub(u, a) t = {wrap}(a) d = Identity(c) }}> }}""")
    feeds = {"x": np.ones(4, np.float32), "n": np.array(0), "z": np.ones(3, np.float32)}
    assert_equivalent(source, onnxlathe.optimize(source), feeds)


def test_a_fault_that_only_onnx_finds_from_what_a_body_declares():
    source = parse("""g (float x, int64 n, float[2,2] z) => (float[?,?] y) <bool go = {1}> {
        w, y = Loop(n, go, x, z) <body = b (int64 i, bool c, float[3,1] s, float[3] u) => (d, t, v) {
            t = Neg(s) v = MatMul(u, s) d = Identity(c) }> }""")
    feeds = {"x": np.ones((), np.float32), "n": np.array(0), "z": np.ones((2, 2), np.float32)}
    assert_equivalent(source, onnxlathe.optimize(source), feeds)


@pytest.mark.parametrize(("shape", "taken"), [([1], True), ([3, 1], False)])
def test_an_einsum_in_a_branch_that_stretches_or_does_not_fit(shape, taken):
    source = parse(f"""g (float[4] x, float{shape} z, bool c) => (float[?] y) {{
        s = Shape(x) n = Shape(s) a = Abs(n) t = Reshape(s, a) r = Reshape(x, t)
        y = If(c) <then_branch = a () => (p) {{ p = Einsum<equation="i,i->i">(z, r) }},
            else_branch = b () => (q) {{ q = Neg(r) }}> }}""")
    feeds = {"x": np.ones(4, np.float32), "z": np.ones(shape, np.float32), "c": np.array(taken)}
    assert_equivalent(source, onnxlathe.optimize(source), feeds)


def test_a_slope_of_a_dynamic_size_that_enlarges_its_input_in_a_branch():
    check("""g (float[1] x, float[k] z, bool c) => (float[?] y) {
        s = Shape(x) n = Shape(s) a = Abs(n) t = Reshape(s, a) r = Reshape(x, t)
        y = If(c) <then_branch = a () => (p) { p = PRelu(r, z) },
            else_branch = b () => (q) { q = Neg(z) }> }""")
