"""The validator, on rules that are wrong for some inputs and on rules that only look so."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import check, parse, run

import onnxlathe
from onnxlathe import P, rewrites, rule
from onnxlathe.debug import Report, Validate
from onnxlathe.debug.runtime import worker
from onnxlathe.ir import TensorType


def validated(text, rules=(), **options):
    validate = Validate(options.get("kernels", ()))
    model = parse(text, npu=1) if isinstance(text, str) else text
    onnxlathe.optimize(model, rules=rules, observers=validate, **options)
    return validate


def blamed(text, rule, **options):
    return [failure.rule for failure in validated(text, rule, passes=rule.name, **options).failures]


def graph(body, inputs="float[n,4] x, float[m,4] z", constants="", y="float[?,?]"):
    return f"g ({inputs}) => ({y} y) <{constants}> {{ {body} }}"


@rule("Squeeze")
def bare_squeeze(op, build):
    return build.op("Squeeze", op.operands[0]) if op.has("axes") else None


@rewrites(P("Exp", P("Log", "x")))
def exp_of_log(op, build, x):
    return x


@rule("Greater")
def ties(op, build):
    return build.op("GreaterOrEqual", *op.operands)


@rule("Tanh")
def tanh_by_exp(op, build):
    power = build.op("Exp", build.op("Mul", op.operands[0], 2.0))
    return build.op("Div", build.op("Sub", power, 1.0), build.op("Add", power, 1.0))


@rewrites(P("Div", "x", P("Add", "d", P.constant("epsilon"))))
def drop_epsilon(op, build, x, d):
    return build.op("Div", x, d)


@rule("Round")
def halves_up(op, build):
    return build.op("Floor", build.op("Add", op.operands[0], 0.5))


@rewrites(P("Mul", "x", 0))
def times_zero(op, build, x):
    return build.op("ConstantOfShape", build.op("Shape", x))


@rule("Slice")
def long_slice(op, build):
    return op.operands[0]


@rewrites(P("Mul", "x", P("Div", "x", P.constant("k"))))
def square_first(op, build, x):
    return build.op("Div", build.op("Mul", x, x), 1000.0)


@rule("Abs")
def no_abs(op, build):
    return op.operands[0]


@rule("Softmax")
def edited_in_place(op, build):
    if op.attr("axis") == 0:
        return None
    op.set_attr("axis", 0)
    return True


TIES = graph("y = Greater(x, z)", y="bool[?,?]")
LOOP = """g (float[4] x, float[4] z, int64 n) => (float[4] y) {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[4] h) => (bool d, float[4] next) {
        d = Identity(c) more = Greater(h, z) step = Cast<to=1>(more) next = Sub(h, step) }> }"""


@pytest.mark.parametrize(
    ("wrong", "text"),
    [
        (bare_squeeze, graph("y = Squeeze(x, k)", "float[n,1,4] x", "int64[1] k = {1}")),
        (exp_of_log, graph("t = Log(x) y = Exp(t)")),
        (ties, TIES),
        (ties, LOOP),
        (ties, graph("a = Sin(x) b = Sin(z) y = Greater(a, b)", y="bool[?,?]")),
        (tanh_by_exp, graph("y = Tanh(x)")),
        (drop_epsilon, graph("a = Abs(x) d = Add(a, k) y = Div(x, d)", constants="float k = {1e-12}")),
        (halves_up, graph("y = Round(x)")),
        (times_zero, graph("y = Mul(x, k)", constants="float k = {0}")),
        (long_slice, graph("y = Slice(x, a, b)", constants="int64[1] a = {0}, int64[1] b = {512}")),
        (no_abs, graph("a = MatMul(x, w) y = Abs(a)", "float[n,4] x, float[4,4] w")),
        (edited_in_place, graph("y = Softmax(x)")),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_a_wrong_rule_is_named(wrong, text):
    assert blamed(text, wrong) == [wrong.name]


def test_float16_is_really_rounded():
    text = graph("a = Div(x, k) y = Mul(x, a)", "float16[n,4] x", "float16 k = {25552}", "float16[?,?]")
    assert blamed(text, square_first) == ["square_first"]


def test_a_rule_may_rely_on_the_ops_before_it():
    validate = validated(graph("a = Relu(x) b = Transpose(a) y = Abs(b)"), no_abs, passes="no_abs")
    assert (validate.held, validate.failures, validate.unchecked) == (2, [], {})


@pytest.mark.parametrize(
    ("output", "reader"),
    [
        (", float[?] v", "u = Unsqueeze(v, axis)"),
        (
            "",
            """u = If(f) <then_branch = c () => (a) { a = Unsqueeze(v, axis) },
            else_branch = d () => (b) { b = Unsqueeze(v, axis) }>""",
        ),
    ],
)
def test_a_rule_may_rely_on_the_ops_after_it(output, reader):
    text = f"""g (bool e, bool f, float[k,3] q) => (float[?,?] y{output}) <int64[1] axis = {{0}}> {{
        v = If(e) <then_branch = t () => (p) {{ p = Squeeze(q, axis) }},
            else_branch = s () => (r) {{ r = Identity(q) }}>
        {reader} y = Gemm<transB=1>(u, u) }}"""
    check(
        text,
        fires="only_viable_branch",
        feeds={"e": np.array(True), "f": np.array(True), "q": np.ones((1, 3), "f")},
    )


def test_a_failure_has_inputs_that_show_it():
    (failure,) = validated(TIES, ties, passes="ties").failures
    old = onnxlathe.emit(failure.model)
    new = onnxlathe.optimize(old, rules=ties, passes="ties")
    assert not np.array_equal(run(old, failure.inputs), run(new, failure.inputs))
    assert (failure.number, "Greater(" in failure.before, "GreaterOrEqual(" in failure.after) == (
        1,
        True,
        True,
    )


def test_a_wrong_pass_is_named():
    @onnxlathe.module_pass()
    def swapped(module):
        (op,) = module.graph.ops
        op.operands = op.operands[::-1]

    assert blamed(graph("y = Sub(x, z)"), swapped) == ["swapped"]


def test_a_false_fact_is_found():
    kernel = onnxlathe.kernel("npu::Twice")(lambda x: np.concatenate([x, x]))
    shape = onnxlathe.shape("npu::Twice")(lambda op: TensorType(op.operands[0].dtype, op.operands[0].shape))
    (failure,) = validated(graph("y = npu.Twice(x)"), kernels=kernel, shapes=shape).failures
    assert (failure.rule, failure.cause) == ("inference", "'y' was inferred as f32[n, 4], but is f32[4, 4]")


@pytest.mark.parametrize(("function", "failures"), [(np.abs, []), (np.negative, ["vendor_abs"])])
def test_a_vendor_op_is_judged_by_its_kernel(function, failures):
    @rule("Abs")
    def vendor_abs(op, build):
        return build.op("npu::Abs", op.operands[0])

    text = graph("y = Abs(x)")
    assert blamed(text, vendor_abs, kernels=onnxlathe.kernel("npu::Abs")(function)) == failures
    assert validated(text, vendor_abs).unchecked == {"there is no kernel for Abs": 1}


def test_what_cannot_be_judged_is_not_counted_as_held():
    validate = validated(graph("y = Sin(x)"), float16=True)
    assert (validate.held, validate.unchecked) == (1, {"float16 changes the types or the interface": 1})
    noisy = validated(
        graph("r = RandomUniformLike(x) a = Log(r) y = Exp(a)"), exp_of_log, passes="exp_of_log"
    )
    assert (noisy.failures, noisy.unchecked) == ([], {"it has a random op": 1})


def test_inlining_waits_for_types_and_dead_code_is_counted_apart():
    model = parse(
        """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[n] x) => (float[n] y) { unused = Cos(x) a = Sin(x) y = local.F(a) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Mul(a, a) }"""
    )
    validate = validated(model)
    assert (validate.held, validate.failures, validate.unchecked) == (2, [], {})
    assert validate.dead_code >= 1


def test_the_child_is_replaced_after_a_crash():
    session = worker.Session(parse(graph("y = Neg(x)", "float[1,1] x")).SerializeToString())
    feeds = {"x": np.float32([[1]])}
    os.kill(worker._child.start().pid, signal.SIGTERM)
    with pytest.raises(worker.Crash):
        session.run(feeds)
    assert session.run(feeds) == [-1]


PLUGIN = """import onnxlathe
@onnxlathe.rule("Greater", exact=True)
def ties(op, build):
    return build.op("GreaterOrEqual", *op.operands)
"""


def test_the_command_names_the_rule_and_writes_a_reproducer(cli, write):
    write(LOOP)
    Path("plugin.py").write_text(PLUGIN)
    Path("out.onnx").write_text("earlier")
    done = cli("in.onnx out.onnx --plugin plugin.py --validate --report page.html", 1)
    assert "by ties, is wrong at Greater 'more'" in done.err and "--skip ties" in done.err
    assert Path("out.onnx").read_text() == "earlier"
    assert "by ties, is wrong" in Path("page.html").read_text()
    assert [node.op_type for node in onnx.load("in.repro.onnx").graph.node] == ["Greater"]
    assert "check failed" in cli("in.repro.onnx --plugin plugin.py --test-data in.repro.npz", 1).err


def test_the_counts_are_in_the_summary_and_the_json(cli, write):
    write(graph("a = Neg(x) y = Neg(a)"))
    assert "Validation: 2 held, 0 failed, 0 unchecked." in cli("in.onnx out.onnx --validate").out
    counts = json.loads(cli("in.onnx --validate --json").out)["validation"]
    assert (counts["held"], counts["failed"], counts["unchecked"]) == (2, 0, 0)
    assert json.loads(cli("in.onnx --json").out)["validation"] is None


def test_the_report_has_the_counts(tmp_path):
    report = Report(validate := Validate())
    onnxlathe.optimize(parse(graph("a = Neg(x) y = Neg(a)")), observers=[report, validate])
    report.write(tmp_path / "page.html")
    assert "<td class=text>held</td><td class=text></td><td>2</td>" in (tmp_path / "page.html").read_text()


def test_a_kernel_that_cannot_be_stopped_ends_the_child():
    """A single op, so onnxruntime never gets to look at the time limit."""
    model = parse(graph("y = MatMul(x, x)", "float[n,n] x"))
    (outcome,) = worker.Session(model.SerializeToString()).run_all(
        [{"x": np.ones((4096, 4096), np.float32)}], 0.01
    )
    assert isinstance(outcome, worker.Hang)


@pytest.mark.parametrize(("bias", "failed"), [(0.03, []), (0.031, ["into_bias"])])
def test_a_normalization_of_one_pixel_rounds_as_its_subtraction_does(bias, failed):
    @rewrites(P("Add", P("InstanceNormalization", "x", "scale", "_"), "_"))
    def into_bias(op, build, x, scale):
        return build.op("InstanceNormalization", x, scale, np.float32([bias]))

    constants = "float[1] s = {1}, float[1] z = {0}, float b = {0.03}"
    body = "i = InstanceNormalization(x, s, z) y = Add(i, b)"
    assert blamed(graph(body, "float[n,1,1] x", constants, "float[n,1,1]"), into_bias) == failed


def test_an_input_that_the_replaced_ops_ruled_out_is_no_failure():
    """The source runs only if m is 1, which its first rewrite leaves in the facts alone."""
    source = parse("""g (float[4,n,m,2] x) => (float[4,n,3] y)
        <int64[2] rows = {-1,2}, float[2,3] w = {1,2,3,4,5,6}, int64[1] three = {3}> {
        f = Reshape(x, rows) g = MatMul(f, w) s = Shape<end=2>(x) t = Concat<axis=0>(s, three)
        y = Reshape<allowzero=1>(g, t) }""")
    onnxlathe.optimize(source, observers=[validate := Validate(), fired := onnxlathe.testing.Fired()])
    assert "flattened_gemm_to_matmul" in fired.rules and not validate.failures


def test_an_input_that_the_following_ops_rule_out_is_no_failure():
    source = parse("""g (float[k,3] q, int64[r] sizes) => (float[?,?] y)
        <int64[1] one = {1}, int64[1] axis = {0}> {
        h = Reshape(q, sizes) t = Shape<end=1>(h) e = Equal(t, one)
        v = If(e) <then_branch = a () => (p) { p = Squeeze(q, axis) },
            else_branch = b () => (s) { s = Identity(q) }>
        u = Unsqueeze(v, axis) y = Gemm<transB=1>(u, u) }""")
    onnxlathe.optimize(source, observers=[validate := Validate(), fired := onnxlathe.testing.Fired()])
    assert "only_viable_branch" in fired.rules and not validate.failures


def test_tensors_that_do_not_fit_in_memory_are_unchecked():
    source = parse("""g (float[1,1] x) => (float y) <int64[2] sizes = {1000000, 1000000}> {
        e = Expand(x, sizes) s = Sin(e) a = Neg(s) b = Neg(a) y = ReduceSum<keepdims=0>(b) }""")
    validate = onnxlathe.debug.Validate()
    onnxlathe.optimize(source, observers=[validate], passes=["shapes", "algebra"])
    assert not validate.failures and validate.unchecked["its inputs have too many elements"]
