"""`--short-names`."""

import pytest

MODEL = """g (float[2] the_input_of_the_model) => (float[2] the_output_of_the_model)
    <float[9] "net.layers.3.mlp.up.weight" = {1, 2, 3, 4, 5, 6, 7, 8, 9},
     float[9] "net.layers.3.att.up.weight" = {1, 2, 3, 4, 5, 6, 7, 8, 0}> {
    "/net/unused/Exp_output_0" = Exp(the_input_of_the_model)
    "/net/block/Exp_output_0" = Exp(the_input_of_the_model)
    "exp.2" = Neg("/net/block/Exp_output_0")
    the_output_of_the_model = Sin("exp.2") }"""


def test_print(cli, write):
    write(MODEL)
    assert [
        line.split(" : ")[0].split(" = c")[0]
        for line in cli("print in.onnx --short-names").out.splitlines()[2:8]
    ] == [
        "  %3.up.weight",
        "  %3.up.weight.2",
        "  %exp.1 = Exp(%the_input_of_the_model)",
        "  %exp.2 = Exp(%the_input_of_the_model)",
        "  %exp.2#2 = Neg(%exp.2)",
        "  %the_output_of_the_model = Sin(%exp.2#2)",
    ]


@pytest.mark.parametrize("flag", ["--print-after-all", "--print-changed"])
def test_names_stay_the_same_between_dumps(cli, write, folder, flag):
    write(MODEL)
    out = cli(f"in.onnx short.onnx -q --short-names {flag}").out
    last = out.rpartition("# ----")[2]
    assert "/net/" not in out and "%exp.2 = Exp" in last and "  %exp.1 =" not in last.replace("-  %", "")
    cli("in.onnx long.onnx")
    assert (folder / "short.onnx").read_bytes() == (folder / "long.onnx").read_bytes()
