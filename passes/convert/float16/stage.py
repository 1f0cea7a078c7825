"""The pass `float16`, and the ops that the user keeps out of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....ir.errors import OptionError, warn
from ....ir.graph.closure import closure
from ....ir.graph.module import Module
from ....ir.graph.op import Op, ops_inside
from ....ir.graph.schemas import first_opset
from ....ir.graph.value import Value
from ...observer import Observer, Rewrite, listening
from ...options import Options
from ..retyping.calls import infer_through_calls
from ..retyping.casts import retype
from ..retyping.units import Unit, units_of
from .choice import choose
from .estimation import Ranges
from .hazards import Hazards, Reason
from .measuring import measured_sizes
from .operators import HALVING, is_float32

# Before it, Cast names its type by a string.
_LEAST_OPSET = 6
# The bytes from which halving a constant is worth a Cast.
_LARGE = 1 << 18


class Float16(Observer):
    """Converts a module at the end of a run. Until then it follows the named ops through the rewrites."""

    def __init__(self, module: Module, options: Options) -> None:
        self._options, self._names = options, set(options.keep_float32)
        if 0 < (options.target_opset or module.opsets.get("", 0)) < _LEAST_OPSET:
            raise OptionError(f"float16 needs opset {_LEAST_OPSET} or later; raise it with --target-opset")
        ops = module.walk() if self._names else []
        known = {name for op in ops for name in _names_of(op)}
        for name in options.keep_float32:
            if name not in known and first_opset(name) is None:
                raise OptionError(
                    f"cannot keep '{name}' in float32: no operator, node or result has that name; "
                    "`onnxlathe print` shows the names"
                )
        self._kept = {op for op in ops if self._is_named(op)}
        # Inlining puts the name of the call in front of these.
        inner = [op for op in self._kept if op.region and op.region.root is not module.graph]
        self._endings = tuple(f"/{name}" for op in inner for name in _names_of(op) & self._names)

    def _is_named(self, op: Op) -> bool:
        return not self._names.isdisjoint(_names_of(op))

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        """An op that replaces a named op is kept in float32 as well."""
        if any(op in self._kept for op, _ in rewrite.erased):
            self._kept.update(rewrite.created)
        for op in rewrite.created:
            if self._is_named(op) or any(name.endswith(self._endings) for name in _names_of(op)):
                self._kept.add(op)

    def _all_kept(self, module: Module) -> set[Op]:
        """With the ops in their regions, and in the functions that they call."""

        def inside(op: Op) -> list[Op]:
            function = module.callee(op)
            return function.body.walk() if function else ops_inside(op)

        return set(closure((op for op in module.walk() if op in self._kept or self._is_named(op)), inside))

    def convert(self, module: Module) -> None:
        roots = infer_through_calls(module, self._options)
        units = units_of(module, roots, HALVING)
        options, ops = self._options, [op for root in roots for op in root.walk()]
        sampled = {} if options.ranges else measured_sizes(module, options.kernels)
        hazards = Hazards(module, ops, units, Ranges(module, roots, units, options.ranges or {}, sampled))
        kept = self._all_kept(module)
        barred = {unit: Reason.NAMED if unit.op in kept else hazards.reason(unit) for unit in units}
        chosen = choose(units, lambda unit: barred[unit] is not None)
        stored = _stored_in_half(barred, hazards)
        origin = "given" if options.ranges else "generated" if sampled else "no"
        for observer in listening(options.observers, "chose_float32"):
            observer.chose_float32(_left(ops, barred, chosen), origin)
        if not chosen and not stored:
            warn(
                "no float32 op of this model can be converted to float16 safely and usefully, so "
                "none is converted"
            )
            return
        retype(module, roots, HALVING, chosen, stored)


def _stored_in_half(barred: Mapping[Unit, Reason | None], hazards: Hazards) -> set[Value]:
    """The large constants that are stored in float16 although some op computes with them in float32."""
    reasons = {use: reason for unit, reason in barred.items() for use in unit.reads}

    def is_spared(value: Value) -> bool:
        if not value.is_constant or value.kept or value.tensor is None or value.tensor.nbytes < _LARGE:
            return False
        found = {reasons.get(use, Reason.FIXED) for use in value.uses}
        return all(reason is None or hazards.spares(value, reason) for reason in found)

    read = {value for unit, reason in barred.items() if reason for value in unit.operands}
    return set(filter(is_spared, read))


def _left(ops: Sequence[Op], barred: Mapping[Unit, Reason | None], chosen: Sequence[Unit]) -> dict[Op, str]:
    """The ops that go on computing in float32, with their reasons."""
    reasons = {unit.op: reason or Reason.CASTS for unit, reason in barred.items() if not unit.passes}
    converted = {unit.op for unit in chosen}
    return {
        op: reasons.get(op, Reason.FIXED).value
        for op in ops
        if op not in converted and not op.regions and any(map(is_float32, op.results))
    }


def _names_of(op: Op) -> set[str]:
    names = op.op_type, op.kind, op.name, *(result.name for result in op.results)
    return {name for name in names if name}
