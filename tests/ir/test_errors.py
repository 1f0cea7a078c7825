import logging
import subprocess
import sys

from onnxlathe.ir.errors import warn


def test_a_warning_is_one_line_of_plain_text(caplog):
    warn("a\x1b[2J%s\nb")
    assert caplog.record_tuples == [("onnxlathe", logging.WARNING, r"a\x1b[2J%s\nb")]


def test_a_run_without_a_message_imports_nothing_to_show_one(tmp_path):
    code = """if True:
        import sys, onnxlathe
        from onnxlathe import ir
        build = ir.Builder(module := ir.Module.empty(opset=18))
        x = build.input("x", ir.tensor_type(ir.DType.FLOAT, [2]))
        build.output(build.op("Neg", build.op("Neg", x)), "y")
        onnxlathe.save(onnxlathe.optimize(module), "out.onnx")
        assert not {"logging", "onnxlathe.ir.graph.printer", "onnxlathe.ir.analysis.memory"} & {*sys.modules}
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
