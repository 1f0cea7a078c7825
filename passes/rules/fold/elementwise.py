"""Kernels in which each element of the result depends on one element of each operand."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.graph.op import Op
from ....ir.ops.base.kernels import (
    ALL,
    Deferred,
    Predicate,
    always,
    common_type,
    fits,
    folds,
    ieee,
    integral,
    is_float,
    never,
    ordered,
    whole,
    widened,
)
from ....ir.ops.base.refusal import require
from ....ir.tensors import pieces
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.windows import Window
from ....ir.types.dtypes import FLOATS, NATIVE, Array, DType

_BOOL = np.dtype(bool)
_CASTABLE = NATIVE | {DType.BFLOAT16}
_FLOAT_MAX = float(np.finfo(np.float32).max)
# In multiplications, what one element costs when it goes through a Python call.
_PYTHON_CALL = 256


def _is_of(dtype: np.dtype[Any], kinds: str) -> bool:
    """`kinds` are NumPy's letters: f, i, u, b and O."""
    return "f" in kinds if is_float(dtype) else dtype.kind != "f" and dtype.kind in kinds


def _elementwise(function: Callable[..., Any], dtype: Any, *operands: Array, lazy: bool = True) -> Deferred:
    """`function` over the op's first operands, which may have gained axes of size 1."""
    shapes, over_windows = [operand.shape for operand in operands], pieces.elementwise(function)

    def piece(window: Window, *sources: Tensor) -> Any:
        pairs = zip(sources, shapes, strict=False)
        return over_windows(window, *(t if t.shape == shape else t.reshaped(shape) for t, shape in pairs))

    return Deferred(np.broadcast_shapes(*shapes), dtype, lambda: function(*operands), lazy, piece=piece)


def mapped(
    function: Callable[..., Any], kinds: str, *operands: Array, to: Any = None, lazy: bool = True
) -> Deferred:
    """`function` over broadcast operands of one type."""
    dtype = common_type(*operands)
    require(_is_of(dtype, kinds), "the operator is not defined for this type")
    result = dtype if to is None else to

    def compute(*arrays: Array) -> Any:
        if any(array.ndim for array in arrays):
            return function(*map(widened, arrays))
        # NumPy 1 takes a scalar to 64 bits when it meets a Python number, and a uint64 even to float64.
        return np.reshape(function(*(widened(array).reshape(1) for array in arrays)), ())

    return _elementwise(compute, result, *operands, lazy=lazy)


def _aligned(a: Array, b: Array, broadcast: int, axis: int | None) -> Array:
    """Before opset 7, the second operand's dimensions match those of the first from `axis` on."""
    if not broadcast or axis is None or b.size == 1:
        return b
    require(0 <= axis <= a.ndim - b.ndim, f"axis {axis} is out of range")
    return b.reshape(b.shape + (1,) * (a.ndim - b.ndim - axis))


def _unary(kind: str, function: Callable[..., Any], kinds: str, exact: Predicate, to: Any = None) -> None:
    @folds(kind, exact=exact, data=1)
    def unary(x: Array, **attributes: Any) -> Deferred:
        bound = functools.partial(function, **attributes)
        plan = mapped(bound, kinds, x, to=to)
        if attributes:
            bound(widened(np.ones(1, x.dtype)))  # a wrong attribute must fail now, and not in a recipe
        slow = kind in ("Erf", "Gelu")
        return plan._replace(lazy=False, work=x.size * _PYTHON_CALL) if slow else plan


def _binary(kind: str, function: Callable[..., Any], kinds: str, exact: Predicate, to: Any = None) -> None:
    @folds(kind, exact=exact, data=2)
    def binary(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
        return mapped(function, kinds, a, _aligned(a, b, broadcast, axis), to=to)


def _variadic(kind: str, function: Callable[..., Any], kinds: str, exact: Predicate) -> None:
    @folds(kind, exact=exact, data=ALL)
    def variadic(*operands: Array) -> Deferred:
        return mapped(lambda *arrays: function(arrays), kinds, *operands)


def _sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _erf(x: Array) -> Any:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _gelu(x: Array, approximate: str = "none") -> Any:
    require(approximate in ("none", "tanh"), "the approximation is unknown")
    if approximate == "none":
        return 0.5 * x * (1 + _erf(x / math.sqrt(2)))
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _selu(x: Array, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _is_inf(x: Array, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


def _shrink(x: Array, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


_ROUNDED: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in "Cos Cosh Exp Expm1 Log Log1p Sin Sinh Tan Tanh".split()},
    **{f"A{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tanh".split()},
    "Celu": lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)),
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
    "ai.graphcore::Scale": lambda x, scale: x * scale,
}
for _kind, _function in _ROUNDED.items():
    _unary(_kind, _function, "f", never)
for _kind, _function in {"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Sqrt": np.sqrt}.items():
    _unary(_kind, _function, "f", ieee)
_unary("Abs", np.abs, "fiu", ieee)
_unary("BitwiseNot", np.invert, "iu", always)
_unary("IsInf", _is_inf, "f", ieee, _BOOL)
_unary("IsNaN", np.isnan, "f", ieee, _BOOL)
_unary("Neg", np.negative, "fi", ieee)
_unary("Not", np.logical_not, "b", always)
_unary("Reciprocal", np.reciprocal, "f", ieee)
_unary("Relu", lambda x: np.maximum(x, 0), "fi", ordered)
_unary("Sign", np.sign, "fiu", ordered)

for _kind, _function in {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}.items():
    _binary(_kind, _function, "fiu", ieee)
for _kind in ("And", "Or", "Xor"):
    _binary(_kind, getattr(np, f"logical_{_kind.lower()}"), "b", always)
    _binary(f"Bitwise{_kind}", getattr(np, f"bitwise_{_kind.lower()}"), "iu", always)
for _kind in ("Greater", "Less"):
    _binary(_kind, getattr(np, _kind.lower()), "fiu", ieee, _BOOL)
    _binary(f"{_kind}OrEqual", getattr(np, f"{_kind.lower()}_equal"), "fiu", ieee, _BOOL)
_binary("Equal", np.equal, "fiubO", ieee, _BOOL)

_variadic("Max", functools.partial(functools.reduce, np.maximum), "fiu", ordered)
_variadic("Min", functools.partial(functools.reduce, np.minimum), "fiu", ordered)
_variadic("Sum", functools.partial(functools.reduce, np.add), "f", ieee)
_variadic("Mean", lambda arrays: functools.reduce(np.add, arrays) / len(arrays), "f", never)


def _division(a: Array, b: Array, function: Callable[[Array, Array], Any]) -> Deferred:
    def checked(a: Array, b: Array) -> Any:
        require(b.all(), "it divides an integer by zero")
        if a.dtype.kind == "i":
            require(not ((b == -1) & (a == np.iinfo(a.dtype).min)).any(), "an integer overflows")
        return function(a, b)

    return mapped(function, "f", a, b) if is_float(a.dtype) else mapped(checked, "iu", a, b, lazy=False)


@folds("Div", exact=ieee, data=2)
def divide(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
    """Integers round toward zero."""
    function = np.divide if is_float(a.dtype) else lambda a, b: (a - np.fmod(a, b)) // b
    return _division(a, _aligned(a, b, broadcast, axis), function)


@folds("Mod", exact=ieee, data=2)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Deferred:
    """The remainder has the sign of the dividend with `fmod`, else that of the divisor."""
    return _division(a, b, np.fmod if fmod else np.mod)


@folds("ai.graphcore::Fmod", exact=ieee, data=2)
def c_remainder(a: Array, b: Array) -> Deferred:
    return _division(a, b, np.fmod)


@folds("Pow", exact=integral, data=2)
def power(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
    b = _aligned(a, b, broadcast, axis)
    require(_is_of(a.dtype, "fi") and _is_of(b.dtype, "fiu"), "the operator is not defined for this type")

    def compute(a: Array, b: Array) -> Any:
        # `np.power` takes a square root for 0.5, which differs at minus zero and minus infinity.
        result = np.asarray(np.float_power(widened(a), widened(b)))
        if is_float(a.dtype):
            return result
        require((result == np.trunc(result)).all(), "the power of an integer is not a whole number")
        return whole(result, a.dtype)

    return _elementwise(compute, a.dtype, a, b, lazy=is_float(a.dtype))


@folds("BitShift", exact=always, data=2)
def bit_shift(a: Array, b: Array, *, direction: str) -> Deferred:
    shift = {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction]

    def checked(a: Array, b: Array) -> Any:
        require(((b >= 0) & (b < 8 * a.itemsize)).all(), "it shifts by more than the type's width")
        return shift(a, b)

    return mapped(checked, "iu", a, b, lazy=False)


@folds("BitShift", since=28, exact=always, data=2)
def unbounded_bit_shift(a: Array, b: Array, *, direction: str) -> Deferred:
    """NumPy, too, leaves only the sign of a right shift when the count is negative or too large."""
    return mapped({"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction], "iu", a, b)


@folds("StringConcat", exact=always)
def string_concat(a: Array, b: Array) -> Deferred:
    return mapped(np.add, "O", a, b)


@folds("PRelu", since=7, data=2)
def parametric_relu(x: Array, slope: Array) -> Deferred:
    return mapped(lambda x, slope: np.where(x < 0, x * slope, x), "fiu", x, slope)


@folds("Clip", since=11, exact=ordered, data=1)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Deferred:
    """An omitted bound is the type's largest finite number. The upper bound wins over the lower."""
    bounds = [bound for bound in (low, high) if bound is not None]
    common_type(x, *bounds)
    require(all(b.size == 1 and not np.isnan(b).any() for b in bounds), "a bound is not a single number")
    if x.dtype.kind in "iu":
        least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        most = np.nextafter(np.array(np.inf, x.dtype), np.array(0, x.dtype)).item()
        least = -most
    return clip_by_attributes(
        x, min=least if low is None else low.item(), max=most if high is None else high.item()
    )


@folds("Clip", exact=ordered, data=1)
def clip_by_attributes(x: Array, *, min: float = -_FLOAT_MAX, max: float = _FLOAT_MAX) -> Deferred:
    return mapped(lambda x: np.minimum(np.maximum(x, min), max), "fiu", x)


# onnxruntime's Where may turn -0.0 into 0.0.
@folds("Where", exact=lambda op: op.operand(1).dtype not in FLOATS or ordered(op), data=3)
def where(condition: Array, a: Array, b: Array) -> Deferred:
    require(condition.dtype == _BOOL, "the condition is not boolean")
    return _elementwise(np.where, common_type(a, b), condition, a, b)


def cast_target(op: Op) -> DType:
    to = op.operand(1).dtype if op.kind == "CastLike" else op.attr("to", 0)
    return DType.__members__.get(to, DType.UNDEFINED) if isinstance(to, str) else DType(to)


def _is_plain_cast(op: Op) -> bool:
    return op.operand(0).dtype in _CASTABLE and cast_target(op) in _CASTABLE


def _converted(x: Array, dtype: np.dtype[Any]) -> Deferred:
    truncates = is_float(x.dtype) and dtype.kind in "iu"

    def compute(x: Array) -> Array:
        source = widened(x)
        require(not truncates or fits(source, dtype), "a float is out of the integer type's range")
        # Runtimes go to the half types by way of float32.
        if dtype.itemsize == 2 and is_float(dtype) and x.dtype != np.float64:
            source = source.astype(np.float32, copy=False)
        return source.astype(dtype, copy=False)

    if x.dtype == dtype:
        return Deferred(x.shape, dtype, None)
    return _elementwise(compute, dtype, x, lazy=not truncates)


def _is_not_to_half(op: Op) -> bool:
    """onnxruntime skips the rounding where it computes the next op in float32 anyway."""
    return cast_target(op) not in (DType.FLOAT16, DType.BFLOAT16)


@folds("Cast", exact=_is_not_to_half, data=1, accepts=_is_plain_cast)
def cast(x: Array, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Deferred:
    """`saturate` and `round_mode` concern the 8-bit floats alone."""
    return _converted(x, (DType[to] if isinstance(to, str) else DType(to)).numpy)


@folds("CastLike", exact=_is_not_to_half, data=2, accepts=_is_plain_cast)
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Deferred:
    return _converted(x, like.dtype)
