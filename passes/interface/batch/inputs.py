"""Which axis of each input holds the batch."""

from __future__ import annotations

from collections import deque

from ....ir.dims.expressions import Dim
from ....ir.errors import OptionError
from ....ir.graph.op import Op
from ....ir.graph.region import Region, required_inputs
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import has_trait, operator_of, specified_map
from ....ir.ops.base.traits import Trait
from ....ir.ops.kinds import RESHAPES
from ....ir.types.dtypes import DType
from ...options import Options

# Sequences and recurrent states of this rank may have the batch second.
_SEQUENCE_RANK = 3
# An axis of one element has no identity in a Reshape, so only its first readers say what it is.
_NEAR, _FAR = 4, 256


def batch_axes(graph: Region, options: Options) -> dict[Value, int]:
    """The inputs of an inferred graph that have a batch axis, with that axis.

    All have the same batch size.
    """
    given = _given(graph, options)
    others = [param for param in required_inputs(graph) if param.shape and param.name not in given]
    axes = {param: axis for param in graph.params if (axis := given.get(param.name or "")) is not None}
    if not axes and others:
        first = next((param for param in others if param.rank != 1), others[0])
        axes[first] = int(_has_batch_second(first))
    sizes = {known_shape(param)[axis] for param, axis in axes.items()}
    if not sizes or 0 in sizes:
        raise OptionError("no input has a batch axis of known size; give its shape with --input-shapes")
    if len(sizes) > 1:
        raise OptionError("the axes in `batch_axes` differ in size; name those that hold the batch")
    (size,) = sizes
    for param in others:
        if param not in axes and (axis := _axis_of_size(param, size)) is not None:
            axes[param] = axis
    return axes


def _given(graph: Region, options: Options) -> dict[str, int | None]:
    params, given = {param.name: param for param in graph.params}, dict(options.batch_axes or {})
    for name, axis in given.items():
        if name not in params or params[name] in graph.initializers:
            raise OptionError(
                f"`batch_axes` names '{name}', which is not an input or has a default value; name an "
                "input without one"
            )
        rank = params[name].rank or 0
        if axis is not None and not (isinstance(axis, int) and -rank <= axis < rank):
            raise OptionError(
                f"input '{name}' has rank {rank}, so it has no axis {axis!r}; give another axis"
            )
        given[name] = axis and axis % rank
    return given


def _axis_of_size(param: Value, size: Dim) -> int | None:
    shape = known_shape(param)
    if all(not isinstance(dim, int) and not any(s.name for s in dim.symbols) for dim in (size, shape[0])):
        return 0
    if len(shape) == _SEQUENCE_RANK and shape[1] == size and (shape[0] != size or _has_batch_second(param)):
        return 1
    is_switch = shape == (1,) and (param.dtype == DType.BOOL or all(map(_is_argument, param.uses)))
    return 0 if shape[0] == size and not is_switch else None


def _is_argument(use: tuple[Op, int]) -> bool:
    found = specified_map(use[0])
    return found is not None and found.operands[use[1]] is None


def _has_batch_second(param: Value) -> bool:
    """Whether the model works along the first axis, as along time or layers, and not along the second."""
    shape = known_shape(param)
    if len(shape) != _SEQUENCE_RANK:
        return False
    if shape[0] == 1:
        return shape[1] == 1 and bool(_mixer(param, 0, _NEAR)) and not _mixer(param, 1, _NEAR)
    mixer = _mixer(param, 0, _FAR)
    if mixer is None or shape[1] == 1:
        return mixer is not None
    return _is_layer(mixer) and not _mixer(param, 1, _FAR)


def _is_layer(op: Op) -> bool:
    has_fixed_axes = not op.domain and operator_of(op).equation is not None and op.kind != "ConvInteger"
    return has_fixed_axes or has_trait(op, Trait.WEIGHS | Trait.RECURS)


def _mixer(start: Value, axis: int, reach: int) -> Op | None:
    """The nearest op that works along an axis, within a limited number of tensors downstream of `start`."""
    pending, seen = deque([(start, axis)]), {start}
    while pending and (reach := reach - 1) >= 0:
        value, axis = pending.popleft()
        for op, index in value.uses:
            found = specified_map(op)
            if found is None or not (labels := found.operands[index]):
                continue
            if labels[axis] in found.mixed and op.kind not in RESHAPES:
                return op
            for result, after in zip(op.results, found.results, strict=True):
                if labels[axis] in after and result not in seen:
                    seen.add(result)
                    pending.append((result, after.index(labels[axis])))
    return None
