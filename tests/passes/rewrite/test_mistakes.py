"""A rewrite whose types show it to be wrong is never kept, and rules that undo each other always end."""

import attrs
import pytest
from harness import op_types, parse

import onnxlathe
from onnxlathe.passes.options import Options
from onnxlathe.passes.rewrite.restrictions import Restrictions
from onnxlathe.passes.rewrite.review import Review
from onnxlathe.passes.rewrite.run import Run
from onnxlathe.passes.rewrite.worklist import Worklist
from onnxlathe.passes.rules.algebra.arithmetic import double_negation

SOURCE = """g (float[n,4] x, float[3] z) => (float[n,4] y) <int64[1] zero = {0}> {
    a = Neg(x) b = Sin(a) y = Add(b, x) }"""


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x, build: build.op("Cast", x, to=7), r"f32\[n, 4\] with one of type i64\[n, 4\]"),
        (lambda x, build: build.op("Unsqueeze", x, axes=[0]), r"f32\[1, n, 4\]"),
        (lambda x, build: build.op("ReduceSum", x, axes=[1]), r"f32\[n, 1\]"),
        (lambda x, build: build.op("Pad", x, pads=[1, 0, 0, 0]), r"f32\[n \+ 1, 4\]"),
        (lambda x, build: build.op("SequenceConstruct", x), "with one of type seq"),
        (lambda x, build: build.op("Add", x, [1.0, 2.0, 3.0]), "Add cannot run"),
    ],
)
def test_a_replacement_of_another_type_is_an_error(wrong, message):
    @onnxlathe.rule("Sin")
    def mistaken(op, build):
        return wrong(op.operands[0], build)

    module = onnxlathe.lower(parse(SOURCE))
    with pytest.raises(onnxlathe.RuleError, match=f"mistaken.*{message}"):
        onnxlathe.optimize(module, rules=mistaken)
    assert op_types(onnxlathe.emit(module)) == ["Neg", "Sin", "Add"]


def test_a_shape_that_may_be_the_same_is_accepted():
    @onnxlathe.rule("Sin")
    def through_a_vendor(op, build):
        return build.op(
            "vendor::Sin", op.operands[0], result_type=onnxlathe.ir.TensorType(op.result.dtype, (2, 4))
        )

    assert onnxlathe.optimize(parse(SOURCE), rules=through_a_vendor).graph.node[1].domain == "vendor"


def test_a_built_in_rule_that_is_wrong_does_not_fire():
    def to_integers(op, build):
        return build.op("Cast", op.operands[0], to=7)

    to_integers.__module__ = double_negation.function.__module__
    wrong = attrs.evolve(double_negation, name="wrong", function=to_integers)
    assert wrong.is_built_in
    assert op_types(onnxlathe.optimize(parse(SOURCE), rules=wrong)) == ["Neg", "Sin", "Add"]


def test_an_operator_whose_decomposition_needs_it_is_named():
    source = parse("g (float[a,4,b,c] x) => (int64[2] y) { y = Shape<start=2>(x) }")
    with pytest.raises(onnxlathe.OptionError, match="cannot replace Shape"):
        onnxlathe.optimize(source, avoid_ops=["Shape"])


def test_decompositions_that_undo_each_other_end():
    def converting(kind, other):
        @onnxlathe.rule(kind)
        def convert(op, build):
            return build.op("Neg", build.op(other, op.operands[0]))

        return attrs.evolve(convert, name=f"to_{other}", decomposes=True)

    rules = [converting("Sin", "Cos"), converting("Cos", "Sin")]
    module = onnxlathe.lower(parse(SOURCE))
    run = Run(module, Options(), Restrictions([lambda op: None]))
    run.review = Review(module, run.options, run.restrictions)
    with pytest.raises(onnxlathe.RuleError, match="to_Cos,to_Sin"):
        Worklist(run, module.graph).run(rules, rules)
