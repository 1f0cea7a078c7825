"""Raising the opset, judged by onnxruntime and by onnx's schema history."""

import collections
import itertools
import subprocess
import sys

import kernel_table
import numpy as np
import onnx
import pytest
from harness import assert_equivalent, assert_same, check, make_feeds, op_types, parse, run

import onnxlathe
from onnxlathe.ir import verify
from onnxlathe.ir.graph.op import NEWEST_OPSET
from onnxlathe.ir.types.dtypes import DType
from onnxlathe.passes.convert.opset import gaps
from onnxlathe.passes.convert.opset.changes import changes_of
from onnxlathe.passes.convert.opset.higher import raise_opset

NEWEST_IN_RUNTIME = 26


def raised(model, target):
    module = onnxlathe.lower(model)
    raise_opset(module, target)
    verify(module)
    result = onnxlathe.emit(module)
    onnx.checker.check_model(result, full_check=True)
    assert {
        each.version for body in [result, *result.functions] for each in body.opset_import if not each.domain
    } == {target}
    return result


def graph(body, x="float[n,4,3,2]", y="float[?,?,?,?]", constants=""):
    return f"g ({x} x) => ({y} y) {f'<{constants}>' if constants else ''} {{ {body} }}"


CHANNEL = "float[4] c = {1,2,3,4}"
SCAN_BODY = """body = b (float[2] s, float[2] e) => (float[2] t, float[2] o)
    { t = Add(s, e)  o = Softmax<axis=0>(t) }"""
CASES = [
    (7, graph("y = Clip<min=-0.5>(x)")),
    (7, graph("y = Clip<max=0.5>(x)", "float16[3]", "float16[3]")),
    (7, graph("y = Pad<pads=[0,0,1,0,0,1,0,2], value=1.5>(x)")),
    (7, graph('y = Pad<pads=[1,1], mode="reflect">(x)', "double[3]", "double[5]")),
    (7, graph("y = Slice<starts=[1,0], ends=[3,-1], axes=[1,3]>(x)")),
    (7, graph("y, i = TopK<k=2, axis=1>(x)", "float[2,4,3,2]")),
    (7, graph("a, y = Split<axis=1>(x)")),
    (7, graph("a, y = Split<axis=1, split=[1,3]>(x)")),
    (13, graph("a, y = Split<axis=1>(x)")),
    (7, graph("a = Unsqueeze<axes=[0,5]>(x)  y = Squeeze<axes=[0,5]>(a)")),
    (7, graph("a = ReduceSum<axes=[1]>(x)  b = ReduceL2<axes=[2]>(a)  y = ReduceMax(b)")),
    (11, graph("y = ReduceSum<axes: ints = []>(x)")),
    *((7, graph(f"y = {kind}(x)")) for kind in ("Softmax", "LogSoftmax", "Hardmax")),
    (11, graph("y = Softmax<axis=-2>(x)")),
    (7, graph("y = Softmax(x)", "float[n,5,1,1]")),
    (7, graph("y, mask = Dropout<ratio=0.3>(x)")),
    (7, graph("y = BatchNormalization<spatial=1>(x, c, c, c, c)", constants=CHANNEL)),
    (9, graph("y, m, v, sm, sv = BatchNormalization(x, c, c, c, c)", "float[2,4,3,2]", constants=CHANNEL)),
    (7, graph("y = Upsample<scales=[1.0,1.0,1.5,3.0]>(x)")),
    (9, graph('y = Upsample<mode="linear">(x, s)', constants="float[4] s = {1,1,2,2.5}")),
    *(
        (
            10,
            graph(
                f'y = Resize<mode="{mode}">(x, s)', "float[1,2,7,5]", constants=f"float[4] s = {{1,1,{s}}}"
            ),
        )
        for mode in ("nearest", "linear")
        for s in ("1.7,3", "0.6,0.7", "0.6,2.5")
    ),
    (
        11,
        graph(
            "y = Resize(x, e, e, s)", "float[1,1,3,2]", constants="float[0] e = {}, int64[4] s = {1,1,5,3}"
        ),
    ),
    (
        9,
        graph(
            "y = Scatter<axis=1>(x, i, u)",
            "float[1,3]",
            "float[1,3]",
            "int64[1,1] i = {2}, float[1,1] u = {7}",
        ),
    ),
    (
        10,
        graph(
            "y = RoiAlign<output_height=2, output_width=2>(x, r, b)",
            "float[1,2,5,5]",
            constants="float[1,4] r = {0.5,1,3,4}, int64[1] b = {0}",
        ),
    ),
    (16, graph('y = GridSample<mode="bicubic">(x, x)', "float[1,4,3,2]")),
    (16, graph('y = GridSample<mode="bilinear">(x, x)', "float[1,4,3,2]")),
    (17, graph("y = DFT(x)", "float[1,4,3,2]")),
    (17, graph("y = DFT<axis=2>(x)", "float[1,4,3,2]")),
    (
        18,
        graph(
            "y = GroupNormalization<num_groups=2>(x, s, s)", "float[2,4,3,2]", constants="float[2] s = {2,3}"
        ),
    ),
    (
        8,
        graph(
            f'last, y = Scan<num_scan_inputs=1, directions=[1], {SCAN_BODY}>("", s0, x)',
            "float[2,3,2]",
            "float[2,3,2]",
            "float[2,2] s0 = {1,2,3,4}",
        ),
    ),
    (
        11,
        """g (float[2,3] x, bool c) => (float[?,?] y) { y = If(c) <
        then_branch = t () => (float[?,?] a) { a = ReduceSum<axes=[0]>(x) },
        else_branch = e () => (float[?,?] b) { b = Softmax<axis=0>(x) }> }""",
    ),
]


@pytest.mark.parametrize(
    ("opset", "text"), CASES, ids=lambda x: x if isinstance(x, int) else " ".join(op_types(parse(x)))
)
def test_same_results_at_every_later_opset(opset, text):
    source = parse(text, opset, ir_version=4)
    steps = {change.at for kind in op_types(source) for change in changes_of(kind)}
    # onnxruntime has no RoiAlign after opset 21.
    newest = 21 if "RoiAlign" in text else NEWEST_IN_RUNTIME
    for target in sorted(at for at in {*steps, 14, newest} if opset < at <= newest):
        assert_equivalent(source, raised(source, target))
    raised(source, NEWEST_OPSET)
    check(source, target_opset=newest)


def test_clip_of_doubles_keeps_its_float_limits():
    model = raised(parse(graph("y = Clip<min=0.0>(x)", "double[2]", "double[2]"), 7), 13)
    assert run(model, {"x": np.array([-1, 1e300])})[0].tolist() == [0, float(np.finfo(np.float32).max)]


def test_softmax_of_an_empty_tensor():
    source = parse(graph("y = Softmax(x)", "float[a,b,c,d]"), 11)
    assert_equivalent(source, raised(source, 14), [{"x": np.zeros((2, 3, 0, 2), np.float32)}])


def test_hamming_window_keeps_its_coefficients():
    source = parse("g () => (float[8] y) <int64 n = {8}> { y = HammingWindow(n) }", 17)
    (window,) = onnxlathe.optimize(source, target_opset=29).graph.initializer
    assert_same(run(source, {}), [onnx.numpy_helper.to_array(window)])


@pytest.mark.parametrize(
    ("body", "modern"),
    [
        ("y = Add<broadcast=1, axis=1>(x, c)", "y = Add(x, column)"),
        ("y = Mul<broadcast=1, consumed_inputs=[0,0]>(x, x)", "y = Mul(x, x)"),
        ("y = PRelu(x, c)", "y = PRelu(x, column)"),
        ("y = Concat(x, x)", "y = Concat<axis=1>(x, x)"),
        ('y = Cast<to="FLOAT">(x)', "y = Identity(x)"),
        ("y = Dropout<is_test=1>(x)", "y = Identity(x)"),
        ("y = Selu(x)", "y = Selu<alpha=1.6732, gamma=1.0507>(x)"),
        ("y = GlobalLpPool<p=1.0>(x)", "y = GlobalLpPool<p=1>(x)"),
        ("y = Reshape<shape=[0,2,6,2]>(x)", "s = Constant<value_ints=[0,2,6,2]>()  y = Reshape(x, s)"),
        ("y = BatchNormalization<is_test=1>(x, c, c, c, c)", "y = BatchNormalization(x, c, c, c, c)"),
    ],
)
def test_first_opset(body, modern):
    constants = f"{CHANNEL}, float[4,1,1] column = {{1,2,3,4}}"
    want, got = (
        parse(graph(modern, constants=constants)),
        raised(parse(graph(body, constants=constants), 1), 18),
    )
    feeds = make_feeds(want, 0)
    assert_same(run(want, feeds), run(got, feeds), exact=True)


@pytest.mark.parametrize(("target", "inputs", "ir_version"), [(8, ["x", "c"], 3), (13, ["x"], 7)])
def test_listed_initializers_stay_constant(target, inputs, ir_version):
    source = parse("g (float[4] x, float[4] c = {1,2,3,4}) => (float[4] y) { y = Add(x, c) }", 7, 3)
    result = raised(source, target)
    assert ([info.name for info in result.graph.input], result.ir_version) == (inputs, ir_version)


def with_function(call, attributes, body, opset=10):
    header = f'<domain: "local", opset_import: ["": {opset}]>'
    return parse(
        f"{graph(f'y = local.f{call}(x)')}\n{header}\nf {attributes} (a) => (b) {{ {body} }}", opset, local=1
    )


@pytest.mark.parametrize(
    "model",
    [
        with_function("", "", "t = Clip<min=0.0>(a)  b = ReduceMean<axes=[1]>(t)"),
        with_function("<over=[1,2]>", "<over>", "b = ReduceSum<axes: ints = @over>(a)"),
        with_function("", "<low: float = 0.5>", "b = Clip<min: float = @low>(a)"),
        with_function("<at=2>", "<at>", "b = Softmax<axis: int = @at>(a)"),
        with_function("", "<at>", "b = Softmax<axis: int = @at>(a)"),
        with_function("<slope=0.5>", "<slope>", "b = LeakyRelu<alpha: float = @slope>(a)"),
    ],
)
def test_functions(model):
    assert_equivalent(model, raised(model, 18))
    check(model, target_opset=18)


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (parse(graph("y = Relu(x)"), 13), 12, "from opset 13 to 12"),
        (parse(graph("y = Relu(x)"), 13), NEWEST_OPSET + 1, "choose one from 9"),
        (parse(graph("a = Softmax(x)  d, y = Dropout(a)"), 7), 13, "Dropout 'd'.*mask"),
        (parse(graph("y = Dropout(x)"), 6), 7, "training"),
        (parse(graph("y = ImageScaler(x)"), 7), 13, "ImageScaler"),
        (parse(graph("y = Erf(x)", "int32[1]", "int32[1]"), 9), 13, "Erf.*integers"),
        (parse(graph("y = BatchNormalization<spatial=0>(x, x, x, x, x)"), 7), 9, "each position"),
        (parse(graph("a, m, v, y, s = BatchNormalization(x, x, x, x, x)"), 9), 14, "saved"),
        (parse(graph(f"a, y = Scan<num_scan_inputs=1, {SCAN_BODY}>(x, x, x)"), 8), 9, "lengths"),
        (
            parse(graph('y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, x, x)'), 11),
            13,
            "Resize",
        ),
        (with_function("", "<over>", "b = ReduceSum<axes: ints = @over>(a)"), 13, "ReduceSum.*caller"),
        (with_function("", "", "b = Clip<min=0.0>(a)"), 11, "Clip.*type"),
        (with_function('<m="bicubic">', "<m>", "b = GridSample<mode: string = @m>(a, a)", 16), 20, "caller"),
    ],
)
def test_errors_leave_the_ops_alone(model, target, message):
    module = onnxlathe.lower(model)
    with pytest.raises(onnxlathe.Error, match=message):
        raise_opset(module, target)
    after = onnxlathe.emit(module)
    assert (after.graph.node, after.opset_import) == (model.graph.node, model.opset_import)


def test_training_graphs_are_an_error():
    model = parse(graph("y = Relu(x)"), 13)
    model.training_info.add().algorithm.name = "step"
    with pytest.raises(onnxlathe.Error, match="training_info"):
        raise_opset(onnxlathe.lower(model), 14)


def test_onnx_is_not_imported(tmp_path):
    onnx.save(parse(graph("a = Softmax(x)  y = Clip<min=0.1>(a)"), 7), tmp_path / "m.onnx")
    code = "import sys, onnxlathe as o; o.optimize(o.load(sys.argv[1]), target_opset=23)"
    code += "; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], check=True)


def breaks(old, new):
    """Whether some valid op of the old schema is invalid under the new one, or gets another default."""
    if new.deprecated or new.min_input > old.min_input or new.min_output > old.min_output:
        return True
    if new.max_input < old.max_input or new.max_output < old.max_output:
        return True
    for name, attribute in old.attributes.items():
        later = new.attributes.get(name)
        if name != "consumed_inputs" and (later is None or later.default_value != attribute.default_value):
            return True
    if any(
        a.required and not (k in old.attributes and old.attributes[k].required)
        for k, a in new.attributes.items()
    ):
        return True
    pairs = [*zip(old.inputs, new.inputs, strict=False), *zip(old.outputs, new.outputs, strict=False)]
    return any(not before.types <= after.types for before, after in pairs)


# A default that was misspelt or only implied.
SAME_MEANING = {("GRU", 3), ("Clip", 6)}
# New attributes whose defaults give the old behaviour.
NEUTRAL = set(
    """allowzero antialias axes axis batch_dims block_size ceil_mode count_include_pad dilation dilations end
    epsilon keep_aspect_ratio_policy largest layout left_window_size linear_before_reset mode output_dtype
    precision reduction right_window_size round_mode saturate select_last_index sorted sparse_value start
    stash_type storage_order v_num_heads value_float value_floats value_int value_ints value_string
    value_strings""".split()
)


def test_no_change_in_the_schema_history_is_missed():
    history = collections.defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= NEWEST_OPSET:
            history[schema.name].append(schema)
    missed = {
        (name, new.since_version)
        for name, schemas in history.items()
        for old, new in itertools.pairwise(sorted(schemas, key=lambda schema: schema.since_version))
        if (breaks(old, new) or new.attributes.keys() - old.attributes.keys() - NEUTRAL)
        and new.since_version not in [change.at for change in changes_of(name)]
    }
    assert missed == SAME_MEANING


@pytest.mark.parametrize(
    ("body", "type_", "source", "target", "warning"),
    [
        ("y = RandomNormalLike(x)", "float", 17, 23, "RandomNormalLike at opset 23, so it cannot load"),
        ("y = RandomNormalLike(x)", "float", 17, 22, "choose the target opset 21"),
        ("y = RandomNormalLike(x)", "float", 17, 21, None),
        ("y = RandomNormalLike(x)", "float", 22, 23, None),
        ("unused = RandomNormalLike(x)  y = Abs(x)", "float", 17, 23, None),
        ("n = Neg(x)  y = Relu(n)", "int64", 18, 19, "Relu on int64 at opset 19"),
        ("n = Neg(x)  y = Relu(n)", "int32", 18, 19, None),
        ("y = Abs(x)", "float", 18, gaps.NEWEST_IN_RUNTIME + 1, "cannot load a model of opset"),
    ],
)
def test_a_lost_kernel_is_reported(caplog, monkeypatch, body, type_, source, target, warning):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    onnxlathe.optimize(parse(graph(body, f"{type_}[2]", f"{type_}[2]"), opset=source), target_opset=target)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_the_table_of_missing_kernels_is_that_of_onnxruntime():
    newest = gaps.NEWEST_IN_RUNTIME
    loads = [kernel_table.runtime_loads("Abs", DType.FLOAT, opset) for opset in (newest, newest + 1)]
    assert loads == [True, False]
    assert kernel_table.TABLE.read_text() == kernel_table.table(), "run tests/support/kernel_table.py"


@pytest.mark.parametrize(
    ("name", "indices", "is_safe"),
    [
        ("int64", "i = Identity(x)", False),
        ("int64", "i = Constant<value=int64[2] {1, -1}>()", False),
        ("int64", "i = Constant<value=int64[2] {1, 0}>()", True),
        ("int64", "f = Cast<to=1>(x) a = ArgMax(f) i = Unsqueeze<axes=[0]>(a)", True),
        ("float", "i = Relu(x)", True),
        ("float", "i = Clip<min=-1.0>(x)", False),
    ],
)
def test_one_hot_is_raised_only_without_negative_indices(name, indices, is_safe):
    body = f"{indices} h = OneHot(i, depth, values) y = Flatten(h)"
    model = parse(
        graph(body, f"{name}[2]", "float[?,?]", f"{name} depth = {{3}}, float[2] values = {{0, 1}}"), 9
    )
    if is_safe:
        assert_equivalent(model, raised(model, 11))
        return
    with pytest.raises(onnxlathe.OptionError, match=r"OneHot 'h'.*an index may be negative.*stay below 11"):
        raised(model, 11)


@pytest.mark.parametrize(
    ("body", "is_safe"),
    [
        ("a = Cast<to=18>(x)", False),
        ("b = Cast<to=20, saturate=0>(x) a = CastLike(x, b)", False),
        ("a = Cast<to=17>(x)", True),
        ("a = Cast<to=18, saturate=0>(x)", True),
        ("b = Clip(x) a = Cast<to=18>(b)", True),
    ],
)
def test_a_cast_is_raised_only_if_no_infinity_saturates(body, is_safe):
    model = parse(graph(f"{body} y = Cast<to=1>(a)", "float[2]", "float[2]"), 21)
    if is_safe:
        assert_equivalent(model, raised(model, 24), {"x": np.float32([np.inf, 1])})
        return
    with pytest.raises(onnxlathe.OptionError, match=r"infinity to an FNUZ float.*stay below 24"):
        raised(model, 24)


def test_a_mask_that_is_broadcast_over_the_keys_is_not_raised():
    model = "g (float[1,1,2,2] x, float[2,1] m) => (float[1,1,2,2] y) { y = Attention(x, x, x, m) }"
    raised(parse(model.replace("[2,1]", "[2,2]"), 23), 24)
    with pytest.raises(onnxlathe.OptionError, match="its mask is broadcast over the keys"):
        raised(parse(model, 23), 24)


@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize("x", ["float[n,m,k]", "float[n,2,3]", "float[]"])
def test_softmax_at_opset_13_on_empty_tensors(x, axis):
    model = parse(graph(f"y = Softmax<axis={axis}>(x)", x, "float[?,?,?]"), 11)
    shapes = [(2, 2, 3), (0, 2, 3), *[(2, 0, 3), (2, 3, 0)] * ("2" not in x)]
    module = onnxlathe.lower(model)
    raise_opset(module, 13)
    assert_equivalent(model, onnxlathe.emit(module), [{"x": np.ones(shape, np.float32)} for shape in shapes])


@pytest.mark.parametrize("scales", [[1.2, 0.5], [1.2, 1], [1.2, 0.9], [2, 0.4], [1.5, 1.1]])
def test_a_nearest_resize_with_computed_scales(scales):
    model = parse("g (float[1,1,h,w] x, float[4] s) => (float[1,1,?,?] y) { y = Resize(x, s) }", 10)
    feeds = {"x": np.arange(32, dtype=np.float32).reshape(1, 1, 4, 8), "s": np.float32([1, 1, *scales])}
    assert_equivalent(model, raised(model, 13), feeds)


def test_the_default_axes_of_mean_variance_normalization():
    model = parse(graph("y = MeanVarianceNormalization(x)"), 11)
    assert_equivalent(model, raised(model, 13))


@pytest.mark.parametrize(("length", "is_said"), [("3", False), ("t", True)])
def test_converting_a_scan_says_if_it_assumes_a_row(caplog, length, is_said):
    text = f"""g (float[1,{length},2] x) => (float[1,?,2] y) {{
        y = Scan<num_scan_inputs=1, body = b (float[2] row) => (float[2] out) {{ out = Neg(row) }}>(, x) }}"""
    onnxlathe.optimize(parse(text, 8), target_opset=9)
    assert ("Scan was converted on the assumption that no dimension is 0" in caplog.text) == is_said
