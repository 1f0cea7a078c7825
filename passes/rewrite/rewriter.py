"""The builder that rules get. Every change goes through it, so it can queue what was touched."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from ...ir.builder import Builder
from ...ir.core import ABSENT, Op, Region, Value
from ...ir.dtypes import DType
from ...ir.module import Module, opsets_of
from ...ir.tensor import SMALL, Tensor
from ...ir.types import OptionalType, SequenceType, TensorType
from ..inference.engine import Inference
from ..observer import Rewrite
from ..options import Options
from .budget import FREE_BYTES, Budget, literal_bytes, node_bytes, released_bytes, stored_bytes
from .change import Change
from .review import Review

T = TypeVar("T")


class Rewriter(Builder):
    """Builds in front of the op being visited, in one main graph or function body."""

    def __init__(
        self, module: Module, root: Region, options: Options, budget: Budget, review: Review
    ) -> None:
        super().__init__(root)
        self.review = review
        self.module, self.root, self.options, self.budget = module, root, options, budget
        self._opsets = opsets_of(root)
        self.inference: Inference | None = None
        self.queue: deque[Op] = deque()
        # For each op in the queue, whether a rewrite touched it.
        self.queued: dict[Op, bool] = {}
        # Ops whose operands know more than they did when the op was last inferred.
        self.stale: set[Op] = set()
        # The name of the rule that is running, and the record of its rewrite if anyone observes.
        self.rule = ""
        self.record: Rewrite | None = None
        self.change = Change()
        self.growth = 0
        self._constants: dict[Hashable, Value] = {}
        self._tables: dict[Hashable, Any] = {}
        self._lasting: dict[Hashable, Any] = {}

    def reset(self, inference: Inference | None) -> None:
        """Start over with new facts, which outdate every table."""
        self.inference = inference
        self.stale.clear()
        self._tables.clear()

    def table(self, make: Callable[[], T], *, lasting: bool = False) -> T:
        """State that a rule keeps from one op to the next. A `lasting` one outlives the facts."""
        tables = self._lasting if lasting else self._tables
        if make not in tables:
            tables[make] = make()
        found: T = tables[make]
        return found

    def at(self, op: Op) -> None:
        """Build in front of this op from now on."""
        self._anchor = op

    def enqueue(self, op: Op, *, first: bool = False) -> None:
        if op not in self.queued:
            (self.queue.appendleft if first else self.queue.append)(op)
        self.queued[op] = True

    def touch(self, op: Op) -> None:
        """Have an op inferred and visited again."""
        if op.is_terminator:
            if op.region is None or op.region.parent is None:
                return
            op = op.region.parent
        self.stale.add(op)
        self.enqueue(op)

    def sharpened(self, value: Value) -> None:
        for user, _ in value.uses:
            self.touch(user)

    def _insert(self, op: Op) -> None:
        op.move_before(self._anchor)
        self.adopt(op)

    def adopt(self, op: Op) -> None:
        """Take note of an op that was put into the module by other means, as a clone is."""
        for each in [op, *(inner for region in op.regions for inner in region.walk())]:
            if self.module.functions and self.module.callee(each):
                each.make_opaque()
            self.change.created[each] = None
            self.growth += node_bytes(each)
        if self.inference is not None:
            self.inference.infer(op)

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant of the whole graph. An equal small one is reused."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(data, dtype)
        value = Value(name, TensorType(tensor.dtype, tensor.shape), tensor=tensor)
        # The model's own constants come first, so that a second run keeps their names.
        for own in () if self._constants else list(self.root.initializers):
            if own.uses and not own.kept:
                self.twin(own)
        if (twin := self.twin(value)) is not None:
            return twin
        self.root.add_initializer(value, tensor)
        self.change.constants[value] = None
        self.growth += stored_bytes(tensor)
        return value

    def twin(self, value: Value) -> Value | None:
        """An equal small constant that every op sees. Without one, this one is remembered."""
        tensor = value.tensor
        if tensor is None or (tensor.nbytes > SMALL and tensor.dtype != DType.STRING):
            return None
        data = (
            tensor.storage
            if isinstance(tensor.storage, bytes | tuple)
            else bytes(tensor.read(0, tensor.nbytes))
        )
        key = tensor.dtype, tensor.shape, data
        found = self._constants.get(key)
        if found is None or found is value or found.home is None:
            self._constants[key] = value
            return None
        self.share(found)
        return found

    def share(self, constant: Value) -> None:
        """Move a constant to where every op sees it."""
        if constant.home is not None and constant.home is not self.root:
            self.root.add_initializer(constant, constant.home.initializers[constant])

    def affords(self, nbytes: int, going: Iterable[Op]) -> bool:
        """Whether new constants of this size fit the budget, given the ops that the rewrite erases."""
        if nbytes <= FREE_BYTES:
            return True
        freed, largest_left = released_bytes(going)
        return self.budget.allows(nbytes - freed, largest_left)

    def revisit(self, op: Op) -> None:
        self.enqueue(op)

    def is_before_step(self, op: Op) -> bool:
        return op in self.review.cone

    def refuse(self, reason: str, op: Op | None = None) -> None:
        """Tell the observers why the running rule leaves an op that it matched."""
        for observer in self.options.observers:
            observer.refused(self.rule, op or self._anchor, reason)

    def approximates(self) -> None:
        """Say that this rewrite may change a last bit, although its rule is marked as exact."""
        self.change.rounds = True

    def record_contents(self, value: Value, tensor: Tensor) -> None:
        """Record the contents of a result that stays an op, for the folds of its users."""
        value.tensor, value.type = tensor, TensorType(tensor.dtype, tensor.shape)
        self.sharpened(value)

    def can_forward(self, value: Value) -> bool:
        """Whether a value's uses may go to any other: an output may then need an Identity.

        Identity takes sequences from opset 14 on, optionals from 16 on, and never a map.
        """
        type_, since = value.type, 1
        for container, opset in ((OptionalType, 16), (SequenceType, 14)):
            if isinstance(type_, container):
                type_, since = type_.element, max(since, opset)
        if isinstance(type_, TensorType) and self.opset >= since:
            return not value.kept
        return not value.kept and not any(user.is_terminator for user, _ in value.uses)

    def replace(self, old: Value, new: Value) -> None:
        """Move all uses of `old`. A new value takes over its name and what is known about it."""
        if old is new:
            return
        is_new = new in self.change.constants or (new.name is None and new.producer in self.change.created)
        if is_new and not new.name and old.name and not old.kept:
            new.name, new.declared = old.name, old.declared
            if new.producer is not None and old.producer is not None:
                new.producer.name = new.producer.name or old.producer.name
        if is_new and self.inference is not None and new.region is old.region:
            self.inference.inherit(new, old)
        same = (
            new.type == old.type
            and new.tensor is old.tensor
            and new.contents == old.contents
            and new.fill is old.fill
        )
        for user, _ in old.uses:
            if same and not user.is_terminator:
                self.enqueue(user)
            else:
                self.touch(user)
        self.change.replace(old, new)

    def replace_op(self, op: Op, values: Sequence[Value]) -> None:
        """Replace each result, and erase the op with all that only it needed."""
        for old, new in zip(op.results, values, strict=True):
            if new is not ABSENT:
                self.replace(old, new)
        self.release([*op.results, *values])

    def set_operands(self, op: Op, values: Sequence[Value]) -> None:
        """Have an op read other values, and erase what it alone needed."""
        self.change.set_operands(op, values)
        self.touch(op)

    def release(self, values: Iterable[Value]) -> None:
        """Have those of the values that nothing uses any more erased, once the rewrite is accepted."""
        self.change.released += values

    def sweep(self, values: Iterable[Value]) -> None:
        """Erase those of the values that nothing uses, and so on up their operands."""
        pending = list(values)
        while pending:
            value = pending.pop()
            producer = value.producer
            if value.uses or value.kept:
                if len(value.uses) == 1 and value.tensor is None:
                    self.enqueue(next(iter(value.uses))[0])
            elif producer is None:
                self._drop(value)
            elif producer.region is None:
                continue
            elif is_dead(producer):
                pending += self._erase(producer)
            else:
                self.enqueue(producer)

    def _drop(self, value: Value) -> None:
        home = value.home
        if home is None or value not in home.initializers or (value.tensor is None and value in home.params):
            return
        self.growth -= stored_bytes(home.initializers.pop(value))
        value.home = None
        if self.record is not None:
            self.record.dropped.append(value)

    def _erase(self, op: Op) -> list[Value]:
        """Erase one op, and return the values that lost a use."""
        operands = list(op.operands)
        gone = [op]
        for region in op.regions:
            gone += region.walk()
            operands += [output for inner in region.regions() for output in inner.outputs]
        for inner in gone[1:]:
            operands += inner.operands
        if self.record is not None:
            self.record.erased += [(each, list(each.operands)) for each in gone]
        self.growth -= literal_bytes(op) + node_bytes(op)
        op.erase()
        return operands


def is_dead(op: Op) -> bool:
    """An op without results is there for some other effect, so it is never dead."""
    for result in reversed(op.results):
        if result.uses or result.kept:
            return False
    return bool(op.results)
