"""`diff --layers`, and how a check tells amplified rounding from a wrong rewrite."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import parse

import onnxlathe
from onnxlathe.debug import bisect, check
from onnxlathe.debug.compare.reference import Reference

LEAKY = "g (float[4] x) => (float[4] y) { a = Sin(x) b = LeakyRelu<alpha=%s>(a) c = Exp(b) y = Neg(c) }"
# The scales merge, which moves the last bit of a large angle.
CHAOTIC = """g (float[n, 64] x) => (float[n, 64] y) <float a = {1234.567}, float b = {789.123}> {
    m = Mul(x, a)  angle = Mul(m, b)  wave = Sin(angle)  y = Neg(wave) }"""
DROP = """import onnxlathe
@onnxlathe.rule("%s")
def drop(op, build):
    return op.operands[0] if op.operands[1].name == "c" else None"""


def chaotic(head, c, inputs=""):
    return f"""g (float[n, 64] x{inputs}) => (float[n, 64] y)
        <float a = {{1234.567}}, float b = {{789.123}}, float c = {{{c}}}> {{
        {head}  t = Tanh(h)  m = Mul(t, a)  angle = Mul(m, b)  y = Sin(angle) }}"""


def layers(a, b, **feeds):
    reference = Reference(a, feeds or None)
    return reference.trace(b, reference.cases[0][0])


def test_the_first_tensor_that_differs(cli, write):
    np.savez("x.npz", x=np.float32([-1, -2, 1, 2]))
    line = f"diff {write(LEAKY % 0.1, 'a.onnx')} {write(LEAKY % 0.9, 'b.onnx')} --layers --test-data x.npz"
    data = json.loads(cli(f"{line} --json", 1).out)
    first = data["first_divergence"]
    assert (first["tensor"], first["op"].split()[0]) == ("b", "LeakyRelu")
    assert first["difference"] == pytest.approx(0.8 * np.sin(2))
    rows = [(each["tensor"], each["error"] > 0, each["holds"]) for each in data["layers"]]
    assert rows == [("a", False, True), ("b", True, False), ("c", True, True), ("y", True, True)]
    assert "First divergence: 'b', from LeakyRelu" in cli(line, 1).out
    assert json.loads(cli("diff a.onnx a.onnx --layers --json").out)["first_divergence"] is None


def test_layers_say_why_there_are_none(cli, write):
    write("g (float[2] x) => (float[2] y) { y = d.Op(x) }", d=1)
    assert "incomplete, since onnxruntime cannot load" in cli("diff in.onnx in.onnx --layers").out


def test_a_second_model_that_stops_running():
    text = "g (float[4] x) => (float[a, b] y) <int64[2] s = {%s}> { r = Relu(x)  y = Reshape(r, s) }"
    found = layers(parse(text % "2, 2"), parse(text % "3, 2"))
    assert list(found.layers) == ["r"]
    assert "does not run" in found.stopped
    assert "instead of" in layers(parse(text % "2, 2"), parse(text % "4, 1")).first_divergence.fault


def test_values_of_every_kind_cross_stages():
    model = parse("""g (float[n, 4] x, bool go, float[4] d) => (float[n, 4] y, float[n, 4] x, float k)
        <int64 zero = {0}, float[4] d = {1, 2, 3, 4}, float k = {3}> {
        r = RandomNormalLike(x)  s = SequenceConstruct(x, r)  e = SequenceAt(s, zero)  o = Optional(e)
        v = OptionalGetElement(o)  h = Cast<to=16>(v)  f = Cast<to=1>(h)  w = Cast<to=8>(f)  u = Cast<to=1>(w)
        y = If(go) <then_branch = t () => (float[n, 4] p) { p = Add(u, r) },
                    else_branch = t () => (float[n, 4] q) { q = Mul(u, d) }> }""")
    found = layers(model, model)
    assert (found.stopped, list(found.layers)) == (None, list("rseovhfwuyxk"))
    assert {layer.error for layer in found.layers.values()} == {0}


def test_memory_does_not_grow_with_the_graph():
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(100))
    model, x = parse(f"g (float[n] v0) => (float[n] v100) {{ {body} }}"), np.ones(1 << 20, np.float32)
    tracemalloc.start()
    held = []
    reference = Reference(model, {"v0": x})
    start = reference.runner

    def watched(stage, **options):
        held.append(len(stage.graph.outputs) * x.nbytes + tracemalloc.get_traced_memory()[0])
        return start(stage, **options)

    reference.runner = watched
    try:
        assert len(reference.trace(model, {"v0": x}).layers) == 100
    finally:
        tracemalloc.stop()
    assert max(held) < 40 * x.nbytes


def test_amplified_rounding_passes_with_a_warning(cli, write):
    done = cli(f"{write(CHAOTIC)} out.onnx --require-check --quiet")
    assert "warning: check passed (every rewrite holds, but Sin" in done.err
    assert "--exact avoids it" in done.err
    assert Path("out.onnx").exists()
    verdict = json.loads(cli("in.onnx --check --json").out)["check"]
    assert verdict["amplifier"].startswith("Sin")
    assert verdict["difference"] > 0.01
    assert "equal outputs" in cli("in.onnx --check --exact").out


def test_a_given_tolerance_binds_the_outputs(cli, write):
    cli(f"{write(CHAOTIC)} out.onnx --rtol 1e-4", 1)
    assert not Path("out.onnx").exists()


BRANCH = """h = If(go) <then_branch = t () => (float[n, 64] p) { e = Erf(x)  p = Mul(e, c) },
                       else_branch = f () => (float[n, 64] q) { q = Cos(x) }>"""


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (chaotic("e = Erf(x)  h = Mul(e, c)", 1.000002), "Mul"),
        (chaotic("e = Erf(x)  h = Add(e, c)", 1e-6), "Add"),
        (chaotic(BRANCH, 1.000002, ", bool go"), "Mul"),
        # The error is below the last bit of most elements, and matters at the small ones.
        (chaotic("e = Mul(x, x)  f = Mul(e, e)  s = Add(f, c)  h = Sqrt(s)", 1e-8), "Add"),
    ],
    ids=["scale", "shift", "subgraph", "epsilon"],
)
def test_a_small_systematic_error_is_not_rounding(cli, write, text, kind):
    Path("p.py").write_text(DROP % kind)
    cli(f"{write(text)} --check")
    assert "more than rounding" in cli("in.onnx out.onnx --check --plugin p.py", 1).err
    assert not Path("out.onnx").exists()


def test_a_bias_within_the_rounding_of_a_long_sum_is_found():
    def model(scale):
        made = parse("""g (float[64, 2048] x) => (float[64, 64] y) <float big = {1e4}> {
            h = MatMul(x, w)  angle = Mul(h, big)  y = Sin(angle) }""")
        weight = np.random.default_rng(0).standard_normal((2048, 64)) * scale
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), "w"))
        return made

    assert check(model(1), model(1 + 2e-8)).amplifier.startswith("Sin")
    assert check(model(1), model(1 + 1e-6)).status == "failed"


def test_a_wrong_rule_is_found_beside_amplified_rounding(cli, write):
    write(chaotic("e = Mul(x, c)  h = Relu(e)", -1e-3))
    assert "'h' is off by more than rounding" in cli("in.onnx --check --plugin examples/wrong_rule.py", 1).err
    assert "--skip relu_before_scale" in cli("bisect in.onnx --plugin examples/wrong_rule.py", 1).out
    assert bisect("in.onnx") is None


def test_every_set_of_inputs_is_examined():
    text = chaotic("h = Min(x, c)", "%s")
    result = onnxlathe.optimize(parse(text % 9))
    x = np.random.default_rng(0).uniform(-1, 1, (4, 64)).astype(np.float32)
    assert check(parse(text % 2), result, test_data={"x": x}).amplifier
    assert check(parse(text % 2), result, test_data=[{"x": x}, {"x": x + 2}]).status == "failed"


def test_random_ops_draw_alike_in_every_stage():
    source = parse(chaotic("r = RandomNormalLike(x)  h = Add(r, x)", 0))
    assert check(source, onnxlathe.optimize(source)).amplifier.startswith("Sin")


def test_layers_of_a_model_in_other_floats():
    source = parse(LEAKY % 0.1)
    found = layers(source, onnxlathe.optimize(source, float16=True))
    assert found.stopped is None
    assert found.layers["y"].error < 1e-2


def test_layers_of_models_with_other_input_names(cli, write):
    a, b = (
        write(LEAKY % 0.1, "a.onnx"),
        write((LEAKY % 0.1).replace(" x)", " z)").replace("(x)", "(z)"), "b.onnx"),
    )
    data = json.loads(cli(f"diff {a} {b} --layers --json", 1).out)
    assert "the input 'z' is in only one of the models" in data["layers_stopped"]
