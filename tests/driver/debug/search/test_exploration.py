import numpy as np
import pytest
from harness import op_types, parse

import onnxlathe
from onnxlathe.debug.search.exploration import _is_ordinary
from onnxlathe.debug.search.variants import variants
from onnxlathe.testing import check, explore

POWER = "g (float[n] x) => (float[n] y) <float k = {2}> { s = Sin(x) p = Pow(s, k) y = Neg(p) }"


def square(without=None):
    """x ** 2 -> x * x, less one of its guards."""

    @onnxlathe.rule("Pow")
    def square(op, build):
        x, exponent = op.operands
        if without != "constant" and exponent.tensor is None:
            return None
        if without != "shape" and exponent.shape != ():
            return None
        if without != "value" and (exponent.tensor.array() != 2).any():
            return None
        return build.op("Mul", x, x) if x.dtype == 1 and exponent.tensor.array().size else None

    return {"fires": "square", "rules": square}


def test_a_guarded_rule_passes():
    found = explore(POWER, tries=60, **square())
    assert found.tried == 60 and 0 < found.fired < 60


@pytest.mark.parametrize("guard", ["constant", "shape", "value"])
def test_the_counterexample_is_small_and_fails_as_a_test(guard):
    check(POWER, **square(guard))
    with pytest.raises(AssertionError, match=r"^square is wrong") as raised:
        explore(POWER, **square(guard))
    text = str(raised.value).split("reduced:\n")[1]
    assert op_types(parse(text)) == ["Pow"]
    with pytest.raises((AssertionError, onnxlathe.RuleError), match="square"):
        check(text, **square(guard))


def test_a_rule_that_is_wrong_for_another_element_type():
    @onnxlathe.rule("Max")
    def maximum_by_where(op, build):
        if len(op.operands) != 2 or op.result.dtype == 1 or op.version < 9:
            return op.operands[0] if len(op.operands) == 1 else None
        return build.op("Where", build.op("Greater", *op.operands), *op.operands)

    text = "g (int32[n] a, int32[n] b) => (int32[n] y) { y = Max(a, b) }"
    with pytest.raises(AssertionError, match="maximum_by_where is wrong"):
        explore(text, fires="maximum_by_where", rules=maximum_by_where)


def test_the_rule_must_fire_on_the_case():
    with pytest.raises(AssertionError, match="'square' does not fire"):
        explore(POWER.replace("{2}", "{3}"), **square())


def test_the_seed_decides_the_variants():
    first, again, other = (
        [model.SerializeToString() for model in variants([parse(POWER)], seed, 200)] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert len(set(first)) == len(first) > 50


@onnxlathe.rule("Sub")
def cancel_constants(op, build):
    """(x + a) - b -> x + (a - b), which is wrong where the sum rounds on purpose."""
    add, b = op.operands[0].made_by("Add"), op.operands[1].tensor
    a = add and add.operands[1].tensor
    if not a or not b or a.shape or b.shape or a.dtype != onnxlathe.ir.DType.FLOAT:
        return None
    return build.op("Add", add.operands[0], build.constant(a.array() - b.array()))


def test_a_rule_that_loses_a_deliberate_rounding_is_found():
    case = "g (float[n] x) => (float[n] y) <float a = {2}, float b = {3}> { s = Add(x, a) y = Sub(s, b) }"
    with pytest.raises(AssertionError, match="cancel_constants is wrong"):
        explore(case, fires="cancel_constants", rules=cancel_constants, passes=["cancel_constants"])


def test_a_variant_on_which_onnx_raises_is_dropped(monkeypatch):
    def failing(*_, **__):
        raise ValueError("vector::reserve")

    monkeypatch.setattr("onnx.shape_inference.infer_shapes", failing)
    assert len(list(variants([parse(POWER)], 0, 200))) > 50


def test_a_fault_in_a_case_with_a_sequence_is_reported():
    @onnxlathe.rule("SequenceAt")
    def first_element(op, build):
        made = op.operands[0].made_by("SequenceConstruct")
        return made and made.operands[0]

    case = """g (float[n] x, float[n] z) => (float[n] y) <int64 at = {1}> {
        a = Neg(x) s = SequenceConstruct(a, z) t = SequenceAt(s, at) y = Abs(t) }"""
    with pytest.raises(AssertionError, match="first_element is wrong"):
        explore(case, fires="first_element", rules=first_element, passes=["first_element"])


def test_an_output_that_onnxruntime_leaves_unwritten_is_not_compared():
    source = parse("""g (float[n,2] x, float[m,1] z) => (float[?,?] y) {
        s = SequenceConstruct(x, z) y = ConcatFromSequence<axis=1>(s) }""")
    feeds = {"x": np.ones((0, 2), np.float32), "z": np.ones((3, 1), np.float32)}
    assert not _is_ordinary(source, feeds)
    assert _is_ordinary(source, feeds | {"x": np.ones((3, 2), np.float32)})


def test_rounding_is_left_to_the_validator_without_a_float_input():
    model = "g (int32 n) => (float[?] y) { w = BlackmanWindow(n) y = Floor(w) }"
    assert explore(model, fires="function_body", avoid_ops=["BlackmanWindow"], tries=10).fired
