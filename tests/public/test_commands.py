"""Each flag means what its option does, and the JSON of each command has its documented keys."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from samples import (
    WRONG,
    X,
    basic,
    calling,
    cli,
    cli_json,
    defaulted,
    file,
    gelu,
    growing,
    has_keys,
    heavy,
    layer,
    nested,
    same,
    wrong_rule,
)

import onnxlathe
from onnxlathe import optimize
from onnxlathe.testing import parse

pytestmark = pytest.mark.usefixtures("empty_folder")


def made(proto, *flags):
    assert cli(file(proto), "out.onnx", *flags, "--quiet")[0] == ""
    return onnx.load("out.onnx")


def test_destinations():
    assert cli(file(basic()), "out.onnx")[0] and onnx.load("out.onnx") == optimize(basic())
    for flag in ("-o", "--output"):
        assert cli("-q", "in.onnx", flag, f"x{flag}.onnx")[0] == "" and onnx.load(
            f"x{flag}.onnx"
        ) == optimize(basic())
    cli("in.onnx", "in.onnx")
    assert onnx.load("in.onnx") == optimize(basic())


def test_flags_are_options():
    for flags, options in [
        (["--exact"], {"exact": True}),
        (["--target-opset", 20], {"target_opset": 20}),
        (["--keep", "a", "b"], {"keep": ["a", "b"]}),
        (["--inputs", "r", "--outputs", "s"], {"inputs": "r", "outputs": "s"}),
        (["--passes", "fold,cleanup"], {"passes": ["fold", "cleanup"]}),
        (["--skip", "fold", "--skip", "cleanup"], {"skip": ["fold", "cleanup"]}),
        (["--verify-each"], {}),
        (["--rewrite-limit", 1], {"rewrite_limit": 1}),
    ]:
        assert made(basic(), *flags) == optimize(basic(), **options), flags
    assert made(defaulted(), "--freeze-initializers") == optimize(defaulted(), freeze_initializers=True)
    assert made(calling(), "--keep-functions").functions


def test_deployment_flags_are_options():
    for proto, flags, options in [
        (
            gelu(),
            "--avoid-ops Gelu --target-opset 13 --dims n=2",
            {"avoid_ops": "Gelu", "target_opset": 13, "dims": {"n": 2}},
        ),
        (
            layer(),
            "--float16 --keep-float32 Reshape --drop-unused-inputs",
            {"float16": True, "keep_float32": "Reshape", "drop_unused_inputs": True},
        ),
        (
            layer(),
            "--batch 3 --batch-axes x:0 spare:none",
            {"batch": 3, "batch_axes": {"x": 0, "spare": None}},
        ),
        (
            layer(),
            "--input-values spare=0.5 --io-types x:uint8 --rename y=z",
            {"input_values": {"spare": 0.5}, "io_types": {"x": "uint8"}, "rename": {"y": "z"}},
        ),
        (
            basic(),
            "--strip-metadata --value-info all --enable siblings",
            {"strip_metadata": True, "value_info": "all", "enable": "siblings"},
        ),
    ]:
        cli(file(proto), "out.onnx", *flags.split())
        assert onnx.load("out.onnx") == optimize(proto, **options), flags


def test_debugging_flags():
    path = file(basic())
    assert "Relu" in cli(path, "--print-after", "fold", "multiply_by_one", "-q")[0]
    assert cli(path, "--print-after-all", "-q")[0].count("Relu") > 12
    assert any(
        line.startswith("-") and "Sqrt" in line for line in cli(path, "--print-changed", "-q")[0].splitlines()
    )
    cli(path, "--dump-dir", "d", "--dump-format", "text")
    assert list(Path("d").glob("*after-fold.txt"))
    cli(file(heavy(), "heavy.onnx"), "--dump-dir", "d", "--dump-format", "onnx")
    assert not list(Path("d").glob("*.txt")) and Path("d/dump-weights.data").exists()
    cli(next(Path("d").glob("*after-fold.onnx")), "again.onnx", "--passes", "cleanup")
    same("again.onnx", heavy(), x=X)
    assert "multiply_by_one" in cli(path, "--stats", "-q")[0]
    told = cli(path, "--explain", "a", "root", "-q")[0]
    assert "multiply_by_one" in told and "fold_constants" in told
    cli(path, "--report", "r.html")
    assert "multiply_by_one" in Path("r.html").read_text()
    out, err = cli(path, "--json", "--print-after", "fold")
    assert json.loads(out) and "Relu" in err


def test_the_json_of_a_run():
    path = file(basic())
    data = cli_json(path, "out.onnx", "--check", "--explain", "a")
    has_keys(data, "input written seconds before after check hints passes rules refused explain")
    assert (
        data["input"] == path and data["written"] == ["out.onnx"] and data["seconds"] >= 0 and data["explain"]
    )
    for side, name in (("before", path), ("after", "out.onnx")):
        assert data[side]["ops"] == sum(data[side]["operators"].values()) == len(onnx.load(name).graph.node)
        assert data[side]["bytes"] == os.path.getsize(name)
    has_keys(data["check"], "status detail output difference")
    assert (
        data["check"]["status"] == "passed"
        and "multiply_by_one" in data["rules"]
        and "fold" in [p["name"] for p in data["passes"]]
    )
    assert cli_json(path, "out.onnx")["check"] is None
    assert (
        cli_json(file(growing(), "g.onnx"), "--stats")["refused"]
        and cli_json(file(defaulted(), "d.onnx"), "--stats")["hints"]
    )


def test_a_failed_or_impossible_check():
    cli(path := file(basic()), "out.onnx")
    Path("wrong.py").write_text(WRONG)
    np.savez("data.npz", x=X)
    before = Path("out.onnx").read_bytes()
    failed = cli_json(
        path, "out.onnx", "--plugin", "wrong.py", "--test-data", "data.npz", "data.npz", status=1
    )["check"]
    assert (
        (failed["status"], failed["output"]) == ("failed", "y")
        and failed["difference"] > 0.1
        and Path("out.onnx").read_bytes() == before
    )
    for flags in (["--atol", 10], ["--rtol", 1e6]):
        assert cli_json(path, "--plugin", "wrong.py", *flags)["check"]["status"] == "passed"
    vendor = file(parse("g (float[2] x) => (float[2] y) { y = my.Op(x) }", my=1), "v.onnx")
    assert (
        cli_json(vendor, "v2.onnx", "--check")["check"]["status"] == "not checked"
        and Path("v2.onnx").exists()
    )


def test_inspect_and_print():
    path, deep = file(basic()), file(nested(), "deep.onnx")
    data = cli_json("inspect", deep)
    has_keys(
        data,
        "input ir_version opsets inputs outputs ops dead_ops operators weight_bytes regions "
        "peak_live_bytes unsized_values",
    )
    assert (
        data["ir_version"] == 10
        and 18 in data["opsets"].values()
        and [i["name"] for i in data["inputs"]] == ["x", "c", "n"]
    )
    assert (
        data["ops"] == sum(data["operators"].values())
        and data["dead_ops"]
        and ["a"] in [r["captures"] for r in data["regions"]]
    )
    sized = cli_json("inspect", path, "--input-shapes", "2x4")
    assert (
        cli_json("inspect", path)["unsized_values"]
        and not sized["unsized_values"]
        and sized["peak_live_bytes"] >= 64
        and sized["weight_bytes"]
    )
    assert "Loop" in cli("inspect", deep)[0] and cli("inspect", deep, "--dot")[0].lstrip().startswith(
        "digraph"
    )
    assert (
        "captures(%a)" in cli("print", deep)[0]
        and "f32[2, 4]" in cli("print", path, "--input-shapes", "x:2,4")[0]
    )
    ranges = cli("print", deep, "--live-ranges")[0]
    assert "# live 0..2" in ranges and "# dead" in ranges


def test_diff():
    path, deep = file(basic()), file(nested(), "deep.onnx")
    good, bad = file(optimize(basic()), "good.onnx"), file(optimize(basic(), rules=wrong_rule()), "bad.onnx")
    np.savez("data.npz", x=X)
    assert cli("diff", path, good)[0] and cli_json("diff", path, good)["check"] is None
    data = cli_json("diff", path, good, "--check")
    has_keys(data, "a b interface_differences check")
    for side in "ab":
        has_keys(data[side], "path ir_version opsets inputs outputs ops bytes operators latency_seconds")
    assert (
        not data["interface_differences"]
        and data["check"]["status"] == "passed"
        and data["a"]["latency_seconds"] > 0
    )
    assert cli_json("diff", path, bad, "--test-data", "data.npz", status=1)["check"]["status"] == "failed"
    assert cli_json("diff", path, bad, "--rtol", 1, "--atol", 10)["check"]["status"] == "passed"
    assert cli_json("diff", path, deep)["interface_differences"]


def test_bisect():
    path = file(basic())
    np.savez("data.npz", x=X)
    Path("wrong.py").write_text(WRONG)
    assert cli_json("bisect", path)["culprit"] is None
    assert "wrong" in cli("bisect", path, "--plugin", "wrong.py", status=1)[0]
    cli("bisect", path, "--plugin", "wrong.py", "--skip", "wrong")
    data = cli_json(
        "bisect", path, "--plugin", "wrong.py", "--test-data", "data.npz", "-o", "repro.onnx", status=1
    )
    has_keys(data["culprit"], "number rule op failure before after runs reproducer test_data reproduces")
    assert (
        data["input"] == path
        and data["culprit"]["rule"] == "wrong"
        and data["culprit"]["reproducer"] == "repro.onnx"
    )
    cli(
        "repro.onnx",
        "--passes",
        "wrong",
        "--plugin",
        "wrong.py",
        "--check",
        "--test-data",
        data["culprit"]["test_data"],
        status=1,
    )


def test_the_json_of_a_divergence():
    path, bad = file(basic()), file(optimize(basic(), rules=wrong_rule()), "bad.onnx")
    data = cli_json("diff", path, bad, "--layers", status=1)
    has_keys(data["check"], "skipped amplifier")
    has_keys(data["first_divergence"], "tensor op other_op fault difference error local_error holds after")
    assert data["first_divergence"] in data["layers"] and data["layers_stopped"] is None


def test_the_json_of_costs():
    path = file(layer())
    data = cli_json(path, "out.onnx")
    assert data["before"]["multiply_adds"] == data["after"]["multiply_adds"] == 8
    found = cli_json("inspect", path)["cost"]
    has_keys(found, "multiply_adds bytes uncounted unsized costliest")
    has_keys(found["costliest"][0], "op share multiply_adds bytes")


def test_the_json_of_the_passes():
    listed = cli_json("--list-passes")["passes"]
    for each in listed:
        for rule in each["rules"]:
            has_keys(rule, "name doc off exact")
    has_keys(next(each["off"] for each in listed if each["off"]), "reason partly")


def test_each_command_has_help_and_a_version():
    for command in ([], ["inspect"], ["print"], ["diff"], ["bisect"]):
        assert (
            "--traceback" in cli(*command, "--help")[0]
            and onnxlathe.__version__ in cli(*command, "--version")[0]
        )


def test_the_script_is_installed():
    script = shutil.which("onnxlathe", path=str(Path(sys.executable).parent))
    assert onnxlathe.__version__ in subprocess.check_output([script, "--version"], text=True)
