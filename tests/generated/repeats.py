"""Recipes for copies that a product need not read, and for loops whose trips are independent."""

import numpy as np
from generated import control
from generated.operands import axis_of, entry, scalar, size_of, vector, weights
from generated.scope import require


def _repeated(s, x, times):
    """x with each head, along the third axis from the end, so many times."""
    axis, heads, roll = x.rank - 3, x.shape[-3], s.random.random()
    if roll < 0.15:
        return s.op("Gather", x, np.repeat(range(heads), times).tolist(), axis=axis)
    if roll < 0.25:  # whole blocks, which is another order
        return s.op("Tile", x, [times if at == axis else 1 for at in range(x.rank)])
    at = axis + s.one(1, 1, 1, 1, 0, 2)
    counts = [times if each == at else 1 for each in range(x.rank + 1)]
    wide = s.op(s.one("Expand", "Expand", "Tile"), s.op("Unsqueeze", x, axes=[at]), counts)
    target = [heads * times if each == axis else entry(s, x, each) for each in range(x.rank)]
    return s.op("Reshape", wide, vector(s, target), allowzero=s.one(0, 1) if s.opset >= 14 else None)


def grouped_heads(s, x):
    require(x.is_float and x.rank >= 2 and s.opset >= 8)
    if x.rank == 2 or x.shape[-3] is None:
        x = s.op("Unsqueeze", x, axes=[x.rank - 2])
        x = s.op("Concat", x, s.op("Neg", x), axis=x.rank - 3) if s.chance(0.7) else x
    require(x.shape[-3])
    # Wide enough for the copy to cost more than the ops that replace it.
    x = s.op("MatMul", x, weights(s, (x.shape[-1], 24), x.dtype)) if x.shape[-1] else x
    x, times = s.op("Tanh", x), s.one(2, 3)
    q = s.op("Concat", *(s.op(kind, x) for kind in ("Sin", "Neg", "Abs")[:times]), axis=x.rank - 3)
    keys = s.op("Transpose", _repeated(s, x, times), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    factor = s.constant(0.25, x.dtype)
    scores = s.op("MatMul", q, s.op("Mul", keys, factor) if s.chance(0.7) else keys)
    scores = s.op("Mul", scores, factor) if s.chance(0.5) else scores
    if s.chance(0.3):
        return scores
    return s.op("MatMul", s.op("Softmax", scores, axis=x.rank - 1), _repeated(s, x, times))


def expanded_factor(s, x):
    require(x.is_float and x.rank >= 3 and s.opset >= 8)
    is_first = s.chance(0.5)
    size = x.shape[-1 - is_first]
    require(size)
    matrix = s.op("Tanh", weights(s, (size, size), x.dtype))
    matrix = s.op("Mul", matrix, s.op("Tanh", s.op("ReduceMax", x, keepdims=s.one(0, 1))))
    wide = s.op("Expand", matrix, vector(s, [*(entry(s, x, axis) for axis in range(x.rank - 2)), 1, 1]))
    return s.op("MatMul", *((wide, x) if is_first else (x, wide)))


def _trip(inner, row):
    inner.offer(row)
    control.grow(inner, inner.one(1, 1, 2))
    return control.returned(inner, inner.pool[-1])


def independent_scan(s, x):
    require(s.opset >= 9 and x.rank)
    axis, backward = axis_of(s, x.rank), s.one(0, 0, 1)
    inner = control.inner_scope(s, {trial for trial in s.live if x.data[trial].shape[axis]})
    data = {trial: np.asarray(x.data[trial].take(-backward, axis)) for trial in inner.live}
    row = inner.define(data, x.dtype, x.rounded, layered=x.layered)
    out = _trip(inner, row)
    return s.op(
        "Scan",
        x,
        body=inner.graph([row.info()], [out.output()]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backward],
        scan_output_directions=[s.one(0, 0, 1)],
        inner=[inner],
    )


def independent_loop(s, x):
    require(s.opset >= 11 and x.rank)
    axis = axis_of(s, x.rank)
    count = scalar(s, size_of(s, x, axis))
    inner = control.inner_scope(s, {trial for trial in s.live if x.data[trial].shape[axis]})
    counter, going = control.loop_parameters(inner)
    out = _trip(inner, inner.op("Gather", x, counter, axis=axis))
    outputs = [control.returned(inner, going).info(), out.info(out.shape)]
    body = inner.graph([counter.info(()), going.info(())], outputs)
    return s.op("Loop", count, s.constant(True, bool), body=body, inner=[inner])


RECIPES = {grouped_heads: 2, expanded_factor: 1, independent_scan: 2, independent_loop: 2}
