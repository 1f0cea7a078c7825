"""What a run says when a target opset lets it form Attention without a proof."""

import json

import onnx
import pytest
from harness import op_types, parse

import onnxlathe
from onnxlathe.cli.main import main

EMPTY, NAN = "no dimension is 0", "no masked score is NaN or infinite"


def attention(length, *, masked=False):
    mask = "w = Where(m, s, low)" if masked else "w = Identity(s)"
    x = f"float[1,2,{length},4]"
    return parse(
        f"""g ({x} q, {x} k, {x} v, bool[{length},{length}] m) => ({x} y) <float low = {{-1e32}}> {{
            t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) {mask} p = Softmax(w) y = MatMul(p, v) }}"""
    )


@pytest.mark.parametrize("options", [{"target_opset": 23}, {"target": "onnxruntime"}])
@pytest.mark.parametrize(
    ("length", "masked", "assumed"),
    [(3, False, []), ("n", False, [EMPTY]), (3, True, [NAN]), ("n", True, [EMPTY, NAN])],
)
def test_one_warning_names_the_assumptions(caplog, length, masked, assumed, options):
    assert "Attention" in op_types(onnxlathe.optimize(attention(length, masked=masked), **options))
    assert len(caplog.messages) == bool(assumed)
    assert [text for text in (EMPTY, NAN) if text in caplog.text] == assumed


@pytest.mark.parametrize("options", [{"skip": "attention"}, {"avoid_ops": "Attention"}])
def test_nothing_is_assumed_without_the_fusion(caplog, options):
    onnxlathe.optimize(attention("n"), target_opset=23, **options)
    assert not caplog.messages


@pytest.mark.parametrize(("flags", "counts"), [([], (1, 0)), (["--quiet"], (0, 1)), (["--json"], (1, 0))])
def test_the_command_says_it_once(tmp_path, capsys, flags, counts):
    onnx.save(attention("n"), tmp_path / "in.onnx")
    assert not main([str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx"), "--target-opset", "23", *flags])
    out, err = capsys.readouterr()
    assert (out.count(EMPTY), err.count(EMPTY)) == counts
    if "--json" in flags:
        assert EMPTY in json.loads(out)["assumptions"][0]
