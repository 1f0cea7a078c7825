"""Write schemas.json and defaults.json from onnx's definitions, and changes.json from ours.

Run `python tests/ir/graph/schema_table.py`.
An operator has one line, with an entry for each version. `ir/graph/schemas.py` says what the fields mean.
"""

import json
import re
from pathlib import Path

import onnx

from onnxlathe.ir.graph.op import NEWEST_OPSET
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.passes.convert.opset.changes import changes_of

TABLE = Path(__file__).parents[3] / "ir" / "graph" / "schemas.json"
HISTORY = TABLE.with_name("changes.json")
DEFAULTS = TABLE.with_name("defaults.json")
DOMAINS = ("", "ai.onnx.ml")
OPTION = onnx.defs.OpSchema.FormalParameterOption
MARKS = {OPTION.Single: "", OPTION.Optional: "?", OPTION.Variadic: "*"}


def element_types(names):
    """A bit for each element type of a tensor, and bit 0 for any other kind of value."""
    tensors = [re.fullmatch(r"tensor\((\w+)\)", name) for name in names]
    return sum({1 << onnx.TensorProto.DataType.Value(each[1].upper()) if each else 1 for each in tensors})


def entry(schema):
    if schema.deprecated:
        return [schema.since_version]
    types = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    masks = {}

    def formals(parameters):
        words = []
        for each in parameters:
            variable = each.type_str if each.type_str in types else each.type_str.removeprefix("tensor")
            masks[variable] = element_types(types.get(each.type_str, [each.type_str]))
            words.append(variable + (MARKS[each.option] if each.is_homogeneous else "+"))
        return " ".join(words)

    attributes = {
        name + "!" * each.required: int(each.type) for name, each in sorted(schema.attributes.items())
    }
    operands, results = formals(schema.inputs), formals(schema.outputs)
    return [schema.since_version, operands, schema.min_input, results, schema.min_output, masks, attributes]


def defaults_entry(schema):
    def plain(value):
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    stated = {name: each.default_value for name, each in sorted(schema.attributes.items())}
    values = {
        name: plain(onnx.helper.get_attribute_value(each)) for name, each in stated.items() if each.type
    }
    return [schema.since_version, values] if values else None


def table(entry=entry):
    operators = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda each: each.since_version):
        if schema.domain in DOMAINS and schema.since_version <= NEWEST_OPSET:
            kind = f"{schema.domain}::{schema.name}" if schema.domain else schema.name
            if found := entry(schema):
                operators.setdefault(kind, []).append(found)
    lines = [
        f'"{kind}":{json.dumps(each, separators=(",", ":"))}' for kind, each in sorted(operators.items())
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def history():
    opsets = {kind: sorted({change.at for change in changes_of(kind)}) for kind in sorted(OPERATORS)}
    return "{\n" + ",\n".join(f'"{kind}":{listed}' for kind, listed in opsets.items() if listed) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table())
    DEFAULTS.write_text(table(defaults_entry))
    HISTORY.write_text(history())
