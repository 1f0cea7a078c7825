"""Small models with random weights, written without declarations."""

import re

import numpy as np
import onnx

from onnxlathe.testing import parse

_NUMPY = {"float": np.float32, "double": np.float64, "float16": np.float16}


def model(inputs, body, opset=18, dtype="float", outputs="y"):
    """`inputs` is like `x[n,4] int64 i[2]`, and `;` separates nodes.

    An operand `W[2,3]` is a random constant and `P[2]` a positive one; equal spellings with a
    number, as in `W1[2,3]`, are one constant. `#0.5` is a scalar and `#[1,2]` a vector of the
    model's type, and `@1` and `@[1,2]` are int64.
    """
    random, constants = np.random.default_rng(0), {}

    def weight(match):
        name = f"{match[1]}{match[2]}" if match[2] else f"c{len(constants)}"
        data = random.uniform(0.5, 1.5, _numbers(match[3], int))
        signs = random.choice([-1, 1], data.shape) if match[1] == "W" else 1
        constants.setdefault(name, np.asarray(data * signs, _NUMPY.get(dtype, dtype)))
        return name

    def literal(match):
        is_index = match[1] == "@"
        items = _numbers(match[2].strip("[]"), int if is_index or "int" in dtype else float)
        data = np.array(items, np.int64 if is_index else _NUMPY.get(dtype, dtype))
        constants[name := f"c{len(constants)}"] = data if "[" in match[2] else data[0]
        return name

    body = re.sub(r"\b([WP])(\d*)\[([\d,]*)\]", weight, body)
    body = re.sub(r"([#@])(\[[^\]]*\]|[-\w.]+)", literal, body).replace(";", "\n")
    declared = re.findall(r"(?:(\w+) )?(\w+)\[([^\]]*)\]", inputs)
    header = ", ".join(
        f"{kind or dtype}{f'[{dims}]' if dims else ''} {name}" for kind, name, dims in declared
    )
    made = parse(f"g ({header}) => ({', '.join(outputs.split())}) {{ {body} }}", opset)
    made.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items()
    )
    made = onnx.shape_inference.infer_shapes(made, strict_mode=True)
    del made.graph.value_info[:]
    return made


def _numbers(text, kind):
    return [kind(item) for item in text.split(",") if item]
