"""Costs, symbolic sizes and the dataflow graph, as a user's program reaches them."""

import networkx
import onnx.parser
import pytest

import onnxlathe
from onnxlathe.ir import analysis

LINEAR = "g (float[batch, seq, 8] x, float[8, 4] w) => (float[batch, seq, 4] y) { y = MatMul(x, w) }"


def inferred(text):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + text)
    return onnxlathe.infer(onnxlathe.lower(model))


def test_cost():
    module = inferred(LINEAR)
    (op,), (batch, seq, _) = module.graph.ops, module.value("x").shape
    found = analysis.cost(module)
    assert isinstance(found, analysis.Cost) and not found.uncounted and not found.unsized
    assert found.ops[op] == analysis.op_cost(op) == analysis.OpCost(32 * batch * seq, 48 * batch * seq + 128)
    assert found.evaluate({"batch": 2}, seq=3).multiply_adds == 192
    assert found.evaluate(batch=2).ops[op].multiply_adds == 64 * seq
    assert analysis.at_most(32, found.multiply_adds, sizes_from=1)
    with pytest.raises(onnxlathe.OptionError, match="did you mean 'batch'"):
        found.evaluate(bacth=1)


def test_evaluating_a_size():
    batch, seq, _ = inferred(LINEAR).value("x").shape
    assert (batch * seq + 1).evaluate(batch=2) == 2 * seq + 1
    assert batch.evaluate(seq=3) == batch
    assert batch.evaluate(batch=2, of_another_model=3) == 2
    for sizes in ({"bacth": 1}, {"batch": -1}, {"batch": 1.5}, {"batch": 1, "seq": 0}):
        with pytest.raises(onnxlathe.OptionError):
            (batch // seq).evaluate(sizes)


def test_dividing_a_size():
    batch, seq, _ = inferred(LINEAR).value("x").shape
    assert 6 * batch * seq // (2 * seq) == 3 * batch
    for formula in (lambda a, b: (a - 9) // 4, lambda a, b: a // -2, lambda a, b: 7 // b + a // -b):
        assert formula(batch, seq).evaluate(batch=5, seq=3) == formula(5, 3)
    with pytest.raises(ZeroDivisionError):
        batch // 0
    with pytest.raises(onnxlathe.OptionError, match="positive or negative"):
        batch // (seq - 2)


def test_the_dataflow_graph():
    module = inferred("""g (float[2] x, int64 n) => (float[2] y) { first = Neg(x)  outer = Exp(x)
        last = Loop(n, , first) <body = b (int64 i, bool go, float[2] s) => (bool go, float[2] t) {
            u = Add(s, outer)  t = Relu(u) }>
        y = Mul(last, last) }""")
    graph = analysis.to_networkx(module)
    assert list(graph) == module.walk()
    edges = [
        (a.op_type, b.op_type, e["value"].name, e["capture"], e["loop"]) for a, b, e in graph.edges(data=True)
    ]
    assert sorted(edges) == [
        ("Add", "Relu", "u", False, False),
        ("Exp", "Add", "outer", True, False),
        ("Loop", "Mul", "last", False, False),
        ("Loop", "Mul", "last", False, False),
        ("Neg", "Add", "s", False, False),
        ("Neg", "Loop", "first", False, False),
        ("Relu", "Add", "s", False, True),
        ("Relu", "Loop", "t", False, False),
    ]
    assert not networkx.is_directed_acyclic_graph(graph)
