"""Each invariant of the IR, broken in turn."""

import pytest
from harness import parse

import onnxlathe
from onnxlathe.ir import ABSENT, Region, verify
from onnxlathe.ir.graph.coercion import make_attribute

SOURCE = parse("""g (bool c, float x) => (float y) {
    a = Neg(x)
    b = If <then_branch = t () => (float p) { p = Abs(a) },
            else_branch = e () => (float q) { q = Sin(x) }> (c)
    y = Cos(b) }""")


def op(module, name):
    return module.value(name).producer


FAULTS = {
    "use before definition": (lambda m: op(m, "a").set_operand(0, m.value("y")), "not defined before"),
    "capture of a later value": (lambda m: op(m, "p").set_operand(0, m.value("y")), "not defined before"),
    "capture of its own result": (lambda m: op(m, "p").set_operand(0, m.value("b")), "not defined before"),
    "inner value outside": (lambda m: op(m, "y").set_operand(0, m.value("p")), "not defined before"),
    "a sibling's value": (lambda m: op(m, "q").set_operand(0, m.value("p")), "not defined before"),
    "erased producer": (lambda m: op(m, "a").raw_erase(), "not defined before"),
    "absent output": (lambda m: m.graph.terminator.set_operand(0, ABSENT), "not defined before"),
    "two definitions": (lambda m: list.append(op(m, "y").results, m.value("a")), "defined twice"),
    "parameter twice": (lambda m: list.append(m.graph.params, m.value("x")), "defined twice"),
    "wrong producer": (lambda m: object.__setattr__(m.value("a"), "producer", op(m, "y")), "its definition"),
    "unlisted use": (lambda m: m.value("a").uses.clear(), "does not list its use"),
    "stale use": (lambda m: m.value("a").uses.update({(op(m, "y"), 0): None}), "a use that no op has"),
    "broken order": (lambda m: setattr(op(m, "y"), "order", 0), "not linked"),
    "wrong owner": (lambda m: setattr(op(m, "b").regions[0], "owner", op(m, "a")), "another op"),
    "swapped region": (
        lambda m: op(m, "b").attributes.update(then_branch=make_attribute(Region())),
        "not its regions",
    ),
    "missing port": (lambda m: m.graph.ports.clear(), "number of outputs"),
}


@pytest.mark.parametrize(("damage", "cause"), FAULTS.values(), ids=FAULTS)
def test_fault(damage, cause):
    module = onnxlathe.lower(SOURCE)
    verify(module)
    damage(module)
    with pytest.raises(onnxlathe.VerifyError, match=cause):
        verify(module)
