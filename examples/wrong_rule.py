"""A rule with a mistake in it, for `onnxlathe bisect` to find. See docs/debugging.md."""

import onnxlathe


@onnxlathe.rule("Relu")
def relu_before_scale(op, build):
    """Relu(x * c) -> Relu(x) * c. This is wrong for a negative c, and no guard says so."""
    product = op.operands[0].made_by("Mul")
    if product is None or not product.operands[1].is_constant:
        return None
    x, scale = product.operands
    return build.op("Mul", build.op("Relu", x), scale)
