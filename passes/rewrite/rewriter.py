"""The builder that built-in rules get. It records each change, which can then be reviewed and undone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Region
from ...ir.graph.value import ABSENT, Value, store
from ...ir.ops.base.history import IDENTITY_SINCE
from ...ir.ops.base.lattice import cannot_be
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType
from ..infer.engine import Inference
from ..rule import RuleBuilder
from .budget import FREE_BYTES, node_bytes, released_bytes, stored_bytes
from .change import Change
from .pool import ConstantPool
from .queue import Queue
from .run import Run

T = TypeVar("T")


class Rewriter(RawBuilder):
    """Builds in front of the op being visited, in one main graph or function body.

    The worklist makes a new one with each inference, and takes the `change` after each rule.
    """

    def __init__(
        self, run: Run, root: Region, queue: Queue, pool: ConstantPool, inference: Inference | None
    ) -> None:
        super().__init__(root)
        self.module, self.options, self.restrictions = run.module, run.options, run.restrictions
        self.root, self.pool, self.inference = root, pool, inference
        # None until a rule makes an edit or a remark, which most attempts never do.
        self.pending: Change | None = None
        self._run, self._queue = run, queue
        self._tables: dict[Hashable, Any] = {}

    @property
    def change(self) -> Change:
        if self.pending is None:
            self.pending = Change()
        return self.pending

    @property
    def final_opset(self) -> int:
        return min(self.options.target_opset or self.opset, self.opset)

    # Questions

    def table(self, make: Callable[..., T], *arguments: object, lasting: bool = False) -> T:
        """State that a rule keeps until the next inference or, if it is `lasting`, for the whole run."""
        tables = self._run.tables if lasting else self._tables
        if make not in tables:
            tables[make] = make(*arguments)
        found: T = tables[make]
        return found

    def affords(self, nbytes: int, going: Iterable[Op]) -> bool:
        """Whether new constants of this size fit the budget, given the ops that the rewrite erases."""
        if nbytes <= FREE_BYTES:
            return True
        freed, largest_left = released_bytes(going)
        return self._run.budget.allows(nbytes - freed, largest_left)

    def is_before_step(self, op: Op) -> bool:
        """Whether the last bit of the op's result can reach a step, such as Floor."""
        return op in self._run.review.cone

    def can_forward(self, value: Value) -> bool:
        """Whether a value's uses can move to any other value, which may require an Identity for an output."""
        type_, since = value.type, 1
        for container, opset in IDENTITY_SINCE.items():
            if isinstance(type_, OptionalType | SequenceType) and type(type_) is container:
                type_, since = type_.element, max(since, opset)
        if isinstance(type_, TensorType) and self.opset >= since:
            return not value.kept
        return not value.kept and not any(user.is_terminator for user, _ in value.uses)

    # Remarks

    def refuse(self, reason: str, op: Op | None = None) -> None:
        self.change.refusals.append((op, reason))

    def approximates(self) -> None:
        """Say that this rewrite may change a last bit, although its rule is marked as exact."""
        self.change.rounds = True

    def revisit(self, op: Op, *, infer: bool = False) -> None:
        """Have the rules tried on an op again."""
        (self._queue.push_stale if infer else self._queue.push)(op)

    def record_contents(self, value: Value, tensor: Tensor) -> None:
        """Record the contents of a result whose op is kept, so that its users can be folded."""
        store(value, "tensor", tensor)
        store(value, "type", TensorType(tensor.dtype, tensor.shape))
        self._queue.push_users(value)

    # Building

    def at(self, op: Op) -> None:
        """Build in front of this op from now on."""
        self._anchor = op

    def _insert(self, op: Op) -> None:
        op.move_before(self._anchor)
        self.adopt(op)

    def adopt(self, op: Op) -> None:
        """Take note of an op that was put into the module by other means, as a clone is."""
        for each in [op, *(inner for region in op.own_regions for inner in region.walk())]:
            if self.module.functions and self.module.callee(each):
                each.make_opaque()
            self.change.created[each] = None
            self.change.growth += node_bytes(each)
        if self.inference is not None:
            self.inference.infer(op)

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant of the whole graph. An equal small one is reused."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(data, dtype)
        value = Value(name, TensorType(tensor.dtype, tensor.shape), tensor=tensor)
        found = self.pool.add(value)
        if found is value:
            self.change.constants[value] = None
            self.change.growth += stored_bytes(tensor)
        return found

    # Editing

    def replace(self, old: Value, new: Value) -> None:
        """Move all uses of `old`. A new value inherits its name and its inferred facts."""
        if old is new:
            return
        change = self.change
        if self.inference is not None and cannot_be(new.type, old.type):
            from ...ir.graph.printer import Printer

            was, now = (Printer().type(value.type) for value in (old, new))
            change.misfit = f"it replaces a value of type {was} with one of type {now}"
        is_new = new in change.constants or (new.name is None and new.producer in change.created)
        if is_new and not new.name and old.name and not old.kept:
            store(new, "name", old.name)
            store(new, "declared", new.declared or old.declared)
            if new.producer is not None and old.producer is not None:
                store(new.producer, "name", new.producer.name or old.producer.name)
        if is_new and self.inference is not None and new.region is old.region:
            self.inference.inherit(new, old)
        same = (
            new.type == old.type
            and new.tensor is old.tensor
            and new.contents == old.contents
            and new.fill is old.fill
        )
        for user, _ in old.uses:
            self.revisit(user, infer=not same or user.is_terminator)
        change.replace(old, new)

    def replace_op(self, op: Op, values: Sequence[Value]) -> None:
        """Replace each result, and erase the op together with everything that only it needed."""
        for old, new in zip(op.results, values, strict=True):
            if new is not ABSENT:
                self.replace(old, new)
        self.release([*op.results, *values])

    def set_operands(self, op: Op, values: Sequence[Value]) -> None:
        """Change an op's operands, and erase whatever only this op needed."""
        self.change.set_operands(op, values)
        self.revisit(op, infer=True)

    def release(self, values: Iterable[Value]) -> None:
        """Mark these values to be erased if they are unused once the rewrite is accepted."""
        self.change.released += values


class CheckedRewriter(RuleBuilder):
    """What a user's rule gets. It checks each op, and hands it to the rewriter."""

    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__(rewriter._anchor)
        self.rewriter = rewriter

    def refuse(self, reason: str) -> None:
        self.rewriter.refuse(reason)

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        return self.rewriter.constant(data, dtype, name=name)

    def _insert(self, op: Op) -> None:
        self.rewriter._insert(op)
