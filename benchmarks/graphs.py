"""Generated models of any number of ops, each family hard on another part of an optimizer."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def tensor(name, shape=("n", 4)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def chain(size):
    """Half of the ops are x * 1."""
    for i in range(size):
        yield node("Mul", [f"v{i}", "one"], [f"v{i + 1}"]) if i % 2 else node("Sin", [f"v{i}"], [f"v{i + 1}"])
    yield node("Cos", [f"v{size}"], ["y"])


def wide(size):
    """One Concat whose every operand is replaced."""
    yield from (node("Identity", ["v0"], [f"w{i}"]) for i in range(size))
    yield node("Concat", [f"w{i}" for i in range(size)], ["y"], axis=0)


def shapes(size):
    """Every block reshapes to a target computed from the block before."""
    blocks = size // 4
    for i in range(blocks):
        yield node("Shape", [f"v{i}"], [f"s{i}"], end=1)
        yield node("Concat", [f"s{i}", "four"], [f"t{i}"], axis=0)
        yield node("Reshape", [f"v{i}", f"t{i}"], [f"r{i}"])
        yield node("Sin", [f"r{i}"], [f"v{i + 1}"])
    yield node("Cos", [f"v{blocks}"], ["y"])


def branches(size):
    """Every If captures the result of the one before."""
    blocks = size // 4
    for i in range(blocks):
        taken = [node("Mul", [f"v{i}", "one"], [f"m{i}"]), node("Sin", [f"m{i}"], [f"a{i}"])]
        other = [node("Cos", [f"v{i}"], [f"b{i}"])]
        then_branch = helper.make_graph(taken, f"then{i}", [], [tensor(f"a{i}")])
        else_branch = helper.make_graph(other, f"else{i}", [], [tensor(f"b{i}")])
        yield node("If", ["c"], [f"v{i + 1}"], then_branch=then_branch, else_branch=else_branch)
    yield node("Cos", [f"v{blocks}"], ["y"])


def weight(name, *shape):
    return numpy_helper.from_array(np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32), name)


def scaled_parts(size):
    """Every part of one product has a scale of its own, which belongs in the one weight."""
    yield weight("w", 4, 4 * size)
    yield node("MatMul", ["v0", "w"], ["m"])
    yield node("Split", ["m"], [f"p{i}" for i in range(size)], axis=1, num_outputs=size)
    for i in range(size):
        yield numpy_helper.from_array(np.float32([2 + i]), f"s{i}")
        yield node("Mul", [f"p{i}", f"s{i}"], [f"q{i}"])
    yield node("Sum", [f"q{i}" for i in range(size)], ["y"])


def weight_rows(size):
    """Half of the ops each take one row of a transposed weight."""
    rows = size // 2
    yield weight("w", 4, rows)
    yield node("Transpose", ["w"], ["t"])
    for i in range(rows):
        yield numpy_helper.from_array(np.array([i]), f"i{i}")
        yield node("Gather", ["t", f"i{i}"], [f"p{i}"])
        yield node("Add", ["v0", f"p{i}"], [f"q{i}"])
    yield node("Concat", [f"q{i}" for i in range(rows)], ["y"], axis=0)


# A family yields its nodes, and any initializers of its own.
FAMILIES = {family.__name__: family for family in (chain, wide, shapes, branches, scaled_parts, weight_rows)}


def generate(family, size):
    inputs = [tensor("v0"), helper.make_tensor_value_info("c", TensorProto.BOOL, [])]
    constants = {"one": np.array(1, np.float32), "four": np.array([4])}
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    parts = list(FAMILIES[family](size))
    weights += [part for part in parts if isinstance(part, TensorProto)]
    nodes = [part for part in parts if not isinstance(part, TensorProto)]
    graph = helper.make_graph(nodes, family, inputs, [tensor("y", (None, 4))], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
