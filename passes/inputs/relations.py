"""How the dynamic dimensions of a model's inputs depend on each other.

These are guesses, which are tried in the runtime. A wrong guess costs one run, and never affects the verdict.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ...ir.dims.expressions import Atom, Call, Dim, Expr, Symbol, from_atom, substitute, symbols, terms_of
from ...ir.dims.formulas import formula
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import Value
from ...ir.ops.concat import Concat
from ...ir.ops.kinds import BROADCASTING
from ...ir.types.value_types import Shape

# Each dependent dimension, in terms of the free ones.
Relations: TypeAlias = "dict[Atom, Dim]"
Equation: TypeAlias = "tuple[Dim, Dim]"

_PAST, _TOTAL = re.compile("past|cache", re.I), re.compile("total", re.I)
_MOST_SUMS = 4


def symbols_in(shapes: Sequence[Shape]) -> list[Symbol]:
    return list(dict.fromkeys(symbol for shape in shapes for dim in shape for symbol in symbols(dim)))


def batches_in(shapes: Sequence[Shape]) -> set[Symbol]:
    return set(symbols_in([shape[:1] for shape in shapes if len(shape) > 1]))


def _spelled(symbol: Symbol) -> Dim | None:
    """The expression that a name such as `past + seq` or `(h - 1)//2` describes."""
    if not symbol.name or symbol.name.isidentifier():
        return None
    return formula(symbol.name, slash_floors=True)


def pasts(params: Sequence[Value], sizes: Sequence[Symbol]) -> set[Symbol]:
    """The lengths of caches: named so, or those of inputs that a Concat extends into an output."""
    found = {size for size in sizes if _PAST.search(size.name or "") and _spelled(size) is None}
    for param in params:
        for op in param.users:
            is_kept = op.kind == "Concat" and any(user.is_terminator for user in op.result.users)
            if is_kept and op.operands[0] is param and param.shape:
                found.update(symbols(param.shape[Concat(op).axis % len(param.shape)]))
    return found


def readings(module: Module, shapes: Sequence[Shape], past: set[Symbol]) -> list[Relations]:
    """The ways to relate the inputs' dimensions, likeliest first. The module must be inferred."""
    sizes = symbols_in(shapes)
    batches = batches_in(shapes)
    spelled: Relations = {}
    for size in sizes:
        if (dim := _spelled(size)) is not None:
            spelled[size] = dim
    equations = list(dict.fromkeys(pair for op in module.walk() for pair in _equations(op)))
    forced = _solved(equations, set(sizes), {})
    # Exporters name a mask over old and new tokens `total`, or `past + 1` however many new ones there are.
    totals = [size for size in sizes if _TOTAL.search(size.name or "") and size not in past | set(spelled)]
    totals += [size for size in sizes if any(spelled.get(size) == from_atom(old) + 1 for old in past)]
    news = [size for size in sizes if size not in {*past, *batches, *totals, *spelled}]
    sums = itertools.product([size for size in sizes if size in past], news) if totals else ()
    found = [
        spelled | dict.fromkeys(totals, from_atom(old) + from_atom(new))
        for old, new in itertools.islice(sums, _MOST_SUMS)
    ]
    found += [_solved(equations, set(sizes), spelled), spelled | forced, spelled, {}]
    # A model may need two lengths to agree for a reason that inference does not see.
    lengths = [size for size in sizes if size not in batches]
    found.append({size: from_atom(lengths[0]) for size in lengths[1:]})
    # A recurrent state has its batch on an inner axis.
    outer = symbols_in([shape[:1] + shape[-1:] for shape in shapes])
    batch = next((from_atom(size) for size in sizes if size in batches), 1)
    return [*found, {size: batch for size in sizes if size not in outer}]


def _equations(op: Op) -> Iterator[Equation]:
    """Pairs of dimensions that are equal in an ordinary run, where neither is 1."""
    shapes = [operand.shape for operand in op.operands if operand.shape]
    for a, b in itertools.pairwise(shapes):
        if op.kind in BROADCASTING:
            yield from zip(reversed(a), reversed(b), strict=False)
        elif op.kind == "MatMul":
            yield a[-1], b[-2:][0]
        elif op.kind == "Concat":
            axis = Concat(op).axis % len(a)
            yield from (pair for index, pair in enumerate(zip(a, b, strict=False)) if index != axis)


def _solved(equations: list[Equation], sizes: set[Symbol], known: Relations) -> Relations:
    """Add each equation that gives one input dimension as a sum of others."""
    for a, b in equations:
        if a == b or a == 1 or b == 1:
            continue
        a, b = (substitute(_uncut(side), known) for side in (a, b))
        for side, other in ((b, a), (a, b)):
            size = side.atom if isinstance(side, Expr) else None
            is_sum = other != 0 and all(count > 0 for count in terms_of(other).values())
            if size in sizes and size is not None and is_sum and set(symbols(other)) <= sizes - {size}:
                known = {key: substitute(dim, {size: other}) for key, dim in known.items()} | {size: other}
                break
    return known


def _uncut(dim: Dim) -> Dim:
    """Of `min(mask, past + seq)`, which a slice makes, the lone dimension that was cut."""
    if isinstance(dim, Expr) and isinstance(call := dim.atom, Call) and call.function == "min":
        lone = [side for side in call.arguments if isinstance(side, Expr) and isinstance(side.atom, Symbol)]
        return lone[0] if lone else dim
    return dim
