"""Empty scatters, SparseToDense, and sparse constants."""

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, op_types, parse, run
from onnx import helper, numpy_helper
from single_op import folded, one_op

import onnxlathe

TENSORFLOW = "ai.onnx.converters.tensorflow"
KIND = f"{TENSORFLOW}::SparseToDense"


@pytest.mark.parametrize(
    ("kind", "indices", "updates", "fires"),
    [
        ("ScatterND", "0,2", "0", True),
        ("ScatterND", "4,0,1", "4,0,3", True),
        ("ScatterElements", "0,3", "0,3", True),
        ("ScatterND", "1,0", "1,2,3", False),
    ],
)
def test_scatter_of_nothing(kind, indices, updates, fires):
    text = f"""g (float[2,3] x, int64[{indices}] i, float[{updates}] u) => (float[2,3] y)
        {{ s = {kind}(x, i, u)  y = Neg(s) }}"""
    check(text, **{"fires" if fires else "stays": "scatter_nothing"})


def test_scatter_that_is_only_sometimes_empty():
    text = """g (float[4] x, int64[n,1] i, float[n] u) => (float[4] y)
        { y = ScatterND<reduction="add">(x, i, u) }"""
    check(text, "ScatterND")


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64, bool, np.complex64])
@pytest.mark.parametrize(
    ("indices", "shape", "values", "want"),
    [
        ([[0, 1], [1, 0]], [2, 2], [3, 0], [[1, 3], [0, 1]]),
        ([[0, 1], [1, 0]], [2, 2], 0, [[1, 0], [0, 1]]),
        ([2, 0], [3], [5, 0], [0, 1, 5]),
        (1, [3], 0, [1, 0, 1]),
        (np.zeros((0, 2)), [1, 2], [], [[1, 1]]),
    ],
)
def test_sparse_to_dense(index, dtype, indices, shape, values, want):
    model = one_op(
        KIND, np.array(indices, index), np.array(shape, index), np.array(values, dtype), np.ones((), dtype)
    )
    np.testing.assert_array_equal(folded(model)[0], np.array(want, dtype), strict=True)


def test_sparse_to_dense_of_strings():
    model = one_op(KIND, [1], [2], np.array(["a"], object), np.array("none", object))
    assert folded(model)[0].tolist() == ["none", "a"]


@pytest.mark.parametrize(("size", "left"), [(2, []), (2000, ["Expand"])])
def test_sparse_to_dense_without_entries_needs_only_their_shape(size, left):
    text = f"""g (int32[0,2] i, float[0] v) => (float[{size},3] y)
        <int32[2] s = {{{size},3}}, float d = {{7}}>
        {{ y = {TENSORFLOW}.SparseToDense(i, s, v, d) }}"""
    result = onnxlathe.optimize(parse(text, **{TENSORFLOW: 1}))
    assert op_types(result) == left
    (got,) = run(result, {"i": np.zeros((0, 2), np.int32), "v": np.zeros(0, np.float32)})
    np.testing.assert_array_equal(got, np.full((size, 3), 7, np.float32), strict=True)


@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [
        (np.int32([0]), [3], "differ in type"),
        ([0], [-3], "negative"),
        ([3], [3], "out of range"),
        ([-1], [3], "out of range"),
        ([[0, 0]], [3], "rank"),
        ([0, 1], [3], "numbers of values"),
    ],
)
def test_a_malformed_sparse_to_dense_stays_with_one_warning(caplog, indices, shape, message):
    result = onnxlathe.optimize(one_op(KIND, indices, shape, np.float32([1]), np.float32(0)))
    assert op_types(result) == ["SparseToDense"]
    (record,) = caplog.records
    assert "SparseToDense 'node'" in record.message
    assert message in record.message


@pytest.mark.parametrize("size", [10**4, 10**12])
def test_a_large_sparse_to_dense_stays(caplog, size):
    assert op_types(onnxlathe.optimize(one_op(KIND, [0], [size], np.float32([1]), np.float32(0)))) == [
        "SparseToDense"
    ]
    assert not caplog.records


def with_sparse(form, indices, rows):
    model = parse(f"g (float[{rows},3] x) => (float[{rows},3] y) {{ y = Add(x, w) }}")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [rows, 3])
    if form == "initializer":
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    return model


@pytest.mark.parametrize("form", ["initializer", "constant"])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize(("rows", "dense"), [(2, 1), (2000, 0)])
def test_sparse_constants_fold_within_the_budget(form, indices, rows, dense):
    source = with_sparse(form, indices, rows)
    result = onnxlathe.optimize(source)
    assert len(result.graph.initializer) == dense
    assert len(result.graph.sparse_initializer) + len(result.graph.node) == 2 - dense
    assert_equivalent(source, result)


@pytest.mark.parametrize("form", ["initializer", "constant"])
def test_a_sparse_constant_with_an_index_out_of_range_stays(form):
    assert not onnxlathe.optimize(with_sparse(form, [1, 6], 2)).graph.initializer


def test_a_sparse_initializer_stays_for_a_custom_op():
    model = with_sparse("initializer", [1, 5], 2)
    model.graph.node[0].domain = "my.ops"
    model.opset_import.append(onnx.helper.make_opsetid("my.ops", 1))
    assert len(onnxlathe.optimize(model).graph.sparse_initializer) == 1


def test_a_sparse_tensor_whose_data_is_missing_is_kept():
    values = numpy_helper.from_array(np.ones(1, np.float32), "s")
    onnx.external_data_helper.set_external_data(values, "missing.bin")
    values.ClearField("raw_data")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [3])
    source = parse("g (float[3] x) => (float[3] y) { y = Add(x, s) }")
    source.graph.sparse_initializer.append(sparse)
    assert len(onnxlathe.optimize(source).graph.sparse_initializer) == 1


def test_a_loop_that_reads_missing_data_is_not_folded():
    source = parse("""g () => (float[2] y) <int64 n = {3}, float[2] z = {0,0}> {
        y = Loop(n, "", z) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] next) {
            d = Identity(c) next = Add(s, w) }> }""")
    weight = numpy_helper.from_array(np.ones(2, np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, "missing.bin")
    weight.ClearField("raw_data")
    source.graph.initializer.append(weight)
    assert "Loop" in op_types(onnxlathe.optimize(source))


@pytest.mark.parametrize("untyped", [None, 0, 1, 2])
def test_a_sparse_to_dense_is_expanded_only_if_its_types_are_known(untyped):
    operands = ["indices", "shape", "values", "fill"]
    targets = ["0,1", "1", "0"]
    before = "u = my.Unknown(fill)"
    if untyped is not None:
        target = targets[untyped]
        before += f" t = Constant<value_ints = [{target}]>() r = Reshape<allowzero=1>(u, t)"
        operands[untyped] = "r"
    text = f"""<ir_version: 10, opset_import: ["": 18, "my": 1, "{TENSORFLOW}": 1]>
        g (int64[0,1] indices, int64[1] shape, float[0] values, float fill) => (float[?] y)
        {{ {before} y = {TENSORFLOW}.SparseToDense({", ".join(operands)}) }}"""
    assert ("Expand" in op_types(onnxlathe.optimize(parse(text)))) == (untyped is None)


def test_sparse_forms_with_a_second_result_stay():
    dense, constant = (
        one_op(KIND, [0], [3], np.float32([1]), np.float32(0)),
        with_sparse("constant", [1, 5], 2),
    )
    for source in (dense, constant):
        source.graph.node[0].output.append("second")
        assert onnxlathe.optimize(source).graph.node[0].op_type == source.graph.node[0].op_type


def test_a_sparse_initializer_that_is_a_sparse_output_stays():
    source = with_sparse("initializer", [1, 5], 2)
    source.graph.output.append(helper.make_sparse_tensor_value_info("w", onnx.TensorProto.FLOAT, [2, 3]))
    assert len(onnxlathe.optimize(source).graph.sparse_initializer) == 1
