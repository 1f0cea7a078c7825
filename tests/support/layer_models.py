"""Small models with random weights, written without declarations."""

import re

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import onnxlathe
from onnxlathe.debug.inputs.small import make_feeds
from onnxlathe.testing import assert_same, op_types, parse

_NUMPY = {"float": np.float32, "double": np.float64, "float16": np.float16}
# An output needs a rank, so `y` lists elements and then a shape. No rewrite passes the CumSum.
_FLAT = """r0 = Max(r, #[-99]); r1 = CumSum(r0, @0); r2 = Reshape(r1, @[-1]); r3 = Shape(r1);
    r4 = Cast<to=1>(r3); y = Concat<axis=0>(r2, r4)"""


def model(inputs, body, opset=18, dtype="float", outputs="y", infer=True):
    """`inputs` is like `x[n,4] int64 i[2]`, and `;` separates nodes.

    An operand `W[2,3]` is a random constant, `P[2]` a positive one and `E[2]` one of nearly even magnitudes.
    Equal spellings with a number, as in `W1[2,3]`, are one constant. `#0.5` is a scalar and `#[1,2]` a vector
    of the model's type, and `@1` and `@[1,2]` are int64. A malformed model needs `infer=False`.
    """
    random, constants = np.random.default_rng(0), {}

    def weight(match):
        name = f"{match[1]}{match[2]}" if match[2] else f"c{len(constants)}"
        data = random.uniform(*((0.9, 1.1) if match[1] == "E" else (0.5, 1.5)), _numbers(match[3], int))
        signs = random.choice([-1, 1], data.shape) if match[1] != "P" else 1
        constants.setdefault(name, np.asarray(data * signs, _NUMPY.get(dtype, dtype)))
        return name

    def literal(match):
        is_index = match[1] == "@"
        items = _numbers(match[2].strip("[]"), int if is_index or "int" in dtype else float)
        data = np.array(items, np.int64 if is_index else _NUMPY.get(dtype, dtype))
        constants[name := f"c{len(constants)}"] = data if "[" in match[2] else data[0]
        return name

    body = re.sub(r"\b([WPE])(\d*)\[([\d,]*)\]", weight, body)
    body = re.sub(r"([#@])(\[[^\]]*\]|[-\w.]+)", literal, body).replace(";", "\n")
    declared = re.findall(r"(?:(\w+) )?(\w+)\[([^\]]*)\]", inputs)
    header = ", ".join(
        f"{kind or dtype}{f'[{dims}]' if dims else ''} {name}" for kind, name, dims in declared
    )
    made = parse(f"g ({header}) => ({', '.join(outputs.split())}) {{ {body} }}", opset)
    made.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items()
    )
    if infer:
        made = onnx.shape_inference.infer_shapes(made, strict_mode=True)
    del made.graph.value_info[:]
    return made


def feeding(source, **given):
    """One set of inputs, random but for those given."""
    return [make_feeds(source, 0) | {name: np.asarray(data) for name, data in given.items()}]


def of_unknown_rank(shape, body):
    """A model that computes `r` from a `u` of unknown rank, and inputs that give `u` this shape."""
    source = model("x[8] int64 s[k]", f"u = Reshape(x, s); {body}; {_FLAT}")
    return source, feeding(source, s=shape)


def with_argument(given, body):
    """A model that computes `r` from `x` and the integers `i`, and inputs where `i` is as given."""
    source = model(f"x[2,4,5] int64 i[{len(given)}]", f"{body}; {_FLAT}")
    return source, feeding(source, i=given)


def across_branch(before, inside):
    """Nodes on the matrix `x`, and an If with a branch that computes `p` from their results."""
    then, other = f"t () => (float[4,4] p) {{ {inside} }}", "e () => (float[4,4] q) { q = Exp(x) }"
    return model("x[4,4] bool b[]", f"{before}; y = If(b) <then_branch = {then}, else_branch = {other}>")


def check_by_reference(source, left=None, **options):
    """For models that onnxruntime cannot run. Without `left`, the operators must stay as they are."""
    result = onnxlathe.optimize(source, **options)
    onnx.checker.check_model(result, full_check=True)
    assert op_types(result) == (left.split() if left else op_types(source))
    assert_same(*(ReferenceEvaluator(each).run(None, make_feeds(source, 0)) for each in (source, result)))


def _numbers(text, kind):
    return [kind(item) for item in text.split(",") if item]
