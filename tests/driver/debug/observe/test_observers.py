"""Dumps, statistics, provenance and the report."""

import io
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from harness import assert_equivalent, op_types, parse

import onnxlathe
from onnxlathe.debug import Dumps, Explain, Report, Stats
from onnxlathe.debug.observe.changes import aligned
from onnxlathe.ir.graph.printer import Line

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NESTED = """g (float[n, 4] x, bool loud) => (float[n, 4] y) <int64 two = {2}> {
    shape = Shape(x)  rank = Size(shape)  matrix = Equal(rank, two)
    y = If(loud) <
        then_branch = a () => (float[n, 4] p) {
            p = If(matrix) <
                then_branch = b () => (float[n, 4] q) {
                    q = If(matrix) <
                        then_branch = c () => (float[n, 4] r) { r = Exp(x) },
                        else_branch = d () => (float[n, 4] s) { s = Sin(x) }>
                },
                else_branch = e () => (float[n, 4] t) { t = Cos(x) }>
        },
        else_branch = f () => (float[n, 4] u) { u = Abs(x) }>
}"""
CALLS = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[2] x) => (float[2] y) { y = local.F(x) }
<domain: "local", opset_import: ["": 18]> F (a) => (b) { inner = Exp(a)  b = Sin(inner) }"""


def titles(text):
    return re.findall(r"^# ---- (.*):", text, re.M)


def test_print_after_takes_passes_and_rules(cli):
    assert titles(cli("model.onnx --print-after fold,gelu").out) == ["after fold", "after operators"]
    every = titles(cli("model.onnx --print-after-all").out)
    assert (every[:2], every[-1]) == (["source", "after prepare"], "after settle")
    assert "nothing was dumped for 'swish'" in cli("model.onnx --print-after swish").err


def test_a_replacement_keeps_its_name_and_types_alone_are_no_change(cli):
    out = cli("model.onnx --print-changed").out
    assert "\n+  %activated = Gelu(%normalized)" in out
    assert "GlobalAveragePool" not in "".join(re.findall(r"^[-+].*", out, re.M))
    assert not re.search(r"%\w+#", out)
    assert {"after inline", "after settle"}.isdisjoint(titles(out))


def test_dumps_show_nested_ifs_going(cli, write):
    cli(f"{write(NESTED)} --dump-dir dumps")
    ifs = {path.name: path.read_text().count("= If(") for path in sorted(Path("dumps").iterdir())}
    assert (ifs["000-source.txt"], ifs["005-after-cleanup.txt"], ifs["006-after-control-flow.txt"]) == (
        3,
        3,
        1,
    )
    cli("in.onnx --dump-dir dumps --print-changed --print-after control-flow")
    assert os.listdir("dumps") == ["006-after-control-flow.diff"]
    assert len(re.findall(r"^-.*= If\(", Path("dumps/006-after-control-flow.diff").read_text(), re.M)) == 2


def test_an_alignment_holds_both_texts_whatever_moved():
    choose = random.Random(0)
    lines = [Line(number, str(number)) for number in range(12)]
    for _ in range(200):
        old, new = (choose.sample(lines, choose.randrange(12)) for _ in range(2))
        marked = list(aligned(old, new))
        assert [[line for mark, line in marked if mark != other] for other in "+-"] == [old, new]


def test_onnx_dumps_share_their_weights_and_can_be_fed_back(cli, weighty):
    Path("dumps").mkdir()
    Path("dumps/01-mine.onnx").write_text("kept")
    for _ in range(2):
        cli("weighty.onnx out.onnx --dump-dir dumps --dump-format onnx")
    models = sorted(Path("dumps").glob("0??-*.onnx"))
    assert len(models) > 10
    assert sum(path.stat().st_size for path in Path("dumps").iterdir()) < 3.5 * 65536
    for path in models:
        onnx.checker.check_model(path)
        assert_equivalent(weighty, onnx.load(path))
    cli("dumps/004-after-fold.onnx again.onnx --passes cleanup")
    assert op_types(onnx.load("again.onnx")) == op_types(onnx.load("out.onnx"))
    assert "another folder" in cli("dumps/004-after-fold.onnx --dump-dir dumps", 1).err
    assert Path("dumps/01-mine.onnx").read_text() == "kept"


def test_names_never_become_part_of_a_path(folder, hostile):
    def nothing(module):
        pass

    nothing.__name__ = "../up"
    own = onnxlathe.module_pass()(nothing)
    onnxlathe.optimize(onnxlathe.load("hostile.onnx"), rules=own, passes="../up", observers=Dumps("d"))
    assert sorted(os.listdir("d"))[2] == "002-after----up.txt"


@pytest.mark.parametrize("options", [{"format": "svg"}, {"format": "onnx"}])
def test_dumps_reject_a_format_that_does_not_fit(options):
    with pytest.raises(onnxlathe.OptionError):
        Dumps(io.StringIO(), **options)


def test_stats_add_up(folder):
    stats = Stats()
    onnxlathe.optimize(onnx.load("model.onnx"), observers=[stats])
    data = stats.to_dict()
    passes = data["passes"]
    assert [26, *(each["ops_after"] for each in passes)] == [*(each["ops_before"] for each in passes), 6]
    assert sum(each["rewrites"] for each in passes) == sum(data["rules"].values())


def test_a_refused_fold_is_listed_once_with_its_reason(cli, write):
    write("""g (float[5000] x) => (float[5000] y) <float a = {0}, float b = {5000}, float c = {1}> {
        ramp = Range(a, b, c)  y = Add(x, ramp) }""")
    assert len(re.findall(r"fold_constants +Range 'ramp' +\w", cli("in.onnx --stats").out)) == 1
    assert cli("in.onnx --explain ramp").out.count("refused: ") == 1
    assert "Refused" not in cli("in.onnx --stats --size-threshold 1MB").out


@pytest.mark.parametrize(
    ("name", "rules", "result"),
    [
        ("curve", ["gelu"], None),
        ("root", ["fold_constants", "gelu"], None),
        (
            "dropped",
            ["inference_dropout", "constant_reshape_target"],
            "%flat = Reshape(%pooled, i64[2]{-1, 2})",
        ),
        ("doubled", ["constant_condition"], None),
        ("gamma", ["affine_after_weights"], None),
        ("pooled", [], "%pooled = GlobalAveragePool(%activated)"),
        ("the node", ["log_of_softmax"], "%scores = LogSoftmax(%logits)"),
    ],
)
def test_explain(folder, name, rules, result):
    model, story = onnx.load("model.onnx"), Explain(name)
    model.graph.node[-1].name = "the node"
    onnxlathe.optimize(model, observers=[story])
    data = story.to_dict()
    assert [step["rule"] for step in data["steps"]] == rules
    assert [line.split(" : ")[0] for line in data["result"]] == ([result] if result else [])


def test_explain_follows_an_op_out_of_its_function():
    story = Explain("inner")
    onnxlathe.optimize(parse(CALLS), observers=[story])
    assert "inline_call: inlined as %y/inner = Exp(%x)" in str(story)
    assert story.to_dict()["result"] == ["%y/inner = Exp(%x) : f32[2]"]


def test_explain_tells_of_a_cut(cli):
    assert "prepare: removed\n  result: gone" in cli("model.onnx --outputs pooled --explain logits").out


def test_a_report_needs_a_run(folder):
    with pytest.raises(onnxlathe.OptionError):
        Report().write("report.html")


def test_a_long_diff_is_cut_short_in_the_report(cli, write):
    chain = " ".join(f"v{i + 1} = Identity(v{i})" for i in range(8500))
    cli(write(f"g (float[2] v0) => (float[2] y) {{ {chain} y = Exp(v8500) }}") + " --report report.html")
    page = Path("report.html").read_text()
    assert "8,501 lines removed" in page
    assert "--print-changed shows them all" in page


def browse(path):
    """The document as Chromium builds it."""
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --dump-dom""".split()
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, f"--user-data-dir={path.parent / 'profile'}", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_the_report_in_a_browser(cli, folder, hostile):
    model = onnx.load("model.onnx")
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [hostile if name == "curve" else name for name in names]
    onnx.save(model, "model.onnx")
    cli("model.onnx --report report.html")
    page = browse(folder / "report.html")
    assert "26 ops became 6" in page
    assert re.search(r'>Mul</td><td>3</td><td>0</td>.*?class="bar before" style="width: 100', page)
    assert re.search(r'id="rules".*?>gelu</td><td>1</td>', page, re.S)
    assert re.search(r"<b>operators</b>.*?<ins>\+  %activated = Gelu", page, re.S)
    assert "&lt;img src=x" in page
    assert not re.search(r"<(img|script|link)|https?:", page)
