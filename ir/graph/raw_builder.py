"""Adding ops without checks or a record of edits, for code that keeps the module valid itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import OptionError
from ..tensors.tensor import Tensor
from ..types.dtypes import DType
from ..types.value_types import Declaration, Type
from .attributes import MOVED, TYPED_LIKE_DATA, Attribute
from .coercion import make_attribute, operand_type, tensor_of
from .module import Module, opsets_of
from .op import Op, kind_of
from .region import Port, Region
from .schemas import Draft, first_opset, schema_of
from .value import ABSENT, Value, store


class RawBuilder:
    """Adds ops at the end of a module's graph or of a region, or in front of an op."""

    def __init__(self, at: Module | Region | Op) -> None:
        at = at.graph if isinstance(at, Module) else at
        self._anchor = at.terminator if isinstance(at, Region) else at
        self._opsets = opsets_of(self.region)

    @property
    def region(self) -> Region:
        """The region that ops are added to."""
        if self._anchor.region is None:
            raise OptionError(f"{self._anchor.label} was erased; build in front of another op")
        return self._anchor.region

    @property
    def opset(self) -> int:
        """The standard opset in force."""
        return self._opsets.get("", 0)

    @property
    def final_opset(self) -> int:
        """The standard opset that the ops will be written in, which a run may still lower."""
        return self.opset

    def input(self, name: str, type: Type | None) -> Value:
        """Add a parameter to the region."""
        value = Value(name, type, home=self.region)
        list.append(self.region.params, value)
        return value

    def output(self, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Add an output to the region. Without a `type`, it gets the one that is inferred."""
        region = self.region
        if type is not None and value.producer is not None:
            value.declared = Declaration(type)
        if type is not None and (value.producer is not None or value.type is None):
            store(value, "type", type)
        region.raw_set_outputs([*region.outputs, value], [*region.ports, Port(name or value.name)])

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant from a `Tensor`, an array, a list or a scalar."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(data, dtype)
        value = Value(name)
        value.make_constant(tensor)
        self.region.add_initializer(value, tensor)
        return value

    def subgraph(self, name: str | None = None) -> RawBuilder:
        """A builder for a new region. Pass its `region` as an attribute of an op."""
        inner = RawBuilder(Region(name))
        inner._opsets = self._opsets
        return inner

    def op(self, kind: str, /, *operands: Any, **attributes: Any) -> Value:
        """Add an op with one result, and return that. `kind` is `Add` or `domain::Name`.

        None omits an operand or attribute, and numbers and arrays get the type that the operator needs.
        What a later opset turned into an operand, such as `axes`, may be given as a keyword under any opset.
        `name` names a standard op, and `result_type` is the type of a result that nothing can infer.
        """
        return self.multi(kind, 1, *operands, **attributes)[0]

    def multi(self, kind: str, count: int, /, *operands: Any, **attributes: Any) -> list[Value]:
        """Add an op with `count` results, and return them. `result_type` may be a list."""
        domain, _, op_type = kind.rpartition("::")
        name = attributes.pop("name") if "name" in attributes and first_opset(kind) else None
        results = [Value() for _ in range(count)]
        if "result_type" in attributes:
            _declare(results, attributes)
        version = self._opsets.get(domain, 1)
        given = [ABSENT if operand is None else operand for operand in operands]
        draft = Draft(kind_of(domain, op_type, version), op_type, version, given, results, {})
        draft = self._with_keywords(draft, kind, attributes)
        op = Op(op_type, self._operands(draft, name), results, draft.attributes, domain, version, name)
        if domain not in self._opsets:
            self._opsets[domain] = version
        self._add(op)
        return results

    def _with_keywords(self, draft: Draft, kind: str, keywords: dict[str, Any]) -> Draft:
        """The op with each keyword as an attribute, or as the operand that its opset has made of it."""
        operands = list(draft.operands)
        for name, value in keywords.items():
            if value is None or value is ABSENT:
                continue
            since, position = MOVED.get((kind, name), (None, 0))
            if since is None or draft.version < since:
                draft.attributes[name] = self._attribute(draft, name, value)
            else:
                operands += [ABSENT] * (position + 1 - len(operands))
                operands[position] = self._argument(kind, name, value, operands)
        while operands and operands[-1] is ABSENT and kind != "Loop":  # whose two first operands are required
            operands.pop()
        return draft._replace(operands=operands)

    def _attribute(self, draft: Draft, name: str, value: Any) -> Attribute:
        return make_attribute(value)

    def _argument(self, kind: str, name: str, value: Any, operands: Sequence[Any]) -> Any:
        """What stands for a keyword among the operands."""
        if isinstance(value, Value):
            return value
        dtype = operands[0].dtype or DType.FLOAT if (kind, name) in TYPED_LIKE_DATA else DType.INT64
        return self.constant([value] if name == "k" else value, dtype)

    def _operands(self, draft: Draft, name: object) -> list[Value]:
        """The operands, with constants for Python's values."""
        operands = list(draft.operands)
        for index, (tensor, like) in self._data(draft).items():
            constant = self.constant(tensor)
            operands[index] = constant if like is None else self.op("CastLike", constant, like)
        return operands

    def _data(self, draft: Draft) -> dict[int, tuple[Tensor, Value | None]]:
        """The tensor for each Python value, and the operand to cast it like if its type is not known."""
        operands: Sequence[Any] = draft.operands
        found: dict[int, tuple[Tensor, Value | None]] = {}
        for index, data in enumerate(operands):
            if isinstance(data, Value):
                continue
            wanted = operand_type(schema_of(draft.kind, draft.version), operands, index)
            if isinstance(data, Tensor) or isinstance(wanted, DType):
                found[index] = tensor_of(data, wanted if isinstance(wanted, DType) else DType.UNDEFINED), None
            elif schema_of("CastLike", self.opset) is not None:
                found[index] = Tensor.of(data), wanted
            else:
                raise OptionError(
                    f"the type of {data!r:.60} depends on an operand of unknown type; call `infer` "
                    "first, or use `constant(data, dtype)`"
                )
        return found

    def _add(self, op: Op) -> None:
        """Put an op that `multi` has made into the region."""
        self._insert(op)

    def _insert(self, op: Op) -> None:
        op.move_before(self._anchor)


def _declare(results: list[Value], keywords: dict[str, Any]) -> None:
    """Take `result_type` from the keywords. If it is not a type, it is an attribute of that name."""
    given = keywords["result_type"]
    types = given if isinstance(given, list | tuple) else [given] * len(results)
    if not types or not all(isinstance(type_, Type | None) for type_ in types):
        return
    if len(types) != len(results):
        counts = f"{len(types)} types for {len(results)} result(s)"
        raise OptionError(f"`result_type` has {counts}; give one for each")
    del keywords["result_type"]
    for result, type_ in zip(results, types, strict=True):
        result.type, result.declared = type_, Declaration(type_) if type_ else None
