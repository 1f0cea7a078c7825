"""onnxruntime runs a Scan only if its loader knows the rank of each output of the body."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, parse, run
from onnx import helper
from onnx.reference import ReferenceEvaluator

import onnxlathe

FEEDS = {"z": np.ones(4, np.float32), "sizes": np.array([4]), "x": np.ones((3, 4), np.float32)}


def scanning(body):
    return parse(
        f"""g (float[4] z, int64[n] sizes, float[3,4] x) => (float[3,4] y) {{
            q = Reshape(z, sizes)
            e, y = Scan(q, x) <num_scan_inputs=1, body = b (float[4] s, float[4] r) => (t, u) {{
                t = Identity(s) {body} }}> }}""",
        17,
    )


@pytest.mark.parametrize("value_info", ["static", "none"])
def test_a_rank_that_only_a_parameter_declares(value_info):
    check(scanning("u = Neg(s)"), fires="constant_state", feeds=FEEDS, value_info=value_info)


def test_a_rank_that_only_an_inner_value_declares():
    source = scanning("v = Reshape(r, sizes) u = Neg(v)")
    source.graph.node[1].attribute[1].g.value_info.append(helper.make_tensor_value_info("v", 1, [4]))
    check(source, feeds=FEEDS)


def test_a_scan_in_a_function_that_is_kept():
    source = parse("""<ir_version: 9, opset_import: ["" : 17, "own" : 1]>
        g (float[4] z, int64[n] sizes, float[3,4] x) => (float[3,4] y) { y = own.f(z, sizes, x) }
        <domain: "own", opset_import: ["" : 17]>
        f (z, sizes, x) => (y) { q = Reshape(z, sizes)
            e, y = Scan(q, x) <num_scan_inputs=1, body = b (float[4] s, float[4] r) => (t, u) {
                t = Identity(s) u = Neg(s) }> }""")
    check(source, feeds=FEEDS, keep_functions=True)


@pytest.mark.parametrize(("output", "node"), [("u", "Squeeze(r)"), ("float[3] u", "Concat<axis=0>(r, s)")])
def test_an_output_that_follows_from_a_size_that_only_a_parameter_declares(output, node):
    source = parse(f"""g (float[3] z, float[n,k] x) => (float[?,?] y) {{
        e, y = Scan(z, x) <num_scan_inputs=1, body = b (float[3] s, float[3] r) => (t, {output}) {{
            t = Identity(r) u = {node} }}> }}""")
    feeds = {"z": np.ones(3, np.float32), "x": np.ones((2, 3), np.float32)}
    assert_equivalent(source, onnxlathe.optimize(source), feeds)


def test_a_state_that_changes_its_rank():
    source = parse("""g (float[1] z, float[3] x) => (float[?] y) {
        s = Shape(z) n = Shape(s) a = Abs(n) k = Reshape(s, a) q = Reshape(z, k)
        e, all = Scan(q, x) <num_scan_inputs=1, body = b (float[] old, float[] r) => (t, u) {
            t = Identity(r) u = Identity(r) }>
        y = Mul(e, all) }""")
    feeds = {"z": np.ones(1, np.float32), "x": np.arange(3, dtype=np.float32)}
    assert_equivalent(source, onnxlathe.optimize(source), feeds)


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("row", ["PRelu(u, s)", "Squeeze(s, none)"])
def test_a_result_keeps_the_rank_that_the_loader_gave_it(length, row):
    source = parse(f"""g (float[1] x, float[{length}] z) => (float[] y) <int64[0] none = {{}}> {{
        w, y = Scan(x, z) <num_scan_inputs = 1, body = b (float[1] s, float u) => (t, v) {{
            t = Neg(s) v = {row} }}> }}""")
    validate = onnxlathe.debug.Validate()
    assert_equivalent(source, onnxlathe.optimize(source, observers=[validate]))
    assert not validate.failures


@pytest.mark.parametrize(
    ("shape", "state", "step"), [("", "[]", "Identity(u)"), ("[1]", "[1]", "Squeeze(r)")]
)
def test_a_state_of_one_element_that_changes_its_rank(shape, state, step):
    source = parse(f"""g (float{shape} x, float[3,1] z) => (float[] w, float[] y) {{
        s = Shape(x) n = Shape(s) a = Abs(n) k = Reshape(s, a) p = Reshape(x, k)
        w, y = Scan(p, z) <num_scan_inputs = 1, body = b (float{state} r, float[] u) => (t, v) {{
            t = {step} v = Neg(u) }}> }}""")
    assert_equivalent(source, onnxlathe.optimize(source))


def test_an_ordinary_scan_does_not_import_onnx(tmp_path):
    source = parse("""g (float[3,4] z) => (float[3,4] y) {
        y = Scan(z) <num_scan_inputs = 1, body = b (float[4] u) => (float[4] v) { v = Mul(u, u) }> }""")
    onnx.save(source, path := tmp_path / "m.onnx")
    code = "import sys, onnxlathe; onnxlathe.optimize(sys.argv[1]); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize(("given", "declared"), [("[1]", ""), ("", "[1]")])
def test_a_result_keeps_the_rank_that_a_false_declaration_gave_it(given, declared):
    source = parse(f"""g (float{given} x, float[3] z) => (float[] y) {{
        s = Shape(x) n = Shape(s) a = Abs(n) k = Reshape(s, a) p = Reshape(x, k)
        w, e = Scan(p, z) <num_scan_inputs = 1, body = b (float{declared} r, float u) => (t, v) {{
            t = Abs(r) v = Sub(u, r) }}>
        y = Sub(e, z) }}""")
    assert_equivalent(source, onnxlathe.optimize(source))


def test_a_false_rank_with_other_elements_is_corrected():
    text = """g (float[3,4] z) => (float[3,4] y) {{
        y = Scan(z) <num_scan_inputs = 1, body = b (float{} u) => (v) {{ v = Neg(u) }}> }}"""
    assert_equivalent(parse(text.format("[4]")), onnxlathe.optimize(parse(text.format("[2,4]"))))


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ("[1]", "(float r, float[] u) => (t, v) { t = Abs(r) v = Neg(u) }"),
        ("", "(float[] r, float[] u) => (float t, float[1] v) { t = ReduceMax(r, axes) v = Sub(r, r) }"),
        ("[m]", "(float[3] r, float[] u) => (t, float[3] v) { t = Identity(r) v = Concat<axis=0>(u, r) }"),
    ],
)
def test_other_false_declarations(given, body):
    source = parse(f"""g (float{given} x, float[3,1] z) => (float[] w, float[] y) <int64[1] axes = {{0}}> {{
        s = Shape(x) n = Shape(s) a = Abs(n) k = Reshape(s, a) p = Reshape(x, k)
        w, y = Scan(p, z) <num_scan_inputs = 1, body = b {body}> }}""")
    shape = {"": (), "[1]": (1,), "[m]": (3,)}[given]
    assert_equivalent(
        source, onnxlathe.optimize(source), {"x": np.ones(shape, "f"), "z": np.ones((3, 1), "f")}
    )


@pytest.mark.parametrize(("width", "declared", "size"), [("k", "", 4), ("1", "", 1), ("k", "[1,1]", 4)])
def test_a_loosely_declared_row_keeps_its_real_shape(width, declared, size):
    source = parse(f"""g (float[3,{width}] z) => (float[?,?] y) {{
        y = Scan(z) <num_scan_inputs = 1, body = b (float[] u) => (float{declared} v) {{ v = Neg(u) }}> }}""")
    z = np.arange(3 * size, dtype=np.float32).reshape(3, size)
    np.testing.assert_array_equal(run(onnxlathe.optimize(source), {"z": z})[0], -z, strict=True)


HIDDEN = "s = Shape(x) n = Shape(s) a = Abs(n) k = Reshape(s, a) p = Reshape(x, k)"


def falsely_declared(width, length, row=""):
    """The loader cannot see that a row is a vector."""
    return parse(f"""g (float[{width}] x, float[{length}] z) => (float[] y) {{ {HIDDEN}
        w, y = Scan(p, z) <num_scan_inputs = 1, body = b (float[] r, float u) => (float[?] t, float{row} v) {{
            t = Abs(r) v = Sub(r, u) }}> }}""")


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize(("width", "size"), [("1", 1), ("m", 1), ("m", 4)])
def test_each_runtime_keeps_its_reading_of_a_false_declaration(width, size, length):
    source = falsely_declared(width, length)
    result = onnxlathe.optimize(source)
    feeds = {"x": np.ones(size, "f"), "z": np.arange(length, dtype="f")}
    rows = np.ones((length, size), "f") - feeds["z"][:, None]
    np.testing.assert_array_equal(ReferenceEvaluator(result).run(None, feeds)[0], rows, strict=True)
    if size == 1:
        np.testing.assert_array_equal(run(source, feeds)[0], rows[:, 0], strict=True)
        np.testing.assert_array_equal(run(result, feeds)[0], rows[:, 0], strict=True)
    assert onnxlathe.optimize(result) == result


def test_a_false_size_of_a_state_that_only_the_loader_corrects():
    source = parse("""g (float[3] x, float[2] z) => (float[] y) <int64[0] none = {}> {
        w, y = Scan(x, z) <num_scan_inputs = 1, body = b (float[] r, float u) => (float[1] t, v) {
            t = Squeeze(r, none) v = Abs(r) }> }""")
    assert_equivalent(source, onnxlathe.optimize(source))


@pytest.mark.parametrize(("size", "row"), [(4, ""), (1, "[1,1]"), (4, "[1,4]")])
def test_a_hidden_falsehood_on_which_onnxruntime_fails_is_corrected(size, row):
    feeds = {"x": np.ones(size, "f"), "z": np.zeros(3, "f")}
    (found,) = run(onnxlathe.optimize(falsely_declared(size, 3, row)), feeds)
    np.testing.assert_array_equal(found, np.ones((3, size), "f"), strict=True)


def test_a_scan_with_disputed_rows_is_not_unrolled():
    with pytest.raises(onnxlathe.Error, match="runtimes disagree"):
        onnxlathe.optimize(falsely_declared("1", 3), avoid_ops=["Scan"])


@pytest.mark.parametrize("body", ["(float[1] u) => (float[1,1] v)", "(float[1,1] u) => (v)"])
def test_a_declaration_that_the_loader_sees_to_be_false_is_corrected(body):
    source = parse(f"""g (float[3,1] z) => (float[?,?] y) {{
        y = Scan(z) <num_scan_inputs = 1, body = b {body} {{ v = Neg(u) }}> }}""")
    z = np.arange(3, dtype=np.float32).reshape(3, 1)
    np.testing.assert_array_equal(run(onnxlathe.optimize(source), {"z": z})[0], -z, strict=True)


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ("Neg(x)", "(float[] r, float u) => (t, float[j] v) { t = Squeeze(r, none) v = Abs(r) }"),
        ("Neg(x)", "(float[] r, float u) => (float[3] t, v) { t = Squeeze(r, none) v = Abs(r) }"),
        ("Neg(p)", "(float[1,1] r, float u) => (t, v) { t = Squeeze(r, none) v = Neg(u) }"),
        ("Neg(p)", "(float[] r, float u) => (float[1,1] t, v) { t = Squeeze(r, none) v = Neg(u) }"),
        ("Neg(p)", "(float r, float u) => (t, v) { t = Abs(u) v = Abs(r) }"),
    ],
)
@pytest.mark.parametrize("length", [1, 3])
def test_a_state_whose_rank_nothing_infers(given, body, length):
    source = parse(f"""g (float[1] x, float[{length}] z) => (float[] y) <int64[0] none = {{}}> {{ {HIDDEN}
        q = {given} w, y = Scan(q, z) <num_scan_inputs = 1, body = b {body}> }}""")
    assert_equivalent(source, onnxlathe.optimize(source))


@pytest.mark.parametrize("before", ["infer", "optimize", "text", "input_shapes"])
def test_a_disputed_row_after_earlier_steps(before, tmp_path):
    source = falsely_declared("1", 3)
    module, options = onnxlathe.lower(source), {}
    if before == "input_shapes":
        options = {"input_shapes": {"x": [1]}}
    else:
        (onnxlathe.infer if before == "infer" else onnxlathe.optimize)(module)
    if before == "text":
        onnxlathe.save(module, path := tmp_path / "m.lir")
        module = onnxlathe.load(path)
    onnxlathe.optimize(module, **options)
    assert_equivalent(source, onnxlathe.emit(module))
    assert len(module.walk()) == len(onnxlathe.optimize(onnxlathe.lower(source)).walk())


def test_a_disputed_row_whose_shape_a_conversion_reveals():
    source = parse("""g (float[1] x, float[3] z) => (float[] y) <int64[0] none = {}> {
        w, y = Scan(x, z) <num_scan_inputs = 1, body = b (float[1] s, float u) => (t, v) {
            t = Neg(s) v = Squeeze(s, none) }> }""")
    assert_equivalent(source, onnxlathe.optimize(source, target_opset=11))


def test_a_state_keeps_its_believed_shape_when_another_parameter_is_corrected():
    source = parse(f"""g (float x, float[?,?] z) => (float[] w, float[] y) <int64[0] none = {{}}> {{ {HIDDEN}
        w, y = Scan(p, z) <num_scan_inputs = 1, body = b (float[1,1] r, float[1] u) => (t, v) {{
            t = Squeeze(r, none) v = Abs(r) }}> }}""")
    assert_equivalent(source, onnxlathe.optimize(source), {"x": np.ones((), "f"), "z": np.ones((3, 3), "f")})
