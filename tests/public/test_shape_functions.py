"""Types for a vendor's ops: from a shape function, from `result_type`, and from the replaced value."""

import subprocess
import sys

import onnx
import pytest

import onnxlathe
from onnxlathe.ir import Builder, DType, TensorType

GATED = "h = v.Gate(x) s = Shape<start = 1>(h) y = ConstantOfShape(s)"


def model(body, x="n,8"):
    header = '<ir_version: 10, opset_import: ["": 18, "v": 1]>'
    return onnx.parser.parse_model(f"{header} g (float[{x}] x) => (float[] y) {{ {body} }}")


def written(result):
    shapes = (info.type.tensor_type.shape for info in result.graph.value_info)
    return [[dim.dim_param or dim.dim_value for dim in shape.dim] for shape in shapes]


@onnxlathe.shape("v::Gate")
def gate(op):
    x = op.operands[0]
    return TensorType(x.dtype, (x.shape[0], x.shape[1] // 2))


def test_a_shape_function_serves_infer_and_optimize():
    assert str(onnxlathe.infer(onnxlathe.lower(model(GATED)), shapes=gate).value("h").shape) == "(n, 4)"
    assert "Shape" not in [
        node.op_type for node in onnxlathe.optimize(model(GATED), shapes=[gate]).graph.node
    ]
    assert "Shape" in [node.op_type for node in onnxlathe.optimize(model(GATED)).graph.node]


def test_several_results_and_declining():
    pair = onnxlathe.shape("v::Pair")(lambda op: [None, TensorType(DType.INT64, [None, 2])])
    shy = onnxlathe.shape("v::Gate")(lambda op: None)
    module = onnxlathe.infer(
        onnxlathe.lower(model("a, b = v.Pair(x) h = v.Gate(a) y = Relu(h)")), shapes=[pair, shy]
    )
    assert (module.value("a").type, module.value("b").shape[1], module.value("h").type) == (None, 2, None)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda op: 1 / 0, "raised ZeroDivisionError"),
        (lambda op: (3, 4), "3, which is not a type"),
        (lambda op: TensorType("float", ()), "not a DType"),
        (lambda op: TensorType(DType.FLOAT, 3), "not a tuple"),
        (lambda op: TensorType(DType.FLOAT, (-1,)), "not a valid dimension"),
        (lambda op: [None, None], r"2 type\(s\) for 1"),
    ],
)
def test_a_faulty_shape_function(function, message):
    with pytest.raises(onnxlathe.RuleError, match=f"^shape function <lambda> on Gate 'h' .*{message}.*$"):
        onnxlathe.optimize(model(GATED), shapes=onnxlathe.shape("v::Gate")(function))


def test_misuse():
    with pytest.raises(onnxlathe.OptionError, match="vendor"):
        onnxlathe.shape("Relu")
    with pytest.raises(onnxlathe.OptionError, match="@shape"):
        onnxlathe.infer(onnxlathe.lower(model(GATED)), shapes=[print])


def test_a_plugin_of_shape_functions(tmp_path):
    onnx.save(model(GATED), tmp_path / "in.onnx")
    (tmp_path / "p.py").write_text(
        'import onnxlathe\nf = onnxlathe.shape("v::Gate")(lambda op: op.operands[0].type)'
    )
    command = [sys.executable, "-m", "onnxlathe", tmp_path / "in.onnx", tmp_path / "out.onnx"]
    subprocess.run([*command, "--plugin", tmp_path / "p.py"], check=True)
    assert "Shape" not in [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node]


def test_a_new_op_keeps_the_type_that_it_replaces_or_is_given():
    @onnxlathe.rule("Sin")
    def vendor_sin(op, build):
        inner = build.op("v::Prepare", op.operands[0], result_type=TensorType(DType.INT8, (1, 3)))
        return build.op("v::Sin", inner)

    result = onnxlathe.optimize(model("h = Sin(x) y = Relu(h)"), rules=vendor_sin, value_info="all")
    assert written(result) == [[1, 3], ["n", 8]]


@pytest.mark.parametrize(("options", "shape"), [({}, [1, "n"]), ({"input_shapes": {"x": [2, 9]}}, [0, 0])])
def test_a_result_type_holds_until_the_inputs_change(options, shape):
    module = onnxlathe.lower(model("y = Relu(x)"))
    x = module.value("x")
    packed = Builder(module.value("y").producer).op(
        "v::Pack", x, result_type=TensorType(x.dtype, (1, x.shape[0]))
    )
    x.replace_uses(packed, except_=packed.producer)
    onnxlathe.optimize(onnxlathe.infer(module), value_info="all", **options)
    assert written(onnxlathe.emit(module)) == [shape]
