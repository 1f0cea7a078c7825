"""Finding (x - mean) / sqrt(variance + epsilon) * scale + shift, starting from the square root."""

from __future__ import annotations

from typing import NamedTuple

from ....ir.dims.expressions import product as size_of
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.reductions import Reduce
from ....ir.types.value_types import static, with_rank
from .formulas import (
    Product,
    beside,
    is_about,
    product,
    products_around,
    scalar,
    scaled,
    squared,
    with_scalar,
)


class Normalized(NamedTuple):
    """`value` is x normalized over `axes`, multiplied by `scale` and shifted by `shift` if those exist."""

    value: Value
    x: Value
    axes: tuple[int, ...]
    epsilon: float
    scale: Value | None = None
    shift: Value | None = None


def _mean(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """The tensor that a value is the mean of, and the reduced axes, which must be kept with dimension 1."""
    op = value.producer
    if op is not None and op.kind == "GlobalAveragePool":
        x = op.operands[0]
        return (x, tuple(range(2, x.rank))) if x.rank and x.rank > 2 else None
    quotient = scaled(op)
    op = value.made_by("ReduceMean") if quotient is None else quotient[0].made_by("ReduceSum")
    if op is None or not Reduce(op).keeps_dims or not (axes := Reduce(op).axes):
        return None
    x = op.operands[0]
    if quotient is not None:
        count = size_of(known_shape(x)[axis] for axis in axes)
        if not isinstance(count, int) or not count or not is_about(quotient[1], 1 / count, x.dtype):
            return None
    return x, axes


def _unclamped(value: Value) -> Value:
    """The v of Max(v, 0) or Relu(v), and otherwise the value itself."""
    op = value.private_producer("Max", "Relu")
    return op.operands[0] if op is not None and len(op.operands) == 1 else beside(op, 0) or value


class _Variance(NamedTuple):
    """`value` is `squares`, which is mean(y * y), less the square of `mean` if there is one."""

    value: Value
    squares: Value
    y: Value
    axes: tuple[int, ...]
    mean: Value | None
    epsilon: float


def _variance(root: Op) -> _Variance | None:
    """The variance to which an epsilon is added under this root."""
    terms = with_scalar(root.operands[0].private_producer("Add"))
    if (padded := next(((term, epsilon) for term, epsilon in terms if epsilon > 0), None)) is None:
        return None
    squares, mean = _unclamped(padded[0]), None
    if difference := squares.private_producer("Sub"):
        squares, mean = difference.operands[0], squared(difference.operands[1])
    moment = _mean(squares) if squares.sole_user else None
    if moment is None or (y := squared(moment[0])) is None:
        return None
    if difference is not None and (mean is None or _mean(mean) != (y, moment[1])):
        return None
    return _Variance(padded[0], squares, y, moment[1], mean, padded[1])


def corrected_variance(root: Op) -> tuple[Value, Value] | None:
    """Under this root, a variance that is corrected by the mean of deviations, and the plain one in it."""
    found = _variance(root)
    return (found.value, found.squares) if found and found.mean and _centering(found.y, found.axes) else None


def normalizations(root: Op, *, centered: bool) -> list[Normalized]:
    """The normalizations that use this Sqrt or Pow, each with more of the scale and shift that follow."""
    exponent = 0.5 if root.kind == "Sqrt" else scalar(root, 1)
    if exponent not in (0.5, -0.5) or (variance := _variance(root)) is None:
        return []
    x, mean, axes, power = variance.y, variance.mean, variance.axes, -1 if exponent == 0.5 else 1
    if centering := _centering(x, axes):
        x, mean = centering.operands
    if centered != (mean is not None):
        return []
    bare = Normalized(root.result, x, axes, variance.epsilon)
    # The numerator may compute its own mean, in a different form from the one in the variance.
    numerators = [x]
    if mean is not None:
        subtractions = (user for user in x.users if user.kind == "Sub" and user.operands[0] is x)
        numerators = [user.result for user in subtractions if _centering(user.result, axes)]
    products = list(products_around(root.result, *numerators))
    found = [
        norm
        for whole in products
        for numerator in numerators
        if (norm := _times(bare, whole, {numerator: 1, root.result: power}))
    ]
    if not found and mean is not None:
        rate = _times(bare, products[-1], {root.result: power})
        return _distributed(rate, mean) if rate else []
    return [step for norm in found for step in with_shift(norm)]


def _centering(value: Value, axes: tuple[int, ...]) -> Op | None:
    """The producer of a value that is x - mean(x)."""
    op = value.made_by("Sub")
    return op if op is not None and _mean(op.operands[1]) == (op.operands[0], axes) else None


def _times(bare: Normalized, whole: Product, known: dict[Value, int]) -> Normalized | None:
    others = whole.besides(known)
    if others is None or len(others) > 1 or whole.coefficient != 1:
        return None
    return bare._replace(value=whole.value, scale=others[0] if others else None)


def with_shift(norm: Normalized) -> list[Normalized]:
    """The normalization, and then also with the Add that follows it."""
    op = norm.value.private_user("Add")
    if op is None:
        return [norm]
    return [norm, norm._replace(value=op.result, shift=op.operands[1 - op.operands.index(norm.value)])]


def _terms(op: Op, wanted: tuple[Value, ...], sign: int = 1, depth: int = 1) -> list[Product]:
    found = []
    for operand, own in zip(op.operands, (sign, sign if op.kind == "Add" else -sign), strict=True):
        if depth and (nested := operand.private_producer("Add", "Sub")):
            found += _terms(nested, wanted, own, depth - 1)
        else:
            term = product(operand, wanted)
            found.append(term._replace(coefficient=own * term.coefficient))
    return found


def _distributed(rate: Normalized, mean: Value) -> list[Normalized]:
    """TensorFlow's x * rate + (shift - mean * rate), where rate = scale / sqrt(variance + epsilon)."""
    x, factor = rate.x, rate.value
    if len(factor.uses) != 2:
        return []
    first = next((user for user in factor.users if user.kind == "Mul" and x in user.operands), None)
    total = first.result.private_user("Add", "Sub") if first and first.region is factor.region else None
    if total is None:
        return []
    terms = _terms(total, (x, mean, factor))
    expected = [(1, {x: 1, factor: 1}), (-1, {mean: 1, factor: 1})]
    present = [(term.coefficient, term.powers) for term in terms]
    if not all(term in present for term in expected):
        return []
    others = [term for term in terms if (term.coefficient, term.powers) not in expected]
    norm = rate._replace(value=total.result)
    if not others:
        return with_shift(norm)
    if others[0].coefficient != 1 or others[0].ops:
        return []
    return [norm._replace(shift=others[0].value)]


def spans(parameter: Value | None, x: Value, axes: tuple[int, ...]) -> bool:
    """Whether a scale or shift is absent, or has one element for each position along just these axes."""
    if parameter is None:
        return True
    if (shape := static(parameter.shape)) is None:
        return False
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(known_shape(x)))
    return with_rank(shape, len(wanted)) == wanted
