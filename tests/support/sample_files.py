"""Models and files for the tests of reading and writing."""

from collections.abc import MutableSequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node
WIDTH = 2048


def info(name, shape=(2,), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def graph(nodes, inputs="", outputs="y", initializers=(), shape=(2,), **fields):
    """Inputs and outputs are words. An input named c is a condition, the rest are float tensors."""
    given = [info("c", (), TensorProto.BOOL) if name == "c" else info(name, shape) for name in inputs.split()]
    returned = [info(name, shape) for name in outputs.split()]
    return helper.make_graph(nodes, "g", given, returned, initializers, **fields)


def _imports(opset=18):
    return [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]


def model_of_graph(body, opset=18, ir_version=10, **fields):
    """The ModelProto around a GraphProto, for what the text syntax cannot say."""
    return helper.make_model(body, opset_imports=_imports(opset), ir_version=ir_version, **fields)


def function(name, nodes, inputs="a", outputs="b", **fields):
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, _imports(), **fields)


def branch(output, then_branch, else_branch):
    return node("If", ["c"], [output], then_branch=then_branch, else_branch=else_branch)


def nested_ifs(depth, typed=True):
    body = graph([node("Neg", ["x"], ["v0"])], outputs="v0")
    for level in range(1, depth + 1):
        other = graph([node("Abs", ["x"], [f"e{level}"])], outputs=f"e{level}")
        outer = graph([node("If", ["c"], [f"v{level}"])], "x c" if level == depth else "", f"v{level}")
        for name, inner in (("else_branch", other), ("then_branch", body)):
            if not typed:
                inner.output[0].ClearField("type")
            outer.node[0].attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g.CopyFrom(inner)
        body = outer
    return model_of_graph(body)


def weight(name, seed, width=WIDTH):
    return numpy_helper.from_array(np.random.default_rng(seed).standard_normal(width, np.float32), name)


def weighted(count=3, seed=0, width=WIDTH):
    """A chain of Add and Sin with `count` weights."""
    nodes = []
    for i in range(count):
        nodes += [node("Add", [f"v{i}", f"w{i}"], [f"a{i}"]), node("Sin", [f"a{i}"], [f"v{i + 1}"])]
    weights = [weight(f"w{i}", (seed, i), width) for i in range(count)]
    return model_of_graph(graph(nodes, "v0", f"v{count}", weights, (width,)))


def weights_everywhere(width=WIDTH):
    """Weights as initializers and Constant nodes, in the main graph, in subgraphs and in a function."""
    seeds = iter(range(100))

    def constant(name):
        return node("Constant", [], [name], value=weight("", next(seeds), width))

    def choice(source, output):
        stored = [weight(f"{output}_w", next(seeds), width)]
        first = graph([node("Add", [source, f"{output}_w"], ["t"])], "", "t", stored, (width,))
        second = graph([constant("ek"), node("Mul", [source, "ek"], ["e"])], "", "e", shape=(width,))
        return branch(output, first, second)

    called = function("f", [constant("fk"), node("Sub", ["a", "fk"], ["d"]), choice("d", "b")], "a c")
    nodes = [constant("k"), node("Sum", ["x", "k", "w"], ["s"]), choice("s", "r")]
    nodes.append(node("f", ["r", "c"], ["y"], domain="local"))
    return model_of_graph(graph(nodes, "x c", "y", [weight("w", 99, width)], (width,)), functions=[called])


def messages(message):
    """The message and all in it."""
    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in value if isinstance(value, MutableSequence) else [value]:
                yield from messages(item)


def point(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_external(source, path, location=None):
    """Write the model with every raw tensor external. In `location`, {} stands for the tensor's number."""
    copy = onnx.ModelProto.FromString(source.SerializeToString())
    tensors = [each for each in messages(copy) if isinstance(each, TensorProto) and each.raw_data]
    for number, tensor in enumerate(tensors):
        name = (location or f"{path.name}.data").format(number)
        with open(path.parent / name, "ab") as data:
            offset, length = data.tell(), data.write(tensor.raw_data)
        point(tensor, location=name, offset=offset, length=length)
    path.write_bytes(copy.SerializeToString())
    return path


def weights_of(path):
    """The initializers' bytes, as onnx reads them."""
    return [tensor.raw_data for tensor in onnx.load(path).graph.initializer]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
