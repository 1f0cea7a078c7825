"""Inference for the layers of neural networks."""

from __future__ import annotations

from ...ir.analysis.products import factor_shape
from ...ir.dims.expressions import Dim, at_least, ceildiv, floordiv, maximum, unknown
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.axes import stated_axis
from ...ir.ops.base.facts import (
    Inferred,
    RankError,
    ShapeError,
    axis_of,
    broadcast_shapes,
    elements,
    infers,
    like,
    sized,
    unify,
    unknowns,
)
from ...ir.ops.base.history import BATCHED_GEMM_SINCE, NUMPY_BROADCASTING
from ...ir.ops.base.traits import Trait
from ...ir.ops.kinds import RECURRENT, having
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, TensorType, static


@infers(*having(Trait.KEEPS_TYPE))
def _same_shape(op: Op) -> Inferred:
    return like(op.operands[0], op.operands[0].shape)


@infers("PRelu")
def _prelu(op: Op) -> Inferred:
    """Against the specification, runtimes let the slope broadcast x."""
    x, slope = op.operands
    return like(x, x.shape if op.version < NUMPY_BROADCASTING else broadcast_shapes([x.shape, slope.shape]))


@infers("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike")
def _shaped_like(op: Op) -> Inferred:
    return TensorType(DType(op.attr("dtype", op.operands[0].dtype)), op.operands[0].shape)


@infers("ai.onnx.ml::Scaler")
def _scaler(op: Op) -> Inferred:
    return TensorType(DType.FLOAT, op.operands[0].shape)


@infers("Dropout")
def _dropout(op: Op) -> Inferred:
    x = op.operands[0]
    return [like(x, x.shape), TensorType(DType.BOOL if op.version >= 10 else x.dtype, x.shape)]


@infers("BatchNormalization")
def _batch_norm(op: Op) -> Inferred:
    x, _, _, mean, _ = op.operands
    if x.shape and mean.shape and len(x.shape) > 1:
        unify(x.shape[1], mean.shape[0])
    return [like(x, x.shape), *[like(mean, mean.shape)] * 4]


@infers("LayerNormalization")
def _layer_norm(op: Op) -> Inferred:
    x = op.operands[0]
    axis = axis_of(stated_axis(op), len(x.shape)) if x.shape else 0
    statistics = x.shape and x.shape[:axis] + (1,) * (len(x.shape) - axis)
    return [like(x, x.shape), *[TensorType(DType(op.attr("stash_type", 1)), statistics)] * 2]


@infers("RMSNormalization")
def _rms_norm(op: Op) -> Inferred:
    return like(op.operands[1], op.operands[0].shape)


@infers("QuantizeLinear")
def _quantize(op: Op) -> Inferred:
    zero = op.operand(2)
    dtype = DType(op.attr("output_dtype") or DType.UINT8) if zero is ABSENT else zero.dtype
    return TensorType(dtype, op.operands[0].shape)


@infers("DequantizeLinear")
def _dequantize(op: Op) -> Inferred:
    return TensorType(DType(op.attr("output_dtype") or op.operands[1].dtype), op.operands[0].shape)


@infers("DynamicQuantizeLinear")
def _dynamic_quantize(op: Op) -> Inferred:
    return [
        TensorType(DType.UINT8, op.operands[0].shape),
        TensorType(DType.FLOAT, ()),
        TensorType(DType.UINT8, ()),
    ]


def matmul_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    if not a or not b:
        return None
    unify(a[-1], b[-2:][0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@infers("MatMul", "MatMulInteger")
def _matmul(op: Op) -> Inferred:
    left, right = op.operands[:2]
    dtype = DType.INT32 if op.kind == "MatMulInteger" else left.dtype or right.dtype
    return TensorType(dtype, matmul_shape(left.shape, right.shape))


@infers("QLinearMatMul")
def _quantized_matmul(op: Op) -> Inferred:
    return like(op.operands[7], matmul_shape(op.operands[0].shape, op.operands[3].shape))


@infers("Gemm")
def _gemm(op: Op) -> Inferred:
    """From opset 29 on, A may have any rank. onnxruntime takes a vector for it before that too."""
    left, right = op.operands[:2]
    dtype, is_general = left.dtype or right.dtype, op.version >= BATCHED_GEMM_SINCE
    if is_general and left.shape is None:
        return TensorType(dtype)
    a, b = ((unknown(), unknown()) if each.shape is None else each.shape for each in (left, right))
    if len(b) != 2 or not (a if is_general else len(a) == 2):
        raise RankError(
            f"the operands have ranks {len(a)} and {len(b)}", is_certain=1 not in (len(a), len(b))
        )
    a, b = factor_shape(op, a, "A"), factor_shape(op, b, "B")
    unify(a[-1], b[0])
    return TensorType(dtype, (*a[:-1], b[1]))


def _windows(op: Op, sizes: Shape, kernel: tuple[int, ...] | None) -> list[Dim]:
    """The spatial dimensions after a convolution or pool."""
    count = len(sizes)
    if kernel is None:
        return [unknown() for _ in sizes]
    if len(kernel) != count:
        raise ShapeError(f"a kernel of {len(kernel)} axes does not fit {count} spatial axes")
    strides, dilations = (op.attr(name) or (1,) * count for name in ("strides", "dilations"))
    mode = op.attr("auto_pad", "NOTSET") or "NOTSET"
    pads = (op.attr("pads") if mode == "NOTSET" else None) or (0,) * (2 * count)
    found = []
    for axis, size in enumerate(sizes):
        stride, extent = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
        padding = pads[axis] + pads[axis + count]
        if op.kind == "ConvTranspose":
            extra = (op.attr("output_padding") or (0,) * count)[axis]
            # Runtimes disagree on the size that SAME padding gives here.
            found.append(
                unknown()
                if mode.startswith("SAME")
                else sized((size - 1) * stride + extra + extent - padding)
            )
        elif mode.startswith("SAME"):
            found.append(
                ceildiv(size, stride) if dilations[axis] == 1 and not op.attr("ceil_mode") else unknown()
            )
        else:
            found.append(_steps(op, size, padding - extent, stride, pads[axis]))
    return found


def _steps(op: Op, size: Dim, slack: int, stride: int, before: int) -> Dim:
    """How many windows fit. `slack` is the padding less one window; an empty axis is an error."""
    if stride == 1 and not isinstance(size, int):
        return size + (slack + 1)
    room, least_room = size + slack, 1 + slack
    if isinstance(room, int) and room < 0:
        if op.kind == "Conv":
            raise ShapeError("the kernel is larger than the padded input")
        return unknown()
    if op.kind.endswith("Pool") and stride > 1 and not at_least(room, 0):
        # onnxruntime pools a window that does not quite fit, as its division rounds toward zero.
        if least_room <= -stride:
            return unknown()
        room = maximum(room, 0)
    if not op.attr("ceil_mode") or stride == 1:
        return floordiv(room, stride) + 1
    # A last window that starts in the padding does not count, although onnx counts it below opset 22.
    steps, end = ceildiv(room, stride), size + before
    if not isinstance(steps, int) or not isinstance(end, int):
        return unknown()
    return steps + 1 if steps * stride < end else steps


@infers("Conv", "ConvInteger", "ConvTranspose")
def _conv(op: Op) -> Inferred:
    x, weight = op.operands[:2]
    dtype = DType.INT32 if op.kind == "ConvInteger" else x.dtype or weight.dtype
    return TensorType(dtype, conv_shape(op, x.shape, weight.shape))


@infers("QLinearConv")
def _quantized_conv(op: Op) -> Inferred:
    return like(op.operands[7], conv_shape(op, op.operands[0].shape, op.operands[3].shape))


def conv_shape(op: Op, image: Shape | None, weights: Shape | None) -> Shape | None:
    shape, filters = image or unknowns(len(weights or ())), weights or unknowns(len(image or ()))
    if not shape or not filters:
        return None
    if len(shape) != len(filters) or len(shape) < 3:
        raise RankError(f"an input of rank {len(shape)} does not fit weights of rank {len(filters)}")
    grouped = filters[1] * op.attr("group", 1)
    taken, given = (filters[0], grouped) if op.kind == "ConvTranspose" else (grouped, filters[0])
    unify(shape[1], taken)
    fixed = op.attr("output_shape")
    sizes = (
        fixed[2 - len(shape) :]
        if fixed
        else _windows(op, shape[2:], op.attr("kernel_shape") or static(filters[2:]))
    )
    return shape[0], given, *sizes


def pool_shape(op: Op, image: Shape) -> Shape:
    return *image[:2], *_windows(op, image[2:], op.attr("kernel_shape"))


@infers("AveragePool", "LpPool", "MaxPool")
def _pool(op: Op) -> Inferred:
    x = op.operands[0]
    shape = x.shape and pool_shape(op, x.shape)
    return [like(x, shape), TensorType(DType.INT64, shape)]


@infers("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool(op: Op) -> Inferred:
    x = op.operands[0]
    return like(x, x.shape and x.shape[:2] + (1,) * (len(x.shape) - 2))


@infers(*RECURRENT)
def recurrent(op: Op) -> Inferred:
    x, state = op.operands[0], op.operand(5)
    for operand in (x, state, op.operand(6)):
        if operand.rank not in (None, 3):
            raise RankError(f"an operand has rank {operand.rank}, not 3")
    first, second, _ = x.shape or (unknown(), unknown(), 0)
    directions = 2 if op.attr("direction") == "bidirectional" else 1
    hidden = op.attr("hidden_size") or unknown()
    for initial in (state, op.operand(6)):
        if initial.shape is not None:
            unify(*((first, initial.shape[0]) if op.attr("layout", 0) else (second, initial.shape[1])))
    if op.attr("layout", 0):
        return [like(x, (first, second, directions, hidden)), *[like(x, (first, directions, hidden))] * 2]
    return [like(x, (first, directions, second, hidden)), *[like(x, (directions, second, hidden))] * 2]


@infers("Attention")
def _attention(op: Op) -> Inferred:
    query, key, value = op.operands[:3]
    shape = None
    if query.shape and value.shape and len(query.shape) == len(value.shape):
        width = value.shape[-1]
        if len(query.shape) == 3:
            width = floordiv(width, op.attr("kv_num_heads")) * op.attr("q_num_heads")
        shape = (*query.shape[:-1], width)
    keys, values = _present(op, key, op.operand(4)), _present(op, value, op.operand(5))
    return [like(query, shape), like(query, keys), like(value, values), like(query, unknowns(4))]


def _present(op: Op, new: Value, past: Value) -> Shape | None:
    """The shape of Attention's cache once the new keys or values are appended."""
    if new.shape is None or past.shape is None or past.rank != 4 or new.rank not in (3, 4):
        return unknowns(4)
    batch, heads, length, width = past.shape
    return batch, heads, length + new.shape[-2], width


@infers("STFT")
def _stft(op: Op) -> Inferred:
    signal, step = op.operands[0], elements(op.operands[1])
    length = elements(op.operand(3)) or op.operand(2).shape  # or that of the window
    if not signal.shape or not length or not step:
        return like(signal, unknowns(4))
    frame = length[0]
    bins = floordiv(frame, 2) + 1 if op.attr("onesided", 1) else frame
    return like(signal, (signal.shape[0], floordiv(signal.shape[1] - frame, step[0]) + 1, bins, 2))


@infers("Einsum")
def _einsum(op: Op) -> Inferred:
    first = op.operands[0]
    terms, arrow, output = op.attr("equation").replace(" ", "").partition("->")
    if not arrow or "." in terms:
        return like(first, None)
    sizes: dict[str, list[Shape]] = {}
    for term, operand in zip(terms.split(","), op.operands, strict=True):
        for letter, size in zip(term, operand.shape or [unknown() for _ in term], strict=True):
            sizes.setdefault(letter, []).append((size,))
    # onnx takes each dimension from its first operand, and its checker rejects a model that declares another.
    stretched = {letter for letter, (head, *rest) in sizes.items() if head == (1,) and set(rest) - {head}}
    shapes = (None if letter in stretched else broadcast_shapes(sizes[letter]) for letter in output)
    return like(first, [(shape or (unknown(),))[0] for shape in shapes])
