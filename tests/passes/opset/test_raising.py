"""Raising the opset, judged by onnxruntime and by onnx's schema history."""

import collections
import itertools
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_equivalent, assert_same, check, make_feeds, op_types, parse, run

import onnxlathe
from onnxlathe.ir import verify
from onnxlathe.ir.core import NEWEST_OPSET
from onnxlathe.ir.dtypes import DType
from onnxlathe.passes.opset import gaps
from onnxlathe.passes.opset.changes import CHANGES
from onnxlathe.passes.opset.raising import raise_opset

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
    steps = {change.at for kind in op_types(source) for change in CHANGES.get(kind, ())}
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
        (parse(graph("y = Relu(x)"), 13), NEWEST_OPSET + 1, "choose one from 11"),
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
        and new.since_version not in [change.at for change in CHANGES.get(name, ())]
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


ANY_ATTRIBUTE = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "a", "STRINGS": ["a"]}
PROBED_TYPES = [DType(number) for number in (*range(1, 14), 16)]


def runtime_loads(op_type, dtype, opset):
    """Whether onnxruntime finds a way to run the op. None if the op is malformed, which tells nothing."""
    schema, wanted = onnx.defs.get_schema(op_type, opset), f"tensor({dtype.name.lower()})"
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    operands = [each for each in schema.inputs if each.option.name != "Optional"]
    first = (operands or schema.outputs)[0].type_str
    required = {name: ANY_ATTRIBUTE.get(a.type.name) for name, a in schema.attributes.items() if a.required}
    if schema.deprecated or wanted not in allowed.get(first, [first]) or None in required.values():
        return None
    inputs = []
    for operand in operands:
        choices = allowed.get(operand.type_str, [operand.type_str])
        chosen = next(
            each for each in (wanted, "tensor(float)", "tensor(int64)", *choices) if each in choices
        )
        if not chosen.startswith("tensor"):
            return None
        inputs.append(onnx.helper.make_tensor_value_info(operand.name, DType[chosen[7:-1].upper()], None))
    results = [f"{each.name}_out" for each in schema.outputs if each.option.name != "Optional"] or ["out"]
    node = onnx.helper.make_node(op_type, [each.name for each in inputs], results, **required)
    body = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=name) for name in results])
    model = onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception as failure:
        return (
            False
            if re.search("NOT_IMPLEMENTED|bound to different types|official support", str(failure))
            else None
        )
    return True


def test_the_table_of_lost_kernels_is_that_of_onnxruntime():
    newest, schemas = gaps.NEWEST_IN_RUNTIME, collections.defaultdict(list)
    assert [runtime_loads("Abs", DType.FLOAT, opset) for opset in (newest, newest + 1)] == [True, False]
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            schemas[schema.name].append(schema)
    wrong = set()
    for (name, history), dtype in itertools.product(schemas.items(), PROBED_TYPES):
        changes = {max(schema.since_version, 7) for schema in history}
        has_body = any(schema.has_function or schema.has_context_dependent_function for schema in history)
        opsets = [opset for opset in range(min(changes), newest + 1) if has_body or opset in changes]
        known = [
            (opset, loads) for opset in opsets if (loads := runtime_loads(name, dtype, opset)) is not None
        ]
        for (source, before), (target, after) in itertools.combinations(known, 2):
            if before and gaps.is_lost(name, dtype, source, target) == after:
                wrong.add((name, dtype.name, target))
    assert not wrong
