"""What a back end builds on: parts, a schedule, a memory plan and the arguments of ops."""

import itertools
import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import parse, run

import onnxlathe
from onnxlathe import OptionError, emit, ir, lower
from onnxlathe.ir import analysis

EXAMPLES = Path(__file__).parents[2] / "examples"
MIXED = """g (float[n,2] x, bool c, float[2] d) => (float[n,2] y, float[n,2] twin, float[2] k)
    <float[2] d = {5, 6}, float[2] k = {1, 2}> {
    two = Constant<value = float {2}>() a = Mul(x, two) b = Sin(a) unread = Cos(x)
    r = If(c) <then_branch = t () => (float[n,2] p) { p = Add(b, k) },
               else_branch = e () => (float[n,2] q) { q = Add(a, d) }>
    y = Mul(r, two) twin = Identity(y) }"""


def typed(text, opset=18):
    return onnxlathe.infer(lower(parse(text, opset)))


@pytest.mark.parametrize("stage", [lambda module: module, onnxlathe.optimize], ids=["source", "optimized"])
@pytest.mark.parametrize("key", [lambda op: op.kind == "Mul", lambda op: op.kind, id, lambda op: 0])
def test_the_parts_compute_the_model(stage, key):
    module = stage(lower(parse(MIXED)))
    before, parts = (str(module), emit(module)), onnxlathe.partition(module, key)
    assert (str(module), emit(module)) == before
    for flag in (True, False):
        values = {"x": np.float32([[1, 2]]), "c": np.array(flag)}
        wanted = run(parse(MIXED), values)
        for _, part in parts:
            onnx.checker.check_model(model := emit(part), full_check=True)
            feeds = {info.name: values[info.name] for info in model.graph.input if info.name != "d"}
            values |= zip([info.name for info in model.graph.output], run(model, feeds), strict=True)
        assert all(map(np.array_equal, wanted, map(values.get, ["y", "twin", "k"])))


def test_two_keys_give_the_fewest_parts():
    """Starting with the first op would take four."""
    module = typed(
        "g (float[2] x) => (float[2] y) { a = Neg(x) b = Sin(x) c = Neg(b) d = Sin(c) y = Sin(a) }"
    )
    assert [key for key, _ in onnxlathe.partition(module, lambda op: op.kind)] == ["Sin", "Neg", "Sin"]


def test_the_ops_of_a_branch_take_their_captures_as_inputs():
    module = lower(parse(MIXED))
    part = emit(onnxlathe.extract(module, module.value("p").producer))
    assert run(part, {"b": np.float32([[1, 1]])})[0].tolist() == [[2, 3]]


def test_a_part_has_its_own_copy_of_a_function():
    module = lower(parse(MIXED))
    call = module.outline([module.value("b").producer], "my::F")
    part = onnxlathe.extract(module, [call])
    assert list(part.functions.values()) != list(module.functions.values())
    assert np.allclose(run(emit(part), {"a": np.float32([[1, 1]])})[0], np.sin(1))


def test_extracting_reads_no_weight(tmp_path):
    model = parse("g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) y = Relu(a) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "w"))
    onnxlathe.save(lower(model), tmp_path / "m.onnx", external_data=True)
    module = onnxlathe.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx.data").write_bytes(b"")
    assert onnxlathe.extract(module, module.graph.ops[:1]).value("w").shape == (64, 64)


def test_ops_of_two_regions_are_refused():
    module = lower(parse(MIXED))
    with pytest.raises(OptionError, match="different regions"):
        onnxlathe.extract(module, [module.value("p").producer, module.value("b").producer])


def test_an_outlined_function_keeps_its_types_through_infer():
    module = typed(MIXED)
    call = module.outline([module.value(name).producer for name in "ab"], "my::F")
    (function,) = onnxlathe.infer(module).functions.values()
    assert {str(value.shape) for value in [*call.results, *function.body.outputs]} == {"(n, 2)"}


def random_graph(seed, count=80):
    draw, module = random.Random(seed), ir.Module.empty(opset=18)
    build = ir.Builder(module)
    values = [build.input("x", ir.tensor_type(ir.DType.FLOAT, [64]))]
    for _ in range(count):
        joined = build.op("Concat", *draw.choices(values[-8:], k=2), axis=0)
        values.append(build.op("Slice", joined, starts=[0], ends=[draw.randrange(1, 900)]))
    build.output(values[-1], "y")
    return onnxlathe.optimize(module, passes="dead-code")


@pytest.mark.parametrize("seed", range(10))
def test_values_that_live_at_once_do_not_overlap(seed):
    module = random_graph(seed)
    plan, live = analysis.plan_memory(module, align=16), analysis.liveness(module)
    for a, b in itertools.combinations(plan.offsets, 2):
        if live.ranges[a][0] <= live.ranges[b][1] and live.ranges[b][0] <= live.ranges[a][1]:
            low, high = sorted((a, b), key=plan.offsets.get)
            assert plan.offsets[low] + low.nbytes <= plan.offsets[high] <= plan.size - high.nbytes
    assert not any(offset % 16 for offset in plan.offsets.values())
    assert live.peak_bytes <= plan.size <= 1.15 * live.peak_bytes


def test_a_dynamic_batch_is_planned_for_a_given_size():
    module = typed(MIXED)
    with pytest.raises(OptionError, match="give `dims`"):
        analysis.plan_memory(module)
    plan = analysis.plan_memory(module, 1, dims={"n": 100})
    captured, inner = (plan.offsets[module.value(name)] for name in "bp")
    assert abs(captured - inner) >= 800 and plan.size < 4 * 800 + 100
    live = analysis.liveness(module)
    assert live.unsized and not live.evaluate(n=100).unsized
    assert live.evaluate(n=100).peak_bytes == 4 * 800 + 1


def test_reorder():
    module = typed(MIXED)
    two, a, b, unread, branch, *rest = ops = module.graph.ops
    for order, said in [
        ([two, a, unread, branch, b, *rest], "would come before 'b'"),
        ([two, a, b, branch, *rest], "Cos 'unread' is missing"),
        ([*ops, a], "twice"),
    ]:
        with pytest.raises(OptionError, match=said):
            module.graph.reorder(order)
        assert module.graph.ops == ops
    module.graph.reorder([unread, two, a, b, branch, *rest])
    assert emit(module).graph.node[0].op_type == "Cos"


@pytest.mark.parametrize(
    ("body", "opset", "wanted"),
    [
        ("y = Softmax(x)", 11, {"axis": 1}),
        ("y = Softmax(x)", 13, {"axis": -1}),
        ("y = Transpose(x)", 18, {"perm": (2, 1, 0)}),
        ("y = ReduceMax(x)", 18, {"axes": (0, 1, 2), "keepdims": 1, "noop_with_empty_axes": 0}),
        ("y = ReduceMax(x, j)", 18, {"keepdims": 1, "noop_with_empty_axes": 0}),
        ("y = Slice(x, k, k)", 18, {"starts": (1,), "ends": (1,), "axes": (0,), "steps": (1,)}),
        ("low = Constant<value = float {2}>() y = Clip(x, low)", 18, {"min": 2}),
        (
            'y = MaxPool<kernel_shape=[4], auto_pad="SAME_LOWER">(x)',
            18,
            {"pads": (2, 1), "auto_pad": "NOTSET"},
        ),
        (
            "y = ConvTranspose<strides=[2], output_shape=[9]>(x, x)",
            18,
            {"pads": (2, 2), "output_padding": (0,)},
        ),
    ],
)
def test_arguments(body, opset, wanted):
    module = typed(
        f"g (float[1,1,5] x, int64[1] j) => (float[?,?,?] y) <int64[1] k = {{1}}> {{ {body} }}", opset
    )
    found = ir.arguments(module.graph.ops[-1])
    assert wanted.items() <= found.items() and ("pads" in wanted or found == wanted)


def test_the_metadata_of_an_op():
    module = typed(MIXED)
    op = module.value("b").producer
    op.metadata = {"device": "npu", "gone": ""}
    del op.metadata["gone"]
    with pytest.raises(OptionError, match="must be text"):
        op.metadata["core"] = 3
    assert dict(lower(emit(module)).value("b").producer.metadata) == {"device": "npu"}


def test_symbolic_dimensions_have_a_public_class():
    assert [type(size) for size in typed(MIXED).value("b").shape] == [ir.Expr, int]


def test_the_example_back_end_runs_a_model():
    assert len((EXAMPLES / "backend.py").read_text().splitlines()) < 100
    backend = runpy.run_path(str(EXAMPLES / "backend.py"))
    feeds = {"image": np.random.default_rng(0).standard_normal((3, 2, 4, 4), np.float32)}
    (got,) = backend["execute"](EXAMPLES / "model.onnxtxt", feeds).values()
    assert np.allclose(got, run(emit(onnxlathe.load(EXAMPLES / "model.onnxtxt")), feeds)[0], atol=1e-5)


def piped(*words, data, **more):
    return subprocess.run(
        [sys.executable, "-m", "onnxlathe", *words], input=data, capture_output=True, **more
    )


def test_a_pipe_carries_the_weights_and_the_summary_goes_beside_it(tmp_path):
    model = parse("g (float[n,64] x) => (float[n,64] y) { a = Neg(x) b = Neg(a) y = MatMul(b, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    onnxlathe.save(lower(model), tmp_path / "m.lir")
    for data in (model.SerializeToString(), (tmp_path / "m.lir").read_bytes()):
        done = piped("-", "-", "--passes", "double_negation", "--check", data=data, cwd=tmp_path)
        assert b"Check: passed" in done.stderr
        result = emit(ir.parse(done.stdout.decode()))
        assert len(result.graph.node) == 1 and result.graph.initializer == model.graph.initializer
    assert b"MatMul" in piped("inspect", "-", data=done.stdout).stdout


def test_a_mistake_in_a_pipe_is_one_line():
    done = piped("-", "-", data=b"lir 1, IR 8\ngraph")
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"onnxlathe: error: standard input: line 2, column 6")


def test_dumps_as_ir_text_share_their_weights(tmp_path):
    model = parse("g (float[n,64] x) => (float[n,64] y) { a = Identity(x) y = MatMul(a, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    onnxlathe.optimize(model, observers=onnxlathe.debug.Dumps(tmp_path, format="lir"))
    assert (tmp_path / "dump-weights.data").stat().st_size == 64 * 64 * 4
    dumps = [emit(onnxlathe.load(path)) for path in sorted(tmp_path.glob("*.lir"))]
    assert [len(dump.graph.node) for dump in (dumps[0], dumps[-1])] == [2, 1]
    assert all(dump.graph.initializer == model.graph.initializer for dump in dumps)
