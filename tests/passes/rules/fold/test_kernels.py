"""The NumPy kernels against onnxruntime, across opsets and types."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import session
from single_op import LAYERS, agrees, folded, one_op, own_cases, sample

from onnxlathe.ir.graph.attributes import REDUCTIONS
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.ir.ops.kinds import BROADCASTING, UNARY

TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.int8, np.uint8, np.uint32, bool]
MAX, MIN = 2**63 - 1, -(2**63)
f32, i32 = np.float32, np.int32
X, M, ROW = sample(2, 3, 4), sample(3, 4), sample(4)
WORDS = np.array([["a", "bc"], ["", "é"]], object)


def versions(kind):
    history = onnx.defs.get_all_schemas_with_history()
    found = sorted({max(s.since_version, 7) for s in history if s.name == kind and s.since_version < 29})
    return sorted({found[0], found[-1]}) if found else []


def runnable(models):
    found = []
    for model in models:
        try:
            session(model)
        except Exception:
            continue
        found.append(model)
    assert found
    return found


def numbers(dtype, *shape, seed=0, positive=False):
    """Without zeros, which divisions refuse."""
    x = sample(*shape, seed=seed, low=1, high=6)
    return (x if positive or np.dtype(dtype).kind == "u" else x * np.sign(sample(*shape))).astype(dtype)


@pytest.mark.parametrize("kind", sorted(UNARY - {"Cast", "Expm1", "Log1p"}))
def test_unary(kind):
    models = (
        one_op(
            kind, sample(3, 500, dtype=dtype, low=0 if dtype in (np.uint8, np.uint32) else -4), opset=opset
        )
        for dtype in (TYPES[:3] if kind == "Shrink" else TYPES)
        for opset in versions(kind)
    )
    assert all(map(agrees, runnable(models)))


@pytest.mark.parametrize("kind", "Abs Ceil Floor IsInf IsNaN Neg Reciprocal Relu Round Sign Sqrt Exp".split())
def test_unary_special_values(kind):
    special = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 1e-42, 3e38, np.inf, -np.inf, np.nan]
    assert agrees(one_op(kind, np.array(special, f32)))


@pytest.mark.parametrize("kind", sorted(BROADCASTING - {"Where", "BitShift"}))
@pytest.mark.parametrize("shapes", [((2, 1, 40), (30, 1)), ((70,), ()), ((0, 3), (3,))])
def test_binary(kind, shapes):
    def model(dtype, opset):
        a, b = (numbers(dtype, *s, seed=k, positive=kind == "Pow") for k, s in enumerate(shapes))
        if dtype is bool:
            a, b = (sample(*shape, dtype=bool) for shape in shapes)
        fmod = 1 if kind == "Mod" and a.dtype.kind == "f" else None
        return one_op(kind, a, b, opset=max(opset, 8), fmod=fmod)

    assert all(map(agrees, runnable(itertools.starmap(model, itertools.product(TYPES, versions(kind))))))


@pytest.mark.parametrize(("source", "target"), list(itertools.product(TYPES, TYPES)))
def test_cast(source, target):
    x = sample(1500, dtype=source, low=0, high=120)
    assert agrees(one_op("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))))
    assert agrees(one_op("CastLike", x[:5], np.zeros(0, target)))


@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.parametrize(("axes", "keepdims"), [(None, 1), (None, 0), ([-1, 0], 0), ([1], 1)])
def test_reduction(kind, axes, keepdims):
    models = []
    for dtype in (f32, np.float64, i32, np.int64):
        x = numbers(dtype, 2, 3, 2, positive="Log" in kind)
        models += [one_op(kind, x, opset=11, axes=axes, keepdims=keepdims)]
        models += [one_op(kind, x, axes, opset=18, keepdims=keepdims)]
    assert all(map(agrees, runnable(models)))


@pytest.mark.parametrize("kind", sorted(set(REDUCTIONS) - {"ReduceMean"}))
def test_reduction_of_nothing_and_over_nothing(kind):
    assert agrees(one_op(kind, sample(2, 0), [1]))
    assert agrees(one_op(kind, np.abs(M), [], noop_with_empty_axes=1))


FOLDS = [
    one_op("GlobalLpPool", X, p=3),
    *own_cases("FOLDS"),
    one_op("Add", np.array([MAX]), [1]),
    one_op("ArgMax", np.array([[1, 3, 3], [2, 2, 0]], f32), axis=1, select_last_index=1),
    one_op("ArgMin", X, axis=-2, keepdims=0),
    one_op("BitShift", np.array([1, 200], np.uint8), np.uint8(3), direction="LEFT"),
    one_op("BitShift", i32([-8, 8, -8, 8]), i32([1, 40, 40, -1]), direction="RIGHT", opset=28),
    one_op("Cast", [300, -129, 2**40], to=onnx.TensorProto.INT8),
    one_op("Cast", f32([-2.9, 2.9, -0.5]), to=onnx.TensorProto.INT64),
    one_op("Cast", f32([np.nan, -0.0, 1e-40]), to=onnx.TensorProto.BOOL),
    one_op("Cast", f32([1e6, 1e-9, 65519]), to=onnx.TensorProto.FLOAT16),
    one_op("Cast", [2**53 + 1, 2**24 + 1, MAX], to=onnx.TensorProto.FLOAT),
    one_op("Clip", X, min=-1.0, opset=7),
    one_op("Clip", X, f32(2), f32(-1)),
    one_op("Clip", [MAX, MIN, 0], None, np.int64(5)),
    one_op("Clip", f32([np.inf, -np.inf, 1])),
    one_op("Compress", M, np.array([True, False, True]), axis=0),
    one_op("Compress", M, np.array([False, True])),
    one_op("Concat", M, sample(3, 0), sample(3, 900), axis=-1),
    one_op("Concat", WORDS, WORDS, axis=0),
    one_op("ConstantOfShape", [2, 0]),
    one_op("ConstantOfShape", [], value=i32([7])),
    one_op("CumProd", M, np.int64(0), exclusive=1, opset=26),
    one_op("CumSum", X, np.int64(-2), exclusive=1, reverse=1),
    one_op("CumSum", i32([1, 2, 3]), i32(0)),
    one_op("DepthToSpace", sample(1, 8, 2, 3), blocksize=2),
    one_op("DepthToSpace", sample(1, 8, 2, 3), blocksize=2, mode="CRD"),
    one_op("Div", [7, -7, 7, -7, MAX], [2, 2, -2, -2, 3]),
    one_op("Div", f32([1, 0, -1]), f32(0)),
    one_op("Dropout", X, ratio=0.3, opset=10),
    one_op("Dropout", X, f32(0.3), np.False_, outputs=2),
    one_op("Equal", WORDS, WORDS[0]),
    one_op("Expand", sample(3, 1), [2, 1, 400]),
    one_op("EyeLike", M, k=-1, dtype=onnx.TensorProto.INT64),
    one_op("Flatten", sample(0, 3, 2), axis=2),
    one_op("Flatten", X, axis=-1),
    one_op("Gather", X, i32([[-1, 0]]), axis=-1),
    one_op("Gather", sample(900, 4), np.int64(-900)),
    one_op("Gather", WORDS[0], np.int64(1)),
    one_op("Gather", M, []),
    one_op("GatherElements", M, [[-1, 0], [2, 2]], axis=1),
    one_op("GatherND", X, [[1, -1], [0, 0]]),
    one_op("GatherND", X, [[[1]], [[-1]]], batch_dims=1),
    one_op("Gelu", X, approximate="tanh"),
    one_op("Gemm", M, M, ROW, transA=1, alpha=0.5, beta=2.0),
    one_op("Gemm", M, M, transB=1),
    one_op("Identity", WORDS),
    one_op("IsInf", f32([np.inf, -np.inf, 0]), detect_positive=0),
    one_op("MatMul", X, ROW),
    one_op("MatMul", ROW, sample(2, 4, 3)),
    one_op("MatMul", sample(2, 1, 3, 4, dtype=i32), sample(5, 4, 2, dtype=i32)),
    one_op("Max", X, M, ROW),
    one_op("Max", f32([np.nan, 1, 0.0, -0.0]), f32([1, np.nan, -0.0, 0.0])),
    one_op("Mod", [7, -7, 7, -7], [3, 3, -3, -3], fmod=1),
    one_op("NonZero", sample(3, 4, dtype=bool)),
    one_op("OneHot", [[0, -1], [9, 2]], np.int64(3), f32([2, 5]), axis=1),
    one_op("PRelu", X, ROW),
    one_op("Pad", M, pads=[1, 0, 0, 2], value=1.5, opset=7),
    one_op("Pad", M, [-1, 2, 1, -1], f32(3)),
    one_op("Pad", X, [1, 2], None, [-1], mode="reflect"),
    one_op("Pad", M, [5, 0, 0, 7], mode="edge"),
    one_op("Pad", M, [1, 2, 2, 1], mode="wrap"),
    one_op("Pow", np.abs(M), np.int64(-2)),
    one_op("Pow", f32([-0.0, -np.inf]), f32(0.5)),
    one_op("Pow", i32([4, 9]), f32(0.5)),
    one_op("Range", np.int64(10), np.int64(-3), np.int64(-4)),
    one_op("Range", i32(3), i32(1), i32(1)),
    one_op("Range", f32(0.1), f32(300), f32(0.1)),
    one_op("Range", f32(0), f32(0.6), f32(0.2)),
    one_op("Reshape", X, [0, -1]),
    one_op("Reshape", sample(0, 3), [3, 0], allowzero=1),
    one_op("Scatter", M, [[1, 2]], f32([[8, 9]]), axis=1, opset=10),
    one_op("ScatterElements", M, [[1, 1], [-1, 0]], sample(2, 2), axis=1, reduction="add"),
    one_op("ScatterND", X, [[1, 2], [0, -1]], sample(2, 4)),
    one_op("ScatterND", M, [[1], [1]], sample(2, 4), reduction="max"),
    one_op("Shape", X, start=-9, end=-1),
    one_op("Size", X),
    one_op("Slice", X, starts=[1, -3], ends=[MAX, -1], axes=[2, 1], opset=9),
    one_op("Slice", X, [-1], [MIN], [-1], [-2]),
    one_op("Slice", X, [-9], [MIN], [1], [-1]),
    one_op("Slice", sample(40, 90), i32([5, 80]), i32([99, 3]), None, i32([2, -1])),
    *(one_op(k, X, opset=v) for k in ("Softmax", "LogSoftmax", "Hardmax") for v in (11, 13)),
    one_op("Softmax", f32([[-np.inf, -np.inf], [0, -np.inf]])),
    one_op("SpaceToDepth", sample(1, 2, 4, 6), blocksize=2),
    one_op("Split", X, axis=-1, outputs=2, opset=11),
    one_op("Split", X, axis=1, split=[2, 1], outputs=2, opset=11),
    one_op("Split", sample(7, 800), num_outputs=3, outputs=3),
    one_op("Split", M, [0, 3], outputs=2),
    one_op("Squeeze", sample(1, 3, 1, 1), axes=[3, 0], opset=11),
    one_op("Squeeze", sample(1, 3, 1)),
    one_op("StringConcat", WORDS, WORDS[0]),
    one_op("Sum", X, M, ROW),
    one_op("Tile", M, [2, 0]),
    one_op("Tile", M, [30, 20]),
    one_op("TopK", X, k=2, axis=1, outputs=2, opset=9),
    one_op("TopK", [3, 1, 3, MIN, 1], [4], outputs=2),
    one_op("TopK", [3, 1, 3, 1], [3], largest=0, outputs=2),
    one_op("Transpose", X),
    one_op("Transpose", sample(2, 300, 130), perm=[2, 0, 1]),
    one_op("Transpose", sample(1, 2000), perm=[1, 0]),
    one_op("Trilu", X, np.int64(1)),
    one_op("Trilu", sample(3, 3, dtype=bool), np.int64(-1), upper=0),
    one_op("Unsqueeze", M, axes=[3, 0], opset=11),
    one_op("Unsqueeze", M, [-1, 1]),
    one_op("Where", sample(3, 1, dtype=bool), M, f32(1)),
]


def operator(model):
    return model.graph.node[0].op_type


@pytest.mark.parametrize("model", FOLDS, ids=operator)
def test_folds_as_onnxruntime_computes(model):
    assert agrees(model)


def test_every_standard_kernel_is_tested():
    tested = UNARY | BROADCASTING | {*REDUCTIONS, *LAYERS, "CastLike", *map(operator, FOLDS)}
    assert {
        kind for kind, definition in OPERATORS.items() if definition.kernels and "::" not in kind
    } <= tested


@pytest.mark.parametrize(
    "model",
    [
        one_op("Add", M, M.astype(np.float64)),
        one_op("Add", M, sample(5)),
        one_op("ArgMax", f32([1, np.nan])),
        one_op("BitShift", np.uint8([1]), np.uint8(8), direction="LEFT"),
        one_op("Cast", f32([3e9]), to=onnx.TensorProto.INT32),
        one_op("Cast", f32([2.0**63]), to=onnx.TensorProto.INT64),
        one_op("Cast", f32([-1]), to=onnx.TensorProto.UINT8),
        one_op("Cast", f32([np.nan]), to=onnx.TensorProto.INT64),
        one_op("Cast", M, to=onnx.TensorProto.STRING),
        one_op("ConstantOfShape", [-1]),
        one_op("Div", [1], [0]),
        one_op("Div", np.ones(2000, i32), np.arange(2000, dtype=i32)),
        one_op("Div", [MIN], [-1]),
        one_op("Dropout", M, f32(0.5), np.True_),
        one_op("Elu", sample(2000), unheard_of=1),
        one_op("Gather", sample(3, 2000), [3, 0]),
        one_op("GatherElements", M, [[-4]]),
        one_op("GatherND", M, [[0, 4]]),
        one_op("Mod", [1], [0]),
        one_op("NonZero", f32(1)),
        one_op("Pad", M, [5, 0, 0, 0], mode="reflect"),
        one_op("Pow", [3], [39]),
        one_op("Pow", [2], [-1]),
        one_op("RandomUniformLike", M),
        one_op("Range", i32(0), i32(1), i32(0)),
        one_op("ReduceMax", f32([1, np.nan])),
        one_op("ReduceMean", sample(0)),
        one_op("ReduceProd", i32([2**20, 2**20])),
        one_op("Relu", M, unheard_of=1),
        one_op("Reshape", M, [5, -1]),
        one_op("ScatterND", ROW, [[1], [1]], f32([1, 2])),
        one_op("Slice", ROW, [2], [MAX], [0], [-1]),
        one_op("Split", M, [1, 1], outputs=2),
        one_op("Squeeze", sample(1, 3), []),
        one_op("Transpose", M, perm=[0, 0]),
        one_op("my.domain::Add", M, M),
    ],
    ids=operator,
)
def test_undefined_and_disputed_results_stay(model):
    assert folded(model) is None


@pytest.mark.parametrize(
    ("model", "want"),
    [
        (one_op("Add", X, M[:, 0], broadcast=1, axis=1, opset=6), X + M[:, :1]),
        (one_op("Mul", X, ROW, broadcast=1, consumed_inputs=[0, 0], opset=1), X * ROW),
        (one_op("Cast", M, to="DOUBLE", opset=1), M.astype(np.float64)),
        (one_op("Concat", M, M, opset=1), np.hstack([M, M])),
        (one_op("Reshape", M, shape=[2, 6], opset=1), M.reshape(2, 6)),
        (one_op("Expm1", M, opset=29), np.expm1(M)),
        (one_op("Log1p", np.abs(M), opset=29), np.log1p(np.abs(M))),
        (one_op("Gemm", X, M, transB=1, opset=29), X @ M.T),
        (one_op("Neg", M.astype(ml_dtypes.bfloat16)), (-M).astype(ml_dtypes.bfloat16)),
        (one_op("Transpose", M.astype(ml_dtypes.int4)), M.astype(ml_dtypes.int4).T),
        (one_op("ai.graphcore::Scale", M, scale=0.5), M / 2),
        (one_op("ai.graphcore::Fmod", f32([5.5, -5.5]), f32(2)), f32([1.5, -1.5])),
        (one_op("ai.graphcore::Fmod", i32([5, -5]), i32(-3)), i32([2, -2])),
        (one_op("ai.graphcore::IdentityLoss", f32([1, 2]), reduction="Sum"), f32(3)),
        (one_op("ai.graphcore::IdentityLoss", f32([1, 2]), reduction="Mean"), f32(1.5)),
        (one_op("ai.graphcore::IdentityLoss", f32([1, 2]), reduction="None"), f32([1, 2])),
    ],
)
def test_forms_that_onnxruntime_lacks(model, want):
    np.testing.assert_array_equal(folded(model)[0], want, strict=True)


@pytest.mark.parametrize(
    ("model", "folds"),
    [
        (one_op("Mul", M, M), True),
        (one_op("Transpose", M.astype(np.float16)), True),
        (one_op("ReduceProd", [2, 3]), True),
        (one_op("Max", M, ROW), True),
        (one_op("Max", f32(0.0), f32(-0.0)), False),
        (one_op("Mul", M.astype(np.float16), np.float16(3)), False),
        (one_op("Cast", M, to=onnx.TensorProto.FLOAT16), False),
        (one_op("Exp", M), False),
        (one_op("ReduceSum", M), False),
        (one_op("MatMul", M, ROW), False),
        (one_op("LpNormalization", M), False),
    ],
)
def test_exact_mode(model, folds):
    assert (folded(model, exact=True) is not None) == folds
