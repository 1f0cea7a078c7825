"""Shrinking a model for as long as it still shows a fault."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto


def reduce(model: ModelProto, fails: Callable[[ModelProto], bool]) -> ModelProto:
    """A smaller model that still `fails`. The predicate sees only models that pass onnx's full check."""
    while True:
        size = _size(model)
        smaller = (candidate for candidate in map(_pruned, _candidates(model)) if _size(candidate) < size)
        found = next(
            (candidate for candidate in smaller if not invalidity(candidate) and fails(candidate)), None
        )
        if found is None:
            return model
        model = found


def invalidity(model: ModelProto) -> str | None:
    """Why onnx's full check rejects the model, if it does."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as failure:
        return str(failure)
    return None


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


def _size(model: ModelProto) -> tuple[int, int, int, int]:
    graph = model.graph
    return len(all_nodes(graph)), len(graph.output), len(graph.initializer), model.ByteSize()


def _candidates(model: ModelProto) -> Iterator[ModelProto]:
    """Copies with one change each, and the larger cuts first."""
    graph, types = model.graph, _types(model)
    # Places that halve the graph come before those that quarter it, so a long chain takes few steps.
    places = sorted(range(len(graph.node)), key=lambda index: -((index + 1) & -(index + 1)))
    results = [name for index in places for name in graph.node[index].output if name in types]
    yield copy.deepcopy(model)
    for name in results:
        yield _with_outputs(model, [types[name]])
        yield _with_input(model, types[name])
    if len(graph.output) > 1:
        for dropped in graph.output:
            yield _with_outputs(model, [info for info in graph.output if info.name != dropped.name])
    for index, node in enumerate(graph.node):
        if node.op_type == "If":
            yield from (_with_branch(model, index, branch.g) for branch in node.attribute)
    for index, node in enumerate(all_nodes(graph)):
        yield from (_bypassing(model, index, operand) for operand in node.input if operand)
    for tensor in graph.initializer:
        yield _with_input(
            model, onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )


def _types(model: ModelProto) -> dict[str, ValueInfoProto]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {info.name: info for info in [*graph.value_info, *graph.output]}


def _with_outputs(model: ModelProto, outputs: list[ValueInfoProto]) -> ModelProto:
    model = copy.deepcopy(model)
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    return model


def _with_input(model: ModelProto, info: ValueInfoProto) -> ModelProto:
    """The value is fed, and no longer computed or stored."""
    model = copy.deepcopy(model)
    retain(model.graph.node, lambda node: info.name not in node.output)
    retain(model.graph.initializer, lambda tensor: tensor.name != info.name)
    retain(model.graph.input, lambda other: other.name != info.name)
    model.graph.input.append(info)
    return model


def _with_branch(model: ModelProto, index: int, branch: GraphProto) -> ModelProto:
    """One branch stands in for the If at this index."""
    nodes = list(model.graph.node)
    pairs = zip(branch.output, nodes[index].output, strict=True)
    links = [onnx.helper.make_node("Identity", [info.name], [name]) for info, name in pairs]
    model = copy.deepcopy(model)
    del model.graph.node[index:]
    model.graph.node.extend([*branch.node, *links, *nodes[index + 1 :]])
    model.graph.initializer.extend(branch.initializer)
    return model


def _bypassing(model: ModelProto, index: int, operand: str) -> ModelProto:
    """The users of a node's first result read one of its operands instead."""
    model = copy.deepcopy(model)
    nodes = all_nodes(model.graph)
    result = nodes[index].output[0]
    for node in nodes:
        node.input[:] = [operand if name and name == result else name for name in node.input]
    for graph in graphs(model.graph):
        for info in graph.output:
            if info.name == result:
                info.name = operand
    return model


def _pruned(model: ModelProto) -> ModelProto:
    """Remove, in place, all that the outputs do not need, and their dimensions, which a cut may falsify."""
    for info in model.graph.output:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    needed = _prune(model.graph)
    retain(model.graph.input, lambda info: info.name in needed)
    bodies = [model.graph, *(GraphProto(node=function.node) for function in model.functions)]
    called = {node.op_type for body in bodies for node in all_nodes(body)}
    retain(model.functions, lambda function: function.name in called)
    return model


def _prune(graph: GraphProto) -> set[str]:
    """Returns the names that the graph still reads."""
    needed = {info.name for info in graph.output}

    def is_needed(node: NodeProto) -> bool:
        if needed.isdisjoint(node.output):
            return False
        needed.update(filter(None, node.input))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                needed.update(_prune(attribute.g))
        return True

    retain(graph.node, is_needed)
    retain(graph.initializer, lambda tensor: tensor.name in needed)
    retain(graph.value_info, lambda info: info.name in needed)
    return needed
