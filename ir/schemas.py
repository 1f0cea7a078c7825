"""What each standard operator accepts at each opset.

The table is generated from `onnx.defs` and committed, because importing onnx costs more than most runs.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from .attributes import ELEMENT_KINDS, Kind
from .core import ABSENT, Op, Value
from .dtypes import DType
from .types import TensorType


class Formal(NamedTuple):
    """An operand or result. Those with the same type `variable` have one type."""

    variable: str
    # `?` if it is optional, `*` if it is variadic, and `+` if it is variadic with a type for each value.
    mark: str

    @staticmethod
    def parse(word: str) -> Formal:
        variable = word.rstrip("?*+")
        return Formal(variable, word[len(variable) :])


@attrs.frozen
class Signature:
    """The operands or the results of an operator."""

    formals: tuple[Formal, ...]
    least: int

    def formal(self, index: int) -> Formal | None:
        if index < len(self.formals):
            return self.formals[index]
        return self.formals[-1] if self.formals and self.formals[-1].mark in ("*", "+") else None

    def fits(self, count: int) -> bool:
        return count >= self.least and (count == 0 or self.formal(count - 1) is not None)

    def __str__(self) -> str:
        if self.formal(len(self.formals)) is not None:
            return f"at least {self.least}"
        return str(self.least) if self.least == len(self.formals) else f"{self.least} to {len(self.formals)}"


@attrs.frozen
class Schema:
    """One version of one operator."""

    operands: Signature
    results: Signature
    # For each type variable, a bit for each element type that it allows. Bit 0 allows other kinds of values.
    types: dict[str, int]
    attributes: dict[str, Kind]
    required: tuple[str, ...]

    def allows(self, variable: str, dtype: DType) -> bool:
        return bool(self.types[variable] >> dtype & 1)


@functools.cache
def _table() -> dict[str, list[list[Any]]]:
    with open(os.path.join(os.path.dirname(__file__), "schemas.json"), "rb") as file:
        table: dict[str, list[list[Any]]] = json.load(file)
    return table


def operators() -> list[str]:
    return list(_table())


def first_opset(kind: str) -> int | None:
    """The opset that introduced an operator, or None if it is not in the table."""
    versions = _table().get(kind)
    return None if versions is None else int(versions[0][0])


@functools.lru_cache(maxsize=4096)
def schema_of(kind: str, opset: int) -> Schema | None:
    """The operator's definition, or None if this opset does not have it or has deprecated it."""
    entries = [entry for entry in _table().get(kind, ()) if entry[0] <= opset]
    if not entries or not (fields := entries[-1][1:]):
        return None
    operands, least_operands, results, least_results, types, attributes = fields
    return Schema(
        Signature(tuple(map(Formal.parse, operands.split())), least_operands),
        Signature(tuple(map(Formal.parse, results.split())), least_results),
        types,
        {name.rstrip("!"): Kind(number) for name, number in attributes.items()},
        tuple(name[:-1] for name in attributes if name.endswith("!")),
    )


def violation(op: Op) -> str | None:
    """How an op breaks its schema, as far as its types are known. An unknown operator breaks none."""
    schema = schema_of(op.kind, op.version)
    if schema is None:
        return None if first_opset(op.kind) is None else f"opset {op.version} has no {op.op_type}"
    faults = (fault for check in (_arity, _attributes, _types) for fault in check(op, schema))
    return next((f"{op.op_type} at opset {op.version} {fault}" for fault in faults), None)


def _arity(op: Op, schema: Schema) -> Iterator[str]:
    for what, signature, values in _sides(op, schema):
        if not signature.fits(len(values)):
            yield f"takes {signature} {what}s, not {len(values)}"
    for index, (formal, operand) in enumerate(zip(schema.operands.formals, op.operands, strict=False)):
        if operand is ABSENT and formal.mark != "?":
            yield f"needs operand {index}"


def _attributes(op: Op, schema: Schema) -> Iterator[str]:
    for name, attribute in op.attributes.items():
        if (kind := schema.attributes.get(name)) is None:
            yield f"has no attribute '{name}'"
        elif attribute.kind != kind and (attribute.items or kind not in ELEMENT_KINDS):
            yield f"takes {kind.name.lower()} for '{name}', not {attribute.kind.name.lower()}"
        elif attribute.value is None and attribute.reference is None:
            yield f"needs a value for '{name}'"
    yield from (f"needs the attribute '{name}'" for name in schema.required if name not in op.attributes)


def _types(op: Op, schema: Schema) -> Iterator[str]:
    bound: dict[str, DType] = {}
    for what, signature, values in _sides(op, schema):
        for index, value in enumerate(values):
            formal, dtype = signature.formal(index), value.dtype
            if formal is None or value.type is None or (type(value.type) is TensorType and not dtype):
                continue
            if not schema.allows(formal.variable, dtype):
                yield f"does not allow {dtype.short if dtype else 'this kind of value'} as {what} {index}"
            elif (
                dtype and formal.mark != "+" and (other := bound.setdefault(formal.variable, dtype)) != dtype
            ):
                yield f"needs {other.short} as {what} {index}, not {dtype.short}"


def _sides(op: Op, schema: Schema) -> tuple[tuple[str, Signature, Sequence[Value]], ...]:
    return ("operand", schema.operands, op.operands), ("result", schema.results, op.results)
