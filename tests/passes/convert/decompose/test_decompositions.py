"""What onnx's node tests leave out: symbolic sizes, edge values, loops, functions and the guards."""

import re

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, assert_same, check, op_types, parse, run, typed

import onnxlathe
from onnxlathe.passes.convert.decompose import loops


def avoided(model, *kinds, **options):
    result = check(model, avoid_ops=kinds, **options)
    assert not set(op_types(result)) & set(kinds)
    return result


@pytest.mark.parametrize(
    ("kinds", "body", "opset"),
    [
        ("Split", "a, y = Split<axis=1>(x)", 13),
        ("Split", "a, y = Split<axis=-1, split=[2, 4]>(x)", 9),
        ("Split", "c = Concat<axis=0>(x, x, x) a, y = Split<axis=0, num_outputs=2>(c)", 18),
        ("Softmax", "y = Softmax<axis=1>(x)", 11),
        ("LogSoftmax", "s = Softmax(x) y = Log(s)", 18),
        ("HardSwish HardSigmoid Clip", "y = HardSwish(x)", 18),
        ("Mish Softplus Relu", "y = Mish(x)", 18),
        ("ReduceMean", "y = ReduceMean(x, [0,2])", 18),
        ("Clip", "y = Clip<min=0.25>(x)", 9),
        ("ReduceL2", "y = ReduceL2<axes=[1], keepdims=0>(x)", 13),
        ("ReduceLogSumExp", "y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", 11),
        ("MeanVarianceNormalization", "y = MeanVarianceNormalization<axes=[2]>(x)", 20),
        ("Trilu", "t = Transpose(x) y = Trilu<upper=0>(t, i1)", 14),
        ("DepthToSpace", 'u = Unsqueeze(x, [3]) y = DepthToSpace<blocksize=2, mode="CRD">(u)', 18),
        *(
            ("Einsum", f'y = Einsum<equation="{equation}">({operands})', 18)
            for equation, operands in {
                "bij,bkj->bik": "x, x",
                "bij,cij->cb": "x, z",
                "bij,bij->j": "x, x",
                "bij,bik": "x, x",
                "...j,...j->...": "x, x",
                "aij,bkj,bkl->lai": "x, z, z",
                "aij,bkl->ib": "x, z",
                "a...->...a": "x",
            }.items()
        ),
    ],
)
def test_symbolic_sizes(kinds, body, opset):
    feeds = [
        {"x": x, "z": x[:1] + 1, "j": np.int64([1]), "flag": np.array(True)}
        for x in (np.random.default_rng(n).standard_normal((n, 4, 6), np.float32) for n in (1, 3))
    ]
    avoided(typed(body, opset=opset), *kinds.split(), feeds=feeds)


@pytest.mark.parametrize("kind", "Softplus Sigmoid Elu Selu Celu Mish Softmax ReduceLogSumExp".split())
def test_large_operands_do_not_overflow(kind):
    model = f"g (float[1,4] x) => (float[?,?] y) {{ y = {kind}(x) }}"
    avoided(model, kind, feeds={"x": np.float32([[-200, 0, 95, 300]])})


@pytest.mark.parametrize(("kind", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_operands_keep_their_digits(kind, function):
    result = onnxlathe.optimize(
        parse(f"g (float[n] x) => (float[n] y) {{ y = {kind}(x) }}", 29), target_opset=13
    )
    x = np.float32([1e-20, -1e-8, 1e-4, 0, -0.4, 0.6, 30, np.inf])
    np.testing.assert_allclose(run(result, {"x": x})[0], function(x), rtol=1e-5)


def test_float16_squares_do_not_overflow():
    model = """g (float16[1,4] x, float16[4] s) => (float16[1,4] y) { y = LayerNormalization(x, s) }"""
    feeds = {"x": np.float16([[-900, 0, 400, 800]]), "s": np.ones(4, np.float16)}
    avoided(model, "LayerNormalization", feeds=feeds)


def test_a_nan_fails_a_comparison():
    model = "g (float[3] x, float[3] z) => (bool[3] y) { y = GreaterOrEqual(x, z) }"
    avoided(model, "GreaterOrEqual", feeds={"x": np.float32([np.nan, 1, 0]), "z": np.float32([0, 1, 1])})


LINEAR = """g (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {5,6}>
    { m = MatMul(x, w) y = Add(m, b) }"""
GELU = "g (float[n] x) => (float[n] y) { a = Gelu(x) y = Neg(a) }"


def test_no_fusion_builds_an_avoided_operator():
    check(LINEAR, "Gemm")
    check(LINEAR, "MatMul Add", avoid_ops="Gemm", stays="matmul_add_to_gemm gemm_as_matmul")


def test_other_operators_stay():
    check(GELU, "Gelu Neg", opset=20, avoid_ops="Gemm")


def test_a_kept_tensor_survives():
    result = avoided(parse(GELU, 20), "Gelu", keep="a")
    assert "a" in {name for node in result.graph.node for name in node.output}


def test_a_decomposition_is_made_before_a_step():
    avoided("g (float[n] x) => (float[n] y) { a = Softsign(x) y = Floor(a) }", "Softsign")


def test_exact_mode_takes_only_exact_decompositions():
    avoided(typed("a, y = Split<axis=1>(x)", opset=13), "Split", exact=True)
    with pytest.raises(onnxlathe.OptionError, match=r"Gelu 'a'.*exact mode"):
        onnxlathe.optimize(parse(GELU, 20), avoid_ops="Gelu", exact=True)


def test_a_skipped_decomposition_leaves_the_function_body():
    avoided(parse(GELU, 20), "Gelu", skip="gelu_as_erf", fires="function_body")


def test_the_choice_of_passes_does_not_turn_it_off():
    avoided(parse(GELU, 20), "Gelu", passes=())


def test_a_late_rule_may_replace_what_no_decomposition_does():
    @onnxlathe.rule("Neg", stage="late")
    def times_minus_one(op, build):
        return build.op("Mul", op.operands[0], -1)

    result = onnxlathe.optimize(parse(GELU, 20), avoid_ops=["Neg", "Gelu"], rules=times_minus_one)
    assert not {"Neg", "Gelu"} & set(op_types(result))
    assert_equivalent(parse(GELU, 20), result)


def test_each_rewrite_leaves_a_model_that_runs():
    source = typed("a = Gelu(x) b = Softmax<axis=1>(a) y = ReduceL1(b, [1])", opset=20)
    whole = onnxlathe.optimize(source, target_opset=11)
    for limit in range(16):
        assert_equivalent(source, result := onnxlathe.optimize(source, target_opset=11, rewrite_limit=limit))
    assert result == whole


def loop(count="int64 count = {3}", going="on = Identity(c)", operands="count, yes", inputs=""):
    constants = ", ".join(filter(None, [count, "bool yes = {1}, float limit = {2}, float[2] w = {2, 3}"]))
    return f"""g (float[n,2] x{inputs}) => (float[n,2] y, float[?,n,2] rows) <{constants}> {{
        y, rows = Loop({operands}, x) <body = b (int64 i, bool c, float[n,2] s)
            => (bool on, float[n,2] t, float[n,2] r)
            {{ f = Cast<to=1>(i) {going} m = Mul(s, w) t = Add(m, f) r = Sin(t) }}> }}"""


@pytest.mark.parametrize(
    ("model", "trips"),
    [
        (loop(), 3),
        (loop(operands='count, ""'), 3),
        (loop("int64 count = {9}", "on = Less(f, limit)"), 3),
        (loop("", "on = Less(f, limit)", '"", yes'), 3),
    ],
)
def test_unrolling_a_loop(model, trips):
    assert op_types(avoided(model, "Loop", fires="unroll_loop")).count("Sin") == trips


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (loop("", inputs=", int64 count"), "trips is not known"),
        (loop(going="e = ReduceMax<keepdims=0>(s) on = Less(e, limit)"), "trips is not known"),
        (loop("int64 count = {1025}"), "more than 1,024 times"),
        (loop("", operands='"", yes'), "more than 1,024 times"),
        (loop("int64 count = {9}", "on = Less(f, limit)", 'count, ""'), "runtimes disagree"),
    ],
)
def test_loops_that_cannot_be_unrolled(model, message):
    with pytest.raises(onnxlathe.OptionError, match=f"Loop 'y'.*{message}"):
        onnxlathe.optimize(parse(model), avoid_ops="Loop")


def test_the_limit_on_unrolled_ops(monkeypatch):
    monkeypatch.setattr(loops, "MAX_UNROLLED_OPS", 10)
    with pytest.raises(onnxlathe.OptionError, match="more than 10 ops"):
        onnxlathe.optimize(parse(loop()), avoid_ops="Loop")


def test_a_long_loop_is_not_taken_for_rules_that_cycle():
    result = onnxlathe.optimize(parse(loop("int64 count = {400}")), avoid_ops="Loop")
    assert op_types(result).count("Sin") == 400


def test_unrolling_a_scan_with_axes_and_directions():
    model = """g (float[n] s0, float[n,3] x) => (float[n] y, float[n,3] rows) {
        y, rows = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[1],
            scan_input_directions=[1], scan_output_directions=[1],
            body = b (float[n] s, float[n] e) => (float[n] t, float[n] r)
            { a = Tanh(s) t = Add(a, e) r = Softsign(t) }>(s0, x) }"""
    # onnxruntime crashes on this Scan if its rows are empty.
    feeds = {"s0": np.float32([1, -1]), "x": np.float32([[1, 2, 3], [-4, 5, 0]])}
    avoided(model, "Scan", "Softsign", fires="unroll_scan", feeds=feeds)
    with pytest.raises(onnxlathe.OptionError, match="trips is not known"):
        onnxlathe.optimize(parse(model.replace("n,3", "n,m")), avoid_ops="Scan")


def test_weights_are_not_read(tmp_path):
    source = parse("g (float[n,512] x) => (float[n,1024] y) { y = Gemm<transB=1>(x, w) }")
    weight = np.random.default_rng(0).standard_normal((1024, 512), np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(source, tmp_path / "m.onnx")
    module = onnxlathe.optimize(tmp_path / "m.onnx", avoid_ops="Gemm", target_opset=11)
    (product,) = module.graph.ops
    assert not isinstance(product.operands[1].tensor.storage, bytes | np.ndarray)
    assert_equivalent(source, onnxlathe.emit(module))


def test_a_late_rule_sees_the_ops_of_a_decomposition():
    @onnxlathe.rule("Neg", stage="late")
    def times_minus_one(op, build):
        return build.op("Mul", op.operands[0], -1)

    avoided("g (float[n] x) => (float[n] y) { y = Sigmoid(x) }", "Sigmoid", "Neg", rules=times_minus_one)


def test_a_late_rule_that_undoes_a_decomposition_does_not_cycle():
    @onnxlathe.rule("Max", stage="late")
    def back_to_relu(op, build):
        return build.op("Relu", op.operands[0])

    source = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    assert op_types(onnxlathe.optimize(source, avoid_ops="Relu", rules=back_to_relu)) == ["Max"]


EMPTY_IMAGES = [{"x": np.ones(shape, np.float32)} for shape in [(2, 4, 0, 2), (2, 4, 2, 0), (0, 4, 2, 2)]]


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    "node", ["DepthToSpace<blocksize=2>", "SpaceToDepth<blocksize=2>", "ReduceMean", "Softmax<axis=2>"]
)
def test_empty_tensors(node, opset):
    model = parse(f"g (float[n,4,h,w] x) => (float[?,?,?,?] y) {{ y = {node}(x) }}", opset)
    avoided(model, node.partition("<")[0], feeds=EMPTY_IMAGES)


@pytest.mark.parametrize("node", ["Relu", "Clip<min=-1.0, max=2.0>", "HardSigmoid", "Softplus"])
def test_extrema_before_they_broadcast(node):
    model = parse(f"g (float[n,2] x) => (float[n,2] y) {{ y = {node}(x) }}", 7)
    feeds = {"x": np.float32([[-3, 0.5], [np.inf, -np.inf], [np.nan, 4]])}
    avoided(model, node.partition("<")[0], "Clip", feeds=feeds)


def test_softplus_keeps_the_digits_of_small_results():
    source, feeds = (
        parse("g (float[n] x) => (float[n] y) { y = Softplus(x) }"),
        {"x": np.arange(-80, 9, 0.25, "f")},
    )
    np.testing.assert_allclose(run(avoided(source, "Softplus"), feeds), run(source, feeds), rtol=2e-5)


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("ThresholdedRelu<alpha=0.3>(x)", [0.3, 0.2998]),
        ("Shrink<lambd=0.3>(x)", [0.3, -0.3]),
        ("Mean(x, x)", [6e4, -6e4]),
        ("Celu<alpha=1000.0>(x)", [-0.1, 1]),
    ],
)
def test_float16_is_compared_and_summed_in_float32(node, x):
    model = parse(f"g (float16[2] x) => (float16[2] y) {{ y = {node} }}", 28)
    avoided(model, re.match(r"\w+", node)[0], feeds={"x": np.float16(x)})


def test_log_sum_exp_of_integers():
    model = parse("g (int32[2,3] x) => (int32[2,1] y) { y = ReduceLogSumExp<axes=[1]>(x) }", 13)
    avoided(model, "ReduceLogSumExp", feeds={"x": np.int32([[-5, -5, -5], [-2, -3, -7]])})


@pytest.mark.parametrize("sizes", [(3, 3), (1, 3), (3, 1)])
def test_an_inner_axis_of_einsum_may_broadcast(sizes):
    model = 'g (float[2,a] x, float[b,2] z) => (float[2,2] y) { y = Einsum<equation="ij,jk->ik">(x, z) }'
    x, z = (np.arange(2 * size, dtype=np.float32) + 1 for size in sizes)
    avoided(model, "Einsum", feeds={"x": x.reshape(2, -1), "z": z.reshape(-1, 2)})
    assert op_types(avoided(model.replace("[b,", "[a,"), "Einsum")) == ["MatMul"]


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_row_of_the_lowest_number_is_fully_masked(name, dtype):
    model = f"g ({name}[1,1,2,2] x, {name}[2,2] m) => ({name}[1,1,2,2] y) {{ y = Attention(x, x, x, m) }}"
    lowest = np.finfo(dtype).min
    feeds = {
        "x": np.array([[[[1, 2], [3, 1]]]], dtype),
        "m": np.array([[lowest, lowest], [0, lowest]], dtype),
    }
    avoided(parse(model, 23), "Attention", feeds=feeds)


def test_a_mask_is_broadcast_over_the_keys_at_opset_23():
    model = "g (float[1,1,2,2] x, float[2,k] m) => (float[1,1,2,2] y) { y = Attention(x, x, x, m) }"
    x, source = np.float32([[[[1, 2], [3, 1]]]]), parse(model, 23)
    result = onnxlathe.optimize(source, avoid_ops="Attention")
    want = run(source, {"x": x, "m": np.zeros((2, 2), np.float32)})
    assert_same(want, run(result, {"x": x, "m": np.zeros((2, 1), np.float32)}))


@pytest.mark.parametrize(("kind", "name"), [("Abs", "int16"), ("Trilu", "bool"), ("Relu", "int8")])
def test_a_decomposition_uses_types_that_have_kernels(caplog, kind, name):
    avoided(f"g ({name}[2,3] x) => ({name}[2,3] y) {{ y = {kind}(x) }}", kind)
    assert not caplog.messages


def test_a_kernel_that_cannot_be_avoided_is_named(caplog):
    onnxlathe.optimize(parse("g (double[2] x) => (double[2] y) { y = Abs(x) }", 7), avoid_ops="Abs")
    assert "onnxruntime has no kernel for Max on float64 at opset 7" in caplog.text


def test_kernels_are_ignored_in_a_model_that_onnxruntime_cannot_run(caplog):
    source = parse("g (int16[2] x) => (int16[2] y) { y = Relu(x) }")
    assert op_types(onnxlathe.optimize(source, avoid_ops="Relu")) == ["Max"] and not caplog.messages


def test_a_softmax_precision_of_zero_is_that_of_the_scores():
    model = "g (float[1,1,2,2] x) => (float[1,1,2,2] y) { y = Attention<softmax_precision=0>(x, x, x) }"
    assert "Cast" not in op_types(avoided(parse(model, 23), "Attention"))
