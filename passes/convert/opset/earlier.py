"""How to write an op in an earlier opset, if a single op can express it there.

Anything that takes several ops is left to the decompositions, which run first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ....ir.dims.expressions import exact_quotient
from ....ir.graph.attributes import MOVED, REDUCTIONS, Attribute
from ....ir.graph.coercion import make_attribute
from ....ir.graph.doubts import Draft
from ....ir.graph.op import Op
from ....ir.graph.schemas import first_opset, schema_of, violation
from ....ir.graph.value import ABSENT
from ....ir.ops.base import history
from ....ir.ops.base.conversion import Earlier, loose_constant
from ....ir.ops.base.effects import is_inference_dropout
from ....ir.ops.base.marks import Lowering, marked
from ....ir.ops.base.operator import OPERATORS, Operator
from ....ir.ops.base.refusal import Refusal, require
from ....ir.ops.clip import finite_range
from ....ir.types.dtypes import FLOATS, DType
from ....ir.types.value_types import OptionalType
from .values import (
    ATTENTION_BODY_SINCE,
    MEAN_VARIANCE_EPSILON_SINCE,
    PADDED_MASK_SINCE,
    SATURATED_INFINITY_SINCE,
    covers_keys,
    hiding_limit,
    may_saturate_infinity,
)

Step: TypeAlias = Callable[[Earlier], None]
# For each operator, the opsets that changed it, with the step back across each.
STEPS: dict[str, list[tuple[int, Step]]] = {}

# The attributes that later opsets added, each with the value at which it changes nothing.
NEUTRAL: dict[str, object] = {
    **dict.fromkeys(
        """allowzero antialias batch_dims block_size ceil_mode layout noop_with_empty_axes precision
        select_last_index start training_mode v_num_heads""".split(),
        0,
    ),
    **dict.fromkeys(("left_window_size", "right_window_size"), -1),
    "dilation": 1,
    "dilations": 1,
    "keep_aspect_ratio_policy": "stretch",
    "mode": "DCR",
    "reduction": "none",
    "stash_type": 1,
}
# The values that later opsets added to an attribute: operator, attribute, value and opset.
_NEW_VALUES = (
    ("Pad", "mode", "wrap", 19),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric", 19),
    *((kind, "reduction", name, 18) for kind in ("ScatterElements", "ScatterND") for name in ("max", "min")),
)


@functools.cache
def steps_back(op_type: str) -> list[tuple[int, Step]]:
    """The opsets that changed an operator, each with the step back across it."""
    if op_type not in OPERATORS:  # TRANSITION
        return STEPS.get(op_type, [])
    reader = OPERATORS[op_type].reader
    moved = [
        (at, functools.partial(_operand_to_attribute, name, position))
        for (kind, name), (at, position) in MOVED.items()
        if kind == op_type
    ]
    own = [(mark.at, _as_step(reader, method)) for mark, method in marked(op_type, Lowering)]
    return [*moved, *own]


def _as_step(reader: type[Operator], method: Callable[..., None]) -> Step:
    return lambda form: method(reader(form.op), form)


def _operand_to_attribute(name: str, position: int, form: Earlier) -> None:
    if (operand := form.take(position)) is ABSENT:
        return
    numbers = () if operand.shape == (0,) else form.op.ints(name)
    require(numbers is not None, f"with computed {name}")
    # An empty list counts as an absent one, so onnxruntime's Squeeze removes every axis of dimension 1.
    require(numbers or form.op.op_type in (*REDUCTIONS, "Squeeze"), f"with empty {name}")
    form.update(**{name: list(numbers) if numbers else None})
    if numbers and "noop_with_empty_axes" in form.attributes:
        form.update(noop_with_empty_axes=None)


def written_at(op: Op, target: int) -> Earlier:
    """The op's parts at an earlier opset. Raises `Refusal`."""
    form, schema = Earlier(op, target), schema_of(op.op_type, target)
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
        Draft(op.op_type, op.op_type, target, form.operands, form.results, form.attributes)
    ):
        raise Refusal(fault)
    return form


def _is_neutral(name: str, attribute: Attribute) -> bool:
    return attribute.reference is None and all(item == NEUTRAL.get(name) for item in attribute.items)


def before(at: int, op_types: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        for op_type in op_types.split():
            STEPS.setdefault(op_type, []).append((at, step))
        return step

    return register


def _moved(op_type: str, name: str, at: int, position: int) -> None:
    @before(at, op_type)
    def operand_to_attribute(form: Earlier) -> None:
        if (operand := form.take(position)) is ABSENT:
            return
        numbers = () if operand.shape == (0,) else form.op.ints(name)
        require(numbers is not None, f"with computed {name}")
        # An empty list counts as an absent one, so onnxruntime's Squeeze removes every axis of dimension 1.
        require(numbers or op_type in (*REDUCTIONS, "Squeeze"), f"with empty {name}")
        form.update(**{name: list(numbers) if numbers else None})
        if numbers and "noop_with_empty_axes" in form.attributes:
            form.update(noop_with_empty_axes=None)


def _pinned(op_type: str, at: int, defaults: dict[str, object]) -> None:
    @before(at, op_type)
    def old_defaults(form: Earlier) -> None:
        for name, old in defaults.items():
            given = form.literal(name)
            are_numbers = isinstance(given, float) and isinstance(old, float)
            same = np.float32(given) == np.float32(str(old)) if are_numbers else given == old
            require(same, f"with this {name}")
        form.update(**dict.fromkeys(defaults))


def _renamed(op_type: str, at: int, names: dict[str, str]) -> None:
    @before(at, op_type)
    def old_mode(form: Earlier) -> None:
        mode = form.literal("mode")
        form.update(mode={new: old for old, new in names.items()}.get(mode, mode))


def _added(op_type: str, name: str, value: str, at: int) -> None:
    @before(at, op_type)
    def without_value(form: Earlier) -> None:
        require(form.literal(name) != value, f"with the {name} {value}")


for (_op_type, _name), (_at, _position) in MOVED.items():
    _moved(_op_type, _name, _at, _position)
for _op_type, _defaults in history.OLD_DEFAULTS.items():
    _pinned(_op_type, *_defaults)
for _op_type, _names in history.RENAMED_MODES.items():
    _renamed(_op_type, *_names)
for _row in _NEW_VALUES:
    _added(*_row)


@before(12, "Constant")
def as_tensor(form: Earlier) -> None:
    if any(name.startswith("value_") for name in form.attributes) and form.op.result.tensor is not None:
        form.attributes = {"value": make_attribute(form.op.result.tensor)}


@before(12, "Clip")
def stated_half_bounds(form: Earlier) -> None:
    """onnxruntime then computes float16 in float32, whose default bounds would leave an infinity."""
    if form.op.operand(0).dtype != DType.FLOAT16:
        return
    given = form.op.operand(1), form.op.operand(2)
    form.operands[1:] = [
        loose_constant(np.array(limit, np.float16)) if bound is ABSENT else bound
        for bound, limit in zip(given, finite_range(DType.FLOAT16), strict=True)
    ]


@before(12, "Dropout")
def outside_training(form: Earlier) -> None:
    require(is_inference_dropout(form.op), "in training mode")
    require(not any(mask.uses for mask in form.results[1:]), "with a defined mask")
    form.take(1)
    form.update(seed=None)


@before(history.ONE_AXIS_SINCE, " ".join(history.SOFTMAXES))
def last_axis(form: Earlier) -> None:
    axis, shape = form.literal("axis", -1), form.op.operand(0).shape
    is_last = axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:]))
    require(is_last, "along an inner axis")
    form.update(axis=axis % len(shape) if shape else axis)


@before(history.RESIZE_OMITS_SINCE, "Resize")
def with_placeholders(form: Earlier) -> None:
    empty = loose_constant(np.zeros(0, np.float32))
    form.operands[1:3] = [empty if form.op.operand(k) is ABSENT else form.op.operand(k) for k in (1, 2)]


@before(13, "QuantizeLinear DequantizeLinear")
def one_scale(form: Earlier) -> None:
    require(form.op.operand(1).shape in ((), (1,)), "with a scale for each channel")
    form.update(axis=None)


@before(21, "QuantizeLinear")
def type_of_zero_point(form: Earlier) -> None:
    if form.op.operand(2) is not ABSENT or form.literal("output_dtype", 0) in (0, DType.UINT8):
        form.update(output_dtype=None)


@before(23, "DequantizeLinear")
def type_of_scale(form: Earlier) -> None:
    if form.literal("output_dtype", 0) in (0, form.op.operand(1).dtype):
        form.update(output_dtype=None)


@before(19, "Cast CastLike QuantizeLinear")
def no_saturation(form: Earlier) -> None:
    """It concerns only the 8-bit floats, which came with it."""
    form.update(saturate=None)


@before(24, "Cast CastLike")
def no_round_mode(form: Earlier) -> None:
    """It concerns only float8e8m0, which came with it."""
    form.update(round_mode=None)


@before(SATURATED_INFINITY_SINCE, "Cast CastLike")
def no_infinity(form: Earlier) -> None:
    require(not may_saturate_infinity(form.op), "that saturates an infinity to an FNUZ float")


@before(ATTENTION_BODY_SINCE, "Attention")
def no_lowest_number(form: Earlier) -> None:
    require(hiding_limit(form.op.operand(3)) is None, "that tells the lowest number in a mask from -inf")


@before(PADDED_MASK_SINCE, "Attention")
@before(ATTENTION_BODY_SINCE, "Attention")
def whole_mask(form: Earlier) -> None:
    require(covers_keys(form.op), "whose mask may be shorter than its keys")


@before(history.IDENTITY_SINCE[OptionalType], "Identity If Loop")
def no_optionals(form: Earlier) -> None:
    values = [*form.operands, *form.results]
    require(not any(isinstance(value.type, OptionalType) for value in values), "of optionals")


@before(18, "OptionalGetElement OptionalHasElement")
def only_optionals(form: Earlier) -> None:
    type_ = form.op.operand(0).type
    require(type_ is None or isinstance(type_, OptionalType), "of a value that is not optional")


@before(14, "BatchNormalization")
def one_result(form: Earlier) -> None:
    """More than one result used to mean training."""
    require(not form.literal("training_mode"), "in this training mode")
    del form.results[1:]


@before(history.COUNTED_PARTS_SINCE, "Split")
def equal_parts(form: Earlier) -> None:
    if form.literal("num_outputs") is not None:
        shape, axis = form.op.operand(0).shape or (), form.literal("axis", 0)
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        is_even = size is not None and exact_quotient(size, len(form.results)) is not None
        require(is_even, "into parts that may be unequal")
        form.update(num_outputs=None)


@before(history.DFT_AXIS_SINCE, "DFT")
def axis_as_attribute(form: Earlier) -> None:
    operand, rank = form.take(2), form.op.operand(0).rank
    (axis,) = (-2,) if operand is ABSENT else operand.elements() or (None,)
    require(isinstance(axis, int) and (axis >= 0 or rank), "with a computed axis")
    form.update(axis=axis % rank if isinstance(axis, int) and rank else axis)


@before(20, "GridSample")
def of_images(form: Earlier) -> None:
    require(4 in (form.op.operand(0).rank, form.op.operand(1).rank), "for a rank other than 4")


@before(history.SCALE_BY_CHANNEL_SINCE, "GroupNormalization")
def no_scale_by_channel(form: Earlier) -> None:
    require(False, "with a scale for each channel")


@before(28, "Mod")
def truncated_floats(form: Earlier) -> None:
    require(form.literal("fmod") or form.op.operand(0).dtype not in FLOATS, "that floors floats")


@before(history.BATCHED_GEMM_SINCE, "Gemm")
def of_matrices(form: Earlier) -> None:
    require(form.op.operand(0).rank == 2, "for a rank other than 2")


@before(22, "AveragePool LpPool MaxPool")
def no_window_in_padding(form: Earlier) -> None:
    """With ceil_mode, a last window that starts behind the input is now left out."""
    if not form.literal("ceil_mode") or form.literal("auto_pad", "NOTSET").startswith("SAME"):
        return
    kernel = form.literal("kernel_shape", ())
    rank, shape = len(kernel), form.op.operand(0).shape
    pads = form.literal("pads") or (0,) * 2 * rank
    strides, dilations = (form.literal(name) or (1,) * rank for name in ("strides", "dilations"))
    sizes = shape[2:] if shape else (None,) * rank
    for size, width, stride, dilation, low, high in zip(
        sizes, kernel, strides, dilations, pads, pads[rank:], strict=False
    ):
        span = (width - 1) * dilation + 1
        overhang = (span - size - low - high) % stride if isinstance(size, int) else stride - 1
        require(high + overhang < span, "that leaves out a last window in the padding")


@before(MEAN_VARIANCE_EPSILON_SINCE, "MeanVarianceNormalization")
def no_epsilon(form: Earlier) -> None:
    """onnxruntime's kernel for the earlier versions adds none, so the op is decomposed."""
    require(False, "with an epsilon")
