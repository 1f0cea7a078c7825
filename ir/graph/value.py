"""SSA values, and the hook that sends an assignment to a documented member through its checks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from attrs import define, field

from ..dims.expressions import Dim, product, symbols
from ..tensors.tensor import SparseTensor, Tensor
from ..types.dtypes import INTEGERS, Array, DType
from ..types.value_types import Declaration, Shape, TensorType, Type, retyped
from .members import Part, Snapshot

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .op import Op
    from .region import Region

# Integer tensors of up to this many elements are tracked element by element.
MAX_ELEMENTS = 64
TRACKED_TYPES = INTEGERS | {DType.BOOL}
_DOCUMENTED = frozenset(
    "name type tensor producer op_type domain kind version operands results regions region params "
    "initializers".split()
)
# Sets a member, and does nothing else.
store = object.__setattr__


def on_assignment(target: Value | Op | Region, member: Any, new: Any) -> Any:
    """Reading a member stays as quick as reading a slot, which a property would not be."""
    if member.name not in _DOCUMENTED:
        return new
    from .assignments import assign

    assign(target, member.name, new)
    return getattr(target, member.name)


@define(eq=False, repr=False, weakref_slot=False, on_setattr=on_assignment, init=False)
class Value(Part):
    """An SSA value: a result of an op, or a parameter or initializer of a region.

    The name is a hint. `""` marks a result that the op omits.
    """

    name: str | None = None
    type: Type | None = None
    producer: Op | None = None
    uses: dict[tuple[Op, int], None] = field(init=False)
    # The contents, where they are the same in every run and can be read.
    if TYPE_CHECKING:

        @property
        def tensor(self) -> Tensor | None: ...
        @tensor.setter
        def tensor(self, data: Tensor | ArrayLike | None) -> None: ...

    else:
        tensor: Tensor | None = None
    # The elements of a short integer tensor, in row-major order.
    contents: tuple[Dim, ...] | None = None
    # The one element that a tensor of any shape is filled with.
    fill: Array | None = None
    home: Region | None = None
    declared: Declaration | None = None
    kept: bool = False

    def __init__(
        self,
        name: str | None = None,
        type: Type | None = None,
        producer: Op | None = None,
        *,
        tensor: Tensor | None = None,
        contents: tuple[Dim, ...] | None = None,
        fill: Array | None = None,
        home: Region | None = None,
        declared: Declaration | None = None,
        kept: bool = False,
    ) -> None:
        store(self, "__class__", _OpenValue)
        self.name, self.type, self.producer = name, type, producer
        self.tensor, self.contents, self.fill = tensor, contents, fill
        self.home, self.declared, self.kept = home, declared, kept
        self.uses = {}
        self.__class__ = Value

    @property
    def region(self) -> Region | None:
        """The region that defines the value; None once it is erased."""
        return self.home if self.producer is None else self.producer.region

    @property
    def label(self) -> str:
        """How a message names the value."""
        if self.name:
            return f"'{self.name}'"
        if self.producer is not None:
            return f"the result of {self.producer.label}"
        if self.home is not None and self in self.home.params:
            return f"parameter {self.home.params.index(self)} of {self.home.label}"
        if self.tensor is not None:
            return f"an unnamed constant of the shape {list(self.tensor.shape)}"
        return "an omitted value" if self is ABSENT else "an unnamed value"

    @property
    def dtype(self) -> DType:
        """The element type of a tensor, else `DType.UNDEFINED`."""
        return self.type.dtype if type(self.type) is TensorType else DType.UNDEFINED

    @property
    def shape(self) -> Shape | None:
        """The dimensions of a tensor whose rank is known."""
        return self.type.shape if type(self.type) is TensorType else None

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if known."""
        type_ = self.type
        return len(type_.shape) if type(type_) is TensorType and type_.shape is not None else None

    @property
    def nbytes(self) -> Dim | None:
        """The bytes that a tensor takes, symbolic if its dimensions are, or None if that is not known."""
        if self.tensor is not None:
            return self.tensor.nbytes
        shape, bits = self.shape, self.dtype.bits
        if shape is None or not bits or self.dtype == DType.STRING:
            return None
        count = product(shape)
        return count * (bits // 8) if bits >= 8 else (count * bits + 7) // 8

    @property
    def is_constant(self) -> bool:
        """Whether this is an initializer that no input overrides."""
        return self.producer is None and self.tensor is not None

    @property
    def users(self) -> list[Op]:
        """The ops that read the value, each once. A region's outputs count as its terminator."""
        return Snapshot({op: None for op, _ in self.uses})

    @property
    def sole_user(self) -> Op | None:
        """The op that holds the value's only use, so that removing the op leaves the value unused."""
        return next(iter(self.uses))[0] if len(self.uses) == 1 and not self.kept else None

    def made_by(self, *kinds: str) -> Op | None:
        """The producer, if it is of one of these kinds."""
        op = self.producer
        return op if op is not None and op.kind in kinds else None

    def private_producer(self, *kinds: str) -> Op | None:
        """The producer, if it is of one of these kinds and is erased along with the value's only user.

        Both stand in one region, so that a rewrite moves no work into a loop.
        """
        op = self.producer
        if op is None or op.kind not in kinds:
            return None
        user = self.sole_user
        return op if user is not None and user.region is op.region else None

    def private_user(self, *kinds: str) -> Op | None:
        """The only user, if it is of one of these kinds, stands in this region, and may be replaced."""
        user = self.sole_user
        if user is None or user.kind not in kinds or user.region is not self.region:
            return None
        return None if any(result.kept for result in user.results) else user

    def elements(self) -> tuple[Dim, ...] | None:
        """The elements of a short integer tensor, as far as they are tracked."""
        tensor = self.tensor
        if self.contents is None and tensor and tensor.dtype in TRACKED_TYPES and tensor.size <= MAX_ELEMENTS:
            store(self, "contents", tuple(map(int, tensor.array().ravel().tolist())))
        return self.contents

    def dimension_names(self) -> set[str]:
        """The names of the input dimensions of the graph that the value belongs to."""
        params = () if self.region is None else self.region.root.params
        sizes = (size for param in params for size in param.shape or ())
        return {symbol.name for size in sizes for symbol in symbols(size) if symbol.name}

    def replace_uses(self, new: Value, *, except_: Op | Iterable[Op] | None = None) -> None:
        """Make every user, in any region, read `new` instead. The ops in `except_` stay as they are."""
        from .edits import replace_uses

        replace_uses(self, new, except_)

    def make_constant(self, data: Tensor | SparseTensor) -> None:
        """Reset the value's facts to those of an initializer that no input overrides."""
        if isinstance(data, Tensor):
            store_type(self, TensorType(data.dtype, data.shape))
        elif data.values is not None:
            store_type(self, TensorType(data.values.dtype, data.shape))
        _set_tensor(self, data if isinstance(data, Tensor) and data.readable else None)
        if self.contents is not None or self.fill is not None:
            self.contents = self.fill = None

    def __repr__(self) -> str:
        return f"Value({self.label}, {self.type or 'unknown type'})"


def declared_type(value: Value) -> Type | None:
    """The type that the model declares for the value. Without a declaration, it is the value's own type."""
    return value.declared.type if value.declared else value.type


def stated_shape(value: Value) -> Shape | None:
    """The shape in `declared_type`, if that is a tensor's."""
    type_ = declared_type(value)
    return type_.shape if isinstance(type_, TensorType) else None


def set_declared(value: Value, type_: Type | None) -> None:
    """Declare another type, and keep the declaration's other fields."""
    value.declared = retyped(value.declared, type_)


def stored_data(value: Value) -> Tensor | SparseTensor | None:
    """The data of an initializer, which may be the default of an input."""
    return None if value.home is None else value.home.initializers.get(value)


def raw_rewire(uses: Iterable[tuple[Op, int]], value: Value) -> None:
    """Have these uses read an equal value."""
    for user, index in list(uses):
        user.raw_set_operand(index, value)


def keep_type(value: Value) -> None:
    """Declare the type of a result that inference can no longer determine, unless one is declared."""
    if value.declared is None and value.type is not None:
        value.declared = Declaration(value.type)


class _OpenValue(Value):
    """What a value is while it is made. Two changes of class cost less than a `store` for each member."""

    __slots__ = ()
    __setattr__ = store


ABSENT = Value("")
"""Stands for an omitted operand. Nothing is known about it, and it records no uses."""


# For the members that are written most: the slots' own setters, which take half as long as `store`.
store_type, _set_tensor, store_home, store_producer = (
    vars(Value)[name].__set__ for name in ("type", "tensor", "home", "producer")
)
