"""Lowering the opset, judged by onnxruntime. tests/passes/lowering runs onnx's node tests at lower opsets."""

import itertools

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, in_branch, op_types, parse, typed

import onnxlathe
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.passes.convert.opset.changes import changes_of
from onnxlathe.passes.convert.opset.earlier import NEUTRAL, steps_back


def lowered(model, target, **options):
    result = check(model, target_opset=target, **options)
    imports = [each for body in [result, *result.functions] for each in body.opset_import if not each.domain]
    assert {each.version for each in imports} == {target}
    return result


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=1>(x)",
        "y = Hardmax<axis=0>(x)",
        "s = Shape<start=-3, end=1>(x) y = Cast<to=1>(s)",
        "a = Unsqueeze(x, [0,-1]) b = ReduceSum(a, [2]) c = ReduceMax(b, [3]) y = Squeeze(c, [0])",
        "c = Concat<axis=1>(x, x) a, b, y = Split<axis=1, num_outputs=3>(c)",
        "y = Pad(x, [1,2], half, [-1])",
        'y = Pad<mode="wrap">(x, [0,5,0,0,1,2])',
        'y = Resize<axes=[2]>(x, "", "", [12])',
        "s = Shape(x) m = Max(s, j) y = Cast<to=1>(m)",
        "y = Pow(x, j)",
        "b = Cast<to=9>(x) y = ReduceMax(b, [1])",
        in_branch("a = Gelu(x) p = ReduceMean(a, [1])", "q = ReduceL1(x, [1])"),
    ],
)
def test_with_symbolic_sizes(body):
    lowered(typed(body, opset=21), 11)


@pytest.mark.parametrize(("target", "ir_version"), [(11, 6), (13, 7), (17, 8), (20, 9)])
def test_the_ir_version_follows(target, ir_version):
    assert lowered(typed("y = Relu(x)", opset=21), target).ir_version == ir_version


def test_the_ir_version_stays_as_high_as_a_type_needs():
    model = parse("g (float[2] x, uint4[2] q) => (float[2] y) { y = com.example.Mix(x, q) }", 21)
    model.opset_import.add(domain="com.example", version=1)
    assert onnxlathe.optimize(model, target_opset=13).ir_version == 10


def test_a_zero_in_a_target_does_not_copy():
    model = """g (float[a,b] x, int64[3] s) => (float[?,?,?] y) { y = Reshape<allowzero=1>(x, s) }"""
    cases = [((6, 2), [2, 2, 3]), ((6, 2), [2, -1, 3]), ((0, 5), [3, 0, 2]), ((4, 0), [0, 7, 0])]
    feeds = [{"x": np.ones(shape, np.float32).cumsum(0), "s": np.int64(target)} for shape, target in cases]
    lowered(model, 13, feeds=feeds)


@pytest.mark.parametrize("shape", [("n",), ("n", 1, 1)])
def test_a_dimension_that_may_be_zero_does_not_come_to_copy(shape):
    model = f"""g (float[{",".join(map(str, shape))}] x) => (float[?,?] y) <int64[1] one = {{1}}> {{
        n = Shape<end=1>(x) t = Concat<axis=0>(one, n) y = Reshape<allowzero=1>(x, t)
    }}"""
    feeds = [{"x": np.ones((n, *shape[1:]), np.float32)} for n in (3, 0)]
    lowered(model, 13, feeds=feeds, skip=["constant_reshape_target"])


def test_a_target_without_zeros_needs_no_copy():
    assert op_types(lowered(typed("y = Reshape<allowzero=1>(x, [-1,8])"), 13)) == ["Reshape"]


def test_no_fusion_builds_what_the_target_lacks():
    model = "g (float[n] x) => (float[n] y) { h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h) }"
    check(model, "HardSwish")
    lowered(model, 13, stays="hard_swish_as_product")


def with_function(body, attributes="", call=""):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2,3] x) => (float[?,?] y) {{ y = local.f{call}(x) }}
        <domain: "local", opset_import: ["": 18]> f {attributes} (a) => (b) {{ {body} }}""")


def test_functions_that_stay():
    body = """k = Constant<value_ints=[1]>() s = ReduceSum(a, k) h = HardSwish(s)
        b = LeakyRelu<alpha: float = @slope>(h)"""
    source = with_function(body, "<slope>", "<slope=0.5>")
    result = onnxlathe.optimize(source, target_opset=11, keep_functions=True)
    onnx.checker.check_model(result, full_check=True)
    assert (result.ir_version, result.functions[0].opset_import[0].version) == (8, 11)
    assert_equivalent(source, result)


def test_an_attribute_that_a_caller_sets():
    source = with_function("b = Softmax<axis: int = @along>(a)", "<along>", "<along=0>")
    lowered(source, 11)
    with pytest.raises(onnxlathe.OptionError, match=r"Softmax 'b'.*a caller sets"):
        onnxlathe.optimize(source, target_opset=11, keep_functions=True)


@pytest.mark.parametrize(
    ("body", "target", "message"),
    [
        ("y = Relu(x)", 8, "from opset 22 to 8; choose 9 or later"),
        ("k = Mul(j, [0]) m = Min(j, k) y = ReduceMax(x, m)", 17, "ReduceMax 'y'.*computed axes"),
        ("a = BitwiseNot(j) y = BitwiseOr(a, j)", 17, "BitwiseNot 'a'.*BitwiseOr 'y'"),
        ("y = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)", 21, "last window"),
    ],
)
def test_what_stands_in_the_way(body, target, message):
    with pytest.raises(onnxlathe.OptionError, match=message):
        onnxlathe.optimize(typed(body, opset=22), target_opset=target)


def test_a_sequence_that_needs_an_identity():
    model = parse("g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }")
    with pytest.raises(onnxlathe.OptionError, match="no Identity"):
        onnxlathe.optimize(model, target_opset=13)


def test_each_change_on_the_way_up_has_its_way_down():
    # The earlier versions of these take more types, and the schemas refuse the rest.
    needless = {("Erf", 13), ("ReduceLogSum", 28), ("ReduceLogSumExp", 28)}
    needless.add(("MeanVarianceNormalization", 13))  # it only writes out a default
    up = {(kind, each.at) for kind in OPERATORS for each in changes_of(kind) if each.at > 11}
    assert up - {(kind, at) for kind in OPERATORS for at, _ in steps_back(kind)} == needless


def test_an_attribute_is_dropped_only_at_its_default():
    schemas = sorted(
        onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)
    )
    for old, new in itertools.pairwise(schemas):
        if new.domain or old.name != new.name or new.since_version <= 11:
            continue
        for name in new.attributes.keys() - old.attributes.keys():
            default = new.attributes[name].default_value
            if default.name and name in NEUTRAL:
                value = onnx.helper.get_attribute_value(default)
                assert (value.decode() if isinstance(value, bytes) else value) == NEUTRAL[name], (
                    new.name,
                    name,
                )
            elif default.name:
                assert new.since_version in dict(steps_back(new.name)), (new.name, name)


@pytest.mark.parametrize(
    ("name", "node", "source", "target"),
    [("double", "Clip(x, z, z)", 13, 11), ("int64", "Relu(x)", 18, 17), ("double", "Softplus(x)", 18, 17)],
)
def test_an_op_that_would_lose_its_kernel_is_decomposed(caplog, name, node, source, target):
    lowered(parse(f"g ({name}[n] x, {name} z) => ({name}[n] y) {{ y = {node} }}", source), target)
    assert not caplog.messages


def test_the_extremes_of_no_narrow_integers():
    model = """g (int8[2,n] x) => (int8[2,1] y, int8[2,1] z)
        { y = ReduceMax<axes=[1]>(x) z = ReduceMin<axes=[1]>(x) }"""
    lowered(parse(model, 13), 11, feeds=[{"x": np.ones((2, n), np.int8)} for n in (0, 2)])


def test_float16_keeps_the_default_bounds_of_clip():
    model = parse("g (float16[3] x) => (float16[3] y) { y = Clip(x) }", 13)
    lowered(model, 11, feeds={"x": np.float16([np.inf, -np.inf, 1])})


def test_an_odd_exponent_stays_odd():
    model = parse("g (float[1] x, int64[1] k) => (float[1] y) { y = Pow(x, k) }", 15)
    lowered(model, 11, feeds={"x": np.float32([-1]), "k": np.int64([2**24 + 1])})


def test_a_reshape_with_allowzero_to_an_unknown_rank():
    model = """g (float[n,m] x, int64[k] s) => (float[?] y)
        { r = Reshape<allowzero=1>(x, s) a = Shape(r) y = Cast<to=1>(a) }"""
    feeds = [{"x": np.ones((n, 2), np.float32), "s": np.int64([2, 1, n])} for n in (0, 3)]
    lowered(parse(model, 14), 13, feeds=feeds)


@pytest.mark.parametrize(("columns", "is_kept"), [("5", True), ("3", False), ("k", False)])
def test_attention_is_kept_only_if_its_mask_covers_the_keys(columns, is_kept):
    model = f"g (float[1,2,5,4] x, bool[5,{columns}] m) => (float[1,2,5,4] y) {{ y = Attention(x, x, x, m) }}"
    assert ("Attention" in op_types(lowered(parse(model, 25), 24))) == is_kept
    assert ("Attention" in op_types(onnxlathe.optimize(parse(model, 24), target_opset=23))) == is_kept


@pytest.mark.parametrize(("source", "target"), [(25, 24), (24, 25), (24, 22)])
def test_a_row_of_the_lowest_number_keeps_its_result(source, target):
    model = "g (float[1,1,2,1] x, float[2,2] m) => (float[1,1,2,1] y) { y = Attention(x, x, x, m) }"
    lowest = np.finfo(np.float32).min
    feeds = {"x": np.float32([[[[1], [2]]]]), "m": np.float32([[lowest, lowest], [0, lowest]])}
    lowered(parse(model, source), target, feeds=feeds)


@pytest.mark.parametrize(
    ("name", "cast", "clips"),
    [
        ("float", "Cast<to=18>", 1),
        ("float16", "Cast<to=20>", 1),
        ("float", "Cast<to=17>", 0),
        ("float", "Cast<to=18, saturate=0>", 0),
        ("int32", "Cast<to=18>", 0),
    ],
)
def test_an_infinity_still_saturates(name, cast, clips):
    model = parse(f"g ({name}[4] x) => (float[4] y) {{ a = {cast}(x) y = Cast<to=1>(a) }}", 24)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    x = np.array([1, 2, 3, 999] if name == "int32" else [np.inf, -np.inf, np.nan, 999], dtype)
    assert op_types(lowered(model, 23, feeds={"x": x})).count("Clip") == clips


def test_optionals_pass_through_control_flow_only_from_opset_16():
    model = """g (bool c, float[2] x) => (bool y) {
        o = If(c) <then_branch = a () => (optional(float[2]) p) { p = Optional(x) },
                   else_branch = b () => (optional(float[2]) q) { q = Optional<type = float[2]>() }>
        y = OptionalHasElement(o) }"""
    with pytest.raises(onnxlathe.OptionError, match="opset 15 has no If of optionals"):
        onnxlathe.optimize(parse(model, 16), target_opset=15)


def test_a_sequence_counts_as_an_optional_only_from_opset_18():
    model = parse("g (seq(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", 18)
    with pytest.raises(onnxlathe.OptionError, match="of a value that is not optional"):
        onnxlathe.optimize(model, target_opset=17, passes=())


@pytest.mark.parametrize(
    ("shape", "target"), [((0, 2, 3), [0, -1]), ((0, 0, 3), [-1, 0]), ((0, 2, 3), [-1, 2])]
)
def test_a_minus_one_beside_a_zero_is_solved_as_onnxruntime_does(shape, target):
    source = "g (float[a,b,c] x, int64[2] t) => (float[?,?] y) { y = Reshape<allowzero=1>(x, t) }"
    feeds = [{"x": np.zeros(shape, np.float32), "t": np.array(target)}]
    feeds.append({"x": np.ones((2, 2, 3), np.float32), "t": np.array([-1, 4])})
    check(source, feeds=feeds, target_opset=13)
