"""`onnxlathe bisect` and `debug.bisect`."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import op_types, parse

import onnxlathe
from onnxlathe.debug import bisect, check

LOOP = """g (float[n] x, int64 trips) => (float[n] y) <float c = {-2}, bool yes = {1}> {
    e = Sin(x)
    y = Loop(trips, yes, e) <body = b (int64 i, bool go, float[n] s) => (bool on, float[n] t) {
        on = Identity(go)  m = Mul(s, c)  r = Relu(m)  t = Cos(r) }>
}"""


class Runs(onnxlathe.Observer):
    count = 0

    def started(self, module):
        self.count += 1


@pytest.fixture
def wrong(folder):
    return runpy.run_path("examples/wrong_rule.py")["relu_before_scale"]


def test_a_subtly_wrong_rule_is_named_within_15_runs(wrong, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "deep.onnx"])
    runpy.run_path("examples/deep_model.py")
    assert len(op_types(onnx.load("deep.onnx"))) > 1000
    runs = Runs()
    culprit = bisect("deep.onnx", rules=[wrong], observers=[runs], reproducer="small.onnx")
    assert (culprit.rule, culprit.op) == ("relu_before_scale", "Relu 'layer137/relu'")
    assert culprit.runs <= runs.count <= 15
    assert "Relu(%layer137/mul)" in culprit.before[-1]
    assert "Relu(%layer137/tanh)" in culprit.after[0]
    assert op_types(onnx.load("small.onnx")) == ["Mul", "Relu"]
    for limit, passes in ((culprit.number - 1, True), (culprit.number, False)):
        result = onnxlathe.optimize(onnxlathe.load("deep.onnx"), rules=[wrong], rewrite_limit=limit)
        assert bool(check("deep.onnx", result)) == passes


def test_the_printed_command_reproduces_a_fault_inside_a_loop(cli, write):
    out = cli(f"bisect {write(LOOP)} --plugin examples/wrong_rule.py", 1).out
    assert "Avoid it with --skip relu_before_scale" in out
    assert op_types(onnx.load("in.repro.onnx")) == ["Mul", "Relu"]
    onnx.checker.check_model("in.repro.onnx", full_check=True)
    assert "check failed" in cli(out.split("Reproduce it with: onnxlathe")[1], 1).err
    assert (
        "nothing to find"
        in cli("bisect in.onnx --plugin examples/wrong_rule.py --skip relu_before_scale").out
    )


def test_a_rule_that_raises_gets_the_same_report(cli):
    Path("p.py").write_text(
        "import onnxlathe\n@onnxlathe.rule('Erf')\ndef careless(op, build): op.operands[1]\n"
    )
    culprit = json.loads(cli("bisect model.onnx --plugin p.py --json -o r.onnx", 1).out)["culprit"]
    assert (culprit["rule"], culprit["op"], culprit["reproduces"]) == ("careless", "Erf 'curve'", True)
    assert "IndexError" in culprit["failure"]
    assert culprit["before"] == ["%curve = Erf(%scaled) : f32[batch, 2, 4, 4]"]
    assert op_types(onnx.load("r.onnx")) == ["Erf"]
    assert list(np.load("r.npz")) == ["scaled"]


def test_the_reproducer_takes_in_the_ops_that_the_rule_looks_at(folder):
    @onnxlathe.rule("Abs")
    def already_positive(op, build):
        return op.operands[0] if op.operands[0].made_by("Sin") else None

    model = parse(
        "g (float[n] x) => (float[n] y) { file = Neg(x)  s = Sin(file)  a = Abs(s)  y = Add(a, s) }"
    )
    culprit = bisect(model, rules=already_positive, reproducer="r.onnx")
    assert culprit.reproduces
    assert op_types(onnx.load("r.onnx")) == ["Sin", "Abs"]
    assert list(np.load(culprit.test_data)) == ["file"]


def test_a_whole_pass_can_be_the_culprit(folder):
    @onnxlathe.module_pass()
    def swap(module):
        for op in module.walk():
            if op.kind == "Div":
                op.raw_set_operands(op.operands[::-1])

    culprit = bisect("model.onnx", rules=[swap], reproducer="r.onnx")
    assert (culprit.rule, culprit.op, culprit.reproduces) == ("swap", None, True)


def test_a_rule_that_breaks_the_ir_is_found(folder):
    @onnxlathe.rule("Erf")
    def reads_ahead(op, build):
        if op.operands[0].name == "pooled":
            return None
        build.rewriter.set_operands(op, [build.rewriter.module.value("pooled")])
        return True

    options = {"rules": [reads_ahead], "passes": ["fold", "user-rules"]}
    culprit = bisect("model.onnx", reproducer="r.onnx", **options)
    assert culprit.rule == "reads_ahead"
    assert "not defined before it" in culprit.failure


def test_bisection_needs_a_model_that_runs_and_can_be_read_again(folder):
    with pytest.raises(onnxlathe.OptionError, match="no check to bisect by"):
        bisect(parse("g (float[2] x) => (float[2] y) { y = d.Op(x) }", d=1))
    with pytest.raises(onnxlathe.OptionError, match="path"):
        bisect(onnxlathe.load("model.onnx"))
