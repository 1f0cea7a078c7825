"""`--check` and `debug.check`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import parse

import onnxlathe
from onnxlathe.debug import check
from onnxlathe.debug.compare.reference import Reference
from onnxlathe.ir.collector import collector_paused

SCALED = "g (float[n, 4] x) => (float[n, 4] y) <float c = {%s}> { m = Mul(x, c)  y = Relu(m) }"


def unary(op, type_="float[n]"):
    return parse(f"g ({type_} x) => ({type_} y) {{ y = {op}(x) }}")


def test_a_failed_check_leaves_the_destination(cli, write, folder):
    write(SCALED % -2)
    Path("out.onnx").write_text("old")
    files = set(folder.iterdir())
    done = cli("in.onnx out.onnx --plugin examples/wrong_rule.py --check --json", 1)
    assert "check failed (output 'y' differs by up to" in done.err
    data = json.loads(done.out)
    assert (data["check"]["output"], data["written"]) == ("y", [])
    assert data["check"]["difference"] > 1
    assert (Path("out.onnx").read_text(), set(folder.iterdir())) == ("old", files)


def test_given_inputs_are_the_only_ones(cli, write):
    write(SCALED % -2)
    np.savez("zeros.npz", x=np.zeros((1, 4)), unused=1)
    np.savez("ones.npz", x=np.ones((1, 4), np.float32))
    line = "in.onnx out.onnx --plugin examples/wrong_rule.py --test-data zeros.npz"
    assert "passed (equal outputs on 1 set of given inputs)" in cli(line).out
    assert "differs by up to 2 in 4 of 4 elements" in cli(f"{line} ones.npz", 1).err
    assert "passed" in cli(f"{line} ones.npz --atol 2").out


@pytest.mark.parametrize(
    ("arrays", "message"), [({"arr_0": 1}, "no array for the input x"), ({"x": np.ones(3)}, "does not run")]
)
def test_test_data_that_does_not_fit_is_an_error(cli, write, arrays, message):
    np.savez("data.npz", **arrays)
    assert message in cli(f"{write(SCALED % 2)} out.onnx --test-data data.npz", 1).err


def test_tolerances():
    source, close, off = (parse(SCALED % scale) for scale in (1, 1.000001, 1.001))
    assert check(source, close)
    assert not check(source, close, rtol=0, atol=0)
    assert not check(source, off)
    assert check(source, off, rtol=1e-2)


def test_a_failure_says_when_rounding_could_explain_it():
    text = """g (float[1, 1, n] x) => (float[1, 1, n] y) <float[1, 1, 1] w = {%s}, float[1, 1] c = {%s}> {
        h = Conv(x, w)  y = Mul(h, c) }"""
    source = parse(text % (0.3, 0.7))
    close, far = (check(source, parse(text % (w, 1)), rtol=0, atol=0) for w in (0.21, 0.22))
    assert (close.status, far.status) == ("failed", "failed")
    assert ("may be rounding" in close.detail, "may be rounding" in far.detail) == (True, False)


def test_exact_mode_is_checked_without_tolerance(cli, write):
    Path("p.py").write_text("""import onnxlathe
@onnxlathe.rule("Mul", exact=True)
def drop(op, build): return op.operands[0]""")
    cli(f"{write(SCALED % 1.000001)} out.onnx --plugin p.py --check")
    cli("in.onnx out.onnx --plugin p.py --check --exact", 1)


@pytest.mark.parametrize(
    ("source", "result", "detail"),
    [
        (unary("Relu", "float"), unary("Identity", "float"), "differs by up to"),
        (unary("Identity", "int64[n]"), unary("Sign", "int64[n]"), "differs by up to"),
        (unary("Identity", "bool[n]"), unary("Not", "bool[n]"), "differs by up to 1"),
        (unary("Abs"), unary("Sqrt"), "NaN"),
        (unary("Sqrt"), unary("Log"), "differs by up to"),
        (unary("Abs"), unary("ReduceMax", "float[m]"), "is float32[1] instead of float32[5]"),
        (unary("Abs"), unary("Abs", "float[5]"), "the result does not run"),
        (unary("Abs"), unary("Unheard"), "cannot load the result"),
        (unary("Abs"), parse("g (float[n] x) => (float[n] z) { z = Abs(x) }"), "output 'y' is missing"),
    ],
)
def test_failures_say_what_differs(source, result, detail):
    verdict = check(source, result)
    assert verdict.status == "failed"
    assert detail in verdict.detail


@pytest.mark.parametrize(
    "text",
    [
        "g (int64[n] i) => (float[n] y) <float[2] table = {1, 2}> { y = Gather(table, i) }",
        "g (float[a] x, float[b] z) => (float[a] y) { y = Add(x, z) }",
        "g (float[1, 1, n] x) => (float[1, 1, m] y) { y = MaxPool <kernel_shape = [40]> (x) }",
        "g (float[?, ?] x, float[2, ?] z) => (float[2, ?] y) { y = MatMul(z, x) }",
        "g (string[n] x, float[] z) => (string[n] y, float[] w) { y = Identity(x)  w = Abs(z) }",
        "g (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }",
        "g (float16[n] x, float w) => (float16[n] y) <float w = {1}> { y = Abs(x) }",
        """g (float[n] x) => (float[n] y) {
            dead = RandomUniformLike(x)  i = Identity(x)  a = RandomNormalLike(i)
            b = Bernoulli(a)  y = Add(a, b) }""",
        """g (float[n] x) => (float[n] y) <float half = {0.5}, bool yes = {1}> {
            i = Identity(x)  y = Dropout(i, half, yes) }""",
    ],
)
def test_generated_inputs_make_models_run(cli, write, text):
    said = re.search(
        r"passed \(equal outputs on (\d) sets of generated inputs\)", cli(f"{write(text)} --check").out
    )
    assert int(said[1]) >= 3


def test_where_the_source_gives_nan_the_result_must_too():
    text = "g (float[n,4] x) => (float[n,4] y) { %s }"
    source = parse(text % "t = Log(x) y = Exp(t)")
    assert check(source, parse(text % "y = Identity(x)")).status == "failed"
    assert check(source, parse(text % "t = Sqrt(x) y = Mul(t, t)"))


def test_a_result_may_stay_finite_where_the_source_underflows():
    text = "g (float[2] x) => (float[2] y) { %s }"
    source, result = parse(text % "p = Softmax(x) y = Log(p)"), parse(text % "y = LogSoftmax(x)")
    assert check(source, result, test_data={"x": np.float32([0, 200])})


def test_a_vendor_op_is_judged_by_its_kernel():
    text = "g (float[n,4] x) => (float[n,4] y) { y = %s(x) }"
    source, result = parse(text % "Abs"), parse(text % "npu.Size", npu=1)
    assert check(source, result, kernels=onnxlathe.kernel("npu::Size")(np.abs))
    assert check(source, result, kernels=onnxlathe.kernel("npu::Size")(np.negative)).output == "y"


def test_inputs_on_which_a_model_explodes_are_passed_over():
    steep = "g (float[99] x) => (float[99] y) <float c = {%s}> { m = Mul(x, c)  y = Exp(m) }"
    assert check(parse(steep % 20), parse(steep % 20.0001))


def test_a_wrong_model_with_random_ops_still_fails():
    noisy = "g (float[n] x) => (float[n] y) { r = RandomNormalLike(x)  y = %s(x, r) }"
    assert check(parse(noisy % "Add"), parse(noisy % "Sub")).status == "failed"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("g (float[2] x) => (float[2] y) { y = d.Op(x) }", "cannot load the source"),
        ("g (float[n] x) => (float[1237] y) <int64[1] s = {1237}> { y = Reshape(x, s) }", "--test-data"),
        ("g (float[99999, 99999] x) => (float[99999, 99999] y) { y = Abs(x) }", "too many"),
    ],
)
def test_not_checked_says_why(cli, write, text, why):
    out = cli(f"{write(text, d=1)} out.onnx --check").out
    assert "Check: not checked (" in out
    assert why in out
    assert "not checked" in cli("in.onnx out.onnx --check --quiet").err


def test_a_missing_onnxruntime_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli("model.onnx out.onnx --check", 1).err
    assert not Path("out.onnx").exists()


def test_a_required_check_that_cannot_run_writes_nothing(cli, write):
    write("g (float[2] x) => (float[2] y) { y = d.Op(x) }", d=1)
    for line in ("in.onnx out.onnx", "diff in.onnx in.onnx"):
        assert "--require-check is not met: onnxruntime cannot load" in cli(f"{line} --require-check", 1).err
    assert not Path("out.onnx").exists()
    assert "Check: passed" in cli("model.onnx out.onnx --require-check").out


@pytest.mark.skipif(not shutil.which("cc") or sys.platform == "win32", reason="needs a C compiler")
def test_custom_ops(cli, write):
    source = Path(__file__).with_name("custom_op.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "ops.so", source], check=True)
    text = """g (float[n] x) => (float[n] y) <float c = {-2}> {
        t = test.ops.Twice(x)  m = Mul(t, c)  y = Relu(m) }"""
    write(text, **{"test.ops": 1})
    assert "give its library with --custom-ops" in cli("in.onnx --check").out
    assert "Check: passed" in cli("in.onnx out.onnx --custom-ops ops.so").out
    assert "Latency" in cli("diff in.onnx out.onnx --custom-ops ops.so").out
    plain = parse(text.replace("test.ops.Twice(x)", "Add(x, x)"))
    assert check("in.onnx", plain, custom_ops=Path("ops.so")).difference == 0
    found = cli("bisect in.onnx --plugin examples/wrong_rule.py --custom-ops ops.so --enable siblings", 1).out
    again = found.partition("Reproduce it with: onnxlathe ")[2]
    assert "--enable siblings --plugin examples/wrong_rule.py --custom-ops ops.so" in again
    assert "check failed" in cli(again, 1).err


@pytest.mark.parametrize(
    ("path", "message"), [("none.so", "no such file"), ("model.onnx", "cannot register")]
)
def test_a_bad_custom_op_library_is_an_error(cli, path, message):
    error = cli(f"model.onnx out.onnx --custom-ops {path}", 1).err
    assert error.startswith(f"onnxlathe: error: {path}: ")
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("external", [False, True])
def test_a_check_lets_go_of_files_before_it_deletes_them(weighty, folder, monkeypatch, external):
    """Windows cannot delete or replace a file that is open or mapped."""

    def held():
        descriptors = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        return [
            each for each in descriptors + Path("/proc/self/maps").read_text().split() if str(folder) in each
        ]

    onnx.save(weighty, "in.onnx", save_as_external_data=external)
    module, remove, when_deleted = onnxlathe.load("in.onnx"), shutil.rmtree, []

    def watched(path, **options):
        when_deleted.append([each for each in held() if os.path.basename(path) in each])
        remove(path, **options)

    monkeypatch.setattr(shutil, "rmtree", watched)
    before = held()
    with collector_paused():
        assert Reference("in.onnx", scratch=str(folder)).judge(module)
        assert (when_deleted, held()) == ([[], []], before)
