"""Computing only the elements that are read."""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.operator import multiply_adds
from ....ir.ops.kinds import RESHAPES, ROUNDING_ALIKE
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.weights import taken
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .demand import Demand
from .parts import Cut, Merged, Picked, Positions
from .selectors import SELECTORS, selected_axes

# How far a Slice looks ahead for another one.
_MAX_BETWEEN = 8


@rule(*SELECTORS, exact=True, since=7)
def unread_elements(op: Op, build: Rewriter) -> bool:
    """f(x)[i] -> f(x[i]), so that only the elements that a Slice, Gather or Split reads are computed.

    Here f is any chain of ops that work independently along that axis, including residual sums and the query
    side of attention. Unread channels are removed together with their weights.
    """
    value = op.operands[0]
    if value.producer is None or value.region is not op.region or value.tensor is not None:
        return False
    for axis in selected_axes(op):
        if _is_overtaken(op, axis, build):
            continue
        demand = Demand(value, axis, merges=True)
        if any(isinstance(cut.part, Merged) for _, cut in _outer_reads(demand)):
            demand = Demand(value, axis, merges=False)
        if _is_worthwhile(demand):
            _Narrowing(build, demand).carry_out()
            return True
    return False


def _is_overtaken(op: Op, axis: int, build: Rewriter) -> bool:
    """Whether a later Slice can move up to this one. It goes first, so a chain is rebuilt only once."""
    between: list[Op] = []
    user = op.result.sole_user if op.kind == "Slice" else None
    while user is not None and user.kind != "Slice":
        if len(between) == _MAX_BETWEEN or len(user.results) != 1 or user.region is not op.region:
            return False
        if build.options.exact and user.kind not in ROUNDING_ALIKE:
            return False
        between.append(user)
        user = user.result.sole_user
    if user is None or not between:
        return False
    later = Demand(user.operands[0], axis, merges=False)
    return between[0] in later.narrowed and _is_worthwhile(later)


def _cut_tensor(value: Value, cut: Cut) -> Tensor | None:
    """The part of a constant, which is read only when it is written."""
    tensor = value.tensor
    if tensor is None or not isinstance(cut.part, Positions):
        return None
    return taken(tensor, cut.axis, cut.part.places)


def _outer_reads(demand: Demand) -> list[tuple[Value, Cut]]:
    """The parts that are taken of values which stay whole."""
    reads = (
        (op.operands[index], cut)
        for op, narrowed in demand.narrowed.items()
        for index, cut in narrowed.reads.items()
        if cut is not None and op.operands[index].producer not in demand.narrowed
    )
    return list(dict.fromkeys(reads))


def _is_worthwhile(demand: Demand) -> bool:
    """A reshape does no work, and only a layer saves enough to justify adding Slices."""
    if all(op.kind in RESHAPES for op in demand.narrowed):
        return False
    slices = sum(value.tensor is None for value, _ in _outer_reads(demand))
    return slices <= len(demand.selections) or any(multiply_adds(op) for op in demand.narrowed)


class _Narrowing:
    """Builds the narrowed ops, each in the place of the old one."""

    def __init__(self, build: Rewriter, demand: Demand) -> None:
        self._build, self._demand = build, demand
        # For each result of a narrowed op, the new one and the part that it holds.
        self._new: dict[Value, tuple[Value, Cut | None]] = {}
        self._taken: dict[tuple[Value, Cut], Value] = {}
        tensors = {read: tensor for read in _outer_reads(demand) if (tensor := _cut_tensor(*read))}
        if build.affords(sum(tensor.nbytes for tensor in tensors.values()), demand.narrowed):
            self._taken = {read: build.constant(tensor) for read, tensor in tensors.items()}

    def carry_out(self) -> None:
        build, demand = self._build, self._demand
        if any(op.kind not in ROUNDING_ALIKE for op in demand.narrowed):
            build.approximates()
        earliest = self._earliest()
        for op in sorted(demand.narrowed, key=lambda op: op.order):
            narrowed = demand.narrowed[op]
            build.at(earliest if earliest is not None and earliest.order > op.order else op)
            operands = [self._read(op.operands[index], cut) for index, cut in narrowed.reads.items()]
            results = narrowed.rebuild(build, operands)
            self._new.update(zip(op.results, zip(results, narrowed.gives, strict=True), strict=True))
        replaced = [(old, new) for old, (new, cut) in self._new.items() if cut is None and old.uses]
        for op, found in demand.selections.items():
            value, cut = self._new[op.operands[0]]
            assert cut is not None
            build.at(op)
            replaced += zip(op.results, found.rebuild(build, value, cut.plain), strict=True)
        for old, new in replaced:
            if new is not ABSENT:
                build.replace(old, new)
        build.release([old for old, _ in replaced])

    def _earliest(self) -> Op | None:
        """The earliest op before which the indices are available, if they are computed."""
        op, found = next(iter(self._demand.selections.items()))
        source = found.part.indices.producer if isinstance(found.part, Picked) else None
        return source.next if source is not None and source.region is op.region else None

    def _read(self, old: Value, cut: Cut | None) -> Value:
        value, held = self._new.get(old, (old, None))
        if cut is None or cut == held:
            return value
        if (old, cut) not in self._taken:
            part = cut.plain if held is None else cut.plain.within(held.plain)
            self._taken[old, cut] = part.take(self._build, value, cut.axis)
        return self._taken[old, cut]
