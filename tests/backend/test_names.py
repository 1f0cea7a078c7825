"""Names and the nodes that outputs need, judged by onnx's checker and onnxruntime."""

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, op_types, parse, run

import onnxlathe
from onnxlathe.ir import Builder, Value, verify


def without_identities(source, normalized):
    module = onnxlathe.lower(source)
    for op in module.walk():
        if op.op_type == "Identity":
            op.result.replace_uses(op.operands[0])
            op.erase()
    module.normalized = normalized
    verify(module)
    return module


def branches(then_body, else_body, outputs="float[2] r", results="y", main="float[2] y"):
    return f"""g (bool c, float[2] x) => ({main}) <float[2] w = {{1, 2}}> {{
        n = Neg(x)
        {results} = If <then_branch = a () => ({outputs}) {{ {then_body} }},
                        else_branch = b () => ({outputs}) {{ {else_body} }}> (c) }}"""


CASES = {
    "a result takes the output's name": (
        "g (float[2] x) => (float[2] y) { t = Neg(x)  y = Identity(t) }",
        "Neg",
    ),
    "an input keeps its name": ("g (float[2] x) => (float[2] y) { y = Identity(x) }", "Identity"),
    "an initializer is renamed": ("g () => (float[1] y) <float[1] w = {1}> { y = Identity(w) }", ""),
    "one value, two outputs": (
        "g (float[2] x) => (float[2] z, float[2] y) { y = Neg(x)  z = Identity(y) }",
        "Neg Identity",
    ),
    "outer result and input": (branches("r = Identity(n)", "r = Identity(x)"), "Neg If Identity Identity"),
    "outer constant": (branches("r = Identity(w)", "r = Abs(n)"), "Neg If Abs"),
    "branch repeats an output": (
        branches(
            "r = Abs(n)  s = Identity(r)",
            "r = Sin(n)  s = Cos(n)",
            "float[2] r, float[2] s",
            "y, z",
            "float[2] y, float[2] z",
        ),
        "Neg If Abs Identity Sin Cos",
    ),
    "loop returns its iteration number": (
        """g () => (int64[?] y) <int64 n = {3}> {
        y = Loop <body = b (int64 i, bool c) => (bool d, int64 s) {
            d = Identity(c)  s = Identity(i) }> (n, "") }""",
        "Loop Identity Identity",
    ),
    "scan returns its input": (
        """g (float[3, 2] x) => (float[3, 2] y) {
        y = Scan <num_scan_inputs = 1, body = b (float[2] e) => (float[2] s) { s = Identity(e) }> (x) }""",
        "Scan Identity",
    ),
    "function returns its input and repeats an output": (
        """g (float[2] x) => (float[2] p, float[2] q, float[2] r) { p, q, r = local.f(x) }
        <domain: "local", opset_import: ["": 18]>
        f (a) => (b, c, d) { b = Identity(a)  c = Neg(a)  d = Identity(c) }""",
        "f Neg Identity Identity",
    ),
    "a capture meets the input that hid it": (
        """g (float[2] x) => (float[2] y) <int64 n = {3}> {
        outer = Identity(x)
        y = Loop <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] s) {
            d = And(c, c)  s = Add(x, outer) }> (n, , x) }""",
        "Loop And Add",
    ),
}


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(("text", "expect"), CASES.values(), ids=CASES)
def test_outputs_get_a_node_only_where_they_need_one(text, expect, normalized):
    source = parse(text, local=1)
    result = onnxlathe.emit(without_identities(source, normalized))
    assert op_types(result) == expect.split()
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(source, result, exact=True)


def test_a_new_value_takes_no_name_that_the_source_had():
    source = parse("g (float x) => (float y) { Abs_1 = Identity(x)  y = Neg(Abs_1) }")
    module = without_identities(source, True)
    negate = module.graph.ops[0]
    negate.set_operand(0, Builder(negate).op("Abs", negate.operands[0]))
    assert onnxlathe.emit(module).graph.node[0].output == ["Abs_2"]


def test_a_new_output_name_is_not_used_inside():
    module = onnxlathe.lower(parse(branches("r = Abs(n)", "r = Sin(n)")))
    Builder(module).output(module.value("n"), "r", module.value("x").type)
    outputs = run(onnxlathe.emit(module), {"c": np.array(True), "x": np.ones(2, np.float32)})
    assert [each.tolist() for each in outputs] == [[1, 1], [-1, -1]]


def test_new_constants_are_inputs_before_ir_4():
    module = onnxlathe.lower(parse("g (float[1] x) => (float[1] y) { y = Add(x, x) }", 8, 3))
    module.graph.ops[0].set_operand(1, Builder(module).constant([1], module.graph.params[0].dtype, name="k"))
    result = onnxlathe.emit(module)
    assert [each.name for each in result.graph.input] == ["x", "k"]
    onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize("reader", [lambda graph: graph.ops[0], lambda graph: graph.terminator])
def test_a_value_from_nowhere(reader):
    module = onnxlathe.lower(parse("g (float x) => (float y) { y = Neg(x) }"))
    reader(module.graph).raw_set_operand(0, Value("stray"))
    with pytest.raises(onnxlathe.SaveError, match="'stray', which is not defined"):
        onnxlathe.emit(module)
