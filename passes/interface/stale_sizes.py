"""Finding the op that still holds an input's old size after `input_shapes` has changed it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from ...ir.dims.expressions import Dim
from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import Value, declared_type, store
from ...ir.types.value_types import Declaration, Shape, TensorType, Type, map_shapes
from ..infer.engine import Inference
from ..options import Options

# The sizes that are tried, as a fraction of the old one and an addend.
_CHANGES = ((2, 1, 0), (1, 1, 1), (1, 2, 0))
# The shapes of each op's first operand and first result.
_Shapes: TypeAlias = "dict[Op, tuple[Shape | None, Shape | None]]"


def check_new_shapes(module: Module, options: Options, old_types: Mapping[Value, Type | None]) -> None:
    """Raise `OptionError` if the model does not work with the shapes that its inputs now declare."""
    has_new_batch = any(_is_new_batch(old, declared_type(param)) for param, old in old_types.items())
    try:
        Inference(module, module.graph, options).run(forget_constants=True)
        _check_resizable(module, old_types)
    except OptionError as failure:
        if not has_new_batch:
            raise
        raise OptionError(f"{failure}, or change a fixed batch size with --batch") from None


def _is_new_batch(old: Type | None, new: Type | None) -> bool:
    """Whether a tensor of samples has lost the fixed size of its first axis."""
    if not (isinstance(old, TensorType) and isinstance(new, TensorType) and old.shape and new.shape):
        return False
    return len(old.shape) > 1 and isinstance(old.shape[0], int) and old.shape[0] != new.shape[0]


def _check_resizable(module: Module, old_types: Mapping[Value, Type | None]) -> None:
    """Raise `OptionError` if the model works only at a dimension that an input no longer has.

    A dimension that became dynamic is tried with a few numbers. An op has the old one built in if they all
    fail, or if it keeps the old dimension on an axis that should change.
    """
    olds: dict[Dim, int] = {}
    types = {param: param.declared.type for param in module.graph.params if param.declared}
    before = dict(types)
    for param, new in types.items():
        old = old_types.get(param)
        if isinstance(old, TensorType) and isinstance(new, TensorType) and old.shape and new.shape:
            pairs = list(zip(old.shape, new.shape, strict=True))
            olds.update((now, was) for was, now in pairs if isinstance(was, int) and not isinstance(now, int))
            before[param] = TensorType(
                new.dtype, tuple(was if isinstance(was, int) else now for was, now in pairs)
            )
    if before == types:
        return
    original, fault = _infer(module, before)
    if fault is not None:
        return

    faults = []
    # All sizes change together, since the sides of an image may have to stay equal.
    for times, over, plus in _CHANGES:
        sizes = {dim: (old * times // over + plus) or 3 for dim, old in olds.items()}
        shapes, fault = _infer(module, {param: _with_sizes(type_, sizes) for param, type_ in types.items()})
        if (fault := fault or _holder(original, shapes)) is None:
            return
        faults.append(fault)
    raise OptionError(f"the old input size is built into {faults[0]}; export the model with the new size")


def _with_sizes(type_: Type | None, sizes: Mapping[Dim, int]) -> Type | None:
    return map_shapes(type_, lambda shape: tuple(sizes.get(dim, dim) for dim in shape))


def _infer(module: Module, types: Mapping[Value, Type | None]) -> tuple[_Shapes, str | None]:
    """The shapes under other input types, and the first op of the main graph that then fails."""
    graph = module.graph
    declared = {param: param.declared for param in types}
    for param, type_ in types.items():
        param.declared = Declaration(type_)
    inference = Inference(module, graph, Options(), trust_declared=False)
    inference.run(forget_constants=True)
    shapes = {op: (op.operand(0).shape, op.result.shape) for op in graph.ops if op.results}
    for param, declaration in declared.items():
        param.declared = declaration
        store(param, "type", declaration.type if declaration else None)
    failing = (op for op in inference.failures if op.region is graph)
    return shapes, next((f"{op.label} ({inference.failures[op]})" for op in failing), None)


def _holder(old: _Shapes, new: _Shapes) -> str | None:
    """A Reshape such as `[1, -1]`, or a Resize, that runs but keeps the old size on a leading axis."""
    for op, (source, result) in new.items():
        old_source, old_result = old[op]
        if op.kind not in ("Reshape", "Resize") or not (source and result and old_source and old_result):
            continue
        axes = zip(source, result, old_source, old_result, strict=False)
        for axis, (size, given, old_size, old_given) in enumerate(axes):
            if old_size != old_given or (op.kind == "Resize" and axis > 1):
                break
            is_next = (result[axis + 1 : axis + 2], old_result[axis + 1 : axis + 2]) == ((size,), (old_size,))
            if size != old_size == given and isinstance(given, int) and not is_next:
                return f"{op.label} (it gives {given} on axis {axis}, where its operand has {size})"
    return None
