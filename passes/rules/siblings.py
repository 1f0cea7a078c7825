"""Merging linear layers that share an input into one wider layer and a Split."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from ...ir.dims.expressions import product
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.axes import either_order
from ...ir.ops.base.construction import rebuild
from ...ir.ops.base.facts import known_shape
from ...ir.ops.base.history import NUMPY_BROADCASTING
from ...ir.ops.base.reshape_plan import reshape_plan
from ...ir.ops.concat import Split
from ...ir.ops.kinds import RESHAPES
from ...ir.ops.matmul import MatrixProduct
from ...ir.ops.transpose import Transpose
from ...ir.tensors.tensor import Tensor
from ...ir.tensors.weights import concatenated
from ...ir.types.dtypes import NATIVE
from ...ir.types.value_types import Shape
from ..rewrite.rewriter import Rewriter
from ..rule import rule

# More users than this are not searched for siblings, which keeps the rule linear in the graph.
_MAX_USERS = 256
# Layers with more weights than this take so long that saving a few ops gains nothing.
_MAX_JOINED_BYTES = 1 << 25
# The Split copies the result. From about this many elements on, that shows in a model's latency.
_MAX_RESULT = 1 << 19

# Builds the operand of the wide op that stands for one operand of each narrow op.
Joiner: TypeAlias = Callable[[Rewriter], Value]


def _columns(op: Op) -> int:
    """The width of a layer whose weight is a matrix of its own, else 0."""
    weight = op.operand(1)
    if not weight.is_constant or weight.rank != 2 or weight.dtype not in NATIVE or op.result.kept:
        return 0
    return weight.tensor.shape[MatrixProduct(op).output_axis] if weight.tensor and weight.sole_user else 0


def _signature(op: Op) -> Hashable:
    """Equal for layers that differ only in their columns."""
    layer, zero_point = MatrixProduct(op), op.operand(2) if op.kind == "MatMulInteger" else None
    settings = layer.alpha, layer.beta, layer.transposes_x, layer.transposes_weight
    return (
        op.region,
        layer.x,
        layer.weight.dtype,
        known_shape(layer.weight)[layer.input_axis],
        zero_point,
        settings,
    )


def _vectors(values: Sequence[Value], widths: Sequence[int]) -> Joiner | None:
    """Concatenate constants that have a number for each column. An absent one counts as zeros."""
    given = [value for value in values if value is not ABSENT]
    if len(set(values)) == 1 and (not given or (given[0].shape == () and given[0].is_constant)):
        return lambda _: values[0]
    parts = []
    for value, width in zip(values, widths, strict=True):
        tensor = Tensor.of(np.zeros(width), given[0].dtype) if value is ABSENT else value.tensor
        if tensor is None or tensor.shape not in ((), (1,), (width,)):
            return None
        parts.append(tensor if tensor.shape == (width,) else Tensor.of(np.resize(tensor.array(), width)))
    return lambda build: build.constant(concatenated(parts, 0))


def _factors(first: Op, values: Sequence[Value], widths: Sequence[int]) -> Joiner | None:
    """The scales of a dynamically quantized layer: one scalar times a constant for each column."""
    pairs = []
    for value in values:
        scaling = value.made_by("Mul") if value.sole_user else None
        pairs += [(a, b) for a, b in either_order(scaling) if a.shape == () and b.is_constant]
    scalars = {scalar for scalar, _ in pairs}
    if len(pairs) != len(values) or len(scalars) != 1 or not first.sees(scalar := scalars.pop()):
        return None
    vectors = _vectors([vector for _, vector in pairs], widths)
    return None if vectors is None else lambda build: build.op("Mul", scalar, vectors(build))


def _user_and_other_operand(value: Value, kind: str) -> tuple[Op, Value] | None:
    """The private user of a binary kind, and what it combines the value with."""
    user = value.private_user(kind)
    return None if user is None else (user, user.operands[user.operands[0] is value])


def _rescaling(first: Op, ends: list[Value], widths: Sequence[int]) -> tuple[list[Op], Joiner | None]:
    """The Muls of a matching Cast and Mul after each integer product, and their concatenated scales."""
    casts = [cast for end in ends if (cast := end.private_user("Cast"))]
    muls = [found for cast in casts if (found := _user_and_other_operand(cast.result, "Mul"))]
    if len(muls) != len(ends) or len({cast.result.dtype for cast in casts}) != 1:
        return [], None
    scales = [scale for _, scale in muls]
    joiner = _vectors(scales, widths) or _factors(first, scales, widths)
    return [mul for mul, _ in muls if joiner], joiner


def _added_biases(ends: list[Value], widths: Sequence[int]) -> dict[int, tuple[Op, Value]]:
    """Each layer's Add of a per-column constant, with that constant, if several layers have one."""
    found = {index: add for index, end in enumerate(ends) if (add := _user_and_other_operand(end, "Add"))}
    found = {i: (op, bias) for i, (op, bias) in found.items() if bias.tensor and bias.shape == (widths[i],)}
    return found if len(found) > 1 else {}


def _siblings(op: Op) -> list[Op]:
    """The matching layers that share this layer's input, in order, unless together they are too large."""
    x, shape = op.operands[0], op.result.shape
    if not 1 < len(x.uses) <= _MAX_USERS or x.tensor is not None or not _columns(op) or not shape:
        return []
    signature = _signature(op)
    layers = [user for user in x.users if user.kind == op.kind and _columns(user)]
    layers = [layer for layer in layers if _signature(layer) == signature]
    nbytes = sum(tensor.nbytes for layer in layers if (tensor := layer.operands[1].tensor))
    rows = math.prod(size for size in shape[:-1] if isinstance(size, int))
    if nbytes > _MAX_JOINED_BYTES or rows * sum(map(_columns, layers)) > _MAX_RESULT:
        return []
    return sorted(layers, key=lambda layer: layer.order)


def _last_operand(layers: Sequence[Op], widths: Sequence[int]) -> Joiner | None:
    """Gemm's addend, or the zero points of an integer weight."""
    if layers[0].kind != "MatMulInteger":
        return _vectors([layer.operand(2) for layer in layers], widths)
    points = [layer.operand(3) for layer in layers]
    # Integer kernels are slower with a zero point for each column, so scalars are not spread.
    if len(set(points)) > 1 and any(point.rank != 1 for point in points):
        return None
    return _vectors(points, widths)


@rule("MatMul", "Gemm", "MatMulInteger", since=NUMPY_BROADCASTING)
def sibling_layers(op: Op, build: Rewriter) -> bool:
    """x @ w1 + b1, x @ w2 + b2, ... -> Split(x @ [w1 w2 ...] + [b1 b2 ...]), if that takes fewer ops."""
    layers, is_integer = _siblings(op), op.kind == "MatMulInteger"
    widths, ends = [_columns(layer) for layer in layers], [layer.result for layer in layers]
    if len(layers) < 2 or (last := _last_operand(layers, widths)) is None:
        return False
    muls, scales = _rescaling(layers[0], ends, widths) if is_integer else ([], None)
    ends = [mul.result for mul in muls] or ends
    adds = _added_biases(ends, widths)
    if not muls and (is_integer or (len(layers) == 2 and not adds)):
        return False
    weights = [tensor for layer in layers if (tensor := layer.operands[1].tensor)]
    weight = concatenated(weights, MatrixProduct(op).output_axis)
    vectors = bool(adds) + bool(muls) + any(len(layer.operands) > 2 for layer in layers)
    going = [*layers, *muls, *(add for add, _ in adds.values())]
    if not build.affords(weight.nbytes + vectors * sum(widths) * ends[0].dtype.bits // 8, going):
        build.refuse("the merged weights would exceed the size budget")
        return False
    build.at(layers[0])
    shared = [op.operand(2)] if is_integer else []
    (wide,) = rebuild(build, layers[0], [op.operands[0], build.constant(weight), *shared, last(build)])
    if scales is not None:
        wide = build.op("Mul", build.op("Cast", wide, to=ends[0].dtype), scales(build))
    if adds and (biases := _vectors([adds[i][1] if i in adds else ABSENT for i in range(len(ends))], widths)):
        wide = build.op("Add", wide, biases(build))
        ends = [adds[i][0].result if i in adds else end for i, end in enumerate(ends)]
    _split_into(build, wide, len(known_shape(op.result)) - 1, widths, ends)
    return True


def _split_into(
    build: Rewriter, whole: Value, axis: int, sizes: Sequence[int], olds: Sequence[Value]
) -> None:
    for old, new in zip(olds, build.multi("Split", len(sizes), whole, axis=axis, split=sizes), strict=True):
        build.replace(old, new)
    build.release(olds)


def _data_user(part: Value, *kinds: str) -> Op | None:
    """The private user, if it takes the part as its data."""
    user = part.private_user(*kinds)
    return user if user is not None and user.operands[0] is part else None


@rule("Split", exact=True, since=2)
def split_of_split(op: Op, build: Rewriter) -> bool:
    """Split(Split(x)[i]) -> one Split, if both use the same axis."""
    outer = Split(op).sections if any(_data_user(part, "Split") for part in op.results) else None
    if outer is None:
        return False
    parts: list[Value] = []
    sizes: list[int] = []
    for part, size in zip(op.results, outer[1], strict=True):
        user = _data_user(part, "Split")
        inner = Split(user).sections if user else None
        if user is not None and inner is not None and inner[0] == outer[0]:
            parts, sizes = parts + user.results, sizes + list(inner[1])
        else:
            parts.append(part)
            sizes.append(size)
    if parts == op.results:
        return False
    _split_into(build, op.operands[0], outer[0], sizes, parts)
    return True


@rule("Split", exact=True, since=2)
def transpose_before_split(op: Op, build: Rewriter) -> bool:
    """Replaces the same Transpose on every part of a Split with one Transpose before the Split."""
    users = [user for part in op.results if (user := _data_user(part, "Transpose"))]
    perms = {Transpose(user).perm for user in users}
    if not 1 < len(users) == len(op.results) or len(perms) > 1 or (perm := perms.pop()) is None:
        return False
    if (found := Split(op).sections) is None:
        return False
    whole = build.op("Transpose", op.operands[0], perm=perm)
    _split_into(build, whole, perm.index(found[0]), found[1], [user.result for user in users])
    return True


def _frames(part: Shape, axis: int, shape: Shape) -> list[tuple[Shape, Shape]]:
    """The sizes before and after each axis of a reshaped part along which the parts could be joined."""
    outer = product(part[:axis])
    return [(shape[:i], shape[i + 1 :]) for i in range(len(shape)) if product(shape[:i]) == outer]


@rule("Split", exact=True, since=5)
def reshape_before_split(op: Op, build: Rewriter) -> bool:
    """Replaces matching reshapes of the parts of a Split with one reshape before the Split.

    Any other parts are reshaped back, provided that fewer ops remain.
    """
    users = {part: user for part in op.results if (user := _data_user(part, *RESHAPES)) and user.result.shape}
    whole = op.operands[0].shape
    if len(users) < 2 or whole is None or (found := Split(op).sections) is None:
        return False
    axis, sizes = found
    frames = Counter(
        f for part, user in users.items() for f in _frames(whole, axis, known_shape(user.result))
    )
    inner = product(whole[axis + 1 :])
    for (before, after), count in frames.most_common(2):
        block = product(after)
        if not isinstance(inner, int) or not isinstance(block, int) or not inner or not block:
            continue
        if count - 1 <= len(sizes) - count or any(size * inner % block for size in sizes):
            continue
        counts = [size * inner // block for size in sizes]
        plans = [reshape_plan(whole, (*before, sum(counts), *after), build.opset)]
        olds = []
        for part, number in zip(op.results, counts, strict=True):
            shape = (*before, number, *after)
            olds.append(users[part].result if part in users and users[part].result.shape == shape else part)
            plans.append(reshape_plan(shape, olds[-1].shape, build.opset))
        known = [plan for plan in plans if plan is not None]
        if len(known) < len(plans) or sum(old not in op.results for old in olds) != count:
            continue
        news = build.multi(
            "Split", len(sizes), known[0](build, op.operands[0]), axis=len(before), split=counts
        )
        for old, new, plan in zip(olds, news, known[1:], strict=True):
            build.replace(old, plan(build, new))
        build.release(olds)
        return True
    return False
