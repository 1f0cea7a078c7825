"""Taking one op to onnx, for its shape inference, its reference evaluator or its defining function.

Only for what the loader believes of a Scan is the whole model taken there.

The installed onnx may be older than the op, and then answers for an earlier definition without a word.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any

import onnx
import onnx.shape_inference

from ...backend.encoder import Encoder
from ...backend.tensors import tensor_message
from ...frontend.declarations import TypeReader
from ...frontend.loader import lower
from ...ir.dims.expressions import Dim, named, unknown
from ...ir.graph.cutout import alone
from ...ir.graph.module import Function, Module
from ...ir.graph.op import Op, full_name
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.schemas import since_opset
from ...ir.graph.value import ABSENT
from ...ir.ops.base.constants import known_tensor
from ...ir.tensors.tensor import SMALL
from ...ir.types.encoding import TypeWriter, is_complete
from ...ir.types.value_types import Declaration, Type, map_shapes

_NEWEST_IR = onnx.IR_VERSION
# The tests compare this onnx with onnxruntime. The evaluators of earlier ones compute some forms wrongly.
_COMPARED = (1, 24)
IS_COMPARED = tuple(map(int, re.findall(r"\d+", onnx.__version__)[:2])) >= _COMPARED
NEEDS_NEWER_ONNX = "that needs onnx {}.{} or later".format(*_COMPARED)
# Up to this opset, onnx 1.16 has the same function bodies as the compared version, except for these.
_OLDEST_BODIES = 21
_CORRECTED_BODIES = frozenset(
    "DynamicQuantizeLinear ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare".split()
)


def _since(op: Op, version: int) -> int | None:
    return since_opset(full_name(op), version)


def _schema(op: Op) -> Any:
    """onnx's definition of the op, or None if the installed onnx does not have exactly that version."""
    try:
        schema = onnx.defs.get_schema(op.op_type, op.version, op.domain)
    except onnx.defs.SchemaError:
        return None
    return schema if _since(op, op.version) in (None, schema.since_version) else None


def has_outdated_body(op: Op) -> bool:
    """Whether the installed onnx lacks the function of a standard op, or may have a faulty one."""
    since = _since(op, op.version)
    if since is None or IS_COMPARED:
        return False
    return since > _OLDEST_BODIES or op.op_type in _CORRECTED_BODIES


def single_op_model(op: Op) -> onnx.ModelProto:
    """See `alone`."""
    return onnx.ModelProto.FromString(Encoder(alone(op, [x.type for x in op.operands])).model().to_bytes())


def infer_types(op: Op, *, strict: bool = False) -> list[Type | None] | None:
    """The result types by onnx's own inference, or None if that rejects the op's operands.

    Symbolic dimensions pass through it under names. An old onnx rejects some valid forms, such as an inverse
    real DFT, so its rejection counts only if `strict` is set.
    """
    schema = _schema(op)
    if schema is None or not all(operand is ABSENT or is_complete(operand.type) for operand in op.operands):
        return []
    names: dict[Dim, Dim] = {}

    def rename(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else names.setdefault(dim, named(f"d{len(names)}"))

    writer, types, data = TypeWriter(), {}, {}
    for index, operand in enumerate(op.operands):
        if (type_ := map_shapes(operand.type, lambda shape: tuple(map(rename, shape)))) is not None:
            types[f"i{index}"] = onnx.TypeProto.FromString(writer.type(type_))
        if (tensor := known_tensor(operand)) is not None and tensor.nbytes <= SMALL:
            data[f"i{index}"] = onnx.TensorProto.FromString(tensor_message(tensor).to_bytes())
    model = single_op_model(op)
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, model.graph.node[0], types, data, None, list(model.opset_import), _NEWEST_IR
        )
    except onnx.shape_inference.InferenceError:
        return None if IS_COMPARED or strict else []
    except (onnx.checker.ValidationError, onnx.defs.SchemaError, KeyError):
        return []
    if strict and any(dim.dim_value < 0 for type_ in found.values() for dim in type_.tensor_type.shape.dim):
        return None
    reader, back = TypeReader(), {name: dim for dim, name in names.items()}

    def restore(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else back.get(dim) or unknown()

    inferred = (reader.type(found[name]) if name in found else None for name in model.graph.node[0].output)
    return [map_shapes(type_, lambda shape: tuple(map(restore, shape))) for type_ in inferred]


def _show_as_loaded(region: Region) -> None:
    """A loader sees the source's value_info and, unlike onnx alone, the constants of outer regions."""
    returned = set(region.outputs)
    results = (result for op in region.ops for result in op.results if result not in returned)
    region.value_info = [(each, each.declared) for each in results if each.declared and each.declared.encoded]
    for op in region.ops:
        for index, operand in enumerate(op.operands):
            if operand.region is not region and operand.is_constant and operand.tensor is not None:
                op.raw_set_operand(index, RawBuilder(op).constant(operand.tensor))


def infer_outputs(module: Module, bodies: list[Region]) -> list[list[Type | None]]:
    """What onnx infers for the outputs of these regions, from all declarations but their own.

    It gives None where an op before has failed. The regions are in the main graph. No large weight is read.
    """
    position = {region: index for index, region in enumerate(module.regions())}
    regions = list((draft := module.copy()).regions())
    for region in regions:
        _show_as_loaded(region)
    for twin in (regions[position[body]] for body in bodies):
        twin.ports = [Port(port.name, Declaration(None)) for port in twin.ports]
    encoder = Encoder(draft, lambda tensor: {"location": ""} if tensor.nbytes > SMALL else None)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        regions = list(lower(onnx.shape_inference.infer_shapes(encoder.model().to_bytes())).regions())
    return [[port.type for port in regions[position[body]].ports] for body in bodies]


def defining_function(op: Op, given: list[Type | None]) -> Function | None:
    """The function that defines a standard op for operands of these types, with all defaults.

    It is written for the op's opset or an earlier one.
    """
    if (schema := _schema(op)) is None:
        return None
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    version = max((each for each in [*fixed, *dependent] if each <= op.version), default=None)
    if version is None or op.regions:
        return None
    if version in fixed:
        encoded = schema.get_function_with_opset_version(version)
    elif all(operand is ABSENT or is_complete(operand.type) for operand in op.operands):
        node, writer = single_op_model(op).graph.node[0].SerializeToString(), TypeWriter()
        types = [b"" if type_ is None else writer.type(type_) for type_ in given]
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(version, node, types)
        except (ValueError, RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return None
    else:
        return None
    proto = onnx.FunctionProto.FromString(encoded)
    if not proto.node:
        return None
    del proto.opset_import[:]
    # A body leaves out the results that the op omits.
    made = {name for node in proto.node for name in node.output if name}
    while proto.output and proto.output[-1] not in made:
        del proto.output[-1]
    if not made.issuperset(proto.output):
        return None
    proto.opset_import.add(domain="", version=version)
    proto.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    model = onnx.ModelProto(ir_version=_NEWEST_IR, opset_import=proto.opset_import, functions=[proto])
    model.graph.name = "empty"
    (function,) = lower(model).functions.values()
    return function
