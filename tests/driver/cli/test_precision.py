"""What the command line says about float16."""

import json

import numpy as np
import pytest

from onnxlathe.debug import check
from onnxlathe.debug.runtime.mixed import CannotRun, Mixed

SCALED = "g (float[n] x) => (float[n] y) {{ {} }}"


OVERFLOW = """k = Constant<value = float16 {24128}>()  h = Cast<to=10>(x)
    a = Mul(h, k)  b = Mul(a, k)  d = Div(b, k)  e = Div(d, k)  v = Cast<to=1>(e)  """
NOISE = "r = RandomNormalLike(x)  y = Add(v, r)"
# The interpreter refuses an ArgMax of NaN, and onnxruntime does not.
DISPUTED = "z = Sub(x, x)  q = Div(z, z)  i = ArgMax(q)  f = Cast<to=1>(i)  y = Add(v, f)"


@pytest.mark.parametrize("last", ["y = Identity(v)", NOISE, DISPUTED])
def test_the_check_names_the_first_op_that_overflows(cli, write, last):
    write(SCALED.format("v = Identity(x)  " + last), "a.onnx")
    write(SCALED.format(OVERFLOW + last), "b.onnx")
    assert "Mul 'b' is the first op that overflows float16" in cli("diff a.onnx b.onnx --check", 1).out


@pytest.mark.parametrize("last", [NOISE, DISPUTED])
def test_ops_that_onnxruntime_takes_over_give_what_they_give_in_the_source(cli, write, last):
    write(SCALED.format("v = Identity(x)  " + last), "a.onnx")
    write(SCALED.format("h = Cast<to=10>(x)  v = Cast<to=1>(h)  " + last), "b.onnx")
    assert "passed" in cli("diff a.onnx b.onnx --check").out


def test_a_conversion_that_cannot_be_rounded_does_not_pass(cli, write, monkeypatch):
    def refuse(*_):
        raise CannotRun("no way")

    monkeypatch.setattr(Mixed, "run", refuse)
    write(SCALED.format("y = Identity(x)"), "a.onnx")
    write(SCALED.format(OVERFLOW + "y = Identity(v)"), "b.onnx")
    verdict, same = check("a.onnx", "b.onnx"), check("b.onnx", "b.onnx")
    assert verdict.status == "not checked"
    assert "not rounded as on a GPU" in verdict.detail
    assert same
    assert same.skipped == (verdict.detail,)


def test_a_conversion_is_judged_by_its_overall_error(cli, write):
    write("g (float[1000] x, float[1000] e) => (float[1000] y) { y = Identity(x) }", "a.onnx")
    write(
        """g (float[1000] x, float[1000] e) => (float[1000] y)
        { s = Add(x, e)  h = Cast<to=10>(s)  y = Cast<to=1>(h) }""",
        "b.onnx",
    )
    one = np.arange(1000) == 7
    for error, status in [
        (one * 0.2, 0),
        (one * 0.6, 1),
        (np.full(1000, 0.03), 1),
        (np.where(one, np.nan, 0), 1),
    ]:
        np.savez("data.npz", x=np.ones(1000), e=error)
        cli("diff a.onnx b.onnx --test-data data.npz", status)


def test_the_summary_says_what_stayed_and_why(cli, weighty):
    assert (
        "stayed in float32, by ranges measured on generated inputs"
        in cli("weighty.onnx o.onnx --float16").out
    )
    np.savez("data.npz", x=np.full((2, 128), 1e6))
    assert "measured on given inputs" in cli("weighty.onnx o.onnx --float16 --sample-data data.npz").out
    found = json.loads(cli("weighty.onnx o.onnx --float16 --sample-data data.npz --json").out)
    assert found["check"] is None
    assert {"op": "MatMul", "name": "h", "reason": "its values may overflow"} in found["float32"]
    assert "--float16" in cli("weighty.onnx o.onnx --sample-data data.npz", 1).err


def test_the_advice_can_be_followed(cli, weighty):
    error = cli("weighty.onnx o.onnx --float16 --rtol 1e-8 --atol 1e-8", 1).err
    assert "--keep-float32" in error and "--exact" not in error
