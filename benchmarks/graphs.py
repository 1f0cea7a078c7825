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


def constant(name, value):
    return numpy_helper.from_array(np.asarray(value), name)


def cut(source, result, start, end, axis):
    bounds = {f"{result}_start": start, f"{result}_end": end, f"{result}_axis": axis}
    yield from (constant(name, [value]) for name, value in bounds.items())
    yield node("Slice", [source, *bounds], [result])


def widened(result, width):
    yield weight(f"{result}_weight", 4, width)
    yield node("MatMul", ["v0", f"{result}_weight"], [result])


def transposes(size):
    """Transposes that cancel across the elementwise ops between them."""
    pairs = size // 4 * 2
    for i in range(pairs):
        yield node("Transpose", [f"v{i}"], [f"t{i}"], perm=[1, 0])
        yield node("Sin", [f"t{i}"], [f"v{i + 1}"])
    yield node("Cos", [f"v{pairs}"], ["y"])


def many_slices(size):
    """Each op takes other columns of one product."""
    yield from widened("m", 8 * size)
    for i in range(size):
        yield from cut("m", f"p{i}", 8 * i, 8 * i + 4, 1)
    yield node("Concat", [f"p{i}" for i in range(size)], ["y"], axis=0)


def many_gathers(size):
    """Each op takes one column of one product, and every column is taken."""
    yield from widened("m", size)
    for i in range(size):
        yield constant(f"i{i}", i)
        yield node("Gather", ["m", f"i{i}"], [f"p{i}"], axis=1)
    yield node("Sum", [f"p{i}" for i in range(size)], ["s"])
    yield constant("last", [1])
    yield node("Unsqueeze", ["s", "last"], ["u"])
    yield node("Add", ["v0", "u"], ["y"])


def sliced_parts(size):
    """Every part of one Split has a Slice of its own."""
    yield from widened("m", 8 * size)
    yield node("Split", ["m"], [f"s{i}" for i in range(size)], axis=1, num_outputs=size)
    for i in range(size):
        yield from cut(f"s{i}", f"p{i}", i % 5, i % 5 + 4, 1)
    yield node("Concat", [f"p{i}" for i in range(size)], ["y"], axis=0)


def many_transposes(size):
    """One value is transposed for each of its users, and each result is transposed back."""
    users = size // 3
    yield node("Sin", ["v0"], ["s"])
    for i in range(users):
        yield node("Transpose", ["s"], [f"t{i}"], perm=[1, 0])
        yield node("Elu", [f"t{i}"], [f"e{i}"], alpha=1.0 + i)
        yield node("Transpose", [f"e{i}"], [f"p{i}"], perm=[1, 0])
    yield node("Concat", [f"p{i}" for i in range(users)], ["y"], axis=0)


def residuals(size):
    """Only the last row of a chain of residual layers is read."""
    blocks = size // 3
    for i in range(blocks):
        yield weight(f"w{i}", 4, 4)
        yield node("MatMul", [f"v{i}", f"w{i}"], [f"m{i}"])
        yield node("Sin", [f"m{i}"], [f"s{i}"])
        yield node("Add", [f"v{i}", f"s{i}"], [f"v{i + 1}"])
    yield from cut(f"v{blocks}", "y", -1, 2**63 - 1, 0)


def shrinking_slices(size):
    """Every Slice drops one more column."""
    blocks = size // 2
    yield from widened("s0", blocks + 4)
    for i in range(blocks):
        yield from cut(f"s{i}", f"c{i}", 0, -1, 1)
        yield node("Sin", [f"c{i}"], [f"s{i + 1}"])
    yield node("Cos", [f"s{blocks}"], ["y"])


def layer_sums(size):
    """A chain of Adds sums layers of one input."""
    layers = size // 2
    for i in range(layers):
        yield constant(f"w{i}", np.full((4, 4), i + 1, np.float32))
        yield node("MatMul", ["v0", f"w{i}"], [f"m{i}"])
        yield node("Add", [f"v{i}", f"m{i}"], [f"v{i + 1}"])
    yield node("Cos", [f"v{layers}"], ["y"])


def layer_chains(size):
    """Products with rotations follow each other, with nothing between them."""
    for i in range(size):
        turn = [[np.cos(i + 1), np.sin(i + 1)], [-np.sin(i + 1), np.cos(i + 1)]]
        yield constant(f"w{i}", np.kron(np.eye(2), turn).astype(np.float32))
        yield node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"])
    yield node("Cos", [f"v{size}"], ["y"])


def resizes(size):
    """Every block enlarges an image, applies a 1x1 Conv and an activation, and pools it again."""
    blocks = size // 4
    yield from (constant("image", [-1, 4, 1, 1]), constant("rows", [-1, 4]))
    yield constant("scales", np.float32([1, 1, 2, 2]))
    yield node("Reshape", ["v0", "image"], ["p0"])
    for i in range(blocks):
        yield weight(f"w{i}", 4, 4, 1, 1)
        yield node("Resize", [f"p{i}", "", "scales"], [f"r{i}"])
        yield node("Conv", [f"r{i}", f"w{i}"], [f"c{i}"])
        yield node("Sin", [f"c{i}"], [f"s{i}"])
        yield node("MaxPool", [f"s{i}"], [f"p{i + 1}"], kernel_shape=[2, 2], strides=[2, 2])
    yield node("Reshape", [f"p{blocks}", "rows"], ["y"])


def nested_concats(size):
    """Every Concat appends to the one before."""
    blocks = size // 2
    for i in range(blocks):
        yield node("Elu", ["v0"], [f"e{i}"], alpha=1.0 + i)
        yield node("Concat", [f"v{i}", f"e{i}"], [f"v{i + 1}"], axis=0)
    yield node("Cos", [f"v{blocks}"], ["y"])


def scans(size):
    """Every Scan maps the rows of the one before, and its trips are independent."""
    blocks = size // 3
    for i in range(blocks):
        steps = [node("Sin", [f"r{i}"], [f"s{i}"]), node("Add", [f"r{i}", f"s{i}"], [f"a{i}"])]
        body = helper.make_graph(steps, f"body{i}", [tensor(f"r{i}", [4])], [tensor(f"a{i}", [4])])
        yield node("Scan", [f"v{i}"], [f"v{i + 1}"], body=body, num_scan_inputs=1)
    yield node("Cos", [f"v{blocks}"], ["y"])


# A family yields its nodes, and any initializers of its own.
FAMILIES = {
    family.__name__: family
    for family in (
        *(chain, wide, shapes, branches, scaled_parts, weight_rows, transposes, many_slices, many_gathers),
        *(many_transposes, residuals, shrinking_slices, layer_sums, layer_chains, resizes, nested_concats),
        *(sliced_parts, scans),
    )
}


def generate(family, size):
    inputs = [tensor("v0"), helper.make_tensor_value_info("c", TensorProto.BOOL, [])]
    constants = {"one": np.array(1, np.float32), "four": np.array([4])}
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    parts = list(FAMILIES[family](size))
    weights += [part for part in parts if isinstance(part, TensorProto)]
    nodes = [part for part in parts if not isinstance(part, TensorProto)]
    graph = helper.make_graph(nodes, family, inputs, [tensor("y", (None, 4))], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
