"""A rule and a kernel: onnxlathe IN OUT --plugin examples/rule_plugin.py"""

import numpy as np

import onnxlathe


@onnxlathe.rule("Pow")
def square(op, build):
    """x ** 2 -> x * x, unless the exponent broadcasts x."""
    x, exponent = op.operands
    if exponent.tensor is None or exponent.shape != () or exponent.tensor.array() != 2:
        return None
    return build.op("Mul", x, x)


@onnxlathe.kernel("com.example::ScaledSine")
def scaled_sine(x, *, scale=1.0):
    """Lets the op fold where its operand is constant. Attributes arrive as keywords."""
    return (scale * np.sin(x)).astype(x.dtype)
