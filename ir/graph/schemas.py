"""What each standard operator accepts at each opset.

The table is generated from `onnx.defs` and committed, because importing onnx costs more than most runs.
"""

from __future__ import annotations

import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..types.dtypes import FLOATS, DType
from ..types.value_types import TensorType
from .attributes import ELEMENT_KINDS, MOVED, Attribute, Kind
from .op import NEWEST_OPSET, Op
from .value import ABSENT, Value

# onnx's definitions give these only in prose. An empty operator stands for all that have the attribute.
_CHOICES = {
    ("", "auto_pad"): "NOTSET SAME_UPPER SAME_LOWER VALID",
    ("BitShift", "direction"): "LEFT RIGHT",
    ("DepthToSpace", "mode"): "DCR CRD",
    ("Gelu", "approximate"): "none tanh",
    ("GridSample", "mode"): "linear nearest cubic bilinear bicubic",
    ("GridSample", "padding_mode"): "zeros border reflection",
    ("Pad", "mode"): "constant reflect edge wrap",
    ("Resize", "coordinate_transformation_mode"): "half_pixel half_pixel_symmetric pytorch_half_pixel "
    "align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize",
    ("Resize", "keep_aspect_ratio_policy"): "stretch not_larger not_smaller",
    ("Resize", "mode"): "nearest linear cubic",
    ("Resize", "nearest_mode"): "round_prefer_floor round_prefer_ceil floor ceil",
    ("RoiAlign", "mode"): "avg max",
    **{(kind, "direction"): "forward reverse bidirectional" for kind in ("GRU", "LSTM", "RNN")},
    **{(kind, "reduction"): "none add mul max min" for kind in ("ScatterElements", "ScatterND")},
}
# Runtimes read a flag other than 0 and 1 in different ways, and no formula holds for an infinite coefficient.
# These flags decide the shape of a result.
SIZING_FLAGS = frozenset(
    """allowzero batch_axis ceil_mode inverse keepdims noop_with_empty_axes onesided time_axis transA
    transB""".split()
)
_FLAGS = SIZING_FLAGS | frozenset(
    """align_corners antialias count_include_pad exclude_outside exclusive fmod interleaved is_causal largest
    periodic reverse saturate select_last_index sorted upper""".split()
)
_COEFFICIENTS = "alpha beta bias epsilon gamma lambd scale softcap".split()
# For the attributes of which runtimes accept more than the specification does, what that allows.
_MEANINGFUL: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_FLAGS, lambda number: number in (0, 1)),
    **dict.fromkeys(_COEFFICIENTS, lambda number: not isinstance(number, float) or math.isfinite(number)),
    **dict.fromkeys(("p", "num_outputs"), lambda number: number > 0),
    "softmax_precision": lambda number: number in (0, *FLOATS),
    "stash_type": lambda number: number in FLOATS,
}


class Draft(NamedTuple):
    """An op as it would be, to hold against its schema before anything changes."""

    kind: str
    op_type: str
    version: int
    operands: Sequence[Value]
    results: Sequence[Value]
    attributes: dict[str, Attribute]


Checked: TypeAlias = Op | Draft


class Formal(NamedTuple):
    """An operand or result. Those with the same type `variable` have one type."""

    variable: str
    # `?` if it is optional, `*` if it is variadic, and `+` if it is variadic with a type for each value.
    mark: str

    @staticmethod
    def parse(word: str) -> Formal:
        variable = word.rstrip("?*+")
        return Formal(variable, word[len(variable) :])


class Signature(NamedTuple):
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


class Schema(NamedTuple):
    """One version of one operator."""

    operands: Signature
    results: Signature
    # For each type variable, a bit for each element type that it allows. Bit 0 allows other kinds of values.
    types: dict[str, int]
    attributes: dict[str, Kind]
    required: tuple[str, ...]

    def allows(self, variable: str, dtype: DType) -> bool:
        return bool(self.types[variable] >> dtype & 1)

    def only_type(self, variable: str) -> DType:
        """The element type of a variable that allows just one, else `DType.UNDEFINED`."""
        mask = self.types[variable]
        return DType(mask.bit_length() - 1 if mask.bit_count() == 1 else 0)

    def sharing(self, variable: str, operands: Sequence[Any]) -> list[Any]:
        """Those of the operands that are given and have this type variable."""
        given = ((self.operands.formal(index), operand) for index, operand in enumerate(operands))
        typed = (operand for formal, operand in given if formal and formal.variable == variable)
        return [operand for operand in typed if operand is not ABSENT]


@functools.cache
def _table(name: str = "schemas") -> dict[str, list[Any]]:
    with open(os.path.join(os.path.dirname(__file__), f"{name}.json"), "rb") as file:
        table: dict[str, list[Any]] = json.load(file)
    return table


def operators() -> list[str]:
    return list(_table())


def first_opset(kind: str) -> int | None:
    """The opset that introduced an operator, or None if it is not in the table."""
    versions = _table().get(kind)
    return None if versions is None else int(versions[0][0])


def since_opset(kind: str, opset: int) -> int | None:
    """The opset that introduced the definition which this opset selects, or None if there is none."""
    return max((int(entry[0]) for entry in _table().get(kind, ()) if entry[0] <= opset), default=None)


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


def defaults_of(kind: str, opset: int) -> dict[str, Any]:
    """The default values that the operator's definition states for its attributes."""
    stated = dict(_table("defaults").get(kind, ())).get(since_opset(kind, opset), {})
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stated.items()}


def _suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" (did you mean '{spellings[close[0]]}'?)" if close else ""


def unknown_operator(kind: str, opset: int) -> str | None:
    """Why an opset of a standard domain has no such operator. Of other domains nothing is known."""
    if kind[:1] == "?" or kind.rpartition("::")[0] not in ("", "ai.onnx.ml") or schema_of(kind, opset):
        return None
    if (since := first_opset(kind)) is None:
        return f"there is no operator '{kind}'{_suggestion(kind, _table())}"
    return f"opset {opset} has no {kind}, which " + (
        f"was added in opset {since}" if since > opset else "is deprecated"
    )


def violation(op: Checked, *, complete: bool = True) -> str | None:
    """How an op breaks its schema, as far as its types are known. An unknown operator breaks none.

    An op that is not `complete` may still lack attributes that it needs.
    """
    schema = schema_of(op.kind, op.version)
    if schema is None:
        return None if first_opset(op.kind) is None else f"opset {op.version} has no {op.op_type}"
    checks = (_arity, _attributes, _required, _types) if complete else (_arity, _attributes, _types)
    faults = (fault for check in checks for fault in check(op, schema))
    return next((f"{op.op_type} at opset {op.version} {fault}" for fault in faults), None)


def type_violation(op: Checked) -> str | None:
    schema = schema_of(op.kind, op.version)
    fault = next(_types(op, schema), None) if schema else None
    return fault and f"{op.op_type} at opset {op.version} {fault}"


def attribute_fault(schema: Schema, name: str, attribute: Attribute | None) -> str | None:
    if (kind := schema.attributes.get(name)) is None:
        return f"has no attribute '{name}'{_suggestion(name, schema.attributes)}"
    if attribute is None:
        return None
    if attribute.kind != kind and (attribute.items or kind not in ELEMENT_KINDS):
        return f"takes {kind.name.lower()} for '{name}', not {attribute.kind.name.lower()}"
    return f"needs a value for '{name}'" if attribute.value is None and attribute.reference is None else None


def choice_fault(op: Checked) -> str | None:
    """Whether a text attribute of a standard op has a value that no opset allows."""
    for name, attribute in op.attributes.items():
        choices = (_CHOICES.get((op.kind, name)) or _CHOICES.get(("", name), "")).split()
        if choices and attribute.value not in choices:
            return f"'{name}' must be one of {', '.join(choices)}, not {attribute.value!r}"
    return None


def disputed_attribute(op: Checked) -> str | None:
    """The name of a number that the specification gives no meaning, although a runtime may accept it."""
    for name, attribute in op.attributes.items():
        if name in _MEANINGFUL and not _MEANINGFUL[name](attribute.value):
            return name
    return None


def unknown_keyword(kind: str, opset: int, name: str) -> str | None:
    """Why a builder takes no such keyword for an operator. Some operands are keywords too."""
    schema = schema_of(kind, opset)
    moved = [keyword for (owner, keyword), (since, _) in MOVED.items() if owner == kind and since <= opset]
    if schema is None or name in schema.attributes or name in moved:
        return None
    known = [*schema.attributes, *moved]
    hint = _suggestion(name, known) or f" (it has {', '.join(known) or 'none'})"
    return f"{kind} at opset {opset} has no attribute '{name}'{hint}"


def _arity(op: Checked, schema: Schema) -> Iterator[str]:
    for what, signature, values in _sides(op, schema):
        if not signature.fits(len(values)):
            yield f"takes {signature} {what}s, not {len(values)}"
    for index, (formal, operand) in enumerate(zip(schema.operands.formals, op.operands, strict=False)):
        if operand is ABSENT and formal.mark != "?":
            yield f"needs operand {index}"


def _attributes(op: Checked, schema: Schema) -> Iterator[str]:
    for name, attribute in op.attributes.items():
        if fault := attribute_fault(schema, name, attribute):
            yield fault


def _required(op: Checked, schema: Schema) -> Iterator[str]:
    yield from (f"needs the attribute '{name}'" for name in schema.required if name not in op.attributes)


def _types(op: Checked, schema: Schema) -> Iterator[str]:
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


def _sides(op: Checked, schema: Schema) -> tuple[tuple[str, Signature, Sequence[Value]], ...]:
    return ("operand", schema.operands, op.operands), ("result", schema.results, op.results)


def changes_meaning(op_type: str, one: int, other: int) -> bool:
    """Whether a standard operator needs a conversion between two opsets."""
    low, high = sorted((one, other))
    return any(low < opset <= high for opset in _table("changes").get(op_type, ()))


def same_schema(kind: str, one: int, other: int) -> bool:
    """Whether two opsets select the same definition of an operator."""
    return max(one, other) <= NEWEST_OPSET and since_opset(kind, one) == since_opset(kind, other) is not None
