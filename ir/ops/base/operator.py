"""What can be asked of an operator, and the one table of all that are described."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ...dims.expressions import Dim
from ...graph.op import Op, is_opaque
from ...graph.raw_builder import RawBuilder
from ...graph.schemas import SIZING_FLAGS, disputed_attribute, first_opset
from ...graph.sizes import sizing_operands
from ...graph.value import ABSENT, Value
from .axes import normal_axes
from .axis_map import AxisMap, along_axis, by_equation
from .facts import Inferred, like
from .kernels import Kernel
from .traits import Trait

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Described = TypeVar("Described", bound="type[Operator]")


class Stated(Generic[T]):
    """A property of an operator that is one attribute of the op, or its default. A flag becomes a bool."""

    def __init__(self, name: str, default: T) -> None:
        self._name, self._default = name, default

    def __get__(self, reader: Operator, _: type) -> T:
        value = reader.op.attr(self._name, self._default)
        stated: T = value if type(self._default) is not bool else value != 0
        return stated


class Operator:
    """One op, read by what its operator means. The defaults suit an operator of which nothing is known.

    A subclass hides the attributes, their defaults and the differences between opsets behind properties. Its
    decompositions and its conversions between opsets are methods with the marks from `marks.py`.
    """

    traits: ClassVar[Trait] = Trait(0)
    default_axis: ClassVar[int] = -1
    # The axis map, if the axes have fixed places. `by_equation` describes the notation.
    equation: ClassVar[str | None] = None
    # The operator that did its job before it existed.
    predecessor: ClassVar[str | None] = None

    def __init__(self, op: Op) -> None:
        self.op = op

    @property
    def x(self) -> Value:
        """The first operand."""
        return self.op.operands[0] if self.op.operands else ABSENT

    @property
    def axis(self) -> int:
        """The op's `axis`, or its default. It may be negative."""
        axis: int = self.op.attr("axis", self.default_axis)
        return axis

    def positive_attr(self, name: str) -> int:
        """An attribute that counts something. Raises ValueError if it is not a positive int."""
        number = self.op.attr(name)
        if not isinstance(number, int) or number < 1:
            raise ValueError(f"{name} is not a positive int")
        return number

    @property
    def data_rank(self) -> int | None:
        """The rank of the tensor in which `axis` counts."""
        return self.x.rank

    @property
    def is_deterministic(self) -> bool:
        """Whether equal operands give equal results, regions aside. That is not assumed of a vendor op."""
        return first_opset(self.op.kind) is not None and not has_trait(self.op, Trait.RANDOM)

    @property
    def overwritten(self) -> list[Value]:
        """The operands that onnxruntime updates in place. See `Trait.OVERWRITES`."""
        return []

    def implied(self) -> dict[str, Any]:
        """The arguments whose defaults the schema does not state, since they depend on the operands."""
        return {}

    def specified_operands(self, build: RawBuilder) -> list[Value]:
        """The operands as the function that defines the op needs them. It may raise a `Refusal`."""
        return list(self.op.operands)

    def infer(self) -> Inferred:
        """The facts of the results. `NotImplemented` leaves them to onnx's inference."""
        # Unlike `x`, a missing `operands[0]` raises, which marks the op as malformed.
        keeps_type = has_trait(self.op, Trait.KEEPS_TYPE)
        return like(self.op.operands[0], self.x.shape) if keeps_type else NotImplemented

    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """Dimensions, each with the least that it must be for an inferred op to run. See `Trait.BOUNDS`."""
        return iter(())

    def faults(self) -> Iterator[str]:
        """Why an inferred op cannot run, beyond what `infer` had to check."""
        return iter(())

    def axis_map(self) -> AxisMap | None:
        """How the axes correspond. It is asked only of an op whose tensors have known ranks."""
        if has_trait(self.op, Trait.ALONG_AXIS):
            return along_axis(self.op, self.axis)
        return None if self.equation is None else by_equation(self.op, self.equation)

    @property
    def keeps_layout(self) -> bool:
        """Whether a runtime may give other results, or crash, on a transposed or sliced operand."""
        return False

    @property
    def caps_infinity(self) -> bool:
        """Whether onnxruntime may give the largest finite float, with its sign, for an infinite operand."""
        return False

    @property
    def is_irregular(self) -> bool:
        """Whether onnx's inference may reject or misjudge the op, although onnxruntime runs it."""
        if any(attribute.value == () for attribute in self.op.attributes.values()):
            return True
        arguments = sizing_operands(self.op)
        tensors = (value for value in [*self.op.operands, *self.op.results] if value not in arguments)
        return any(x.rank not in (None, 1) for x in arguments) or any(0 in (x.shape or ()) for x in tensors)

    @property
    def is_miscounted(self) -> bool:
        """Whether the specification provably gives the result another shape than onnxruntime does.

        onnx and onnxruntime also disagree on whether a flag of 2 is set, which makes an op opaque.
        """
        return is_opaque(self.op) and not self.op.domain and disputed_attribute(self.op) in SIZING_FLAGS

    def multiply_adds(self) -> Dim | None:
        """For one run, or None if that is not known. A missing fact may raise ValueError or IndexError."""
        return None if is_opaque(self.op) or self.op.domain not in ("", "ai.onnx.ml") else 0


class Uncounted(Operator):
    """An operator whose multiply-adds are not known. For most, they depend on the algorithm."""

    def multiply_adds(self) -> Dim | None:
        return None


class OnScalars(Operator):
    """An operator whose operands are scalars, for which onnxruntime also takes any tensor of one element."""

    @property
    def is_irregular(self) -> bool:
        return any(x.rank for x in self.op.operands)

    def specified_operands(self, build: RawBuilder) -> list[Value]:
        return [x if x.rank == 0 else build.op("Squeeze", x) for x in self.op.operands]


class Definition(NamedTuple):
    """All that is known of one operator. Among its kernels, the latest `since` comes first."""

    reader: type[Operator]
    traits: Trait
    kernels: list[Kernel]


_UNKNOWN = Definition(Operator, Trait(0), [])
OPERATORS: dict[str, Definition] = {}


def operator(
    names: str, traits: Trait = _UNKNOWN.traits, *, domain: str = ""
) -> Callable[[Described], Described]:
    """Describe the operators of these names by a class. They have these traits besides those of the class."""

    def register(reader: Described) -> Described:
        for name in names.split():
            kind = f"{domain}::{name}" if domain else name
            assert kind not in OPERATORS, f"{kind} is described twice"
            OPERATORS[kind] = Definition(reader, reader.traits | traits, [])
        return reader

    return register


def kernel(*kinds: str, **fields: Any) -> Callable[[Function], Function]:
    """Give described operators a kernel, with these fields of `Kernel`.

    It works on arrays and raw attributes, and not through the class, so that each is a check on the other.
    """

    def register(function: Function) -> Function:
        for kind in kinds:
            OPERATORS[kind].kernels.append(Kernel(function, **fields))
            OPERATORS[kind].kernels.sort(key=lambda entry: -entry.since)
        return function

    return register


def definition_of(kind: str) -> Definition:
    return OPERATORS.get(kind, _UNKNOWN)


def operator_of(op: Op) -> Operator:
    return OPERATORS.get(op.kind, _UNKNOWN).reader(op)


def op_axis(op: Op) -> int | None:
    """The axis that an op works along, counted from the front, if that is known."""
    reader = operator_of(op)
    axes = normal_axes([reader.axis], reader.data_rank)
    return None if axes is None else axes[0]


def has_trait(op: Op | None, trait: Trait) -> bool:
    """Whether there is an op, and its operator has any of these traits."""
    # `value` is a slow property, and so are the operators of an enum.
    return op is not None and OPERATORS.get(op.kind, _UNKNOWN).traits._value_ & trait._value_ != 0


def has_own_inference(op: Op) -> bool:
    """Many operators are described only for their history or their cost, and leave inference to onnx."""
    return definition_of(op.kind).reader.infer is not Operator.infer or has_trait(op, Trait.KEEPS_TYPE)


def axis_map(op: Op) -> AxisMap | None:
    """The map by which a rewrite may rebuild the op. There is none if a runtime's results would change."""
    return None if operator_of(op).keeps_layout else specified_map(op)


def specified_map(op: Op) -> AxisMap | None:
    """The map that follows from the specification, if enough is known about the op's operands."""
    tensors = [value for value in [*op.operands, *op.results] if value.name != ""]
    if not op.operands or not op.results or any(value.shape is None for value in tensors):
        return None
    return operator_of(op).axis_map()


def multiply_adds(op: Op) -> Dim | None:
    """For one run of an op without regions. None for an unknown operator or rank, or a malformed op."""
    try:
        return operator_of(op).multiply_adds()
    except (IndexError, ValueError):
        return None
