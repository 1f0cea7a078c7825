"""The totals of the HTML report, and its long names."""

import re
from pathlib import Path

import onnx
from harness import parse

import onnxlathe
from onnxlathe.debug import Report
from onnxlathe.tables import size_text

# The Slice keeps one row, so the result multiplies only that one.
SLICED = """g (float[{rows}, 16] x, float[16, 32] w) => (float[1, 32] y)
    <int64[1] a = {{0}}, int64[1] b = {{1}}> {{
    p = MatMul(x, w)  y = Slice(p, a, b, a) }}"""


def page(model, **options):
    onnxlathe.optimize(model, observers=(report := Report()), **options)
    report.write("report.html")
    return Path("report.html").read_text()


def total(text, title):
    return list(re.search(rf">{title}</td><td>(.*?)</td><td>(.*?)</td><td>(.*?)</td>", text).groups())


def test_totals_of_a_static_model(folder):
    model = parse(SLICED.format(rows=8))
    text = page(model)
    assert total(text, "Multiply-adds") == ["4,096", "512", "-87.5%"]
    # x, w and p, and then x, w and one row of x.
    assert total(text, "Peak live memory")[:2] == [size_text(4 * (128 + 512 + n)) for n in (256, 16)]
    assert total(text, "Size")[:2] == [size_text(m.ByteSize()) for m in (model, onnxlathe.optimize(model))]
    assert "example inputs" not in text


def test_a_dynamic_model_is_measured_at_example_shapes(folder):
    model = parse("g (float[n, t, 16] x, float[16, 32] w) => (float[n, t, 32] y) { y = MatMul(x, w) }")
    text = page(model)
    assert "(x[1, 128, 16])" in text
    assert total(text, "Multiply-adds") == ["65,536", "65,536", ""]
    assert total(page(model, input_shapes={"x": [2, 3, 16]}), "Multiply-adds") == ["3,072", "3,072", ""]


def test_shapes_that_depend_on_data_give_lower_bounds(folder):
    model = parse("""g (float[4, 4] x, bool[4] keep) => (float[?, 4] y) {
        p = MatMul(x, x)  rows = Compress<axis=0>(p, keep)  y = MatMul(rows, x) }""")
    text = page(model)
    assert total(text, "Multiply-adds") == ["at least 64", "at least 64", ""]
    assert total(text, "Peak live memory")[0].startswith("at least")
    assert "leave out 1 op of unknown shape before, and 1 after" in text


def test_a_model_that_rejects_the_example_shapes_still_gets_a_report(folder):
    model = parse(
        """g (float[1, t] x) => (float[1, ?, 7] y) <int64[3] s = {1, -1, 7}> { y = Reshape(x, s) }"""
    )
    text = page(model)
    assert "do not fit the model" in text
    assert total(text, "Ops") == ["1", "1", ""]


def test_long_names_keep_both_ends(folder):
    model = parse("g (float[2] x) => (float[2] y) { i = Identity(x)  y = Exp(i) }")
    name = "<start" + "n" * 5000 + "end>"
    model.graph.name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    onnx.checker.check_model(model)
    text = page(model)
    assert re.search(r"<h1>&lt;startn+\.\.\.n+end&gt;</h1>", text)
    assert re.search(r"<del>.*?\.\.\..*?Identity", text)
    assert "n" * 400 not in text


def test_a_recurrent_state_has_the_batch_of_the_other_inputs(folder):
    model = parse("""g (float[?, ?] x, float[2, ?, 8] state) => (float[?, ?] y, float[2, ?, 8] next) {
        y = Neg(x)  next = Tanh(state) }""")
    assert "x[1, 128], state[2, 1, 8]" in page(model)
    named = parse("g (float[n, t] x, float[2, n, 8] state) => (float[2, n, 8] y) { y = Tanh(state) }")
    assert "x[1, 128], state[2, 1, 8]" in page(named)
    alone = parse("g (float[2, t, 8] x) => (float[2, t, 8] y) { y = Neg(x) }")
    assert "x[2, 128, 8]" in page(alone)
