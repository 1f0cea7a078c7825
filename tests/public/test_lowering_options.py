"""`avoid_ops` and a lower `target_opset`, as a user's program calls them."""

import onnx
import pytest

import onnxlathe
from onnxlathe.debug import bisect
from onnxlathe.testing import assert_equivalent, op_types, parse

SOURCE = parse("g (float[n,4] x) => (float[n,4] y) { i = Identity(x) a = Gelu(i) b = Sin(a) y = Cos(b) }", 20)


def test_both_options():
    result = onnxlathe.optimize(SOURCE, avoid_ops=["Gelu"], target_opset=13)
    assert "Gelu" not in op_types(result) and result.opset_import[0].version == 13
    assert_equivalent(SOURCE, result)


def test_a_failure_names_every_op_and_changes_nothing():
    module = onnxlathe.lower(SOURCE)
    with pytest.raises(onnxlathe.OptionError, match=r"Erf in Gelu 'a'.*Sin 'b'.*Cos 'y'"):
        onnxlathe.optimize(
            module, avoid_ops=["Erf", "Sin", "Cos"], target_opset=13, input_shapes={"x": [1, 4]}
        )
    assert onnxlathe.emit(module) == SOURCE
    assert_equivalent(SOURCE, onnxlathe.emit(onnxlathe.optimize(module, target_opset=13)))


def test_a_failure_undoes_the_other_options():
    module = onnxlathe.lower(SOURCE)
    with pytest.raises(onnxlathe.OptionError, match="missing"):
        onnxlathe.optimize(module, dims={"n": 2}, rename={"missing": "z"})
    assert onnxlathe.emit(module) == SOURCE


def test_a_misspelled_operator():
    with pytest.raises(onnxlathe.OptionError, match="did you mean 'Gemm'"):
        onnxlathe.optimize(SOURCE, avoid_ops="gemm")


def test_bisection_finds_a_rule_that_spoils_a_decomposition(tmp_path):
    @onnxlathe.rule("Erf")
    def wrong(op, build):
        return build.op("Neg", op.operands[0])

    onnx.save(SOURCE, tmp_path / "m.onnx")
    assert bisect(tmp_path / "m.onnx", target_opset=13) is None
    assert bisect(tmp_path / "m.onnx", target_opset=13, rules=wrong).rule == "wrong"
