"""Resize and Upsample, which sample each axis anew."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ..dims.expressions import Dim, at_least, exact_quotient, floordiv, unknown
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value, store
from ..tensors.tensor import SMALL
from ..types.dtypes import FLOATS, Array, DType
from ..types.value_types import Shape, static
from .base import resampling
from .base.axes import normal_axes
from .base.axis_map import ADDED, AxisMap, Layout, Rebuild, every_axis, mapped, rebuilt
from .base.construction import dtype_of, narrowed, rank_of, rebuild, static_size, widened
from .base.conversion import Earlier, Editor, Steps, loose_constant
from .base.facts import Inferred, ShapeError, elements, like, unknowns
from .base.kernels import (
    Deferred,
    distinct_axes,
    eager,
    in_floats,
    ints,
    is_float,
)
from .base.marks import decomposition, lowers_from, raises_to, retired
from .base.movement import patched, spread, spread_pairs
from .base.operator import Operator, Stated, kernel, operator
from .base.refusal import known, require, supported
from .base.traits import Trait

RESIZES = ("Resize", "Upsample")
# This opset added the region of interest, the sizes and the choice of coordinates.
_GENERAL_SINCE = 11
# Before this opset, empty tensors stood for the operands that can now be omitted.
_OMITS_SINCE = 13
_COORDINATES = "coordinate_transformation_mode"
_T = TypeVar("_T")


@operator("Resize", Trait.AVERAGES | Trait.STEPS)
@operator("Upsample", Trait.STEPS)
class Resize(Operator):
    """A part that is not known, or does not fit the others, is None."""

    predecessor = "Upsample"
    # An empty `axes` counts as an absent one.
    names_axes = Stated("axes", False)

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.mode: str = op.attr("mode", "nearest")
        if op.version < _GENERAL_SINCE:
            self.coordinates, operands = "asymmetric", (op.operand(1), ABSENT)
        else:
            self.coordinates, operands = op.attr(_COORDINATES, "half_pixel"), (op.operand(2), op.operand(3))
        # Each is `ABSENT` if it is omitted, also where an empty tensor stands for that.
        self.scales_operand, self.sizes_operand = (ABSENT if x.shape == (0,) else x for x in operands)

    @property
    def rank(self) -> int | None:
        """The rank of x, which the number of scales also tells."""
        if (rank := self.x.rank) is not None or self.names_axes:
            return rank
        listed = self._listed_scales()
        return None if listed is None else len(listed)

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes that the scales or sizes are listed for."""
        rank = self.rank
        return normal_axes(self.op.attr("axes") or range(rank or 0), rank)

    @property
    def scales(self) -> tuple[float, ...] | None:
        """The factor for every axis of x, if the op is given scales."""
        if self.sizes_operand is not ABSENT:
            return None
        return self._spread(self._listed_scales(), [1.0] * (self.rank or 0))

    @property
    def sizes(self) -> tuple[Dim, ...] | None:
        """The dimension of every axis of the result, if the op is given sizes and uses them unchanged."""
        if self.x.shape is None or not self.stretches:
            return None
        return self._spread(self.sizes_operand.elements(), self.x.shape)

    @property
    def stretches(self) -> bool:
        """Whether the sizes are used as given, rather than as bounds on a result of the same aspect ratio."""
        return bool(self.op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")

    @property
    def crops(self) -> bool:
        """Whether only a region of interest is sampled, with `extrapolation_value` outside of x."""
        return self.coordinates == "tf_crop_and_resize"

    @property
    def rounding(self) -> str | None:
        """The `nearest_mode`. Before it existed, enlarging took the lower index and shrinking the upper."""
        if self.op.version >= _GENERAL_SINCE:
            return str(self.op.attr("nearest_mode", "round_prefer_floor"))
        scales = self.scales
        if self.op.op_type == "Upsample" or (scales is not None and all(scale >= 1 for scale in scales)):
            return "floor"
        return "ceil" if scales is not None and all(scale <= 1 for scale in scales) else None

    @property
    def resampled_axes(self) -> tuple[int, ...] | None:
        """In order, the axes along which the result may differ from x. The others are copied."""
        axes, source, result = self.axes, self.x.shape, self.op.result.shape
        if axes is None:
            return None
        # These two modes move the samples even at a factor of one.
        if self.crops or self.coordinates == "tf_half_pixel_for_nn":
            return tuple(range(self.rank or 0))
        if (scales := self.scales) is not None:
            return tuple(axis for axis, scale in enumerate(scales) if scale != 1)
        if self.sizes_operand is ABSENT or not self.stretches or source is None or result is None:
            return tuple(sorted(axes))
        return tuple(axis for axis in sorted(axes) if source[axis : axis + 1] != result[axis : axis + 1])

    @property
    def interpolated_axes(self) -> tuple[int, ...]:
        """The axes along which onnxruntime weighs neighbours, by 0 if the axis is only copied."""
        rank = self.rank or 0
        if self.mode == "nearest":
            return ()
        if rank == 4 and 1 in (self.resampled_axes or ()):
            return 1, 2
        return tuple(range(2 if rank > 3 else 0, rank))

    def _listed_scales(self) -> Sequence[float] | None:
        tensor = self.scales_operand.tensor
        if tensor is None or tensor.nbytes > SMALL:
            return self.op.attr("scales") or None
        return list(tensor.array().ravel().tolist()) or None

    def _spread(self, listed: Sequence[_T] | None, others: Sequence[_T]) -> tuple[_T, ...] | None:
        """The values listed for the named axes, with `others` for the remaining axes."""
        if listed is None or (axes := self.axes) is None or len(listed) != len(axes):
            return None
        named = dict(zip(axes, listed, strict=True))
        return tuple(named.get(axis, other) for axis, other in enumerate(others))

    def implied(self) -> dict[str, Any]:
        """The scales or sizes are those of all axes."""
        return {"scales": self.scales, "sizes": static(self.sizes), "axes": None}

    def infer(self) -> Inferred:
        x, axes = self.x, self.axes
        if x.shape is None or axes is None:
            return like(x, unknowns(x.rank))
        sizes = elements(self.sizes_operand) if self.stretches else None
        factors = self.scales_operand.tensor
        listed = len(sizes or ()), factors.size if factors else len(self.op.attr("scales", ()))
        if any(count not in (0, len(axes)) for count in listed):
            raise ShapeError(f"the sizes or scales do not fit {len(axes)} axes")
        if (shape := self.sizes) is not None:
            return like(x, shape)
        scales = None if self.crops else self.scales
        changed = {axis: _scaled(x.shape[axis], scales[axis]) if scales else unknown() for axis in axes}
        return like(x, [changed.get(axis, size) for axis, size in enumerate(x.shape)])

    @property
    def keeps_layout(self) -> bool:
        """A NaN spreads to the next sample or channel, and an integer's last bit depends on having one."""
        return any(axis < 2 for axis in {*self.interpolated_axes} - {*(self.resampled_axes or ())})

    def axis_map(self) -> AxisMap | None:
        """n c * * -> n c * *. Runtimes are fastest with the channels first, so no layout changes that."""
        op, labels = self.op, every_axis(self.op.result)
        if (resampled := self.resampled_axes) is None or self.crops:
            return None
        mixed = {*resampled, *(axis for axis in self.interpolated_axes if axis > 1)}

        def plan(new: Layout) -> Rebuild | None:
            if (order := new.results[0]) == labels:
                return self._resized_again(new.shape)
            if ADDED in order or "axes" in op.attributes or not mixed.isdisjoint(order[:2]):
                return None
            # For integers, each layout has its own kernel, which truncates its sums differently or lacks the
            # mode.
            if self.interpolated_axes and self.x.dtype not in FLOATS:
                return None
            if self.scales is None:
                return self._with_sizes(new.shape) if self.stretches else None
            scales = [self.scales[label] for label in order]
            if self.scales_operand is ABSENT:
                return rebuilt(op, scales=scales)
            return rebuilt(op, {2 if len(op.operands) > 2 else 1: scales})  # after the `roi`, if there is one

        return mapped(op, [labels], [labels], mixed, plan)

    def _with_sizes(self, sizes: Shape) -> Rebuild | None:
        numbers = static(sizes)
        return None if numbers is None else rebuilt(self.op, {len(self.op.operands) - 1: list(numbers)})

    def _resized_again(self, shape: Shape) -> Rebuild | None:
        """The op for other dimensions of the axes that it copies. Computed sizes are updated too."""
        op, axes, old = self.op, self.axes or (), self.op.result.shape or ()
        changed = {axes.index(axis): shape[axis] for axis in axes if shape[axis] != old[axis]}
        if self.sizes_operand is ABSENT or not changed:
            return rebuilt(op)
        if static(tuple(changed.values())) is None:
            return None

        def with_patch(build: RawBuilder, operands: Sequence[Value]) -> list[Value]:
            return rebuilt(op)(build, [*operands[:-1], patched(build, operands[-1], changed, len(axes))])

        return self._with_sizes(tuple(shape[axis] for axis in axes)) or with_patch

    @decomposition(exact=True, keeps_operator=True, only="Resize")
    def resize_without_axes(self, build: RawBuilder) -> list[Value] | None:
        """Resize(x, axes) -> Resize(x), with a scale of 1 or an unchanged dimension for the other axes."""
        if not self.names_axes or not self.stretches:
            return None
        x, rank, axes = self.x, rank_of(self.x), known(self.axes, "the list of its axes")
        roi, scales, sizes = ABSENT, self.scales_operand, self.sizes_operand
        if self.crops:
            require(
                self.op.operands[1].shape == (2 * len(axes),), "its roi may not have a pair for each axis"
            )
            whole = build.constant([0] * rank + [1] * rank, dtype_of(self.op.operand(1)))
            roi = spread_pairs(build, self.op.operands[1], axes, whole, rank)
        if sizes is ABSENT:
            scales = spread(build, scales, axes, build.constant(np.ones(rank, np.float32)), rank)
        else:
            sizes = spread(build, sizes, axes, build.op("Shape", x), rank)
        return rebuild(build, self.op, [x, roi, scales, sizes], axes=None)

    @decomposition(needs="Gather")
    def resize_as_gather(self, build: RawBuilder) -> Value:
        """A nearest Resize -> a Gather along each axis, and a linear one -> a weighted sum of two.

        The resized axes must have static dimensions.
        """
        x, is_linear = self.x, self.mode in ("linear", "bilinear")
        require(is_linear or self.mode == "nearest", f"its mode is {self.mode}")
        require(self.stretches and not self.op.attr("antialias"), "it keeps the aspect ratio or antialiases")
        require(not is_linear or dtype_of(x) in FLOATS, "runtimes round interpolated integers differently")
        resampled, y = (
            known(self.resampled_axes, "the list of its axes"),
            widened(build, x) if is_linear else x,
        )
        require(
            x.shape != self.op.result.shape or not resampled,
            "runtimes disagree on scales that change no size",
        )
        for axis in sorted({*resampled, *self.interpolated_axes}) if resampled else ():
            old, new = (known(static_size(value, axis), "its shape") for value in (x, self.op.result))
            require(old and new, "it is empty")
            require(self.scales or self.sizes_operand is not ABSENT, "its scales are not known")
            line = old, new, self.scales[axis] if self.scales else new / old
            if not is_linear:
                rounding = known(self.rounding, "its rounding")
                y = build.op(
                    "Gather", y, resampling.nearest(self.coordinates, rounding, *line).tolist(), axis=axis
                )
                continue
            at = resampling.origins(self.coordinates, *line).clip(0, old - 1)
            low = at.astype(np.int64)
            high = np.minimum(low + 1, old - 1)
            share = np.where(low == high, 0.5, at - low).reshape(-1, *[1] * (rank_of(x) - 1 - axis))
            terms = [
                (build.op("Gather", y, places, axis=axis), weights)
                for places, weights in ((low, 1 - share), (high, share))
            ]
            y = build.op(
                "Add", *(build.op("Mul", part, build.constant(weights, y.dtype)) for part, weights in terms)
            )
        return narrowed(build, y, self.op.result)

    first_form = retired(7, only="Upsample")

    @raises_to(9, only="Upsample")
    def scales_as_operand(self, edit: Editor) -> Steps:
        require(edit.literal("scales"), "it has no scales")
        yield
        edit.put(1, edit.as_value("scales", DType.FLOAT))

    @raises_to(10, only="Upsample")
    def renamed(self, edit: Editor) -> Steps:
        yield
        store(self.op, "op_type", "Resize")

    def _adds_elements(self) -> bool:
        """Whether some axis provably grows."""
        if any(scale >= 2 for scale in self.scales or ()):
            return True
        sizes = zip(self.x.shape or (), self.op.result.shape or (), strict=False)
        return any(at_least(new, old + 1) for old, new in sizes)

    @raises_to(_GENERAL_SINCE, needs_facts=True)
    def stated_coordinates(self, edit: Editor) -> Steps:
        """The coordinates and the rounding are written out. One that may differ by axis takes several ops."""
        is_nearest = edit.literal("mode", self.mode) == "nearest"
        rounding = self.rounding if is_nearest else None
        require(len(self.op.operands) <= 2, "it is malformed")  # Upsample 7 gets its scales later.
        yield
        x, scales = self.op.operands
        roi = edit.constant(np.zeros(0, np.float32)) if edit.target < _OMITS_SINCE else None
        stages = [(rounding, scales)]
        if is_nearest and rounding is None:
            one = edit.constant(1, DType.FLOAT)
            stages = [("ceil", edit.op("Min", scales, one)), ("floor", edit.op("Max", scales, one))]
            if not self._adds_elements():
                # onnxruntime only copies where no dimension changes, so shrunk axes are doubled for a while.
                shrinks = edit.op("Less", scales, one)
                two, half = (edit.constant(factor, DType.FLOAT) for factor in (2, 0.5))
                stages[1] = ("floor", edit.op("Where", shrinks, two, scales))
                stages.append(("floor", edit.op("Where", shrinks, half, one)))
        for rounding, factors in stages:
            form = {_COORDINATES: self.coordinates, "nearest_mode": rounding}
            x = edit.op("Resize", x, roi, factors, mode=self.op.attr("mode"), **form)
        edit.substitute([x])

    @raises_to(_OMITS_SINCE, only="Resize")
    def without_placeholders(self, edit: Editor) -> Steps:
        require(edit.literal(_COORDINATES) != "tf_half_pixel_for_nn", "tf_half_pixel_for_nn was removed")
        yield
        if self.op.operand(3) is not ABSENT:
            edit.put(2, ABSENT)
        if self.op.operands and not self.crops:
            edit.put(1, ABSENT)

    @lowers_from(19, only="Resize")
    def without_symmetry(self, form: Earlier) -> None:
        added = "half_pixel_symmetric"
        require(form.literal(_COORDINATES) != added, f"with the {_COORDINATES} {added}")

    @lowers_from(_OMITS_SINCE, only="Resize")
    def with_placeholders(self, form: Earlier) -> None:
        empty = loose_constant(np.zeros(0, np.float32))
        form.operands[1:3] = [empty if given is ABSENT else given for given in map(self.op.operand, (1, 2))]

    @lowers_from(_GENERAL_SINCE, only="Resize")
    def by_scales(self, form: Earlier) -> None:
        """It had only scales and asymmetric coordinates. Runtimes disagree on how it shrank."""
        scales = self.scales or self._whole_factors()
        require(scales and min(scales) >= 1 and self.stretches, "unless it enlarges by known scales")
        assert scales is not None
        is_same = self.coordinates == "asymmetric" and (self.mode == "linear" or self.rounding == "floor")
        if self.mode == "nearest" and self.coordinates in ("half_pixel", "pytorch_half_pixel"):
            # Each element is then repeated, as it was.
            is_same = str(self.rounding).startswith("round") and all(s == int(s) for s in scales)
        require(is_same and self.mode != "cubic", "with this mode and these coordinates")
        require(not form.literal("antialias"), "with antialias")
        form.operands[1:], form.attributes = [loose_constant(np.array(scales, np.float32))], {}
        form.update(mode=self.mode)

    @lowers_from(10, only="Resize")
    def only_enlarging(self, form: Earlier) -> None:
        require(self.op.version >= _GENERAL_SINCE or min(self.scales or [0]) >= 1, "that may shrink")

    def _whole_factors(self) -> tuple[float, ...] | None:
        pairs = zip(self.sizes or (), self.x.shape or (), strict=False)
        factors = [1 if new == old else None if old == 0 else exact_quotient(new, old) for new, old in pairs]
        whole = tuple(float(factor) for factor in factors if isinstance(factor, int))
        return whole if len(whole) == len(factors) else None


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int) and math.isfinite(scale):
        # Runtimes multiply in different precisions, so the size is known only where they agree.
        wide = math.floor(size * scale)
        return wide if wide == np.floor(np.float32(size) * np.float32(scale)) else unknown()
    if scale >= 1 and scale.is_integer():
        return size * int(scale)
    return floordiv(size, int(1 / scale)) if scale in (0.5, 0.25, 0.125) else unknown()


def _targets(old: list[int], scales: Any, sizes: Array | None, policy: str) -> tuple[list[int], list[float]]:
    """The new size and the factor of each listed axis."""
    if sizes is None or not sizes.size:
        require(len(scales) == len(old) and min(scales) > 0, "the scales do not fit the axes")
        return (np.array(old, np.float32) * scales.astype(np.float32)).astype(int).tolist(), scales.tolist()
    factors = [new / size for new, size in zip(ints(sizes), old, strict=True)]
    if policy == "stretch":
        return ints(sizes), factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [int(size * factor + 0.5) for size in old], [factor] * len(old)


@kernel("Resize", since=_GENERAL_SINCE, data=1)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Deferred:
    listed, coordinates = distinct_axes(axes or tuple(range(x.ndim)), x.ndim), coordinate_transformation_mode
    supported(mode == "nearest" or is_float(x.dtype), "runtimes round interpolated integers differently")
    supported(not coordinates.startswith("tf_"), f"its coordinates are {coordinates}")
    new, factors = _targets([x.shape[axis] for axis in listed], scales, sizes, keep_aspect_ratio_policy)
    shape = [new[listed.index(axis)] if axis in listed else size for axis, size in enumerate(x.shape)]
    # The axes that shrink come first, so that no intermediate result is larger than both ends.
    changes = sorted((factor, axis) for factor, axis in zip(factors, listed, strict=True) if factor != 1)
    require(not changes or tuple(shape) != x.shape, "runtimes disagree on scales that change no size")

    def compute() -> Array:
        y = x if mode == "nearest" else in_floats(x)
        require(mode == "nearest" or np.isfinite(y).all(), "runtimes disagree on how far a NaN spreads")
        for factor, axis in changes if all(shape) else ():
            line = x.shape[axis], shape[axis], factor
            if mode == "nearest":
                y = np.take(y, resampling.nearest(coordinates, nearest_mode, *line), axis)
                continue
            cubic, width = (
                {"linear": None, "cubic": cubic_coeff_a}[mode],
                max(1 / factor, 1) if antialias else 1,
            )
            y = resampling.interpolated(
                y, axis, resampling.origins(coordinates, *line), cubic, width, exclude_outside
            )
        return y if all(shape) else np.empty(shape, x.dtype)

    return eager(shape, x.dtype, compute, 4 * len(changes) * max(x.size, math.prod(shape)))


@kernel("Resize", "Upsample", since=7, data=1)
def upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Deferred:
    supported(min(scales) >= 1, "runtimes disagree on how this opset shrinks an image")
    form: dict[str, Any] = {_COORDINATES: "asymmetric", "nearest_mode": "floor"}
    return resize(x, None, np.asarray(scales), mode=mode, **form)
