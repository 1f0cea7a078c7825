"""Operands for recipes: constants, partners that broadcast, and sizes in the spellings of exporters."""

import math

import numpy as np
from generated.runtime import onnx_type
from generated.scope import SPECIAL, require
from onnx import numpy_helper

INT64_MAX = 2**63 - 1
_FLOATS = (-2, -1.5, -1, -0.5, -0.0, 0, 0.25, 0.5, 1, 1.5, 2)


def numbers(random, shape, dtype):
    """Small numbers that every float type holds exactly."""
    choices = {"f": _FLOATS, "i": range(-3, 5), "u": (0, 1, 2, 3, 200), "b": (0, 1)}[np.dtype(dtype).kind]
    return np.array(random.choices(choices, k=math.prod(shape))).astype(dtype).reshape(shape)


def weights(s, shape, dtype):
    return s.constant(numbers(s.random, shape, np.float64) * s.one(0.5, 0.3), dtype, sparse=s.chance(0.02))


def axis_of(s, rank):
    require(rank)
    return s.random.randrange(-rank if s.opset >= 11 and s.chance(0.3) else 0, rank)


def axes_of(s, rank, among=None):
    among = range(rank) if among is None else among
    require(among)
    chosen = s.random.sample(among, min(s.one(1, 1, 1, 2, 3), len(among)))
    return [axis - rank * s.chance(0.25) for axis in chosen]


def same_size(s, a, i, b, j):
    return all(a.data[trial].shape[i] == b.data[trial].shape[j] for trial in s.live)


def broadcasts(s, a, b):
    pairs = (zip(a.data[t].shape[::-1], b.data[t].shape[::-1], strict=False) for t in s.live if t < 2)
    return all(i == j or 1 in (i, j) for pair in pairs for i, j in pair)


def constant_for(s, x, fills=(0, 0, 1, 1, -1, 2, -0.0, 0.5, 3), dtype=None, mixed=0.4):
    """A constant that broadcasts against x, and now and then makes it larger."""
    dtype = dtype or x.dtype
    shape = [size if size is not None and s.chance(0.5) else 1 for size in x.shape]
    shape = shape[s.one(0, len(shape), s.random.randint(0, len(shape))) :]
    if s.chance(0.12):
        shape = [s.one(1, 2), *[1] * (x.rank - len(shape)), *shape]
    elif s.chance(0.1):
        shape = [3 if size == 1 else 1 for size in x.shape]
    return s.constant(
        numbers(s.random, shape, dtype) if s.chance(mixed) else np.full(shape, s.one(*fills)), dtype
    )


def filled(s, shape, dtype, fill):
    return s.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([fill]).astype(dtype)))


def partner(s, x):
    """A second operand for an elementwise op."""
    roll = s.random.random()
    if roll < 0.5:
        return constant_for(s, x)
    if roll < 0.6:
        return filled(s, shape_of(s, x), x.dtype, s.one(0, 1, 2))
    if roll < 0.67:
        return s.op("Expand", constant_for(s, x), shape_of(s, x))
    fitting = [y for y in s.pool if y.dtype == x.dtype and broadcasts(s, x, y)]
    return s.random.choice(fitting or [x])


def cast(s, x, dtype):
    dtype = np.dtype(dtype)
    # onnxruntime drops a round trip through float16, so only what that holds exactly goes in.
    if dtype == np.float16 and x.dtype.itemsize > 1 and not s.program.computes_half:
        require(not x.rounded)
        finite = (array for trial, array in x.data.items() if trial != SPECIAL)
        require(all(np.array_equal(array, array.clip(-2048, 2048) // 0.25 / 4) for array in finite))
    return s.op("Cast", x, to=onnx_type(dtype))


def scalar(s, vector):
    return s.op("Squeeze", vector, axes=[0]) if s.chance(0.7) else s.op("Gather", vector, s.constant(0))


def size_of(s, x, axis):
    """One size of x, as a vector of one element."""
    axis, roll = axis % x.rank, s.random.random()
    if roll < 0.15 and s.opset >= 15:
        size = s.op("Shape", x, start=axis - x.rank * s.chance(0.3), end=axis + 1)
    elif roll < 0.35:
        size = s.op("Slice", s.op("Shape", x), [axis], [axis + 1])
    elif roll < 0.55:
        size = s.op("Gather", s.op("Shape", x), [axis - x.rank * s.chance(0.3)])
    elif roll < 0.6:
        size = s.multi("Split", x.rank, s.op("Shape", x), split=[1] * x.rank)[axis]
    else:
        size = s.op("Unsqueeze", s.op("Gather", s.op("Shape", x), s.constant(axis)), axes=[0])
    s.sizes.append(size)
    return size


def any_size(s):
    if s.sizes and s.chance(0.55):
        return s.random.choice(s.sizes)
    x = s.pick(lambda value: value.rank)
    return size_of(
        s, x, s.random.choice([i for i, size in enumerate(x.shape) if size is None or s.chance(0.2)] or [0])
    )


def formula(s, depth=2):
    """Arithmetic on sizes, which may be negative."""
    if not depth or s.chance(0.3):
        return any_size(s)
    a = formula(s, depth - 1)
    b = formula(s, depth - 1) if s.chance(0.35) else s.constant([s.one(1, 1, 2, 2, 3, 4, -1, -2, 0)])
    kind = s.one(*"Add Add Sub Sub Mul Mul Div Div Mod Min Max Neg Abs Where Cast".split())
    if kind in ("Neg", "Abs"):
        result = s.op(kind, a)
    elif kind == "Where":
        result = s.op("Where", comparison(s, a, b), *s.random.sample([a, b, any_size(s)], 2))
    elif kind == "Cast":
        result = cast(s, cast(s, a, s.one(np.int32, np.uint8, np.float32, bool, np.uint64)), np.int64)
    else:
        result = s.op(
            kind, *((b, a) if s.chance(0.2) else (a, b)), fmod=s.one(0, 1) if kind == "Mod" else None
        )
    require(all(abs(array.item()) <= 40 for array in result.data.values()))
    s.sizes.append(result)
    return result


def comparison(s, a, b):
    kinds = ["Equal", "Less", "Greater", *["LessOrEqual", "GreaterOrEqual"] * (s.opset >= 12)]
    result = s.op(s.one(*kinds), a, b)
    return s.op("Not", result) if s.chance(0.25) else result


def vector(s, entries):
    """The ints and vectors, joined."""
    if all(isinstance(entry, int) for entry in entries):
        return s.constant(entries)
    return s.op("Concat", *([entry] if isinstance(entry, int) else entry for entry in entries), axis=0)


def entry(s, x, axis):
    """A size of x: a literal, or read from x or from another value that has it."""
    if x.shape[axis] is not None and s.chance(0.7):
        return x.shape[axis]
    twins = [(y, i) for y in s.pool[:6] for i in range(y.rank) if same_size(s, x, axis, y, i)]
    return size_of(s, *(s.random.choice(twins) if twins and s.chance(0.4) else (x, axis)))


def shape_of(s, x):
    return s.op("Shape", x) if s.chance(0.6) else vector(s, [entry(s, x, axis) for axis in range(x.rank)])


def product(s, entries):
    total = 1
    for factor in entries:
        if isinstance(total, int) and isinstance(factor, int):
            total *= factor
        else:
            total = (
                factor
                if total == 1
                else s.op("Mul", *([e] if isinstance(e, int) else e for e in (total, factor)))
            )
    return total
