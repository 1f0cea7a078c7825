"""Write a residual network of 1,200 ops: python examples/deep_model.py deep.onnx

One of its 200 layers has a negative scale, which the rule in wrong_rule.py gets wrong.
"""

import sys

import numpy as np

import onnxlathe
from onnxlathe.ir import Builder, DType, Module, tensor_type

LAYERS, NEGATIVE, WIDTH = 200, 137, 8

random = np.random.default_rng(0)
module = Module.empty(opset=18)
build = Builder(module)
rows = tensor_type(DType.FLOAT, ["batch", WIDTH])
x = build.input("x", rows)


def add(layer, kind, *operands):
    result = build.op(kind, *operands)
    result.name = f"layer{layer}/{kind.lower()}"
    return result


for layer in range(LAYERS):
    weight = build.constant(random.normal(0, 0.2, (WIDTH, WIDTH)), DType.FLOAT, name=f"layer{layer}/weight")
    scale = build.constant(-0.125 if layer == NEGATIVE else 0.125, DType.FLOAT)
    hidden = add(layer, "Tanh", add(layer, "MatMul", x, weight))
    hidden = add(layer, "Relu", add(layer, "Mul", hidden, scale))
    x = add(layer, "Add", x, add(layer, "Dropout", hidden))

build.output(x, "y", rows)
onnxlathe.save(module, sys.argv[1])
