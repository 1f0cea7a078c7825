"""Forms for onnxruntime's blocked layout of images, in which the channels fill the vector registers.

Only a 2-D Conv of float32 has blocked kernels. An activation stays blocked if it is fused into a Conv, and
a sum if all its terms are blocked.
"""

from __future__ import annotations

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import dimension, either_order
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.positive import has_pixels
from ....ir.ops.conv import Convolution
from ....ir.ops.kinds import BROADCASTING, UNARY
from ....ir.ops.reshape import Squeeze, Unsqueeze
from ....ir.ops.windows import Window
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.weights import concatenated
from ....ir.types.dtypes import DType
from ....ir.types.value_types import with_axis
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..work.linear_maps import needs_its_nans

# The floats in a vector register with AVX2, and the channels below which blocking does not pay.
_WIDTH, _FEW_CHANNELS = 8, 16
_HEIGHT = 2
_ACTIVATIONS = ("HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_MAX_USERS = 16


def _plain_weight(op: Op | None, rank: int) -> Tensor | None:
    """The weights of a Conv of float32 without groups."""
    if op is None or op.result.dtype != DType.FLOAT or Convolution(op).groups != 1:
        return None
    weight = Convolution(op).constant_weight
    return weight if weight is not None and len(weight.shape) == rank else None


def _image_of(x: Value, op: Op) -> Value | None:
    """A value that the op can read, and that is the signal x with a height of 1."""
    if (squeeze := x.made_by("Squeeze")) and x.rank == 3 and Squeeze(squeeze).axes == (_HEIGHT,):
        return squeeze.operands[0]
    for user in x.users if x.rank == 3 and len(x.uses) <= _MAX_USERS else ():
        if user.kind == "Unsqueeze" and Unsqueeze(user).axes == (_HEIGHT,) and op.sees(user.result):
            return user.result
    return None


def _lifted(build: Rewriter, x: Value, op: Op) -> Value:
    """An activation that only Convs read goes along, so that it can share an image with a residual sum."""
    if (image := _image_of(x, op)) is not None:
        return image
    before = x.made_by(*_ACTIVATIONS)
    if before is None or before.region is not op.region or not all(user.kind == "Conv" for user in x.users):
        return build.op("Unsqueeze", x, axes=[_HEIGHT])
    source = before.operands[0]
    image = _image_of(source, op) or build.op("Unsqueeze", source, axes=[_HEIGHT])
    return build.op(before.kind, image, **before.attributes)


def _with_height(build: Rewriter, constant: Tensor) -> Value:
    return build.constant(constant.reshaped((*constant.shape[:-1], 1, *constant.shape[-1:])))


@rule("Conv", *sorted(BROADCASTING | UNARY), since=7)
def conv_in_two_dimensions(op: Op, build: Rewriter) -> Value | None:
    """Conv(x) -> Squeeze(Conv(Unsqueeze(x))), for a 1-D Conv. The elementwise ops after it stay in 2-D."""
    if op.kind != "Conv":
        return _elementwise_on_images(op, build)
    weight, window, x = _plain_weight(op, 3), Convolution(op).plain_window, op.operands[0]
    if weight is None or window is None or window.pads_by_size or not build.affords(weight.nbytes, [op]):
        return None
    if window.kernel == (1,) or min(weight.shape[:2]) < _FEW_CHANNELS:
        return None
    (before, after), image = window.pads, _lifted(build, x, op)
    if image.producer is not None:
        build.revisit(image.producer)
    form = Window((1, *window.kernel), (1, *window.strides), (1, *window.dilations), (0, before, 0, after))
    (y,) = rebuild(build, op, [image, _with_height(build, weight), *op.operands[2:]], **form.attributes)
    return build.op("Squeeze", y, axes=[_HEIGHT])


def _elementwise_on_images(op: Op, build: Rewriter) -> Value | None:
    signals = [x for x in op.operands if x.tensor is None]
    if op.result.rank != 3 or not any(x.made_by("Squeeze") and _image_of(x, op) for x in signals):
        return None
    if not all(_image_of(x, op) or (op.kind == "Add" and x.shape == op.result.shape) for x in signals):
        return None
    constants = [x.tensor for x in op.operands if x.tensor is not None and x.tensor.size != 1]
    if op.result.dtype != DType.FLOAT or not build.affords(sum(each.nbytes for each in constants), [op]):
        return None
    images = {x: _lifted(build, x, op) for x in signals}
    operands = [
        images.get(x) or (_with_height(build, x.tensor) if x.tensor and x.tensor.size != 1 else x)
        for x in op.operands
    ]
    return build.op("Squeeze", rebuild(build, op, operands)[0], axes=[_HEIGHT])


def _with_zeros(build: Rewriter, tensor: Tensor, axis: int, count: int) -> Value:
    zeros = Tensor.of(np.zeros(with_axis(tensor.shape, axis, count)), tensor.dtype)
    return build.constant(concatenated([tensor, zeros], axis))


@rule("Conv", since=7)
def padded_channels(op: Op, build: Rewriter) -> list[Value] | None:
    """Gives a 2-D Conv input channels of zeros, up to a multiple of 8.

    They come from more filters in the Conv before it, or else from a Pad.
    """
    weight, x = _plain_weight(op, 4), op.operands[0]
    if weight is None or not (extra := -weight.shape[1] % _WIDTH):
        return None
    first = x.private_producer("Conv")
    constants = [] if first is None else [operand.tensor for operand in first.operands[1:]]
    widens = _plain_weight(first, 4) is not None and all(constants) and not needs_its_nans(op, build)
    grown = weight.nbytes + weight.nbytes // weight.shape[1] * extra
    if widens:
        grown += sum(each.nbytes + each.nbytes // weight.shape[1] * extra for each in constants if each)
    elif weight.shape[1] < _FEW_CHANNELS or not has_pixels(x):
        return None
    if not build.affords(grown, [op, first] if first and widens else [op]):
        build.refuse("the wider weights would exceed the size budget")
        return None
    if first is not None and widens:
        wider = [_with_zeros(build, each, 0, extra) for each in constants if each]
        (x,) = rebuild(build, first, [first.operands[0], *wider])
    else:
        x = build.op("Pad", x, pads=[0, 0, 0, 0, 0, extra, 0, 0])
    return rebuild(build, op, [x, _with_zeros(build, weight, 1, extra), *op.operands[2:]])


def _blocked_channels(x: Value) -> int | None:
    """The channels of an image that a depthwise Conv can take in blocks."""
    count = dimension(x, 1)
    fits = x.rank == 4 and x.dtype == DType.FLOAT and x.tensor is None and has_pixels(x)
    return count if fits and isinstance(count, int) and count and not count % _WIDTH else None


def _depthwise(build: Rewriter, x: Value, count: int, scale: float = 1, *shift: float) -> Value:
    weight = build.constant(np.full((count, 1, 1, 1), scale, np.float32))
    bias = (build.constant(np.full(count, each, np.float32)) for each in shift)
    return build.op("Conv", x, weight, *bias, group=count, kernel_shape=[1, 1])


@rule("Add", since=7)
def affine_as_depthwise(op: Op, build: Rewriter) -> Value | None:
    """x * a + b -> a depthwise Conv, for an image x and numbers a and b. The Mul may be missing."""
    for x, addend in either_order(op):
        shift, count = number(addend), _blocked_channels(x)
        if shift is None or count is None or x.shape != op.result.shape:
            continue
        for source, factor in either_order(x.private_producer("Mul")):
            if (scale := number(factor)) is not None and source.shape == x.shape:
                return _depthwise(build, source, count, scale, shift)
        return _depthwise(build, x, count, 1, shift)
    return None


@rule("Add", *_ACTIVATIONS, since=7)
def identity_as_depthwise(op: Op, build: Rewriter) -> bool:
    """Puts a depthwise Conv that changes nothing where an image must enter the blocked layout.

    That is after the Unsqueeze that starts a residual sum of Convs, and before an activation between Convs.
    """
    x, readers, place = op.operands[0], [op], op
    if op.kind == "Add":
        pairs = ((x.made_by("Unsqueeze"), other.made_by("Conv")) for x, other in either_order(op))
        start = next((start for start, conv in pairs if start and conv), None)
        if start is None or len(start.result.uses) > _MAX_USERS:
            return False
        x, place = start.result, start.next
        readers = [user for user in x.users if not user.is_terminator]
    elif x.private_producer("Conv") or not all(user.kind == "Conv" for user in op.result.users):
        return False
    if (count := _blocked_channels(x)) is None:
        return False
    build.at(place)
    blocked = _depthwise(build, x, count)
    for user in readers:
        build.set_operands(user, [blocked if operand is x else operand for operand in user.operands])
    return True
