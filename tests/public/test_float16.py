"""Converting to float16, as a user's program does."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlathe
from onnxlathe.debug import bisect, check, measure_ranges
from onnxlathe.testing import parse

LARGE = {"x": np.float32([[1e5, -2e5]])}


def source():
    return parse("""g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 0.3, 0.1, 2},
        float[2,2] v = {1, 2, 3, 4}> { [first] a = MatMul(x, w) b = Softsign(a) y = MatMul(b, v) }""")


def halves(model):
    return {each.name for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize("kept, left", [(None, {"w", "v"}), ("first", {"v"}), (["MatMul"], set())])
def test_keeping_operators_and_nodes(kept, left):
    result = onnxlathe.optimize(source(), float16=True, keep_float32=kept)
    assert halves(result) == left and check(source(), result, rtol=2e-2)


def test_measured_ranges_keep_what_overflows():
    with np.errstate(all="ignore"):
        (blind,) = ReferenceEvaluator(onnxlathe.optimize(source(), float16=True)).run(None, LARGE)
    assert np.isnan(blind).all()
    result = onnxlathe.optimize(source(), float16=True, ranges=measure_ranges(source(), LARGE))
    assert halves(result) == {"v"} and ReferenceEvaluator(result).run(None, LARGE)[0].tolist() == [[-2, -2]]


def test_the_default_tolerance_fits_probabilities():
    model = parse("g (float[4,64] x) => (float[4,512] y) { a = MatMul(x, w) y = Softmax(a) }")
    weights = np.random.default_rng(0).standard_normal((64, 512), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    assert bisect(model, float16=True) is None


def test_bisection_names_the_pass(tmp_path):
    culprit = bisect(source(), float16=True, rtol=1e-6, reproducer=tmp_path / "small.onnx")
    assert (culprit.rule, culprit.reproduces) == ("float16", True)
    assert not halves(onnxlathe.optimize(source(), float16=True, skip="float16"))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"float16": True, "exact": True}, "conflicts with exact"),
        ({"float16": True, "keep_float32": "frist"}, "cannot keep 'frist'"),
        ({"keep_float32": "first"}, "give --float16"),
        ({"float16": True, "ranges": {"x": 3}}, "must be a pair"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(onnxlathe.OptionError, match=message):
        onnxlathe.optimize(source(), **options)


def test_the_command_measures_and_checks(tmp_path):
    onnx.save(source(), tmp_path / "in.onnx")
    np.savez(tmp_path / "x.npz", **LARGE)
    words = "in.onnx out.onnx --float16 --keep-float32 Softsign --test-data x.npz --stats".split()
    done = subprocess.run(
        [sys.executable, "-m", "onnxlathe", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert "Check: passed" in done.stdout and "float16" in done.stdout
    assert halves(onnx.load(tmp_path / "out.onnx")) == {"v"}
