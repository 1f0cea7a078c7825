"""The pass `int32`: indices and sizes in 32 bits, wherever the schemas and onnxruntime allow that."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import numpy as np

from ....ir.dims.expressions import at_least
from ....ir.errors import OptionError
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.value import Value
from ....ir.ops.clip import bounds_of
from ....ir.ops.kinds import MOVEMENT
from ....ir.tensors.tensor import SMALL, Tensor
from ....ir.types.dtypes import INTEGER_RANGES, DType
from ...options import Options
from ..opset.gaps import data_position, has_kernel
from .calls import infer_through_calls
from .casts import retype
from .units import Narrowing, Unit, units_of

_CHANGE = Narrowing(DType.INT64, DType.INT32)
_LEAST, _MOST = INTEGER_RANGES[DType.INT32]
# The bits would change, or onnxruntime has kernels for only some combinations of types.
_FIXED = ("BitCast", "OneHot")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_MAX_MOVES = 8
Interval = tuple[float, float]


def to_int32(options: Options, module: Module) -> None:
    roots = infer_through_calls(module, options)
    chosen = [unit for unit in units_of(module, roots, _CHANGE) if _is_possible(unit)]
    # Cast takes no sequence, so a sequence keeps its type.
    chosen = [unit for unit in chosen if all(value.dtype for value in unit.values)]
    for unit in chosen:
        _clamp_slice_bounds(unit)
    infer_through_calls(module, options)
    bounds = _Bounds()
    if misfits := [
        unit.op.label for unit in chosen if not all(map(bounds.fits, [*unit.operands, *unit.makes]))
    ]:
        shown = ", ".join(list(dict.fromkeys(misfits))[:5])
        raise OptionError(f"cannot compute {shown} in int32, since a value does not fit; leave out --int32")
    retype(module, roots, _CHANGE, chosen, frozenset())


def _is_possible(unit: Unit) -> bool:
    op = unit.op
    if any(value.kept for value in unit.makes) or op.op_type in _FIXED:
        return False
    if op.kind == "Constant":
        return _Bounds().fits(op.result)
    is_data = not unit.passes and (op, data_position(op.op_type)) in unit.reads
    return not is_data or has_kernel(op.op_type, DType.INT32, op.version)


def _only_bounds_slices(op: Op, index: int, reach: int = _MAX_MOVES) -> bool:
    """Whether this operand ends up as nothing but the start, end or step of a Slice."""
    if op.kind == "Slice" and index:
        return True
    is_moved = op.kind in ("Concat", "Where") or (op.kind in MOVEMENT and not index)
    uses: Iterable[tuple[Op, int]] = (use for result in op.results for use in result.uses)
    return is_moved and reach > 0 and all(_only_bounds_slices(*use, reach - 1) for use in uses)


def _clamp_slice_bounds(unit: Unit) -> None:
    """onnxruntime reads the largest number of either type as "to the end", also when it steps backwards."""
    for op, index in unit.reads:
        old = op.operands[index]
        if old.tensor is None or old.tensor.nbytes > SMALL or not _only_bounds_slices(op, index):
            continue
        numbers = old.tensor.array()
        is_largest = np.isin(numbers, (_MOST, INTEGER_RANGES[DType.INT64][1]))
        clamped = np.where(is_largest, _MOST, numbers.clip(_LEAST, _MOST - 1))
        if (clamped != numbers).any():
            op.raw_set_operand(index, RawBuilder(op).constant(clamped, DType.INT64))
            if old.is_constant and old.home is not None and not old.uses and not old.kept:
                del old.home.initializers[old]


class _Bounds:
    """Bounds that follow from constants, narrow types and clamps. Any other value is assumed to fit."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval | None] = {}

    def fits(self, value: Value) -> bool:
        """It must be asked in program order."""
        if any(at_least(item, _MOST + 1) or at_least(_LEAST - 1, item) for item in value.contents or ()):
            return False
        if value not in self._known:
            self._known[value] = self._interval(value)
        low, high = self._known[value] or (0, 0)
        return low >= _LEAST and high <= _MOST

    def _interval(self, value: Value) -> Interval | None:
        if value.tensor is not None:
            return _extremes(value.tensor)
        if value.fill is not None:
            return value.fill.item(), value.fill.item()
        if (op := value.producer) is None:
            return None
        if op.kind == "Cast" and 0 < op.operands[0].dtype.bits <= 16:
            return INTEGER_RANGES.get(op.operands[0].dtype)
        parts = [self._known.get(operand) for operand in op.operands]
        if op.kind in _ARITHMETIC and parts[0] and parts[1]:
            corners = [_ARITHMETIC[op.kind](float(a), b) for a, b in itertools.product(parts[0], parts[1])]
            return min(corners), max(corners)
        if op.kind in MOVEMENT and op.kind != "Concat":
            return parts[0]
        low, high = bounds_of(value)
        return (low, high) if max(-low, high) < math.ldexp(1, 62) else None


def _extremes(tensor: Tensor) -> Interval:
    parts = (np.frombuffer(chunk, np.int64) for chunk in tensor.chunks())
    ends = [int(end) for part in parts for end in (part.min(), part.max())]
    return min(ends, default=0), max(ends, default=0)
