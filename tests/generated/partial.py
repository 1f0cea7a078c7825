"""Recipes for chains of ops of which only a part is read, or that stand between Transposes."""

from generated.arithmetic import affine, binary, reduce, unary
from generated.layers import attention, convolution, linear, normalization, pool
from generated.movement import (
    concat,
    expand,
    gather,
    pad,
    reshape,
    resize,
    slice_,
    split,
    tile,
    transpose,
    unsqueeze,
)
from generated.operands import INT64_MAX, axis_of
from generated.scope import require


def _softmax(s, x):
    require(x.is_float and x.rank)
    return s.op("Softmax", x, axis=axis_of(s, x.rank))


def _residual(s, x):
    return s.op("Add", x, s.one(unary, affine, normalization, _softmax)(s, x))


_MOVES = (concat, expand, gather, pad, reshape, resize, slice_, split, tile, unsqueeze)
_LAYERS = (attention, convolution, linear, linear, normalization, pool)


def _chain(s, x, steps):
    for _ in range(s.one(1, 2, 2, 3)):
        x = s.one(*steps, affine, binary, reduce, unary, _softmax, _residual)(s, x)
        require(not x.is_sequence and x.rank)
    return x


def _part(s, x, axis):
    if s.chance(0.5):
        return s.op("Gather", x, s.constant(s.one(0, 0, -1, 1, [0], [1, 0], [-1, -2], [[0], [0]])), axis=axis)
    start, end = s.one((0, 1), (0, 2), (1, 2), (-1, INT64_MAX), (-2, INT64_MAX), (-2, -1), (1, INT64_MAX))
    return s.op("Slice", x, [start], [end], [axis])


def partly_read(s, x):
    x = _chain(s, x, (*_LAYERS, *_LAYERS, *_MOVES, transpose))
    axis = axis_of(s, x.rank)
    if s.chance(0.25):
        s.offer(_part(s, x, axis))
    return _part(s, x, axis)


def relaid(s, x):
    require(x.rank >= 2)
    perm = s.random.sample(range(x.rank), x.rank)
    y = _chain(s, s.op("Transpose", x, perm=perm), (*_MOVES, linear, normalization))
    back = [perm.index(axis) for axis in range(x.rank)]
    return s.op("Transpose", y, perm=back) if y.rank == x.rank and s.chance(0.7) else transpose(s, y)


RECIPES = {partly_read: 5, relaid: 4}
