"""The pass `float16`, and the ops that the user keeps out of it."""

from __future__ import annotations

import logging

from ....ir.errors import OptionError
from ....ir.graph.module import Module, opsets_of
from ....ir.graph.op import Op
from ....ir.graph.schemas import first_opset
from ...observer import Observer, Rewrite
from ...options import Options
from .calls import infer_through_calls
from .casts import retype
from .choice import choose
from .estimation import Ranges
from .hazards import Hazards
from .units import units_of

_log = logging.getLogger("onnxlathe")
# Before it, Cast names its type by a string.
_LEAST_OPSET = 6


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
        kept: set[Op] = set()
        pending = [op for op in module.walk() if op in self._kept or self._is_named(op)]
        while pending:
            if (op := pending.pop()) not in kept:
                kept.add(op)
                function = module.callee(op)
                pending += [
                    nested for inner in ([function.body] if function else op.regions) for nested in inner.ops
                ]
        return kept

    def convert(self, module: Module) -> None:
        roots = infer_through_calls(module, self._options)
        units = units_of(module, roots)
        ranges = Ranges(module, roots, units, self._options.ranges or {})
        hazards = Hazards(module, [op for root in roots for op in root.walk()], units, ranges)
        kept = self._all_kept(module)
        chosen = choose(units, lambda unit: unit.op in kept or unit in hazards)
        if not chosen:
            _log.warning(
                "no float32 op of this model can be converted to float16 safely and usefully, so "
                "none is converted"
            )
            return
        for root in roots:
            if "" not in opsets_of(root):
                opsets_of(root)[""] = max(opsets_of(other).get("", 0) for other in roots)
        retype(module, roots, chosen)


def _names_of(op: Op) -> set[str]:
    names = op.op_type, op.kind, op.name, *(result.name for result in op.results)
    return {name for name in names if name}
