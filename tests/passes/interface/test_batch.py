"""Another batch size: the result on a batch equals the source on each sample, or the error names an op."""

import numpy as np
import onnx
import pytest
from harness import op_types, parse, run, untyped

import onnxlathe
from onnxlathe import OptionError, optimize

RANDOM = np.random.default_rng(0)


def model(inputs, body, opset=18, **weights):
    """`[1, 2]` among the operands is an int64 constant, and a weight is an array or the shape of one."""
    built = untyped(body, opset=opset)
    if "com.microsoft" in body and len(built.opset_import) == 1:
        built.opset_import.add(domain="com.microsoft", version=1)
    del built.graph.input[:]
    built.graph.input.extend(parse(f"g ({inputs}) => () {{ }}").graph.input)
    for name, data in weights.items():
        array = RANDOM.standard_normal(data).astype(np.float32) if isinstance(data, tuple) else data
        built.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    (want,) = run(built, draw(built))
    dtype = onnx.helper.np_dtype_to_tensor_dtype(want.dtype)
    shape = [None] * want.ndim if "[1,t" in inputs or "[2,t" in inputs else want.shape
    built.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, shape))
    return built


def draw(source):
    feeds = {}
    for each in source.graph.input:
        tensor = each.type.tensor_type
        shape = [dim.dim_value or 6 for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = RANDOM.standard_normal(shape) if dtype.kind == "f" else RANDOM.integers(-2, 3, shape)
        feeds[each.name] = np.asarray(numbers, dtype)
    return feeds


def agrees(source, axes=None, out=0, **options):
    """`axes` has the batch axis of each input that has one. Returns the last result."""
    axes = axes or {"x": 0}
    shared = draw(source)
    runs = [shared | {name: draw(source)[name] for name in axes} for _ in range(3)]
    want = np.concatenate([np.atleast_1d(run(source, feeds)[0]) for feeds in runs], out)
    together = shared | {name: np.concatenate([each[name] for each in runs], k) for name, k in axes.items()}
    count = next(together[name].shape[axis] for name, axis in axes.items())
    for batch, passes in ((count, ()), ("n", ()), (count, None), ("n", None)):
        result = optimize(source, batch=batch, passes=passes, verify_each=True, **options)
        onnx.checker.check_model(result, full_check=True)
        np.testing.assert_allclose(run(result, together)[0], want, rtol=1e-4, atol=1e-5)
    return result


WINDOWS = """a = Reshape(x, [{b},2,2,2,2,3]) t = Transpose<perm=[0,1,3,2,4,5]>(a) w = Reshape(t, [-1,4,3])
    k = Transpose<perm=[0,2,1]>(w) s = MatMul(w, k) m = Add(s, mask) p = Softmax(m) o = MatMul(p, w)
    y = Reshape(o, [{b},16,3])"""
HEADS = """t = Transpose<perm=[1,0,2]>(x) h = Reshape(t, [5,{h},3]) q = Transpose<perm=[1,0,2]>(h)
    k = Transpose<perm=[1,2,0]>(h) s = MatMul(q, k) o = MatMul(s, q) u = Transpose<perm=[1,0,2]>(o)
    f = Reshape(u, [-1,6]) g = Gemm(f, w) r = Reshape(g, [5,{b},6]) y = Transpose<perm=[1,0,2]>(r)"""
LOOP = """t = Transpose<perm=[1,0,2]>(x) n = Constant<value_int=4>()
    last, rows = Loop(n, , zeros) <body = b (int64 i, bool c, float[{b},3] h)
        => (bool d, float[{b},3] g, float[{b},3] r) {{
        d = Identity(c) e = Gather(t, i) m = MatMul(h, w) s = Add(m, e) g = Tanh(s) r = Neg(g) }}>
    u = ReduceSum<keepdims=0>(rows, [0]) y = Add(u, last)"""


def repeated(shape, times):
    return np.concatenate([RANDOM.standard_normal(shape).astype(np.float32)] * times)


@pytest.mark.parametrize("b", [1, 2])
class TestAnySourceBatch:
    def test_a_flattening_reshape(self, b):
        result = agrees(model(f"float[{b},2,3] x", f"f = Reshape(x, [{b},-1]) y = MatMul(f, w)", w=(6, 4)))
        assert len(op_types(result)) == 2
        assert [
            dim.dim_param or dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim
        ] == ["n", 4]

    def test_a_folded_class_token(self, b):
        agrees(model(f"float[{b},4,3] x", "y = Concat<axis=1>(token, x)", token=repeated((1, 1, 3), b)))

    def test_an_expanded_class_token(self, b):
        agrees(model(f"float[{b},4,3] x", f"e = Expand(w, [{b},1,1]) y = Concat<axis=1>(e, x)", w=(1, 1, 3)))

    def test_windows_merged_with_the_batch(self, b):
        agrees(model(f"float[{b},4,4,3] x", WINDOWS.format(b=b), mask=repeated((4, 4, 4), b)))

    def test_heads_merged_with_the_batch_in_a_sequence_first_layout(self, b):
        result = agrees(model(f"float[{b},5,6] x", HEADS.format(b=b, h=2 * b), w=(6, 6)))
        assert list(op_types(result)).count("Transpose") <= 5

    def test_a_constant_recurrent_state(self, b):
        body = 't = Transpose<perm=[1,0,2]>(x) "", y = GRU<hidden_size=2>(t, w, r, , , h)'
        state = repeated((1, 1, 2), b).reshape(1, b, 2)
        agrees(model(f"float[{b},4,3] x", body, w=(1, 6, 3), r=(1, 6, 2), h=state), out=1)

    def test_sequence_first_inputs_with_a_state(self, b):
        body = "s, l = GRU<hidden_size=2>(x, w, r, , , h) y = Squeeze(s, [1])"
        source = model(f"float[4,{b},3] x, float[1,{b},2] h", body, w=(1, 6, 3), r=(1, 6, 2))
        agrees(source, {"x": 1, "h": 1}, out=1)

    def test_a_loop_whose_state_starts_as_a_constant(self, b):
        agrees(model(f"float[{b},4,3] x", LOOP.format(b=b), w=(3, 3), zeros=np.zeros((b, 3), np.float32)))

    def test_a_scan(self, b):
        body = f"""l, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body = b (float[{b},3] h, float[{b},3] e) => (float[{b},3] g, float[{b},3] r) {{
                g = Add(h, e) r = Tanh(g) }}>(zeros, x)"""
        agrees(model(f"float[{b},4,3] x", body, zeros=np.zeros((b, 3), np.float32)))

    def test_branches_and_inputs_without_the_batch(self, b):
        body = f"""y = If(flag) <then_branch = t () => (float[{b},3] p) {{ p = Mul(x, scale) }},
            else_branch = e () => (float[{b},3] q) {{ q = Identity(w) }}>"""
        agrees(model(f"float[{b},3] x, float scale, bool flag", body, w=repeated((1, 3), b)))

    def test_sizes_of_a_resize(self, b):
        agrees(model(f"float[{b},2,3,3] x", f"y = Resize(x, , , [{b},2,6,6])"))

    def test_a_computed_shape_with_a_dynamic_length(self, b):
        body = f"""s = Shape<start=1, end=2>(x) to = Concat<axis=0>([{b}], s, [2,2]) h = Reshape(x, to)
            m = Softmax(h) f = Reshape(m, [-1,4]) g = Gemm(f, w) z = Shape(x) y = Reshape(g, z)"""
        agrees(model(f"float[{b},t,4] x", body, w=(4, 4)))

    def test_the_batch_size_as_a_number_stays_that_of_the_source(self, b):
        agrees(model(f"float[{b},3] x", "s = Size(x) f = Cast<to=1>(s) y = Div(x, f)"))

    def test_a_slice_that_lists_the_batch_axis(self, b):
        result = agrees(model(f"float[{b},4,3] x", f"y = Slice(x, [0,3], [{b},0], [0,1], [1,-2])"))
        assert len(op_types(result)) == 1

    def test_a_squeeze_of_an_axis_of_unknown_size(self, b):
        agrees(
            model(f"float[{b},t,3] x", "s = Slice(x, [-1], [99], [1]) a = Transpose(s) y = Squeeze(a, [1])"),
            out=1,
        )

    def test_operators_of_other_domains(self, b):
        text = f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1, "ai.onnx.ml": 3]>
            g (float[{b},2,3] x) => (float[{b},6] y) <float[3] w = {{1, 2, 3}}, int64[2] to = {{{b}, 6}}> {{
                a = com.microsoft.BiasGelu(x, w) s = com.microsoft.SkipLayerNormalization(a, x, w)
                r = Reshape(s, to) y = ai.onnx.ml.Normalizer<norm="L1">(r) }}"""
        agrees(onnx.parser.parse_model(text))

    def test_a_sequence_is_simplified_first(self, b):
        agrees(model(f"float[{b},2,3] x", "s = SplitToSequence<axis=1>(x) y = SequenceAt(s, i1)"))


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean<keepdims=0>(x)",
        "m = ReduceMax(x) y = Div(x, m)",
        "y = Softmax<axis=0>(x)",
        "a = Gather(x, i0) b = Transpose(a) y = MatMul(a, b)",
        "a = Squeeze(x) b = Softmax<axis=0>(a) y = Unsqueeze(b, [0])",
        "a = Reshape(x, [3,4]) b = Transpose(a) c = Reshape(b, [2,6]) y = CumSum(c, i0)",
        "a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, [3,4]) y = Softmax<axis=0>(b)",
        "a = Concat<axis=0>(x, x) y = Mul(a, x)",
        "a = Expand(x, [2,4,3]) y = Add(a, x)",
        "a = Reshape(x, [1,1,4,3]) b = Transpose<perm=[1,0,2,3]>(a) y = GlobalMaxPool(b)",
        "y = Slice(x, [0,1], [1,3], [0,1])",
        "f = Reshape(x, [12]) k = ArgMax(f) y = Gather(f, k)",
        "s = ReduceSum<keepdims=0>(x, [0,2]) k = ArgMin(s) y = Gather<axis=1>(x, k)",
        "k = Constant<value=int64[2,2] {0,3,0,1}>() y = GatherND(x, k)",
        "k = Constant<value=int64[1,2] {0,2}>() u = ReduceMax<keepdims=0>(x, [1]) y = ScatterND(x, k, u)",
    ],
)
def test_a_batch_of_one_is_kept_apart_whatever_the_ops_do_with_its_axis(body):
    agrees(model("float[1,4,3] x", body))


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("m = ReduceMean(x, [0]) y = Sub(x, m)", "ReduceMean 'm' mixes samples"),
        ("y = Softmax<axis=0>(x)", "Softmax 'y' mixes samples"),
        ("t = Transpose(x) y = MatMul(x, t)", "MatMul 'y' mixes samples"),
        ("y = Reshape(x, [3,2])", "Reshape 'y' mixes samples"),
        ("y = Add(x, w)", "Add 'y' does not treat all samples alike"),
        ("y = NonZero(x)", "NonZero 'y' is not known to keep samples apart"),
    ],
)
def test_the_error_names_the_op(body, culprit):
    with pytest.raises(OptionError, match=culprit):
        optimize(model("float[2,3] x", body, w=(2, 3)), batch=4)


def test_a_batch_of_one_in_the_middle_of_a_dynamic_axis():
    agrees(model("float[1,t,3] x", "a = Transpose<perm=[1,0,2]>(x) y = Reshape(a, [-1])"))


def test_a_branch_on_the_samples_is_refused():
    body = """s = ReduceSum<keepdims=0>(x) c = Greater(s, half)
        y = If(c) <then_branch = t () => (float[1,3] p) { p = Neg(x) },
                   else_branch = e () => (float[1,3] q) { q = Exp(x) }>"""
    with pytest.raises(OptionError, match="If 'y' makes one decision for all samples"):
        optimize(model("float[1,3] x", body), batch=4)


def test_axes_can_be_given():
    source = model("float[3,1] x, float[1,1] z0", "y = Add(x, z0)")
    agrees(source, {"x": 1}, out=1, batch_axes={"x": -1, "z0": None})


def test_a_smaller_batch():
    source = model(
        "float[4,2] x", "a = Reshape(x, [4,1,2]) y = Concat<axis=1>(a, w)", w=repeated((1, 1, 2), 4)
    )
    feeds = draw(source)
    (got,) = run(optimize(source, batch=1), {"x": feeds["x"][2:3]})
    np.testing.assert_array_equal(got, run(source, feeds)[0][2:3])


def test_a_dynamic_batch_is_only_declared():
    result = optimize(parse("g (float[b,3] x) => (float[b,3] y) { y = Relu(x) }"), batch=5)
    assert [
        each.type.tensor_type.shape.dim[0].dim_value for each in (*result.graph.input, *result.graph.output)
    ] == [5, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "positive number"),
        ({"batch": "?"}, "positive number"),
        ({"batch": "t"}, "another dimension named 't'"),
        ({"batch": 2, "batch_axes": {"x": 5}}, "no axis 5"),
        ({"batch": 2, "batch_axes": {"q": 0}}, "not an input"),
        ({"batch": 2, "batch_axes": {"x": None}}, "no input has a batch axis"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        optimize(model("float[1,t] x", "y = Relu(x)"), **options)


@pytest.mark.parametrize("size", [3, "n"])
def test_input_shapes_point_to_the_option(size):
    with pytest.raises(onnxlathe.OptionError, match="--batch"):
        optimize(model("float[1,2,3] x", "y = Reshape(x, [1,6])"), input_shapes={"x": [size, 2, 3]})


@pytest.mark.parametrize(("batch", "shape"), [(1, [1, 4, 3]), (1, [1, "t", 3]), ("n", [2, 4, 3])])
def test_input_shapes_do_not_point_to_the_option_if_no_fixed_batch_changes(batch, shape):
    with pytest.raises(OptionError) as raised:
        optimize(model(f"float[{batch},2,3] x", "y = Reshape(x, [0,6])"), input_shapes={"x": shape})
    assert "--batch" not in str(raised.value)


def test_an_empty_axis_before_reshape_has_allowzero():
    source = parse(
        "g (float[1,2,h,w] x, float[1,1] z) => (float[?,?] y) { f = Flatten<axis=3>(x) y = Mean(f, z) }", 11
    )
    feeds = {"x": np.ones((3, 2, 0, 1), np.float32), "z": np.ones((3, 1), np.float32)}
    assert run(optimize(source, batch="n"), feeds)[0].shape == (0, 1)


QUANTIZED = "q = QuantizeLinear(x, half)  {}  y = DequantizeLinear(p, half)"


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="...id,...jd->...ij">(x, x)',
        'y = Einsum<equation="abc,cd">(x, w)',
        "y = MeanVarianceNormalization<axes=[1,2]>(x)",
        "y = MeanVarianceNormalization<axes=[0,2]>(x)",
        QUANTIZED.format("p = QLinearMatMul(q, half, u, q, half, u, half, u)"),
        QUANTIZED.format("p = com.microsoft.QLinearAdd(q, half, u, q, half, u, half, u)"),
        QUANTIZED.format("p = com.microsoft.QLinearConcat<axis=1>(half, u, q, half, u, q, half, u)"),
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)",
        "y = com.microsoft.Attention<num_heads=2>(x, packed, bias)",
    ],
)
def test_ops_that_keep_samples_apart(body):
    weights = {"w": (4, 4), "packed": (4, 12), "bias": (12,), "u": np.array(0, np.uint8)}
    agrees(model("float[1,4,4] x", body, **weights))
