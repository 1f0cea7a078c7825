"""The axis maps of layers. Except in a matrix product, each axis has a fixed place."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from ...graph.op import Op
from ...graph.value import ABSENT
from ..base.axes import stated_axis
from ..base.axis_map import AxisMap, Layout, Rebuild, by_equation, from_right, is_end, mapped, rebuilt
from ..base.layers import is_inference_norm, padded_axes
from ..kinds import AXIS_EQUATIONS
from .maps import maps

# Any other attribute of Attention may tie a query to its position.
_POSITIONLESS = {
    "kv_num_heads",
    "q_num_heads",
    "qk_matmul_output_mode",
    "scale",
    "softcap",
    "softmax_precision",
}


@maps(*AXIS_EQUATIONS)
def listed(op: Op) -> AxisMap | None:
    return None if op.attr("layout") else by_equation(op, AXIS_EQUATIONS[op.kind])


def _spatial(op: Op, is_independent: Callable[[int], bool]) -> str:
    return " ".join(f"s{axis}" if is_independent(axis) else "*" for axis in range((op.result.rank or 0) - 2))


@maps("BatchNormalization")
def batch_normalization(op: Op) -> AxisMap | None:
    image = f"n c {_spatial(op, lambda _: True)}"
    return by_equation(op, f"{image}, c, c, c, c -> {image}") if is_inference_norm(op) else None


@maps("Conv", "ConvTranspose", "ConvInteger")
def convolution(op: Op) -> AxisMap | None:
    """n * h w, o * * * -> n o h w, where h and w are independent under a kernel of one element"""
    kernel, groups, padded = (op.operand(1).shape or ())[2:], op.attr("group", 1), padded_axes(op)
    strides = op.attr("strides", (1,) * len(kernel))
    if len(strides) != len(kernel) or len(kernel) + 2 != op.result.rank:
        return None
    if op.kind != "Conv":
        return by_equation(op, "n ... -> n ...")
    space = _spatial(op, lambda axis: kernel[axis] == strides[axis] == 1 and axis not in padded)
    if groups == 1:
        return by_equation(op, f"n * {space}, o ..., o -> n o {space}")
    if (op.operands[1].shape or ())[:2] == (groups, 1):
        return by_equation(
            op, f"n o {space}, o ..., o -> n o {space}", lambda new: rebuilt(op, group=new.shape[1])
        )
    return by_equation(op, f"n * {space} -> n * {space}")


@maps("Gemm")
def gemm(op: Op) -> AxisMap | None:
    a, b = "* m" if op.attr("transA") else "m *", "n *" if op.attr("transB") else "* n"
    return by_equation(op, f"{a}, {b}, ~m n -> m n")


@maps("MatMul", "MatMulInteger")
def matmul(op: Op) -> AxisMap | None:
    """b m *, b * n -> b m n. Against a matrix or vector, all other axes of the first factor are alike."""
    a, b = op.operands[0], op.operand(1)
    if not a.rank or not b.rank or any(each.rank for each in op.operands[2:3]):
        return None
    batch = tuple(range(max(a.rank, b.rank) - 2))
    m, k, n = range(len(batch), len(batch) + 3)
    first, second = from_right((*batch, m, k), a), from_right((*batch, k, n), b) if b.rank > 1 else (k,)
    zero_point = from_right((n,), op.operand(3)) if op.operand(3).rank == 1 else None
    if (op.operand(3).rank or 0) > 1:
        return None

    def plan(new: Layout) -> Rebuild | None:
        left, right, result = new.operands[0] or (), new.operands[1] or (), new.results[0]
        columns = right[-1:] if len(right) > 1 else ()
        if left[-1] != k or right[-1 - len(columns)] != k or new.operands[3:] not in ((), (zero_point,)):
            return None
        outer = max(left[:-2], right[:-2], key=len)
        is_aligned = is_end(left[:-2], outer) and is_end(right[:-2], outer)
        return rebuilt(op) if is_aligned and result == outer + left[-2:-1] + columns else None

    result = batch + (m,) * (a.rank > 1) + (n,) * (b.rank > 1)
    found = mapped(op, [first, second, None, zero_point], [result], [k], plan, runs=[(k, n)])
    return found and attrs.evolve(found, stretched=frozenset((0, 1, 3)))


@maps("Einsum")
def einsum(op: Op) -> AxisMap | None:
    left, arrow, result = op.attr("equation", "").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or not all(len(set(term)) == len(term) and "." not in term for term in terms):
        return None
    spaced = (" ".join(letter if letter in result else "*" for letter in term) for term in terms)
    return by_equation(op, f"{', '.join(spaced)} -> {' '.join(result)}")


@maps("Attention")
def attention(op: Op, *, sees_all: bool = False) -> AxisMap | None:
    """b h q *, b h * *, b h * * -> b h q *. A query is independent unless its position matters.

    `sees_all` gives the map for queries from which `is_causal` hides no key.
    """
    query, key = op.operands[0].shape or (), op.operand(1).shape or ()
    windows = (op.attr(name) for name in op.attributes.keys() - _POSITIONLESS - {"is_causal"})
    has_positions = any(size != -1 for size in windows) or (op.attr("is_causal") and not sees_all)
    q = "*" if has_positions or op.operand(6) is not ABSENT else "q"
    h = "h" if len(query) == 4 and query[1:2] == key[1:2] and "q_num_heads" not in op.attributes else "*"
    rows, cache = f"b {h} {q} *" if len(query) == 4 else f"b {q} *", f"b {h} * *"
    keys = cache if len(query) == 4 else "b * *"
    operands = f"{rows}, {keys}, {keys}, ~b {h} {q} *, {cache}, {cache}, b"
    equation = f"{operands} -> {rows}, {cache}, {cache}, b {h} {q} *"
    return by_equation(op, equation, (lambda _: rebuilt(op, is_causal=None)) if sees_all else None)


@maps("RotaryEmbedding")
def rotary_embedding(op: Op) -> AxisMap | None:
    x = "b s *" if op.result.rank == 3 else f"b {'*' if op.attr('num_heads') else 'h'} s *"
    return by_equation(op, f"{x}, {'b s *, b s *' if op.operand(3) is ABSENT else '-, -, b s'} -> {x}")


@maps("ReverseSequence")
def reverse_sequence(op: Op) -> AxisMap | None:
    rows = "* n ..." if op.attr("batch_axis", 1) else "n ..."
    return by_equation(op, f"{rows}, n -> {rows}")


@maps("OneHot")
def one_hot(op: Op) -> AxisMap | None:
    """a b -> a b *"""
    labels = [f"i{axis}" for axis in range(op.operands[0].rank or 0)]
    axis = stated_axis(op) % (len(labels) + 1)
    return by_equation(op, f"{' '.join(labels)} -> {' '.join([*labels[:axis], '*', *labels[axis:]])}")


@maps("ScatterElements", "Scatter")
def scatter_elements(op: Op) -> AxisMap | None:
    """b * d, b * d, b * d -> b * d. The indices may be shorter than the data along any axis."""
    data, indices = op.operands[0].shape or (), op.operand(1).shape or ()
    named = stated_axis(op) % max(len(data), 1)
    sizes = enumerate(zip(data, indices, strict=False))
    labels = " ".join(f"i{axis}" if a == b and axis != named else "*" for axis, (a, b) in sizes)
    return by_equation(op, f"{labels}, {labels}, {labels} -> {labels}")
