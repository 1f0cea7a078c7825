"""A user's rules: patterns, stages, refusals, and what a run says about them."""

import onnx
import pytest

import onnxlathe
from onnxlathe import P, RuleBuilder, rewrites
from onnxlathe.debug import Explain, Stats


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


def kinds(model):
    return [node.op_type for node in model.graph.node]


GEMM = """g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {5,6}> {
    y = Gemm<transB=1>(x, w, b) }"""
GATED = "g (float[2] x) => (float[2] y) { s = Tanh(x) y = Mul(x, s) }"


def apart(op, build, a, b, c):
    return build.op("Add", build.op("MatMul", a, build.op("Transpose", b)), c)


def test_a_late_rule_is_not_undone_and_its_constants_fold():
    late = rewrites(P("Gemm", "a", "b", "c", transB=1), stage="late")(apart)
    result = onnxlathe.optimize(parse(GEMM), rules=late, verify_each=True)
    assert kinds(result) == ["MatMul", "Add"]
    assert [1, 3, 2, 4] in [onnx.numpy_helper.to_array(t).ravel().tolist() for t in result.graph.initializer]
    assert kinds(onnxlathe.optimize(parse(GEMM), rules=late, skip="late-rules")) == ["Gemm"]


def test_a_late_pass_sees_the_settled_module():
    seen = []
    look = onnxlathe.module_pass(stage="late")(lambda module: seen.extend(op.op_type for op in module.walk()))
    onnxlathe.optimize(parse("g (float[2] x) => (float[2] y) { s = Softmax(x) y = Log(s) }"), rules=look)
    assert seen == ["LogSoftmax"]


def test_an_unknown_stage_or_operator_is_named():
    with pytest.raises(onnxlathe.OptionError, match="'normal' or 'late'"):
        onnxlathe.rule("Relu", stage="last")(lambda op, build: None)
    with pytest.warns(UserWarning, match="no operator 'Rellu'; did you mean Relu"):
        onnxlathe.rule("Rellu", "vendor::Rellu")(lambda op, build: None)


@rewrites(P("Mul", "x", P("Sigmoid", "x")))
def silu(op, build, x):
    return build.op("vendor::Silu", x)


@onnxlathe.rule("Mul", exact=True)
def shy(op, build: RuleBuilder):
    build.refuse("too small")


@onnxlathe.rule("Mul", since=21, exact=True)
def modern(op, build):
    return op.operands[0]


def attempts(**options):
    stats = Stats()
    onnxlathe.optimize(parse(GATED), rules=[silu, shy, modern], observers=[stats], **options)
    return stats.to_dict()["attempts"], str(stats)


def test_statistics_say_why_a_rule_did_not_fire():
    found, text = attempts()
    assert found["silu"]["tried"] > 0 == found["silu"]["fired"]
    assert found["silu"]["why_not"] == "in Mul(x, Sigmoid(x)), an operand is not Sigmoid(x)"
    assert found["shy"]["reasons"] == {"too small": found["shy"]["tried"]}
    assert (found["modern"]["tried"], found["modern"]["why_not"]) == (0, "it needs opset 21")
    assert found["clamp_chain"]["why_not"] == "the model has no op that it applies to"
    idle = {name for name, rule in found.items() if not rule["fired"]}
    assert f"{len(idle)} rules did not fire" in text and "too small" in text
    assert not {"silu", "modern", "clamp_chain"} & set(text.split())
    assert attempts(exact=True)[0]["silu"]["why_not"] == "it is not exact, so exact mode skips it"
    assert attempts(skip="silu")[0]["silu"]["why_not"] == "it was not chosen"


def test_an_explanation_lists_the_rules_of_a_node_or_the_tries_of_a_rule():
    node, rule = Explain("y"), Explain("silu")
    onnxlathe.optimize(parse(GATED), rules=[silu, shy, modern], observers=[node, rule])
    assert "an operand is not Sigmoid(x)" in str(node) and "an operand is not Sigmoid(x)" in str(rule)
    assert "modern: not tried, since it needs opset 21" in str(node)
    onnxlathe.optimize(parse(GATED.replace("Tanh", "Sigmoid")), rules=silu, observers=[rule])
    assert "fired on Mul 'y'" in str(rule) and rule.to_dict()["attempts"]["silu"]["fired"] == 1


def test_an_observer_hears_of_each_rule_and_each_miss():
    heard = []

    class Listener(onnxlathe.Observer):
        def planned(self, candidates):
            heard.extend((each.rule, each.kinds, each.excluded) for each in candidates)

        def missed(self, rule, op, reason):
            heard.append((rule, op.op_type, reason))

    onnxlathe.optimize(parse(GATED), rules=shy, observers=Listener())
    assert ("shy", ("Mul",), None) in heard and ("shy", "Mul", "too small") in heard


def test_walking_by_hand():
    module = onnxlathe.lower(parse(GATED))
    tanh, mul = module.graph.ops
    assert tanh.result.private_producer("Tanh") is tanh and tanh.result.private_user("Add", "Mul") is mul
    assert module.value("x").private_user("Tanh", "Mul") is None
