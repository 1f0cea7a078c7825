"""Near misses of the rules in the fold pass."""

import numpy as np
import pytest
from harness import assert_equivalent, check, op_types, parse
from layer_models import model
from onnx import helper, numpy_helper
from single_op import agrees, one_op, sample

import onnxlathe

TENSORFLOW = "ai.onnx.converters.tensorflow"


@pytest.mark.parametrize(("repeats", "outcome"), [(2, "fires"), (9_000_000, "stays")])
def test_a_result_too_large_to_hold_stays(repeats, outcome):
    source = model("int64 i[1]", f"t = Tile(#[1,2], @[{repeats}]); y = Gather(t, i)")
    check(source, feeds={"i": np.int64([3])}, **{outcome: "fold_constants"})


@pytest.mark.parametrize(("size", "outcome"), [(4, "fires"), (2**20 + 1, "stays")])
def test_a_large_operand_before_a_step_is_not_searched_for_rounding(size, outcome):
    source = model("x[1]", "p = Pow(c, #2); m = Mul(p, x); y = Floor(m)", infer=False)
    source.graph.initializer.append(numpy_helper.from_array(np.full(size, 3, np.float32), "c"))
    source.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [size]))
    check(source, **{outcome: "fold_constants"})


def test_an_omitted_operand_needs_no_bounds():
    body = "a = Log(#[2,5,90]); b = Clip(a, , #3.5); f = Floor(b); y = Mul(x, f)"
    check(model("x[3]", body), "Mul", fires="fold_clear_of_steps")


@pytest.mark.parametrize(("length", "outcome"), [(2, "fires"), (32, "stays")])
def test_a_long_chain_before_a_step_stays(length, outcome):
    chain = "".join(f"a{k + 1} = Sin(a{k}); " for k in range(length))
    body = f"a0 = Log(#[2,3]); {chain} f = Ceil(a{length}); y = Add(x, f)"
    check(model("x[2]", body), **{outcome: "fold_clear_of_steps"})


@pytest.mark.parametrize(
    ("operands", "left"),
    [
        ("i, s, v, d", []),
        ("i, s, v", ["SparseToDense"]),
        ("i, integers, v, d", ["SparseToDense"]),
        ("integers, s, v, d", ["SparseToDense"]),
        ("i, s, floats, d", ["SparseToDense"]),
        ("i, s, v, scalar", ["SparseToDense"]),
    ],
)
def test_sparse_to_dense_needs_four_constants(caplog, operands, left):
    """onnxruntime lacks this operator."""
    text = f"""g (int64[1] integers, float[1] floats, float scalar) => (float[?] y)
        <int64[1] i = {{1}}, int64[1] s = {{3}}, float[1] v = {{5}}, float d = {{7}}>
        {{ y = {TENSORFLOW}.SparseToDense({operands}) }}"""
    assert op_types(onnxlathe.optimize(parse(text, **{TENSORFLOW: 1}))) == left
    assert not caplog.records


def test_a_dense_constant_is_not_densified():
    text = "g (float[2] x) => (float[2] y) { w = Constant<value_floats = [5.0, 7.0]>() y = Add(x, w) }"
    check(text, stays="sparse_constant", skip=["constant_op"])


@pytest.mark.parametrize(
    ("operand", "options", "sparse"),
    [("w", {}, 0), ("w", {"keep": ["w"]}, 1), ("x", {"skip": ["dead-code"]}, 1)],
    ids=["used", "kept", "unused"],
)
def test_a_kept_or_unused_sparse_initializer_stays_sparse(operand, options, sparse):
    source = parse(f"g (float[3] x) => (float[3] y) {{ y = Add(x, {operand}) }}")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    result = onnxlathe.optimize(source, **options)
    assert len(result.graph.sparse_initializer) == sparse
    assert_equivalent(source, result)


@pytest.mark.parametrize(("size", "is_folded"), [(5, True), (6, False)])
def test_an_average_that_counts_taps_beyond_the_padding_stays(size, is_folded):
    window = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert agrees(one_op("AveragePool", sample(1, 1, size), **window)) == is_folded
