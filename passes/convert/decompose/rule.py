"""The decorator that makes a function a decomposition, and small steps that many of them share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from ....ir.errors import OptionError
from ....ir.graph.op import Op, is_opaque
from ....ir.graph.schemas import violation
from ....ir.graph.value import Value
from ....ir.ops.base.axes import normal_axes
from ....ir.ops.base.construction import cast
from ....ir.ops.base.empty import reshaped_exactly
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.kernels import Refusal, require
from ....ir.ops.reshape import Reshape
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter
from ...rule import Outcome, Rule, RuleFunction

T = TypeVar("T")
_BROADCAST_EXTREMA_SINCE = 8


def decomposes(*kinds: str, exact: bool = False) -> Callable[[RuleFunction], Rule]:
    """Make a rule that is tried only on ops that are not allowed. It may raise a `Refusal`.

    Its new ops need not be allowed, since they are decomposed in turn. None of them may decompose back into
    the original operator.
    """

    def decorate(function: RuleFunction) -> Rule:
        @functools.wraps(function)
        def if_not_allowed(op: Op, build: Rewriter) -> Outcome:
            restrictions = build.restrictions
            if is_opaque(op) or not (objection := restrictions.objection(op)):
                return None
            try:
                outcome = function(op, build)
                if not outcome:
                    return None
                for new in build.change.created:
                    require(not (fault := violation(new)), f"{fault}")
                    is_again = (
                        new.kind == op.kind and not op.regions and restrictions.objection(new) == objection
                    )
                    require(not is_again, f"its decomposition needs {op.op_type} too")
                    restrictions.origins[new] = restrictions.origins.get(op, op.label)
            # The builder raises the second where a number has no type to take, or does not fit it.
            except (Refusal, OptionError) as refusal:
                restrictions.obstacles.setdefault(op, str(refusal))
                build.refuse(str(refusal))
                return None
            build.change.growth = 0  # the user asked for these ops, so they are outside the size budget
            return outcome

        return Rule(function.__name__, if_not_allowed, kinds, exact, NUMPY_BROADCASTING, "late", lowers=True)

    return decorate


def known(fact: T | None, what: str) -> T:
    if fact is None:
        raise Refusal(f"{what} is not known")
    return fact


def rank_of(x: Value) -> int:
    return known(x.rank, "the rank of its operand")


def dtype_of(x: Value) -> DType:
    return known(x.dtype or None, "the type of its operand")


def axis_of(x: Value, axis: int) -> int:
    """An axis of x, counted from the front."""
    return known(normal_axes([axis], rank_of(x)), "its axis")[0]


def static_size(x: Value, axis: int) -> int | None:
    size = x.shape[axis_of(x, axis)] if x.shape else None
    return size if isinstance(size, int) else None


def size_of(build: Rewriter, x: Value, axis: int | list[int]) -> Value:
    """The dimension of an axis as a scalar, or those of a list of axes as a vector."""
    return build.op("Gather", build.op("Shape", x), build.constant(axis, DType.INT64))


def reshaped(build: Rewriter, x: Value, target: Value) -> Value:
    """A Reshape to computed dimensions, any of which may be 0."""
    sizes = target.elements()
    if sizes is not None and Reshape(x, sizes, False).gives(x.shape, sizes):
        return build.op("Reshape", x, target)
    return reshaped_exactly(build, x, target, static_size(target, 0), build.opset)


def extremum(build: Rewriter, kind: str, x: Value, bound: float) -> Value:
    """The Max or Min of x and a number."""
    if build.opset >= _BROADCAST_EXTREMA_SINCE:
        return build.op(kind, x, bound)
    zeros = cast(build, build.op("Less", x, x), dtype_of(x))  # also where x is infinite or NaN
    return build.op(kind, x, build.op("Add", zeros, bound))


def widened(build: Rewriter, x: Value) -> Value:
    """x in float32 if it is a 16-bit float, in which sums and squares soon overflow."""
    return cast(build, x, DType.FLOAT) if x.dtype in (DType.FLOAT16, DType.BFLOAT16) else x


def narrowed(build: Rewriter, y: Value, like: Value) -> Value:
    """The inverse of `widened`."""
    return cast(build, y, like.dtype) if like.dtype else y


def scaled(build: Rewriter, x: Value, factor: float) -> Value:
    return x if factor == 1 else build.op("Mul", x, factor)
