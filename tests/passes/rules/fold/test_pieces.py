"""Folded weights are evaluated in pieces, which give the same bytes as a whole evaluation."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import parse
from onnx import numpy_helper
from single_op import one_op, sample

import onnxlathe
from onnxlathe.ir import DType, Tensor
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.ir.ops.kinds import BROADCASTING, UNARY
from onnxlathe.ir.tensors import pieces, recipe, windows
from onnxlathe.ir.tensors import tensor as tensors
from onnxlathe.ir.tensors.storage import FileSpan, SourceFile
from onnxlathe.ir.types.dtypes import dtype_of
from onnxlathe.passes.rules.fold import evaluation, limits

X, M, THIN, EMPTY = sample(5, 6, 7), sample(6, 7), sample(1, 9, 1, 4), sample(3, 0, 2)
f32 = np.float32


@pytest.fixture(params=[1, 7, 50])
def tiny_pieces(request, monkeypatch):
    monkeypatch.setattr(recipe, "PIECE", request.param)
    monkeypatch.setattr(recipe, "BAND", request.param * 24)
    monkeypatch.setattr(pieces, "_MAX_COVER", request.param)
    monkeypatch.setattr(windows, "_BLOCK", request.param * 8)
    monkeypatch.setattr(windows, "_GAP", request.param)
    monkeypatch.setattr(windows, "_STRIP", 2)
    monkeypatch.setattr(tensors, "SMALL", 0)
    monkeypatch.setattr(tensors, "CHUNK", 16)


def stored(array, path):
    path.write_bytes(b"abc" + array.tobytes())
    return Tensor(dtype_of(array.dtype), array.shape, FileSpan(SourceFile(str(path)), 3, array.nbytes))


def assert_holds(tensor, want):
    """Through each way of reading a tensor."""
    assert tensor.shape == want.shape
    assert tensor.array().tobytes() == want.tobytes()
    assert b"".join(tensor.chunks()) == Tensor.of(want).storage
    for start, length in [(0, 0), (0, 9), (3, 70), (5, 10_000)]:
        assert bytes(tensor.read(start, length)) == Tensor.of(want).storage[start : start + length]
    if want.ndim:
        blocks = list(tensor.row_blocks())
        assert b"".join(block.tobytes() for _, block in blocks) == want.tobytes()
        assert all(block.tobytes() == want[rows].tobytes() for rows, block in blocks)
    rng = np.random.default_rng(0)
    for _ in range(5):
        window = tuple(rng.integers(size or 1, size=rng.integers(1, 6) if size else 0) for size in want.shape)
        got, part = tensor.window(window), np.asarray(want[np.ix_(*window)])
        assert (got.shape, got.tobytes()) == (part.shape, part.tobytes())


def case(kind, *operands, **attributes):
    return pytest.param(kind, operands, attributes, id=kind)


def check_kernel(kind, operands, attributes, folder):
    arrays = [np.array(x, np.int64) if isinstance(x, list) else x for x in operands]
    sources = [stored(np.asarray(x), folder / str(k)) for k, x in enumerate(arrays) if x is not None]
    for plan in evaluation.plans_of(OPERATORS[kind].kernels[0].function(*arrays, **attributes)):
        with np.errstate(all="ignore"):
            want = evaluation.force(plan)
        assert_holds(Tensor.pieced(dtype_of(plan.dtype), plan.shape, plan.piece, sources), want)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        case("Transpose", M),
        case("Transpose", X, perm=(1, 2, 0)),
        case("Transpose", THIN, perm=(3, 0, 2, 1)),
        case("Transpose", EMPTY),
        case("Cast", X, to=DType.FLOAT16),
        case("Cast", X.astype(ml_dtypes.bfloat16), to=DType.DOUBLE),
        case("CastLike", THIN, np.array([True])),
        case("Add", X, sample(6, 1)),
        case("Add", X, sample(5), broadcast=1, axis=0),
        case("Mul", sample(5, 1, 1).astype(np.float16), M.astype(np.float16)),
        case("Mul", EMPTY, sample(1, 2)),
        case("Sum", X, np.array(2, f32), M),
        case("Where", M > 0, X, np.array(1, f32)),
        case("Clip", X, None, np.array(1, f32)),
        case("Slice", X, [4, 1], [0, 99], [0, 2], [-2, 3]),
        case("Slice", X, [-1], [-99], [1], [-1]),
        case("Slice", X, [1], [2], [1], [2**63 - 1]),
        case("Slice", X, [2], [2]),
        case("Split", X, [2, 0, 1, 3], outputs=4, axis=1),
        case("Concat", X, X[:, :0], -X[:, :1], X + 1, axis=-2),
        case("Concat", THIN, -THIN, axis=0),
        case("Gather", X, np.array([[5, -1, 0], [2, 2, -6]], np.int32), axis=1),
        case("Gather", X, np.array(3), axis=2),
        case("Gather", M[0], np.array(-2)),
        case("Gather", X, []),
        case("Expand", THIN, [2, 3, 1, 2, 1]),
        case("Expand", np.array(3, f32), [4, 5]),
        case("Tile", THIN, [2, 1, 3, 2]),
        case("Tile", M, [0, 2]),
        case("ConstantOfShape", [3, 1, 20], value=np.array([7], np.int8)),
        case("Pad", X, [1, -2, 0, 2, 3, -1], np.array(9, f32)),
        case("Pad", EMPTY, [2, 1], None, [1]),
        *(case("Pad", X, [3, -2, 0, 2, 3, -1], mode=mode) for mode in ("edge", "reflect", "wrap")),
        case("Pad", THIN, [0, 8, 0, 0, 0, 8, 0, 3], mode="reflect"),
        case("Trilu", X, np.array(1)),
        case("Trilu", X, np.array(-2), upper=0),
    ],
)
def test_pieces_equal_the_whole(kind, operands, attributes, tiny_pieces, tmp_path):
    check_kernel(kind, operands, attributes, tmp_path)


@pytest.mark.parametrize("kind", sorted((UNARY | BROADCASTING) - {"Cast", "Identity", "Where", "BitShift"}))
def test_elementwise_pieces_equal_the_whole(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(recipe, "PIECE", 37)
    monkeypatch.setattr(tensors, "SMALL", 0)
    dtype = bool if kind in ("And", "Or", "Xor", "Not") else np.int32 if "Bitwise" in kind else f32
    operands = [sample(3, 1, 50, dtype=dtype), sample(2, 1, dtype=dtype)]
    check_kernel(kind, operands[: 1 if kind in UNARY else 2], {}, tmp_path)


SHAPES = [(120,), (1, 120, 1), (4, 30), (30, 4), (2, 3, 4, 5), (6, 1, 20), (1, 1, 8, 15, 1, 1)]


@pytest.mark.parametrize("old", SHAPES)
def test_reshapes_between_transpositions(old, tiny_pieces, tmp_path):
    def transposed(tensor):
        order = tuple(reversed(range(len(tensor.shape))))
        return Tensor.pieced(tensor.dtype, tensor.shape[::-1], pieces.Transposition(order), [tensor])

    array = sample(*old)
    source = transposed(stored(array, tmp_path / "w"))
    for new in SHAPES:
        assert_holds(source.reshaped(new), array.T.reshape(new))
        assert_holds(transposed(source.reshaped(new)), array.T.reshape(new).T)


def test_elements_below_a_byte(tiny_pieces):
    array = sample(5, 7).astype(ml_dtypes.int4)
    assert_holds(Tensor.pieced(DType.INT4, (7, 5), pieces.Transposition((1, 0)), [Tensor.of(array)]), array.T)


@pytest.mark.parametrize(("shape", "piecewise"), [((1, 2000), True), ((300, 2000), False)])
def test_a_source_that_is_evaluated_whole_is_evaluated_once(shape, piecewise):
    runs, weight = [], sample(300, 2000)
    other = Tensor.derived(DType.FLOAT, shape, lambda: runs.append(1) or np.full(shape, 2), [])
    product = Tensor.pieced(
        DType.FLOAT, weight.shape, pieces.elementwise(np.multiply), [Tensor.of(weight), other]
    )
    assert b"".join(product.chunks()) == (weight * 2).tobytes()
    assert (runs, product.piecewise) == ([1], piecewise)


def test_a_file_that_changed_is_not_read(tmp_path):
    tensor = stored(sample(50, 50), tmp_path / "w")
    (tmp_path / "w").write_bytes(b"")
    with pytest.raises(onnxlathe.Error, match="changed"):
        tensor.window(windows.whole((2, 2)))


def with_weight(text, weight, folder):
    model = parse(text)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    for output in model.graph.output:
        output.ClearField("type")
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def written(folder):
    return [numpy_helper.to_array(tensor) for tensor in onnx.load(folder / "out.onnx").graph.initializer]


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("y = Transpose(w)", lambda w: w.T),
        ("t = Transpose(w) m = Mul(t, s) y = Reshape(m, flat)", lambda w: (w.T * f32(3)).ravel()),
        (
            "a, b = Split<axis=1, num_outputs=2>(w) n = Neg(a) y = Concat<axis=0>(b, n)",
            lambda w: np.vstack([w[:, 512:], -w[:, :512]]),
        ),
        ("y = MatMul(x, w) z = Mul(y, s)", lambda w: w * f32(3)),
        ("t = Transpose(w) y = MatMul(x, t) z = Mul(y, s)", lambda w: w.T * f32(3)),
    ],
)
def test_a_large_weight_is_never_in_memory_whole(body, want, monkeypatch, tmp_path):
    monkeypatch.setattr(recipe, "BAND", 2 << 20)
    monkeypatch.setattr(recipe, "PIECE", 1 << 14)
    weight, last = np.arange(1 << 23, dtype=f32).reshape(-1, 1024), "z" if "z =" in body else "y"
    text = f"g (float[1,n] x) => (float {last}) <float s = {{3}}, int64[1] flat = {{-1}}> {{ {body} }}"
    module = onnxlathe.load(with_weight(text, weight, tmp_path))
    tracemalloc.start()
    try:
        onnxlathe.save(onnxlathe.optimize(module), tmp_path / "out.onnx")
        assert tracemalloc.get_traced_memory()[1] < weight.nbytes / 2
    finally:
        tracemalloc.stop()
    (got,) = written(tmp_path)
    assert np.array_equal(got, want(weight))


@pytest.mark.parametrize("room", [0, limits.MAX_COPIED_BYTES])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("first", ["Identity(w)", "Transpose(w)", "ScatterND(w, corner, two)"])
def test_many_parts_read_a_weight_a_few_times(first, axis, room, monkeypatch, tmp_path):
    count, weight, sizes = 60, sample(60, 60, 20), []
    monkeypatch.setattr(limits, "MAX_COPIED_BYTES", room)
    monkeypatch.setattr(windows, "_GAP", 0)
    want = weight.transpose(1, 0, 2) if "Transpose" in first else weight.copy()
    if "Scatter" in first:
        want[0, 0, 0] = 2
    for owner, name in [(windows, "_read_each"), (SourceFile, "read")]:
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=function: (data := f(*a), sizes.append(len(data)))[0])
    body = " ".join(
        f"i{k} = Constant<value_int={k}>() y{k} = Gather<axis={axis}>(t, i{k})" for k in range(count)
    )
    outputs = ", ".join(f"float y{k}" for k in range(count))
    first = first.replace("Transpose", "Transpose<perm=[1,0,2]>")
    text = (
        f"g () => ({outputs}) <int64[1,3] corner = {{0,0,0}}, float[1] two = {{2}}> {{ t = {first} {body} }}"
    )
    module = onnxlathe.optimize(onnxlathe.load(with_weight(text, weight, tmp_path)), size_threshold=1 << 20)
    got = [output.tensor.array() for output in module.graph.outputs]
    assert np.array_equal(np.stack(got, axis), want)
    assert sum(sizes) <= (limits.MANY_PARTS + 2 if "Scatter" in first else 3) * weight.nbytes


def test_a_split_is_planned_once_for_all_its_parts(monkeypatch):
    calls, (entry,), weight = [], OPERATORS["Split"].kernels, sample(2000, 20)
    counted = entry._replace(function=lambda *a, **k: calls.append(1) or entry.function(*a, **k))
    monkeypatch.setitem(OPERATORS, "Split", OPERATORS["Split"]._replace(kernels=[counted]))
    result = onnxlathe.optimize(one_op("Split", weight, outputs=20, axis=1, num_outputs=20))
    assert np.array_equal(np.hstack([numpy_helper.to_array(t) for t in result.graph.initializer]), weight)
    assert calls == [1]
