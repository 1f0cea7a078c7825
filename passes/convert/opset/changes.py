"""Each change of form or meaning in an operator's history, and the conversion across it.

A version that only adds types, or attributes whose defaults keep the old meaning, needs none.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ....ir.dims.expressions import at_least
from ....ir.graph.attributes import MOVED, TYPED_LIKE_DATA
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value, store
from ....ir.ops.base import history
from ....ir.ops.base.axes import stated_axis
from ....ir.ops.base.conversion import Editor, Steps
from ....ir.ops.base.marks import Raising, marked
from ....ir.ops.base.operator import OPERATORS, Operator
from ....ir.ops.base.refusal import require
from ....ir.ops.base.reshape_plan import reshaped_exactly
from ....ir.ops.clip import Clip
from ....ir.ops.resize import Resize
from ....ir.types.dtypes import INTEGERS, DType
from .values import (
    ATTENTION_BODY_SINCE,
    MEAN_VARIANCE_AXES,
    PADDED_MASK_SINCE,
    SATURATED_INFINITY_SINCE,
    bounds_of,
    covers_keys,
    hiding_limit,
    may_saturate_infinity,
)

Conversion: TypeAlias = Callable[[Op, Editor], Steps]


class Change(NamedTuple):
    at: int
    function: Conversion
    needs_facts: bool


# For each operator, oldest first.
CHANGES: dict[str, list[Change]] = {}


@functools.cache
def changes_of(op_type: str) -> list[Change]:
    """The changes in an operator's history, oldest first."""
    if op_type not in OPERATORS:  # TRANSITION
        return CHANGES.get(op_type, [])
    reader = OPERATORS[op_type].reader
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


def changed(at: int, op_types: str, *, needs_facts: bool = False) -> Callable[[Conversion], Conversion]:
    def register(function: Conversion) -> Conversion:
        for op_type in op_types.split():
            changes = [*CHANGES.get(op_type, ()), Change(at, function, needs_facts)]
            CHANGES[op_type] = sorted(changes, key=lambda change: change.at)
        return function

    return register


def _moved(op_type: str, name: str, at: int, position: int) -> None:
    like_data = (op_type, name) in TYPED_LIKE_DATA

    @changed(at, op_type, needs_facts=like_data)
    def attribute_to_operand(op: Op, edit: Editor) -> Steps:
        if name not in op.attributes:
            return
        dtype = op.operand(0).dtype if like_data else DType.INT64
        # An empty attribute counts as an absent one, but an empty operand does not.
        vacuous = op.attr(name) == () and name in ("axes", "split") and op_type not in ("Slice", "Unsqueeze")
        edit.check_movable(name, dtype)
        yield
        if vacuous:
            edit.update(**{name: None})
            return
        value = edit.as_value(name, dtype)
        edit.put(position, edit.op("Reshape", value, shape=[1]) if name == "k" else value)


for (_op_type, _name), (_at, _position) in MOVED.items():
    _moved(_op_type, _name, _at, _position)


def _pinned(op_type: str, at: int, defaults: dict[str, object]) -> None:
    """The old defaults are written out."""

    @changed(at, op_type)
    def pin_defaults(op: Op, edit: Editor) -> Steps:
        missing = {name: value for name, value in defaults.items() if edit.literal(name) is None}
        yield
        edit.update(**missing)


for _op_type, _defaults in history.OLD_DEFAULTS.items():
    _pinned(_op_type, *_defaults)
# The default stayed, but onnx's checker no longer finds it when it expands the operator's function.
_pinned("MeanVarianceNormalization", 13, {"axes": MEAN_VARIANCE_AXES})


def _retired(at: int, op_types: str) -> None:
    @changed(at, op_types)
    def refuse(op: Op, edit: Editor) -> Steps:
        require(False, f"its form in opset {op.version} has no well-defined successor")
        yield


_retired(2, "Pad")
_retired(6, "Tile")
_retired(7, "Upsample")
# The experimental operators of the first releases.
_retired(9, "MeanVarianceNormalization")
_retired(10, "ATen Affine ConstantFill Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler")
_retired(10, "ParametricSoftplus Scale ScaledTanh")


@changed(2, "GlobalLpPool LpPool")
def whole_exponent(op: Op, edit: Editor) -> Steps:
    p = edit.literal("p", 2.0)
    require(float(p).is_integer(), "its p is not a whole number")
    yield
    edit.update(p=int(p))


@changed(2, "Split")
def split_without_operand(op: Op, edit: Editor) -> Steps:
    require(len(op.operands) == 1, "its sizes are an operand of the data's type")
    yield


@changed(6, "Cast")
def numbered_type(op: Op, edit: Editor) -> Steps:
    to = edit.literal("to")
    require(isinstance(to, int) or to in DType.__members__, "its type is unknown")
    yield
    edit.update(to=to if isinstance(to, int) else DType[to])


def _align(op: Op, edit: Editor, axis: int | None) -> Steps:
    """Give the second operand trailing ones, so that its dimensions start at `axis` of the first."""
    a, b = op.operand(0), op.operand(1)
    axes: range = range(0)
    if axis is not None and not (b.shape is not None and all(size == 1 for size in b.shape)):
        require(None not in (a.rank, b.rank) and axis >= 0, "the ranks of its operands are not known")
        axes = range(b.rank or 0, (a.rank or 0) - axis)
    yield
    edit.update(broadcast=None, axis=None)
    if axes:
        edit.put(1, edit.op("Unsqueeze", b, axes=list(axes)))


@changed(
    history.NUMPY_BROADCASTING, "Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", needs_facts=True
)
def numpy_broadcasting(op: Op, edit: Editor) -> Steps:
    return _align(op, edit, edit.literal("axis") if edit.literal("broadcast") else None)


@changed(7, "PRelu", needs_facts=True)
def slope_by_channel(op: Op, edit: Editor) -> Steps:
    return _align(op, edit, 1 if op.operand(1).rank in (1, None) else None)


@changed(7, "BatchNormalization Dropout")
def no_test_flag(op: Op, edit: Editor) -> Steps:
    require(edit.literal("is_test"), "it is in training mode")
    yield
    edit.update(is_test=None)


@changed(7, "GRU LSTM RNN")
def no_sequence_flag(op: Op, edit: Editor) -> Steps:
    yield
    edit.update(output_sequence=None)


@changed(9, "BatchNormalization", needs_facts=True)
def always_spatial(op: Op, edit: Editor) -> Steps:
    require(edit.literal("spatial", 1) or op.operand(1).rank == 1, "it has statistics for each position")
    yield
    edit.update(spatial=None)


def _are_unused(values: list[Value]) -> bool:
    return not any(value.uses or value.kept for value in values)


@changed(14, "BatchNormalization")
def explicit_training(op: Op, edit: Editor) -> Steps:
    """More than one result used to mean training."""
    trains = any(result.name != "" for result in op.results[1:]) and not edit.literal("is_test")
    require(_are_unused(op.results[3 if trains else 1 :]), "its saved statistics are used")
    yield
    op.raw_set_results(op.results[: 3 if trains else 1])
    if trains:
        op.raw_set_results([*op.results, *(Value() for _ in range(3 - len(op.results)))])
        edit.update(training_mode=1)


@changed(9, "Scan")
def scan_without_batch(op: Op, edit: Editor) -> Steps:
    """Every operand had a batch axis, which an outer Scan now walks."""
    require(op.operand(0) is ABSENT, "it has sequence lengths")
    yield
    inner, operands = edit.subgraph("batch"), op.operands[1:]
    edit.update(directions=None, scan_input_directions=op.attributes.get("directions"))
    params = [inner.input(f"item{index}", None) for index in range(len(operands))]
    for result in inner.multi("Scan", len(op.results), *params, **op.attributes):
        inner.output(result)
    edit.substitute(
        edit.multi("Scan", len(op.results), *operands, body=inner.region, num_scan_inputs=len(params))
    )


@changed(10, "Dropout")
@changed(12, "Dropout")
def no_mask(op: Op, edit: Editor) -> Steps:
    """The mask changed its type and then its contents. Outside training, the ratio has no effect."""
    require(_are_unused(op.results[1:]), "its mask is used")
    yield
    op.raw_set_results(op.results[:1])
    edit.update(ratio=None)


@changed(9, "Upsample")
def scales_as_operand(op: Op, edit: Editor) -> Steps:
    require(edit.literal("scales"), "it has no scales")
    yield
    edit.put(1, edit.as_value("scales", DType.FLOAT))


@changed(10, "Upsample")
def upsample_to_resize(op: Op, edit: Editor) -> Steps:
    yield
    store(op, "op_type", "Resize")


def _adds_elements(resize: Resize) -> bool:
    """Whether some axis provably grows."""
    shapes = zip(resize.x.shape or (), resize.op.result.shape or (), strict=False)
    return any(scale >= 2 for scale in resize.scales or ()) or any(
        at_least(new, old + 1) for old, new in shapes
    )


@changed(11, "Resize Upsample", needs_facts=True)
def resize_coordinates(op: Op, edit: Editor) -> Steps:
    """The coordinates and the rounding are written out. One that may differ by axis takes several ops."""
    nearest, old = edit.literal("mode", "nearest") == "nearest", Resize.of(op)
    rounding = old.rounding if nearest else None
    yield
    x, scales = op.operands
    roi = edit.constant(np.zeros(0, np.float32)) if edit.target < 13 else None
    stages = [(rounding, scales)]
    if nearest and rounding is None:
        one = edit.constant(1, DType.FLOAT)
        stages = [("ceil", edit.op("Min", scales, one)), ("floor", edit.op("Max", scales, one))]
        if not _adds_elements(old):
            # onnxruntime only copies where no dimension changes, so the shrunk axes are doubled for a while.
            shrinks = edit.op("Less", scales, one)
            two, half = (edit.constant(number, DType.FLOAT) for number in (2, 0.5))
            stages[1] = ("floor", edit.op("Where", shrinks, two, scales))
            stages.append(("floor", edit.op("Where", shrinks, half, one)))
    for rounding, factors in stages:
        form = {"coordinate_transformation_mode": old.coordinates, "nearest_mode": rounding}
        x = edit.op("Resize", x, roi, factors, mode=op.attr("mode"), **form)
    edit.substitute([x])


@changed(history.RESIZE_OMITS_SINCE, "Resize")
def resize_without_placeholders(op: Op, edit: Editor) -> Steps:
    """Empty tensors stood for the operands that can now be omitted."""
    transform = edit.literal("coordinate_transformation_mode")
    require(transform != "tf_half_pixel_for_nn", "tf_half_pixel_for_nn was removed")
    yield
    if op.operand(3) is not ABSENT:
        edit.put(2, ABSENT)
    if op.operands and transform != "tf_crop_and_resize":
        edit.put(1, ABSENT)


@changed(11, "OneHot", needs_facts=True)
def no_negative_index(op: Op, edit: Editor) -> Steps:
    """A negative index selected nothing by the specification, but counted from the end in onnxruntime."""
    require(bounds_of(op.operand(0))[0] >= 0, "an index may be negative, and runtimes disagree on that")
    yield


@changed(SATURATED_INFINITY_SINCE, "Cast CastLike", needs_facts=True)
def no_infinity(op: Op, edit: Editor) -> Steps:
    """An infinity became NaN by the specification, but the largest number in onnxruntime."""
    require(
        not may_saturate_infinity(op),
        "it may take an infinity to an FNUZ float, and runtimes disagree on that",
    )
    yield


@changed(PADDED_MASK_SINCE, "Attention", needs_facts=True)
def no_broadcast_mask(op: Op, edit: Editor) -> Steps:
    """onnxruntime never broadcast a mask over the keys, so only one that provably needs it is refused."""
    shape = op.operand(3).shape
    require(not shape or shape[-1] != 1 or covers_keys(op), "its mask is broadcast over the keys")
    yield


@changed(ATTENTION_BODY_SINCE, "Attention", needs_facts=True)
def lowest_number_as_infinity(op: Op, edit: Editor) -> Steps:
    yield
    mask = op.operand(3)
    if (limit := hiding_limit(mask)) is not None:
        is_lowest = edit.op("Less", mask, edit.constant(limit, mask.dtype))
        edit.put(3, edit.op("Where", is_lowest, edit.constant(-np.inf, mask.dtype), mask))


@changed(11, "Scatter")
def scatter_elements(op: Op, edit: Editor) -> Steps:
    yield
    store(op, "op_type", "ScatterElements")


@changed(11, "Clip", needs_facts=True)
def float_limits(op: Op, edit: Editor) -> Steps:
    """An omitted bound was the largest float32, and is now the largest number of the operand's type."""
    bounds = zip(("min", "max"), Clip.of(op).bounds, strict=True)
    missing = {MOVED["Clip", name][1]: bound for name, bound in bounds if name not in op.attributes}
    yield
    if op.operand(0).dtype == DType.DOUBLE and op.version >= 6:
        for position, bound in missing.items():
            edit.put(position, edit.constant(bound, DType.DOUBLE))


@changed(13, "Erf", needs_facts=True)
@changed(28, "ReduceLogSum ReduceLogSumExp", needs_facts=True)
def floats_only(op: Op, edit: Editor) -> Steps:
    require(op.operand(0).dtype not in INTEGERS, "it no longer takes integers")
    yield


@changed(history.ONE_AXIS_SINCE, " ".join(history.SOFTMAXES), needs_facts=True)
def along_one_axis(op: Op, edit: Editor) -> Steps:
    """All axes from `axis` on were taken as one."""
    yield
    x, axis = op.operand(0), stated_axis(op)
    single = -1 if axis == -1 else None
    if isinstance(axis, int) and x.shape and op.kind == op.op_type:
        wide = [k for k in range(axis % len(x.shape), len(x.shape)) if x.shape[k] != 1]
        single = None if len(wide) > 1 else max(wide, default=-1)
    if single is not None:
        edit.update(axis=single)
        return
    rows = edit.op(op.op_type, edit.op("Flatten", x, axis=op.attributes.get("axis")), axis=-1)
    target = edit.op("Shape", x)
    # An empty first axis leaves no rows, so a 0 in its place copies a 0.
    is_leading = x.shape and isinstance(axis, int) and axis % len(x.shape)
    if x.shape and all(at_least(size, 1) for size in x.shape[1 if is_leading else 0 :]):
        edit.substitute([edit.op("Reshape", rows, target)])
    else:
        edit.substitute([reshaped_exactly(edit, rows, target, x.rank, edit.target)])


@changed(history.COUNTED_PARTS_SINCE, "Split")
def counted_parts(op: Op, edit: Editor) -> Steps:
    yield
    if op.operand(1) is ABSENT:
        edit.update(num_outputs=len(op.results))


@changed(history.DFT_AXIS_SINCE, "DFT")
def axis_as_operand(op: Op, edit: Editor) -> Steps:
    """The default moved too, from 1 to -2."""
    if "axis" in op.attributes:
        edit.check_movable("axis", DType.INT64)
    yield
    edit.put(
        2, edit.as_value("axis", DType.INT64) if "axis" in op.attributes else edit.constant(1, DType.INT64)
    )


def _renamed(op_type: str, at: int, names: dict[str, str]) -> None:
    @changed(at, op_type)
    def new_mode(op: Op, edit: Editor) -> Steps:
        mode = edit.literal("mode")
        yield
        edit.update(mode=names.get(mode, mode))


for _op_type, _names in history.RENAMED_MODES.items():
    _renamed(_op_type, *_names)


@changed(history.SCALE_BY_CHANNEL_SINCE, "GroupNormalization", needs_facts=True)
def scale_by_channel(op: Op, edit: Editor) -> Steps:
    """Scale and bias had one element for each group."""
    yield
    x = op.operand(0)
    channels, one = edit.op("Shape", x, start=1, end=2), edit.constant([1], DType.INT64)
    width = edit.op("Div", channels, edit.op("Shape", op.operand(1)))
    shape = edit.op("Concat", one, width, axis=0)
    for position in (1, 2):
        column = edit.op("Unsqueeze", op.operand(position), axes=[1])
        edit.put(position, edit.op("Reshape", edit.op("Expand", column, shape), channels))
    edit.update(stash_type=DType.DOUBLE if x.dtype == DType.DOUBLE else None)
