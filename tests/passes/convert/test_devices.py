"""What the toolchains of small devices ask for: low ranks, int32, old opsets and IR versions."""

import itertools
import json

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, nodes, op_types, parse, typed
from onnx import TensorProto

import onnxlathe
from onnxlathe import OptionError, optimize


def values_of(model):
    module = onnxlathe.infer(onnxlathe.lower(model))
    return [(op, value) for op in module.walk() for value in [*op.operands, *op.results]]


def in_rank(body, limit=4):
    source = typed(f"h = Reshape(x, [0,2,3,4,2,5]) {body} y = Flatten(r)", "float[2,240]")
    result = check(source, max_rank=limit)
    assert max(value.rank or 0 for _, value in values_of(result)) <= limit
    return result


@pytest.mark.parametrize("limit", [3, 4])
@pytest.mark.parametrize("perm", list(itertools.permutations(range(6)))[7::89])
def test_any_transpose_fits(perm, limit):
    in_rank(f"r = Transpose<perm={list(perm)}>(h)", limit)


@pytest.mark.parametrize(
    "body",
    [
        "r = Softmax<axis=2>(h)",
        "r = ReduceSum(h, [3])",
        "r = ReduceMax<keepdims=0>(h, [1])",
        "s = Sin(h) r = Concat<axis=4>(h, s)",
        "a, b = Split<axis=1, num_outputs=2>(h) r = Sub(a, b)",
        "r = Slice(h, [1], [3], [3])",
        "r = Gather<axis=2>(h, [2,0])",
        "r = Pad(h, [0,0,0,1,0,0,0,0,0,2,0,0])",
        "m = ReduceMin(h, [1,2]) r = Mul(h, m)",
        "t = Transpose<perm=[0,1,2,3,5,4]>(h) r = MatMul(h, t)",
        "u = Slice(h, [0], [1], [1]) r = Expand(u, [1,3,1,1,1,1])",
        "c = Reshape(x, [2,1,3,1,2,40]) d = Reshape(x, [1,2,1,6,1,40]) r = Add(c, d)",
    ],
)
def test_axes_are_merged(body):
    in_rank(body)


def test_a_dynamic_batch_keeps_its_axis():
    source = typed(
        "h = Reshape(x, [0,2,2,2,3]) t = Transpose<perm=[0,2,1,3,4]>(h) y = Reshape(t, [0,4,6])",
        "float[n,4,6]",
    )
    assert op_types(check(source, max_rank=4)) == ["Reshape", "Transpose", "Reshape"]


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("y = Relu(x)", "float[2,2,2,2,2]", "Relu 'y'.*rank above 4"),
        (
            "h = Unsqueeze(x, [1,2]) p = MaxPool<kernel_shape=[1,2,2]>(h) y = Flatten(p)",
            "float[2,4,6]",
            "MaxPool",
        ),
    ],
)
def test_the_ops_that_keep_a_high_rank_are_named(body, x, message):
    with pytest.raises(OptionError, match=message):
        optimize(typed(body, x), max_rank=4)


def narrowed(source, feeds=None):
    result = optimize(source, int32=True, verify_each=True)
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(source, result, feeds)
    return result


@pytest.mark.parametrize(
    "body",
    [
        "a = ArgMax<axis=1>(x) b = Mul(a, [2]) y = Add(b, j)",
        "s = Shape(x) n = Gather(s, [0]) m = Mul(n, [4]) t = Concat<axis=0>(m, [6]) y = Reshape(x, t)",
        "y = Slice(x, j, [9223372036854775807], [1])",
        "y = Slice(x, j, [-9223372036854775807], [1], [-1])",
        "y = Slice(x, j, [9999999999], [1], [-1])",
        "e = Concat<axis=0>(j, [9223372036854775807]) y = Slice(x, [0,1], e, [1,2])",
        "y = If(flag) <then_branch = t () => (int64[1] p) { p = Neg(j) }, "
        "else_branch = e () => (int64[1] q) { q = Mul(j, j) }>",
    ],
)
def test_int32_reaches_every_op_that_allows_it(body):
    wide = {op.kind for op, value in values_of(narrowed(typed(body))) if value.dtype == TensorProto.INT64}
    assert wide <= {"ArgMax", "Cast", "Reshape", "Shape"}


def test_int32_casts_each_input_and_output_once():
    source = parse("g (int64[n] a, int64[n] b) => (int64[n] y) { s = Add(a, b) d = Sub(a, b) y = Mul(s, d) }")
    assert op_types(narrowed(source)).count("Cast") == 3


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(j, [4294967296])",
        "b = Cast<to=2>(x) w = Cast<to=7>(b) y = Mul(w, [1000000000])",
        "e = Concat<axis=0>(j, [9223372036854775807]) y = Mul(e, j)",
    ],
)
def test_int32_refuses_what_does_not_fit(body):
    module = onnxlathe.lower(source := typed(body))
    with pytest.raises(OptionError, match=r"Mul 'y'|Concat 'e'"):
        optimize(module, int32=True)
    assert onnxlathe.emit(module) == source


def test_an_ir_version_is_only_lowered():
    source = typed("y = Relu(x)")
    assert [check(source, ir_version=wanted).ir_version for wanted in (8, 99)] == [8, source.ir_version]


@pytest.mark.parametrize(
    ("text", "opset", "version", "message"),
    [
        ("g (float[2] x) => (float[2] y) { y = Relu(x) }", 21, 8, "opset 21"),
        ("g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }", 15, 7, "choose 8"),
    ],
)
def test_what_an_ir_version_cannot_express(text, opset, version, message):
    with pytest.raises(OptionError, match=message):
        optimize(parse(text, opset), ir_version=version)


def test_a_target_file_sets_these_options(tmp_path):
    (path := tmp_path / "npu.json").write_text(json.dumps({"max_rank": 3, "int32": True, "ir_version": 8}))
    source = typed(
        "h = Reshape(x, [2,2,2,6]) t = Transpose<perm=[0,2,1,3]>(h) f = Flatten(t) y = Gather(f, j)",
        "float[2,4,6]",
    )
    result = optimize(source, target=path)
    assert_equivalent(
        source,
        result,
        [
            {
                "x": np.ones((2, 4, 6), "f"),
                "z": np.ones((1, 4, 6), "f"),
                "j": np.int64([1]),
                "flag": np.array(True),
            }
        ],
    )
    assert (result.ir_version, max(value.rank for _, value in values_of(result))) == (8, 3)
    assert "Cast" in op_types(result)
    path.write_text('{"int32": 1}')
    with pytest.raises(OptionError, match="true or false"):
        optimize(source, target=path)


@pytest.mark.parametrize("target", [9, 10])
@pytest.mark.parametrize(
    "body",
    [
        "a = Unsqueeze(x, [-1]) b = ReduceSum(a, [-2]) y = Concat<axis=-1>(b, b)",
        "y = Gather<axis=-1>(x, [-1,2])",
        "y = Slice(x, [-1], [0], [-1], [-2])",
        "y = Slice(x, [1], [3], [-2])",
        "y = Clip(x, half)",
        "y = Pad(x, [0,1,0,0,0,2], half)",
        "y, i = TopK(x, [2])",
        "a = Relu(x) y = Equal(a, x)",
        "a = Flatten(x) y = Gemm<transB=1>(a, a)",
        'a = Unsqueeze(x, [0]) y = Resize<mode="nearest">(a, , , [1,2,8,18])',
        'a = Unsqueeze(x, [0]) y = Resize<mode="linear">(a, , , [1,2,8,9])',
        """a = Unsqueeze(x, [0])
        y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(a, , , [1,2,8,12])""",
        'a = Unsqueeze(x, [0]) y = Resize<mode="nearest">(a, , , [1,2,2,4])',
    ],
)
def test_opsets_9_and_10(body, target):
    result = check(typed(body, "float[2,4,6]"), target_opset=target)
    assert result.opset_import[0].version == target
    assert all(each.i >= 0 for node in nodes(result.graph) for each in node.attribute if each.name == "axis")


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Slice(x, j, [3], [1])", "computed starts"), ("y = Round(x)", "opset 9 has no Round")],
)
def test_what_opset_9_lacks(body, message):
    with pytest.raises(OptionError, match=message):
        optimize(typed(body), target_opset=9)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grid_sample(mode, padding, corners):
    form = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
    source = parse(
        f"g (float[2,3,4,5] x, float[2,3,6,2] p) => (float[2,3,3,6] y) {{ y = GridSample<{form}>(x, p) }}"
    )
    result = optimize(source, avoid_ops="GridSample", verify_each=True)
    assert "GridSample" not in op_types(result)
    assert_equivalent(source, result)


@pytest.mark.parametrize(
    ("indices", "updates", "gathers"),
    [
        ("int64[2,2,2] i = {1,1, 1,2, 2,1, 2,2}", "2,2,3", False),
        ("int64[1,1] i = {-1}", "1,4,3", False),
        ("int64[2,2] i = {0,3, 2,0}", "2,3", True),
        ("int64[2,1] i = {1,0}", "2,4,3", True),
    ],
)
def test_scatter_with_constant_indices(indices, updates, gathers):
    text = (
        f"g (float[3,4,3] x, float[{updates}] u) => (float[3,4,3] y) <{indices}> {{ y = ScatterND(x, i, u) }}"
    )
    result = check(text, fires="scatter_as_concat", avoid_ops="ScatterND")
    assert ("Gather" in op_types(result)) == gathers


@pytest.mark.parametrize(
    ("form", "indices", "message"),
    [('<reduction="add">', "0,1", "reduction"), ("", "1,1", "repeated")],
)
def test_a_scatter_that_stays(form, indices, message):
    text = f"""g (float[3] x, float[2] u) => (float[3] y) <int64[2,1] i = {{{indices}}}>
        {{ y = ScatterND{form}(x, i, u) }}"""
    with pytest.raises(OptionError, match=message):
        optimize(parse(text), avoid_ops="ScatterND")


@pytest.mark.parametrize("target", ["mnn", "opencv", "openvino", "tract"])
def test_a_target_names_an_operator_that_it_lacks(target, caplog):
    optimize(
        parse('g (string[2] x) => (bool[2] y) { y = RegexFullMatch<pattern="a+">(x) }', 20), target=target
    )
    assert "RegexFullMatch" in caplog.text


def test_a_target_replaces_an_operator_that_it_lacks():
    assert "IsNaN" not in op_types(check(typed("r = Sqrt(x) y = IsNaN(r)"), target="mnn"))
