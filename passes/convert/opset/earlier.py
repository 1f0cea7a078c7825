"""How to write an op in an earlier opset, if a single op can express it there.

Anything that takes several ops is left to the decompositions, which run first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ....ir.graph.attributes import MOVED, REDUCTIONS, TYPED_LIKE_DATA, Attribute
from ....ir.graph.op import Op
from ....ir.graph.schemas import Draft, first_opset, schema_of, violation
from ....ir.graph.value import ABSENT
from ....ir.ops.base.constants import number
from ....ir.ops.base.conversion import Earlier
from ....ir.ops.base.history import NEGATIVE_SINCE
from ....ir.ops.base.marks import Lowering, marked
from ....ir.ops.base.operator import Operator, definition_of
from ....ir.ops.base.refusal import Refusal, require

Step: TypeAlias = Callable[[Earlier], None]

# The attributes that later opsets added, each with the value at which it changes nothing.
NEUTRAL: dict[str, object] = {
    **dict.fromkeys(
        """allowzero antialias batch_dims block_size ceil_mode layout noop_with_empty_axes precision
        select_last_index start training_mode v_num_heads""".split(),
        0,
    ),
    **dict.fromkeys(("left_window_size", "right_window_size"), -1),
    **dict.fromkeys(("dilation", "dilations", "largest", "steps"), 1),
    "keep_aspect_ratio_policy": "stretch",
    "mode": "DCR",
    "reduction": "none",
    "stash_type": 1,
}


@functools.cache
def steps_back(op_type: str) -> list[tuple[int, Step]]:
    """The opsets that changed an operator, each with the step back across it."""
    reader = definition_of(op_type).reader
    moved = [
        (at, functools.partial(_operand_to_attribute, name, position))
        for (kind, name), (at, position) in MOVED.items()
        if kind == op_type
    ]
    own = [(mark.at, _as_step(reader, method)) for mark, method in marked(op_type, Lowering)]
    return [*moved, *own, (NEGATIVE_SINCE, _axes_from_front)]


def _as_step(reader: type[Operator], method: Callable[..., None]) -> Step:
    return lambda form: method(reader(form.op), form)


def _operand_to_attribute(name: str, position: int, form: Earlier) -> None:
    if (operand := form.take(position)) is ABSENT:
        return
    if (form.op_type, name) in TYPED_LIKE_DATA:
        found = number(operand)
        require(found is not None, f"with a computed {name}")
        with np.errstate(over="ignore"):
            require(float(np.float32(found)) == found, f"with a {name} that is no float32")
        form.update(**{name: float(found or 0)})
        return
    numbers = () if operand.shape == (0,) else form.op.ints(name)
    require(numbers is not None, f"with computed {name}")
    # An empty list counts as an absent one, so onnxruntime's Squeeze removes every axis of dimension 1.
    require(numbers or form.op.op_type in (*REDUCTIONS, "Squeeze"), f"with empty {name}")
    form.update(**{name: (numbers[0] if name == "k" else list(numbers)) if numbers else None})
    if numbers and "noop_with_empty_axes" in form.attributes:
        form.update(noop_with_empty_axes=None)


def _axes_from_front(form: Earlier) -> None:
    for name in ("axis", "axes"):
        given = form.literal(name, 0)
        if np.min(given, initial=0) < 0:
            adds_axes = form.op_type in ("OneHot", "Unsqueeze")
            rank = form.op.result.rank if adds_axes else form.op.operand(0).rank
            require(rank is not None, "with a negative axis of an unknown rank")
            form.update(**{name: (np.array(given) % (rank or 1)).tolist()})


def written_at(op: Op, target: int) -> Earlier:
    """The op's parts at an earlier opset. Raises `Refusal`."""
    form, schema = Earlier(op, target), schema_of(op.op_type, target)
    if schema is None and (predecessor := definition_of(op.op_type).reader.predecessor):
        form.op_type, schema = predecessor, schema_of(predecessor, target)
    if schema is None:
        if first_opset(op.op_type) is not None:
            raise Refusal(f"opset {target} has no {op.op_type}")
        return form
    try:
        for at, step in steps_back(op.op_type):
            if form.crosses(at):
                step(form)
        for name, attribute in list(form.attributes.items()):
            if name not in schema.attributes:
                require(_is_neutral(name, attribute), f"with this {name}")
                del form.attributes[name]
    except Refusal as lacking:
        raise Refusal(f"opset {target} has no {op.op_type} {lacking}") from None
    while not schema.operands.fits(len(form.operands)) and form.operands[-1:] == [ABSENT]:
        form.operands.pop()
    while not schema.results.fits(len(form.results)) and form.results and not form.results[-1].uses:
        form.results.pop()
    if fault := violation(
        Draft(form.op_type, form.op_type, target, form.operands, form.results, form.attributes)
    ):
        raise Refusal(fault)
    return form


def _is_neutral(name: str, attribute: Attribute) -> bool:
    return attribute.reference is None and all(item == NEUTRAL.get(name) for item in attribute.items)
