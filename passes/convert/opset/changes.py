"""Each change of form or meaning in an operator's history, and the conversion across it.

A version that only adds types, or attributes whose defaults keep the old meaning, needs none.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ....ir.graph.attributes import MOVED, TYPED_LIKE_DATA
from ....ir.graph.op import Op
from ....ir.ops.base.conversion import Editor, Steps
from ....ir.ops.base.marks import Raising, marked
from ....ir.ops.base.operator import Operator, definition_of
from ....ir.types.dtypes import DType

Conversion: TypeAlias = Callable[[Op, Editor], Steps]


class Change(NamedTuple):
    at: int
    function: Conversion
    needs_facts: bool


@functools.cache
def changes_of(op_type: str) -> list[Change]:
    """The changes in an operator's history, oldest first."""
    reader = definition_of(op_type).reader
    moved = [
        Change(at, functools.partial(_attribute_to_operand, name, position), (kind, name) in TYPED_LIKE_DATA)
        for (kind, name), (at, position) in MOVED.items()
        if kind == op_type
    ]
    own = [
        Change(at, _as_conversion(reader, method), facts) for (at, facts), method in marked(op_type, Raising)
    ]
    return sorted([*moved, *own], key=lambda change: change.at)


def _as_conversion(reader: type[Operator], method: Callable[..., Steps]) -> Conversion:
    return lambda op, edit: method(reader(op), edit)


def _attribute_to_operand(name: str, position: int, op: Op, edit: Editor) -> Steps:
    if name not in op.attributes:
        return
    dtype = op.operand(0).dtype if (op.op_type, name) in TYPED_LIKE_DATA else DType.INT64
    # An empty attribute counts as an absent one, but an empty operand does not.
    is_vacuous = (
        op.attr(name) == () and name in ("axes", "split") and op.op_type not in ("Slice", "Unsqueeze")
    )
    edit.check_movable(name, dtype)
    yield
    if is_vacuous:
        edit.update(**{name: None})
        return
    value = edit.as_value(name, dtype)
    edit.put(position, edit.op("Reshape", value, shape=[1]) if name == "k" else value)
