"""The model's inputs and outputs: what users set before the passes, and what is declared after."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from ...ir.dims.expressions import Dim, names_a_size, symbols
from ...ir.errors import OptionError
from ...ir.graph.builder import tensor_type
from ...ir.graph.module import Module
from ...ir.graph.region import Port, Region, input_dims, required_inputs
from ...ir.graph.value import ABSENT, Value, declared_type, keep_type, set_declared, stated_shape, store
from ...ir.ops.base.lattice import contradicts
from ...ir.ops.base.operator import has_trait, operator_of
from ...ir.ops.base.traits import Trait
from ...ir.tensors.tensor import Tensor
from ...ir.types.value_types import Declaration, TensorType, Type, map_shapes, rank_only, retyped
from ...ir.wire import fields
from ...ir.wire.codec import LENGTH, bytes_field, int_field, split, without_fields
from ..options import Options
from .stale_sizes import check_new_shapes

_DIM = fields.TensorShapeDimension
_PATH_TO_DIMS = fields.Type.TENSOR_TYPE, fields.TypeTensor.SHAPE, fields.TensorShape.DIM
_MINUS_ONE = int_field(_DIM.DIM_VALUE, -1)


def prepare(module: Module, options: Options) -> None:
    """Apply the options that change the interface. One that does not fit changes nothing."""
    kept = {module.value(name) for name in options.keep}
    before = {param: (param.type, param.declared) for param in module.graph.params}
    shapes = _checked_shapes(options.input_shapes)
    stated = _forget_stated_shapes(module.graph) if shapes else {}
    try:
        _set_shapes(module.graph, {name: dims for name, dims in shapes.items() if name not in options.inputs})
        if options.inputs or options.outputs:
            from .cuts import cut

            cut(module, options, {name: dims for name, dims in shapes.items() if name in options.inputs})
            if shapes:  # the cut inferred the calls from the old inputs
                _forget_stated_shapes(module.graph)
        elif shapes:
            check_new_shapes(module, options, {param: type_ for param, (type_, _) in before.items()})
    except OptionError:
        for param, (type_, declared) in before.items():
            store(param, "type", type_)
            param.declared = declared
        for value, declaration in stated.items():
            value.declared = declaration
        raise
    if options.freeze_initializers:
        _freeze(module.graph)
    for region in module.regions():
        region.value_info = None
        _mark_kept(region, module, kept)
    keep_overwritten(module)
    module.normalized, module.imports, module.value_info_mode = True, [], options.value_info


def _forget_stated_shapes(graph: Region) -> dict[Value, Declaration]:
    """Inference trusts the shapes that a program gave a vendor op, but new input shapes make them stale."""
    stated = {}
    for result in (result for op in graph.walk() if op.domain for result in op.results):
        said = result.declared or Declaration(result.type)
        if said.encoded is None and said.type is not None:
            stated[result] = said
            result.declared = attrs.evolve(said, type=rank_only(said.type))
    return stated


def _mark_kept(region: Region, module: Module, kept: set[Value]) -> None:
    for value in region.values():
        if value.kept or kept or module.pinned:
            value.kept = value in kept or value.name in module.pinned
        if value.declared is None and not module.normalized and not value.is_constant:
            keep_type(value)
        if value.name in module.pinned and value.producer is None:
            store(value, "tensor", None)  # training may update it, and an annotation needs it to stay in use


def keep_overwritten(module: Module) -> None:
    """A value that an op updates in place must not become one with its equals."""
    for op in module.walk():
        if has_trait(op, Trait.OVERWRITES):
            for value in operator_of(op).overwritten:
                value.kept = value is not ABSENT


def _checked_shapes(given: object) -> dict[str, Sequence[int | str | None]]:
    if given is not None and not isinstance(given, Mapping):
        raise OptionError('`input_shapes` takes a mapping, such as {"x": [1, 3, "h", "w"]}')
    shapes: dict[str, Sequence[int | str | None]] = {}
    for name, dims in (given or {}).items():
        is_list = isinstance(dims, Sequence | np.ndarray) and not isinstance(dims, str)
        if not is_list or not all(isinstance(dim, int | np.integer | str | None) for dim in dims):
            raise OptionError(
                f'the shape of \'{name}\' must be a list of numbers and names, such as [1, 3, "h", "w"]'
            )
        shapes[name] = [_size(dim) for dim in dims]
    return shapes


def _size(dim: int | np.integer | str | None) -> int | str | None:
    if isinstance(dim, str) and not dim.isdecimal():
        return dim if names_a_size(dim) else None
    return None if dim is None or int(dim) < 0 else int(dim)


def _set_shapes(graph: Region, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
    """A dimension name that is given a number in one input has that number in the others too."""
    params = {param.name: param for param in graph.params}
    bound: dict[Dim, set[Dim]] = {}
    for name, dims in shapes.items():
        param = params.get(name)
        if param is None or not isinstance(param.type, TensorType):
            names = ", ".join(f"'{known}'" for known in params)
            raise OptionError(f"the model has no tensor input '{name}'; its inputs are {names}")
        old_shape, new = stated_shape(param), tensor_type(param.dtype, dims)
        if old_shape is not None and len(old_shape) != len(dims):
            reader = f", as {param.users[0].label} reads it" if param.uses else ""
            raise OptionError(
                f"input '{name}' has rank {len(old_shape)}{reader}; give that many dimensions, not "
                f"{len(dims)}"
            )
        default = graph.initializers.get(param)
        if default is not None and any(
            isinstance(d, int) and d != e for d, e in zip(dims, default.shape, strict=False)
        ):
            raise OptionError(f"input '{name}' has a default of shape {list(default.shape)}; give that shape")
        for was, now in zip(old_shape or (), new.shape or (), strict=False):
            if not isinstance(was, int) and all(symbol.name for symbol in symbols(now)):
                bound.setdefault(was, set()).add(now)
        _declare(param, new)
    follows = {was: sizes.pop() for was, sizes in bound.items() if len(sizes) == 1}
    for param in graph.params:
        said = declared_type(param)
        followed = map_shapes(said, lambda shape: tuple(follows.get(dim, dim) for dim in shape))
        if param.name not in shapes and followed != said:
            _declare(param, followed)


def _declare(value: Value, type_: Type | None) -> None:
    store(value, "type", type_)
    set_declared(value, type_)


def _freeze(graph: Region) -> None:
    for param in graph.params:
        if isinstance(data := graph.initializers.get(param), Tensor):
            param.make_constant(data)
    graph.raw_set_params(required_inputs(graph))


def finish(module: Module, options: Options, *, has_fault: bool) -> None:
    """Correct the declarations that are stale, that new input shapes outdate, or that hold a -1.

    An output of the main graph also gets the numbers that inference found for its other dimensions.
    If the model `has_fault` in code that never runs, inferred shapes would expose it, so none is added.
    """
    reshaped = bool(options.input_shapes)
    for region in module.graph.regions():
        is_main = region is module.graph
        # What a body declares of its outputs may rest on what it declares of its parameters.
        is_stale = not is_main and any(contradicts(declared_type(each), each.type) for each in region.params)
        for param in region.params:
            if param.declared is not None:
                inferred = param.declared.type if is_main else param.type
                param.declared = _corrected(param.declared, inferred, reshaped and not is_main)
        for index, (port, value) in enumerate(zip(region.ports, region.outputs, strict=True)):
            if (declared := port.declared) is not None:
                outdated = reshaped or (is_stale and not declared.is_binding)
                region.ports[index] = Port(port.name, _corrected(declared, value.type, outdated))

    if has_fault:
        module.value_info_mode = "none"
        return
    graph = module.graph
    inputs = input_dims(graph)
    graph.ports = [
        Port(port.name, port.declared and _sharpened(port.declared, value, inputs))
        for port, value in zip(graph.ports, graph.outputs, strict=True)
    ]


def _sharpened(declared: Declaration, value: Value, inputs: set[Dim]) -> Declaration:
    """Write only numbers, and never over an input's dimension name.

    Runtimes treat a formula as just a name.
    """
    said = declared.type
    if not isinstance(said, TensorType) or not said.shape or not value.shape or len(said.shape) != value.rank:
        return declared
    shape = tuple(
        new if isinstance(new, int) and new > 0 and old not in inputs else old
        for old, new in zip(said.shape, value.shape, strict=True)
    )
    if shape == said.shape:
        return declared
    encoded = declared.encoded and _with_numbers(declared.encoded, _PATH_TO_DIMS, iter(shape))
    return Declaration(TensorType(said.dtype, shape), encoded, declared.extra)


def _with_numbers(message: bytes, path: tuple[int, ...], dims: Iterator[Dim]) -> bytes:
    """An encoded type with the numbers among `dims` written in. Denotations and other names stay."""
    if not path:
        if not isinstance(size := next(dims, None), int):
            return message
        return int_field(_DIM.DIM_VALUE, size) + without_fields(message, _DIM.DIM_VALUE, _DIM.DIM_PARAM)
    parts = []
    for number, wire_type, payload, whole in split(message):
        is_on_path = (number, wire_type) == (path[0], LENGTH)
        parts.append(bytes_field(number, _with_numbers(payload, path[1:], dims)) if is_on_path else whole)
    return b"".join(parts)


def _corrected(declared: Declaration, inferred: Type | None, outdated: bool) -> Declaration:
    said = declared.type
    if outdated or contradicts(said, inferred):
        if isinstance(said, TensorType) and (not isinstance(inferred, TensorType) or inferred.shape is None):
            inferred = rank_only(said)
        if isinstance(said, TensorType) and isinstance(inferred, TensorType):
            inferred = TensorType(said.dtype, inferred.shape)
        elif isinstance(inferred, TensorType) and not inferred.dtype:
            inferred = None  # runtimes refuse a tensor type without an element type
        return retyped(declared, inferred or said)
    # onnx's inference treats a dimension of -1 as a real number.
    if declared.encoded is not None and _MINUS_ONE in declared.encoded:
        return attrs.evolve(declared, encoded=None)
    return declared


def order_initializers(region: Region) -> None:
    """In the order of their first use. Any other order can fragment a runtime's heap while it loads them."""

    def first_use(value: Value) -> float:
        users = (user.ancestor_in(region) for user, _ in value.uses)
        return min((user.order for user in users if user and not user.is_terminator), default=math.inf)

    for value in sorted(region.initializers, key=first_use):
        dict.__setitem__(region.initializers, value, dict.pop(region.initializers, value))
