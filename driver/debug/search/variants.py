"""Models that differ from a given one in a few respects. The caller drops the invalid ones."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ...api import optimize
from ...ir.errors import Error

T = TypeVar("T")
_Kind = onnx.defs.OpSchema.AttrType

_TYPES = [getattr(TensorProto, name) for name in "FLOAT FLOAT16 DOUBLE INT64 INT32 INT8 UINT8 BOOL".split()]
_OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26)
_FACTORS = (-1, -1, 0, 0.5, 2, 1.01, 1e-4, 1e4, 1e9)
# Models round by adding the first, and the others stand for a physical offset, an epsilon and extreme scales.
_MAGNITUDES = (2.0**23, 2.0**23, 101325.0, 1e-8, 1e30, 1e-30)
_DESCENDANTS = 0.3
# An integer attribute with a default is a flag, unless it has such a name.
_NUMBERS = re.compile("axis|group|_dims|start|size|precision|^p$")
# A larger integer is a bound that stands for "to the end". As a size it would exhaust the memory.
_LARGEST_SIZE = 2**16


class _Inapplicable(Exception):
    """The model has nothing that this variation could change."""


def variants(parents: list[ModelProto], seed: int, draws: int) -> Iterator[ModelProto]:
    """Distinct variants, the first parent itself first. The types of their outputs are left to be inferred.

    Each changes one or two things. The caller may add parents as it goes, which a few of the draws vary.
    """
    random, seen = Random(seed), set()
    for draw in range(draws):
        variant = _Variant(random.choice(parents) if random.random() < _DESCENDANTS else parents[0], random)
        try:
            with np.errstate(all="ignore"):
                for vary in random.choices(_VARIATIONS, k=random.choice((1, 1, 2)) if draw else 0):
                    vary(variant)
        except (_Inapplicable, onnx.shape_inference.InferenceError, ValueError):
            continue
        if (key := variant.model.SerializeToString()) not in seen:
            seen.add(key)
            yield variant.model


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and all that are nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def all_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for inner in graphs(graph) for node in inner.node]


def retain(items: Any, wanted: Callable[[Any], object]) -> None:
    """Filter a repeated field in place."""
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def constants(model: ModelProto) -> dict[str, TensorProto]:
    """The numeric tensors of initializers and Constant nodes, in all graphs."""
    found = {tensor.name: tensor for graph in graphs(model.graph) for tensor in graph.initializer}
    for node in all_nodes(model.graph):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
    return {name: tensor for name, tensor in found.items() if tensor.data_type in _TYPES}


class _Variant:
    """A copy of a model, and the choices from which the variations draw."""

    def __init__(self, model: ModelProto, random: Random) -> None:
        self.model, self.random = copy.deepcopy(model), random
        self.graph = self.model.graph
        for graph in graphs(self.graph):
            del graph.value_info[:]
            for info in graph.output:
                info.ClearField("type")

    def pick(self, items: Sequence[T]) -> T:
        if not items:
            raise _Inapplicable
        return self.random.choice(items)

    def toss(self) -> bool:
        return self.random.random() < 0.5

    def name(self, stem: str) -> str:
        text = self.model.SerializeToString()
        return next(name for count in range(len(text)) if (name := f"{stem}{count}").encode() not in text)

    def node(self) -> NodeProto:
        return self.pick([node for node in all_nodes(self.graph) if node.input])

    def opset(self) -> onnx.OperatorSetIdProto:
        return self.pick([entry for entry in self.model.opset_import if not entry.domain])

    def schema(self, node: NodeProto) -> onnx.defs.OpSchema:
        if node.domain or not onnx.defs.has(node.op_type, self.opset().version):
            raise _Inapplicable
        return onnx.defs.get_schema(node.op_type, self.opset().version)

    def shapes(self) -> list[Any]:
        """The dimensions of each input that has no default."""
        defaults = {tensor.name for tensor in self.graph.initializer}
        types = [info.type for info in self.graph.input if info.name not in defaults]
        return [type_.tensor_type.shape.dim for type_ in types if type_.HasField("tensor_type")]

    def size(self) -> int:
        """1, or a size that occurs in the model."""
        stored = [size for tensor in constants(self.model).values() for size in tensor.dims]
        return self.pick(
            sorted({1, *stored, *(dim.dim_value or 2 for dims in self.shapes() for dim in dims)})
        )

    def constant(self) -> TensorProto:
        """A constant to change, for all of its users or for one."""
        known = constants(self.model)
        uses = [
            (node, at)
            for node in all_nodes(self.graph)
            for at, name in enumerate(node.input)
            if name in known
        ]
        node, position = self.pick(uses)
        name = node.input[position]
        if sum(user.input[at] == name for user, at in uses) == 1 or self.toss():
            return known[name]
        node.input[position] = self.add_constant(numpy_helper.to_array(known[name]))
        return self.graph.initializer[-1]

    def add_constant(self, data: Any) -> str:
        _store(self.graph.initializer.add(name=self.name("k")), data)
        return self.graph.initializer[-1].name

    def add_input(self, name: str, dtype: int, shape: Sequence[int]) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def near(self, value: Any) -> Any:
        if isinstance(value, float):
            return self.pick([value * factor for factor in _FACTORS] + [1.0, value + 1])
        steps = [value - 1, value + 1, -value, 2 * value] if abs(value) < _LARGEST_SIZE else []
        return self.pick([-2, -1, 0, 1, 2, self.size(), *steps])

    def near_all(self, values: list[Any]) -> list[Any]:
        """The list reordered, or with one entry or all entries changed."""
        index, way = self.pick(range(len(values))), self.random.randrange(4)
        if way == 0 and len(values) > 1:
            return self.random.sample(values, len(values))
        if way == 1:
            return [self.near(values[index])] * len(values)
        return [*values[:index], self.near(values[index]), *values[index + 1 :]]


def _store(tensor: TensorProto, data: Any) -> None:
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(data), tensor.name))


def _set_attribute(node: NodeProto, name: str, value: Any) -> None:
    retain(node.attribute, lambda attribute: attribute.name != name)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def _one_dimension(variant: _Variant) -> None:
    dim = variant.pick([dim for dims in variant.shapes() for dim in dims])
    if variant.toss():
        dim.dim_param = variant.pick(["n", variant.name("d")])
    else:
        dim.dim_value = variant.pick([0, 1, 1, dim.dim_value + 1, variant.size()])


def _equal_dimensions(variant: _Variant) -> None:
    """A size changes wherever it occurs, so that the weights still fit the inputs."""
    old = variant.size()
    new = variant.pick([0, 1, 1, old + 1, 2 * old, variant.size()])
    for dims in variant.shapes():
        for dim in dims:
            if dim.dim_value == old:
                dim.dim_value = new
    for tensor in constants(variant.model).values():
        data = numpy_helper.to_array(tensor)
        if tensor.data_type == TensorProto.INT64 and old > 1:
            _store(tensor, np.where(data == old, new, data))
        elif tensor.data_type != TensorProto.INT64:
            _store(tensor, np.resize(data, [new if size == old else size for size in data.shape]))


def _dynamic_size(variant: _Variant) -> None:
    """A size becomes one dynamic dimension in all inputs, and is solved for where a shape lists it."""
    old, name = variant.size(), variant.name("d")
    for dim in (dim for dims in variant.shapes() for dim in dims if dim.dim_value == old):
        dim.dim_param = name
    for tensor in constants(variant.model).values():
        data = numpy_helper.to_array(tensor)
        if tensor.data_type == TensorProto.INT64 and data.size > 1 and old > 1:
            _store(tensor, np.where(data == old, -1, np.where(data == -1, 0, data)))


def _rank(variant: _Variant) -> None:
    shapes = variant.shapes() if variant.toss() else [variant.pick(variant.shapes())]
    size, is_first = variant.pick([None, None, 1, variant.size()]), variant.toss()
    for dims in shapes:
        if size is not None:
            dims.insert(0 if is_first else len(dims), onnx.TensorShapeProto.Dimension(dim_value=size))
        elif dims:
            del dims[0 if is_first else -1]


def _unknown_shape(variant: _Variant) -> None:
    """One operand of a node, or each input of the model, loses its shape."""
    nodes = variant.graph.node
    if variant.random.random() < 0.25:
        for name in [info.name for info in variant.graph.input]:
            _hide(variant, name, 0)
    else:
        index = variant.pick([index for index, node in enumerate(nodes) if node.input])
        _hide(variant, variant.pick(nodes[index].input), index)


def _hide(variant: _Variant, operand: str, index: int) -> None:
    """From a node on, it is reshaped to its own shape, whose length or entries the caller may override."""
    nodes, hidden = variant.graph.node, variant.name("hidden")
    kind, numbers = variant.pick([("Slice", [0, 8]), ("Mul", [1])])
    arguments = [variant.add_constant([number]) for number in numbers]
    variant.add_input(arguments[-1], TensorProto.INT64, [1])
    for node in nodes[index:]:
        node.input[:] = [hidden if name == operand else name for name in node.input]
    nodes.insert(index, helper.make_node("Shape", [operand], [f"{hidden}_shape"]))
    nodes.insert(index + 1, helper.make_node(kind, [f"{hidden}_shape", *arguments], [f"{hidden}_dims"]))
    nodes.insert(index + 2, helper.make_node("Reshape", [operand, f"{hidden}_dims"], [hidden]))


def _element_type(variant: _Variant) -> None:
    declared = [info.type.tensor_type for graph in graphs(variant.graph) for info in graph.input]
    attributes = [attribute for node in all_nodes(variant.graph) for attribute in node.attribute]
    stored = [*constants(variant.model).values(), *(each.t for each in attributes if each.HasField("t"))]
    present = {type_.elem_type for type_ in declared} | {tensor.data_type for tensor in stored}
    old, new = variant.pick([dtype for dtype in _TYPES if dtype in present]), variant.pick(_TYPES)
    for type_ in declared:
        if type_.elem_type == old:
            type_.elem_type = new
    for tensor in stored:
        if tensor.data_type == old:
            _store(tensor, numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new)))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == old:
            attribute.i = new


def _attribute(variant: _Variant) -> None:
    """An attribute is set, changed or left out, on one node or on all of its operator."""
    nodes = [node for node in all_nodes(variant.graph) if node.input and not node.domain]
    node, name = variant.pick(
        [(node, name) for node in nodes for name in sorted(variant.schema(node).attributes)]
    )
    declared = variant.schema(node).attributes[name]
    given = next((attribute for attribute in node.attribute if attribute.name == name), None)
    current = given or declared.default_value
    value: Any
    if given and variant.random.random() < 0.15:
        value = None
    elif name == "to":
        value = variant.pick(_TYPES)
    elif declared.type == _Kind.INT:
        is_flag = declared.default_value.HasField("i") and not _NUMBERS.search(name)
        value = variant.pick([int(not current.i)] * 7 + [2]) if is_flag else variant.near(current.i)
    elif declared.type == _Kind.FLOAT:
        value = variant.pick([variant.near(current.f)] * 13 + [np.inf, *_MAGNITUDES[-2:]])
    elif declared.type == _Kind.INTS:
        value = variant.near_all(list(current.ints) or [1] * variant.pick([1, 2, 2, 4]))
        value = variant.pick([value, value, value, value[1:] or value, [*value, variant.near(value[-1])]])
    elif declared.type == _Kind.STRING:
        # Only the description lists the choices, in quotes or in capitals.
        value = "".join(variant.pick(re.findall(r"[\"'`](\w+)[\"'`]|\b([A-Z_]{3,})\b", declared.description)))
    else:
        raise _Inapplicable
    for changed in [node] if variant.toss() else [other for other in nodes if other.op_type == node.op_type]:
        _set_attribute(changed, name, value)


def _defaults(variant: _Variant) -> None:
    """A node loses all its attributes. Some defaults depend on the rank, which may then be unknown too."""
    node = variant.pick([node for node in all_nodes(variant.graph) if node.attribute and node.input])
    retain(node.attribute, lambda attribute: attribute.HasField("g"))
    if variant.toss():
        _unknown_shape(variant)


def _other_mode(variant: _Variant) -> None:
    """A node gets all its optional results and one of its flags, as for training."""
    node = variant.pick(
        [node for node in all_nodes(variant.graph) if 1 < variant.schema(node).max_output < 9]
    )
    schema, stem = variant.schema(node), variant.name("extra")
    node.output.extend([f"{stem}_{at}" for at in range(len(node.output), schema.max_output)])
    flags = [
        name
        for name, each in schema.attributes.items()
        if each.type == _Kind.INT and not _NUMBERS.search(name)
    ]
    _set_attribute(node, variant.pick(sorted(flags)), 1)


def _unbounded(variant: _Variant) -> None:
    """The bounds or steps of Slices become the largest integers, as exporters write "to the end"."""
    known, position = constants(variant.model), variant.pick([1, 2, 4, 4])
    nodes = [node for node in all_nodes(variant.graph) if node.op_type == "Slice" and len(node.input) > 3]
    for node in nodes if variant.toss() else [variant.pick(nodes)]:
        dims = known[variant.pick([name for name in node.input[1:] if name in known])].dims
        number = variant.pick([2**63 - 1, 2**63 - 1, 2**31 - 1, -(2**63)])
        node.input[position : position + 1] = [variant.add_constant(np.full(dims, number))]


def _named_axes(variant: _Variant) -> None:
    """A Pad names some of its axes, in any order, and lists the amounts of those alone."""
    known = constants(variant.model)
    node = variant.pick([n for n in all_nodes(variant.graph) if n.op_type == "Pad" and n.input[1:]])
    name = variant.pick([name for name in node.input[1:2] if name in known])
    amounts = numpy_helper.to_array(known[name]).reshape(2, -1)
    count = amounts.shape[1]
    axes = variant.random.sample(range(count), variant.pick(range(1, count + 1)))
    value = node.input[2:3] or [""]
    node.input[1:] = [variant.add_constant(amounts[:, axes].ravel()), *value, variant.add_constant(axes)]
    variant.opset().version = max(variant.opset().version, 18)


def _opset(variant: _Variant) -> None:
    """The same nodes are read at another opset, or are converted to it."""
    version = variant.pick(_OPSETS)
    if variant.toss():
        variant.opset().version = version
        return
    try:
        variant.model.CopyFrom(optimize(variant.model, passes=[], target_opset=version))
    except Error:
        raise _Inapplicable from None
    variant.graph = variant.model.graph


def _constant_values(variant: _Variant) -> None:
    """A constant changes, and sometimes its equals with it."""
    tensor = variant.constant()
    data = numpy_helper.to_array(tensor)
    equals = [other for other in constants(variant.model).values() if _is_equal(other, data)]
    if data.dtype.kind == "f" and variant.toss():
        changed = data * variant.pick([*_FACTORS, np.inf])
    else:
        changed = np.reshape(variant.near_all(data.ravel().tolist()), data.shape)
    for target in equals if variant.random.random() < 0.25 else [tensor]:
        _store(target, changed.astype(data.dtype))


def _magnitudes(variant: _Variant) -> None:
    """A float constant becomes extreme, and often another one undoes that."""
    floats = [tensor for tensor in constants(variant.model).values() if tensor.data_type in _TYPES[:3]]
    size = variant.pick(_MAGNITUDES)
    for number in [size, variant.pick([size, -size, 1 / size])][: variant.pick([1, 2, 2])]:
        data = numpy_helper.to_array(tensor := variant.pick(floats))
        _store(tensor, np.full(data.shape, number).astype(data.dtype))


def _is_equal(tensor: TensorProto, data: Any) -> bool:
    other = numpy_helper.to_array(tensor)
    return other.dtype == data.dtype and np.array_equal(other, data)


def _constant_shape(variant: _Variant) -> None:
    tensor = variant.constant()
    data, size = numpy_helper.to_array(tensor), variant.size()
    shape, axis = list(data.shape), variant.random.randrange(data.ndim or 1)
    resized = [*shape[:axis], size, *shape[axis + 1 :]]
    padded = [1] * variant.pick(range(1, 5)) + shape
    reordered, extended = [[], shape[1:], shape[::-1], [0, *shape[1:]]], [[*shape, 1], [size, *shape], padded]
    shape = variant.pick([*reordered, *extended, resized, resized])
    changed = np.resize(data, shape)
    if changed.size > data.size and variant.toss():
        changed = changed + np.arange(changed.size).reshape(shape) % 3
    _store(tensor, changed.astype(data.dtype))


def _longer_lists(variant: _Variant) -> None:
    """All lists of integers that a node reads get one more entry, as for a Slice of another axis too."""
    node, known = variant.node(), constants(variant.model)
    lists = [at for at, name in enumerate(node.input) if name in known and len(known[name].dims) == 1]
    changed = variant.pick(lists)
    for at in lists:
        data = numpy_helper.to_array(known[node.input[at]])
        more = variant.near(data[-1].item()) if at == changed and data.size else data[-1:]
        node.input[at] = variant.add_constant(np.append(data, more).astype(data.dtype))


def _groups(variant: _Variant) -> None:
    """A layer is split into groups, with weights that fit them."""
    known = constants(variant.model)
    layers = [node for node in all_nodes(variant.graph) if "group" in variant.schema(node).attributes]
    node = variant.pick([node for node in layers if node.input[1:] and node.input[1] in known])
    weight = np.atleast_2d(numpy_helper.to_array(known[node.input[1]]))
    count = variant.pick([2, weight.shape[1] or 1])
    node.input[1] = variant.add_constant(weight[:, : weight.shape[1] // count])
    _set_attribute(node, "group", count)


def _constant_as_dimension(variant: _Variant) -> None:
    """An integer constant becomes a dynamic dimension, which inference knows only as a symbol."""
    known, name = constants(variant.model), variant.name("sized")
    single = [key for key, t in known.items() if t.data_type == TensorProto.INT64 and np.prod(t.dims) == 1]
    node, old = variant.node(), variant.pick(single)
    node.input[variant.pick([at for at, operand in enumerate(node.input) if operand == old])] = name
    variant.graph.input.append(helper.make_tensor_value_info(f"{name}_of", TensorProto.FLOAT, [name]))
    index = variant.add_constant(np.zeros(known[old].dims, np.int64))
    variant.graph.node.insert(0, helper.make_node("Gather", [f"{name}_shape", index], [name]))
    variant.graph.node.insert(0, helper.make_node("Shape", [f"{name}_of"], [f"{name}_shape"]))


def _constant_as_input(variant: _Variant) -> None:
    tensor = variant.constant()
    name = next(name for name, other in constants(variant.model).items() if other is tensor)
    variant.add_input(name, tensor.data_type, tensor.dims)
    for graph in graphs(variant.graph):
        retain(graph.initializer, lambda other: other.name != name)
        retain(graph.node, lambda node: name not in node.output)


def _operands(variant: _Variant) -> None:
    """A node's operands are reordered, or it loses one, or it reads another value."""
    node = variant.node()
    names = [info.name for graph in graphs(variant.graph) for info in graph.input]
    names += constants(variant.model)
    for earlier in all_nodes(variant.graph):
        if earlier is node:
            break
        names += earlier.output
    way = variant.random.randrange(4)
    if way == 0:
        node.input[:] = variant.random.sample(list(node.input), len(node.input))
    elif way == 1:
        del node.input[-1]
    else:
        node.input[variant.pick(range(len(node.input)))] = variant.pick(names)


def _op_between(variant: _Variant) -> None:
    """One use of a value reads a function of it, so operands that were the same or constant are no longer."""
    graph = variant.pick(list(graphs(variant.graph)))
    uses = [(index, at) for index, node in enumerate(graph.node) for at in range(len(node.input))]
    index, position = variant.pick(uses)
    operands, name = graph.node[index].input, variant.name("between")
    kind = variant.pick(["Neg", "Abs", "Add", "Mul"])
    others = [variant.pick(variant.graph.input).name] if kind in ("Add", "Mul") else []
    between = helper.make_node(kind, [operands[position], *others], [name])
    operands[position] = name
    graph.node.insert(index, between)


def _twin(variant: _Variant) -> None:
    """A node is repeated, and sometimes the copy gets another constant. Its result becomes an output."""
    twin = variant.graph.node.add()
    twin.CopyFrom(variant.pick([node for node in variant.graph.node if node.input]))
    twin.output[:] = [f"{variant.name('twin')}_{at}" for at in range(len(twin.output))]
    twin.ClearField("name")
    variant.graph.output.add(name=twin.output[0])
    if variant.toss():
        known = constants(variant.model)
        position = variant.pick([at for at, name in enumerate(twin.input) if name in known])
        data = numpy_helper.to_array(known[twin.input[position]])
        changed = np.reshape(variant.near_all(data.ravel().tolist()), data.shape)
        twin.input[position] = variant.add_constant(changed.astype(data.dtype))


def _unrelated_operand(variant: _Variant) -> None:
    """One use of a value reads a new input of the same type, of which nothing else is known."""
    graph = onnx.shape_inference.infer_shapes(variant.model).graph
    types = {info.name: info.type for info in [*graph.input, *graph.value_info, *graph.output]}
    types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
    node = variant.node()
    position = variant.pick([at for at, name in enumerate(node.input) if name in types])
    if not (type_ := types[node.input[position]]).tensor_type.HasField("shape"):
        raise _Inapplicable
    node.input[position] = variant.graph.input.add(name=variant.name("other"), type=type_).name


def _sensitive_user(variant: _Variant) -> None:
    """An output goes through an op that shows its last digits."""
    output, name = variant.pick(variant.graph.output), variant.name("shown")
    kind = variant.pick(["Floor", "Log", "Reciprocal"])
    variant.graph.node.append(helper.make_node(kind, [output.name], [name]))
    output.name = name


def _optional_operand(variant: _Variant) -> None:
    """A node gains an operand, such as a bias or a step."""
    nodes = [node for node in all_nodes(variant.graph) if not node.domain]
    node = variant.pick([node for node in nodes if len(node.input) < variant.schema(node).max_input])
    data = np.full(variant.pick([[], [1], [variant.size()]]), variant.pick([-1, 1, 2]))
    name = variant.add_constant(data.astype(variant.pick([np.float32, np.int64])))
    node.input.append(name if variant.toss() else variant.pick(variant.graph.input).name)


def _operator(variant: _Variant) -> None:
    """A node gets another operator with the same signature."""
    node = variant.node()
    node.op_type = variant.pick(_operators()[_signature(variant.schema(node))])


def _signature(schema: onnx.defs.OpSchema) -> tuple[object, ...]:
    return schema.min_input, schema.max_input, schema.max_output, *sorted(schema.attributes)


@functools.cache
def _operators() -> dict[tuple[object, ...], list[str]]:
    found: dict[tuple[object, ...], set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            found.setdefault(_signature(schema), set()).add(schema.name)
    return {signature: sorted(names) for signature, names in found.items()}


def _second_user(variant: _Variant) -> None:
    """An inner value, or an optional result that the node did not have, becomes an output."""
    node = variant.pick(variant.graph.node)
    if len(node.output) < variant.schema(node).max_output and variant.toss():
        node.output.append(variant.name("extra"))
    outputs = {"", *(info.name for info in variant.graph.output)}
    variant.graph.output.add(name=variant.pick([name for name in node.output if name not in outputs]))


def _branch(variant: _Variant) -> None:
    """A node moves into both branches of an If."""
    node = variant.pick(variant.graph.node)
    inner = copy.deepcopy(node)
    inner.output[:] = [f"{name}_inner" for name in node.output]
    body = helper.make_graph([inner], "branch", [], [onnx.ValueInfoProto(name=name) for name in inner.output])
    condition = variant.add_input(variant.name("flag"), TensorProto.BOOL, [])
    node.CopyFrom(helper.make_node("If", [condition], node.output, then_branch=body, else_branch=body))


# Those with the most outcomes are listed more than once.
_VARIATIONS = (
    *[_attribute, _constant_values] * 3,
    *[_one_dimension, _constant_shape, _element_type, _operands, _magnitudes, _unrelated_operand] * 2,
    *[_unknown_shape, _op_between] * 3,
    *[_constant_as_input] * 2,
    *[_equal_dimensions, _rank, _opset, _constant_as_dimension, _twin],
    *[_longer_lists, _groups, _dynamic_size, _defaults, _other_mode, _unbounded, _named_axes],
    *[_optional_operand, _operator, _second_user, _sensitive_user, _branch],
)
