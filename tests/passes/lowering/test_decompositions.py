"""What onnx's node tests leave out: symbolic sizes, edge values, loops, functions and the guards."""

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, op_types, parse, run, typed

import onnxlathe
from onnxlathe.passes.lowering import unrolling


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
    monkeypatch.setattr(unrolling, "MAX_UNROLLED_OPS", 10)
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
