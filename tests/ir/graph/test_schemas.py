import runpy
from pathlib import Path

import pytest
from harness import parse

import onnxlathe
from onnxlathe.ir.graph.schemas import violation


def test_the_table_is_current():
    script = runpy.run_path(Path(__file__).with_name("schema_table.py"))
    assert script["TABLE"].read_text() == script["table"](), "run python tests/ir/graph/schema_table.py"
    assert script["HISTORY"].read_text() == script["history"](), "run python tests/ir/graph/schema_table.py"


@pytest.mark.parametrize(
    ("opset", "node", "fault"),
    [
        (11, "y = Gemm(x, x)", None),
        (10, "y = Gemm(x, x)", "takes 3 operands, not 2"),
        (18, "y = Sum(x, x, x, x)", None),
        (18, "y = Clip(x, , x)", None),
        (18, "y = Add( , x)", "needs operand 0"),
        (18, "y, z = Relu(x)", "takes 1 results, not 2"),
        (18, "y = Gelu(x)", "opset 18 has no Gelu"),
        (18, "y = Upsample(x, x)", "opset 18 has no Upsample"),
        (18, "y = Relu <alpha = 1.0> (x)", "has no attribute 'alpha'"),
        (18, "y = LeakyRelu <alpha = 1> (x)", "takes float for 'alpha', not int"),
        (18, "y = Concat(x, x)", "needs the attribute 'axis'"),
        (13, "y = Relu(i)", "does not allow i64 as operand 0"),
        (18, "y = Add(x, i)", "needs f32 as operand 1, not i64"),
        (18, "y = Unheard(x)", None),
    ],
)
def test_violation(opset, node, fault):
    (op,) = onnxlathe.lower(parse(f"g (float[2,2] x, int64[2] i) => (y) {{ {node} }}", opset)).graph.ops
    assert violation(op) is None if fault is None else fault in violation(op)
