"""If, Loop and Scan. Their regions are inferred before their results, and `graph/control.py` reads them."""

from __future__ import annotations

from ..dims.expressions import Dim, Symbol, symbols, unknown
from ..graph.control import SCAN_WITHOUT_BATCH, Iteration, is_branch, runs_once, taken_branch, trip_count
from ..graph.op import Op
from ..graph.value import ABSENT, Value
from ..types.value_types import OptionalType, TensorType, Type, map_shapes, shapeless
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Facts, Inferred, axis_of, elements, like
from .base.history import NEGATIVE_SINCE
from .base.lattice import join
from .base.marks import lowers_from, raises_to
from .base.operator import operator
from .base.refusal import require
from .base.traits import Trait
from .sequences import Forwarding


@operator("If", Trait.TRACKED)
class If(Forwarding):
    def infer(self) -> Inferred:
        if not is_branch(self.op):
            return None
        taken = taken_branch(self.op)
        first, second = (taken, taken) if taken else self.op.regions
        found = []
        for a, b in zip(first.outputs, second.outputs, strict=True):
            are_equal = a.elements() == b.elements() and a.type == b.type
            found.append(Facts(join(a.type, b.type), a.elements() if are_equal else None))
        return found

    @lowers_from(11)
    def of_one_shape(self, form: Earlier) -> None:
        for a, b in zip(*(region.outputs for region in self.op.regions), strict=True):
            stated = [[size if isinstance(size, int) else None for size in x.shape or ()] for x in (a, b)]
            require(
                None in (a.shape, b.shape) or stated[0] == stated[1], "whose branches give different shapes"
            )


@operator("Loop Scan")
class Loop(Forwarding):
    def infer(self) -> Inferred:
        op, loop = self.op, Iteration.of(self.op)
        if loop is None:
            return None
        found = [_outside(_final_type(state.param, state.following), op) for state in loop.states]
        if op.kind == "Loop":
            elements(op.operands[0])  # an unknown count gets a symbol
            trips = trip_count(op)
        else:
            whole, _, axis = loop.scanned[0]
            trips = whole.shape[axis_of(axis, len(whole.shape))] if whole.shape else None
        trips = unknown() if trips is None else trips
        for _, output, axis in loop.stacked:
            row = _outside(output.type, op)
            # The shape of a scan output without rows is up to the runtime.
            if isinstance(row, TensorType) and row.shape is not None and (op.kind == "Scan" or runs_once(op)):
                axis = axis_of(axis, len(row.shape) + 1)
                found.append(TensorType(row.dtype, (*row.shape[:axis], trips, *row.shape[axis:])))
            else:
                found.append(like(output, None))
        return found

    @lowers_from(NEGATIVE_SINCE, only="Scan")
    def axes_from_front(self, form: Earlier) -> None:
        axes = [*form.literal("scan_input_axes", ()), *form.literal("scan_output_axes", ())]
        require(min(axes, default=0) >= 0, "with a negative axis")

    @raises_to(SCAN_WITHOUT_BATCH, only="Scan")
    def scan_without_batch(self, edit: Editor) -> Steps:
        """Every operand had a batch axis, which an outer Scan now walks."""
        require(self.x is ABSENT, "it has sequence lengths")
        yield
        op, inner, operands = self.op, edit.subgraph("batch"), self.op.operands[1:]
        edit.update(directions=None, scan_input_directions=op.attributes.get("directions"))
        params = [inner.input(f"item{index}", None) for index in range(len(operands))]
        for result in inner.multi("Scan", len(op.results), *params, **op.attributes):
            inner.output(result)
        edit.substitute(
            edit.multi("Scan", len(op.results), *operands, body=inner.region, num_scan_inputs=len(params))
        )


def _final_type(param: Value, following: Value) -> Type | None:
    plain_again = isinstance(param.type, OptionalType) and not isinstance(following.type, OptionalType)
    return shapeless(following.type) if plain_again else param.type


def _outside(type_: Type | None, op: Op) -> Type | None:
    """Without the unknowns of the body, which stand for a different number in each iteration."""

    def is_outer(symbol: Symbol) -> bool:
        value = symbol.origin[0] if symbol.origin else None
        region = value.region if isinstance(value, Value) else None
        return region is not None and op.ancestor_in(region) is not None

    def keep(dim: Dim) -> Dim:
        return dim if all(map(is_outer, symbols(dim))) else unknown()

    return map_shapes(type_, lambda shape: tuple(map(keep, shape)))
