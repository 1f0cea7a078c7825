"""Recipes that move elements or compute with shapes. Each takes a scope and a value, and returns a value."""

import itertools

import numpy as np
from generated.operands import (
    INT64_MAX,
    any_size,
    axes_of,
    axis_of,
    entry,
    filled,
    formula,
    numbers,
    product,
    same_size,
    scalar,
    size_of,
    vector,
)
from generated.scope import require


def reshape(s, x):
    """Merge and part axes, with each size spelled as a literal, a computed value, 0 or -1."""
    target, axis = [], 0
    while axis < x.rank:
        size, roll = x.shape[axis], s.random.random()
        if roll < 0.25 and axis + 1 < x.rank:
            target.append(product(s, [entry(s, x, axis), entry(s, x, axis + 1)]))
            axis += 1
        elif roll < 0.5 and size in (4, 6, 8, 12):
            target += s.one([2, size // 2], [size // 2, 2])
        elif roll < 0.7 and len(target) == axis:
            target.append(0)
        elif size != 1 or s.chance(0.5):
            target.append(entry(s, x, axis))
        axis += 1
        target += [1] * s.chance(0.1)
    if s.chance(0.15):
        s.random.shuffle(target)
    if target and s.chance(0.4):
        target[s.random.randrange(len(target))] = -1
    allow_zero = s.opset >= 14 and 0 not in target and -1 not in target and s.chance(0.4)
    return s.op("Reshape", x, vector(s, target), allowzero=1 if allow_zero else None)


def reshape_back(s, x):
    middle = s.one(reshape, flatten, unsqueeze)(s, x)
    middle = s.one(lambda s, x: x, transpose, lambda s, x: s.op("Neg", x))(s, middle)
    sizes = [entry(s, x, axis) for axis in range(x.rank)]
    return s.op("Reshape", middle, vector(s, s.random.sample(sizes, x.rank) if s.chance(0.4) else sizes))


def reshape_filled(s, x):
    fill = filled(s, s.op("Shape", x), x.dtype, s.one(0, 1))
    return s.one(reshape_back, slice_, transpose, twice)(s, fill)


def merged_transpose(s, x):
    require(x.rank >= 3)
    sizes = [entry(s, x, axis) for axis in range(x.rank)]
    merged = s.op("Reshape", x, vector(s, [s.one(-1, product(s, sizes[:2])), *sizes[2:]]))
    perm = s.random.sample(range(merged.rank), merged.rank)
    target = [
        size for axis in perm for size in ([sizes[axis + 1]] if axis else sizes[:2][:: s.one(1, 1, -1)])
    ]
    return s.op("Reshape", s.op("Transpose", merged, perm=perm), vector(s, target))


def pad_twice(s, x):
    for _ in range(2):
        x = s.op(
            "Pad",
            x,
            [s.one(0, 0, 0, 1, 1, 2, -1) for _ in range(2 * x.rank)],
            s.one(None, s.constant(s.one(0, 0, 1), x.dtype)),
        )
    return x


def twice(s, x):
    recipe = s.one(expand, pad, pad, transpose, tile, gather, unsqueeze, reshape)
    return recipe(s, recipe(s, x))


def scatter(s, x):
    require(x.rank)
    rows = s.one(0, 0, 1)
    updates = s.op("Slice", x, [0], [rows], [0])
    return s.op("ScatterND", x, s.constant(np.full((rows, 1), s.one(0, -1))), s.op("Add", updates, updates))


def flatten(s, x):
    return s.op("Flatten", x, axis=s.random.randint(-x.rank, x.rank))


def unsqueeze(s, x):
    count = s.one(1, 1, 2)
    axes = s.random.sample(range(x.rank + count), count)
    return s.op("Unsqueeze", x, axes=[axis - (x.rank + count) * s.chance(0.3) for axis in axes])


def squeeze(s, x):
    if 1 not in x.shape:
        x = unsqueeze(s, x)
    if s.chance(0.15):
        squeezed = s.op("Squeeze", x)
        return squeezed if squeezed.rank is not None else s.op("Shape", squeezed)
    return s.op("Squeeze", x, axes=axes_of(s, x.rank, [i for i, size in enumerate(x.shape) if size == 1]))


def transpose(s, x):
    require(x.rank)
    return s.op("Transpose", x, perm=None if s.chance(0.15) else s.random.sample(range(x.rank), x.rank))


def expand(s, x):
    target = [
        s.one(lambda: 1, lambda: 2, lambda: any_size(s))() if size == 1 else s.one(1, entry(s, x, axis))
        for axis, size in enumerate(x.shape)
    ]
    target = (
        [any_size(s) if s.chance(0.5) else s.one(1, 2), *target] if s.chance(0.4) else target[s.chance(0.2) :]
    )
    if target and s.chance(0.2):  # how PyTorch writes expand(-1, ...)
        given = vector(s, [-1 if size == 1 else size for size in target])
        ones = filled(s, s.op("Shape", given), np.int64, 1)
        is_kept = s.op("Equal", given, s.op("Mul", ones, s.constant(-1)))
        return s.op("Expand", x, s.op("Where", is_kept, ones, given))
    return s.op("Expand", x, vector(s, target))


def tile(s, x):
    require(x.rank)
    return s.op("Tile", x, vector(s, [any_size(s) if s.chance(0.15) else s.one(1, 1, 1, 2) for _ in x.shape]))


def _bound(s, x, axis, choices):
    if s.chance(0.75):
        return s.one(*choices)
    return formula(s) if s.chance(0.5) else s.op("Sub", size_of(s, x, axis), [s.one(0, 0, 1, 2, -1)])


def slice_(s, x, axes=None):
    axes = axes or axes_of(s, x.rank)
    steps = [s.one(1, 1, 1, 1, 1, 2, 3, -1, -1, -2) for _ in axes]
    low, high = (
        (0, 0, 0, 1, 1, 2, -2, -3, -INT64_MAX),
        (INT64_MAX, INT64_MAX, 2**31 - 1, -1, -1, 1, 2, 3, 4, 9),
    )
    back = (-1, -1, -2, 2, INT64_MAX, -9), (-INT64_MAX, -INT64_MAX - 1, 0, -3, -9)
    starts, ends = (
        vector(
            s,
            [
                _bound(s, x, a, ((low, high) if step > 0 else back)[side])
                for a, step in zip(axes, steps, strict=True)
            ],
        )
        for side in (0, 1)
    )
    plain = set(steps) == {1} and s.chance(0.6)
    implied = plain and axes == list(range(len(axes))) and s.chance(0.5)
    return s.op("Slice", x, starts, ends, None if implied else axes, None if plain else steps)


def slice_twice(s, x):
    axes = axes_of(s, x.rank)
    return slice_(s, slice_(s, x, axes), axes)


def slice_tiles(s, x):
    """Slices that tile an axis, or nearly."""
    axis = axis_of(s, x.rank)
    cuts = [0, *sorted(s.random.sample(range(1, 5), s.one(1, 2))), s.one(INT64_MAX, x.shape[axis] or 5, -1)]
    parts = [s.offer(s.op("Slice", x, [a + s.chance(0.1)], [b], [axis])) for a, b in itertools.pairwise(cuts)]
    return s.op("Concat", *parts, axis=axis) if s.chance(0.3) else parts[-1]


def select(s, x):
    axis, index = axis_of(s, x.rank), s.one(0, 0, 1, -1, -2)
    if s.chance(0.5):
        return s.op("Squeeze", s.op("Slice", x, [index], [index + 1 or INT64_MAX], [axis]), axes=[axis])
    return s.op("Unsqueeze", s.op("Gather", x, s.constant(index), axis=axis), axes=[s.one(axis, axis, 0)])


def gather(s, x):
    axis, roll = axis_of(s, x.rank), s.random.random()
    if roll < 0.25:
        count = scalar(s, size_of(s, x, axis))
        indices = s.op("Range", s.constant(s.one(0, 0, 0, 1)), count, s.constant(s.one(1, 1, 1, 2)))
    elif roll < 0.35:
        indices = s.op("Sub", size_of(s, x, axis), [1])
    else:
        every = list(range(x.shape[axis] or 2))
        indices = s.constant(
            s.one(0, -1, [0], [[0]], every, every[::-1], [[0, -1]], []), s.one(np.int64, np.int32)
        )
    return s.op("Gather", x, indices, axis=axis)


def concat(s, x):
    axis = axis_of(s, x.rank)
    others = [i for i in range(x.rank) if i != axis % x.rank]
    fitting = [
        y
        for y in s.pool
        if (y.dtype, y.rank) == (x.dtype, x.rank) and all(same_size(s, x, i, y, i) for i in others)
    ]
    parts = [x, *s.random.choices(fitting or [x], k=s.one(0, 1, 1, 1, 2))]
    if s.chance(0.2):
        parts.append(s.op("Slice", x, [0], [s.one(0, 0, 1)], [axis]))
    s.random.shuffle(parts)
    joined = s.op("Concat", *parts, axis=axis)
    if s.chance(0.3):
        cut = entry(s, parts[0], axis)
        start, end = s.one((0, cut), (cut, INT64_MAX))
        return s.op("Slice", joined, vector(s, [start]), vector(s, [end]), [axis])
    return s.op("Concat", joined, x, axis=s.one(axis, axis, 0)) if s.chance(0.25) else joined


def alike(s, parts):
    """Do the same to each part, or to most."""
    for _ in range(s.one(0, 1, 1, 2)):
        recipe, state = s.one(reshape, transpose, unsqueeze, flatten, split), s.random.getstate()
        for index in range(s.chance(0.15), len(parts)):
            s.random.setstate(state)
            parts[index] = recipe(s, parts[index])
    return [s.offer(part) for part in parts][-1]


def split(s, x, follow=False):
    axis = axis_of(s, x.rank)
    size, count = x.shape[axis], s.one(1, 2, 2, 3)
    if size and s.chance(0.6):
        cut = s.random.randint(0, size)
        parts = s.multi("Split", 2, x, axis=axis, split=[cut, size - cut])
    elif s.opset >= 13 and s.chance(0.5):
        parts = s.multi("Split", 2, x, vector(s, [1, s.op("Sub", size_of(s, x, axis), [1])]), axis=axis)
    else:
        parts = s.multi("Split", count, x, axis=axis, num_outputs=count if s.opset >= 18 else None)
    if s.chance(0.4):
        return s.op("Concat", *parts[:: s.one(1, 1, -1)], axis=s.one(axis, axis, 0))
    return alike(s, parts) if follow else [s.offer(part) for part in parts][-1]


def split_alike(s, x):
    return split(s, x, follow=True)


def pad(s, x):
    axes = axes_of(s, x.rank) if s.opset >= 18 and s.chance(0.3) else None
    mode, amounts = (
        s.one(None, None, None, "edge", "reflect"),
        s.one((0,), (0, 0, 1), (0, 0, 1, 2), (0, 0, 1, -1)),
    )
    pads = [formula(s, 1) if s.chance(0.04) else s.one(*amounts) for _ in range(2 * len(axes or x.shape))]
    value = s.constant(s.one(0, 0, -0.0, 1), x.dtype) if s.chance(0.4) else None
    require(pads)
    return s.op("Pad", x, vector(s, pads), value, axes, mode=mode)


def resize(s, x):
    require(x.rank >= 2 and x.dtype == np.float32)
    if s.opset < 11:
        scales = s.constant([1] * (x.rank - 1) + [s.one(1, 1, 2, 1.25)], np.float32)
        return s.op("Resize" if s.opset == 10 else "Upsample", x, scales, mode=s.one("nearest", "linear"))
    empty = s.constant([], np.float32) if s.opset < 13 else None
    mode = {
        "mode": s.one("nearest", "linear"),
        "coordinate_transformation_mode": s.one(None, "asymmetric", "align_corners"),
    }
    if s.chance(0.5):
        return s.op(
            "Resize",
            x,
            empty,
            s.constant([1] * (x.rank - 1) + [s.one(1, 1, 2, 0.5, 1.25)], np.float32),
            **mode,
        )
    sizes = [entry(s, x, axis) for axis in range(x.rank - 1)] + [s.one(entry(s, x, x.rank - 1), 3)]
    return s.op("Resize", x, empty, empty, vector(s, sizes), **mode)


def from_sizes(s, x):
    """A tensor that sizes alone give."""
    roll = s.random.random()
    if roll < 0.3:
        bounds = [scalar(s, formula(s)) if s.chance(p) else s.constant(s.one(0, 0, 1, 3)) for p in (0.3, 0.9)]
        return s.op("Range", *bounds, s.constant(s.one(1, 1, 2, -1, -2)))
    if roll < 0.55:
        return filled(s, vector(s, [formula(s, 1) for _ in range(s.one(1, 2))]), x.dtype, s.one(0, 1, 2))
    if roll < 0.65:
        return (
            s.op("Size", x) if s.chance(0.5) else s.op("ReduceProd", s.op("Shape", x), keepdims=s.one(0, 1))
        )
    if roll < 0.75 and s.opset >= 15:
        return s.op("Shape", x, start=s.random.randint(-5, 4), end=s.one(None, s.random.randint(-5, 5)))
    return vector(s, [formula(s, 3) if s.chance(0.8) else 2 for _ in range(s.one(1, 2, 3))])


def shape(s, x):
    return s.op("Shape", x)


def data_dependent(s, x):
    roll = s.random.random()
    if roll < 0.3:
        require(x.rank)
        return s.op("NonZero", x)
    if roll < 0.6:
        axis = axis_of(s, x.rank)
        return s.multi("TopK", 2, x, vector(s, [s.one(1, entry(s, x, axis))]), axis=axis)[s.one(0, 1)]
    require(x.dtype == np.int64 and x.rank == 1 and x.shape[0])
    s.sizes.append(s.op("Mod", s.op("Slice", x, [0], [1]), [4], fmod=s.one(0, 1)))
    return s.sizes[-1]


def indexed(s, x):
    axis = axis_of(s, x.rank)
    zeros = filled(s, s.op("Shape", x), np.int64, s.one(0, -1))
    match s.one("elements", "rows", "scatter", "compress", "triangle", "sum", "blocks", "one hot", "einsum"):
        case "elements":
            return s.op("GatherElements", x, zeros, axis=axis)
        case "rows":
            return s.op("GatherND", x, s.constant(np.zeros((2, s.random.randint(1, x.rank)))))
        case "scatter":
            return s.op("ScatterElements", x, zeros, filled(s, s.op("Shape", x), x.dtype, 1), axis=axis)
        case "compress":
            return s.op("Compress", x, s.constant([1, 0][: s.one(1, 2)], bool), axis=s.one(axis, None))
        case "triangle":
            return s.op("Trilu", x, s.constant(s.one(0, 1, -1)), upper=s.one(0, 1))
        case "sum":
            return s.op("CumSum", x, s.constant(axis), reverse=s.one(0, 1), exclusive=s.one(0, 1))
        case "blocks":
            return s.op(s.one("DepthToSpace", "SpaceToDepth"), x, blocksize=2)
        case "one hot":
            return s.op("OneHot", zeros, scalar(s, any_size(s)), s.constant([0, 1], x.dtype), axis=axis)
    letters = "abcde"[: x.rank]
    return s.op("Einsum", x, x, equation=f"{letters},{letters}->{letters[1:][:: s.one(1, -1)]}")


def constant(s, x):
    """The start of a chain that folds."""
    return s.constant(
        numbers(s.random, [s.one(1, 2, 3, 4) for _ in range(s.one(0, 1, 2, 2, 3))], x.dtype), x.dtype
    )


RECIPES = {
    **dict.fromkeys([reshape, from_sizes], 7),
    **dict.fromkeys([transpose, expand, slice_, concat, twice, reshape_back], 4),
    **dict.fromkeys([indexed, split_alike, unsqueeze, squeeze, slice_twice, pad, constant], 3),
    **dict.fromkeys([flatten, slice_tiles, select, gather, split, shape, data_dependent], 2),
    **dict.fromkeys([tile, resize, scatter, pad_twice, reshape_filled, merged_transpose], 1),
}
