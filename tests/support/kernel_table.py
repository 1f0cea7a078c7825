"""Write passes/convert/opset/gaps.json from the installed onnxruntime: python tests/support/kernel_table.py

An operator has one line. `passes/convert/opset/gaps.py` says what its entries mean.
"""

import json
import re
from pathlib import Path

import onnx
import onnxruntime

from onnxlathe.ir.graph.schemas import first_opset, operators, since_opset
from onnxlathe.ir.types.dtypes import DType
from onnxlathe.passes.convert.opset import gaps
from onnxlathe.passes.convert.opset.gaps import NEWEST_IN_RUNTIME, OLDEST_IN_RUNTIME, data_position

TABLE = Path(gaps.__file__).with_suffix(".json")
ANY_ATTRIBUTE = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "a", "STRINGS": ["a"]}
PROBED_TYPES = [DType(number) for number in (*range(1, 14), 16)]


def runtime_loads(op_type, dtype, opset):
    """Whether onnxruntime finds a way to run the op. None if the op is malformed, which tells nothing."""
    schema, wanted = onnx.defs.get_schema(op_type, opset), f"tensor({dtype.name.lower()})"
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    operands = [each for each in schema.inputs if each.option.name != "Optional"]
    first = (operands or schema.outputs)[data_position(op_type)].type_str
    required = {name: ANY_ATTRIBUTE.get(a.type.name) for name, a in schema.attributes.items() if a.required}
    if schema.deprecated or wanted not in allowed.get(first, [first]) or None in required.values():
        return None
    inputs = []
    for operand in operands:
        choices = allowed.get(operand.type_str, [operand.type_str])
        chosen = next(
            each for each in (wanted, "tensor(float)", "tensor(int64)", *choices) if each in choices
        )
        if not chosen.startswith("tensor"):
            return None
        inputs.append(onnx.helper.make_tensor_value_info(operand.name, DType[chosen[7:-1].upper()], None))
    results = [f"{each.name}_out" for each in schema.outputs if each.option.name != "Optional"] or ["out"]
    node = onnx.helper.make_node(op_type, [each.name for each in inputs], results, **required)
    body = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=name) for name in results])
    model = onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception as failure:
        return (
            False
            if re.search("NOT_IMPLEMENTED|bound to different types|official support", str(failure))
            else None
        )
    return True


def entries(op_type):
    """Only a new version, or a function body, can change what the runtime does."""
    opsets = range(max(first_opset(op_type), OLDEST_IN_RUNTIME), NEWEST_IN_RUNTIME + 1)
    schemas = [onnx.defs.get_schema(op_type, opset) for opset in opsets]
    has_body = any(schema.has_function or schema.has_context_dependent_function for schema in schemas)
    found, last = [], 0
    for opset in opsets:
        if has_body or opset in (opsets[0], since_opset(op_type, opset)):
            lacking = sum(
                1 << dtype for dtype in PROBED_TYPES if runtime_loads(op_type, dtype, opset) is False
            )
            found += [[opset, lacking]] * (lacking != last)
            last = lacking
    return found


def table():
    rows = {op_type: entries(op_type) for op_type in operators() if "::" not in op_type}
    lines = [f'"{op_type}":{json.dumps(row, separators=(",", ":"))}' for op_type, row in rows.items() if row]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table())
