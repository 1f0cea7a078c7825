"""A back end for an imaginary accelerator: `python examples/backend.py [MODEL]`.

It lowers a model to the operators that it has, shares them out between two devices, plans an arena for each
part, and runs the parts in their arenas. docs/backends.md walks through it.
"""

import sys
from pathlib import Path

import numpy as np

import onnxlathe
from onnxlathe import ir
from onnxlathe.ir import analysis

ACCELERATOR = "Conv MatMul Add Sub Mul Div Max Min Reshape Transpose".split()
HOST = "Exp Log Erf Sqrt ReduceSum ReduceMax MaxPool Where Equal Less Not Cast Slice Concat Gather".split()


def compile_model(path, feeds):
    """The parts in order, each with its device and its memory plan, and the names of the outputs."""
    shapes = {name: array.shape for name, array in feeds.items()}
    module = onnxlathe.optimize(path, input_shapes=shapes, only_ops=ACCELERATOR + HOST)
    parts = onnxlathe.partition(module, lambda op: "accelerator" if op.kind in ACCELERATOR else "host")
    steps = [(device, part, analysis.plan_memory(part, align=64)) for device, part in parts]
    return steps, [value.name for value in module.graph.outputs]


def compute(op, arrays):
    """A real back end calls its own kernels here, with `ir.arguments(op)` as their parameters."""
    if op.kind == "Transpose":
        return [arrays[0].transpose(ir.arguments(op)["perm"])]
    return onnxlathe.evaluate(op, *arrays)


def run_part(part, plan, arena, tensors):
    """Read the part's inputs from `tensors`, and add its outputs to them."""

    def place(value):
        if value is ir.ABSENT:
            return None
        if value not in plan.offsets:
            return value.tensor.array()
        start = plan.offsets[value]
        return arena[start : start + value.nbytes].view(value.dtype.numpy).reshape(value.shape)

    for param in part.graph.params:
        place(param)[...] = tensors[param.name]
    for op in part.graph.ops:
        for value, array in zip(op.results, compute(op, list(map(place, op.operands))), strict=True):
            place(value)[...] = array
    for value in part.graph.outputs:
        tensors[value.name] = place(value).copy()


def execute(path, feeds):
    steps, outputs = compile_model(path, feeds)
    arena, tensors = np.zeros(max(plan.size for _, _, plan in steps), np.uint8), dict(feeds)
    for device, part, plan in steps:
        print(f"{device:<12}{plan.size:>8,} bytes  {' '.join(op.kind for op in part.graph.ops)}")
        run_part(part, plan, arena, tensors)
    return {name: tensors[name] for name in outputs}


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model.onnxtxt")
    ones = {
        param.name: np.ones([size if isinstance(size, int) else 1 for size in param.shape], param.dtype.numpy)
        for param in onnxlathe.load(model).graph.params
    }
    expected = onnxlathe.run(model, ones)
    for name, array in execute(model, ones).items():
        print(name, "agrees" if np.allclose(array, expected[name], atol=1e-4) else "differs")
