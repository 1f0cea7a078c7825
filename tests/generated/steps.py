"""Recipes for steps, such as Floor, after arithmetic that lands on them or within one rounding of them."""

import math

import numpy as np
from generated import movement
from generated.operands import cast, constant_for
from generated.runtime import onnx_type
from generated.scope import require

_FACTORS = (3, 3, 5, 6, 7, 10, 10, 41, 49, 255, 0.1, 0.3, 1 / 3, 2, 1)


def whole(s, x):
    """Floats with no layer before them: x, or whole numbers from a constant or a shape."""
    roll = s.random.random()
    if roll < 0.2:
        numbers = s.random.choices(range(1, s.one(9, 65)), k=s.one(1, 3, 9, 20))
        return s.constant(numbers, x.dtype if x.is_float else np.float32)
    if roll < 0.3:
        return cast(s, s.op("Shape", x), np.float32)
    x = s.pick(lambda value: not value.layered) if x.layered else x
    return x if x.is_float else cast(s, x, s.one(np.float32, np.float32, np.float64))


def _apply(s, kind, x, number):
    other = constant_for(s, x, (number,), mixed=0) if s.chance(0.15) else s.constant(number, x.dtype)
    operands = (other, x) if kind in ("Add", "Mul") and s.chance(0.3) else (x, other)
    return s.op(kind, *operands, bounded=False)


def _times(s, x, factor):
    roll = s.random.random()
    if roll < 0.15:
        return s.op(
            "Mul", x, s.op("Reciprocal", s.constant(1 / factor, x.dtype), bounded=False), bounded=False
        )
    return _apply(s, "Mul", x, factor) if roll < 0.6 else _apply(s, "Div", x, 1 / factor)


def _moved(s, x):
    if s.chance(0.8) or not x.rank:
        return x
    recipes = movement.transpose, movement.unsqueeze, movement.flatten, movement.expand
    return s.one(*recipes)(s, x)


def there_and_back(s):
    """Two recipes that together would keep whole numbers whole, but for rounding."""
    factor, shift = s.one(*_FACTORS), s.one(0.1, 0.3, 1 / 3, 0.7, 1000.1)

    def plain(kind):
        return lambda s, x: s.op(kind, x, bounded=False)

    def by(kind, number):
        return lambda s, x: _apply(s, kind, x, number)

    return s.one(
        *[(lambda s, x: _times(s, x, 1 / factor), lambda s, x: _times(s, x, factor))] * 3,
        (by("Mul", factor), by("Div", factor)),
        (by("Add", shift), s.one(by("Sub", shift), by("Add", -shift), by("Add", 1 - shift))),
        (plain("Reciprocal"), plain("Reciprocal")),
        (plain("Log"), s.one(plain("Exp"), by("Div", math.log(2)), by("Mul", 1 / math.log(2)))),
        (plain("Sqrt"), s.one(by("Pow", 2), lambda s, x: s.op("Mul", x, x, bounded=False))),
    )


def chain(s, x):
    pairs = [there_and_back(s) for _ in range(s.one(1, 1, 2))]
    for each in [*(there for there, _ in pairs), *(back for _, back in pairs[:: s.one(-1, -1, 1)])]:
        x = _moved(s, each(s, x))
    return x


def step(s, x):
    kind = s.one(*"Floor Floor Ceil Round Sign Mod Cast Cast bool Less Greater Equal".split())
    if kind == "Round":
        x = _apply(s, "Add", x, 0.5)
    elif kind in ("Sign", "bool"):
        x = _apply(s, "Sub", x, s.one(1, 2, 3, 7))
    if kind in ("Cast", "bool"):
        return s.op("Cast", x, to=onnx_type(bool if kind == "bool" else s.one(np.int64, np.int32)))
    if kind == "Mod":
        return s.op(kind, x, s.constant(s.one(1, 2, 3), x.dtype), fmod=1)
    if kind in ("Less", "Greater", "Equal"):
        kind += "OrEqual" * (kind != "Equal" and s.opset >= 12 and s.chance(0.4))
        return s.op(kind, x, s.constant(s.one(1, 2, 3, 7), x.dtype))
    return s.op(kind, x)


def stepped(s, x):
    y = chain(s, whole(s, x))
    require(y.rank is not None)
    if s.chance(0.2):
        s.offer(step(s, y))
    return step(s, y)


RECIPES = {stepped: 4}
