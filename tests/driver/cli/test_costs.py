"""Costs in `inspect` and in the summary of a run."""

import json

from onnxlathe.cli.summary import comparison

TWO = """g (float[n, 4] x, float[4, 8] v, float[8, 12] w) => (float[n, 12] y) {
    h = MatMul(x, v)  r = Relu(h)  y = MatMul(r, w) }"""


def test_inspect_shows_totals_and_the_costliest_ops(cli, write):
    write(TWO)
    facts = json.loads(cli("inspect in.onnx --json").out)["cost"]
    assert (facts["multiply_adds"], facts["bytes"], facts["uncounted"]) == ("128*n", "192*n + 512", {})
    assert [(each["op"], each["share"]) for each in facts["costliest"]] == [
        ("MatMul 'y'", 0.75),
        ("MatMul 'h'", 0.25),
    ]
    text = cli("inspect in.onnx --input-shapes x:10,4").out
    assert "MatMul 'y'  960  75.0%" in text
    assert "Multiply-adds: 1,280\nRead and written: 2.4 KiB" in text


def test_an_unnamed_size_is_called_after_its_input(cli, write):
    write(TWO.replace("[n,", "[?,"))
    assert "Multiply-adds: 128*x[0]\n" in cli("inspect in.onnx").out


def test_an_incomplete_count_says_so(cli, write):
    write("g (float[2, 2] x) => (float[2, 2] y) { h = MatMul(x, x)  y = d.Op(h) }", d=1)
    assert "Multiply-adds: at least 8, without 1 op (d::Op)" in cli("inspect in.onnx").out
    assert "Multiply-adds" not in cli("in.onnx out.onnx").out


def test_a_run_counts_its_result(cli, write):
    write(TWO)
    assert json.loads(cli("in.onnx --json").out)["after"]["multiply_adds"] == "128*n"
    assert "1,280" in cli("in.onnx out.onnx --input-shapes x:10,4").out


def test_counts_side_by_side():
    def text(*counts):
        sides = ({"ops": 0, "bytes": None, "operators": {}, "multiply_adds": each} for each in counts)
        return " ".join(comparison(("Before", "After"), *sides).split())

    assert text(2000, 1000).endswith("Multiply-adds 2,000 1,000 -50.0%")
    assert text("8*n", "4*n").endswith("Multiply-adds before: 8*n Multiply-adds after: 4*n")
    assert text("8*n", "8*n").endswith("Multiply-adds, unchanged: 8*n")
    assert "Multiply" not in text(0, 0) + text(None, None) + text("n + " * 50, "n + " * 50)


def test_a_run_counts_before_it_folds(cli, write):
    write("""g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        square = MatMul(w, w)  y = MatMul(x, square) }""")
    data = json.loads(cli("in.onnx --json").out)
    assert (data["before"]["multiply_adds"], data["after"]["multiply_adds"]) == ("4*n + 8", "4*n")
