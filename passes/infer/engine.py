"""Running inference, either from scratch over a whole graph or again for one op."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...ir.dims.expressions import INT64_MAX, Dim, Symbol, named, substitute, symbol_name, symbols, unknown
from ...ir.errors import OptionError, warn
from ...ir.graph.module import Module
from ...ir.graph.op import Op, is_opaque, is_standard
from ...ir.graph.region import Region, input_symbols
from ...ir.graph.schemas import disputed_attribute, violation
from ...ir.graph.value import ABSENT, MAX_ELEMENTS, Value, declared_type, set_declared, store, store_type
from ...ir.ops.base.facts import Facts, Inferred, RankError, ShapeError, claim, simpler
from ...ir.ops.base.lattice import contradicts, sharpest
from ...ir.ops.base.operator import operator_of
from ...ir.ops.kinds import BOUNDING
from ...ir.types.value_types import MAX_RANK, Shape, TensorType, Type, map_shapes
from ..options import Options
from . import regions
from .bounds import raise_lower_bounds
from .custom import custom_types

# What an attribute's value can make an inference function raise, such as too few strides or one of zero.
_BAD_VALUE = (IndexError, KeyError, ValueError, ZeroDivisionError)
_EARLY = 100
_LOOKAHEAD = 96


class Inference:
    """The facts of one main graph or function body. A fact may assume that the model runs."""

    def __init__(
        self, module: Module, root: Region, options: Options, *, trust_declared: bool = True
    ) -> None:
        self._module, self._root = module, root
        self._strict = bool(options.input_shapes)
        self._custom = {each.kind: each for each in options.shapes}
        self._forget = self._loops_run = False
        self._named: dict[str, Dim] = {}
        # Cleared when one declared shape proves stale, which makes the rest suspect.
        self._trust_declared = trust_declared and not options.input_shapes
        # The ops that cannot run, with the reason.
        self.failures: dict[Op, ShapeError] = {}
        self.loop_depth = 0

    def run(self, *, forget_constants: bool) -> None:
        """Infer everything from the inputs' declarations."""
        self._forget = forget_constants
        for param in self._root.params:
            declared = declared_type(param)
            # Each call of a function may pass other types.
            declared = declared if self._root is self._module.graph else None
            self.assign(param, Facts(map_shapes(declared, self._own_sizes)))
        ops = self._root.ops
        inputs = input_symbols(self._root)
        # A new bound on an input's dimension also helps earlier ops. Early in the walk, it restarts at once.
        allowance = len(ops) // 2 + _EARLY
        while (bounded_at := self._walk(ops, inputs, allowance)) is not None:
            if bounded_at >= allowance:
                self._walk(ops, set(), 0)
                break
            allowance -= bounded_at + 1
        self._forget = False

    def _walk(self, ops: list[Op], inputs: set[Symbol], stop_before: int) -> int | None:
        """Infer the ops in order. Returns the position of the last that bounded an input's dimension."""
        bounded_at = None
        for position, op in enumerate(ops):
            self.infer(op)
            if op.kind in BOUNDING and op.results and not inputs.isdisjoint(raise_lower_bounds(op)):
                bounded_at = position
                if position < stop_before:
                    break
        return bounded_at

    def _own_sizes(self, shape: Shape) -> Shape:
        """New symbols for each run, since a run narrows their bounds."""
        return tuple(map(self._size, shape))

    def _size(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        name = symbol_name(dim)
        return unknown() if name is None else self._named.setdefault(name, named(name))

    def assign(self, value: Value, facts: Facts) -> None:
        """Overwrite what is known about a value."""
        if value.type is not facts.type:
            store_type(value, facts.type)
        if value.contents is not facts.contents or value.fill is not facts.fill:
            store(value, "contents", facts.contents)
            store(value, "fill", facts.fill)
        if facts.tensor is not None or (self._forget and value.tensor is not None):
            store(value, "tensor", facts.tensor)
        elif value.tensor is not None:
            store(value, "type", TensorType(value.tensor.dtype, value.tensor.shape))
        if type(type_ := value.type) is TensorType and type_.shape:
            claim(value, type_.shape)
        if facts.contents is not None:
            claim(value, facts.contents, -MAX_ELEMENTS)

    def region(self, region: Region) -> None:
        for op in region.ops:
            self.infer(op)

    def infer(self, op: Op) -> None:
        """Infer an op and its regions from nothing but its operands."""
        if op.regions:
            regions.infer_regions(op, self)
        for index, facts in enumerate(self._facts(op)):
            self.assign(op.results[index], facts)
        if self._loops_run and op.regions:
            regions.stack_rows(op, self)

    def update(self, op: Op) -> list[Value]:
        """Infer an op again, and return the results about which more is now known. No fact is lost."""
        return [r for r, facts in zip(op.results, self._facts(op), strict=True) if _sharpen(r, facts)]

    def inherit(self, new: Value, old: Value) -> None:
        """What is true of a value is true of its replacement."""
        if new.tensor is None:
            _sharpen(new, Facts(old.type, old.contents, old.fill, old.tensor))
            if new.type is not None and new.producer is not None and new.producer.domain:
                # The next run may have no other way to determine the type.
                set_declared(new, new.type)

    def would_fail(self, op: Op, results: list[Value]) -> bool:
        """Whether an op that follows in the region gets the wrong rank if `op` gives these results."""
        ops, following, room = [], op.next, _LOOKAHEAD
        while not following.is_terminator and (room := room - _weight(following, room)) >= 0:
            ops.append(following)
            following = following.next
        types = {result: value.type for result, value in zip(op.results, results, strict=True)}
        with self.supposing(types, ops):
            failures = list(map(self.failures.get, ops))
        return any(isinstance(failure, RankError) and failure.is_certain for failure in failures)

    @contextlib.contextmanager
    def supposing(
        self, types: dict[Value, Type | None], ops: list[Op], *, loops_run: bool = False
    ) -> Iterator[None]:
        """Within this block, the ops have the facts that follow if some values have other types."""
        values = [*types, *(result for op in ops for result in op.results)]
        values += [v for op in ops for outer in op.regions for r in outer.regions() for v in r.values()]
        saved = [(value.type, value.contents, value.fill) for value in values]
        state = self.failures, self._strict, self._trust_declared, self._loops_run
        self.failures, self._strict, self._loops_run = {}, False, loops_run
        try:
            for value, type_ in types.items():
                store(value, "type", type_)
            for op in ops:
                self.infer(op)
            yield
        finally:
            self.failures, self._strict, self._trust_declared, self._loops_run = state
            for value, (type_, contents, fill) in zip(values, saved, strict=True):
                store(value, "type", type_)
                value.contents, value.fill = contents, fill

    def _facts(self, op: Op) -> list[Facts]:
        inferred = self._call(op)
        if len(op.results) == 1 and op.results[0].declared is None:
            if type(inferred) is TensorType:
                # Most ops pass on the type of another op's result, which has been checked.
                is_checked = op.operands and inferred is op.operands[0].type and op.operands[0].producer
                return [Facts(inferred) if is_checked else _bounded(Facts(inferred))]
            if type(inferred) is Facts and inferred.type is not None:
                return [_bounded(inferred)]
        items: list[Facts | Type | None] = inferred if isinstance(inferred, list) else [inferred]
        found = []
        for index, result in enumerate(op.results):
            item = items[index] if index < len(items) else None
            facts = item if isinstance(item, Facts) else Facts(item)
            if result.declared is not None or facts.type is None:
                facts = self._with_declared(op, result, facts)
            found.append(_bounded(facts))
        return found

    def _call(self, op: Op) -> Inferred:
        if self.failures:
            self.failures.pop(op, None)
        if op.kind in self._custom and (given := custom_types(self._custom[op.kind], op)) is not None:
            return given
        try:
            if self._forget and op.attributes and is_standard(op) and (name := disputed_attribute(op)):
                raise ValueError(f"its {name} has no meaning")
            if (inferred := operator_of(op).infer()) is not NotImplemented:
                return inferred
            if not is_opaque(op) and (not op.domain or op.domain.startswith("ai.onnx.ml")) and not op.regions:
                from .bridge import infer_types

                if (types := infer_types(op)) is None and op.region is not self._root:
                    raise ShapeError("onnx's inference rejects it", is_certain=False)
                return types
        except ShapeError as failure:
            if self._strict and op.region is self._module.graph:
                remedy = "give other shapes"
                raise OptionError(f"the input shapes do not fit {op.label}: {failure}; {remedy}") from None
            self.failures[op] = failure
        except (*_BAD_VALUE, TypeError, AttributeError) as failure:
            # An op that satisfies its schema causes the last two only through a bug of ours.
            fault = violation(op) or (repr(failure) if isinstance(failure, _BAD_VALUE) else None)
            if fault is None:
                raise
            warn(f"{op.label} is malformed and is left unchanged: {fault}", is_debug=True)
            self._set_aside(op)
        return None

    def _set_aside(self, malformed: Op) -> None:
        malformed.make_opaque()

    def _with_declared(self, op: Op, result: Value, facts: Facts) -> Facts:
        """Declarations are often stale, so they are used only where nothing can be inferred."""
        declared = declared_type(result)
        if declared is None or (result.declared is None and self._module.normalized):
            return facts
        if isinstance(facts.type, TensorType) and not facts.type.dtype and isinstance(declared, TensorType):
            return facts._replace(type=TensorType(declared.dtype, facts.type.shape))
        lacks_shape = op.domain and isinstance(facts.type, TensorType) and facts.type.shape is None
        if facts.type is not None and not lacks_shape:
            self._trust_declared = self._trust_declared and not contradicts(declared, facts.type)
            return facts
        if op.domain and self._is_stated(result):
            return Facts(sharpest(facts.type, map_shapes(declared, lambda shape: self._renewed(shape, op))))
        return Facts(sharpest(facts.type, self.believed(declared, op)))

    def _is_stated(self, result: Value) -> bool:
        """Whether the declaration comes from a program and not from a file, and no edit has outdated it."""
        if result.declared is None or result.declared.encoded is not None:
            return False
        return self._root.edits is None or not self._root.edits.values.get(result)

    def _renewed(self, shape: Shape, op: Op) -> Shape:
        """A shape from an earlier run in the symbols of this one. Those of the inputs keep their names."""
        current = {s for operand in op.operands for dim in operand.shape or () for s in symbols(dim)}

        def renew(dim: Dim) -> Dim:
            if not all(s.name in self._named if s.name else s in current for s in symbols(dim)):
                return unknown()
            return substitute(dim, {s: self._named[s.name] for s in symbols(dim) if s.name})

        return tuple(map(renew, shape))

    def believed(self, declared: Type | None, op: Op) -> Type | None:
        """The part of a declaration that can be trusted, for a value that an opaque op produces.

        Tools that make an input dynamic leave the old dimensions in value_info. So if the operands are
        dynamic, a declaration must have as many dynamic axes as they have unknowns, and a declared 1 is never
        trusted.
        """
        shapes = [operand.shape for operand in op.operands if operand is not ABSENT]
        varying = len({symbol for shape in shapes for dim in shape or () for symbol in symbols(dim)})
        if None in shapes:
            varying = MAX_RANK

        def believe(shape: Shape) -> Shape | None:
            if op in self.failures:
                return None
            is_current = self._trust_declared and sum(not isinstance(dim, int) for dim in shape) >= varying
            return tuple(
                dim if is_current and isinstance(dim, int) and not (varying and dim == 1) else unknown()
                for dim in shape
            )

        return map_shapes(declared, believe)


def _bounded(facts: Facts) -> Facts:
    """A chain of ops can double a rank or square a dimension at each step, but no real tensor does.

    Nor has one a negative size, as an op that cannot run may give.
    """
    type_ = facts.type
    if type(type_) is TensorType and type_.shape:
        if len(type_.shape) > MAX_RANK:
            return Facts(TensorType(type_.dtype), tensor=facts.tensor)
        for dim in type_.shape:
            if isinstance(dim, int) and not 0 <= dim <= INT64_MAX:
                return Facts(TensorType(type_.dtype))
    return facts


def _weight(op: Op, limit: int) -> int:
    """The number of ops in an op, counted no further than the limit."""
    count = 1
    for region in op.regions:
        inner = region.terminator.next
        while not inner.is_terminator and count <= limit:
            count, inner = count + _weight(inner, limit - count), inner.next
    return count


def _sharpen(value: Value, facts: Facts) -> bool:
    changed = False
    if facts.type != value.type and (type_ := sharpest(value.type, facts.type)) != value.type:
        store(value, "type", type_)
        changed = True
        claim(value, value.shape or ())
    old, new = value.contents, facts.contents
    if new is not None and new != old:
        merged = tuple(map(simpler, old, new)) if old is not None and len(old) == len(new) else new
        if merged != old:
            value.contents, changed = merged, True
            claim(value, merged, -MAX_ELEMENTS)
    if value.fill is None and facts.fill is not None:
        value.fill, changed = facts.fill, True
    if value.tensor is None and facts.tensor is not None:
        store(value, "tensor", facts.tensor)
        changed = True
    return changed
