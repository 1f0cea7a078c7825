"""Choosing passes, users' rules and passes, and the limits of a run."""

import subprocess
import sys

import harness
import numpy as np
import onnx
import pytest
from harness import check, parse

import onnxlathe
from onnxlathe.ir import Builder

MODEL = """g (float[n] x) => (float[n] y) <float half = {0.5}> {
  one = Add(half, half)  dead = Cos(x)  m = Mul(x, one)  y = Sin(m) }"""


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, "Sin"),
        ({"passes": []}, "Add Cos Mul Sin"),
        ({"passes": ["dead-code"]}, "Add Mul Sin"),
        ({"passes": ["fold_constants", "multiply-by-one"]}, "Cos Sin"),
        ({"skip": "fold"}, "Add Mul Sin"),
        ({"skip": ["dead-code", "multiply_by_one", "algebra"]}, "Cos Mul Sin"),
    ],
)
def test_choice_of_passes(options, left):
    check(MODEL, left, **options)


@pytest.mark.parametrize(("limit", "left"), [(0, 4), (1, 3), (2, 2), (3, 1)])
def test_rewrite_limit(limit, left):
    assert len(harness.op_types(onnxlathe.optimize(harness.parse(MODEL), rewrite_limit=limit))) == left


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exct": True}, "unknown option 'exct'; the options are .*enable, exact, "),
        ({"skip": ["folding"]}, "unknown pass or rule 'folding'; the passes are inline, "),
        ({"rules": [print]}, "`rules` takes what `@rule`"),
        ({"size_threshold": -1}, "non-negative"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(onnxlathe.OptionError, match=message):
        onnxlathe.optimize(harness.parse(MODEL), **options)


def test_the_proto_is_not_changed():
    model = harness.parse(MODEL)
    onnxlathe.optimize(model)
    assert model == harness.parse(MODEL)


@onnxlathe.rule("Sin")
def sine_as_cosine(op, build):
    return build.op("Cos", build.op("Sub", op.operands[0], build.constant(1.5707963, op.result.dtype)))


def test_a_user_rule_runs_unless_exact_mode_rules_it_out():
    check(MODEL, "Sub Cos", rules=[sine_as_cosine])
    check(MODEL, "Sin", rules=[sine_as_cosine], exact=True)


def test_what_a_rule_builds_and_does_not_return_is_discarded():
    @onnxlathe.rule("Sin")
    def hesitant(op, build):
        build.op("Add", op.operands[0], build.constant(7.0, op.result.dtype))

    assert not check(MODEL, "Sin", rules=[hesitant]).graph.initializer


def test_a_rule_may_not_build_on_the_result_that_it_replaces():
    @onnxlathe.rule("Sin")
    def clamp(op, build):
        return build.op("Clip", op.result, min=-2.0, max=2.0)

    with pytest.raises(onnxlathe.RuleError, match="cannot read its results"):
        onnxlathe.optimize(harness.parse(MODEL), rules=[clamp])


def test_a_user_pass_edits_the_module():
    @onnxlathe.module_pass()
    def expose(module):
        Builder(module).output(
            Builder(module).op("Identity", module.graph.params[0]), "copy", module.graph.params[0].type
        )

    result = onnxlathe.optimize(harness.parse(MODEL), rules=[expose])
    assert [output.name for output in result.graph.output] == ["y", "copy"]


def test_rules_that_undo_each_other_are_named():
    @onnxlathe.rule("Sin")
    def there(op, build):
        return build.op("Tan", *op.operands)

    @onnxlathe.rule("Tan")
    def back(op, build):
        return build.op("Sin", *op.operands)

    with pytest.raises(onnxlathe.RuleError, match="without settling: back,there"):
        onnxlathe.optimize(harness.parse(MODEL), rules=[there, back])


def test_a_rule_that_raises_is_named_with_its_op():
    @onnxlathe.rule("Sin")
    def broken(op, build):
        return op.operands[5]

    with pytest.raises(onnxlathe.RuleError, match=r"broken on Sin 'y' raised IndexError.*--skip broken"):
        onnxlathe.optimize(harness.parse(MODEL), rules=[broken])


def test_verify_each_names_the_pass():
    @onnxlathe.rule("Sin")
    def corrupt(op, build):
        op.operands[0].uses.clear()

    with pytest.raises(onnxlathe.VerifyError, match="after pass user-rules"):
        onnxlathe.optimize(harness.parse(MODEL), rules=[corrupt], verify_each=True)


def test_ops_of_a_newer_opset_stay(caplog):
    assert harness.op_types(onnxlathe.optimize(harness.parse(MODEL, opset=99))) == ["Add", "Mul", "Sin"]
    assert "opset 99 is newer" in caplog.text


def test_long_chains_need_no_recursion():
    chain = " ".join(f"v{i + 1} = Concat<axis = 0>(v{i}, v0)" for i in range(3000))
    check(f"g (float[n] v0) => (float[?] v3000) {{ {chain} }}", "Concat")


def test_exact_mode_leaves_computed_weights_which_a_runtime_would_pack():
    model = harness.parse("g (float[n,600] x) => (float[n,8] y) { t = Transpose(w) y = MatMul(x, t) }")
    weight = np.random.default_rng(0).standard_normal((8, 600), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    check(model, "Transpose MatMul", exact=True)


def test_an_output_that_a_user_pass_declares_keeps_its_type():
    @onnxlathe.module_pass()
    def expose(module):
        build, (x,) = Builder(module), module.graph.params
        build.output(build.op("com.microsoft::Gelu", x), "extra", x.type)

    result = onnxlathe.optimize(harness.parse(MODEL), rules=[expose])
    assert result.graph.output[1].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


@pytest.mark.parametrize(("spare", "left"), [(0, "Expand Sub Sub"), (3000, "Sub Sub")])
def test_folds_share_the_budget_and_may_spend_what_was_saved(spare, left):
    model = harness.parse("""g (float[700] x) => (float[700] y)
       <float a = {2}, float b = {3}, int64[1] n = {700}> {
        p = Expand(a, n) q = Expand(b, n) r = Sub(p, x) y = Sub(q, r) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(spare, np.uint8), "unused"))
    result = onnxlathe.optimize(model, passes=["dead-code", "fold"])
    assert harness.op_types(result) == left.split()
    assert result.ByteSize() <= model.ByteSize() + 4096


def test_a_plain_run_imports_nothing_slow_that_it_does_not_need(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18]>
        g (float[9, 4] x) => (float[2, 4] y) <int64[2] i = {5, 1}> { t = Tanh(x)  y = Gather(t, i) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    code = """if True:
        import sys, numpy
        before = set(sys.modules)
        import onnxlathe
        onnxlathe.save(onnxlathe.optimize("m.onnx"), "out.onnx")
        slow = {"onnx", "networkx", "numpy.ma", "difflib", "onnxlathe.passes.convert.decompose.table"}
        assert not slow & set(sys.modules) - before
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("name", "flag"), [("float16", "--float16"), ("lower", "--avoid-ops")])
def test_a_pass_that_needs_an_option_names_it(name, flag):
    with pytest.raises(onnxlathe.OptionError, match=flag):
        onnxlathe.optimize(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), passes=name)
