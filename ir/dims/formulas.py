"""The names of input dimensions that are formulas, such as `past + seq`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

from .expressions import Dim, named

_ARITHMETIC: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
LONGEST_FORMULA = 200


def formula(text: str, *, slash_floors: bool = False) -> Dim | None:
    """The dimension that a text such as `(h - 1)//2` describes, or None if it is not such arithmetic.

    It is what the text suggests, and proves nothing. `slash_floors` reads `/` as `//`.
    """

    def term(node: ast.expr) -> Dim:
        match node:
            case ast.Name(name):
                return named(name)
            case ast.Constant(number) if type(number) is int:
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -term(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](term(left), term(right))
            case ast.BinOp(left, ast.FloorDiv() | ast.Div() as sign, right):
                is_floored = slash_floors or isinstance(sign, ast.FloorDiv)
                if is_floored and isinstance(divisor := term(right), int) and divisor:
                    return term(left) // divisor
        raise ValueError("not a formula")

    try:
        return term(ast.parse(text.strip(), mode="eval").body) if len(text) <= LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
