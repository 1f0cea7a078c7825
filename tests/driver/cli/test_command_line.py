"""`onnxlathe IN OUT`: what it writes, what it says, and how it fails."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from harness import assert_equivalent, op_types

import onnxlathe
from onnxlathe.cli import terminal
from onnxlathe.cli.flags import COMMANDS

COMMAND = [sys.executable, "-m", "onnxlathe"]
HEAVY = {"numpy", "onnx", "networkx", "rich", "onnxruntime"}
DOCS = Path(__file__).parents[3] / "docs"


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_the_example_is_optimized_and_summarized(cli):
    out = cli("examples/model.onnxtxt out.onnx").out
    result = onnx.load("out.onnx")
    assert op_types(result) == "Conv Gelu GlobalAveragePool Reshape Gemm LogSoftmax".split()
    assert_equivalent(onnx.load("model.onnx"), result)
    assert re.search(r"^If +1 +0 +-1$", out, re.M)
    assert re.search(r"^All ops +26 +6 ", out, re.M)
    assert "Wrote out.onnx" in out
    assert "check" not in out.lower()
    assert "--freeze-initializers" not in out


def test_json_is_all_that_goes_to_stdout(cli):
    done = cli("model.onnx -o out.onnx --json --print-changed --explain root")
    data = json.loads(done.out)
    assert (data["before"]["ops"], data["after"]["ops"], data["check"]) == (26, 6, None)
    assert data["after"]["bytes"] == os.path.getsize("out.onnx")
    assert data["rules"]["gelu"] == 1
    assert data["explain"][0]["steps"][0]["rule"] == "fold_constants"
    assert "after fold" in done.err


def test_debugging_flags_do_not_change_the_result(cli):
    assert cli("model.onnx plain.onnx -q").out == ""
    cli("model.onnx watched.onnx --dump-dir d --dump-format onnx --report r.html --verify-each --check")
    assert Path("plain.onnx").read_bytes() == Path("watched.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "there", "gone"),
    [
        ("--passes fold", "If", "Sqrt"),
        ("--passes fold,constant_condition", "Dropout", "If"),
        ("--skip gelu --skip weights", "Erf BatchNormalization", "If"),
        ("--exact", "BatchNormalization", "If"),
        ("--keep curve", "Erf", "If"),
        ("--outputs pooled", "Conv", "Gemm"),
        ("--inputs pooled --outputs flat", "Reshape", "Conv Gemm"),
        ("--rewrite-limit 1", "If Transpose", "Sqrt"),
    ],
)
def test_flags_reach_the_optimizer(cli, flags, there, gone):
    assert "Check: passed" in cli(f"{flags} model.onnx out.onnx --check").out
    left = set(op_types(onnx.load("out.onnx")))
    assert left >= set(there.split())
    assert left.isdisjoint(gone.split())


def test_input_shapes_reach_the_outputs(cli):
    assert "Check: passed" in cli("--input-shapes image:5x2x8x8 model.onnx out.onnx --check").out
    graph = onnx.load("out.onnx").graph
    assert (dims(graph.input[0]), dims(graph.output[0])) == ([5, 2, 8, 8], [5, 3])


def test_target_opset(cli):
    cli("model.onnx out.onnx --target-opset 23")
    assert onnx.load("out.onnx").opset_import[0].version == 23


def test_freezing_is_suggested_where_it_would_help(cli, write):
    write("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 4}> { r = Sqrt(w)  y = Mul(x, r) }")
    assert "--freeze-initializers" in cli("in.onnx out.onnx").out
    assert "--freeze-initializers" not in cli("in.onnx out.onnx --freeze-initializers --check").out
    assert op_types(onnx.load("out.onnx")) == ["Mul"]
    write("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 4}> { y = Mul(x, w) }")
    assert "--freeze-initializers" not in cli("in.onnx out.onnx").out


def test_weights_go_where_they_are_told(cli, weighty):
    assert "a.onnx and a.onnx.data" in cli("weighty.onnx a.onnx --save-as-external-data").out
    cli("a.onnx a.onnx --check")
    cli("a.onnx b.onnx --inline-data")
    assert os.path.getsize("a.onnx") < 2000
    assert not os.path.exists("b.onnx.data")
    for path in ("a.onnx", "b.onnx"):
        assert_equivalent(weighty, onnx.load(path))


def test_list_passes_includes_plugins(cli):
    out = cli("--list-passes --plugin examples/rule_plugin.py --plugin examples/pass_plugin.py").out
    assert {"fold", "gelu", "square", "name_nodes", "settle"} <= {
        line.split()[0] for line in out.splitlines()
    }
    assert json.loads(cli("--list-passes --json").out)["passes"][-1]["name"] == "settle"


def test_the_example_plugins(cli, write):
    write(
        """g (float[2] x) => (float[2] y) <float two = {2}> {
            s = com.example.ScaledSine <scale = 3.0> (two)  p = Pow(x, two)  y = Add(p, s) }""",
        **{"com.example": 1},
    )
    cli("in.onnx out.onnx --plugin examples/rule_plugin.py --plugin examples/pass_plugin.py")
    graph = onnx.load("out.onnx").graph
    assert [(node.op_type, node.name) for node in graph.node] == [("Mul", "Pow_1"), ("Add", "Add_1")]
    assert onnx.numpy_helper.to_array(graph.initializer[0]) == pytest.approx(2.7278923)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "IN is missing"),
        ("model.onnx", 2, "OUT is missing"),
        ("diff model.onnx", 2, "B is missing"),
        ("model.onnx out.onnx extra.onnx", 2, "unexpected argument 'extra.onnx'"),
        ("model.onnx a.onnx -o out.onnx", 2, "give one"),
        ("model.onnx out.onnx --input_shapes x:1", 2, "did you mean --input-shapes"),
        ("model.onnx out.onnx --dot", 2, "onnxlathe inspect"),
        ("model.onnx out.onnx --skip", 2, "--skip"),
        ("model.onnx out.onnx --size-threshold big", 2, "10MB"),
        ("model.onnx out.onnx --rtol -1", 2, "1e-4"),
        ("model.onnx out.onnx --target-opset new", 2, "whole number"),
        ("model.onnx out.onnx --inline-data --save-as-external-data", 2, "give only one"),
        ("model.onnx out.onnx --dump-format onnx", 2, "--dump-dir"),
        ("absent.onnx out.onnx", 1, "absent.onnx: no such file"),
        ("cut.onnx out.onnx", 1, "cut.onnx: the file is truncated"),
        ("inspect cut.onnx", 1, "cut.onnx: the file is truncated"),
        ("model.onnx absent/out.onnx", 1, "folder does not exist"),
        ("model.onnx out.onnx --passes flod", 1, "the passes are"),
        ("model.onnx out.onnx --print-after flod", 1, "the passes are"),
        ("model.onnx out.onnx --input-shapes image:1,2", 1, "rank 4"),
        ("model.onnx out.onnx --input-shapes img:1,2,4,4", 1, "'image'"),
        ("model.onnx out.onnx --input-shapes image:1.5", 1, "x:1,3,224,224"),
        ("model.onnx out.onnx --explain curv", 1, "'curve'"),
        ("model.onnx out.onnx --report model.onnx", 1, "would replace"),
        ("model.onnx out.onnx --report out.onnx", 1, "would replace"),
        ("model.onnx out.onnx --dump-dir model.onnx", 1, "cannot write dumps"),
        ("model.onnx out.onnx --test-data absent.npz", 1, "absent.npz"),
        ("model.onnx out.onnx --test-data cut.onnx", 1, "numpy.savez"),
        ("model.onnx out.onnx --plugin absent.py", 1, "absent.py"),
        ("model.onnx out.onnx --plugin broken.py", 1, "broken.py, line 2: NameError"),
        ("model.onnx out.onnx --plugin empty.py", 1, "defines nothing"),
        ("bisect model.onnx -o model.onnx", 1, "would replace"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(cli, folder, line, status, message):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:200])
    Path("broken.py").write_text("import onnxlathe\nrul\n")
    Path("empty.py").touch()
    files = set(folder.iterdir())
    done = cli(line, status)
    assert message in done.err
    assert (done.err.count("\n"), done.out, set(folder.iterdir())) == (1, "", files)


@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        ("raise KeyboardInterrupt", 130, "onnxlathe: interrupted\n"),
        ("signal.raise_signal(signal.SIGTERM)", 143, ""),
        ("1 / 0", 1, "--skip stop, or get a reproducer from `onnxlathe bisect`\n"),
    ],
)
def test_a_run_that_is_stopped_writes_nothing(cli, action, status, message):
    Path("p.py").write_text(f"import onnxlathe, signal\n@onnxlathe.rule()\ndef stop(op, build): {action}\n")
    done = cli("model.onnx out.onnx --plugin p.py", status)
    assert done.err.endswith(message)
    assert done.err.count("\n") <= 1
    assert not os.path.exists("out.onnx")


def test_a_traceback_on_request(cli):
    assert "Traceback" in cli("absent.onnx out.onnx --traceback", 1).err


@pytest.mark.parametrize("line", ["print model.onnx", "--help"])
def test_a_closed_pipe_is_silent(folder, line):
    reading, writing = os.pipe()
    os.close(reading)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run([*COMMAND, *line.split()], stdout=writing, stderr=subprocess.PIPE, env=env)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("line", "needed", "says"),
    [
        ("--help", set(), "--input-shapes"),
        ("--version", set(), onnxlathe.__version__),
        ("model.onnx out.onnx", {"numpy"}, "Wrote"),
    ],
)
def test_nothing_is_imported_in_vain(folder, line, needed, says):
    code = "import sys, onnxlathe.cli.main as m; m.main(); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", code, *line.split()], capture_output=True, text=True, check=True
    )
    assert says in done.stdout
    assert set(done.stderr.split()) & {*HEAVY, "onnxlathe.debug"} == needed


def on_terminal(arguments, **env):
    pty = pytest.importorskip("pty")
    reading, writing = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"} | env
    with subprocess.Popen([*COMMAND, *arguments.split()], stdout=writing, stderr=writing, env=env) as child:
        os.close(writing)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(reading, 4096):
                shown += chunk
    os.close(reading)
    assert child.returncode == 0, shown
    return shown.decode()


def test_colour_only_on_a_terminal(cli):
    plain, coloured = cli("print model.onnx").out, on_terminal("print model.onnx")
    assert "\x1b[1mConv" in coloured
    assert re.sub(r"\x1b\[\d+m|\r", "", coloured) == plain
    assert "\x1b" not in on_terminal("print model.onnx", NO_COLOR="1")


def test_a_progress_bar_only_on_a_terminal(cli, monkeypatch):
    assert "checking" in on_terminal("model.onnx out.onnx --check")
    monkeypatch.setattr(terminal, "_BAR_AFTER_SECONDS", 0)
    assert cli("model.onnx out.onnx --check").err == ""


@pytest.mark.parametrize(
    "line",
    [
        "hostile.onnx out.onnx --stats --print-after-all --check",
        "inspect hostile.onnx",
        "print hostile.onnx",
        "diff hostile.onnx model.onnx",
    ],
)
def test_names_stay_text_in_the_terminal(cli, hostile, line):
    done = cli(line)
    assert "\\x1b[31m\\n" in done.out
    assert "\x1b" not in done.out + done.err


def test_every_flag_is_documented():
    page = (DOCS / "command-line.md").read_text()
    flags = [flag for command in COMMANDS.values() for group in command.groups.values() for flag in group]
    assert [
        name for flag in flags for name in flag.names.split() if not re.search(rf"[` ]{name}[` ]", page)
    ] == []


def test_what_is_off_by_default_is_marked_and_can_be_enabled(cli):
    passes = {each["name"]: each for each in json.loads(cli("--list-passes --json").out)["passes"]}
    assert (passes["fold"]["off"], passes["siblings"]["off"]["partly"]) == (None, False)
    assert re.search(r"^siblings +off .*Needs --enable", cli("--list-passes").out, re.M)
    assert "\nsiblings " not in cli("model.onnx --stats").out
    assert "\nsiblings " in cli("--enable siblings model.onnx --stats").out


def test_value_info(cli):
    cli("model.onnx all.onnx --value-info all")
    cli("model.onnx none.onnx --value-info none")
    assert onnx.load("all.onnx").graph.value_info
    assert not onnx.load("none.onnx").graph.value_info
    assert "invalid choice" in cli("model.onnx out.onnx --value-info some", 2).err


def test_a_by_product_does_not_replace_the_source_under_another_name(cli):
    os.link("model.onnx", "other.html")
    assert "would replace a file that is needed" in cli("model.onnx --report other.html", 1).err


@pytest.mark.parametrize(
    "line",
    [
        "model.onnx --report model.repro.npz --test-data model.repro.npz",
        "bisect model.onnx --float16 --sample-data model.repro.npz",
    ],
)
def test_a_by_product_does_not_replace_a_file_that_a_flag_names(cli, line):
    with open("model.repro.npz", "wb") as file:
        file.write(b"mine")
    assert "would replace a file that is needed" in cli(line, 1).err
    with open("model.repro.npz", "rb") as file:
        assert file.read() == b"mine"
