import math
import subprocess
import sys
import weakref

import numpy as np
import onnx
import pytest
from harness import assert_same, run
from single_op import one_op, sample

import onnxlathe
from onnxlathe.ir.ops.unary import erf
from onnxlathe.passes.interpret.interpreter import CannotRun, Interpreter, NoKernel

X = np.float32([1, -2, 3])
HEADER = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'
LOOP = """y, rows = Loop(n, go, x)
    <body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] r) {
    d = Identity(c) t = Add(s, x) r = Neg(s) }>"""


def parse(body, inputs="float[3] x", outputs="float[3] y", functions=""):
    return onnx.parser.parse_model(f"{HEADER} g ({inputs}) => ({outputs}) {{ {body} }} {functions}")


def looping():
    return parse(LOOP, "float[3] x, int64 n, bool go", "float[3] y, float[?,3] rows")


@pytest.mark.parametrize(("count", "go"), [(3, True), (0, True), (3, False)])
def test_loop(count, go):
    feeds = {"x": X, "n": np.array(count), "go": np.array(go)}
    assert_same(run(looping(), feeds), list(onnxlathe.run(looping(), feeds).values()))


def test_max_trips():
    interpreter = Interpreter(onnxlathe.lower(looping()))
    interpreter.max_trips = 2
    assert len(interpreter.run({"x": X, "n": 2, "go": True})["rows"]) == 2
    with pytest.raises(CannotRun, match="more than 2 iterations"):
        interpreter.run({"x": X, "n": 3, "go": True})


def test_calls_pass_attributes_on_and_the_module_stays():
    functions = """
        <domain: "my", opset_import: ["": 21, "my": 1]>
        outer <k> (a) => (b) { b = my.inner<slope: float = @k>(a) }
        <domain: "my", opset_import: ["": 21]>
        inner <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    module = onnxlathe.lower(parse("t = my.outer<k = 3.0>(x) y = my.inner(t)", functions=functions))
    values = [value for op in module.walk() for value in op.operands]
    before = onnxlathe.emit(module), [list(value.uses) for value in values]
    assert onnxlathe.run(module, {"x": X})["y"].tolist() == [1, -3, 3]
    assert before == (onnxlathe.emit(module), [list(value.uses) for value in values])


def test_keep():
    body = """y = If(c) <then_branch = a () => (float[3] t) { t = Neg(x) },
        else_branch = b () => (float[3] e) { e = Abs(x) }>"""
    values = onnxlathe.run(parse(body, "float[3] x, bool c"), {"x": X, "c": True}, keep=["t", "e"])
    assert list(values) == ["y", "t", "e"]
    assert (values["t"].tolist(), values["e"]) == ([-1, 2, -3], None)
    with pytest.raises(CannotRun, match="no value 'z'"):
        onnxlathe.run(parse("y = Neg(x)"), {"x": X}, keep="z")


def test_a_value_is_freed_after_its_last_use():
    seen, alive = {}, {}

    class Watcher(Interpreter):
        def bound(self, value, data):
            alive[value.name] = [name for name, reference in seen.items() if reference() is not None]
            seen[value.name] = weakref.ref(data)

    Watcher(onnxlathe.lower(parse("a = Neg(x) b = Exp(a) c = Sin(b) y = Add(b, c)"))).run({"x": X})
    assert alive["y"] == ["x", "b", "c"]


def test_kernels_compute_in_the_type_of_their_operands():
    class Wide(Interpreter):
        def compute(self, op, operands):
            return super().compute(op, [operand.astype(np.float64) for operand in operands])

    module = onnxlathe.infer(onnxlathe.lower(parse("a = Mul(x, x) y = LayerNormalization(a, x)")))
    y = Wide(module).run({"x": X * 1e30})["y"]
    assert y.dtype == np.float64 and np.isfinite(y).all()


def test_strings():
    model = parse("y = StringConcat(x, x)", "string[1] x", "string[1] y")
    assert onnxlathe.run(model, {"x": np.array(["é"])})["y"].tolist() == ["éé"]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "'x': it is missing"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({"x": X[:2]}, r"'x': it has the shape \[2\], not \[3\]"),
        ({"x": X.astype(float)}, "'x': it has the type f64, not f32"),
    ],
)
def test_bad_feeds(feeds, message):
    with pytest.raises(CannotRun, match=message):
        onnxlathe.run(parse("y = Neg(x)"), feeds)


def test_a_vendor_op_needs_a_kernel():
    model, twice = parse("y = my.Twice(x)"), onnxlathe.kernel("my::Twice")(lambda x: x * 2)
    assert onnxlathe.run(model, {"x": X}, kernels=twice)["y"].tolist() == [2, -4, 6]
    with pytest.raises(NoKernel, match="Twice 'y'"):
        onnxlathe.run(model, {"x": X})


def test_a_failing_op_is_not_a_missing_kernel():
    with pytest.raises(CannotRun, match="Gather 'y': an index is out of range") as caught:
        onnxlathe.run(parse("i = Constant<value_ints = [3]>() y = Gather(x, i)"), {"x": X})
    assert not isinstance(caught.value, NoKernel)


def test_an_unspecified_element_does_not_stop_a_run():
    model = parse("y = Cast<to = 7>(x)", outputs="int64[3] y")
    assert onnxlathe.run(model, {"x": np.float32([1, np.inf, 3])})["y"][::2].tolist() == [1, 3]


def test_evaluate():
    (op,) = onnxlathe.lower(parse('y = Clip(x, "", x)')).graph.ops
    assert onnxlathe.evaluate(op, X, None, np.float32(2))[0].tolist() == [1, -2, 2]
    with pytest.raises(onnxlathe.OptionError, match="3 operands"):
        onnxlathe.evaluate(op, X)


def test_a_convolution_spreads_nan():
    image = sample(1, 1, 5)
    image[..., 0] = np.nan
    y = onnxlathe.run(one_op("Conv", image, sample(1, 1, 2)), {})["y0"]
    assert np.isnan(y).ravel().tolist() == [True, False, False, False]


def test_erf_has_the_precision_of_float64():
    x = np.concatenate([np.linspace(-7, 7, 10007), np.geomspace(1e-300, 1, 999), [np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(erf(x), list(map(math.erf, x)), rtol=1e-14)


def test_a_plain_run_does_not_import_the_walk(tmp_path):
    onnx.save(looping(), path := tmp_path / "model.onnx")
    program = "import sys, onnxlathe; onnxlathe.optimize(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    assert Interpreter.__module__ not in modules and "onnxlathe.passes.manager" in modules
