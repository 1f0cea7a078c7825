"""Conversion to float16, judged by onnxruntime and by onnx's evaluator, which rounds after every op."""

import numpy as np
import onnx
import pytest
from harness import nodes, op_types, parse, run
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxlathe
from onnxlathe.debug import measure_ranges

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 8)).astype(np.float32)
W, V = (RNG.standard_normal((2, 8, 8)) / 3).astype(np.float32)


def model(body, inputs="", outputs="float[n,8] y", functions="", opset=18, **constants):
    made = parse(f"g (float[n,8] x {inputs}) => ({outputs}) {{ {body} }} {functions}", opset, local=1)
    used = {name for node in nodes(made.graph) for name in node.input}
    for name, data in ({"w": W, "v": V, "last": np.int64([-1])} | constants).items():
        if name in used:
            array = data if isinstance(data, np.ndarray | np.generic) else np.float32(data)
            made.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return made


def converted(source, x=X, feeds=None, strict=True, **options):
    feeds = {"x": np.float32(x), **(feeds or {})}
    result = onnxlathe.optimize(source, float16=True, verify_each=True, **options)
    onnx.checker.check_model(result, full_check=True)
    runs = [run(result, feeds)]
    if strict:
        with np.errstate(all="ignore"):
            runs.append(ReferenceEvaluator(result).run(None, feeds))
    for outputs in runs:
        for want, got in zip(run(source, feeds), outputs, strict=True):
            assert np.asarray(got).dtype == np.asarray(want).dtype
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-2 * np.abs(want).max())
    return result


def halves(result):
    """The operators that compute in float16."""
    ops = onnxlathe.infer(onnxlathe.lower(result)).walk()
    return [op.op_type for op in ops if op.op_type != "Cast" and op.result.dtype == TensorProto.FLOAT16]


def casts(result):
    return sum(node.op_type == "Cast" for body in [result.graph, *result.functions] for node in nodes(body))


def weights(result):
    return {each.name for each in result.graph.initializer if each.data_type == TensorProto.FLOAT16}


def test_layers_take_one_cast_at_each_end():
    result = converted(model("a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) y = Add(c, x)"), skip="weights")
    assert (halves(result), casts(result)) == (["MatMul", "Relu", "MatMul", "Add"], 2)


def test_one_op_between_two_that_stay_is_not_worth_its_casts():
    result = converted(model("a = MatMul(x, w) b = Softplus(a) c = Tanh(b) y = Softplus(c)"))
    assert (halves(result), casts(result)) == (["MatMul"], 2)


VARIANCE = "m = ReduceMean(p, last) s = Add(m, e) r = Sqrt(s) n = Div(x, r) y = MatMul(n, w)"
HAZARDS = {
    "Pow": ("p = Pow(x, two) " + VARIANCE, {"two": 2, "e": 1e-12}),
    "Mul": ("p = Mul(x, x) " + VARIANCE, {"e": 1e-12}),
    "a normal epsilon": ("p = Mul(x, x) " + VARIANCE, {"e": 1e-3}),
    "a reciprocal": (
        "p = Mul(x, x) m = ReduceSum(p, last) s = Max(m, e) r = Sqrt(s) i = Reciprocal(r) n = Mul(i, x)"
        " y = MatMul(n, w)",
        {"e": 1e-20},
    ),
    "a norm": ("m = ReduceL2(x, last) s = Clip(m, e) n = Div(x, s) y = MatMul(n, w)", {"e": 1e-12}),
    "a normalization": ("n = LayerNormalization<epsilon=1e-12>(x, g) y = MatMul(n, w)", {"g": [1] * 8}),
    "a large factor": ("a = Mul(x, k) b = Tanh(a) y = MatMul(b, w)", {"k": 1000}),
    "two factors": (
        "a = Mul(x, k) r = Abs(a) c = Mul(r, k) b = Softsign(c) y = MatMul(b, w)",
        {"k": np.arange(100, 108, dtype=np.float32)},
    ),
    "a logarithm": ("a = Softmax(x) b = Add(a, e) c = Log(b) y = MatMul(c, w)", {"e": 1e-30}),
    "an angle": ("a = Mul(x, k) b = Sin(a) y = MatMul(b, w)", {"k": 3}),
    "a step": ("a = Mul(x, k) b = Floor(a) c = Sub(a, b) y = MatMul(c, w)", {"k": 7}),
}


@pytest.mark.parametrize("size", [0, 2e-4, 1, 400])
@pytest.mark.parametrize("name", HAZARDS)
def test_hazards_stay_and_the_layer_behind_them_does_not(name, size):
    body, constants = HAZARDS[name]
    result = converted(model(body, **constants), X * size, passes=())
    assert "w" in weights(result)


def test_exponentials():
    body = "a = MatMul(x, w) e = Exp(a) s = ReduceSum(e, last) p = Div(e, s) y = MatMul(p, v)"
    assert halves(converted(model(body), X * 8, passes=())) == ["MatMul", "MatMul"]


@pytest.mark.parametrize("factor", [1e6, 3e4, 1e-7])
def test_weights_and_results_beyond_the_range(factor):
    source = model("a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)", w=W * np.float32(factor))
    assert not weights(converted(source, X * 4))


def test_a_bias_that_vanishes_does_not_keep_its_layer():
    assert weights(converted(model("y = Gemm(x, w, b)", b=[1e-8] * 8))) == {"w", "b"}


@pytest.mark.parametrize("fill", [-1e4, -1e9, -3.4e38])
def test_mask_constants(fill):
    body = "a = MatMul(x, w) m = Where(keep, zero, fill) s = Add(a, m) p = Softmax(s) y = MatMul(p, v)"
    keep = np.arange(24).reshape(3, 8) > 10
    source = model(body, ", bool[n,8] keep", zero=0, fill=fill)
    seen = measure_ranges(source, {"x": X, "keep": np.ones_like(keep)})
    for ranges in (None, seen):
        result = converted(source, feeds={"keep": keep}, ranges=ranges, skip="weights")
        assert weights(result) == {"w", "v"}


def test_a_mask_that_is_an_input():
    source = model("a = MatMul(x, w) s = Add(a, m) p = Softmax(s) y = MatMul(p, v)", ", float[n,8] m")
    feeds = {"m": np.full((3, 8), -3e38, np.float32)}
    assert weights(converted(source, feeds=feeds, skip="weights")) == {"w", "v"}
    assert weights(converted(source, feeds=feeds)) == {"v"}  # a Gemm adds the mask


def test_a_table_before_a_variance_is_converted():
    body = "t = Gather(w, i) p = Mul(t, t) m = ReduceMean(p, last) r = Sqrt(m) y = Div(t, r)"
    source = model(body, ", int64[n] i", w=np.tile(W, (32, 1)))
    result = converted(source, feeds={"i": np.int64([0, 9, 3])})
    assert weights(result) == {"w"} and not {"Mul", "ReduceMean"} & set(halves(result))


def test_products_of_activations_before_a_quantizer_stay():
    body = """a = Tanh(x) t = Transpose(a) b = Sigmoid(x) s = MatMul(b, t) p = Softmax(s) c = MatMul(p, a)
        q = QuantizeLinear(c, k) y = DequantizeLinear(q, k)"""
    assert not halves(converted(model(body, k=0.01), strict=False))


def test_positions():
    body = "p = Cast<to=1>(i) a = MatMul(p, f) c = Cos(a) h = MatMul(x, w) y = Mul(h, c)"
    source = model(body, ", int64[n,1] i", f=[np.linspace(0.1, 1, 8)])
    assert weights(converted(source, feeds={"i": np.int64([[1], [4097], [100_001]])})) == {"w"}


def test_operands_that_the_schema_fixes():
    body = "a = MatMul(x, w) y = Resize(a, , s)"
    result = converted(model(body, outputs="float[n,16] y", s=[1, 2]))
    assert (halves(result), weights(result)) == (["MatMul", "Resize"], {"w"})


def test_an_unknown_operator_keeps_its_types():
    source = model("a = MatMul(x, w) b = com.microsoft.Gelu(a) y = MatMul(b, v)")
    source.opset_import.add(domain="com.microsoft", version=1)
    result = converted(source, strict=False)
    assert (halves(result), casts(result)) == (["MatMul", "MatMul"], 4)


def test_a_constant_that_both_types_read():
    result = converted(model("a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)"), keep_float32="y")
    assert sorted(each.data_type for each in result.graph.initializer) == [1, 10]


def test_a_default_and_a_kept_tensor_keep_their_types():
    source = model("a = MatMul(x, w) b = Tanh(a) y = MatMul(b, v)", ", float[8,8] w")
    module = onnxlathe.infer(onnxlathe.lower(converted(source, keep="b")))
    assert [module.value(name).dtype for name in "wbv"] == [1, 1, 10]


@pytest.mark.parametrize("flag", [True, False])
def test_branches(flag):
    body = """a = MatMul(x, w) b = If(flag) <then_branch = t () => (float[n,8] p) { p = MatMul(a, v) },
        else_branch = e () => (float[n,8] q) { q = Tanh(a) }> y = MatMul(b, w)"""
    result = converted(model(body, ", bool flag"), feeds={"flag": np.array(flag)})
    assert (weights(result), casts(result)) == ({"w", "v"}, 2)


def loop(step, **constants):
    body = f"""h = Loop(trips, on, x) <body = b (int64 i, bool c, float[n,8] s) => (bool d, float[n,8] t) {{
        d = Identity(c) {step} }}> z = Tanh(h) y = MatMul(z, v)"""
    return model(body, ", int64 trips", on=np.array(True), **constants)


def test_loop_state():
    result = converted(loop("a = MatMul(s, w) t = Tanh(a)"), feeds={"trips": np.array(3)})
    assert (weights(result), casts(result)) == ({"w", "v"}, 2)


@pytest.mark.parametrize("step, k, trips", [("t = Mul(s, k)", 2, 30), ("t = Add(s, k)", 2e-4, 2000)])
def test_state_that_grows_or_accumulates(step, k, trips):
    assert "Loop" not in halves(converted(loop(step, k=k), feeds={"trips": np.array(trips)}))


def test_scan():
    body = """h, y = Scan(first, x) <num_scan_inputs = 1, body = b (float[8] s, float[8] r) =>
        (float[8] t, float[8] o) { a = MatMul(s, w) c = Add(a, r) t = Tanh(c) o = MatMul(t, v) }>"""
    result = converted(model(body, first=[0] * 8))
    assert (weights(result), casts(result)) == ({"w", "v", "first"}, 2)


SEQUENCE = """e = SequenceEmpty() q = Loop(trips, on, e) <body = b (int64 i, bool c, seq(float[n,8]) s) =>
    (bool d, seq(float[n,8]) t) { d = Identity(c) a = MatMul(x, w) t = SequenceInsert(s, a) }>"""


@pytest.mark.parametrize(
    "end, output",
    [("j = ConcatFromSequence<axis=0>(q) y = MatMul(j, v)", "float[m,8] y"), ("", "seq(float[n,8]) q")],
)
def test_sequences(end, output):
    source = model(SEQUENCE + end, ", int64 trips", output, on=np.array(True))
    result = converted(source, feeds={"trips": np.array(2)}, strict=False)
    assert "w" in weights(result) and casts(result) == 2


FUNCTION = """<domain: "local", opset_import: ["": 18]>
    f <axis> (a, k) => (r) { m = MatMul(a, k) r = Softmax<axis: int = @axis>(m) }"""


def test_kept_functions():
    source = model("h = local.f<axis=1>(x, w) y = local.f<axis=0>(h, v)", functions=FUNCTION)
    result = converted(source, strict=False, keep_functions=True)
    assert (len(result.functions), weights(result), casts(result)) == (1, {"w", "v"}, 2)


def test_hazards_in_a_kept_function():
    function = """<domain: "local", opset_import: ["": 18]> f (a, k) => (r) {
        e = Constant<value_float=1e-12>()
        p = Mul(a, a) m = ReduceMean(p) s = Add(m, e) q = Sqrt(s) n = Div(a, q) r = MatMul(n, k) }"""
    for size in (0, 400):
        result = converted(model("y = local.f(x, w)", functions=function), X * size, keep_functions=True)
        assert weights(result) == {"w"}


def test_a_function_that_is_called_with_two_types_stays():
    body = """d = Cast<to=11>(x) k = Cast<to=11>(w) e = local.f<axis=1>(d, k) g = Cast<to=1>(e)
        h = local.f<axis=1>(g, w) y = MatMul(h, v)"""
    assert weights(converted(model(body, functions=FUNCTION), strict=False, keep_functions=True)) == {"v"}


def test_float16_inputs_and_outputs_leave_no_cast():
    source = model("a = MatMul(x, w) y = Tanh(a)")
    result = onnxlathe.optimize(source, float16=True, io_types={"x": "float16", "y": "float16"})
    assert [node.op_type for node in result.graph.node] == ["MatMul", "Tanh"]
    np.testing.assert_allclose(run(result, {"x": np.float16(X)})[0], run(source, {"x": X})[0], atol=1e-2)


def test_a_named_node_stays_when_it_is_fused():
    source = model("[first] a = MatMul(x, w) b = Add(a, c) t = Tanh(b) y = MatMul(t, v)", c=[1] * 8)
    result = converted(source, keep_float32="first")
    assert "Gemm" in [node.op_type for node in result.graph.node] and weights(result) == {"v"}


def test_measured_ranges_in_regions():
    body = """y = If(flag) <then_branch = t () => (float[n,8] p) {
            p = Loop(trips, on, x) <body = b (int64 i, bool c, float[n,8] s) => (bool d, float[n,8] u) {
                d = Identity(c) u = Add(s, s) }> },
        else_branch = e () => (float[n,8] q) { q = Neg(x) }>"""
    source = model(body, ", bool flag, int64 trips", on=np.array(True))
    feeds = {"x": np.float32([[1, 2, 3, 4] * 2]), "flag": np.array(True), "trips": np.array(3)}
    taken = {"x": (1, 4), "s": (1, 16), "u": (2, 32), "p": (8, 32), "y": (8, 32)}
    assert measure_ranges(source, feeds) == taken
    both = measure_ranges(source, [feeds, feeds | {"flag": np.array(False)}])
    assert both == taken | {"q": (-4, -1), "y": (-4, 32)}


def test_the_arithmetic_on_a_quantized_layer_s_scale_stays_in_float32():
    model = parse(
        """g (uint8[2,2] x, float[2] a) => (uint8[2,2] y)
        <uint8 z = {100}, uint8[2,2] w = {1,200,250,3}, float s = {0.1}, float[2] u = {0.3, 0.7}> {
        scale = MatMul(a, u) y = QLinearMatMul(x, scale, z, w, s, z, s, z) }""",
        21,
    )
    assert op_types(onnxlathe.optimize(model, float16=True)) == ["MatMul", "QLinearMatMul"]


def test_ranges_are_measured_on_the_first_and_the_largest_rows_of_a_table():
    """Two products of activations overflow for one token, which no estimate foresees."""
    for row in (1, 777):
        table = (RNG.standard_normal((1000, 8)) / 50).astype(np.float32)
        table[row] = 6 if row > 1 else 0.9
        body = """h = Gather(table, ids)  a = MatMul(h, u)  t = Relu(a)  b = MatMul(h, k)
            c = Mul(t, b)  y = MatMul(c, w)"""
        table[2:12] = [1.2, -1.2] * 4
        source = model(body, ", int64[1] ids", table=table, u=W + 40, k=V + 40)
        converted(source, feeds={"ids": np.int64([row])})


def test_a_large_constant_is_stored_in_float16_although_its_reader_overflows():
    large = RNG.standard_normal((8, 1 << 14)).astype(np.float32)
    source = model("t = Exp(x) y = MatMul(t, large)", outputs="float[n,?] y", large=large)
    assert converted(source).ByteSize() < 0.6 * source.ByteSize()
    assert converted(source, keep_float32="MatMul").ByteSize() > 0.9 * source.ByteSize()


def test_a_large_constant_before_a_step_keeps_its_bits():
    large = RNG.standard_normal((8, 1 << 14)).astype(np.float32)
    source = model("a = MatMul(x, large) y = Floor(a)", outputs="float[n,?] y", large=large)
    assert converted(source).ByteSize() > 0.9 * source.ByteSize()


def test_measuring_goes_on_past_an_op_without_a_kernel():
    source = model("r = local.Unknown(x) a = MatMul(x, w) y = Add(a, r)")
    assert "Cast" in op_types(onnxlathe.optimize(source, float16=True))


HALF = """g (float16[n,2] x, float16[2] b, bool c) => (float16[n,2] y, float[n,2] z)
    <float16[2,2] w = {15360, 16384, 48128, 14336}, float16[2] b = {15360, 15360}> {
    m = MatMul(x, w)  a = Add(m, b)  z = Cast<to=1>(a)  s = Shape(x)
    y = If(c) <then_branch = t () => (float16[n,2] p) { h = Cast<to=10>(z)  p = Tanh(h) },
        else_branch = e () => (float16[n,2] q) {
            k = ConstantOfShape<value = float16[1] {15360}>(s)  q = Sub(k, a) }>
}"""


@pytest.mark.parametrize("flag", [True, False])
def test_back_to_float32(flag):
    source, feeds = parse(HALF), {"x": np.float16(X[:, :2]), "c": np.array(flag)}
    result = onnxlathe.optimize(source, float32=True, verify_each=True)
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    ops = onnxlathe.infer(onnxlathe.lower(result)).walk()
    assert {
        op.kind for op in ops if any(x.dtype == TensorProto.FLOAT16 for x in [*op.operands, *op.results])
    } == {"Cast"}
    for want, got in zip(run(source, feeds), run(result, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=5e-3)


def test_an_unknown_op_keeps_its_halves():
    text = (
        "g (float16[2] x) => (float16[2] y) <float16[2] r> { a = Sin(x)  r = local.Unknown(a)  y = Cos(r) }"
    )
    result = onnxlathe.optimize(parse(text, local=1), float32=True)
    assert op_types(result) == "Cast Sin Cast Unknown Cast Cos Cast".split()
