"""A user's rules, passes, kernels and observers."""

import collections
import logging

import numpy as np
from samples import (
    X,
    basic,
    growing,
    kinds,
    run,
    same,
    wrong_rule,
)

import onnxlathe
from onnxlathe import P, RuleBuilder, lower, optimize, rewrites
from onnxlathe.debug import Explain
from onnxlathe.ir import (
    Builder,
    DType,
    Module,
    Op,
    Value,
)
from onnxlathe.testing import parse


def test_rules_and_passes():
    @onnxlathe.rule("Relu", "my.domain::Relu", exact=True, since=13)
    def to_max(op, build):
        assert isinstance(build, Builder) and op.operands[0].rank == 2
        return build.op("Max", op.operands[0], build.constant(0, DType.FLOAT))

    @onnxlathe.rule("Split")
    def to_slices(op, build):
        return [build.op("Slice", op.operands[0], starts=[i], ends=[i + 1], axes=[0]) for i in (0, 1)]

    seen = []

    @onnxlathe.rule()
    def watch(op, build):
        seen.append(op.kind)

    @onnxlathe.module_pass(exact=True)
    def label(module):
        for i, op in enumerate(module.walk()):
            op.name = f"labelled{i}"

    result = optimize(basic(), rules=[to_max], passes="to_max", exact=True)
    assert "Relu" not in kinds(result) and any(
        n.op_type == "Max" and n.output == ["r"] for n in result.graph.node
    )
    same(result, basic(), x=X)
    assert "Relu" in kinds(optimize(basic(), rules=to_max, skip="to_max"))
    assert "Relu" in kinds(
        optimize(parse("g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }", opset=12), rules=to_max)
    )
    vendor = parse("g (float[2,4] x) => (float[2,4] y) { y = my.domain.Relu(x) }", **{"my.domain": 1})
    assert "Relu" in kinds(optimize(vendor)) and "Relu" not in kinds(
        optimize(vendor, rules=to_max, passes="to_max")
    )
    assert "Tanh" in kinds(optimize(basic(), rules=wrong_rule())) and "Tanh" not in kinds(
        optimize(basic(), rules=wrong_rule(), exact=True)
    )
    split = parse("g (float[2,4] x) => (float[1,4] a, float[1,4] b) { a, b = Split<num_outputs = 2>(x) }")
    result = optimize(split, rules=to_slices, passes="to_slices")
    assert kinds(result) == {"Slice"}
    same(result, split, x=X)
    result = optimize(basic(), rules=[watch, label])
    assert {"Relu", "Sigmoid"} <= set(seen) and "Sqrt" not in seen
    assert any(node.name.startswith("labelled") for node in result.graph.node)


def test_kernels(caplog):
    @onnxlathe.kernel("com.example::Times", exact=True, since=2)
    def times(x, omitted, last, *, factor=1.0):
        assert not x.flags.writeable and omitted is None and last.tolist() == [b"a"]
        return x * np.float32(factor)

    @onnxlathe.kernel("com.example::Times")
    def declines(*operands, **attributes):
        return None

    @onnxlathe.kernel("com.example::Times")
    def crashes(*operands, **attributes):
        raise ValueError("no")

    @onnxlathe.kernel("Neg")
    def mine(x):
        return x * np.float32(10)

    text = """g () => (float[2] y) <float[2] w = {1,2}, string[1] s = {"a"}> {
        y = com.example.Times<factor = 3.0>(w, "", s) }"""
    proto = parse(text, **{"com.example": 2})
    assert run(optimize(proto, kernels=[times], exact=True))[0].tolist() == [3, 6]
    assert "Times" in kinds(optimize(parse(text, **{"com.example": 1}), kernels=times)) & kinds(
        optimize(proto, kernels=declines)
    )
    assert "Times" in kinds(optimize(proto, kernels=crashes))
    assert [(record.name.split(".")[0], record.levelno) for record in caplog.records] == [
        ("onnxlathe", logging.WARNING)
    ]
    assert run(optimize(parse("g () => (float[2] y) <float[2] w = {1,2}> { y = Neg(w) }"), kernels=mine))[
        0
    ].tolist() == [10, 20]


def test_an_observer_hears_of_passes_rewrites_and_refusals():
    class Log(onnxlathe.Observer):
        def __init__(self):
            self.events, self.rewrites, self.refusals = [], [], []

        def started(self, module):
            self.events.append("started")

        def finished(self, module):
            self.events.append("finished")

        def pass_started(self, name, module):
            self.events.append(name)

        def pass_finished(self, name, module):
            assert self.events[-1] == name and isinstance(module, Module)

        def rewritten(self, rewrite, module):
            self.rewrites.append(
                (rewrite.number, rewrite.rule, rewrite.op, list(rewrite.created), list(rewrite.replaced))
            )

        def refused(self, rule, op, reason):
            self.refusals.append((rule, op, reason))

    optimize(basic(), rules=wrong_rule(), observers=[log := Log(), onnxlathe.Observer()])
    assert log.events[:2] == ["started", "prepare"] and log.events[-2:] == ["settle", "finished"]
    assert [each[0] for each in log.rewrites] == list(range(1, len(log.rewrites) + 1))
    ((_, _, op, (made,), ((old, new),)),) = [each for each in log.rewrites if each[1] == "wrong"]
    assert op.kind == "Sigmoid" and made.kind == "Tanh" and isinstance(old, Value) and new is made.result
    optimize(basic(), observers=(log := Log()), rewrite_limit=2)
    assert len(log.rewrites) == 2
    optimize(growing(), observers=(log := Log()))
    assert any(
        rule == "fold_constants" and isinstance(op, Op) and reason for rule, op, reason in log.refusals
    )


def test_a_pattern_rule_in_the_late_stage():
    pattern = P(("Add", "Sub"), P("Sigmoid", "x", name="gate", shared=True), P.constant("k"))
    seen = collections.defaultdict(list)

    @rewrites(pattern, stage="late", exact=True)
    def look(op, build, x, gate, k):
        assert isinstance(build, RuleBuilder) and pattern.match(op)["x"] is x and k.tensor is not None
        assert op.operands[0].private_producer("Sigmoid") is gate and gate.result.private_user("Add") is op
        assert pattern.match(gate) is None and pattern.mismatch(gate)
        build.refuse("only looking")

    class Watcher(onnxlathe.Observer):
        def planned(self, candidates):
            seen["planned"] += [(each.rule, set(each.kinds), each.excluded) for each in candidates]

        def inferred(self, module):
            seen["inferred"].append(module)

        def missed(self, rule, op, reason):
            seen["missed"].append((rule, reason))

    last = onnxlathe.module_pass(stage="late", exact=True)(lambda module: seen["pass"].append(module))
    optimize(basic(), rules=[look, last], observers=[Watcher(), story := Explain("look")])
    assert ("look", {"Add", "Sub"}, None) in seen["planned"] and ("look", "only looking") in seen["missed"]
    assert seen["inferred"] and seen["pass"] and "only looking" in str(story)


def test_omitted_and_further_operands_in_a_pattern():
    (clip,) = lower(parse('g (float[2] x) => (float[2] y) <float m = {6}> { y = Clip(x, "", m) }')).walk()
    assert P("Clip", "_", None, 6).match(clip) is not None and P("Clip", "x", ...).match(clip)
